"""A function's levels at fixed points, for evaluating it there at many times."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from jaxprec.functions.function import FieldFunction, Loader, Places, moved
from jaxprec.typing import Arrays, Header, Numbers

BLOCK = 16  # levels that are evaluated together, and so share the work at each point


@dataclass(frozen=True, eq=False)
class Tabulated(FieldFunction):
    """It stands in for a function at the points that it was made for, and only there. It is not stored."""

    block: Callable[[int], np.ndarray]
    numbers: range  # of its levels, in that function

    @classmethod
    def of(cls, function: FieldFunction, points: np.ndarray, places: Places | None, size: int) -> Tabulated:
        """`size` levels are evaluated at once."""
        numbers = range(function.levels)

        @lru_cache(2 + BLOCK // size)
        def block(k: int) -> np.ndarray:
            return function.jets(points, np.array(numbers[k * size : (k + 1) * size]), places)

        return cls(lambda k: block(k // size)[:, k % size], numbers)

    @property
    def levels(self) -> int:  # type: ignore[override]
        return len(self.numbers)

    @property
    def size(self) -> int:
        return 0

    def level(self, k: int) -> Tabulated:
        return replace(self, numbers=range(self.numbers[k], self.numbers[k] + 1))

    def __call__(self, points: Numbers, shift: Numbers | float = 0.0) -> Numbers:
        return moved(self.block(self.numbers[-1]), shift)

    def between(self, points: Numbers, step: Numbers, share: Numbers, shift: Numbers) -> Numbers:
        """All the points are in one step."""
        (k,) = np.unique(step).tolist()
        before, after = self.block(self.numbers[k]), self.block(self.numbers[k + 1])
        return moved(before, shift) + share[:, None] * moved(after - before, shift)

    def to_arrays(self) -> tuple[Header, Arrays]:
        raise TypeError("A table is not stored.")

    @classmethod
    def from_arrays(cls, header: Header, arrays: Arrays, loader: Loader) -> FieldFunction:
        raise TypeError("A table is not stored.")
