"""A finite-element system's residual for any function, in pure JAX."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import NamedTuple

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
from jaxprec.system.at import Values
from jaxprec.typing import Numbers

EXTRA_DEGREE = {1: 7, 2: 3, 3: 1}  # by dimension, the quadrature's degree beyond that of a mass matrix


class DirichletData(NamedTuple):
    """The Dirichlet data on facets at one time."""

    is_projected: Numbers  # (N,) whether a row compares projections, and not values at its node
    values: Numbers  # (N,) the projection of the data, in those rows


class ProjectionMatrix(NamedTuple):
    """The entries of the sparse map from a function's values on Dirichlet facets to the unknowns there."""

    rows: np.ndarray
    points: np.ndarray
    components: np.ndarray
    entries: np.ndarray

    @classmethod
    def of(cls, dirichlet: list[Projection], first_point: int) -> ProjectionMatrix:
        """The projections' points are numbered in turn, from `first_point`."""
        parts: list[tuple[np.ndarray, ...]] = [(*np.zeros((3, 0), int), np.zeros(0))]
        for projection in dirichlet:
            matrix = projection.matrix.tocoo()
            for k, unknowns in enumerate(projection.condition.unknowns.T):
                components = np.full(matrix.nnz, projection.first + k)
                parts.append((unknowns[matrix.row], first_point + matrix.col, components, matrix.data))
            first_point += len(projection.data.points)
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def apply(self, jets: Numbers, size: int) -> jax.Array:
        """The projection (size,) of the function that has these jets."""
        values = jnp.asarray(jets)[self.points, 0, self.components]
        return jax.ops.segment_sum(self.entries * values, self.rows, size)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class WeakResidual:
    """The forms against the system's test functions, and Dirichlet data along whole facets.

    It works on jets: a function's value and derivatives at the `points`, (points, derivatives, components).

    Attributes:
        derivatives: the orders along each axis of the derivatives in a jet.
        points: the quadrature points of each integral in turn, and then those on Dirichlet facets.
        integrals: the system's, with a finer quadrature.
        places: for each integral, its points as its form is told of them.
        constraints: the system's.
        args: the values of the system's args.
        projection: from the points on Dirichlet facets to the unknowns there.
    """

    derivatives: tuple[Orders, ...] = field(metadata={"static": True})
    points: np.ndarray
    integrals: list[Integral]
    places: list[At]
    constraints: Constraints
    args: Values
    projection: ProjectionMatrix

    @classmethod
    def of(cls, system: System) -> tuple[WeakResidual, list[Projection]]:
        """The system's residual, and the projections that `dirichlet_data` takes."""
        assert isinstance(system.discretisation, fem.Discretisation) and system.interpolant is not None
        stated = [integral for integral in system.discretisation.integrals if integral.entries]
        constraints = system.discretisation.constraints
        mesh = system.interpolant.mesh
        fields = stated[0].form.fields
        args = current(system.args)

        degree = max(stated[0].degree, 2 * max(f.degree for f in fields) + EXTRA_DEGREE[mesh.dim])
        spaces = [Space(mesh, f.element or f.degree) for f in fields]
        elements = [space.element for space in spaces]
        integrals = [part.restated(mesh, elements, stated[0].cells.unknowns, degree) for part in stated]
        dirichlet = projections(fields, spaces, constraints, degree + 2)

        inputs = replace(ResidualArgs.steady(np.zeros(0)), args=args)
        places = [_points(integral, inputs) for integral in integrals]
        in_integrals = [np.asarray(side.x) for at in places for side in at.sides]
        points = np.vstack([*in_integrals, *(part.data.points for part in dirichlet)])
        projection = ProjectionMatrix.of(dirichlet, sum(map(len, in_integrals)))
        derivatives = _derivatives(mesh.dim)[: max(integral.form.width for integral in stated)]
        return cls(derivatives, points, integrals, places, constraints, args, projection), dirichlet

    def dirichlet_data(self, dirichlet: list[Projection], time: float) -> DirichletData:
        size = len(self.constraints.row_of)
        inputs = replace(ResidualArgs.steady(np.zeros(0)), end=np.array(time), args=self.args)
        is_projected = np.zeros(size + 1, bool)  # with a last row for the unknowns that a condition skips
        values = np.zeros(size + 1)
        for projection in dirichlet:
            rows, projected = projection.projected(inputs)
            is_projected[rows] = True
            values[rows] = projected
        return DirichletData(is_projected[:size], values[:size])

    def residual(self, inputs: ResidualArgs, values: Numbers, data: DirichletData) -> jax.Array:
        """F, (N,). The `states` and the `new` level of `inputs` are jets, and `values` (N,) are `new`'s."""
        inputs = replace(inputs, args=self.args)
        integrated = jnp.zeros(len(values) + 1)
        field_ends = np.cumsum([f.size for f in self.integrals[0].form.fields])[:-1]
        start = 0
        for integral, at in zip(self.integrals, self.places, strict=True):
            count = len(at.x) * len(at.sides)
            part = np.s_[start : start + count, : integral.form.width]
            states = [_by_side_and_field(state[part], len(at.sides), field_ends) for state in inputs.states]
            now = replace(at, t=jnp.full(len(at.x), inputs.time))
            integrated = integral.tested(pointwise(integral.form.integrand.flux, states, now), integrated)
            start += count
        on_facets = self.projection.apply(inputs.new, len(values)) - data.values
        elsewhere = self.constraints.residual(replace(inputs, new=values), integrated)
        return jnp.where(data.is_projected, on_facets, elsewhere)


@kernel
def _points(integral: Integral, inputs: ResidualArgs) -> At:
    return integral.sampled(replace(inputs, states=()))[2]


def _derivatives(dim: int) -> tuple[Orders, ...]:
    """The orders of a value, of its gradient, and of its Hessian row by row."""
    gradient = np.eye(dim, dtype=int)
    hessian = (gradient[:, None] + gradient).reshape(-1, dim)
    orders = np.vstack([np.zeros(dim, int), gradient, hessian])
    return tuple(map(tuple, orders.tolist()))


def _by_side_and_field(jets: Numbers, sides: int, field_ends: np.ndarray) -> list[jax.Array]:
    """Jets at an integral's points, split as its form takes them: each field's on each side."""
    return [part for side in jnp.split(jets, sides) for part in jnp.split(side, field_ends, axis=-1)]
