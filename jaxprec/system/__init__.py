"""Discrete systems: where the assemblers and the methods meet."""

from jaxprec.system.constraints import Constraints, Space
from jaxprec.system.evolution import refuse_time
from jaxprec.system.field import At, Field, as_fields
from jaxprec.system.stage import Stage
from jaxprec.system.system import Interpolant, System
from jaxprec.system.unknowns import Unknowns

__all__ = [
    "At",
    "Constraints",
    "Field",
    "Interpolant",
    "Space",
    "Stage",
    "System",
    "Unknowns",
    "as_fields",
    "refuse_time",
]
