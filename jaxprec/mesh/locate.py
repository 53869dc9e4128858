"""Finding the cell that holds a point."""

import numpy as np
from scipy.spatial import KDTree

from jaxprec.elements import barycentric
from jaxprec.errors import InputError
from jaxprec.mesh import curved
from jaxprec.mesh.mesh import Mesh

# A point of the true domain can lie just outside a mesh that approximates a curved boundary. Up to this
# distance, in barycentric coordinates, it belongs to the nearest cell.
REACH = 0.5
CANDIDATES_AT_ONCE = 2**20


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
    cells, xi = nearest(mesh, points)
    if (outside := barycentric(xi).min(axis=-1) < -REACH).any():
        raise InputError(
            f"{outside.sum()} of the points lie outside the mesh, the first at {points[outside][0]}."
        )
    return cells, xi


def nearest(mesh: Mesh, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """As `locate`, but a point outside the mesh gets a cell near it."""
    corners = mesh.points[mesh.cells]
    inverses = np.linalg.inv(corners[:, 1:] - corners[:, :1])
    tree = KDTree(corners.mean(axis=1))
    cells, xi, depth = np.zeros(len(points), int), np.zeros(points.shape), np.full(len(points), -np.inf)
    radius, searched = np.linalg.norm(corners - tree.data[:, None], axis=-1).max(), np.zeros(len(points))
    for neighbours in (4, 32, 1024):  # thin cells hide behind many nearer centres
        k = min(neighbours, len(corners))
        pending = np.flatnonzero((depth < -1e-12) & (searched <= radius))
        for batch in np.array_split(pending, 1 + len(pending) * k // CANDIDATES_AT_ONCE):
            distances, near = tree.query(points[batch], k=range(1, k + 1))
            searched[batch] = distances[:, -1]
            trial = np.einsum("pki,pkij->pkj", points[batch, None] - corners[near, 0], inverses[near])
            inside = barycentric(trial).min(axis=-1)
            best = np.arange(len(batch)), inside.argmax(axis=1)
            cells[batch], xi[batch], depth[batch] = near[best], trial[best], inside[best]
    if mesh.degree > 1:
        near = depth > -REACH
        xi[near] = curved.invert(mesh.geometry[cells[near]], points[near], xi[near])
    return cells, xi
