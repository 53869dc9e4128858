"""A stored function as its user calls it: with a time, or as one member of a family."""

from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxprec.errors import InputError
from jaxprec.functions.function import FieldFunction
from jaxprec.functions.pieces import Pieces, bracket
from jaxprec.linalg.matrices import is_traced
from jaxprec.typing import Numbers

SLACK = 1e-6  # of the time span, by which a time may lie outside it: float32 rounds that far


def is_within(t: Any, first: float, last: float) -> Any:
    """Whether each time lies from `first` to `last`, up to rounding. The two may be one instant."""
    reach = (last - first) / 2 + SLACK * (last - first or abs(last))
    return abs(t - (first + last) / 2) <= reach


def require_within(t: np.ndarray, first: float, last: float) -> None:
    """Refuse times outside a solution's range."""
    outside = t[~is_within(t, first, last)]
    if len(outside):
        raise InputError(f"The time {outside[0]:g} is outside the solution's range, {first:g} to {last:g}.")


@dataclass(frozen=True)
class Trajectory:
    """A function of space and time. A traced time outside gives NaN.

    The `levels` make polynomial `pieces`. Or else they lie at the `times`, and are joined by straight lines.
    """

    levels: FieldFunction
    times: np.ndarray
    pieces: Pieces | None = None

    def __call__(self, points: Numbers, shift: Numbers) -> Numbers:
        t = points[:, -1]
        first, last = self.times[[0, -1]]
        if isinstance(t, np.ndarray):
            require_within(t, first, last)
        else:
            t = jnp.where(is_within(t, first, last), t, jnp.nan)
        if len(self.times) == 1:
            return self.levels(points[:, :-1], shift[:-1]) + 0 * t[:, None]
        if self.pieces is not None:
            return self._polynomial(points[:, :-1], *self.pieces.shares(t), shift)
        step, share = bracket(self.times, t)
        if is_traced(shift):
            share = share + shift[-1] / jnp.asarray(np.diff(self.times))[step]
        return self.levels.between(points[:, :-1], step, share, shift[:-1])

    def _polynomial(self, points: Numbers, levels: Numbers, shares: Numbers, shift: Numbers) -> Numbers:
        values = self.levels.at_levels(points, levels, shift[:-1])
        weights = shares[0] + shift[-1] * shares[1]
        return values[:, 0] + ((values - values[:, :1]) * weights[..., None]).sum(axis=1)


@dataclass(frozen=True)
class Member:
    """A family's function at some parameters, each normalised to [-1, 1]."""

    family: FieldFunction
    parameters: Numbers

    def __call__(self, points: Numbers, shift: Numbers) -> Numbers:
        return self.family.at_parameters(points, self.parameters, shift)
