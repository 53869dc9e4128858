"""A mesh that a solve has refined, which still answers to the user's own."""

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
    """Its facets are those inside the `coarse` mesh's, so a predicate selects the same part on both."""

    coarse: Mesh
    division: Division

    @staticmethod
    def of(coarse: Mesh, division: Division, **changes: Any) -> RefinedMesh:
        kind = _InSpaceAndTime if isinstance(coarse, SpaceTimeMesh) else RefinedMesh
        return kind(**inherit.parts(coarse, division) | changes, coarse=coarse, division=division)

    def plain(self) -> Mesh:
        """The same cells and parts, as a mesh of its own."""
        parts = {own.name: getattr(self, own.name) for own in fields(Mesh) if own.init}
        return (SpaceTimeMesh if isinstance(self, SpaceTimeMesh) else Mesh)(**parts).with_faults(
            self.coarse.faults
        )

    def facets(self, where: Where) -> tuple[np.ndarray, np.ndarray]:
        return self.facets_in(*self.coarse.facets(where))

    def entities(self, where: Where) -> list[tuple[np.ndarray, np.ndarray]]:
        return [self.entities_in(*own) for own in self.coarse.entities(where)]

    def facets_in(self, cells: np.ndarray, sides: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The cells and sides of the facets inside some of the coarse mesh's."""
        corners = self.coarse.reference_cell.facets[sides]
        return self.division.inherited(cells, corners, self.reference_cell.facets)[1:]

    def entities_in(self, cells: np.ndarray, corners: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The cells and local vertices of the entities inside some coarse ones. A vertex stays one."""
        entities = inherit.counterparts(self.coarse.reference_cell, self.reference_cell, corners.shape[1])
        rows, children, local = self.division.inherited(cells, corners, entities)
        kept = np.unique(rows, return_index=True)[1] if corners.shape[1] == 1 else slice(None)
        return children[kept], entities[local[kept]]

    def in_coarse(self, cells: np.ndarray, xi: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The coarse cells (n,) and reference coordinates (n, d) of some places in its own."""
        shares = Lagrange(self.reference_cell, 1).tabulate(xi)[0]
        weights = np.einsum("pv,pvw->pw", shares, self.division.weights[cells])
        return self.division.parents[cells], weights @ self.coarse.reference_cell.vertices

    def from_coarse(self, cells: np.ndarray, xi: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The inverse of `in_coarse`, for simplices. It makes no search, so a crack's sides stay apart."""
        if len(self.cells) == len(self.coarse.cells):
            return cells, xi
        rows, children = self.division.children(cells)
        shares = Lagrange(self.coarse.reference_cell, 1).tabulate(xi)[0]
        # About each cell's first vertex, and through the weights, which keep the digits of tiny cells.
        weights, vertices = self.division.weights, self.coarse.reference_cell.vertices
        inverses = np.linalg.pinv((weights[:, 1:] - weights[:, :1]) @ vertices, 1e-300)
        offsets = (shares[rows] - weights[children, 0]) @ vertices
        found = np.einsum("pi,pij->pj", offsets, inverses[children])
        order = np.lexsort((-self.reference_cell.heights(found).min(axis=1), rows))
        best = order[np.searchsorted(rows[order], np.arange(len(cells)))]
        return children[best], found[best].clip(0, 1)


class _InSpaceAndTime(RefinedMesh, SpaceTimeMesh):
    pass
