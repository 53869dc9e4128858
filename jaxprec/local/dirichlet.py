"""Dirichlet data along whole facets."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import jax
import numpy as np
import scipy.sparse as sp

from jaxprec import fem
from jaxprec.elements import quadrature
from jaxprec.equations.runge_kutta import MOST_STAGES
from jaxprec.fem.space import Space
from jaxprec.kernels import kernel
from jaxprec.local.sampling import Sample
from jaxprec.memory import Budget
from jaxprec.mesh import Mesh, Where
from jaxprec.system import Constraints, ResidualArgs
from jaxprec.system.constraints import Prescribed
from jaxprec.system.field import Values


def held_parts(mesh: Mesh, where: Where) -> list[tuple[np.ndarray, np.ndarray | None]]:
    """The cells of a region with None, or those of facets with their sides. Edges and points are left out."""
    if (cells := mesh.region(where)) is not None:
        return [(cells, None)]
    facets = mesh.reference_cell.facets
    return [
        (cells, (np.sort(corners)[:, None] == np.sort(facets)).all(axis=-1).argmax(axis=1))
        for cells, corners in mesh.entities(where)
        if corners.shape[1] == facets.shape[1]
    ]


@dataclass(frozen=True)
class Projection:
    """From values on a condition's facets to its nodes: in L2 on each facet, then averaged (Scott and Zhang).

    Attributes:
        condition: its place among the constraints' prescribed values.
        components: which of the solution's components it holds.
        places: of its points among the sample's, flat.
        data: the condition at those points.
        matrix: (nodes of the condition, points).
    """

    condition: int
    components: slice
    places: np.ndarray
    data: Prescribed
    matrix: sp.csr_array


class Dirichlet:
    """The rows of the constraints, for a function known at the nodes, and between them on `samples`."""

    def __init__(
        self,
        fields: Sequence[fem.Field],
        spaces: Sequence[Space],
        constraints: Constraints,
        args: Values,
        degree: int | None,
        at_kinks: Sequence[np.ndarray] | None = None,
    ) -> None:
        """`degree` is that of the quadrature on the facets. With None, the data hold at the nodes alone.

        So they do at each field's nodes `at_kinks`, or one side's error would be imposed on the other.
        """
        self._constraints, self._args, mesh = constraints, args, spaces[0].mesh
        self.projections, self._data = list[Projection](), dict[float, list[np.ndarray]]()
        self.samples: list[Sample] = []
        conditions = [(k, w) for k, f in enumerate(fields) for w in [*f.dirichlet, *[None] * len(f.pins)]]
        held = [
            (place, k, where, cells, sides)
            for place, (k, where) in enumerate(conditions)
            if degree and where is not None
            for cells, sides in held_parts(mesh, where)
            if sides is not None
        ]
        if not held:
            return
        xi, weights = quadrature.on_facets(mesh.reference_cell, degree or 0)
        count, starts = len(mesh.cells), np.cumsum([0, *(f.size for f in fields)])
        facets, budget = np.unique(np.hstack([h[4] * count + h[3] for h in held])), Budget(2**24)
        self.samples = [
            Sample(
                mesh, facets[facets // count == side] % count, xi[side], np.ones(len(weights)), budget=budget
            )
            for side in np.unique(facets // count)
        ]
        for place, k, where, cells, sides in held:
            places = np.searchsorted(facets, sides * count + cells)[:, None] * len(weights)
            points, matrix = _projection(spaces[k], cells, sides, xi, weights)
            if at_kinks:
                matrix = sp.diags_array(1.0 - at_kinks[k]).tocsr() @ matrix
            in_cells = cells.repeat(len(weights)), xi[sides].reshape(points.shape)
            self.projections.append(
                Projection(
                    place,
                    slice(starts[k], starts[k + 1]),
                    (places + np.arange(len(weights))).ravel(),
                    replace(constraints.prescribed[place], points=points, places=in_cells),
                    matrix[spaces[k].nodes(where)],
                )
            )

    def forget(self) -> None:
        """The data, once the args have changed."""
        self._data = {}

    def apply(
        self, free: np.ndarray, nodal: np.ndarray, between: np.ndarray | None, time: float
    ) -> np.ndarray:
        """The constrained residual (N,), from the `free` one and the values (N,) and (components, points)."""
        constraints, size = self._constraints, len(free)
        residual, values = np.bincount(constraints.row_of, free, size + 1), np.append(nodal, 0)
        residual[constraints.images] = nodal[constraints.images] - nodal[constraints.originals]
        if time not in self._data:
            conditions = [*constraints.prescribed, *(projection.data for projection in self.projections)]
            inputs = replace(ResidualArgs.steady(np.zeros(0)), end=np.array(time), args=self._args)
            recent = dict(list(self._data.items())[-MOST_STAGES:])
            self._data = recent | {time: jax.device_get(_given(conditions, inputs))}
        data = self._data[time]
        for condition, given in zip(constraints.prescribed, data, strict=False):
            residual[condition.unknowns] = values[condition.unknowns] - given
        for projection, given in zip(self.projections, data[len(constraints.prescribed) :], strict=True):
            assert between is not None
            rows, at_nodes = constraints.prescribed[projection.condition].unknowns, data[projection.condition]
            # Where the data jump, the node's own value holds, as it does for the elements.
            jumps = ~(
                abs(projection.matrix @ given - at_nodes)
                <= np.ptp(at_nodes, axis=0) / 4 + 1e-13 * abs(at_nodes)
            )
            is_used = (np.diff(projection.matrix.indptr) > 0)[:, None] & ~jumps
            misses = projection.matrix @ (between[projection.components, projection.places].T - given)
            residual[rows[is_used]] = misses[is_used]
        return residual[:size]


def _projection(
    space: Space, cells: np.ndarray, sides: np.ndarray, xi: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, sp.csr_array]:
    """The quadrature points of some facets, and the matrix from values there to all the space's nodes."""
    points = np.empty((len(cells), len(weights), space.mesh.dim))
    basis = space.element.tabulate(xi)[0]
    duals = np.linalg.pinv(np.sqrt(weights)[:, None] * basis, 1e-10) * np.sqrt(weights)
    for side in np.unique(sides):
        points[sides == side] = Sample(space.mesh, cells[sides == side], xi[side], weights).x.transpose(
            1, 2, 0
        )
    facet, node = np.nonzero((abs(basis).max(axis=1) > 1e-10)[sides])
    rows, columns = (
        space.cell_nodes[cells[facet], node],
        facet[:, None] * len(weights) + np.arange(len(weights)),
    )
    entries = duals[sides[facet], node] / np.bincount(rows)[rows, None]
    shape = len(space.points), len(cells) * len(weights)
    matrix = sp.csr_array((entries.ravel(), (rows.repeat(len(weights)), columns.ravel())), shape=shape)
    return points.reshape(-1, space.mesh.dim), matrix


@kernel
def _given(conditions: list[Prescribed], inputs: ResidualArgs) -> list[jax.Array]:
    return [condition.at(inputs) for condition in conditions]
