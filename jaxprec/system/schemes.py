"""Time schemes. Each evaluates the equations once a step, at a combination of the newest time levels."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import jax
import numpy as np

from jaxprec.system.residual import ResidualArgs


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Rule:
    """One step: u, u_t and u_tt are the rows of `table` times the levels, oldest first.

    In the first step the initial rate stands in for the level before the initial one.
    """

    table: Any  # (3, levels)
    time: Any  # at which the equations are evaluated
    end: Any  # of the step

    @classmethod
    def steady(cls) -> Rule:
        return cls(np.eye(3, 1), np.zeros(()), np.zeros(()))

    def inputs(self, levels: Any, variable: int = -1) -> ResidualArgs:
        """The inputs at `levels` (k, N), for the Jacobian with respect to one of them."""
        states = tuple(sum(row[k] * levels[k] for k in range(len(row))) for row in self.table)
        slopes = tuple(row[variable, ...] for row in self.table)
        return ResidualArgs(states, slopes, self.time, levels[-1], self.end, np.array(float(variable == -1)))


# Each function takes this step's length h and the last one's g, or None in the first step. It returns the
# rows of the table over (u_{n-1}, u_n, u_{n+1}), and the time from t_n to the evaluation.
Formula = Callable[[float, float | None], tuple[list[Any], float]]
NEW, MEAN, CHANGE, NONE = np.array([[0, 0, 1], [0, 0.5, 0.5], [0, -1, 1], [0, 0, 0]])


def _euler(h: float, g: float | None) -> tuple[list[Any], float]:
    return [NEW, CHANGE / h, NONE], h


def _midpoint(h: float, g: float | None) -> tuple[list[Any], float]:
    return [MEAN, CHANGE / h, NONE], h / 2


def _bdf2(h: float, g: float | None) -> tuple[list[Any], float]:
    return [NEW, CHANGE / h + (0 if g is None else h / 2 * _curvature(h, g)), NONE], h


def _three_level(h: float, g: float | None) -> tuple[list[Any], float]:
    return [NEW, CHANGE / h, _curvature(h, g)], h


def _newmark(h: float, g: float | None) -> tuple[list[Any], float]:
    """Average acceleration (β = 1/4, γ = 1/2): two midpoint steps, with the velocity eliminated."""
    if g is None:
        return [MEAN, CHANGE / h, _curvature(h, g)], h / 2
    return [np.array([g, g + h, h]) / (2 * (g + h)), np.array([-1, 0, 1]) / (g + h), _curvature(h, g)], (
        h - g
    ) / 2


def _curvature(h: float, g: float | None) -> np.ndarray:
    if g is None:
        return 2 * (CHANGE / h - [1, 0, 0]) / h
    return 2 * (CHANGE / h - np.array([-1, 1, 0]) / g) / (h + g)


@dataclass(frozen=True)
class Scheme:
    formula: Formula
    derivatives: int  # the highest time derivative that it takes
    depth: int  # the number of earlier levels that a step reads
    averages: bool = False  # whether u itself involves earlier levels

    def rules(self, times: np.ndarray) -> Iterator[Rule]:
        g = None
        for start, end in pairwise(times):
            # Steps that differ by rounding alone get the same table, and so share their factors.
            h = g if g and abs(end - start - g) <= 4 * np.spacing(abs(times[[0, -1]]).max()) else end - start
            table, offset = self.formula(h, g)
            yield Rule(np.array(table)[:, 2 - self.depth :], np.array(start + offset), np.array(end))
            g = h


SCHEMES = {
    "euler": Scheme(_euler, 1, 1),
    "crank-nicolson": Scheme(_midpoint, 1, 1, averages=True),
    "bdf2": Scheme(_bdf2, 1, 2),
    "three-level": Scheme(_three_level, 2, 2),
    "newmark": Scheme(_newmark, 2, 2, averages=True),
}
