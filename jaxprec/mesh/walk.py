"""Finding points by walking from cell to cell, across the facet that each lies furthest beyond.

A walk starts at the cell that is next to the point on a Z-order curve. It finds nearly every point in a few
steps, but can be stopped by a hole. It goes by the cells' cheap affine inverses as far as they lead, then by
the true ones, and never turns back. Points are columns, (d, n), in NumPy or JAX.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial, reduce
from operator import or_

import jax
import jax.numpy as jnp
import numpy as np

from jaxprec.elements import ReferenceCell
from jaxprec.mesh.cell_maps import CellMaps
from jaxprec.mesh.traced_maps import inverted
from jaxprec.typing import PyTree

STEPS = 24  # after which a walk gives up
ROUNDING = 1e-12  # the height below a facet at which a point still counts as inside, on the host


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Walk:
    """The cells' neighbours, and their order along the curve.

    Attributes:
        neighbours: the cell beyond each facet, or -1, (facets, m).
        bounds: the lowest and the highest coordinates of the cells' centres, (2, d).
        codes: the Morton codes of the centres, ascending, (m,).
        cells: the cell that each code belongs to, (m,).
    """

    neighbours: PyTree
    bounds: PyTree
    codes: PyTree
    cells: PyTree

    @classmethod
    def of(cls, neighbours: PyTree, maps: CellMaps) -> Walk:
        centres = maps.centres.T.copy()
        xp = centres.__array_namespace__()
        bounds = xp.stack([centres.min(axis=1), centres.max(axis=1)])
        codes = _morton(bounds, centres)
        cells = xp.argsort(codes).astype(np.int32)
        return cls(neighbours, bounds, codes[cells], cells)

    def on_host(self, maps: CellMaps, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The cell in which each walk ends, and the point's reference coordinates there."""

        def walked(inverse: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> np.ndarray:
            xi = inverse(cells, x)
            rows = np.arange(len(cells))
            previous = cells.copy()
            for _ in range(STEPS):
                following = self._step(maps.element.cell, cells[rows], xi.take(rows, axis=1), ROUNDING)
                moves = np.flatnonzero((following != cells[rows]) & (following != previous))
                if not len(moves):
                    break
                rows = rows[moves]
                previous = cells[rows]
                cells[rows] = following[moves]
                xi[:, rows] = inverse(cells[rows], x.take(rows, axis=1))
            return xi

        cells = self._start(x).astype(int)
        xi = walked(maps.guess)
        if not maps.is_affine:
            xi = walked(partial(maps.on_host, reach=0))
        return cells, xi

    def traced(self, maps: CellMaps, x: jax.Array) -> jax.Array:
        """The cell in which each walk ends."""

        def walked(cells: jax.Array, inverse: Callable[[jax.Array, jax.Array], jax.Array]) -> jax.Array:
            def advance(state: PyTree) -> PyTree:
                steps, previous, cells, _ = state
                following = self._step(maps.element.cell, cells, inverse(cells, x), rounding)
                moves = (following != cells) & (following != previous)
                return steps + 1, jnp.where(moves, cells, previous), jnp.where(moves, following, cells), moves

            def goes_on(state: PyTree) -> jax.Array:
                steps, _, _, moves = state
                return (steps < STEPS) & moves.any()

            start = 0, cells, cells, jnp.ones(cells.shape, bool)
            _, _, cells, _ = jax.lax.while_loop(goes_on, advance, start)
            return cells

        rounding = 10 * float(jnp.finfo(x.dtype).eps)
        cells = walked(self._start(x), maps.guess)
        return cells if maps.is_affine else walked(cells, partial(inverted, maps))

    def _start(self, x: PyTree) -> PyTree:
        """Of the two cells around each point on the curve, the one that shares more leading bits with it."""
        xp = x.__array_namespace__()
        codes = _morton(self.bounds, x)
        after = xp.minimum(xp.searchsorted(self.codes, codes), len(self.codes) - 1)
        before = xp.maximum(after - 1, 0)
        is_before_nearer = (self.codes[before] ^ codes) < (self.codes[after] ^ codes)
        return self.cells[xp.where(is_before_nearer, before, after)]

    def _step(self, cell: ReferenceCell, cells: PyTree, xi: PyTree, rounding: float) -> PyTree:
        """The next cell of each walk, which is the same if the point is inside or the boundary in the way."""
        xp = xi.__array_namespace__()
        following = cells
        lowest = -rounding
        for height, neighbours in zip(cell.column_heights(xi), self.neighbours, strict=True):
            beyond = neighbours[cells]
            is_lower = (height < lowest) & (beyond >= 0)
            following = xp.where(is_lower, beyond, following)
            lowest = xp.where(is_lower, height, lowest)
        return following


def _morton(bounds: PyTree, x: PyTree) -> PyTree:
    """Each point's Morton code, its position on a Z-order curve: its coordinates' bits, interleaved."""
    xp = x.__array_namespace__()
    spread = xp.asarray(_spread(len(x)))
    low, high = bounds[..., None]
    fractions = (x - low) / xp.where(high > low, high - low, 1)
    fractions = xp.where(fractions > 0, fractions, 0).clip(max=1)  # NaN becomes 0
    whole = (fractions * (len(spread) - 1)).astype(np.int32)
    return reduce(or_, (spread[row] << axis for axis, row in enumerate(whole)))


@cache
def _spread(dim: int) -> np.ndarray:
    """Each whole coordinate with `dim` − 1 zeros after each of its bits. The codes fit in 32 bits."""
    bits = np.arange(min(15, 30 // dim))
    digits = (np.arange(2 ** len(bits))[:, None] >> bits) & 1
    return (digits << dim * bits).sum(axis=1).astype(np.int32)
