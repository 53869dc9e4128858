"""What a solution is made of: functions of the point, at one time level or several."""

from jaxprec.functions.composed import Member, Trajectory
from jaxprec.functions.function import FieldFunction, Loader, Places, Stack, differentiated, shifted, stacked
from jaxprec.functions.interpolant import Interpolant
from jaxprec.functions.nodal import Differentiable, Interpolated, Levels, OnMesh, Raised
from jaxprec.functions.pieces import Pieces, bracket
from jaxprec.functions.space_time import SpaceTime

__all__ = [
    "Differentiable",
    "FieldFunction",
    "Interpolant",
    "Interpolated",
    "Levels",
    "Loader",
    "Member",
    "OnMesh",
    "Pieces",
    "Places",
    "Raised",
    "SpaceTime",
    "Stack",
    "Trajectory",
    "bracket",
    "differentiated",
    "shifted",
    "stacked",
]
