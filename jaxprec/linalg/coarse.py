"""The coarse space of a Schwarz method: multilinear hats on a grid that is laid over the unknowns.

They hold the constants and the rigid motions, and any process can evaluate them anywhere.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from jaxprec.processes import Processes

SPACING = 6  # about the nodes from one line of the grid to the next
MOST = 20_000  # hats in all, as every device solves the coarse problem
SHIFT = 1e-10  # of the coarse matrix's diagonal, as hats that hold few unknowns can depend on one another


@dataclass(frozen=True)
class Hats:
    """`grids` has for each component the lines along each axis. They crowd where its unknowns do."""

    points: np.ndarray
    components: np.ndarray
    grids: dict[int, list[np.ndarray]]

    @classmethod
    def over(cls, points: np.ndarray, components: np.ndarray) -> Hats:
        share = min(SPACING ** -points.shape[1], MOST / len(points))
        kinds = np.unique(components).tolist()
        return cls(points, components, {kind: _grid(points[components == kind], share) for kind in kinds})

    @property
    def count(self) -> int:
        return sum(math.prod(map(len, grid)) for grid in self.grids.values())

    def at(self, unknowns: np.ndarray) -> sp.csr_array:
        """Their values (m, count) at m unknowns."""
        corners = 2 ** self.points.shape[1]
        numbers, values = np.zeros((len(unknowns), corners), np.int32), np.zeros((len(unknowns), corners))
        first = 0
        for kind, grid in self.grids.items():
            rows = self.components[unknowns] == kind
            own, values[rows] = _corners(grid, self.points[unknowns[rows]])
            numbers[rows] = first + own
            first += math.prod(map(len, grid))
        starts = np.arange(len(unknowns) + 1, dtype=np.int32) * corners
        hats = sp.csr_array((values.ravel(), numbers.ravel(), starts), (len(unknowns), self.count))
        hats.eliminate_zeros()
        return hats


def coarse_matrix(shares: Sequence[sp.csr_array], processes: Processes) -> sp.csr_array:
    """The Galerkin matrix, from this process's devices' shares, with a shift that makes it invertible.

    An unused hat gets a 1, and a constraint a negative shift.
    """
    own = sum(shares[1:], shares[0]).tocoo()
    rows, columns, values = processes.joined([np.c_[own.row, own.col, own.data]]).T
    total = sp.csr_array((values, (rows.astype(np.int32), columns.astype(np.int32))), own.shape)
    sizes = abs(total) @ np.ones(total.shape[0])
    shifts = SHIFT * np.where(total.diagonal() > 0, sizes, -sizes)
    return sp.csr_array(total + sp.diags_array(np.where(sizes > 0, shifts, 1)))


def _grid(points: np.ndarray, share: float) -> list[np.ndarray]:
    """About `share` as many cells as `points`, as near to cubes as the thinnest axes allow."""
    extents = np.ptp(points, axis=0)
    widths = (extents.max() or 1) * np.geomspace(1, 1 / MOST, 300)[:, None]
    cells = np.maximum(extents / widths, 1).round()
    chosen = cells[abs(cells.prod(axis=1) - share * len(points)).argmin()].astype(int)
    return [
        np.unique(np.quantile(x, np.linspace(0, 1, n + 1))) for x, n in zip(points.T, chosen, strict=True)
    ]


def _corners(grid: list[np.ndarray], points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The numbers and the values (m, 2ᵈ) of the hats around each point."""
    numbers, values = np.zeros((len(points), 1), np.int32), np.ones((len(points), 1))
    for lines, x in zip(grid, points.T, strict=True):
        place = np.interp(x, lines, np.arange(len(lines)))[:, None]
        lower = place.astype(np.int32)
        upper = np.minimum(lower + 1, len(lines) - 1)
        numbers = np.hstack([len(lines) * numbers + lower, len(lines) * numbers + upper])
        values = np.hstack([values * (1 - (place - lower)), values * (place - lower)])
    return numbers, values
