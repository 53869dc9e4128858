"""What a solution is made of: functions of the point, at one time level or several."""

from jaxprec.functions.composed import Member, Trajectory
from jaxprec.functions.function import FieldFunction, Loader, Places, Stack, differentiated, moved, stacked
from jaxprec.functions.interpolant import Interpolant, Interpolated
from jaxprec.functions.pieces import Pieces, bracket

__all__ = [
    "FieldFunction",
    "Interpolant",
    "Interpolated",
    "Loader",
    "Member",
    "Pieces",
    "Places",
    "Stack",
    "Trajectory",
    "bracket",
    "differentiated",
    "moved",
    "stacked",
]
