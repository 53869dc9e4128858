"""Discrete systems: where the assemblers and the methods meet."""

from jaxprec.system.constraints import Constraints, Space
from jaxprec.system.field import At, Field, as_fields
from jaxprec.system.pointwise import depends_on_input
from jaxprec.system.system import Interpolant, System
from jaxprec.system.unknowns import Unknowns

__all__ = [
    "At",
    "Constraints",
    "Field",
    "Interpolant",
    "Space",
    "System",
    "Unknowns",
    "as_fields",
    "depends_on_input",
]
