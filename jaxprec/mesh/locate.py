"""Finding the cell that holds a point."""

import numpy as np
from scipy.spatial import KDTree

from jaxprec.errors import InputError
from jaxprec.mesh import curved
from jaxprec.mesh.mesh import Mesh

# A point of the true domain can lie just outside a mesh that approximates a curved boundary. Up to this
# distance, in the reference cell, it belongs to the nearest cell.
REACH = 0.5
CANDIDATES_AT_ONCE = 2**18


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


def _search(mesh: Mesh, points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The cell in which each point lies deepest, its coordinates there, and that depth."""
    inverse = curved.Inverse(mesh.element, mesh.geometry)
    tree = KDTree(inverse.centres)
    cells, xi, depth = np.zeros(len(points), int), np.zeros(points.shape), np.full(len(points), -np.inf)
    radius, searched = (
        np.linalg.norm(mesh.geometry - tree.data[:, None], axis=-1).max(),
        np.zeros(len(points)),
    )
    for neighbours in (1, 4, 32, 1024):  # thin cells hide behind many nearer centres
        k = min(neighbours, len(mesh.cells))
        pending = np.flatnonzero((depth < -1e-12) & (searched <= radius))
        for batch in np.array_split(pending, 1 + len(pending) * k // CANDIDATES_AT_ONCE):
            distances, near = tree.query(points[batch], k=range(1, k + 1))
            searched[batch], near = distances[:, -1] if k > 1 else 0, near.ravel()
            trial, inside = inverse(near, points[batch].repeat(k, axis=0), 0)
            best = k * np.arange(len(batch)) + inside.reshape(-1, k).argmax(axis=1)
            cells[batch], xi[batch], depth[batch] = near[best], trial[best], inside[best]
    beyond = depth < -1e-12
    xi[beyond], depth[beyond] = inverse(cells[beyond], points[beyond], REACH)
    return cells, xi, depth
