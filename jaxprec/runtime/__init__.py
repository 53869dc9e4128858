"""The one loop that runs a method, with its interrupts, callbacks, progress and checkpoints."""

from jaxprec.runtime.checkpoint import Checkpoints
from jaxprec.runtime.loop import drive
from jaxprec.runtime.monitor import Monitor

__all__ = ["Checkpoints", "Monitor", "drive"]
