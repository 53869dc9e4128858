"""SOAP, the compiled loop that runs any optax optimiser, and a Levenberg-Marquardt step."""

from jaxprec.neural.optimisers.loop import initial_state, take_steps
from jaxprec.neural.optimisers.soap import soap

__all__ = ["initial_state", "soap", "take_steps"]
