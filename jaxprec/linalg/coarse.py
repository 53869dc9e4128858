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

SPACING = 6  # about how many nodes lie between two lines of the grid
MOST_HATS = 20_000  # as every device solves the whole coarse problem
SHIFT = 1e-10  # on the coarse matrix's diagonal, as hats that hold few unknowns can depend on one another


@dataclass(frozen=True)
class Hats:
    """The hat functions of one tensor grid for each component. The lines crowd where its unknowns do.

    Attributes:
        points: (N, d) where each unknown sits.
        components: (N,) which component each unknown is a value of.
        grids: by component, the coordinates of the lines along each axis.
    """

    points: np.ndarray
    components: np.ndarray
    grids: dict[int, list[np.ndarray]]

    @classmethod
    def over(cls, points: np.ndarray, components: np.ndarray) -> Hats:
        cells_per_point = min(SPACING ** -points.shape[1], MOST_HATS / len(points))
        grids = {k: _grid(points[components == k], cells_per_point) for k in np.unique(components).tolist()}
        return cls(points, components, grids)

    @property
    def count(self) -> int:
        return sum(map(_vertex_count, self.grids.values()))

    def at(self, unknowns: np.ndarray) -> sp.csr_array:
        """The hats' values (m, count) at m unknowns."""
        corners = 2 ** self.points.shape[1]
        numbers = np.zeros((len(unknowns), corners), np.int32)
        values = np.zeros((len(unknowns), corners))
        first = 0
        for component, grid in self.grids.items():
            rows = self.components[unknowns] == component
            numbers_in_grid, values[rows] = _corners(grid, self.points[unknowns[rows]])
            numbers[rows] = first + numbers_in_grid
            first += _vertex_count(grid)
        starts = np.arange(len(unknowns) + 1, dtype=np.int32) * corners
        hats = sp.csr_array((values.ravel(), numbers.ravel(), starts), (len(unknowns), self.count))
        hats.eliminate_zeros()
        return hats


def coarse_matrix(terms: Sequence[sp.csr_array], processes: Processes) -> sp.csr_array:
    """The Galerkin matrix, given the `terms` of this process's devices, shifted so that it is invertible.

    An unused hat gets a 1, and a constraint a negative shift.
    """
    local = sum(terms[1:], terms[0]).tocoo()
    rows, columns, values = processes.joined([np.c_[local.row, local.col, local.data]]).T
    total = sp.csr_array((values, (rows.astype(np.int32), columns.astype(np.int32))), local.shape)
    sizes = abs(total) @ np.ones(total.shape[0])
    shifts = SHIFT * np.where(total.diagonal() > 0, sizes, -sizes)
    return sp.csr_array(total + sp.diags_array(np.where(sizes > 0, shifts, 1)))


def _grid(points: np.ndarray, cells_per_point: float) -> list[np.ndarray]:
    """The lines along each axis, for cells that are as near to cubes as the thinnest axes allow."""
    extents = np.ptp(points, axis=0)
    widths = (extents.max() or 1) * np.geomspace(1, 1 / MOST_HATS, 300)[:, None]
    candidates = np.maximum(extents / widths, 1).round()
    misses = abs(candidates.prod(axis=1) - cells_per_point * len(points))
    cells = candidates[misses.argmin()].astype(int)
    return [np.unique(np.quantile(x, np.linspace(0, 1, n + 1))) for x, n in zip(points.T, cells, strict=True)]


def _vertex_count(grid: list[np.ndarray]) -> int:
    return math.prod(map(len, grid))


def _corners(grid: list[np.ndarray], points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The numbers and the values (m, 2ᵈ) of the hats around each point."""
    numbers = np.zeros((len(points), 1), np.int32)
    values = np.ones((len(points), 1))
    for lines, x in zip(grid, points.T, strict=True):
        place = np.interp(x, lines, np.arange(len(lines)))[:, None]
        lower = place.astype(np.int32)
        upper = np.minimum(lower + 1, len(lines) - 1)
        numbers = np.hstack([len(lines) * numbers + lower, len(lines) * numbers + upper])
        values = np.hstack([values * (1 - (place - lower)), values * (place - lower)])
    return numbers, values
