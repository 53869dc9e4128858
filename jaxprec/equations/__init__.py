"""What a method solves: a steady system, a slab of time steps, or many members of a family at once."""

from jaxprec.equations.assembler import Assembler, NonlinearEquations
from jaxprec.equations.linear import Equations, ForwardSubstitution, Jacobians, LinearEquations, Solver
from jaxprec.equations.schemes import SCHEMES, Scheme, Step, first_history

__all__ = [
    "SCHEMES",
    "Assembler",
    "Equations",
    "ForwardSubstitution",
    "Jacobians",
    "LinearEquations",
    "NonlinearEquations",
    "Scheme",
    "Solver",
    "Step",
    "first_history",
]
