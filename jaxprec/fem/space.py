"""Continuous Lagrange spaces."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from jaxprec import system
from jaxprec.errors import InputError
from jaxprec.mesh import Mesh, Where, simplex


@dataclass(frozen=True, eq=False, kw_only=True)
class Field(system.Field):
    """An unknown function, piecewise polynomial of `degree` 1 or 2. Its base class lists the conditions."""

    degree: int = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.degree not in (1, 2):
            raise InputError(f"Field {self.name!r} has degree={self.degree!r}; the degrees are 1 and 2.")


@dataclass(frozen=True, eq=False)
class Space:
    """The nodes of one degree on a mesh: its vertices and then, for degree 2, the midpoints of its edges."""

    mesh: Mesh
    degree: int

    @cached_property
    def cell_nodes(self) -> np.ndarray:
        """The nodes of each cell, (m, nodes)."""
        mesh = self.mesh
        return mesh.cells if self.degree == 1 else np.c_[mesh.cells, len(mesh.points) + mesh.cell_edges]

    @cached_property
    def points(self) -> np.ndarray:
        basis, _ = simplex.lagrange(simplex.nodes(self.mesh.dim, self.degree), self.mesh.degree)
        points = np.empty((self.cell_nodes.max() + 1, self.mesh.dim))
        points[self.cell_nodes] = basis @ self.mesh.geometry
        return points

    def nodes(self, where: Where) -> np.ndarray:
        """The nodes on a boundary, or in a region."""
        if (cells := self.mesh.region(where)) is not None:
            return np.unique(self.cell_nodes[cells])
        cells, sides = self.mesh.facets(where)
        on_side = simplex.barycentric(simplex.nodes(self.mesh.dim, self.degree)).T == 0
        return np.unique(self.cell_nodes[cells][on_side[sides]])
