"""A march at any time, and its derivatives in time, as sums of its levels."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache

import jax
import numpy as np
from numpy.typing import ArrayLike

from jaxprec.errors import InputError
from jaxprec.functions import FieldFunction, Loader, Places
from jaxprec.functions.composed import SLACK
from jaxprec.local.estimate import time_derivatives
from jaxprec.solution.contents import Contents
from jaxprec.typing import Arrays, Header, Numbers

NEAR = 5  # times, through which a polynomial gives the derivatives
CLOSE = 1 / 64  # of a mean step: their spacing where the solution is smooth


def checked(kept: np.ndarray, given: ArrayLike | None) -> np.ndarray:
    """One time or several in a march's range. By default the `kept` ones."""
    times, (first, last) = np.asarray(kept if given is None else given), kept[[0, -1]]
    if times.dtype.kind not in "fiu" or times.ndim > 1 or not times.size:
        raise InputError(f"Expected a time or a list of times, not {given!r}.")
    if len(bad := times[~(abs(times - (first + last) / 2) <= (0.5 + SLACK) * (last - first))]):
        raise InputError(f"The time {bad[0]:g} is outside the solution's range, {first:g} to {last:g}.")
    return times.astype(float).clip(first, last)


def shares(solution: Contents, time: float) -> tuple[np.ndarray, np.ndarray]:
    """Some levels (k,), and their shares (3, k) in u, u_t and u_tt.

    A march that is linear between its levels has a kink at each. There u_t is that of the polynomial through
    the nearest levels, and u_tt is so everywhere.
    """
    kept, count = solution.times, solution.function.levels
    assert kept is not None
    indicators = replace(solution, function=_Indicators(count, range(count)))

    def at(times: np.ndarray) -> np.ndarray:
        return np.asarray(indicators(np.c_[np.zeros((len(times), solution.dofs.dim)), times]))

    step = np.clip(np.searchsorted(kept, time) - 1, 0, len(kept) - 2)
    reach = min(CLOSE * np.ptp(kept) / count * NEAR, kept[step + 1] - kept[step])
    close = np.clip(time - reach / 2, kept[step], kept[step + 1] - reach) + np.linspace(0, reach, NEAR)
    table = np.vstack([at(np.array([time])), time_derivatives(close, time)[1:] @ at(close)])
    if count == len(kept):
        nearest = abs(kept - time).argmin()
        near = kept[np.clip(nearest - NEAR // 2, 0, max(len(kept) - NEAR, 0)) :][:NEAR]
        rows = np.s_[1:] if abs(kept[nearest] - time) <= SLACK * reach else np.s_[2:]
        table[rows] = time_derivatives(near, time)[rows] @ at(near)
    return (levels := np.flatnonzero(table.any(axis=0))), table[:, levels]


def jets(
    solution: Contents,
    points: np.ndarray,
    times: np.ndarray | None,
    places: Places | None = None,
    block: int = 1,
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """At each of a march's `times`, the points with that time, and u, its gradient, u_t and u_tt there.

    So many levels as `block` are evaluated together. With no `times`, it gives the points and their jets.
    """
    if times is None:
        yield points, solution.jets(points, places)
        return
    numbers = np.arange(solution.function.levels)

    @lru_cache(2 + 2 * NEAR // block)
    def evaluated(k: int) -> np.ndarray:
        with jax.enable_x64(True):
            return solution.function.jets(points, numbers[k * block :][:block], places).swapaxes(0, 1)

    for time in times:
        levels, table = shares(solution, time)
        own = [evaluated(k // block)[k % block] for k in levels.tolist()]
        jet = sum(share * level for share, level in zip(table[0], own, strict=True) if share)
        rates = np.stack([level[..., 0] for level in own], axis=-1) @ table[1:].T
        yield np.c_[points, np.full(len(points), time)], np.dstack([jet, rates])


@dataclass(frozen=True, eq=False)
class _Indicators(FieldFunction):
    """Level k is the k-th unit vector, so a solution made of it tells how it combines its levels."""

    is_traceable = False
    count: int
    numbers: range

    @property
    def levels(self) -> int:  # type: ignore[override]
        return len(self.numbers)

    @property
    def size(self) -> int:
        return 0

    def level(self, k: int) -> _Indicators:
        return replace(self, numbers=range(self.numbers[k], self.numbers[k] + 1))

    def __call__(self, points: Numbers, shift: Numbers | float = 0.0) -> Numbers:
        return np.tile(1.0 * (np.arange(self.count) == self.numbers[-1]), (len(points), 1))

    def between(self, points: Numbers, step: Numbers, share: Numbers, shift: Numbers) -> Numbers:
        after = np.arange(self.count) - step[:, None]
        return (after == 0) * (1 - share[:, None]) + (after == 1) * share[:, None]

    def to_arrays(self) -> tuple[Header, Arrays]:
        raise TypeError("It is not stored.")

    @classmethod
    def from_arrays(cls, header: Header, arrays: Arrays, loader: Loader) -> FieldFunction:
        raise TypeError("It is not stored.")
