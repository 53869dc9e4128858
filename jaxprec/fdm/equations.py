"""A form collocated at some nodes: its residuals, and its entries of the Jacobian by the chain rule."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
import numpy as np

from jaxprec.fdm.form import Form
from jaxprec.fdm.layout import Layout
from jaxprec.fdm.placement import Placement
from jaxprec.fdm.stencils import derivative
from jaxprec.mapping import pointwise
from jaxprec.system import At, ResidualArgs


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Equations:
    """The residuals are form(z) at each of n nodes, where z = S u. The Jacobian is (d form / d z) S."""

    form: Form = field(metadata={"static": True})
    points: np.ndarray  # (n, d)
    normals: np.ndarray | None  # (n, d)
    rows: np.ndarray  # (n, components); N where the residual is not used
    slots: np.ndarray  # the row of each entry of S, which is a place in the flattened z (n, form.size)
    unknowns: np.ndarray  # its column
    in_time: np.ndarray  # which time derivative it multiplies
    weights: np.ndarray  # and its value
    entries: np.ndarray  # for each entry of the Jacobian, a place in the flattened d form / d z
    factors: np.ndarray  # and the entry of S that it multiplies

    @classmethod
    def of(cls, placement: Placement, layout: Layout, accuracy: int) -> Equations:
        form, nodes, rows = placement.form, placement.nodes, placement.rows
        blocks: list[tuple[np.ndarray, ...]] = []
        for k, orders, _ in form.terms:
            matrix = derivative(layout.grid, orders, accuracy, layout.wraps[k])[nodes].tocoo()
            for numbers in layout.numbers.T[layout.owners == k]:
                blocks.append(
                    (matrix.row, np.full(matrix.nnz, len(blocks)), numbers[matrix.col], matrix.data)
                )
        node, place, unknowns, weights = map(np.concatenate, zip(*blocks, strict=True))
        factors, component = np.nonzero((rows < layout.numbers.size)[node] & form.pattern.T[place])
        entries = np.ravel_multi_index((node[factors], component, place[factors]), (*rows.shape, form.size))
        in_time = np.repeat(*np.transpose([(n, form.fields[k].size) for k, _, n in form.terms]))[place]
        points, slots = layout.grid.points[nodes], place + form.size * node
        return cls(form, points, placement.normals, rows, slots, unknowns, in_time, weights, entries, factors)

    def couplings(self) -> tuple[np.ndarray, np.ndarray]:
        """The row and the column of each entry of the Jacobian."""
        return self.rows.ravel()[self.entries // self.form.size], self.unknowns[self.factors]

    def linearise(self, inputs: ResidualArgs) -> tuple[jax.Array, jax.Array]:
        """The residuals (n, components), and the entries of the Jacobian."""
        if not (order := max(self.form.time_orders())):
            inputs = inputs.at_end()

        def twice(z: jax.Array, x: jax.Array, normal: jax.Array | None) -> tuple[jax.Array, jax.Array]:
            residual = self.form.at_node(z, At(x, inputs.time, normal), inputs.args)
            return residual, residual

        shape = len(self.points), self.form.size
        values = jnp.stack(inputs.states[: 1 + order])[self.in_time, self.unknowns]
        z = jax.ops.segment_sum(self.weights * values, self.slots, math.prod(shape)).reshape(shape)
        tangents, residuals = pointwise(jax.jacfwd(twice, has_aux=True), z, self.points, self.normals)
        weights = self.weights * jnp.asarray(inputs.derivatives)[self.in_time]
        return residuals, tangents.ravel()[self.entries] * weights[self.factors]
