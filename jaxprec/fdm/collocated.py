"""A grid's equations for any function: its own derivatives at the nodes stand in for the stencils."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import jax
import jax.numpy as jnp
import numpy as np

from jaxprec.fdm.discretisation import Discretisation
from jaxprec.fdm.form import Form
from jaxprec.fdm.interpolant import Interpolant
from jaxprec.fdm.layout import Layout
from jaxprec.fdm.stencils import across_seam
from jaxprec.mapping import Devices, pointwise, sharded
from jaxprec.system import At, Constraints, ResidualArgs, System
from jaxprec.system.args import current
from jaxprec.system.field import Values
from jaxprec.typing import Numbers

Orders = tuple[int, ...]
"""How often a function is differentiated along each axis."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Part:
    """A form, its nodes (n,), and as in `Equations` their normals and rows."""

    form: Form = field(metadata={"static": True})
    nodes: np.ndarray
    normals: np.ndarray | None
    rows: np.ndarray


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Collocated:
    """It works on jets: a function's `derivatives` at the `points`, (nodes, derivatives, components).

    Equal values at the two ends of a periodic axis do not make a function periodic. So the jumps of its
    derivatives enter the equations near the ends, as they would enter the stencils.
    """

    derivatives: tuple[Orders, ...] = field(metadata={"static": True})
    devices: Devices = field(metadata={"static": True})
    points: np.ndarray
    parts: list[Part]
    constraints: Constraints
    args: Values
    seams: tuple[np.ndarray, np.ndarray, np.ndarray]  # a sparse matrix on flat jets: rows, columns, entries

    @classmethod
    def of(cls, system: System, devices: Devices = (), has_seams: bool = True) -> Collocated:
        """Without `has_seams`, the jets must already account for the jumps."""
        discretisation, interpolant = system.discretisation, system.interpolant
        assert isinstance(discretisation, Discretisation) and isinstance(interpolant, Interpolant)
        grid, forms = interpolant.grid, discretisation.forms
        layout = Layout(grid, forms[0].fields, forms[0].example)
        terms = sorted({(k, orders) for form in forms for k, orders, _ in form.terms})
        jumps = [
            (k, orders, axis, tuple(power * (other == axis) for other in range(grid.dim)))
            for k, orders in terms
            for axis in np.flatnonzero(layout.wraps[k] & has_seams).tolist()
            for power in range(orders[axis])
        ]
        derivatives = sorted({(0,) * grid.dim, *(term[1] for term in terms), *(jump[3] for jump in jumps)})
        shape = len(grid.points), len(derivatives), len(layout.owners)
        seams: list[tuple[np.ndarray, ...]] = [(np.zeros(0, int), np.zeros(0, int), np.zeros(0))]
        for k, orders, axis, jumping in jumps:
            matrix = across_seam(
                grid, orders, interpolant.accuracy, layout.wraps[k], axis, sum(jumping)
            ).tocoo()
            for component in np.flatnonzero(layout.owners == k):
                rows = np.ravel_multi_index((matrix.row, derivatives.index(orders), component), shape)
                columns = np.ravel_multi_index((matrix.col, derivatives.index(jumping), component), shape)
                seams.append((rows, columns, matrix.data))
        parts = []
        for part in discretisation.equations:
            parts.append(Part(part.form, part.nodes, part.normals, part.rows))
        rows, columns, entries = map(np.concatenate, zip(*seams, strict=True))
        constraints, args = discretisation.constraints, current(system.args)
        return cls(
            tuple(derivatives), devices, grid.points, parts, constraints, args, (rows, columns, entries)
        )

    def residual(self, inputs: ResidualArgs, values: Numbers) -> jax.Array:
        """(N,). The `states` and the `new` level of `inputs` are jets, and `values` (N,) are the latter's."""
        residual = jnp.zeros(len(values))
        for part in self.parts:
            own = inputs if max(part.form.time_orders()) else inputs.at_end()
            residual = residual.at[part.rows].add(self._part(part, own), mode="drop")
        return self.constraints.residual(replace(inputs, new=values, args=self.args), residual)

    def _part(self, part: Part, inputs: ResidualArgs) -> jax.Array:
        form, (rows, columns, entries) = part.form, self.seams
        ends = np.cumsum([0, *(f.size for f in form.fields)])

        def joined(jets: Numbers) -> jax.Array:
            flat = jnp.ravel(jets)
            return flat.at[rows].add(entries * flat[columns]).reshape(jets.shape)[part.nodes]

        def at_node(z: jax.Array, x: jax.Array, normal: jax.Array | None) -> jax.Array:
            return form.at_node(z, At(x, inputs.time, normal), self.args)

        states = list(map(joined, inputs.states[: 1 + max(form.time_orders())]))
        zs = [states[n][:, self.derivatives.index(d), ends[k] : ends[k + 1]] for k, d, n in form.terms]
        data = jnp.hstack(zs), jnp.asarray(self.points)[part.nodes], part.normals
        places = jnp.arange(len(part.nodes))
        return sharded(
            lambda own: pointwise(at_node, *jax.tree.map(lambda x: jnp.asarray(x)[own], data)),
            places,
            self.devices,
        )
