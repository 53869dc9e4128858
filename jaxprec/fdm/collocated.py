"""A grid's equations for any function: its own derivatives at the nodes stand in for the stencils."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxprec.fdm.discretisation import Discretisation
from jaxprec.fdm.interpolant import Interpolant
from jaxprec.fdm.layout import Layout
from jaxprec.fdm.placement import Placement
from jaxprec.fdm.stencils import across_seam
from jaxprec.mapping import pointwise
from jaxprec.system import At, Constraints, ResidualArgs, System
from jaxprec.system.args import current
from jaxprec.system.at import Values
from jaxprec.typing import Numbers

Orders = tuple[int, ...]
"""How often a function is differentiated along each axis."""


class _Jump(NamedTuple):
    """A field's derivative along a periodic axis, and a lower one that may jump at the axis's ends."""

    field: int
    orders: Orders
    axis: int
    jumping: Orders


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Collocated:
    """A grid's residual in terms of jets, which are arrays (nodes, derivatives, components).

    Equal values at the two ends of a periodic axis do not make a function periodic. So the jumps of its
    derivatives enter the equations near the ends, as they would enter the stencils.

    Attributes:
        derivatives: those that a jet holds.
        points: the grid's nodes.
        seams: the rows, columns and entries of the sparse matrix that adds the jumps' effect to flat jets.
    """

    derivatives: tuple[Orders, ...] = field(metadata={"static": True})
    points: np.ndarray
    placements: list[Placement]
    constraints: Constraints
    args: Values
    seams: tuple[np.ndarray, np.ndarray, np.ndarray]

    @classmethod
    def of(cls, system: System) -> Collocated:
        discretisation, interpolant = system.discretisation, system.interpolant
        assert isinstance(discretisation, Discretisation) and isinstance(interpolant, Interpolant)
        grid = interpolant.grid
        forms = discretisation.forms
        layout = Layout(grid, forms[0].fields, forms[0].example)
        terms = sorted({(k, orders) for form in forms for k, orders, _ in form.terms})
        jumps = _jumps(layout, terms)
        needed = {(0,) * grid.dim} | {orders for _, orders in terms} | {jump.jumping for jump in jumps}
        derivatives = tuple(sorted(needed))
        seams = _seams(layout, interpolant.accuracy, derivatives, jumps)
        placements = [equations.placement for equations in discretisation.equations]
        return cls(
            derivatives, grid.points, placements, discretisation.constraints, current(system.args), seams
        )

    def residual(self, inputs: ResidualArgs, values: Numbers) -> jax.Array:
        """The constrained residual (N,). The `states` and the `new` level of `inputs` are jets.

        `values` (N,) are the unknowns at the new level.
        """
        residual = jnp.zeros(len(values))
        for placement in self.placements:
            has_rates = max(placement.form.time_orders()) > 0
            at_nodes = self._at_nodes(placement, inputs if has_rates else inputs.at_end())
            residual = residual.at[placement.rows].add(at_nodes, mode="drop")
        return self.constraints.residual(replace(inputs, new=values, args=self.args), residual)

    def _at_nodes(self, placement: Placement, inputs: ResidualArgs) -> jax.Array:
        """One form's residuals at its nodes, (n, components)."""
        form = placement.form
        rows, columns, entries = self.seams
        starts = np.cumsum([0, *(f.size for f in form.fields)])

        def with_jumps(jets: Numbers) -> jax.Array:
            flat = jnp.ravel(jets)
            return flat.at[rows].add(entries * flat[columns]).reshape(jets.shape)[placement.nodes]

        def at_node(z: jax.Array, x: jax.Array, normal: jax.Array | None) -> jax.Array:
            return form.at_node(z, At(x, inputs.time, normal), self.args)

        states = list(map(with_jumps, inputs.states[: 1 + max(form.time_orders())]))
        by_term = [
            states[in_time][:, self.derivatives.index(orders), starts[k] : starts[k + 1]]
            for k, orders, in_time in form.terms
        ]
        points = jnp.asarray(self.points)[placement.nodes]
        normals = None if placement.normals is None else jnp.asarray(placement.normals)
        return pointwise(at_node, jnp.hstack(by_term), points, normals)


def _jumps(layout: Layout, terms: Sequence[tuple[int, Orders]]) -> list[_Jump]:
    """For each field's derivative and each periodic axis, all the lower derivatives along that axis."""
    jumps = []
    for k, orders in terms:
        for axis in np.flatnonzero(layout.wraps[k]).tolist():
            for order in range(orders[axis]):
                jumping = tuple(order if other == axis else 0 for other in range(layout.grid.dim))
                jumps.append(_Jump(k, orders, axis, jumping))
    return jumps


def _seams(
    layout: Layout, accuracy: int, derivatives: Sequence[Orders], jumps: Sequence[_Jump]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The `seams` of `Collocated`."""
    shape = len(layout.grid.points), len(derivatives), len(layout.field_of_component)
    blocks: list[tuple[np.ndarray, ...]] = [(np.zeros(0, int), np.zeros(0, int), np.zeros(0))]
    for k, orders, axis, jumping in jumps:
        matrix = across_seam(layout.grid, orders, accuracy, layout.wraps[k], axis, jumping[axis]).tocoo()
        for component in np.flatnonzero(layout.field_of_component == k):
            rows = np.ravel_multi_index((matrix.row, derivatives.index(orders), component), shape)
            columns = np.ravel_multi_index((matrix.col, derivatives.index(jumping), component), shape)
            blocks.append((rows, columns, matrix.data))
    rows, columns, entries = map(np.concatenate, zip(*blocks, strict=True))
    return rows, columns, entries
