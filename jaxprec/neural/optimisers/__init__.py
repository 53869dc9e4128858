"""SOAP, the compiled loop that runs any optax optimiser, and a Levenberg-Marquardt step."""

from jaxprec.neural.optimisers.loop import first_memory, take_steps
from jaxprec.neural.optimisers.soap import soap

__all__ = ["first_memory", "soap", "take_steps"]
