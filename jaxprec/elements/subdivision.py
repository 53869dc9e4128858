"""A reference cell in smaller pieces, for pictures and export."""

from itertools import permutations

import numpy as np

from jaxprec.elements.cell import ReferenceCell


def pieces(cell: ReferenceCell, n: int) -> np.ndarray:
    """The vertices (nᵈ, v, d) of cells of its own kind and orientation, `n` along each edge."""
    return simplices(cell, n) if cell.is_simplex else (_boxes(cell.dim, n) + cell.vertices) / n


def simplices(cell: ReferenceCell, n: int) -> np.ndarray:
    """The vertices (k, d + 1, d) of positive simplices, `n` along each edge, by Freudenthal's subdivision."""
    dim = cell.dim
    paths = np.array([np.tri(dim + 1, dim, -1)[:, order] for order in permutations(range(dim))])
    found = (_boxes(dim, n)[:, None] + paths).reshape(-1, dim + 1, dim)
    if cell.is_simplex:  # the part of the cube with x ≥ y ≥ z, sheared
        found = -np.diff(found, append=0)
        found = found[found.min(axis=(1, 2)) >= 0]
    mirrored = np.linalg.det(found[:, 1:] - found[:, :1]) < 0
    found[mirrored, :2] = found[mirrored, 1::-1]
    return found / n


def _boxes(dim: int, n: int) -> np.ndarray:
    return np.indices((n,) * dim).reshape(dim, -1).T[:, None]
