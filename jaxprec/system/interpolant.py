"""How a discretisation extends the unknowns' values to any point."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np


class Interpolant(ABC):
    """It runs on the host, in float64."""

    kind: ClassVar[str]  # its name in stored solutions
    mesh: Any  # the domain as a Mesh, for pictures and export

    @abstractmethod
    def stencils(self, points: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each component, the unknowns (n, k) that make its value at each point, and their shares."""

    @abstractmethod
    def to_arrays(self) -> dict[str, np.ndarray]: ...

    @classmethod
    @abstractmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self: ...

    def __call__(self, values: np.ndarray, points: np.ndarray, level: Any = 0) -> np.ndarray:
        """Values (N,) and points (n, d) to (n, components). Of values (k, N), each point takes a `level`."""
        levels, level = np.atleast_2d(values), np.reshape(level, (-1, 1))
        return np.stack(
            [(levels[level, own] * shares).sum(axis=1) for own, shares in self.stencils(points)], axis=1
        )
