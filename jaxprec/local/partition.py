"""Dividing a mesh's vertices into connected groups of about equal size."""

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components

FRAGMENT = 0.25  # of the wanted size: a smaller piece that a cut leaves goes to the other side


def partition(points: np.ndarray, graph: sp.csr_array, size: float) -> list[np.ndarray]:
    """Groups of about `size` vertices, by recursive bisection.

    Counting vertices makes the groups follow the mesh's density. Each is connected in `graph`, so none
    reaches across a slit, from fin to fin or over an interface.
    """
    count, piece = connected_components(graph, directed=False)
    if count == 1:
        if (parts := round(len(points) / size)) <= 1:
            return [np.arange(len(points))]
        piece = _bisection(points, graph, len(points) * (parts // 2) // parts, FRAGMENT * size)
    order = np.argsort(piece, kind="stable")
    return [
        own[group]
        for own in np.split(order, np.flatnonzero(np.diff(piece[order])) + 1)
        for group in (partition(points[own], graph[own][:, own], size) if len(own) > size else [slice(None)])
    ]


def _bisection(points: np.ndarray, graph: sp.csr_array, count: int, least: float) -> np.ndarray:
    """The pieces left by the plane that parts `count` vertices from the rest and cuts the fewest edges."""
    x, (rows, columns) = points - points.mean(axis=0), graph.nonzero()
    x /= abs(x).max()
    normals = [*np.eye(x.shape[1]), np.linalg.eigh(x.T @ x)[1][:, -1]]
    sides = [np.lexsort((*x.T, np.round(x @ normal, 7))).argsort() < count for normal in normals]
    side = min(sides, key=lambda side: np.count_nonzero(side[rows] != side[columns]))

    def pieces(side: np.ndarray) -> np.ndarray:
        within = side[rows] == side[columns]
        edges = sp.coo_array((within[within], (rows[within], columns[within])), shape=graph.shape)
        return connected_components(edges, directed=False)[1]

    for which in (True, False):
        piece = pieces(side)
        moved = side ^ ((np.bincount(piece)[piece] < least) & (side == which))
        side = moved if 0 < moved.sum() < len(moved) else side
    return pieces(side)
