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
from jaxprec.fem.space import Space, isoparametric
from jaxprec.mesh import Mesh, curved, store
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

    @cached_property
    def cells(self) -> Mesh:
        """The mesh that the elements are mapped to: `mesh`, or for degree 1 its straight cells."""
        return isoparametric(self.mesh, (space.degree for space, _ in self._spaces))

    def locate(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The cell (n,) of each point, and its reference coordinates (n, d) in that one of `cells`."""
        cells, xi = locate(self.mesh, points)
        if self.cells is not self.mesh:  # beyond a chord, the straight cell's function continues
            xi = curved.Inverse(self.cells.element, self.cells.geometry)(cells, points, np.inf)[0]
        return cells, xi

    def stencils(self, points: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        cells, xi = self.locate(points)
        found, start = [], 0
        for space, size in self._spaces:
            shares = space.element.tabulate(xi)[0]
            found += [(start + space.cell_nodes[cells] * size + k, shares) for k in range(size)]
            start += len(space.points) * size
        return found

    def to_arrays(self) -> dict[str, np.ndarray]:
        elements = [space.element for space, _ in self._spaces if type(space.element) is Lagrange]
        if len(elements) < len(self.fields):
            raise InputError("Only Lagrange elements can be saved. Export the solution, or keep its values.")
        return store.to_arrays(self.mesh) | {
            "fields": np.array([(space.degree, size) for space, size in self._spaces]),
            "lobatto": np.array([element.lobatto for element in elements]),
        }

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Interpolant:
        mesh, fields = store.from_arrays(arrays), arrays["fields"].tolist()
        lobatto = arrays.get("lobatto", np.zeros(len(fields), bool)).tolist()  # older files have even nodes
        elements = [
            (Lagrange(mesh.reference_cell, degree, lobatto=is_lobatto), size)
            for (degree, size), is_lobatto in zip(fields, lobatto, strict=True)
        ]
        return cls(mesh, tuple(elements))
