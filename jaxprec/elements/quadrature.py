"""Quadrature on a reference cell and on its facets."""

from functools import cache

import numpy as np
from scipy.special import roots_jacobi

from jaxprec.elements.cell import ReferenceCell
from jaxprec.elements.lagrange import Lagrange


def on_cell(cell: ReferenceCell, degree: int) -> tuple[np.ndarray, np.ndarray]:
    """Points (q, d) and weights (q,) exact up to `degree`, which on a cube counts along each axis.

    The rule is Stroud's conical product on a simplex, and the product of Gauss's rules on a cube.
    The weights are positive and the points interior, so a coefficient may jump between cells.

    Example:
        >>> from jaxprec.elements import simplex
        >>> points, weights = on_cell(simplex(1), 3)
        >>> print(round(weights @ points[:, 0] ** 3, 12))
        0.25
    """
    points, weights = _conical_product(cell, degree // 2 + 1)
    return points.copy(), weights.copy()


@cache
def _conical_product(cell: ReferenceCell, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The rule with `count` points along each axis, built up one dimension at a time."""
    points = np.zeros((1, 0))
    weights = np.ones(1)
    taper = int(cell.is_simplex)  # a simplex is a cone over the one of a dimension less, and a cube a prism
    for k in range(cell.dim):
        roots, factors = roots_jacobi(count, taper * k, 0)
        layers = [np.c_[points * (1 - taper * s), np.full(len(points), s)] for s in (roots + 1) / 2]
        points = np.concatenate(layers)
        weights = np.outer(factors / 2 ** (taper * k + 1), weights).ravel()
    return points, weights


def on_facets(
    cell: ReferenceCell, degree: int, facets: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Points (facets, q, d) on each facet, and the weights (q,) of `on_cell` on `cell.facet_cell`.

    The `facets` are rows of the cell's vertices, by default `cell.facets`.
    """
    assert cell.facet_cell, "A point has no facets."
    points, weights = on_cell(cell.facet_cell, degree)
    corners = cell.vertices[cell.facets if facets is None else facets]
    return Lagrange(cell.facet_cell, 1).tabulate(points)[0] @ corners, weights
