"""A mesh that a solve has refined, and that selects its parts through the user's coarse mesh."""

from __future__ import annotations

from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from jaxprec.elements import Lagrange
from jaxprec.mesh import inherit
from jaxprec.mesh.division import Division
from jaxprec.mesh.mesh import Mesh, SpaceTimeMesh
from jaxprec.mesh.names import Where


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class RefinedMesh(Mesh):
    """A refinement whose parts lie inside the coarse mesh's, so a predicate selects the same part on both.

    Attributes:
        coarse: the mesh that was refined.
        division: where each cell lies in the coarse mesh.
    """

    coarse: Mesh
    division: Division

    @staticmethod
    def of(coarse: Mesh, division: Division, **changes: Any) -> RefinedMesh:
        """The mesh of a `division` of `coarse`. The `changes` replace attributes that it would inherit."""
        kind = _InSpaceAndTime if isinstance(coarse, SpaceTimeMesh) else RefinedMesh
        return kind(**inherit.parts(coarse, division) | changes, coarse=coarse, division=division)

    def plain(self) -> Mesh:
        """An ordinary mesh of the same cells and parts, with no link to the coarse one."""
        parts = {field.name: getattr(self, field.name) for field in fields(Mesh) if field.init}
        kind = SpaceTimeMesh if isinstance(self, SpaceTimeMesh) else Mesh
        return kind(**parts).with_faults(self.coarse.faults)

    def facets(self, where: Where) -> tuple[np.ndarray, np.ndarray]:
        return self.facets_in(*self.coarse.facets(where))

    def entities(self, where: Where) -> list[tuple[np.ndarray, np.ndarray]]:
        return [self.entities_in(cells, corners) for cells, corners in self.coarse.entities(where)]

    def facets_in(self, cells: np.ndarray, sides: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The cells and sides of the fine facets inside the given coarse facets."""
        corners = self.coarse.reference_cell.facets[sides]
        return self.division.inherited(cells, corners, self.reference_cell.facets)[1:]

    def entities_in(self, cells: np.ndarray, corners: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The cells and local vertices of the entities inside some coarse ones. A vertex stays one."""
        entities = inherit.counterparts(self.coarse.reference_cell, self.reference_cell, corners.shape[1])
        rows, children, local = self.division.inherited(cells, corners, entities)
        kept = np.unique(rows, return_index=True)[1] if corners.shape[1] == 1 else slice(None)
        return children[kept], entities[local[kept]]

    def in_coarse(self, cells: np.ndarray, xi: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The coarse cells (n,) and reference coordinates (n, d) of the points `xi` in the fine `cells`."""
        fine_weights = Lagrange(self.reference_cell, 1).tabulate(xi)[0]
        weights = np.einsum("pv,pvw->pw", fine_weights, self.division.weights[cells])
        return self.division.parents[cells], weights @ self.coarse.reference_cell.vertices

    def from_coarse(self, cells: np.ndarray, xi: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The inverse of `in_coarse`, for simplices. It makes no search, so a crack's sides stay apart."""
        if len(self.cells) == len(self.coarse.cells):
            return cells, xi
        rows, children = self.division.children(cells)
        point_weights = Lagrange(self.coarse.reference_cell, 1).tabulate(xi)[0]
        # Differences are taken in the weights, from each cell's first vertex, to keep tiny cells' digits.
        weights = self.division.weights
        vertices = self.coarse.reference_cell.vertices
        inverses = np.linalg.pinv((weights[:, 1:] - weights[:, :1]) @ vertices, 1e-300)
        offsets = (point_weights[rows] - weights[children, 0]) @ vertices
        fine_xi = np.einsum("pi,pij->pj", offsets, inverses[children])
        depths = self.reference_cell.heights(fine_xi).min(axis=1)
        order = np.lexsort((-depths, rows))
        deepest = order[np.searchsorted(rows[order], np.arange(len(cells)))]
        return children[deepest], fine_xi[deepest].clip(0, 1)


class _InSpaceAndTime(RefinedMesh, SpaceTimeMesh):
    """A refined mesh whose last coordinate is time."""
