"""A mesh whose nodes are polynomials in a family's parameters."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import jax
import numpy as np

from jaxprec.fem.space import Space
from jaxprec.mesh import Mesh
from jaxprec.mesh.cell_tree import CellTree
from jaxprec.mesh.locate import tree_of
from jaxprec.parametric.leja import Polynomial
from jaxprec.typing import Numbers


@dataclass(frozen=True, eq=False)
class Shape:
    """`nodes` gives those that shape the cells, (n, d), numbered as the `Space` of the mesh's own element."""

    reference: Mesh
    nodes: Polynomial

    def geometry(self, place: Numbers) -> Numbers:
        return self.nodes(place)[self._cell_nodes]

    def mesh(self, place: np.ndarray) -> Mesh:
        return moved_to(self.reference, np.asarray(self.geometry(place)))

    def pulled_back(self, points: Numbers, place: Numbers) -> jax.Array:
        """From points (n, d) of one member to the reference mesh's, in pure JAX."""
        return _pulled_back(jax.tree.map(np.copy, tree_of(self.reference)), self.geometry(place), points)

    @cached_property
    def _cell_nodes(self) -> np.ndarray:
        return Space(self.reference, self.reference.element).cell_nodes.astype(np.int32)


def moved_to(mesh: Mesh, geometry: np.ndarray) -> Mesh:
    """With these nodes (m, nodes, d) in each cell."""
    points = np.empty_like(mesh.points)
    points[mesh.cells], midpoints = np.split(geometry, mesh.cells.shape[1:], axis=1)
    return replace(mesh, points=points, midpoints=midpoints if midpoints.size else None)


@jax.jit
def _pulled_back(tree: CellTree, geometry: jax.Array, points: jax.Array) -> jax.Array:
    moved = tree.refitted(geometry)
    return jax.vmap(lambda x: tree.mapped(*moved(x)[:2]))(points)
