"""The discrete solution as a pure function of the args, with derivatives by the implicit function theorem."""

from jaxprec.implicit.function import differentiable
from jaxprec.implicit.loss import preconditioned_loss

__all__ = ["differentiable", "preconditioned_loss"]
