"""One integral of a weak form, over cells, facets or points, and its element residuals and matrices.

At a point, the values and derivatives of all fields form one vector z = B c, linear in the element's
coefficients c. The form is linear in the test function's z, so its derivative with respect to that is a
flux g(z). The element residual is the integral of Bᵀ g and the element matrix that of Bᵀ (dg/dz) B.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from operator import add
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import block_diag

from jaxprec.elements import Element, quadrature
from jaxprec.elements.lagrange import hessians, standard
from jaxprec.fem.form import Form
from jaxprec.mapping import LAPACK_BATCH, with_cofactors
from jaxprec.mesh import Mesh
from jaxprec.system import At, ResidualArgs, args_at
from jaxprec.system.data import at_node
from jaxprec.typing import Numbers, PyTree

T = TypeVar("T")

Table = tuple[np.ndarray, ...]
"""A basis at the quadrature points of each side: values (sides, q, nodes), gradients (sides, q, nodes, d),
and for a form that reads them second derivatives (sides, q, nodes, d, d)."""

NUMBERS_AT_ONCE = 2**19  # in the B of one batch of elements: bounds the memory, and keeps it in cache
MANY = 2**14  # elements, from which it pays to compile for longer


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Elements:
    """What differs from one element to the next, stacked along the first axis."""

    cell: Any
    unknowns: Any  # (local,)
    origin: Any  # (d,) the first vertex
    offsets: Any  # (nodes, d) the geometry relative to it, so that float32 resolves small, distant cells
    side: Any  # which facet or vertex; 0 in an integral over cells


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Integral:
    form: Form = field(metadata={"static": True})
    degree: int = field(metadata={"static": True})  # that the quadrature is exact for
    elements: Elements
    xi: np.ndarray  # (sides, q, d) the quadrature points
    weights: np.ndarray
    geometry: Table
    bases: list[Table]
    normals: np.ndarray | None  # (facets, d) of the reference facets, each as long as Nanson's formula needs
    metric: np.ndarray  # (d, d) of the reference cell

    @classmethod
    def over(
        cls, form: Form, mesh: Mesh, unknowns: np.ndarray, degree: int, cells: Any, sides: np.ndarray | None
    ) -> Integral:
        """The integral over `cells`, or over the facet or vertex of each that `sides` gives."""
        if sides is None:
            xi, weights = quadrature.on_cell(mesh.reference_cell, degree)
            xi, normals, sides = xi[None], None, np.zeros(len(unknowns[cells]), np.int32)
        elif not form.on_facets:
            xi, weights, normals = mesh.reference_cell.vertices[:, None], np.ones(1), None
        else:
            xi, weights = quadrature.on_facets(mesh.reference_cell, degree)
            normals = mesh.reference_cell.normals
        nodes = mesh.geometry[cells]
        elements = Elements(
            np.arange(len(unknowns), dtype=np.int32)[cells],
            unknowns[cells],
            nodes[:, 0].copy(),
            nodes - nodes[:, :1],
            sides,
        )

        def table(element: Element) -> Table:
            return (*element.tabulate(xi), *([hessians(element, xi)] if "hess" in form.reads else []))

        cell = mesh.reference_cell
        bases = [table(f.element or standard(cell, f.degree)) for f in form.fields]
        return cls(form, degree, elements, xi, weights, table(mesh.element), bases, normals, cell.metric)

    @property
    def at_points(self) -> bool:
        """Whether it is a plain sum of the form's values at some vertices."""
        return self.normals is None and len(self.geometry[0]) > 1

    @property
    def entries(self) -> int:
        """How many the element matrices have in all."""
        return self.elements.unknowns.size * self.elements.unknowns.shape[1]

    def moved(self, nodes: Numbers) -> Integral:
        """On cells that have these `nodes` (m, nodes, d). Straight cells take only the vertices."""
        own = nodes[self.elements.cell, : self.elements.offsets.shape[1]]
        return replace(self, elements=replace(self.elements, origin=own[:, 0], offsets=own - own[:, :1]))

    def couplings(self) -> tuple[np.ndarray, np.ndarray]:
        """The row and the column of each entry of the element matrices, flattened."""
        unknowns = self.elements.unknowns
        rows, columns = np.broadcast_arrays(unknowns[:, :, None], unknowns[:, None, :])
        return rows.ravel(), columns.ravel()

    def linearise(self, inputs: ResidualArgs) -> tuple[jax.Array, jax.Array]:
        """The residual (N,), and the entries of the element matrices at their `couplings`."""
        slots = jnp.arange(self.entries)
        return self.added(inputs, slots, jnp.zeros_like(inputs.new), jnp.zeros(self.entries))

    def added(
        self, inputs: ResidualArgs, slots: Numbers, residual: jax.Array, data: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """`residual` (N,) plus the elements', and `data` plus their matrices' entries, each at its slot.

        It goes batch by batch, so that the matrices of all elements never exist at once.
        """

        def add_both(sums: PyTree, rows: PyTree, is_new: jax.Array | None) -> tuple[jax.Array, jax.Array]:
            batch, places = rows
            residuals, matrices = jax.vmap(self._element, (0, None))(batch, inputs)
            return _added(sums[0], batch.unknowns, residuals, is_new), _added(
                sums[1], places, matrices, is_new
            )

        count, local = self.elements.unknowns.shape
        rows = self.elements, slots.reshape(count, -1)
        return self._in_batches(add_both, (residual, data), rows, self.form.size * local)

    def residual(self, inputs: ResidualArgs, total: jax.Array) -> jax.Array:
        """`total` (N,) plus the elements' residuals. Its gradient keeps one batch in memory."""

        @partial(jax.checkpoint, prevent_cse=False)
        def residuals(batch: Elements, inputs: ResidualArgs) -> jax.Array:
            return jax.vmap(self._residual, (0, None))(batch, inputs)

        def add_own(total: jax.Array, batch: Elements, is_new: jax.Array | None) -> jax.Array:
            return _added(total, batch.unknowns, residuals(batch, inputs), is_new)

        return self._in_batches(add_own, total, self.elements, self._numbers)

    def sampled(self, inputs: ResidualArgs) -> tuple[list[jax.Array], jax.Array, At]:
        """The z of each state, the weights, and the points with their args, as k q rows."""

        @partial(jax.checkpoint, prevent_cse=False)
        def points(element: Elements) -> tuple[list[jax.Array], jax.Array, At]:
            coefficients = [state[element.unknowns] for state in inputs.states]

            def at_point(*point: Any) -> tuple[list[jax.Array], jax.Array, At]:
                jets, weight, at = self._point(element, inputs, *point)
                return [self._z(jets, c) for c in coefficients], weight, at

            return jax.vmap(at_point)(self.weights, *self._tables(element))

        return jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), jax.vmap(points)(self.elements))

    def tabulate(self, inputs: ResidualArgs) -> tuple[jax.Array, At]:
        """B times the weights, (k, q, z, local), and the points with their args, as k q rows."""

        def points(element: Elements) -> tuple[list[jax.Array], jax.Array, At]:
            return jax.vmap(partial(self._point, element, inputs))(self.weights, *self._tables(element))

        jets, weights, at = jax.vmap(points)(self.elements)
        B = jax.vmap(jax.vmap(self._B))(jets)
        return B * weights[..., None, None], jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), at)

    @property
    def _numbers(self) -> int:
        """Those in the basis's jets at one point."""
        return self.form.width * sum(values.shape[-1] for values, *_ in self.bases)

    def _in_batches(self, step: Callable[..., T], sums: T, rows: PyTree, numbers: int) -> T:
        """`step(sums, some rows, which of them are new)`, over all. A point takes so many `numbers`."""
        count, points = len(self.elements.side), len(self.weights)
        most = (LAPACK_BATCH if self.form.calls_lapack else NUMBERS_AT_ONCE // numbers) // points
        size = -(-count // (batches := -(-count // (1 + most))))

        def add_batch(k: jax.Array, sums: T) -> T:
            start = jnp.minimum(k * size, count - size)  # the last overlaps, so that all are of one size
            batch = jax.tree.map(lambda x: jax.lax.dynamic_slice_in_dim(x, start, size), rows)
            return step(sums, batch, start + jnp.arange(size) >= k * size)

        return step(sums, rows, None) if batches == 1 else jax.lax.fori_loop(0, batches, add_batch, sums)

    def _residual(self, element: Elements, inputs: ResidualArgs) -> jax.Array:
        """As `_element`'s, with no B."""
        coefficients = [state[element.unknowns] for state in inputs.states]

        def at_point(*point: Any) -> jax.Array:
            jets, weight, at = self._point(element, inputs, *point)
            flux = weight * self.form.flux([self._z(jets, c) for c in coefficients], at)
            fluxes = _split(flux, [(self.form.width, f.size) for f in self.form.fields])
            return jnp.concatenate([_dot(own.T, g).ravel() for own, g in zip(jets, fluxes, strict=True)])

        return jax.vmap(at_point)(self.weights, *self._tables(element)).sum(axis=0)

    def _z(self, jets: Sequence[jax.Array], coefficients: jax.Array) -> jax.Array:
        shapes = [(own.shape[1], f.size) for own, f in zip(jets, self.form.fields, strict=True)]
        pairs = zip(jets, _split(coefficients, shapes), strict=True)
        return jnp.concatenate([_dot(own, c).ravel() for own, c in pairs])

    def _B(self, jets: Sequence[jax.Array]) -> jax.Array:
        blocks = [jnp.kron(own, jnp.eye(f.size)) for own, f in zip(jets, self.form.fields, strict=True)]
        return block_diag(*blocks) if blocks[1:] else blocks[0]

    def _element(self, element: Elements, inputs: ResidualArgs) -> tuple[jax.Array, jax.Array]:
        coefficients = [state[element.unknowns] for state in inputs.states]

        def at_point(weight: Any, xi: Any, geometry: Table, bases: Sequence[Table]) -> tuple[jax.Array, ...]:
            jets, weight, at = self._point(element, inputs, weight, xi, geometry, bases)
            B = self._B(jets)
            zs = [_dot(B, c) for c in coefficients]
            tangent_B = _dot(weight * self.form.tangent(zs, inputs.derivatives, at), B)
            return _dot(weight * self.form.flux(zs, at), B), B, tangent_B

        residuals, B, tangent_B = jax.vmap(at_point)(self.weights, *self._tables(element))
        B, tangent_B = (x.reshape(-1, x.shape[-1]) for x in (B, tangent_B))
        if len(B) <= 12 and len(self.elements.side) >= MANY:
            return _dot(np.ones(len(residuals)), residuals), _dot(B.T, tangent_B, len(B))
        return residuals.sum(axis=0), jnp.matmul(B.T, tangent_B, precision="highest")

    def _tables(self, element: Elements) -> tuple[Numbers, Table, list[Table]]:
        side = element.side if len(self.xi) > 1 else 0
        return jax.tree.map(lambda table: jnp.asarray(table)[side], (self.xi, self.geometry, self.bases))

    def _point(
        self,
        element: Elements,
        inputs: ResidualArgs,
        weight: Numbers,
        xi: Numbers,
        geometry: Table,
        bases: Sequence[Table],
    ) -> tuple[list[jax.Array], jax.Array, At]:
        """Each field's basis as jets (width, nodes), the weight, and what the form is told of one point."""
        is_affine = len(element.offsets) == self.form.dim + 1  # so all its points share one Jacobian
        slopes = self.geometry[1][0, 0] if is_affine else geometry[1]
        volume, cofactors = with_cofactors(_dot(element.offsets.T, slopes))
        inverse, normal = cofactors.T / volume, None
        weight = weight if self.at_points else weight * jnp.abs(volume)
        if self.normals is not None:
            normal = _dot(jnp.asarray(self.normals)[element.side], inverse)
            stretch = jnp.linalg.norm(normal)
            normal, weight = normal / stretch, weight * stretch
        x = element.origin + _dot(geometry[0], element.offsets)
        metric = _dot(inverse.T, _dot(self.metric, inverse)) if "metric" in self.form.reads else None
        at = At(x, inputs.time, normal, jnp.abs(volume) ** (1 / len(x)), _metric=metric)
        if self.at_points:  # for its refusal of a PerCell
            at_node(partial(self.form.probe, at), inputs.args, x, self.form.label, (element.cell, xi))
        at = replace(at, _args=args_at(inputs.args, x, (element.cell, xi)))

        def jets(values: Any, grads: Any, second: Any = None) -> jax.Array:
            # A sum and no stack, so that it fuses.
            first = np.eye(1 + len(x), 1) * values + _dot(jnp.pad(inverse.T, ((1, 0), (0, 0))), grads.T)
            if second is None:
                return first
            bending = _dot(element.offsets.T, geometry[2].reshape(len(geometry[2]), -1))  # ∂²x / ∂ξ∂ξ
            own = second.reshape(len(second), -1) - _dot(first[1:].T, bending)
            return jnp.vstack([first, _dot(jnp.kron(inverse, inverse).T, own.T)])

        return [jets(*basis) for basis in bases], jnp.asarray(weight), at


def _added(total: jax.Array, places: Numbers, terms: jax.Array, is_new: jax.Array | None) -> jax.Array:
    """`total` plus the new rows of `terms`, each entry at its place."""
    places = places if is_new is None else jnp.where(is_new[:, None], places, len(total))
    return jnp.asarray(total).at[places].add(terms.reshape(places.shape), mode="drop")


def _split(vector: jax.Array, shapes: Sequence[tuple[int, int]]) -> list[jax.Array]:
    parts = jnp.split(vector, np.cumsum(np.prod(shapes, axis=1))[:-1]) if shapes[1:] else [vector]
    return [part.reshape(shape) for part, shape in zip(parts, shapes, strict=True)]


@partial(jax.jit, static_argnums=2, inline=True)
def _dot(a: Any, b: Any, short: int = 4) -> jax.Array:
    """`a @ b` for tiny operands. Written out, it fuses with its neighbours and never rounds to TF32."""
    if len(b) <= short:  # XLA's loop over so short an axis costs more than the sum
        return reduce(add, ((a[..., k] if b.ndim == 1 else a[..., k, None]) * b[k] for k in range(len(b))))
    return (a * b).sum(-1) if b.ndim == 1 else (a[..., None] * b).sum(-2)
