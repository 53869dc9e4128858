"""Evaluating finite-element functions anywhere in the mesh."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from jaxprec import system
from jaxprec.fem.space import Space
from jaxprec.mesh import Mesh, simplex, store
from jaxprec.mesh.locate import locate


@dataclass(frozen=True, eq=False)
class Interpolant(system.Interpolant):
    """`fields` holds the degree and the number of components of each field."""

    kind: ClassVar[str] = "elements"
    mesh: Mesh
    fields: tuple[tuple[int, int], ...]

    def stencils(self, points: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        cells, xi = locate(self.mesh, points)
        found, start = [], 0
        for degree, size in self.fields:
            space, shares = Space(self.mesh, degree), simplex.lagrange(xi, degree)[0]
            found += [(start + space.cell_nodes[cells] * size + k, shares) for k in range(size)]
            start += len(space.points) * size
        return found

    def to_arrays(self) -> dict[str, np.ndarray]:
        return store.to_arrays(self.mesh) | {"fields": np.array(self.fields)}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Interpolant:
        return cls(store.from_arrays(arrays), tuple(map(tuple, arrays["fields"].tolist())))
