"""The protocols by which jaxprec is extended, and what their implementations are written against."""

from jaxprec.core import (
    Context,
    Iterate,
    Method,
    Objective,
    ObjectiveBuilder,
    Problem,
    State,
    Steps,
    as_method,
    interim,
    minimise,
)
from jaxprec.elements import Element
from jaxprec.equations import Equations, LinearEquations, Scheme, Step
from jaxprec.functions import FieldFunction, Loader
from jaxprec.linalg import Preconditioner, PreconditionerFactory
from jaxprec.system import DofMap

__all__ = [
    "Context",
    "DofMap",
    "Element",
    "Equations",
    "FieldFunction",
    "Iterate",
    "LinearEquations",
    "Loader",
    "Method",
    "Objective",
    "ObjectiveBuilder",
    "Preconditioner",
    "PreconditionerFactory",
    "Problem",
    "Scheme",
    "State",
    "Step",
    "Steps",
    "as_method",
    "interim",
    "minimise",
]
