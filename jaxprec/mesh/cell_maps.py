"""The maps x(ξ) from the reference cell to each cell of a mesh, and their inverses on the host.

Points are columns, (d, n) or (d,). The arrays may be JAX's too, and `traced_maps` then inverts the maps.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from jaxprec.elements import Lagrange
from jaxprec.mesh import newton
from jaxprec.mesh.newton import ITERATIONS

FOLDING = 0.5  # of the Jacobian determinant at a cell's centre: with less at a node, the map folds nearby
CONVERGED = 1e-8  # the Newton step in ξ that leaves an error of about its square


@dataclass(frozen=True)
class CellMaps:
    """Each cell's map, as a polynomial about the reference cell's centre.

    Attributes:
        element: the mesh's element, whose basis spans the polynomials.
        origins: each cell's first node, (m, d). Measuring from it keeps the digits of a distant mesh.
        middles: the offset of each cell's centre from its origin, (m, d).
        coefficients: of the `monomials` in that offset, (m, nodes, d).
        inverses: dξ/dx at the centres, (m, d, d).
        slack: a bound on the height by which that affine inverse misplaces a point of the cell, (m,).
        folds_nearby: whether a map is singular on or near its cell, so that JAX must invert it with care.
    """

    element: Lagrange = field(metadata={"static": True})
    origins: Any
    middles: Any
    coefficients: Any
    inverses: Any
    slack: Any
    folds_nearby: bool = field(default=False, metadata={"static": True})

    @classmethod
    def of(cls, element: Lagrange, geometry: Any) -> CellMaps:
        """The maps of the cells with the nodes `geometry` (m, nodes, d)."""
        xp = geometry.__array_namespace__()
        cell = element.cell
        exponents, from_nodes = newton.monomials(element)
        nodes = geometry.transpose(1, 2, 0)
        coefficients = xp.tensordot(from_nodes.copy(), nodes - nodes[0], 1)
        inverses = newton.inverted(coefficients[1 : 1 + cell.dim])
        slack = xp.zeros(len(geometry))
        for exponent, term in zip(exponents[1 + cell.dim :], coefficients[1 + cell.dim :], strict=True):
            largest = np.prod((1 - cell.centre) ** exponent)
            slack = slack + float(largest) * abs((inverses * term).sum(axis=1)).sum(axis=0)
        coefficients, inverses = (xp.moveaxis(x, -1, 0).copy() for x in (coefficients, inverses))
        return cls(element, geometry[:, 0].copy(), coefficients[:, 0].copy(), coefficients, inverses, slack)

    def examined(self) -> CellMaps:
        """The maps with `folds_nearby` found out, on the host."""
        if self.is_affine:
            return self
        coefficients = self.coefficients.transpose(1, 2, 0).copy()
        at_centres = newton.determinant(coefficients[1 : 1 + self.element.cell.dim])
        at_nodes = (
            newton.determinant(newton.jet(self.element, coefficients, xi)[1:]) for xi in self.element.nodes
        )
        return replace(self, folds_nearby=any((volumes / at_centres < FOLDING).any() for volumes in at_nodes))

    @property
    def is_affine(self) -> bool:
        """Whether the cells are straight simplices."""
        return self.coefficients.shape[1] == self.element.cell.dim + 1

    @property
    def centres(self) -> Any:
        """The image of the reference cell's centre in each cell, (m, d)."""
        return self.origins + self.middles

    def mapped(self, cells: Any, xi: Any) -> Any:
        """The points at the reference coordinates `xi` of `cells`."""
        return (
            newton.gathered(self.origins, cells)
            + newton.jet(self.element, newton.gathered(self.coefficients, cells), xi)[0]
        )

    def inverse_jacobians(self, cells: np.ndarray, xi: np.ndarray) -> np.ndarray:
        """dξᵢ/dxⱼ (d, d, ...) at the coordinates `xi` (d, ...) of `cells`, which broadcast together."""
        if self.is_affine:
            return newton.gathered(self.inverses, cells)
        return newton.inverted(newton.jet(self.element, newton.gathered(self.coefficients, cells), xi)[1:])

    def guess(self, cells: Any, x: Any) -> Any:
        """The reference coordinates of `x` by the affine inverse, which are exact in straight simplices."""
        offsets = x - newton.gathered(self.origins, cells) - newton.gathered(self.middles, cells)
        return newton.product(newton.gathered(self.inverses, cells), offsets) + float(
            self.element.cell.centre[0]
        )

    def on_host(self, cells: np.ndarray, x: np.ndarray, reach: float) -> np.ndarray:
        """The reference coordinates (d, n) of `x` in `cells` (n,), by Newton's method.

        They are only rough for a point that lies more than the height `reach` outside its cell.
        """
        cell = self.element.cell
        xi = self.guess(cells, x)
        if self.is_affine:
            return xi
        slack = self.slack[cells]
        rows = np.flatnonzero((slack > 1e-13) & (cell.depth(xi) + slack >= -reach - CONVERGED))
        coefficients = newton.gathered(self.coefficients, cells[rows])
        offsets = x.take(rows, axis=1) - newton.gathered(self.origins, cells[rows])
        trial = xi.take(rows, axis=1).clip(0, 1)
        for _ in range(ITERATIONS // 2):
            with np.errstate(all="ignore"):
                step = newton.newton_step(self.element, coefficients, offsets, trial)
            length = abs(step).max(axis=0)
            step[~np.isfinite(step)] = 0  # exactly at a flat corner, which is left to `_near_fold`
            trial = (trial - step).clip(-1, 2)
            is_done = (length < CONVERGED) | (cell.depth(trial) + 4 * length < -reach)
            done, rest = np.flatnonzero(is_done), np.flatnonzero(~is_done)
            xi[:, rows[done]] = trial.take(done, axis=1)
            if not len(rest):
                return xi
            rows, coefficients, offsets, trial = (
                array.take(rest, axis=-1) for array in (rows, coefficients, offsets, trial)
            )
        xi[:, rows] = self._near_fold(cells[rows], x.take(rows, axis=1), reach)
        return xi

    def _near_fold(self, cells: np.ndarray, x: np.ndarray, reach: float) -> np.ndarray:
        """`on_host` where a map is nearly singular, so that Newton's method is slow or there is no root."""
        guess = self.guess(cells, x)
        coefficients = newton.gathered(self.coefficients, cells)
        inverses = newton.gathered(self.inverses, cells)
        offsets = x - newton.gathered(self.origins, cells)
        xi = guess
        with np.errstate(all="ignore"):
            for count in range(ITERATIONS):
                step = newton.guarded_step(self.element, coefficients, inverses, offsets, xi, count)
                xi = xi - step
        is_root = abs(step).max(axis=0) < CONVERGED
        # The guess of a point that has no root must not pass for a place inside the cell.
        is_inside = self.element.cell.depth(guess) > -reach - CONVERGED
        guess[:, is_inside & np.isfinite(reach)] = -1
        return np.where(is_root, xi, guess)
