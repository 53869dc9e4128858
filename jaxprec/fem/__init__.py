"""Finite elements in pure JAX: P1 and P2 on straight or curved simplices."""

from jaxprec.fem.assembly import assemble, system
from jaxprec.fem.discretisation import Discretisation
from jaxprec.fem.flow import navier_stokes
from jaxprec.fem.interpolant import Interpolant
from jaxprec.fem.space import Field

__all__ = ["Discretisation", "Field", "Interpolant", "assemble", "navier_stokes", "system"]
