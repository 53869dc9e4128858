"""First-order optimisers, and the compiled loop that runs any of them."""

from jaxprec.neural.optimisers.loop import first_memory, take_steps
from jaxprec.neural.optimisers.soap import soap

__all__ = ["first_memory", "soap", "take_steps"]
