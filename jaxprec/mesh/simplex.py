"""The reference simplex: its local numbering and its Lagrange polynomials.

Vertex 0 is the origin and vertex k the k-th unit vector. Facet k lies opposite vertex k. The nodes of
degree 2 are the vertices and then the edges' midpoints.
"""

from itertools import combinations

import numpy as np


def local_edges(dim: int) -> np.ndarray:
    """The two vertices of each edge: (0, 1), (0, 2), ..., in lexicographic order."""
    return np.array(list(combinations(range(dim + 1), 2)))


def local_facets(dim: int) -> np.ndarray:
    """The vertices of each facet, (d + 1, d)."""
    return np.array([np.delete(np.arange(dim + 1), k) for k in range(dim + 1)])


def barycentric(xi: np.ndarray) -> np.ndarray:
    """Barycentric coordinates (..., d + 1) of reference points (..., d)."""
    return np.concatenate([1 - xi.sum(axis=-1, keepdims=True), xi], axis=-1)


def barycentric_gradients(dim: int) -> np.ndarray:
    """The constant gradients of the barycentric coordinates, (d + 1, d)."""
    return np.vstack([-np.ones(dim), np.eye(dim)])


def nodes(dim: int, degree: int) -> np.ndarray:
    """Reference coordinates of the Lagrange nodes, (nodes, d)."""
    vertices = np.vstack([np.zeros(dim), np.eye(dim)])
    return vertices if degree == 1 else np.vstack([vertices, vertices[local_edges(dim)].mean(axis=1)])


def lagrange(xi: np.ndarray, degree: int) -> tuple[np.ndarray, np.ndarray]:
    """Values (..., nodes) and gradients (..., nodes, d) of the basis at reference points (..., d)."""
    dim = xi.shape[-1]
    lam, slope = barycentric(xi), barycentric_gradients(dim)
    if degree == 1:
        return lam, np.broadcast_to(slope, (*lam.shape, dim))
    i, j = local_edges(dim).T
    values = [lam * (2 * lam - 1), 4 * lam[..., i] * lam[..., j]]
    grads = [
        (4 * lam - 1)[..., None] * slope,
        4 * (lam[..., i, None] * slope[j] + lam[..., j, None] * slope[i]),
    ]
    return np.concatenate(values, axis=-1), np.concatenate(grads, axis=-2)
