"""Inverse problems: unknown numbers and fields, from observations of the solution."""

from jaxprec.inverse.calibration import calibrate
from jaxprec.inverse.invert import Invert
from jaxprec.inverse.joint import JointTrain
from jaxprec.inverse.observations import Observations

__all__ = ["Invert", "JointTrain", "Observations", "calibrate"]
