"""The result of a solve: the field, the report on its run, and their storage."""

from jaxprec.solution.loading import load
from jaxprec.solution.report import Report
from jaxprec.solution.solution import Solution

__all__ = ["Report", "Solution", "load"]
