"""Discrete systems: where the assemblers and the methods meet."""

from jaxprec.system.args import Args, Range, Unknown, UnknownField, checked_args
from jaxprec.system.constraints import Constraints, Space
from jaxprec.system.field import At, Field, args_at, as_fields
from jaxprec.system.interpolant import Interpolant
from jaxprec.system.stage import Stage
from jaxprec.system.system import System, linearised
from jaxprec.system.unknowns import Unknowns

__all__ = [
    "Args",
    "At",
    "Constraints",
    "Field",
    "Interpolant",
    "Range",
    "Space",
    "Stage",
    "System",
    "Unknown",
    "UnknownField",
    "Unknowns",
    "args_at",
    "as_fields",
    "checked_args",
    "linearised",
]
