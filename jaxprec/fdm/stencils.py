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
        others = np.arange(offsets.shape[1]) != k
        root = offsets[:, k, None]
        product = -root * taylor[:, :, others]
        product[1:] += taylor[:-1, :, others]
        taylor[:, :, others] = product / (offsets[:, others] - root)
    return math.factorial(order) * taylor[order]


def derivative(grid: Grid, orders: Sequence[int], accuracy: int, wraps: np.ndarray) -> sparse.csr_array:
    """The (nodes, nodes) matrix that differentiates `orders[k]` times along each axis k.

    `wraps[k]` says whether axis k is periodic.
    """
    for k, (axis, order) in enumerate(zip(grid.axes, orders, strict=True)):
        needed = order + accuracy + wraps[k]
        if order and len(axis) < needed:
            raise InputError(
                f"A derivative of order {order} and accuracy {accuracy} needs {needed} nodes along "
                f"axis {k}, but the grid has {len(axis)}."
            )
    return _kronecker(_axis_matrices(grid, orders, accuracy, wraps))


def across_seam(
    grid: Grid, orders: Sequence[int], accuracy: int, wraps: np.ndarray, k: int, power: int
) -> sparse.csr_array:
    """What `derivative` gains where a function's derivative of order `power` jumps at the ends of axis k.

    The matrix multiplies that derivative at the nodes. A stencil that wraps reads the far end, which differs
    from the near end's continuation by the Taylor series of the jumps.
    """
    factors = _axis_matrices(grid, orders, accuracy, wraps)
    axis = grid.axes[k]
    rows, columns = factors[k].coords
    side = _wrapping(factors[k])
    beyond = axis[columns] - np.where(side > 0, axis[-1], axis[0])
    gains = np.bincount(rows, side * factors[k].data * beyond**power, len(axis)) / math.factorial(power)
    jump = sparse.coo_array(([-1, 1], ([0, 0], [0, len(axis) - 1])))
    factors[k] = sparse.coo_array(gains[:, None]) @ jump
    return _kronecker(factors)


def _wrapping(matrix: sparse.coo_array) -> np.ndarray:
    """For each entry, 1 if it reads the axis's high end from the low one, -1 for the reverse, or else 0."""
    distance = matrix.col - matrix.row
    return np.sign(distance) * (2 * abs(distance) >= matrix.shape[0])


def _kronecker(factors: Sequence[sparse.coo_array]) -> sparse.csr_array:
    return sparse.csr_array(reduce(lambda a, b: sparse.kron(a, b, format="coo"), factors))


def _axis_matrices(
    grid: Grid, orders: Sequence[int], accuracy: int, wraps: np.ndarray
) -> list[sparse.coo_array]:
    return [
        _axis_matrix(axis, order, accuracy, is_periodic) if order else sparse.eye_array(len(axis))
        for axis, order, is_periodic in zip(grid.axes, orders, wraps, strict=True)
    ]


def _axis_matrix(axis: np.ndarray, order: int, accuracy: int, wraps: bool) -> sparse.coo_array:
    """The matrix that differentiates along one axis. If the axis wraps, its last node is its first.

    A stencil has `order + accuracy` nodes, centred where they fit and shifted inward where not. When that
    number is even, a symmetric stencil is as accurate with one node less; any other takes the odd node on its
    wider side, which keeps the scheme stable where the spacing jumps.
    """
    count = len(axis)
    period = count - 1
    width = order + accuracy
    reach = (width - 1) // 2
    centres = np.arange(count)

    def position(nodes: np.ndarray) -> np.ndarray:
        return axis[nodes % period] + nodes // period * (axis[-1] - axis[0])

    around = position(centres[:, None] + np.arange(-reach, reach + 1)) - axis[:, None]
    asymmetry = (around + around[:, ::-1]) / (around[:, -1:] - around[:, :1])
    fits = wraps | ((centres >= reach) & (centres < count - reach))
    is_symmetric = fits & (abs(asymmetry).max(axis=1) < SYMMETRIC)
    widths = np.where(is_symmetric, 2 * reach + 1, width)
    is_odd_node_below = (widths % 2 == 0) & (asymmetry[:, -1] < 0)
    first = centres - reach - is_odd_node_below
    if not wraps:
        first = first.clip(0, count - widths)

    parts = []
    for size in np.unique(widths):
        rows = centres[widths == size, None]
        nodes = first[rows] + np.arange(size)
        entries = weights((position(nodes) if wraps else axis[nodes]) - axis[rows], order)
        kept = np.nonzero(entries)
        parts.append((entries[kept], rows[kept[0], 0], (nodes % period if wraps else nodes)[kept]))
    data, rows, columns = map(np.concatenate, zip(*parts, strict=True))
    return sparse.csr_array((data, (np.int32(rows), np.int32(columns))), (count, count)).tocoo()
