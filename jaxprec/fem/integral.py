"""One integral of a weak form, over cells, facets or points, and its element residuals and matrices.

A batch of cells goes through three kernels. The `Basis` samples the fields, the form's own kernel finds the
flux and its derivative at each point, and the basis tests those. Only the second depends on the form, and it
depends on neither the mesh nor the degree.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxprec.elements import Element
from jaxprec.fem.basis import Basis, Cells, Points, matmul
from jaxprec.fem.form import Form
from jaxprec.fem.integrand import Integrand, Z
from jaxprec.kernels import BOUNDARY_POINTS, POINTS, array_module, is_tracing, kernel, scattered
from jaxprec.mapping import LAPACK_BATCH
from jaxprec.mesh import Mesh
from jaxprec.system import At, ResidualArgs
from jaxprec.system.data import PointArgs, kinds_of, read_args
from jaxprec.typing import Numbers, PyTree

T = TypeVar("T")


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Integral:
    """A form over some cells, or over a facet or a vertex of each.

    Attributes:
        degree: that the quadrature is exact for.
        dim: of what it is over, as for `Basis.of`.
        metric: (d, d) of the reference cell.
        scale: the factor of `at.h`, which falls where a solve has raised the degree.
    """

    form: Form = field(metadata={"static": True})
    degree: int = field(metadata={"static": True})
    dim: int = field(metadata={"static": True})
    cells: Cells
    basis: Basis
    metric: Numbers
    scale: Numbers

    @classmethod
    def over(
        cls,
        form: Form,
        mesh: Mesh,
        elements: Sequence[Element],
        unknowns: np.ndarray,
        degree: int,
        cells: Any,
        sides: np.ndarray | None,
    ) -> Integral:
        """The integral over `cells`, or over the facet or vertex of each that `sides` gives."""
        dim = mesh.dim if sides is None else mesh.dim - 1 if form.on_facets else -1
        fields = [(element, f.size) for element, f in zip(elements, form.fields, strict=True)]
        basis = Basis.of(mesh.element, fields, degree, dim, has_hessians=form.width > 1 + mesh.dim)
        nodes = mesh.geometry[cells]
        numbers = np.arange(len(unknowns), dtype=np.int32)[cells]
        sides = np.zeros(len(numbers), np.int32) if sides is None else sides.astype(np.int32)
        rows = Cells(numbers, unknowns[cells], nodes[:, 0].copy(), nodes - nodes[:, :1], sides)
        return cls(form, degree, dim, rows, basis, mesh.reference_cell.metric, np.ones(()))

    def restated(
        self, mesh: Mesh, elements: Sequence[Element], unknowns: np.ndarray, degree: int
    ) -> Integral:
        """Over the same cells, with other elements or another rule."""
        sides = None if self.dim == mesh.dim else self.cells.side
        other = self.over(self.form, mesh, elements, unknowns, degree, self.cells.number, sides)
        return replace(other, scale=self.scale)

    @property
    def at_points(self) -> bool:
        """Whether it is a plain sum of the form's values at some vertices."""
        return self.dim < 0

    @property
    def entries(self) -> int:
        """How many the element matrices have in all."""
        return self.cells.unknowns.size * self.cells.unknowns.shape[1]

    def moved(self, nodes: Numbers) -> Integral:
        """On cells that have these `nodes` (m, nodes, d). Straight cells take only the vertices."""
        own = nodes[self.cells.number, : self.cells.offsets.shape[1]]
        return replace(self, cells=replace(self.cells, origin=own[:, 0], offsets=own - own[:, :1]))

    def couplings(self) -> tuple[np.ndarray, np.ndarray]:
        """The row and the column of each entry of the element matrices, flattened."""
        unknowns = self.cells.unknowns
        rows, columns = np.broadcast_arrays(unknowns[:, :, None], unknowns[:, None, :])
        return rows.ravel(), columns.ravel()

    def added(self, inputs: ResidualArgs, slots: Numbers | None, residual: Numbers, data: PyTree) -> PyTree:
        """`residual` plus the elements', and `data` plus their matrices' entries, each at its slot.

        Both have a last entry for what is to be dropped. With no `slots`, no matrices are made. It goes batch
        by batch, so that those of all elements never exist at once.
        """
        inputs = replace(inputs, states=inputs.states[: 1 + max(self.form.time_orders())])
        inputs = replace(
            inputs, derivatives=() if slots is None else inputs.derivatives[: len(inputs.states)]
        )
        terms = (
            self._terms
            if slots is not None or not is_tracing()
            else jax.checkpoint(self._terms, prevent_cse=False)
        )

        def add(sums: PyTree, rows: PyTree, is_new: Numbers) -> PyTree:
            cells, places = rows
            residuals, matrices = terms(cells, inputs)
            residual = _added(sums[0], cells.unknowns, residuals, is_new)
            return residual, sums[1] if places is None else _added(sums[1], places, matrices, is_new)

        places = None if slots is None else slots.reshape(len(self.cells.side), -1)
        return self._in_batches(add, (residual, data), (self.cells, places))

    def sampled(self, inputs: ResidualArgs) -> tuple[list[Z], jax.Array, At]:
        """In JAX, with a first axis over all the points: the z of each state, the weights, and the `At`s."""
        coefficients = [jnp.asarray(state)[self.cells.unknowns] for state in inputs.states]
        points, states = self.basis.sampled(self.cells, coefficients)
        form, args = self._pointwise(self.cells, inputs, self.basis)
        return states, points.weight, jax.vmap(form.at)(points, args)

    def tested(self, flux: Z, total: jax.Array) -> jax.Array:
        """In JAX, `total` plus the residuals of a flux whose first axis is over all the points."""
        points, _ = self.basis.sampled(self.cells, [])
        return total.at[self.cells.unknowns].add(self.basis.tested(self.cells.side, points, flux, None)[0])

    def _terms(self, cells: Cells, inputs: ResidualArgs) -> tuple[jax.Array, jax.Array | None]:
        """The residuals of some cells, and if `inputs` has derivatives their matrices."""
        xp = array_module()
        basis = self.basis if is_tracing() else replace(self.basis, length=self._length)
        coefficients = [xp.asarray(state)[cells.unknowns] for state in inputs.states]
        points, states = basis.sampled(cells, coefficients)
        form, args = self._pointwise(cells, inputs, basis)
        return basis.tested(cells.side, points, *_fluxes(form, points, states, args))

    def _pointwise(self, cells: Cells, inputs: ResidualArgs, basis: Basis) -> tuple[Pointwise, PyTree]:
        """What all the points of some cells share, and the args that each has for itself."""
        xp = array_module()
        function = self.form.integrand.function
        args = read_args(inputs.args, function.reads[2].args, self.form.label if self.at_points else None)
        if args and not is_tracing():
            jets, tests, at = function.example
            function = function.promoted(jets, tests, replace(at, _args=kinds_of(args)))

        def places() -> tuple[Numbers, Numbers]:
            count = len(cells.side) * len(basis.weights)
            rows, points = np.divmod(np.arange(basis.length or count) % count, len(basis.weights))
            return cells.number[rows], xp.asarray(basis.xi)[cells.side[rows], points]

        shared, own = PointArgs.split(args, places)
        return Pointwise(
            Integrand(function), inputs.time, inputs.derivatives, shared, self.metric, self.scale
        ), own

    @property
    def _length(self) -> int:
        """The points in one call of the form's kernel."""
        if self.form.calls_lapack:
            most = LAPACK_BATCH
        else:
            most = POINTS if self.dim == len(self.metric) else BOUNDARY_POINTS
        return max(most, len(self.basis.weights))

    def _in_batches(self, step: Callable[..., T], sums: T, rows: PyTree) -> T:
        """`step(sums, some rows, which of them are new)`, over all the rows, in batches of one size."""
        count = len(self.cells.side)
        size = self._length // len(self.basis.weights)
        if not is_tracing():
            for start in range(0, count, size):
                chosen = np.arange(start, start + size)
                batch = jax.tree.map(partial(np.take, indices=chosen, axis=0, mode="clip"), rows)
                sums = step(sums, batch, chosen < count)
            return sums

        batches = -(-count // (size * (1 if jax.default_backend() == "cpu" else 64)))
        size = -(-count // batches)

        def add_batch(k: jax.Array, sums: T) -> T:
            start = jnp.minimum(k * size, count - size)  # the last overlaps the one before
            batch = jax.tree.map(lambda x: jax.lax.dynamic_slice_in_dim(x, start, size), rows)
            return step(sums, batch, start + jnp.arange(size) >= k * size)

        if batches == 1:
            return step(sums, jax.tree.map(jnp.asarray, rows), np.ones(size, bool))
        return jax.lax.fori_loop(0, batches, add_batch, sums)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Pointwise:
    """A form, with what all the points of an integral share."""

    integrand: Integrand
    time: Any
    derivatives: tuple[Numbers, ...]  # of each state in the Jacobian's variable. Empty for no Jacobian
    args: PointArgs
    metric: Numbers
    scale: Numbers

    def at(self, point: Points, args: PyTree) -> At:
        h = self.scale * point.volume ** (1 / len(point.x))
        metric = None
        if self.integrand.at.has_metric:
            metric = matmul(point.inverse, matmul(self.metric, point.inverse.T)) / self.scale**2
        return At(point.x, self.time, point.normal, h, self.args.at(point.x, args), metric)

    def __call__(self, point: Points, states: list[Z], args: PyTree) -> tuple[Z, Sequence[Z] | None]:
        """The flux, and for each field its derivative in each field's z."""
        at = self.at(point, args)
        if not self.derivatives:
            return self.integrand.flux(states, at), None

        def twice(change: Z) -> tuple[Z, Z]:
            pairs = zip(states, self.derivatives, strict=True)
            moved = [[z + slope * dz for z, dz in zip(state, change, strict=True)] for state, slope in pairs]
            flux = self.integrand.flux(moved, at)
            return flux, flux

        tangent, flux = jax.jacfwd(twice, has_aux=True)(self.integrand.zeros)
        return flux, tangent


@kernel
def _fluxes(form: Pointwise, points: Points, states: list[Z], args: PyTree) -> tuple[Z, Sequence[Z] | None]:
    return jax.vmap(form)(points, states, args)


def _added(total: Numbers, places: Numbers, terms: Any, is_new: Numbers) -> Numbers:
    """`total` plus the new rows of `terms`, each entry at its place."""
    if not (isinstance(is_new, np.ndarray) and is_new.all()):
        places = array_module().where(is_new[:, None], places, len(total) - 1)
    return scattered(total, places, terms)
