"""Difference weights, from the polynomial through nearby nodes."""

import math
from collections.abc import Sequence
from functools import reduce

import numpy as np
from scipy import sparse

from jaxprec.errors import InputError
from jaxprec.mesh import Grid

SYMMETRIC = 1e-7  # the asymmetry of a stencil, relative to its width, that counts as round-off
BRIDGED = 4  # the nodes on each side of a seam from which `bridge` interpolates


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
    return _product(factors)


def across_seam(
    grid: Grid, orders: Sequence[int], accuracy: int, wraps: np.ndarray, k: int, power: int
) -> sparse.csr_array:
    """What `derivative` gains where a function's derivative of order `power` jumps at the ends of axis k.

    It multiplies that derivative at the nodes. A stencil that wraps reads the far end, which differs from the
    near end's continuation by the Taylor series of the jumps.
    """
    factors = [
        _along(axis, order, accuracy, wrap) if order else sparse.eye_array(len(axis))
        for axis, order, wrap in zip(grid.axes, orders, wraps, strict=True)
    ]
    axis, (rows, columns) = grid.axes[k], factors[k].coords
    side = _wrapping(factors[k])
    beyond = axis[columns] - np.where(side > 0, axis[-1], axis[0])
    gains = np.bincount(rows, side * factors[k].data * beyond**power, len(axis)) / math.factorial(power)
    jump = sparse.coo_array(([-1, 1], ([0, 0], [0, len(axis) - 1])))
    factors[k] = sparse.coo_array(gains[:, None]) @ jump
    return _product(factors)


def bridge(grid: Grid, orders: Sequence[int], accuracy: int, wraps: np.ndarray) -> sparse.csr_array:
    """The identity, but where `derivative` wraps, interpolation from the nodes on both sides of the seam."""
    factors = []
    for axis, order, wrap in zip(grid.axes, orders, wraps, strict=True):
        matrix, nodes = sparse.eye_array(len(axis), format="lil"), np.arange(len(axis))
        if wrap and order:
            along = _along(axis, order, accuracy, wrap)
            gap = np.unique(along.row[_wrapping(along) != 0])
            kept, matrix[gap, gap] = np.setdiff1d(nodes, gap), 0
            beyond = axis - np.where(2 * nodes < len(axis), axis[0], axis[-1])
            if len(near := kept[np.argsort(abs(beyond[kept]))[: 2 * BRIDGED]]):
                matrix[gap[:, None], near] = weights(beyond[near] - beyond[gap, None], 0)
        factors.append(matrix.tocoo())
    return _product(factors)


def _wrapping(along: sparse.coo_array) -> np.ndarray:
    """For each entry, 1 if it reads the high end from the low one, -1 for the reverse, and otherwise 0."""
    return np.sign(along.col - along.row) * (2 * abs(along.col - along.row) >= along.shape[0])


def _product(factors: Sequence[sparse.coo_array]) -> sparse.csr_array:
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
