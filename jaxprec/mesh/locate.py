"""Finding the cell that holds a point."""

from weakref import WeakKeyDictionary

import numpy as np
from scipy.spatial import KDTree

from jaxprec.errors import InputError
from jaxprec.mesh import curved
from jaxprec.mesh.cell_tree import CellTree
from jaxprec.mesh.mesh import Mesh

# A point of the true domain can lie just outside a mesh that approximates a curved boundary. Up to this
# distance, in the reference cell, it belongs to the nearest cell.
REACH = 0.5
CANDIDATES_AT_ONCE = 2**18

_indexes = WeakKeyDictionary[Mesh, tuple[curved.Inverse, KDTree]]()
_trees = WeakKeyDictionary[Mesh, CellTree]()


def locate(mesh: Mesh, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Find `points` (n, d) in `mesh`.

    Returns:
        The cell of each point, (n,), and its reference coordinates there, (n, d).

    Raises:
        InputError: if a point lies outside the mesh by more than half a cell.

    Example:
        >>> locate(Mesh.box(0, 2, 2), np.array([[1.25]]))
        (array([1]), array([[0.25]]))
    """
    cells, xi, depth = _search(mesh, points)
    if (outside := depth < -REACH).any():
        raise InputError(
            f"{outside.sum()} of the points lie outside the mesh, the first at {points[outside][0]}."
        )
    return cells, xi


def nearest(mesh: Mesh, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """As `locate`, but a point outside the mesh gets a cell near it."""
    return _search(mesh, points)[:2]


def tree_of(mesh: Mesh) -> CellTree:
    """The mesh's tree of boxes, which is made once."""
    if mesh not in _trees:
        _trees[mesh] = CellTree.of(mesh.geometry, mesh.element)
    return _trees[mesh]


def _search(mesh: Mesh, points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The cell in which each point lies deepest, its coordinates there, and that depth.

    The nearest centres are a quick guess. The tree then finds any cell that holds the point.
    """
    if mesh not in _indexes:
        inverse = curved.Inverse(mesh.element, mesh.geometry)
        _indexes[mesh] = inverse, KDTree(inverse.centres)
    inverse, centres = _indexes[mesh]
    cells, xi, depth = np.zeros(len(points), int), np.zeros(points.shape), np.full(len(points), -np.inf)
    for neighbours in (1, 4, None, 32):  # the last are for points outside
        k = min(neighbours or 32, len(mesh.cells))
        pending = np.flatnonzero(depth < -1e-12)
        for batch in (
            np.array_split(pending, 1 + len(pending) * k // CANDIDATES_AT_ONCE) if len(pending) else ()
        ):
            if neighbours:
                rows, near = np.arange(len(batch)).repeat(k), centres.query(points[batch], k)[1].ravel()
            else:
                rows, near = tree_of(mesh).candidates(points[batch])
            own = batch[rows]
            trial, inside = inverse(near, points[own], 0)
            np.maximum.at(depth, own, inside)
            best = np.flatnonzero(inside == depth[own])[::-1]
            cells[own[best]], xi[own[best]] = near[best], trial[best]
    beyond = depth < -1e-12
    xi[beyond], depth[beyond] = inverse(cells[beyond], points[beyond], REACH)
    return cells, xi, depth
