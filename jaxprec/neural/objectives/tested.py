"""A finite-element system's residual for any function, in pure JAX."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import jax
import jax.numpy as jnp
import numpy as np

from jaxprec import fem
from jaxprec.fdm.collocated import Orders
from jaxprec.fem.integral import Integral
from jaxprec.fem.space import Space
from jaxprec.kernels import kernel
from jaxprec.mapping import pointwise
from jaxprec.neural.objectives.dirichlet import Projection, projections
from jaxprec.system import At, Constraints, ResidualArgs, System
from jaxprec.system.args import current
from jaxprec.system.field import Values
from jaxprec.typing import Numbers

SURPLUS = {1: 7, 2: 3, 3: 1}  # by dimension, the quadrature's degree beyond that of a mass matrix


@kernel
def _points(integral: Integral, inputs: ResidualArgs) -> At:
    return integral.sampled(replace(inputs, states=()))[2]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Tested:
    """The forms against the system's test functions, and Dirichlet data along whole facets.

    It works on jets: a function's value and derivatives at the `points`, (points, width, components).
    """

    derivatives: tuple[Orders, ...] = field(metadata={"static": True})
    points: np.ndarray  # those of each integral in turn, and then those on Dirichlet facets
    integrals: list[Integral]
    places: list[At]  # the points of each, as its form is told of them
    constraints: Constraints
    args: Values
    projection: tuple[np.ndarray, ...]  # onto the nodes of those facets: rows, points, components, entries

    @classmethod
    def of(cls, system: System) -> tuple[Tested, list[Projection]]:
        """With the conditions that `held` takes."""
        assert isinstance(system.discretisation, fem.Discretisation) and system.interpolant is not None
        given = [integral for integral in system.discretisation.integrals if integral.entries]
        constraints = system.discretisation.constraints
        mesh, fields, args = system.interpolant.mesh, given[0].form.fields, current(system.args)
        degree = max(given[0].degree, 2 * max(f.degree for f in fields) + SURPLUS[mesh.dim])
        spaces = [Space(mesh, f.element or f.degree) for f in fields]
        elements = [space.element for space in spaces]
        integrals = [own.restated(mesh, elements, given[0].cells.unknowns, degree) for own in given]
        dirichlet = projections(fields, spaces, constraints, degree + 2)
        inputs = replace(ResidualArgs.steady(np.zeros(0)), args=args)
        places = [_points(integral, inputs) for integral in integrals]
        points = [np.asarray(side.x) for at in places for side in at.sides]
        entries: list[tuple[np.ndarray, ...]] = [(*np.zeros((3, 0), int), np.zeros(0))]
        for part in dirichlet:
            matrix, first = part.matrix.tocoo(), sum(map(len, points))
            for k, rows in enumerate(part.condition.unknowns.T):
                component = np.full(matrix.nnz, part.first + k)
                entries.append((rows[matrix.row], first + matrix.col, component, matrix.data))
            points.append(part.data.points)
        units = np.eye(1 + mesh.dim, mesh.dim, -1, int)
        orders = np.vstack([units, *(units[1:, None] + units[1:])])[: max(i.form.width for i in given)]
        derivatives = tuple(map(tuple, orders.tolist()))
        projection = tuple(map(np.concatenate, zip(*entries, strict=True)))
        return cls(
            derivatives, np.vstack(points), integrals, places, constraints, args, projection
        ), dirichlet

    def held(self, dirichlet: list[Projection], time: float) -> tuple[np.ndarray, np.ndarray]:
        """Which rows (N,) read the function between the nodes, and the projection of their data."""
        size = len(self.constraints.row_of)
        inputs = replace(ResidualArgs.steady(np.zeros(0)), end=np.array(time), args=self.args)
        reads, data = np.zeros(size + 1, bool), np.zeros(size + 1)
        for projection in dirichlet:
            rows, values = projection.projected(inputs)
            reads[rows] = True
            data[rows] = values
        return reads[:size], data[:size]

    def residual(self, inputs: ResidualArgs, values: Numbers, held: tuple[Numbers, Numbers]) -> jax.Array:
        """(N,). The `states` and the `new` level of `inputs` are jets, and `values` (N,) are the latter's."""
        inputs = replace(inputs, args=self.args)
        free = jnp.zeros(len(values) + 1)
        ends = np.cumsum([f.size for f in self.integrals[0].form.fields])[:-1]
        start = 0
        for integral, at in zip(self.integrals, self.places, strict=True):
            count = len(at.x) * len(at.sides)
            own = np.s_[start : start + count, : integral.form.width]
            states = [
                [z for side in jnp.split(state[own], len(at.sides)) for z in jnp.split(side, ends, axis=-1)]
                for state in inputs.states
            ]
            now = replace(at, t=jnp.full(len(at.x), inputs.time))
            free = integral.tested(pointwise(integral.form.integrand.flux, states, now), free)
            start += count
        rows, points, components, entries = self.projection
        between = jnp.asarray(inputs.new)[points, 0, components]
        misses = jax.ops.segment_sum(entries * between, rows, len(values)) - held[1]
        return jnp.where(held[0], misses, self.constraints.residual(replace(inputs, new=values), free))
