"""A finite-difference system, prepared for polynomial patches."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import jax
import numpy as np
import scipy.sparse as sp

from jaxprec import fdm
from jaxprec.elements import chebyshev
from jaxprec.equations import Step
from jaxprec.equations.stages import Stages
from jaxprec.fdm.collocated import Collocated, Orders
from jaxprec.fdm.layout import Layout
from jaxprec.fdm.stencils import bridge, derivative
from jaxprec.fem.space import Space
from jaxprec.kernels import kernel
from jaxprec.local.blend import Covers, Support, Weights
from jaxprec.local.patches import CellPatches, Cover
from jaxprec.mapping import Devices
from jaxprec.memory import Budget
from jaxprec.mesh import Grid
from jaxprec.system import ResidualArgs, System

ACCURACY = 8  # of the stencils that measure the patches' disagreement

Sampled = tuple[np.ndarray, np.ndarray]
"""A function's values at the unknowns (N,), and its jets at the nodes, (nodes, derivatives, components)."""


class Collocation:
    """F(u_θ), with the patches' own derivatives at the nodes in the system's equations.

    The windows have kinks, so the derivative of Σ w_j u_j is taken as a wide stencil S of it, plus
    Σ w_j (D − S) u_j: each polynomial's exact derivative replaces its own stencil. What is left of S is the
    patches' disagreement. Where no smooth patch fits, the system's own stencils stand.

    Args:
        system: from `fdm.system`.
        devices: over which to spread the nodes.
        covers: the patches, if they lie on a grid of twice the spacing.
    """

    def __init__(self, system: System, devices: Devices = (), covers: Covers | None = None) -> None:
        assert isinstance(system.interpolant, fdm.Interpolant) and system.discretisation is not None
        self.system, self.interpolant, self.devices = system, system.interpolant, devices
        self._equations = Collocated.of(system, devices, has_seams=False)
        grid, forms = self.interpolant.grid, [part.form for part in self._equations.parts]
        layout = Layout(grid, forms[0].fields, forms[0].example)
        self._prolongation = _prolongation(grid, 1 if covers is None else 2)
        if covers is None:
            space, sizes = Space(mesh := self.interpolant.mesh, 1), layout.sizes
            is_rough = np.zeros(len(mesh.cells), bool)
            covers = Covers([Cover(k, space, mesh.cells, is_rough) for k in range(len(sizes))], sizes)
        self.covers, self._budget = covers, Budget()
        self._tables: dict[Support, tuple[np.ndarray, np.ndarray]] = {}
        self._stencils = [
            [
                _Stencil.of(self.interpolant, orders, wraps)
                for orders in sorted({d for form in forms for j, d, _ in form.terms if j == k and any(d)})
            ]
            for k, wraps in enumerate(layout.wraps)
        ]

    def residual(self, step: Step, levels: Sequence[Weights]) -> np.ndarray:
        """(N,) for one step, from its time levels, oldest first."""
        sampled = list(map(self.sampled, levels))
        return self.residual_of(step.inputs([jets for _, jets in sampled]), sampled[-1][0])

    def of_stages(self, stages: Stages, past: Sequence[Weights]) -> Callable[[Sequence[Weights]], np.ndarray]:
        """As `Variational.of_stages`."""
        known = list(map(self.sampled, past))

        def residuals(levels: Sequence[Weights]) -> np.ndarray:
            values, jets = zip(*known, *map(self.sampled, levels), strict=True)
            inputs = [stages.step(k).inputs([*jets, own]) for k, own in enumerate(jets[2:])]
            return np.stack(list(map(self.residual_of, inputs, values[2:])))

        return residuals

    def residual_of(self, inputs: ResidualArgs, values: np.ndarray) -> np.ndarray:
        """As `Collocated.residual`."""
        return np.asarray(_residual(self._equations, inputs, values))

    def sampled(self, function: Weights) -> Sampled:
        nodes, sizes = len(self.interpolant.grid.points), self.covers.sizes
        sums = [np.zeros((1 + len(s), nodes, n)) for s, n in zip(self._stencils, sizes, strict=True)]
        rough = np.zeros((len(sums), nodes, 1))
        for patch, weights in function.items():
            if isinstance(patch, CellPatches):
                spread = self._prolongation[:, patch.nodes]
                rough[patch.field] += (window := (spread @ patch.shares)[:, None])
                sums[patch.field][0] += window * (spread @ patch.at_nodes(weights))
            else:
                rows, table = self._table(patch)
                sums[patch.field][:, rows] += table @ weights
        return self._joined(
            [
                [
                    own[0],
                    *(s.blended(own[0], defect, share) for s, defect in zip(stencils, own[1:], strict=True)),
                ]
                for stencils, own, share in zip(self._stencils, sums, rough, strict=True)
            ]
        )

    def differenced(self, values: np.ndarray) -> Sampled:
        """With the derivatives of the system's stencils, for values (nodes, components)."""
        fields = zip(self._stencils, np.split(values, np.cumsum(self.covers.sizes)[:-1], axis=1), strict=True)
        return self._joined([[own, *(s.plain @ own for s in stencils)] for stencils, own in fields])

    def _joined(self, fields: Sequence[Sequence[np.ndarray]]) -> Sampled:
        """From each field's values and the derivatives that it has stencils for."""
        derivatives, jets = self._equations.derivatives, []
        for stencils, own in zip(self._stencils, fields, strict=True):
            jets.append(np.zeros((len(own[0]), len(derivatives), own[0].shape[1])))
            jets[-1][:, [0, *(derivatives.index(s.orders) for s in stencils)]] = np.stack(own, axis=1)
        return np.concatenate([own[0].ravel() for own in fields]), np.dstack(jets)

    def _table(self, patch: Support) -> tuple[np.ndarray, np.ndarray]:
        """The nodes (n,) under its window, and from coefficients to w u and w (D − S) u, (1 + D, n, K)."""
        assert not isinstance(patch, CellPatches)
        if patch in self._tables:
            return self._tables[patch]
        basis, stencils, spread = (
            patch.features,
            self._stencils[patch.field],
            self._prolongation[:, patch.nodes],
        )
        rows, place = np.unique(spread.indices, return_inverse=True)
        window = np.bincount(place, spread.data * patch.shares.repeat(np.diff(spread.indptr)))
        rows, window = rows[window > 0], window[window > 0]
        points = self.interpolant.grid.points
        tables = [features := basis(points[rows].T).T]
        along = chebyshev.jets(basis.degrees, basis.axes)[1:]
        for stencil in stencils:
            exact, own = features, stencil.wide[rows]
            for axis in np.repeat(range(len(along)), stencil.orders):
                exact = exact @ along[axis]
            read, columns = np.unique(own.indices, return_inverse=True)
            tables.append(exact - sp.csr_array((own.data, columns, own.indptr)) @ basis(points[read].T).T)
            tables[-1][:, 0] = 0  # an offset costs no digits
        table = window[:, None] * np.stack(tables)
        if self._budget.grants(table.size):
            self._tables[patch] = rows, table
        return rows, table


@dataclass(frozen=True)
class _Stencil:
    """One derivative of one field.

    Attributes:
        plain: the system's own.
        wide: S. A patch's high derivatives are poor at its rim, and enter only as far as S misses them.
        bridge: supplies (D − S) u where S reaches across a periodic side, as no patch does.
    """

    orders: Orders
    plain: sp.csr_array
    wide: sp.csr_array
    bridge: sp.csr_array

    @classmethod
    def of(cls, interpolant: fdm.Interpolant, orders: Orders, wraps: np.ndarray) -> _Stencil:
        grid, own = interpolant.grid, interpolant.accuracy
        room = min(
            count // (1 + wrap) - n for count, n, wrap in zip(grid.shape, orders, wraps, strict=True) if n
        )
        wide = max(own, min(ACCURACY, int(room) // 2 * 2))
        plain = derivative(grid, orders, own, wraps)
        return cls(orders, plain, derivative(grid, orders, wide, wraps), bridge(grid, orders, wide, wraps))

    def blended(self, values: np.ndarray, defects: np.ndarray, rough: np.ndarray) -> np.ndarray:
        """`defects` is Σ w_j (D − S) u_j, and `rough` the share of the windows under which nothing fits."""
        return rough * (self.plain @ values) + (1 - rough) * (self.wide @ values) + self.bridge @ defects


def _prolongation(grid: Grid, ratio: int) -> sp.csc_array:
    """Linear interpolation from every node, or every second one. The others halve the simplices' edges."""
    places, shape = np.indices(grid.shape).reshape(grid.dim, -1), (np.array(grid.shape) - 1) // ratio + 1
    ends = [np.ravel_multi_index(tuple(end), tuple(shape)) for end in (places // ratio, -(-places // ratio))]
    rows = np.tile(np.arange(places.shape[1]), 2)
    return sp.csc_array((np.full(len(rows), 0.5), (rows, np.concatenate(ends))))


@kernel
def _residual(equations: Collocated, inputs: ResidualArgs, values: np.ndarray) -> jax.Array:
    return equations.residual(inputs, values)
