"""Evaluating finite-element functions anywhere in the mesh."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np
from scipy.spatial import KDTree

from jaxprec import system
from jaxprec.elements import Element, Lagrange, quadrature
from jaxprec.errors import InputError
from jaxprec.fem.space import Space, isoparametric
from jaxprec.functions import Places
from jaxprec.mesh import Mesh, curved, store
from jaxprec.mesh.locate import REACH, locate, nearest
from jaxprec.mesh.sampling import CellSampler


@dataclass(frozen=True, eq=False)
class Interpolant(system.Interpolant):
    """`fields` holds the element, or its Lagrange degree, and the number of components of each field."""

    kind: ClassVar[str] = "elements"
    mesh: Mesh
    fields: tuple[tuple[Element | int, int], ...]

    @cached_property
    def spaces(self) -> list[tuple[Space, int]]:
        """That of each field, and its number of components."""
        return [(Space(self.mesh, element), size) for element, size in self.fields]

    @cached_property
    def cells(self) -> Mesh:
        """The mesh that the elements are mapped to: `mesh`, or for degree 1 its straight cells."""
        return isoparametric(self.mesh, (space.degree for space, _ in self.spaces))

    def locate(self, points: np.ndarray, places: Places | None = None) -> tuple[np.ndarray, np.ndarray]:
        """The cell (n,) of each point, and its reference coordinates (n, d) in that one of `cells`."""
        cells, xi = places or locate(self.mesh, points)
        if self.cells is not self.mesh:  # beyond a chord, the straight cell's function continues
            xi = curved.Inverse(self.cells.element, self.cells.geometry)(cells, points, np.inf)[0]
        return cells, xi

    def stencils(self, points: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        return self._stencils(*self.locate(points))

    def jet_stencils(self, points: np.ndarray, places: Places | None) -> list[tuple[np.ndarray, np.ndarray]]:
        cells, xi = self.locate(points, places)
        inverse = np.linalg.inv(curved.jacobians(self.cells.element, self.cells.geometry[cells], xi))
        tables = (space.element.tabulate(xi) for space, _ in self.spaces)
        return self._by_component(cells, [np.dstack([values, slopes @ inverse]) for values, slopes in tables])

    def sample(
        self, low: np.ndarray, high: np.ndarray, count: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray, list[tuple[np.ndarray, np.ndarray]]]:
        points, cells, xi, volumes = self._sampler(low, high, count, rng)
        return points, volumes, self._stencils(cells, xi)

    @cached_property
    def volumes(self) -> np.ndarray:
        """A cell is shared out in proportion to the diagonal of its mass matrix."""
        volumes = []
        for space, size in self.spaces:
            xi, weights = quadrature.on_cell(self.mesh.reference_cell, 2 * space.degree)
            diagonal = weights @ space.element.tabulate(xi)[0] ** 2
            shares = np.outer(self._sampler.sizes, diagonal / diagonal.sum())
            lumped = np.bincount(space.cell_nodes.ravel(), shares.ravel())
            volumes.append(lumped.repeat(size))
        return np.concatenate(volumes)

    def reached(self, points: np.ndarray) -> np.ndarray:
        is_beyond = self.mesh.reference_cell.heights(nearest(self.mesh, points)[1]).min(axis=1) < -REACH / 2
        if not is_beyond.any():
            return points
        nodes = self.mesh.geometry.reshape(-1, self.mesh.dim)
        return np.where(is_beyond[:, None], nodes[KDTree(nodes).query(points)[1]], points)

    @cached_property
    def _sampler(self) -> CellSampler:
        return CellSampler(self.cells)

    def _stencils(self, cells: np.ndarray, xi: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        return self._by_component(cells, [space.element.tabulate(xi)[0] for space, _ in self.spaces])

    def _by_component(
        self, cells: np.ndarray, tables: list[np.ndarray]
    ) -> list[tuple[np.ndarray, np.ndarray]]:
        found, start = [], 0
        for (space, size), shares in zip(self.spaces, tables, strict=True):
            found += [(start + space.cell_nodes[cells] * size + k, shares) for k in range(size)]
            start += len(space.points) * size
        return found

    def to_arrays(self) -> dict[str, np.ndarray]:
        elements = [space.element for space, _ in self.spaces if type(space.element) is Lagrange]
        if len(elements) < len(self.fields):
            raise InputError("Only Lagrange elements can be saved. Export the solution, or keep its values.")
        return store.to_arrays(self.mesh) | {
            "fields": np.array([(space.degree, size) for space, size in self.spaces]),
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
