"""The points of a mesh from which a PINN's are drawn: inside its cells, and on its outer facets."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from jaxprec.elements import quadrature
from jaxprec.fem.space import cells_and_facets
from jaxprec.mesh import Mesh, Where, topology
from jaxprec.mesh.cell_points import CellPoints
from jaxprec.mesh.sampling import CellSampler

HIGHEST_DEGREE = 41  # of the quadrature rule that places the points on a facet


@dataclass(frozen=True)
class Domain:
    """Points inside a mesh and on its boundary.

    Half the inner points are drawn by cell, and each facet has equally many, so they crowd where cells do.

    Attributes:
        mesh: the mesh of the domain.
        inner: (n, d) random points inside it.
        cells: (n,) the cell of each inner point.
        outer: (m, d) points of the boundary.
        normals: (m, d) the normal at each outer point.
        facets: (m,) the facet of each outer point, numbered as by `numbers`.
    """

    mesh: Mesh
    inner: np.ndarray
    cells: np.ndarray
    outer: np.ndarray
    normals: np.ndarray
    facets: np.ndarray

    @classmethod
    def of(cls, mesh: Mesh, count: int, rng: np.random.Generator) -> Domain:
        """With `count` inner points, and about as many on the boundary."""
        everywhere = np.full(mesh.dim, np.inf)
        inner, cells, *_ = CellSampler(mesh)(-everywhere, everywhere, count, rng)

        cell = mesh.reference_cell
        # Two cells give their common facet the same id, so an outer facet's occurs once.
        ids = topology.number(mesh.cells[:, cell.facets].reshape(-1, cell.facets.shape[1]))
        outer_facets = np.flatnonzero(np.bincount(ids)[ids] == 1)
        points_per_axis = (count / len(outer_facets)) ** (1 / max(mesh.dim - 1, 1))
        xi, weights = quadrature.on_facets(cell, min(2 * int(points_per_axis) + 1, HIGHEST_DEGREE))
        parts = []
        for side in range(len(cell.facets)):
            facets = outer_facets[outer_facets % len(cell.facets) == side]
            points = CellPoints(mesh, facets // len(cell.facets), xi[side], weights, side)
            assert points.normal is not None
            x = points.x.reshape(-1, mesh.dim)
            normals = points.normal.reshape(-1, mesh.dim)
            parts.append((x, normals, facets.repeat(len(weights))))
        return cls(mesh, inner, cells, *map(np.concatenate, zip(*parts, strict=True)))

    def numbers(self, cells: np.ndarray, sides: np.ndarray) -> np.ndarray:
        """One number for each facet of each cell."""
        return cells * len(self.mesh.reference_cell.facets) + sides

    @property
    def outer_cells(self) -> np.ndarray:
        """The cell of each outer point, (m,)."""
        return self.facets // len(self.mesh.reference_cell.facets)

    def is_on(self, where: Where) -> np.ndarray:
        """Whether each of the outer points lies on a part of the boundary, or on a region's."""
        is_on = np.zeros(len(self.outer), bool)
        for cells, sides in cells_and_facets(self.mesh, where):
            if sides is None:
                is_on |= np.isin(self.outer_cells, cells)
            else:
                is_on |= np.isin(self.facets, self.numbers(cells, sides))
        return is_on
