"""Difference weights, from the polynomial through nearby nodes."""

import math
from collections.abc import Sequence
from functools import reduce

import numpy as np
from scipy import sparse

from jaxprec.errors import InputError
from jaxprec.mesh import Grid

SYMMETRIC = 1e-7  # the asymmetry of a stencil, relative to its width, that counts as round-off


def weights(offsets: np.ndarray, order: int) -> np.ndarray:
    """The weights (n, k) that give the derivative at zero from values at the `offsets` (n, k)."""
    taylor = np.zeros((order + 1, *offsets.shape))  # of each Lagrange polynomial, built factor by factor
    taylor[0] = 1
    for k in range(offsets.shape[1]):
        others, root = np.arange(offsets.shape[1]) != k, offsets[:, k, None]
        product = -root * taylor[:, :, others]
        product[1:] += taylor[:-1, :, others]
        taylor[:, :, others] = product / (offsets[:, others] - root)
    return math.factorial(order) * taylor[order]


def derivative(grid: Grid, orders: Sequence[int], accuracy: int, wraps: np.ndarray) -> sparse.csr_array:
    """The (nodes, nodes) matrix that differentiates `orders[k]` times along each axis k."""
    factors = []
    for k, (axis, order) in enumerate(zip(grid.axes, orders, strict=True)):
        if order and len(axis) < (needed := order + accuracy + wraps[k]):
            raise InputError(
                f"A derivative of order {order} and accuracy {accuracy} needs {needed} nodes along "
                f"axis {k}, but the grid has {len(axis)}."
            )
        factors.append(_along(axis, order, accuracy, wraps[k]) if order else sparse.eye_array(len(axis)))
    return sparse.csr_array(reduce(lambda a, b: sparse.kron(a, b, format="coo"), factors))


def _along(axis: np.ndarray, order: int, accuracy: int, wraps: bool) -> sparse.coo_array:
    """One axis's matrix. If it wraps, its last node is its first.

    A stencil has `order + accuracy` nodes, centred where they fit and shifted inward where not. When that
    number is even, a symmetric stencil is as accurate with one node less; any other takes the odd node on its
    wider side, which keeps the scheme stable where the spacing jumps.
    """
    count, width = len(axis), order + accuracy
    period, reach, centres = count - 1, (width - 1) // 2, np.arange(count)

    def position(nodes: np.ndarray) -> np.ndarray:
        return axis[nodes % period] + nodes // period * (axis[-1] - axis[0])

    around = position(centres[:, None] + np.arange(-reach, reach + 1)) - axis[:, None]
    lean = (around + around[:, ::-1]) / (around[:, -1:] - around[:, :1])
    fits = wraps | ((centres >= reach) & (centres < count - reach))
    widths = np.where(fits & (abs(lean).max(axis=1) < SYMMETRIC), 2 * reach + 1, width)
    first = centres - reach - (widths % 2 == 0) * (lean[:, -1] < 0)
    first = first if wraps else first.clip(0, count - widths)

    matrix = sparse.lil_array((count, count))
    for size in np.unique(widths):
        rows = centres[widths == size, None]
        nodes = first[rows] + np.arange(size)
        entries = weights((position(nodes) if wraps else axis[nodes]) - axis[rows], order)
        matrix[rows, nodes % period if wraps else nodes] = entries
    return matrix.tocoo()
