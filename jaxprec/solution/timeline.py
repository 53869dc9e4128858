"""A march at any time, and its derivatives in time, as sums of its levels."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache

import jax
import numpy as np
from numpy.typing import ArrayLike

from jaxprec.errors import InputError
from jaxprec.functions import Places, SpaceTime, bracket
from jaxprec.functions.composed import SLACK, require_within
from jaxprec.solution.contents import Contents

NEAR = 5  # the number of nearest times, through which a polynomial gives the derivatives


def checked(kept: np.ndarray, given: ArrayLike | None) -> np.ndarray:
    """One time or several in a march's range. By default the `kept` ones."""
    times = np.asarray(kept if given is None else given)
    first, last = kept[[0, -1]]
    if times.dtype.kind not in "fiu" or times.ndim > 1 or not times.size:
        raise InputError(f"Expected a time or a list of times, not {given!r}.")
    require_within(times, first, last)
    return times.astype(float).clip(first, last)


def near(solution: Contents, time: float) -> Contents:
    """The solution with levels that give it at a time. One function of space and time gets new ones."""
    if not isinstance(solution.function, SpaceTime):
        return solution
    function = solution.function.around(time)
    return replace(solution, function=function, times=function.times)


def states(solution: Contents, time: float) -> np.ndarray:
    """u, u_t and u_tt at the unknowns, (3, N)."""
    solution = near(solution, time)
    levels, table = shares(solution, time)
    return table @ solution.level_values[levels]


def shares(solution: Contents, time: float) -> tuple[np.ndarray, np.ndarray]:
    """Some levels (k,), and their shares (3, k) in u, u_t and u_tt.

    A march that is linear between its levels has a kink at each. There u_t is that of the polynomial through
    the nearest levels, and u_tt is so everywhere.
    """
    if solution.pieces is not None:
        levels, table = solution.pieces.shares(np.array([time]))
        return np.asarray(levels[0]), np.asarray(table[:, 0])
    assert solution.times is not None
    return linear_shares(solution.times, time)


def linear_shares(kept: np.ndarray, time: float) -> tuple[np.ndarray, np.ndarray]:
    """`shares` for a march that is linear between the `kept` times."""
    if len(kept) == 1:
        return np.zeros(1, int), np.eye(3, 1)
    (step,), (share,) = bracket(kept, np.array([time]))
    length = kept[step + 1] - kept[step]
    nearest = abs(kept - time).argmin()
    first = np.clip(nearest - NEAR // 2, 0, max(len(kept) - NEAR, 0))
    levels = np.arange(first, min(first + NEAR, len(kept)))
    table = time_derivatives(kept[levels], time)
    table[0] = (1 - share) * (levels == step) + share * (levels == step + 1)
    if abs(kept[nearest] - time) > SLACK * length:
        table[1] = ((levels == step + 1) - 1.0 * (levels == step)) / length
    return levels, table


def time_derivatives(times: np.ndarray, time: float) -> np.ndarray:
    """From the values at `times` to their polynomial and its first two derivatives at `time`, (3, n)."""
    span = np.ptp(times)
    powers = np.linalg.inv(np.vander((times - time) / span, increasing=True))
    return np.pad(powers, ((0, 1), (0, 0)))[:3] * np.array([1, 1 / span, 2 / span**2])[:, None]


def jets(
    solution: Contents,
    points: np.ndarray,
    times: np.ndarray | None,
    places: Places | None = None,
    block: int = 1,
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """At each of a march's `times`, the points with that time, and u, its gradient, u_t and u_tt there.

    `block` levels are evaluated together. With no `times`, it gives the points and their jets.
    """
    if times is None:
        yield points, solution.jets(points, places)
        return
    if isinstance(solution.function, SpaceTime):
        for time in times:
            yield from _from_levels(near(solution, time), points, np.array([time]), places, 1)
    else:
        yield from _from_levels(solution, points, times, places, block)


def _from_levels(
    solution: Contents, points: np.ndarray, times: np.ndarray, places: Places | None, block: int
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    numbers = np.arange(solution.function.levels)

    @lru_cache(2 + 2 * NEAR // block)
    def evaluated(k: int) -> np.ndarray:
        with jax.enable_x64(True), jax.ensure_compile_time_eval():
            return solution.function.jets(points, numbers[k * block :][:block], places).swapaxes(0, 1)

    for time in times:
        levels, table = shares(solution, time)
        by_level = [evaluated(k // block)[k % block] for k in levels.tolist()]
        jet = sum(share * level for share, level in zip(table[0], by_level, strict=True) if share)
        rates = np.stack([level[..., 0] for level in by_level], axis=-1) @ table[1:].T
        yield np.c_[points, np.full(len(points), time)], np.dstack([jet, rates])
