"""The converged solution of Poisson2d-MS for any coefficient tables, with NumPy and SciPy alone.

-div(a grad u) = f on [-10, 10]², with du/dn + u = 0 on the boundary. In cell (i, j) of 5 x 5, with i along x
and local coordinates s and t in [0, 1], a = a[i, j] and f = c[i, j, 0, 0] + c[i, j, 1, 1] sin(πs) sin(πt).

Where four cells meet, u behaves like r^α, with α near zero if the contrast is high. So the elements
are products of high-order intervals that shrink geometrically towards the cells' edges, and the matrix is
a sum of Kronecker products.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.polynomial import legendre
from scipy import sparse
from scipy.sparse.linalg import splu

from jaxprec.errors import InputError

CELLS = 5  # along each axis
SIDE = 4.0  # of a cell
LOW = -10.0  # the domain's lower end


def stand_in() -> tuple[np.ndarray, np.ndarray]:
    """Seeded tables a (5, 5) and c (5, 5, 2, 2) of the same family as PINNacle's."""
    rng = np.random.default_rng(0)
    return 10 ** rng.uniform(-1, 2, (CELLS, CELLS)), rng.uniform(-1, 1, (CELLS, CELLS, 2, 2))


def reference(a: np.ndarray, c: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """Seeded uniform points (2000, 2), u there (2000, 1), and its relative gap from a coarser solve."""
    if a.shape != (CELLS, CELLS) or c.shape != (CELLS, CELLS, 2, 2):
        raise InputError(f"The tables must have shapes (5, 5) and (5, 5, 2, 2), not {a.shape} and {c.shape}.")
    if not (np.isfinite(a).all() and (a > 0).all() and np.isfinite(c).all()):
        raise InputError("The table a must be positive, and both tables finite.")
    points = np.random.default_rng(0).uniform(LOW, -LOW, (2000, 2))
    coarse = _solve(a, c, points, _Axis(degree=3, pieces=4, layers=14, shrink=0.2))
    fine = _solve(a, c, points, _Axis(degree=4, pieces=2, layers=12, shrink=0.125))
    return points, fine, float(np.linalg.norm(fine - coarse) / (np.linalg.norm(fine) or 1.0))


def _solve(a: np.ndarray, c: np.ndarray, points: np.ndarray, axis: _Axis) -> np.ndarray:
    """The values (n, 1) of one discrete solution at `points` (n, 2)."""
    stiffness, mass, constant, sine = zip(*map(axis.integrals, range(CELLS)), strict=True)
    matrix = sum(
        sparse.kron(along_x[i], sum(a[i, j] * along_y[j] for j in range(CELLS)), format="csc")
        for along_x, along_y in ((stiffness, mass), (mass, stiffness))
        for i in range(CELLS)
    )
    load = np.transpose(constant) @ c[:, :, 0, 0] @ constant + np.transpose(sine) @ c[:, :, 1, 1] @ sine
    factors = splu(matrix, permc_spec="MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})
    u = factors.solve(load.ravel()).reshape(load.shape)
    return ((axis.at(points[:, 0]) @ u) * axis.at(points[:, 1]).toarray()).sum(axis=1, keepdims=True)


@dataclass(frozen=True)
class _Axis:
    """Continuous piecewise polynomials on [-10, 10]."""

    degree: int
    pieces: int  # even intervals in each cell, before the layers are cut from them
    layers: int  # intervals on each side of an inner edge
    shrink: float  # the ratio of their successive distances from it

    @cached_property
    def breaks(self) -> np.ndarray:
        """The ends of the intervals. The two outer edges, where u is smoother, have only two layers."""
        offsets = SIDE / 2 * self.shrink ** np.arange(1, self.layers + 1)
        inner = (LOW + SIDE * np.arange(1, CELLS))[:, None] + np.concatenate([-offsets, offsets])
        even = np.linspace(LOW, -LOW, self.pieces * CELLS + 1)
        return np.sort(np.concatenate([even, inner.ravel(), LOW + offsets[:2], -LOW - offsets[:2]]))

    def at(self, x: np.ndarray) -> sparse.csr_array:
        """The basis at `x` (n,), as (n, functions)."""
        interval = np.searchsorted(self.breaks[1:-1], x)
        return self._basis(interval, 2 * (x - self.breaks[interval]) / np.diff(self.breaks)[interval] - 1)

    def integrals(self, cell: int) -> tuple[sparse.csr_array, sparse.csr_array, np.ndarray, np.ndarray]:
        """Over one cell: the stiffness with its Robin term, the mass, and the loads of 1 and sin(πs)."""
        left = LOW + SIDE * cell
        intervals = np.flatnonzero((self.breaks >= left) & (self.breaks < left + SIDE))
        xi, weights = legendre.leggauss(self.degree + 4)
        interval, xi, weights = (v.ravel() for v in np.broadcast_arrays(intervals[:, None], xi, weights))
        half = np.diff(self.breaks)[interval] / 2
        s = (self.breaks[interval] + half * (xi + 1) - left) / SIDE
        values = self._basis(interval, xi)
        gradients = self._basis(interval, xi, derivative=1)
        ends = self.at(np.intersect1d([left, left + SIDE], [LOW, -LOW]))
        stiffness = (gradients.T * (weights / half)) @ gradients + ends.T @ ends
        weighted = values.T * (weights * half)
        return stiffness, weighted @ values, weighted @ np.ones_like(s), weighted @ np.sin(np.pi * s)

    def _basis(self, interval: np.ndarray, xi: np.ndarray, derivative: int = 0) -> sparse.csr_array:
        """The basis, or its derivative in `xi`, at the points `xi` in [-1, 1] of some intervals."""
        nodes = -np.cos(np.linspace(0, np.pi, self.degree + 1))
        series = legendre.legder(np.linalg.inv(legendre.legvander(nodes, self.degree)), derivative)
        values = legendre.legval(xi, series).T
        rows, local = np.indices(values.shape)
        indices = rows.ravel(), (interval[:, None] * self.degree + local).ravel()
        nodal = sparse.csr_array((values.ravel(), indices), (len(xi), self._plateaus.shape[0]))
        return nodal @ self._plateaus

    @cached_property
    def _plateaus(self) -> sparse.csr_array:
        """A change of basis: the function of each inner edge becomes 1 across the thin layers around it.

        Their other unknowns are then small differences from it, which their huge stiffness cannot turn into
        round-off. Without this, layers of width 1e-10 lose all but two digits.
        """
        change = np.eye((len(self.breaks) - 1) * self.degree + 1)
        reach = (self.layers - 3) * self.degree
        for node in self.degree * np.searchsorted(self.breaks, LOW + SIDE * np.arange(1, CELLS)):
            change[node - reach : node + reach + 1, node] = 1
        return sparse.csr_array(change)
