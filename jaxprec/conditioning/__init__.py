"""The paper's condition number, and the ordinary PINN it speaks of."""

from jaxprec.conditioning.number import condition_number
from jaxprec.conditioning.pinn import PINN

__all__ = ["PINN", "condition_number"]
