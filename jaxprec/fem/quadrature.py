"""Quadrature on the reference simplex and on its facets."""

import numpy as np
from scipy.special import roots_jacobi

from jaxprec.mesh import simplex


def on_cell(dim: int, degree: int) -> tuple[np.ndarray, np.ndarray]:
    """Points (q, d) and weights (q,), exact up to `degree`, by Stroud's conical product.

    The weights are positive and the points interior, so a coefficient may jump between cells.
    """
    points, weights = np.zeros((1, 0)), np.ones(1)
    for k in range(dim):  # a simplex is a cone over the one of a dimension less
        roots, factors = roots_jacobi(degree // 2 + 1, k, 0)
        points = np.concatenate([np.c_[points * (1 - s), np.full(len(points), s)] for s in (roots + 1) / 2])
        weights = np.outer(factors / 2 ** (k + 1), weights).ravel()
    return points, weights


def on_facets(dim: int, degree: int) -> tuple[np.ndarray, np.ndarray]:
    """Points (d + 1, q, d) on each facet, and the weights (q,) of the simplex one dimension lower."""
    points, weights = on_cell(dim - 1, degree)
    return simplex.barycentric(points) @ simplex.nodes(dim, 1)[simplex.local_facets(dim)], weights
