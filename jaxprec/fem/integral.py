"""One integral of a weak form, over cells, facets or points, and its element residuals and matrices.

A batch of cells goes through three kernels. The `Basis` samples the fields in the reference cell, the form's
own kernel finds the geometry, the flux and its derivative at each point, and the basis tests those. Only the
second depends on the form, and it depends on neither the mesh nor the degree. The others are matrix products.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxprec.elements import Element
from jaxprec.fem.basis import Basis, Cells, Points, matmul
from jaxprec.fem.facets import Between
from jaxprec.fem.form import Form
from jaxprec.fem.integrand import Integrand, Z
from jaxprec.kernels import BOUNDARY_POINTS, POINTS, array_module, is_tracing, kernel, scattered
from jaxprec.mapping import LAPACK_BATCH, default_platform
from jaxprec.mesh import Mesh
from jaxprec.system import At, ResidualArgs
from jaxprec.system.data import PointArgs, kinds_of, read_args
from jaxprec.typing import Numbers, PyTree


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Integral:
    """A form over some cells, or over a facet or a vertex of each.

    Attributes:
        degree: that the quadrature is exact for.
        dim: of what it is over, as for `Basis.of`.
        metric: (d, d) of the reference cell.
        scale: the factor of `at.h`, which falls where a solve has raised the degree.
        between: the facets, if it is over such as have a cell on each side.
    """

    form: Form = field(metadata={"static": True})
    degree: int = field(metadata={"static": True})
    dim: int = field(metadata={"static": True})
    cells: Cells
    basis: Basis
    metric: Numbers
    scale: Numbers
    between: Between | None = field(default=None, metadata={"static": True})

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
        between: Between | None = None,
    ) -> Integral:
        """The integral over `cells`, or over the facet or vertex of each that `sides` gives."""
        dim = mesh.dim if sides is None else mesh.dim - 1 if form.on_facets else -1
        fields = [(element, f.size) for element, f in zip(elements, form.fields, strict=True)]
        basis = Basis.of(mesh.element, fields, degree, dim, form.width > 1 + mesh.dim, between is not None)
        rows = Cells.of(mesh, unknowns, cells, sides)
        return cls(form, degree, dim, rows, basis, mesh.reference_cell.metric, np.ones(()), between)

    def restated(
        self, mesh: Mesh, elements: Sequence[Element], unknowns: np.ndarray, degree: int
    ) -> Integral:
        """Over the same cells, with other elements or another rule."""
        cells, sides = self.cells.number, self.cells.side
        if self.cells.other:
            cells, sides = np.c_[cells, self.cells.other.number], np.c_[sides, self.cells.other.side]
        sides = None if self.dim == mesh.dim else sides
        other = self.over(self.form, mesh, elements, unknowns, degree, cells, sides, self.between)
        return replace(other, scale=self.scale)

    def on_facets(self, interpolant: Any, cells: np.ndarray, sides: np.ndarray, degree: int) -> Integral:
        """The form of an integral over cells, on a facet of some of them."""
        mesh, fields = interpolant.cells, [(space.element, size) for space, size in interpolant.spaces]
        basis = Basis.of(
            mesh.element, fields, degree, mesh.dim - 1, has_hessians=self.form.width > 1 + mesh.dim
        )
        rows = jax.tree.map(lambda own: own[np.searchsorted(self.cells.number, cells)], self.cells)
        return replace(self, degree=degree, dim=mesh.dim - 1, cells=replace(rows, side=sides), basis=basis)

    @property
    def at_points(self) -> bool:
        """Whether it is a plain sum of the form's values at some vertices."""
        return self.dim < 0

    @property
    def entries(self) -> int:
        """How many the element matrices have in all."""
        return self.cells.unknowns.size * self.cells.unknowns.shape[1]

    def moved(self, nodes: Numbers) -> Integral:
        return replace(self, cells=self.cells.moved(nodes))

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
        if not self.entries:
            return residual, data
        inputs = replace(inputs, states=inputs.states[: 1 + max(self.form.time_orders())])
        inputs = replace(
            inputs, derivatives=() if slots is None else inputs.derivatives[: len(inputs.states)]
        )
        rows = self.cells, None if slots is None else slots.reshape(len(self.cells.side), -1)
        size = self._length // len(self.basis.weights)
        if is_tracing():
            return self._added_in_loop(inputs, rows, size, (residual, data))
        count = len(self.cells.side)
        sums, pending = (residual, data), None
        for start in range(0, count, size):
            chosen = np.arange(start, start + size)
            batch = jax.tree.map(partial(np.take, indices=chosen, axis=0, mode="clip"), rows)
            launched = batch, self._terms(batch[0], inputs), chosen < count
            if pending:  # the host adds one batch while XLA works on the next
                sums = _added(sums, *pending)
            pending = launched
        return _added(sums, *pending) if pending else sums

    def sampled(self, inputs: ResidualArgs) -> tuple[list[Z], jax.Array, At]:
        """In JAX, with a first axis over all the points: the z of each state, the weights, and the `At`s."""
        coefficients = [jnp.asarray(state)[self.cells.unknowns] for state in inputs.states]
        points, states = self.basis.sampled(self.cells, coefficients)
        form, args = self._pointwise(self.cells, inputs, self.basis)
        return list(map(points.all_pushed, states)), points.weight, jax.vmap(form.at)(points, args)

    def tested(self, flux: Z, total: jax.Array) -> jax.Array:
        """In JAX, `total` plus the residuals of a flux whose first axis is over all the points."""
        points, _ = self.basis.sampled(self.cells, [])
        residuals, _ = self.basis.tested([own.side for own in self.cells.both], points.all_pulled(flux), None)
        return total.at[self.cells.unknowns].add(residuals)

    def data(self, inputs: ResidualArgs, shape: Element, xi: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The sizes of the loads (k, q, fields) and of the coefficients (k, q) at other points, on the host.

        They are a zero state's flux and its derivative, times the cell's size.
        `xi` has the shape of the basis's own, and `shape` is the mesh's element.
        """
        values, slopes = shape.tabulate(xi)
        geometry = self.basis.geometry.copy()
        geometry[..., : 1 + xi.shape[-1], :] = np.concatenate([values[..., None], slopes], axis=-1).mT
        basis = replace(
            self.basis, xi=xi, geometry=geometry, weights=np.ones(xi.shape[1]), length=self._length
        )
        inputs = replace(inputs, states=inputs.states[: 1 + max(self.form.time_orders())])
        inputs = replace(
            inputs, derivatives=inputs.derivatives[: len(inputs.states)]
        )  # whose kernel is compiled
        count, size = len(self.cells.side), self._length // xi.shape[1]
        loads, coefficients = [], []
        for start in range(0, count, size):
            take = partial(np.take, indices=start + np.arange(size), axis=0, mode="clip")
            flux, tangent = jax.device_get(self._flux(jax.tree.map(take, self.cells), inputs, basis))
            used = size * xi.shape[1]
            loads.append(np.stack([abs(own[:used, 0]).max(axis=-1) for own in flux], axis=-1))
            coefficients.append(
                sum(abs(own[:used]).reshape(used, -1).sum(axis=1) for own in jax.tree.leaves(tangent))
            )
        shape_of_points = -1, xi.shape[1]
        return (
            np.nan_to_num(np.concatenate(loads).reshape(*shape_of_points, len(self.form.fields))[:count]),
            np.nan_to_num(np.concatenate(coefficients).reshape(shape_of_points)[:count]),
        )

    def _terms(self, cells: Cells, inputs: ResidualArgs) -> tuple[jax.Array, jax.Array | None]:
        """The residuals of some cells, and if `inputs` has derivatives their matrices."""
        basis = self.basis if is_tracing() else replace(self.basis, length=self._length)
        return basis.tested([own.side for own in cells.both], *self._flux(cells, inputs, basis))

    def _flux(self, cells: Cells, inputs: ResidualArgs, basis: Basis) -> tuple[Z, Sequence[Z] | None]:
        coefficients = [array_module().asarray(state)[cells.unknowns] for state in inputs.states]
        points, states = basis.sampled(cells, coefficients)
        form, args = self._pointwise(cells, inputs, basis)
        return _fluxes(form, points, states, args)

    def _pointwise(self, cells: Cells, inputs: ResidualArgs, basis: Basis) -> tuple[Pointwise, PyTree]:
        """What all the points of some cells share, and on each side the args that each has for itself."""
        xp = array_module()
        function = self.form.integrand.function
        args = read_args(
            inputs.args, self.form.integrand.reads.args, self.form.label if self.at_points else None
        )
        if args and not is_tracing():
            jets, tests, at = function.example
            function = function.promoted(jets, tests, at.with_args(kinds_of(args)))

        def places(cells: Cells) -> tuple[Numbers, Numbers]:
            count = len(cells.side) * len(basis.weights)
            rows, points = np.divmod(np.arange(basis.length or count) % count, len(basis.weights))
            return cells.number[rows], xp.asarray(basis.xi)[cells.side[rows], points]

        shared, own = zip(*(PointArgs.split(args, partial(places, side)) for side in cells.both), strict=True)
        form = Pointwise(
            Integrand(function), inputs.time, inputs.derivatives, shared[0], self.metric, self.scale
        )
        return form, own

    @property
    def _length(self) -> int:
        """The points in one call of the form's kernel."""
        if self.form.calls_lapack:
            most = LAPACK_BATCH
        else:
            most = POINTS if self.dim == len(self.metric) else BOUNDARY_POINTS
        return max(most, len(self.basis.weights))

    def _added_in_loop(self, inputs: ResidualArgs, rows: PyTree, most: int, sums: PyTree) -> PyTree:
        """`added` in JAX, in batches of one size. The residual's gradient keeps one of them in memory."""
        count = len(self.cells.side)
        batches = -(-count // (most * (1 if default_platform() == "cpu" else 64)))
        size = -(-count // batches)
        terms = self._terms if inputs.derivatives else jax.checkpoint(self._terms, prevent_cse=False)

        def add_batch(k: jax.Array, sums: PyTree) -> PyTree:
            start = jnp.minimum(k * size, count - size)  # the last overlaps the one before
            batch = jax.tree.map(lambda x: jax.lax.dynamic_slice_in_dim(x, start, size), rows)
            return _added(sums, batch, terms(batch[0], inputs), start + jnp.arange(size) >= k * size)

        if batches == 1:
            return _added(
                sums, rows, terms(jax.tree.map(jnp.asarray, self.cells), inputs), np.ones(size, bool)
            )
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
        """Between two cells, each side's point lies just inside its own, so that coefficients may jump."""
        if point.other is None:
            return self._at(point, point.x, point.normal, args[0])
        normal: Any = point.normal
        size = point.volume ** (1 / len(point.x))
        inwards = jax.lax.stop_gradient(1e-10 * size + 16 * jnp.finfo(size.dtype).eps * abs(point.x).max())
        plus = self._at(point, point.x - inwards * normal, normal, args[0])
        return replace(plus, _minus=self._at(point.other, point.other.x + inwards * normal, normal, args[1]))

    def _at(self, point: Points, x: jax.Array, normal: jax.Array | None, args: PyTree) -> At:
        h = point.volume ** (1 / len(x)) * self.scale
        metric = None
        if self.integrand.at.has_metric:
            metric = matmul(point.inverse, matmul(self.metric, point.inverse.T)) / self.scale**2
        return At(x, self.time, normal, h, self.args.at(x, args), metric)

    def __call__(self, point: Points, states: list[Z], args: PyTree) -> tuple[Z, Sequence[Z] | None]:
        """In ξ, the weighted flux of the `states`, and for each field its derivative in each field's z."""
        at = self.at(point, args)
        states = list(map(point.all_pushed, states))
        if not self.derivatives:
            return point.all_pulled(self.integrand.flux(states, at)), None

        def twice(change: Z) -> tuple[Z, Z]:
            change = point.all_pushed(change)
            pairs = zip(states, self.derivatives, strict=True)
            moved = [[z + slope * dz for z, dz in zip(state, change, strict=True)] for state, slope in pairs]
            flux = point.all_pulled(self.integrand.flux(moved, at))
            return flux, flux

        tangent, flux = jax.jacfwd(twice, has_aux=True)(self.integrand.zeros)
        return flux, tangent


@kernel
def _fluxes(form: Pointwise, points: Points, states: list[Z], args: PyTree) -> tuple[Z, Sequence[Z] | None]:
    return jax.vmap(form)(points, states, args)


def _added(sums: PyTree, batch: PyTree, terms: PyTree, is_new: Numbers) -> PyTree:
    """The residual and the matrix's entries, plus those of the new cells of a batch."""

    def added(total: PyTree, places: PyTree, terms: PyTree) -> PyTree:
        if places is None:
            return total
        if not (isinstance(is_new, np.ndarray) and is_new.all()):
            places = array_module().where(is_new[:, None], places, len(total) - 1)
        return scattered(total, places, terms)

    cells, slots = batch
    return added(sums[0], cells.unknowns, terms[0]), added(sums[1], slots, terms[1])
