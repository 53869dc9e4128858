"""Time schemes. Each evaluates the equations once a step, at a combination of the newest time levels."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import TypeVar

import jax
import numpy as np

from jaxprec.errors import InputError
from jaxprec.system import ResidualArgs
from jaxprec.typing import Numbers, Points, PyTree

X = TypeVar("X", np.ndarray, jax.Array)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Step:
    """One time step's multistep coefficients.

    Attributes:
        table: (3, depth + 1). u, u_t and u_tt are its rows times the levels, oldest first.
        time: at which the equations are evaluated.
        end: of the step, where the constraints hold.
    """

    table: Numbers
    time: Numbers
    end: Numbers

    @classmethod
    def steady(cls) -> Step:
        return cls(np.eye(3, 1), np.zeros(()), np.zeros(()))

    def inputs(self, levels: Numbers | Sequence[Numbers], variable: int = -1) -> ResidualArgs:
        """The residual's arguments at `levels` (k, N), for the Jacobian with respect to one of them."""
        states: PyTree = tuple(sum(row[k] * levels[k] for k in range(len(row))) for row in self.table)
        derivatives = tuple(row[variable, ...] for row in self.table)
        time, end = just_before(self.time), just_before(self.end)
        return ResidualArgs(states, derivatives, time, levels[-1], end, np.array(float(variable == -1)))


def just_before(time: PyTree) -> PyTree:
    """A time just before `time`. Data are read there, so what switches on at a step's end is the next's."""
    xp = time.__array_namespace__()
    return xp.asarray(time - 8 * np.finfo(time.dtype).eps * abs(time))


def first_history(start: X, depth: int) -> X:
    """The `depth` levels that a first step reads, from the initial rates and values (2, N)."""
    return start.__array_namespace__().pad(start, ((depth, 0), (0, 0)))[-depth:]


class Scheme(ABC):
    """A one-leg multistep scheme, for `March(scheme=)`.

    Attributes:
        depth: the number of earlier levels that a step reads.
        derivatives: the highest time derivative that it takes, 1 or 2.
        averages: whether u itself involves earlier levels, so that every field needs an initial value.

    Example:
        >>> class Euler(Scheme):
        ...     depth = 1
        ...     def coefficients(self, lengths):
        ...         h = lengths[-1]
        ...         return [[0, 1], [-1 / h, 1 / h], [0, 0]], h
    """

    depth: int
    derivatives: int = 1
    averages: bool = False

    @abstractmethod
    def coefficients(self, lengths: Sequence[float]) -> tuple[Points, float]:
        """A step's `Step.table`, (3, depth + 1), and the time from its start to the evaluation.

        `lengths` are those of the last `depth` steps, with this one last. The first steps have fewer. There
        the initial rate stands in for the level before the initial one, and zeros for any before that.
        """

    def steps(self, times: np.ndarray) -> Iterator[Step]:
        """The steps between `times`. Those that differ by rounding alone share a table, and so factors."""
        rounding = 4 * np.spacing(abs(times[[0, -1]]).max())
        lengths: list[float] = []
        for start, end in pairwise(times):
            length = end - start
            if lengths and abs(length - lengths[-1]) <= rounding:
                length = lengths[-1]
            lengths = [*lengths, length][-self.depth :]
            rows, offset = self.coefficients(lengths)
            table = np.array(rows, float)
            if table.shape != (3, self.depth + 1):
                raise InputError(f"A scheme of depth {self.depth} needs a table (3, {self.depth + 1}).")
            yield Step(table, np.array(start + offset), np.array(end))


# Each formula takes this step's length h and the last one's g, or None in the first step. It returns the
# rows of the table over (u_{n-1}, u_n, u_{n+1}), and the time from t_n to the evaluation.
Table = tuple[list[np.ndarray], float]
NEW = np.array([0.0, 0.0, 1.0])
MEAN = np.array([0.0, 0.5, 0.5])
CHANGE = np.array([0.0, -1.0, 1.0])
NONE = np.zeros(3)


@dataclass(frozen=True)
class _Formula(Scheme):
    formula: Callable[[float, float | None], Table]
    derivatives: int
    depth: int = 2
    averages: bool = False

    def coefficients(self, lengths: Sequence[float]) -> tuple[np.ndarray, float]:
        previous = lengths[0] if len(lengths) > 1 else None
        rows, offset = self.formula(lengths[-1], previous)
        return np.array(rows)[:, 2 - self.depth :], offset


def _bdf2(h: float, g: float | None) -> Table:
    return [NEW, CHANGE / h + (0 if g is None else h / 2 * _curvature(h, g)), NONE], h


def _newmark(h: float, g: float | None) -> Table:
    """Average acceleration (β = 1/4, γ = 1/2): two midpoint steps, with the velocity eliminated."""
    if g is None:
        return [MEAN, CHANGE / h, _curvature(h, g)], h / 2
    mean = np.array([g, g + h, h]) / (2 * (g + h))
    return [mean, np.array([-1, 0, 1]) / (g + h), _curvature(h, g)], (h - g) / 2


def _curvature(h: float, g: float | None) -> np.ndarray:
    """The row of the second difference. In the first step, the first column is the initial rate's."""
    if g is None:
        return 2 * (CHANGE / h - [1, 0, 0]) / h
    return 2 * (CHANGE / h - np.array([-1, 1, 0]) / g) / (h + g)


SCHEMES: dict[str, Scheme] = {
    "euler": _Formula(lambda h, g: ([NEW, CHANGE / h, NONE], h), 1, depth=1),
    "crank-nicolson": _Formula(lambda h, g: ([MEAN, CHANGE / h, NONE], h / 2), 1, depth=1, averages=True),
    "bdf2": _Formula(_bdf2, 1),
    "three-level": _Formula(lambda h, g: ([NEW, CHANGE / h, _curvature(h, g)], h), 2),
    "newmark": _Formula(_newmark, 2, averages=True),
}

INCREMENTAL = _Formula(lambda h, g: ([NEW, CHANGE / h, NEW - CHANGE], h), 2, depth=1)
"""Implicit Euler steps for forms that read `u.old`, which stands in the place of u_tt."""
