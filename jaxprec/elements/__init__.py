"""Reference cells, the finite elements on them, and quadrature. Nothing here knows of a mesh."""

from jaxprec.elements.cell import ReferenceCell, barycentric, cube, simplex
from jaxprec.elements.element import Element
from jaxprec.elements.lagrange import Lagrange

__all__ = ["Element", "Lagrange", "ReferenceCell", "barycentric", "cube", "simplex"]
