"""Finite elements in pure JAX: any degree, on straight or curved cells."""

from jaxprec.fem.assembly import assemble, system
from jaxprec.fem.conduction import heat
from jaxprec.fem.discretisation import Discretisation
from jaxprec.fem.field import Field, Number, State
from jaxprec.fem.flow import navier_stokes
from jaxprec.fem.interpolant import Interpolant
from jaxprec.fem.solid import elasticity
from jaxprec.fem.strong_form import strong

__all__ = [
    "Discretisation",
    "Field",
    "Interpolant",
    "Number",
    "State",
    "assemble",
    "elasticity",
    "heat",
    "navier_stokes",
    "strong",
    "system",
]
