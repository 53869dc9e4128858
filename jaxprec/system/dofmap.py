"""Which component of which field each unknown is, and where it sits."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from jaxprec.system.field import Field


@dataclass(frozen=True, eq=False)
class DofMap:
    """The degrees of freedom, in the matrix's order.

    Attributes:
        points: (N, d) coordinates.
        components: (N,) which component of the solution each unknown is.
        fields: the number of components of each field, by name, in the outputs' order.
        are_parts: whether the components are the real and imaginary parts, in turn, of complex ones.
    """

    points: np.ndarray
    components: np.ndarray
    fields: dict[str, int]
    are_parts: bool = False

    @classmethod
    def of(cls, fields: Sequence[Field], nodes: Sequence[np.ndarray]) -> DofMap:
        """Number the unknowns by field, then by node, then by component. Each field has `nodes` (n, d)."""
        sizes = [field.size for field in fields]
        points = np.concatenate([x.repeat(size, axis=0) for x, size in zip(nodes, sizes, strict=True)])
        components = components_of(sizes, list(map(len, nodes)))
        return cls(points, components, {field.name: field.size for field in fields})

    def __len__(self) -> int:
        return len(self.points)

    @property
    def dim(self) -> int:
        return self.points.shape[1]

    @property
    def outputs(self) -> int:
        """The number of components over all fields."""
        return sum(self.fields.values())

    @property
    def field_of_component(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.fields)), list(self.fields.values()))

    @cached_property
    def field_of_unknown(self) -> np.ndarray:
        return self.field_of_component[self.components]

    @cached_property
    def nodes(self) -> tuple[np.ndarray, np.ndarray]:
        """The distinct points (n, d), and which of them each unknown sits at (N,)."""
        points, node_of_unknown = np.unique(self.points, axis=0, return_inverse=True)
        return points, node_of_unknown.ravel()

    def rms(self, x: np.ndarray) -> np.ndarray:
        """Each field's root mean square, over values (N,) or (n, N)."""
        largest = abs(x).max(initial=0)
        unit = largest if 0 < largest < 1e-100 else 1.0  # or the squares would underflow
        with np.errstate(over="ignore"):
            return unit * np.sqrt(_average(np.atleast_2d(x / unit) ** 2, self.field_of_unknown))

    def means(self, x: np.ndarray) -> np.ndarray:
        """Each component's mean."""
        return _average(np.atleast_2d(x), self.components)

    def spreads(self, x: np.ndarray) -> np.ndarray:
        """Each field's standard deviation, with each component about its own mean."""
        return self.rms(x - self.means(x)[self.components])

    def offsets(self, x: np.ndarray, spreads: np.ndarray) -> np.ndarray:
        """For each unknown, its component's mean if that dwarfs the field's spread, and otherwise zero."""
        means = self.means(x)
        return np.where(abs(means) > 3 * spreads[self.field_of_component], means, 0)[self.components]

    def by_field(self, x: np.ndarray) -> np.ndarray:
        """Each field's mean of `x`, which has a number for each component."""
        return _average(x[None], self.field_of_component)

    def describe(self, index: int) -> str:
        """An unknown's field and point, for an error message."""
        name = list(self.fields)[self.field_of_unknown[index]]
        return f"unknown {index} (field {name!r} at {self.points[index].tolist()})"


def components_of(sizes: Sequence[int], counts: Sequence[int]) -> np.ndarray:
    """Which component each unknown is, for fields that have `sizes` components and `counts` nodes."""
    of_fields = np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1])
    return np.concatenate(list(map(np.tile, of_fields, counts)))


def _average(rows: np.ndarray, groups: np.ndarray) -> np.ndarray:
    return np.bincount(groups, rows.mean(axis=0)) / np.bincount(groups)
