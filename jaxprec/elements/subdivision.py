"""A reference cell in smaller pieces, for pictures and export."""

from itertools import permutations

import numpy as np

from jaxprec.elements.cell import ReferenceCell


def pieces(cell: ReferenceCell, n: int) -> np.ndarray:
    """The vertices (nᵈ, v, d) of pieces with the shape and orientation of `cell`, `n` along each edge."""
    return simplices(cell, n) if cell.is_simplex else (_box_origins(cell.dim, n) + cell.vertices) / n


def simplices(cell: ReferenceCell, n: int) -> np.ndarray:
    """The vertices (k, d + 1, d) of positive simplices, `n` along each edge, by Freudenthal's subdivision."""
    dim = cell.dim
    paths = np.array([np.tri(dim + 1, dim, -1)[:, order] for order in permutations(range(dim))])
    corners = (_box_origins(dim, n)[:, None] + paths).reshape(-1, dim + 1, dim)
    if cell.is_simplex:  # the part of the cube with x ≥ y ≥ z, sheared
        corners = -np.diff(corners, append=0)
        corners = corners[corners.min(axis=(1, 2)) >= 0]
    is_mirrored = np.linalg.det(corners[:, 1:] - corners[:, :1]) < 0
    corners[is_mirrored, :2] = corners[is_mirrored, 1::-1]
    return corners / n


def _box_origins(dim: int, n: int) -> np.ndarray:
    """The lowest corner (nᵈ, 1, d) of each unit box in the cube of side `n`."""
    return np.indices((n,) * dim).reshape(dim, -1).T[:, None]
