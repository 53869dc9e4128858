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
        components: (N,) which output of the network each unknown is.
        fields: the number of components of each field, by name, in the outputs' order.
    """

    points: np.ndarray
    components: np.ndarray
    fields: dict[str, int]

    @classmethod
    def of(cls, fields: Sequence[Field], nodes: Sequence[np.ndarray]) -> DofMap:
        """Field after field, given each one's node coordinates; within a field, node after node."""
        points, components, first = [], [], 0
        for field, x in zip(fields, nodes, strict=True):
            points.append(np.repeat(x, field.size, axis=0))
            components.append(np.tile(first + np.arange(field.size), len(x)))
            first += field.size
        return cls(np.concatenate(points), np.concatenate(components), {f.name: f.size for f in fields})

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

    @property
    def field_of_unknown(self) -> np.ndarray:
        return self.field_of_component[self.components]

    @cached_property
    def nodes(self) -> tuple[np.ndarray, np.ndarray]:
        """The distinct points (n, d), and which of them each unknown sits at (N,)."""
        points, site = np.unique(self.points, axis=0, return_inverse=True)
        return points, site.ravel()

    def describe(self, index: int) -> str:
        name = list(self.fields)[self.field_of_unknown[index]]
        return f"unknown {index} (field {name!r} at {self.points[index].tolist()})"
