"""A stored function as its user calls it: with a time, or as one member of a family."""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np

from jaxprec.errors import InputError
from jaxprec.functions.function import FieldFunction
from jaxprec.linalg.matrices import is_traced
from jaxprec.typing import Numbers, PyTree

SLACK = 1e-6  # of the time span, by which a time may lie outside it: float32 rounds that far


def bracket(times: np.ndarray, t: Numbers) -> tuple[Numbers, Numbers]:
    """The step that holds each of `t`, and how far into it they lie. NumPy arrays stay on the host."""
    xp: PyTree = np if isinstance(t, np.ndarray) else jnp
    knots = xp.asarray(times)
    step = xp.clip(xp.searchsorted(knots, t, side="right") - 1, 0, len(times) - 2)
    return step, (t - knots[step]) / (knots[step + 1] - knots[step])


@dataclass(frozen=True)
class Trajectory:
    """A function of space and time, linear in time between its levels. A traced time outside gives NaN."""

    levels: FieldFunction
    times: np.ndarray

    def __call__(self, points: Numbers, shift: Numbers) -> Numbers:
        t, (first, last) = points[:, -1], self.times[[0, -1]]
        inside = abs(t - (first + last) / 2) <= (0.5 + SLACK) * (last - first)
        step, share = bracket(self.times, t)
        if not isinstance(t, np.ndarray):
            share = jnp.where(inside, share, jnp.nan)
        elif not inside.all():
            raise InputError(
                f"The time {t[~inside][0]:g} is outside the solution's range, {first:g} to {last:g}."
            )
        if self.levels.is_traceable or is_traced(shift):
            share = share + shift[-1] / jnp.asarray(np.diff(self.times))[step]
        return self.levels.between(points[:, :-1], step, share, shift[:-1])


@dataclass(frozen=True)
class Member:
    """A family's function at some parameters, each normalised to [-1, 1]."""

    family: FieldFunction
    parameters: Numbers

    def __call__(self, points: Numbers, shift: Numbers) -> Numbers:
        return self.family.at_parameters(points, self.parameters, shift)
