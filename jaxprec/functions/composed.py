"""A stored function as its user calls it: with a time, or as one member of a family."""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np

from jaxprec.errors import InputError
from jaxprec.functions.function import FieldFunction
from jaxprec.functions.pieces import Pieces, bracket
from jaxprec.linalg.matrices import is_traced
from jaxprec.typing import Numbers

SLACK = 1e-6  # of the time span, by which a time may lie outside it: float32 rounds that far


def reach(first: float, last: float) -> float:
    """How far a time may lie from the middle of a span, which may be one instant."""
    return (last - first) / 2 + SLACK * (last - first or abs(last))


@dataclass(frozen=True)
class Trajectory:
    """A function of space and time. A traced time outside gives NaN.

    Its levels make polynomial `pieces`, or else lie at the `times`, and it is linear between them.
    """

    levels: FieldFunction
    times: np.ndarray
    pieces: Pieces | None = None

    def __call__(self, points: Numbers, shift: Numbers) -> Numbers:
        t, (first, last) = points[:, -1], self.times[[0, -1]]
        inside = abs(t - (first + last) / 2) <= reach(first, last)
        if not isinstance(t, np.ndarray):
            t = jnp.where(inside, t, jnp.nan)
        elif not inside.all():
            raise InputError(
                f"The time {t[~inside][0]:g} is outside the solution's range, {first:g} to {last:g}."
            )
        if len(self.times) == 1:
            return self.levels(points[:, :-1], shift[:-1]) + 0 * t[:, None]
        if self.pieces is not None:
            return self._polynomial(points[:, :-1], *self.pieces.shares(t), shift)
        step, share = bracket(self.times, t)
        if is_traced(shift):
            share = share + shift[-1] / jnp.asarray(np.diff(self.times))[step]
        return self.levels.between(points[:, :-1], step, share, shift[:-1])

    def _polynomial(self, points: Numbers, levels: Numbers, shares: Numbers, shift: Numbers) -> Numbers:
        found = self.levels.at_levels(points, levels, shift[:-1])
        weights = shares[0] + shift[-1] * shares[1]
        return found[:, 0] + ((found - found[:, :1]) * weights[..., None]).sum(axis=1)


@dataclass(frozen=True)
class Member:
    """A family's function at some parameters, each normalised to [-1, 1]."""

    family: FieldFunction
    parameters: Numbers

    def __call__(self, points: Numbers, shift: Numbers) -> Numbers:
        return self.family.at_parameters(points, self.parameters, shift)
