"""The paper's condition number, the error bound that follows from it, and the ordinary PINN it speaks of."""

from jaxprec.conditioning.number import condition_number, error_bound
from jaxprec.conditioning.pinn import PINN

__all__ = ["PINN", "condition_number", "error_bound"]
