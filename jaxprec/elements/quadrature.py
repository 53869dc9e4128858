"""Quadrature on a reference cell and on its facets."""

import numpy as np
from scipy.special import roots_jacobi

from jaxprec.elements.cell import ReferenceCell
from jaxprec.elements.lagrange import Lagrange


def on_cell(cell: ReferenceCell, degree: int) -> tuple[np.ndarray, np.ndarray]:
    """Points (q, d) and weights (q,) on a simplex, exact up to `degree`, by Stroud's conical product.

    The weights are positive and the points interior, so a coefficient may jump between cells.

    Example:
        >>> from jaxprec.elements import simplex
        >>> points, weights = on_cell(simplex(1), 3)
        >>> print(round(weights @ points[:, 0] ** 3, 12))
        0.25
    """
    points, weights = np.zeros((1, 0)), np.ones(1)
    for k in range(cell.vertices.shape[1]):  # a simplex is a cone over the one of a dimension less
        roots, factors = roots_jacobi(degree // 2 + 1, k, 0)
        points = np.concatenate([np.c_[points * (1 - s), np.full(len(points), s)] for s in (roots + 1) / 2])
        weights = np.outer(factors / 2 ** (k + 1), weights).ravel()
    return points, weights


def on_facets(cell: ReferenceCell, degree: int) -> tuple[np.ndarray, np.ndarray]:
    """Points (facets, q, d) on each facet, and the weights (q,) of `on_cell` on `cell.facet_cell`."""
    assert cell.facet_cell, "A point has no facets."
    points, weights = on_cell(cell.facet_cell, degree)
    return Lagrange(cell.facet_cell, 1).tabulate(points)[0] @ cell.vertices[cell.facets], weights
