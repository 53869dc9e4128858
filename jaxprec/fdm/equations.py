"""A form collocated at some nodes: its residuals, and its entries of the Jacobian by the chain rule."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import jax
import numpy as np
from jax.tree_util import Partial

from jaxprec.fdm.form import Form
from jaxprec.fdm.layout import Layout
from jaxprec.fdm.placement import Placement
from jaxprec.fdm.stencils import derivative
from jaxprec.frozen import Frozen
from jaxprec.kernels import BOUNDARY_POINTS, POINTS, array_module, is_tracing, over_rows, scatter_add
from jaxprec.system import At, ResidualArgs
from jaxprec.system.at import Values
from jaxprec.system.point_args import args_at, without_functions
from jaxprec.typing import Numbers, PyTree


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Equations:
    """One form's equations: form(z) at each of n nodes, where z = S u for the stencil matrix S.

    Their Jacobian is (d form / d z) S.

    Attributes:
        nodes: (n,).
        points: (n, d).
        normals: (n, d) for a boundary condition, and otherwise None.
        rows: (n, components) the rows that the residuals fill; N where one is not used.
        z_indices: the row of each entry of S, which is an index into the flattened z, (n, form.size).
        unknowns: the column of each entry of S.
        time_orders: the time derivative of u that each entry of S multiplies.
        weights: the value of each entry of S.
        tangent_indices: for each contribution to the Jacobian, an index into the flattened d form / d z.
        stencil_indices: for each contribution to the Jacobian, the entry of S that is its other factor.
    """

    form: Form = field(metadata={"static": True})
    nodes: np.ndarray
    points: np.ndarray
    normals: np.ndarray | None
    rows: np.ndarray
    z_indices: np.ndarray
    unknowns: np.ndarray
    time_orders: np.ndarray
    weights: np.ndarray
    tangent_indices: np.ndarray
    stencil_indices: np.ndarray

    @classmethod
    def of(cls, placement: Placement, layout: Layout, accuracy: int) -> Equations:
        form, nodes, rows = placement.form, placement.nodes, placement.rows
        matrices = []  # the blocks of S, one for each column of z
        unknowns = []
        time_orders = []
        for k, orders, in_time in form.terms:
            matrix = derivative(layout.grid, orders, accuracy, layout.wraps[k])[nodes]
            for numbers in layout.numbers.T[layout.field_of_component == k]:
                matrices.append(matrix)
                unknowns.append(numbers.take(matrix.indices))
                time_orders.append(np.full(matrix.nnz, in_time, np.int8))
        lengths = np.concatenate([np.diff(matrix.indptr) for matrix in matrices])

        def by_entry(table: np.ndarray) -> np.ndarray:
            """A table over the columns of z and the nodes, with a row for each entry of S."""
            return table.reshape(len(lengths), -1).repeat(lengths, axis=0)

        components = rows.shape[1]
        index: type[np.signedinteger] = np.int32 if rows.size * form.size < 2**31 else np.int64
        column, node, component = np.indices((form.size, len(nodes), components), index, sparse=True)
        is_used = rows < layout.numbers.size
        contributions = np.flatnonzero(by_entry(form.pattern.T[:, None] & is_used))
        return cls(
            form=form,
            nodes=nodes,
            points=layout.grid.points.take(nodes, axis=0),
            normals=placement.normals,
            rows=rows,
            z_indices=by_entry(column + form.size * node).ravel(),
            unknowns=np.concatenate(unknowns),
            time_orders=np.concatenate(time_orders),
            weights=np.concatenate([matrix.data for matrix in matrices]),
            tangent_indices=by_entry(column + form.size * (component + components * node)).take(
                contributions
            ),
            stencil_indices=contributions // components,
        )

    @property
    def placement(self) -> Placement:
        """The form, its nodes and its rows, without the stencils."""
        return Placement(self.form, self.nodes, self.normals, self.rows)

    def couplings(self) -> tuple[np.ndarray, np.ndarray]:
        """The row and the column of each contribution to the Jacobian."""
        rows = self.rows.take(self.tangent_indices // self.form.size)
        return rows, self.unknowns.take(self.stencil_indices)

    def linearise(self, inputs: ResidualArgs) -> tuple[Numbers, Numbers | None]:
        """The residuals (n, components), and if `inputs` has derivatives the Jacobian's contributions."""
        xp = array_module()
        order = max(self.form.time_orders())
        if not order:
            inputs = inputs.at_end()
        z = self._sampled(inputs.states[: 1 + order])

        function = self.form.frozen
        args = self.form.read_args(inputs.args)
        if not is_tracing():
            function = function.promoted(z, replace(function.example[1], _args=without_functions(args)))
        at_node = Partial(_with_tangent if inputs.derivatives else _at_node, function, args, inputs.time)
        length = POINTS if self.normals is None else BOUNDARY_POINTS
        result: PyTree = over_rows(at_node, [z, self.points, self.normals], length)
        if not inputs.derivatives:
            return result, None
        tangents, residuals = result
        derivatives = xp.asarray(inputs.derivatives)[self.time_orders if order else 0]
        weights = (self.weights * derivatives).take(self.stencil_indices)
        return residuals, xp.take(tangents, self.tangent_indices) * weights

    def _sampled(self, states: Sequence[Numbers]) -> Numbers:
        """z at each node, (n, form.size), from u and those of its time derivatives that the form uses."""
        xp = array_module()
        if len(states) == 1:
            terms = xp.take(states[0], self.unknowns) * self.weights
        else:
            terms = xp.stack(states)[self.time_orders, self.unknowns] * self.weights
        z = scatter_add(xp.zeros(len(self.points) * self.form.size), self.z_indices, terms)
        return z.reshape(len(self.points), self.form.size)


def couplings(equations: list[Equations]) -> list[np.ndarray]:
    """The rows and the columns of all the equations' contributions to the Jacobian."""
    return list(np.hstack([part.couplings() for part in equations]))


def _at_node(function: Frozen, args: Values, time: PyTree, z: PyTree, x: PyTree, normal: PyTree) -> jax.Array:
    return function(z, At(x, time, normal, _args=args_at(args, x)))


def _with_tangent(
    function: Frozen, args: Values, time: PyTree, z: PyTree, x: PyTree, normal: PyTree
) -> PyTree:
    """d form / d z at a node, and the residuals there."""

    def residuals(z: jax.Array) -> tuple[jax.Array, jax.Array]:
        value = _at_node(function, args, time, z, x, normal)
        return value, value

    return jax.jacfwd(residuals, has_aux=True)(z)
