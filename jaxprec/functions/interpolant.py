"""How a discretisation extends the unknowns' values to any point."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, ClassVar, Self

import numpy as np

from jaxprec.errors import InputError
from jaxprec.functions.function import FieldFunction, Loader, Places, moved
from jaxprec.linalg.matrices import is_traced
from jaxprec.mesh import Mesh
from jaxprec.typing import Arrays, Header, Numbers


class Interpolant(ABC):
    """It runs on the host, in float64."""

    kind: ClassVar[str]  # its name in stored solutions. Defining the subclass registers it
    kinds: ClassVar[dict[str, type[Interpolant]]] = {}

    if TYPE_CHECKING:  # a subclass has it as a field or as a property

        @property
        def mesh(self) -> Mesh:
            """The domain, for pictures and export."""

    def __init_subclass__(cls) -> None:
        cls.kinds[cls.kind] = cls

    @abstractmethod
    def stencils(self, points: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each component, the unknowns (n, k) that make its value at each point, and their shares."""

    @abstractmethod
    def jet_stencils(self, points: np.ndarray, places: Places | None) -> list[tuple[np.ndarray, np.ndarray]]:
        """As `stencils`, with the shares in the value and in each derivative, (n, k, 1 + d)."""

    @abstractmethod
    def sample(
        self, low: np.ndarray, high: np.ndarray, count: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray, list[tuple[np.ndarray, np.ndarray]]]:
        """About `count` random points of the domain between two corners, their volumes and their `stencils`.

        A sum over the points, weighted by the volumes, is an unbiased integral, up to a constant factor.
        """

    @property
    @abstractmethod
    def volumes(self) -> np.ndarray:
        """Each unknown's share of the domain, (N,), in the units of `sample`."""

    @abstractmethod
    def reached(self, points: np.ndarray) -> np.ndarray:
        """The points, with those that lie too far outside to be evaluated moved onto the domain."""

    @abstractmethod
    def to_arrays(self) -> dict[str, np.ndarray]: ...

    @classmethod
    @abstractmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self: ...

    def __call__(self, values: np.ndarray, points: np.ndarray, level: Numbers | int = 0) -> np.ndarray:
        """Values (N,) and points (n, d) to (n, components). Of values (k, N), each point takes a `level`."""
        levels, level = np.atleast_2d(values), np.reshape(level, (-1, 1))
        return np.stack(
            [(levels[level, own] * shares).sum(axis=1) for own, shares in self.stencils(points)], axis=1
        )


@dataclass(frozen=True, eq=False)
class Interpolated(FieldFunction):
    """A classical solution: values (levels, N), extended as their discretisation does, on the host."""

    kind = "interpolated"
    is_traceable = False
    values: np.ndarray
    interpolant: Interpolant | None

    @property
    def levels(self) -> int:  # type: ignore[override]
        return len(self.values)

    @property
    def size(self) -> int:
        return 0

    def __call__(self, points: Numbers, shift: Numbers | float = 0.0, level: Numbers | int = 0) -> Numbers:
        if is_traced(shift):
            return moved(self.jets(np.asarray(points), np.reshape(level, (-1, 1)))[:, 0], shift)
        return self._interpolant(self.values, np.asarray(points), level)

    def jets(self, points: np.ndarray, levels: np.ndarray, places: Places | None = None) -> np.ndarray:
        """Each point may have its own `levels`, (n, l)."""
        stencils = self._interpolant.jet_stencils(points, places)
        return np.stack([self.values[levels[..., None], own[:, None]] @ w for own, w in stencils], axis=2)

    @property
    def _interpolant(self) -> Interpolant:
        if self.interpolant is None:
            raise InputError(
                "A direct solution of a bare matrix has no elements to interpolate with. Use .values."
            )
        return self.interpolant

    def level(self, k: int) -> Interpolated:
        return replace(self, values=self.values[k][None])

    @classmethod
    def stack(cls, segments: Sequence[Interpolated]) -> Interpolated:
        return replace(segments[-1], values=np.concatenate([segment.values for segment in segments]))

    def between(self, points: Numbers, step: Numbers, share: Numbers, shift: Numbers) -> Numbers:
        if is_traced(shift):
            jets = self.jets(np.asarray(points), np.c_[step, step + 1])
            return moved(jets[:, 0], shift) + share[:, None] * moved(jets[:, 1] - jets[:, 0], shift)
        before, after = np.split(self(np.tile(points, (2, 1)), level=np.r_[step, step + 1]), 2)
        return before + share[:, None] * (after - before)

    def at_dofs(self, points: np.ndarray, node: np.ndarray, component: np.ndarray) -> np.ndarray:
        return self.values

    def to_arrays(self) -> tuple[Header, Arrays]:
        return {}, {"values": self.values}

    @classmethod
    def from_arrays(cls, header: Header, arrays: Arrays, loader: Loader) -> Interpolated:
        return cls(arrays["values"], loader.interpolant)
