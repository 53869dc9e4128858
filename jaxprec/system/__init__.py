"""Discrete systems: where the assemblers and the methods meet."""

from jaxprec.functions import Interpolant
from jaxprec.system.args import Args, Unknown, UnknownField, checked_args, example_of
from jaxprec.system.at import At
from jaxprec.system.conditions import Space
from jaxprec.system.constraints import Constraints
from jaxprec.system.data import PerCell, PerNode
from jaxprec.system.discretisation import Discretisation
from jaxprec.system.dofmap import DofMap
from jaxprec.system.field import Field, as_fields
from jaxprec.system.periodic import Periodic
from jaxprec.system.point_args import args_at
from jaxprec.system.ranges import Parameter, RandomField, Range
from jaxprec.system.residual import ResidualArgs
from jaxprec.system.system import Geometry, System
from jaxprec.system.tangent import linearised

__all__ = [
    "Args",
    "At",
    "Constraints",
    "Discretisation",
    "DofMap",
    "Field",
    "Geometry",
    "Interpolant",
    "Parameter",
    "PerCell",
    "PerNode",
    "Periodic",
    "RandomField",
    "Range",
    "ResidualArgs",
    "Space",
    "System",
    "Unknown",
    "UnknownField",
    "args_at",
    "as_fields",
    "checked_args",
    "example_of",
    "linearised",
]
