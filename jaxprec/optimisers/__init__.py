"""First-order optimisers, and the compiled loop that runs any of them."""

from jaxprec.optimisers.loop import first_memory, take_steps
from jaxprec.optimisers.soap import soap

__all__ = ["first_memory", "soap", "take_steps"]
