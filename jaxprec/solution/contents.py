"""What a Solution holds, which is all that storing, drawing and exporting one need."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from jaxprec.errors import InputError
from jaxprec.functions import FieldFunction, Interpolant, Places
from jaxprec.functions.composed import SLACK
from jaxprec.local.estimate import time_derivatives
from jaxprec.mesh import SpaceTimeMesh
from jaxprec.solution.report import Report
from jaxprec.system import DofMap, Range
from jaxprec.system.field import Values

NEAR = 5  # times, through which a polynomial gives the derivatives in time


@dataclass(frozen=True, eq=False, repr=False)
class Contents(ABC):
    report: Report
    times: np.ndarray | None
    function: FieldFunction
    dofs: DofMap
    interpolant: Interpolant | None
    args: Values
    ranges: dict[str, Range]
    nodal: np.ndarray | None = None  # the values (N,) that a steady network had in its training

    @abstractmethod
    def by_name(self, points: np.ndarray) -> dict[str, np.ndarray]:
        """Each field at the points, (n, components), and then each one that was recovered."""

    @abstractmethod
    def tabulate(
        self, points: np.ndarray, times: np.ndarray | None, places: Places | None = None
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """At each of `times`, or once: the points (n, D) with it, and the jets (n, components, 1 + D)."""

    @abstractmethod
    def last_values(self) -> np.ndarray:
        """Those of the unknowns at the last time, (N,)."""

    @property
    def space(self) -> int:
        """The dimensions of space, without a space-time mesh's time."""
        return self.dofs.dim - bool(self.interpolant and isinstance(self.interpolant.mesh, SpaceTimeMesh))

    def checked_times(self, given: ArrayLike | None) -> np.ndarray:
        """One time or several in a march's range. By default the kept ones."""
        assert self.times is not None
        times, (first, last) = np.asarray(self.times if given is None else given), self.times[[0, -1]]
        if times.dtype.kind not in "fiu" or times.ndim > 1 or not times.size:
            raise InputError(f"Expected a time or a list of times, not {given!r}.")
        if len(bad := times[~(abs(times - (first + last) / 2) <= (0.5 + SLACK) * (last - first))]):
            raise InputError(f"The time {bad[0]:g} is outside the solution's range, {first:g} to {last:g}.")
        return times.astype(float).clip(first, last)

    def rates(self, time: float) -> tuple[np.ndarray, np.ndarray]:
        """Some times (k,), and the shares (3, k) of the values then in u, u_t and u_tt at `time`."""
        kept = self.times
        assert kept is not None
        if self.function.levels != len(kept):  # it has chosen its own steps, and is smooth between the kept
            kept = np.linspace(kept[0], kept[-1], 256 * (len(kept) - 1) + 1)
        first = np.clip(abs(kept - time).argmin() - NEAR // 2, 0, max(len(kept) - NEAR, 0))
        return kept[first : first + NEAR], time_derivatives(kept[first : first + NEAR], time)
