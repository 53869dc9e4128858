"""Evaluating finite-element functions anywhere in the mesh."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from jaxprec.fem.space import Space
from jaxprec.mesh import Mesh, simplex, store
from jaxprec.mesh.locate import locate


@dataclass(frozen=True, eq=False)
class Interpolant:
    """`fields` holds the degree and the number of components of each field."""

    kind: ClassVar[str] = "elements"
    mesh: Mesh
    fields: tuple[tuple[int, int], ...]

    def __call__(self, values: np.ndarray, points: np.ndarray, level: Any = 0) -> np.ndarray:
        cells, xi = locate(self.mesh, points)
        columns, rest = [], np.atleast_2d(values)
        for degree, size in self.fields:
            space = Space(self.mesh, degree)
            own, rest = np.split(rest, [len(space.points) * size], axis=1)
            coefficients = own.reshape(len(own), -1, size)[
                np.reshape(level, (-1, 1)), space.cell_nodes[cells]
            ]
            columns.append(np.einsum("pn,pnc->pc", simplex.lagrange(xi, degree)[0], coefficients))
        return np.concatenate(columns, axis=1)

    def to_arrays(self) -> dict[str, np.ndarray]:
        return store.to_arrays(self.mesh) | {"fields": np.array(self.fields)}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Interpolant:
        return cls(store.from_arrays(arrays), tuple(map(tuple, arrays["fields"].tolist())))
