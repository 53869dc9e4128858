"""What every method is written against: its problem, its iterate, its state, and the fitting loop."""

from jaxprec.core.clock import Clock
from jaxprec.core.iterate import Iterate, Stop
from jaxprec.core.method import Method, Methods, Steps, as_method, finish, interim, mapped
from jaxprec.core.minimise import minimise
from jaxprec.core.problem import Context, Objective, ObjectiveBuilder, Problem, State

__all__ = [
    "Clock",
    "Context",
    "Iterate",
    "Method",
    "Methods",
    "Objective",
    "ObjectiveBuilder",
    "Problem",
    "State",
    "Steps",
    "Stop",
    "as_method",
    "finish",
    "interim",
    "mapped",
    "minimise",
]
