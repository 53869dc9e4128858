"""One integral of a weak form, over cells, facets or points, and its element residuals and matrices.

A batch of cells goes through three kernels. The `Basis` samples the fields in the reference cell, the form's
`Pointwise` finds the geometry, the flux and its derivative at each point, and the basis tests those. Only the
second depends on the form, and it depends on neither the mesh nor the degree. The others are matrix products.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxprec.devices import default_platform
from jaxprec.elements import Element
from jaxprec.fem.basis import Basis
from jaxprec.fem.cells import Cells
from jaxprec.fem.facets import Between
from jaxprec.fem.form import Form
from jaxprec.fem.integrand import Integrand, Z
from jaxprec.fem.pointwise import Pointwise, fluxes
from jaxprec.kernels import BOUNDARY_POINTS, POINTS, array_module, is_tracing, scatter_add
from jaxprec.mapping import LAPACK_BATCH
from jaxprec.mesh import Mesh
from jaxprec.system import At, ResidualArgs
from jaxprec.system.point_args import PointArgs, read_args, without_functions
from jaxprec.typing import Numbers, PyTree


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Integral:
    """A form over some cells, or over a facet or a vertex of each.

    Attributes:
        degree: that the quadrature is exact for.
        dim: of the cells or facets that it is over, or -1 for vertices.
        metric: (d, d) of the reference cell.
        scale: the factor of `at.h`, which falls where a solve has raised the degree.
        between: for a term between cells, which facets it is over.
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
        if sides is None:
            dim = mesh.dim
        elif form.on_facets:
            dim = mesh.dim - 1
        else:
            dim = -1
        fields = [(element, f.size) for element, f in zip(elements, form.fields, strict=True)]
        basis = Basis.of(mesh.element, fields, degree, dim, form.has_hessians, between is not None)
        cell_data = Cells.of(mesh, unknowns, cells, sides)
        return cls(form, degree, dim, cell_data, basis, mesh.reference_cell.metric, np.ones(()), between)

    def restated(
        self, mesh: Mesh, elements: Sequence[Element], unknowns: np.ndarray, degree: int
    ) -> Integral:
        """The integral over the same cells, with other elements or another rule."""
        cells, sides = self.cells.number, self.cells.side
        if self.cells.minus:
            cells = np.c_[cells, self.cells.minus.number]
            sides = np.c_[sides, self.cells.minus.side]
        if self.dim == mesh.dim:
            sides = None
        integral = self.over(self.form, mesh, elements, unknowns, degree, cells, sides, self.between)
        return replace(integral, scale=self.scale)

    def on_facets(self, interpolant: Any, cells: np.ndarray, sides: np.ndarray, degree: int) -> Integral:
        """For an integral over cells: the same form, over the facets `sides` of some of its `cells`."""
        mesh = interpolant.cells
        fields = [(space.element, size) for space, size in interpolant.spaces]
        basis = Basis.of(mesh.element, fields, degree, mesh.dim - 1, self.form.has_hessians)
        rows = np.searchsorted(self.cells.number, cells)
        chosen = jax.tree.map(lambda array: array[rows], self.cells)
        return replace(self, degree=degree, dim=mesh.dim - 1, cells=replace(chosen, side=sides), basis=basis)

    @property
    def at_points(self) -> bool:
        """Whether it is a plain sum of the form's values at some vertices."""
        return self.dim < 0

    @property
    def entries(self) -> int:
        """The number of entries of all the element matrices."""
        return self.cells.unknowns.size * self.cells.unknowns.shape[1]

    def moved(self, nodes: Numbers) -> Integral:
        """The integral in a mesh whose cells have moved to `nodes`, (m, nodes, d)."""
        return replace(self, cells=self.cells.moved(nodes))

    def couplings(self) -> tuple[np.ndarray, np.ndarray]:
        """The row and the column of each entry of the element matrices, flattened."""
        unknowns = self.cells.unknowns
        rows, columns = np.broadcast_arrays(unknowns[:, :, None], unknowns[:, None, :])
        return rows.ravel(), columns.ravel()

    def added(self, inputs: ResidualArgs, slots: Numbers | None, residual: Numbers, data: PyTree) -> PyTree:
        """Add the element residuals to `residual`, and the element matrices to `data` at their `slots`.

        It returns the two sums, which have a last entry for what is to be dropped. With no `slots`, no
        matrices are made. It goes batch by batch, so that those of all elements never exist at once.
        """
        if not self.entries:
            return residual, data
        inputs = inputs.up_to_order(max(self.form.time_orders()))
        if slots is not None:
            slots = slots.reshape(len(self.cells.side), -1)
        add_batches = self._added_in_jax if is_tracing() else self._added_on_host
        return add_batches(inputs, (self.cells, slots), (residual, data))

    def sampled(self, inputs: ResidualArgs) -> tuple[list[Z], jax.Array, At]:
        """The z of each state, the weights and the `At`s, in JAX, with a first axis over all the points."""
        nodal = [jnp.asarray(state)[self.cells.unknowns] for state in inputs.states]
        points, states = self.basis.sampled(self.cells, nodal)
        form, data = self._pointwise(self.cells, inputs, self.basis)
        return list(map(points.all_pushed, states)), points.weight, jax.vmap(form.at)(points, data)

    def tested(self, flux: Z, total: jax.Array) -> jax.Array:
        """`total` plus the residuals of a flux whose first axis is over all the points, in JAX."""
        points, _ = self.basis.sampled(self.cells, [])
        sides = [adjacent.side for adjacent in self.cells.both]
        residuals, _ = self.basis.tested(sides, points.all_pulled(flux), None)
        return total.at[self.cells.unknowns].add(residuals)

    def data(self, inputs: ResidualArgs, shape: Element, xi: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The magnitudes of the loads (k, q, fields) and of the coefficients (k, q) at the points `xi`.

        They are a zero state's flux and its derivative, times the cell's size, and are found on the host.
        `xi` has the shape of the basis's own points, and `shape` is the mesh's element.
        """
        values, gradients = shape.tabulate(xi)
        geometry = self.basis.geometry.copy()
        geometry[..., : 1 + xi.shape[-1], :] = np.concatenate([values[..., None], gradients], axis=-1).mT
        q = xi.shape[1]
        basis = replace(self._host_basis, xi=xi, geometry=geometry, weights=np.ones(q))
        inputs = inputs.up_to_order(max(self.form.time_orders()))  # as in `added`, whose kernel is compiled
        count = len(self.cells.side)
        batch_size = self._host_batch_size
        used = batch_size * q  # of the kernel's points
        loads = []
        coefficients = []
        for start in range(0, count, batch_size):
            batch = _taken(self.cells, start + np.arange(batch_size))
            flux, tangent = jax.device_get(self._flux(batch, inputs, basis))
            loads.append(np.stack([abs(part[:used, 0]).max(axis=-1) for part in flux], axis=-1))
            blocks = jax.tree.leaves(tangent)
            coefficients.append(sum(abs(block[:used]).reshape(used, -1).sum(axis=1) for block in blocks))
        return (
            np.nan_to_num(np.concatenate(loads).reshape(-1, q, len(self.form.fields))[:count]),
            np.nan_to_num(np.concatenate(coefficients).reshape(-1, q)[:count]),
        )

    @property
    def _points_per_call(self) -> int:
        """The number of points in one call of the form's kernel."""
        if self.form.calls_lapack:
            most = LAPACK_BATCH
        else:
            most = POINTS if self.dim == len(self.metric) else BOUNDARY_POINTS
        return max(most, len(self.basis.weights))

    @property
    def _cells_per_call(self) -> int:
        return self._points_per_call // len(self.basis.weights)

    @property
    def _uses_numpy(self) -> bool:
        """Whether the cells fit in one batch and the form is steady, so that compiling would not pay."""
        return len(self.cells.side) <= self._cells_per_call and not any(self.form.time_orders())

    @cached_property
    def _host_basis(self) -> Basis:
        return replace(self.basis, length=self._points_per_call, uses_numpy=self._uses_numpy)

    @property
    def _host_batch_size(self) -> int:
        return len(self.cells.side) if self._uses_numpy else self._cells_per_call

    def _added_on_host(self, inputs: ResidualArgs, rows: PyTree, sums: PyTree) -> PyTree:
        """`added` outside JAX's transformations. `rows` holds the cells and their slots."""
        count = len(self.cells.side)
        batch_size = self._host_batch_size
        pending: PyTree = None
        for start in range(0, count, batch_size):
            chosen = np.arange(start, start + batch_size)
            cells, slots = batch = _taken(rows, chosen)
            launched = batch, self._element_terms(cells, slots, inputs), chosen < count
            if pending:  # the host adds one batch while XLA works on the next
                sums = _with_batch(sums, *pending)
            pending = launched
        return _with_batch(sums, *pending) if pending else sums

    def _added_in_jax(self, inputs: ResidualArgs, rows: PyTree, sums: PyTree) -> PyTree:
        """`added` under a transformation, in batches of one size. A gradient keeps one of them in memory."""
        count = len(self.cells.side)
        most = self._cells_per_call * (1 if default_platform() == "cpu" else 64)
        batches = math.ceil(count / most)
        batch_size = math.ceil(count / batches)
        terms: Callable[..., PyTree] = self._element_terms
        if not inputs.derivatives:
            terms = jax.checkpoint(terms, prevent_cse=False)

        def add_batch(k: jax.Array, sums: PyTree) -> PyTree:
            start = jnp.minimum(k * batch_size, count - batch_size)  # the last overlaps the one before
            batch = jax.tree.map(lambda x: jax.lax.dynamic_slice_in_dim(x, start, batch_size), rows)
            batch_terms = terms(*batch, inputs)
            return _with_batch(sums, batch, batch_terms, start + jnp.arange(batch_size) >= k * batch_size)

        if batches == 1:
            all_terms = terms(jax.tree.map(jnp.asarray, self.cells), rows[1], inputs)
            return _with_batch(sums, rows, all_terms, np.ones(batch_size, bool))
        return jax.lax.fori_loop(0, batches, add_batch, sums)

    def _element_terms(self, cells: Cells, slots: Numbers | None, inputs: ResidualArgs) -> PyTree:
        """The residuals of some cells, and their matrices if there are `slots` for them."""
        basis = self.basis if is_tracing() else self._host_basis
        flux, tangent = self._flux(cells, inputs, basis)
        sides = [adjacent.side for adjacent in cells.both]
        return basis.tested(sides, flux, None if slots is None else tangent)

    def _flux(self, cells: Cells, inputs: ResidualArgs, basis: Basis) -> tuple[Z, Sequence[Z] | None]:
        """The weighted flux in ξ at the points of some cells, and if `inputs` has derivatives its tangent."""
        nodal = [array_module().asarray(state)[cells.unknowns] for state in inputs.states]
        points, states = basis.sampled(cells, nodal)
        form, data = self._pointwise(cells, inputs, basis)
        return fluxes(form, points, states, data)

    def _pointwise(self, cells: Cells, inputs: ResidualArgs, basis: Basis) -> tuple[Pointwise, PyTree]:
        """The form with what the points of some cells share, and for each side the points' mesh data."""
        function = self.form.frozen
        label_at_nodes = self.form.label if self.at_points else None
        args = read_args(inputs.args, self.form.integrand.reads.args, label_at_nodes)
        if args and not is_tracing():
            jets, tests, at = function.example
            function = function.promoted(jets, tests, at.with_args(without_functions(args)))
        splits = [PointArgs.split(args, partial(_places, adjacent, basis)) for adjacent in cells.both]
        shared, data = zip(*splits, strict=True)
        form = Pointwise(
            Integrand(function), inputs.time, inputs.derivatives, shared[0], self.metric, self.scale
        )
        return form, data


def unconstrained_residual(integrals: Sequence[Integral], inputs: ResidualArgs) -> PyTree:
    """The sum (N + 1,) of the integrals' residuals. The last entry collects what belongs to no row.

    `inputs` with derivatives take the Jacobian's kernel. That is slower, but is compiled already.
    """
    residual = array_module().zeros(len(inputs.new) + 1)
    for integral in integrals:
        residual, _ = integral.added(inputs, None, residual, None)
    return residual


def _places(cells: Cells, basis: Basis) -> tuple[Numbers, Numbers]:
    """The cell and the reference coordinates of each quadrature point, repeated up to the basis's length."""
    count = len(cells.side) * len(basis.weights)
    rows, points = np.divmod(np.arange(basis.length or count) % count, len(basis.weights))
    return cells.number[rows], array_module().asarray(basis.xi)[cells.side[rows], points]


def _taken(rows: PyTree, indices: np.ndarray) -> PyTree:
    """Some rows of each array. An index beyond the end repeats the last row."""
    return jax.tree.map(partial(np.take, indices=indices, axis=0, mode="clip"), rows)


def _with_batch(sums: PyTree, batch: PyTree, terms: PyTree, is_new: Numbers) -> PyTree:
    """The residual and the matrix's entries, plus the `terms` of those cells of a batch that are new."""

    def added(total: PyTree, indices: PyTree, values: PyTree) -> PyTree:
        if indices is None:
            return total
        if not (isinstance(is_new, np.ndarray) and is_new.all()):
            indices = array_module().where(is_new[:, None], indices, len(total) - 1)
        return scatter_add(total, indices, values)

    residual, data = sums
    cells, slots = batch
    residuals, matrices = terms
    return added(residual, cells.unknowns, residuals), added(data, slots, matrices)
