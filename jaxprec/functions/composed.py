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
        inside = abs(t - (first + last) / 2) <= (0.5 + SLACK) * (last - first)
        if not isinstance(t, np.ndarray):
            t = jnp.where(inside, t, jnp.nan)
        elif not inside.all():
            raise InputError(
                f"The time {t[~inside][0]:g} is outside the solution's range, {first:g} to {last:g}."
            )
        if self.pieces is not None:
            return self._polynomial(points[:, :-1], *self.pieces.shares(t), shift)
        step, share = bracket(self.times, t)
        if self.levels.is_traceable or is_traced(shift):
            share = share + shift[-1] / jnp.asarray(np.diff(self.times))[step]
        return self.levels.between(points[:, :-1], step, share, shift[:-1])

    def _polynomial(self, points: Numbers, levels: Numbers, shares: Numbers, shift: Numbers) -> Numbers:
        step = levels.clip(max=self.levels.levels - 2).ravel()
        found = self.levels.between(
            points.repeat(levels.shape[1], 0), step, levels.ravel() - step, shift[:-1]
        )
        found = found.reshape(*levels.shape, found.shape[-1])
        weights = shares[0] + shift[-1] * shares[1]
        return found[:, 0] + ((found - found[:, :1]) * weights[..., None]).sum(axis=1)


@dataclass(frozen=True)
class Member:
    """A family's function at some parameters, each normalised to [-1, 1]."""

    family: FieldFunction
    parameters: Numbers

    def __call__(self, points: Numbers, shift: Numbers) -> Numbers:
        return self.family.at_parameters(points, self.parameters, shift)
