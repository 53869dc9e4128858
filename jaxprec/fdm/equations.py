"""A form collocated at some nodes: its residuals, and its entries of the Jacobian by the chain rule."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace

import jax
import numpy as np
from jax.tree_util import Partial

from jaxprec.fdm.form import Form
from jaxprec.fdm.layout import Layout
from jaxprec.fdm.placement import Placement
from jaxprec.fdm.stencils import derivative
from jaxprec.frozen import Frozen
from jaxprec.kernels import BOUNDARY_POINTS, POINTS, array_module, is_tracing, over_rows, scattered
from jaxprec.system import At, ResidualArgs
from jaxprec.system.data import args_at, kinds_of
from jaxprec.system.field import Values
from jaxprec.typing import Numbers, PyTree


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Equations:
    """The residuals are form(z) at each of n nodes, where z = S u. The Jacobian is (d form / d z) S."""

    form: Form = field(metadata={"static": True})
    nodes: np.ndarray  # (n,)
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
        return cls(
            form, nodes, points, placement.normals, rows, slots, unknowns, in_time, weights, entries, factors
        )

    def couplings(self) -> tuple[np.ndarray, np.ndarray]:
        """The row and the column of each entry of the Jacobian."""
        return self.rows.ravel()[self.entries // self.form.size], self.unknowns[self.factors]

    def linearise(self, inputs: ResidualArgs) -> tuple[Numbers, Numbers | None]:
        """The residuals (n, components), and if `inputs` has derivatives the entries of the Jacobian."""
        xp, order = array_module(), max(self.form.time_orders())
        inputs = inputs if order else inputs.at_end()
        shape = len(self.points), self.form.size
        values = xp.stack(inputs.states[: 1 + order])[self.in_time, self.unknowns]
        z = scattered(xp.zeros(math.prod(shape)), self.slots, self.weights * values).reshape(shape)

        function, args = self.form.frozen, self.form.read_args(inputs.args)
        if not is_tracing():
            function = function.promoted(z, replace(function.example[1], _args=kinds_of(args)))
        at_node = Partial(_with_tangent if inputs.derivatives else _at_node, function, args, inputs.time)
        length = POINTS if self.normals is None else BOUNDARY_POINTS
        found: PyTree = over_rows(at_node, [z, self.points, self.normals], length)
        if not inputs.derivatives:
            return found, None
        tangents, residuals = found
        weights = self.weights * xp.asarray(inputs.derivatives)[self.in_time]
        return residuals, tangents.ravel()[self.entries] * weights[self.factors]


def couplings(equations: list[Equations]) -> list[np.ndarray]:
    """Those of all."""
    return list(np.hstack([part.couplings() for part in equations]))


def _at_node(function: Frozen, args: Values, time: PyTree, z: PyTree, x: PyTree, normal: PyTree) -> jax.Array:
    return function(z, At(x, time, normal, _args=args_at(args, x)))


def _with_tangent(function: Frozen, args: Values, time: PyTree, z: PyTree, *node: PyTree) -> PyTree:
    return jax.jacfwd(lambda own: (_at_node(function, args, time, own, *node),) * 2, has_aux=True)(z)
