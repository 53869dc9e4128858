"""Finite differences in pure JAX: derivatives up to the fourth, of any even accuracy, on tensor grids."""

from jaxprec.fdm.assembly import assemble, system
from jaxprec.fdm.discretisation import Discretisation
from jaxprec.fdm.interpolant import Interpolant
from jaxprec.mesh import Grid
from jaxprec.system import Field

__all__ = ["Discretisation", "Field", "Grid", "Interpolant", "assemble", "system"]
