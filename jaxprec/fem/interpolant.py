"""Evaluating finite-element functions anywhere in the mesh."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from jaxprec import system
from jaxprec.elements import Element, Lagrange
from jaxprec.errors import InputError
from jaxprec.fem.space import Space
from jaxprec.mesh import Mesh, store
from jaxprec.mesh.locate import locate


@dataclass(frozen=True, eq=False)
class Interpolant(system.Interpolant):
    """`fields` holds the element, or its Lagrange degree, and the number of components of each field."""

    kind: ClassVar[str] = "elements"
    mesh: Mesh
    fields: tuple[tuple[Element | int, int], ...]

    @cached_property
    def _spaces(self) -> list[tuple[Space, int]]:
        return [(Space(self.mesh, element), size) for element, size in self.fields]

    def stencils(self, points: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        cells, xi = locate(self.mesh, points)
        found, start = [], 0
        for space, size in self._spaces:
            shares = space.element.tabulate(xi)[0]
            found += [(start + space.cell_nodes[cells] * size + k, shares) for k in range(size)]
            start += len(space.points) * size
        return found

    def to_arrays(self) -> dict[str, np.ndarray]:
        if any(type(space.element) is not Lagrange for space, _ in self._spaces):
            raise InputError("Only Lagrange elements can be saved. Export the solution, or keep its values.")
        return store.to_arrays(self.mesh) | {"fields": np.array([(s.degree, n) for s, n in self._spaces])}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Interpolant:
        return cls(store.from_arrays(arrays), tuple(map(tuple, arrays["fields"].tolist())))
