"""One integral of a weak form, over cells, facets or points, and its element residuals and matrices.

At a point, the values and gradients of all fields form one vector z = B c, linear in the element's
coefficients c. The form is linear in the test function's z, so its derivative with respect to that is a
flux g(z). The element residual is the integral of Bᵀ g and the element matrix that of Bᵀ (dg/dz) B.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from operator import add
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import block_diag

from jaxprec.elements import quadrature
from jaxprec.elements.lagrange import standard
from jaxprec.fem.form import Form
from jaxprec.mapping import LAPACK_BATCH, determinant
from jaxprec.mesh import Mesh
from jaxprec.system import At, ResidualArgs, args_at
from jaxprec.system.data import at_node
from jaxprec.typing import Numbers

Table = tuple[np.ndarray, np.ndarray]
"""A basis at the quadrature points of each side: values (sides, q, nodes), gradients (sides, q, nodes, d)."""

NUMBERS_AT_ONCE = 2**19  # in the B of one batch of elements: bounds the memory, and keeps it in cache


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

    @classmethod
    def over(
        cls, form: Form, mesh: Mesh, unknowns: np.ndarray, degree: int, cells: Any, sides: np.ndarray | None
    ) -> Integral:
        """The integral over `cells`, or over the facet or vertex of each that `sides` gives."""
        if sides is None:
            xi, weights = quadrature.on_cell(mesh.reference_cell, degree)
            xi, normals, sides = xi[None], None, np.zeros(len(unknowns[cells]), int)
        elif not form.on_facets:
            xi, weights, normals = mesh.reference_cell.vertices[:, None], np.ones(1), None
        else:
            xi, weights = quadrature.on_facets(mesh.reference_cell, degree)
            normals = mesh.reference_cell.normals
        nodes = mesh.geometry[cells]
        elements = Elements(
            np.arange(len(unknowns))[cells], unknowns[cells], nodes[:, 0], nodes - nodes[:, :1], sides
        )
        bases = [(f.element or standard(mesh.reference_cell, f.degree)).tabulate(xi) for f in form.fields]
        return cls(form, degree, elements, xi, weights, mesh.element.tabulate(xi), bases, normals)

    @property
    def at_points(self) -> bool:
        """Whether it is a plain sum of the form's values at some vertices."""
        return self.normals is None and len(self.geometry[0]) > 1

    def couplings(self) -> tuple[np.ndarray, np.ndarray]:
        """The row and the column of each entry of the element matrices, flattened."""
        unknowns = self.elements.unknowns
        rows, columns = np.broadcast_arrays(unknowns[:, :, None], unknowns[:, None, :])
        return rows.ravel(), columns.ravel()

    def linearise(self, inputs: ResidualArgs) -> tuple[jax.Array, jax.Array]:
        """The element residuals (k, local) and matrices (k, local, local)."""
        numbers = len(self.weights) * self.form.size * self.elements.unknowns.shape[1]
        most = LAPACK_BATCH // len(self.weights) if self.form.calls_lapack else NUMBERS_AT_ONCE // numbers
        return _map(lambda element: self._element(element, inputs), self.elements, 1 + most)

    def tabulate(self, inputs: ResidualArgs) -> tuple[jax.Array, At]:
        """B times the weights, (k, q, z, local), and the points with their args, as k q rows."""

        def points(element: Elements) -> tuple[jax.Array, jax.Array, At]:
            return jax.vmap(partial(self._point, element, inputs))(self.weights, *self._tables(element))

        B, weights, at = jax.vmap(points)(self.elements)
        return B * weights[..., None, None], jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), at)

    def _element(self, element: Elements, inputs: ResidualArgs) -> tuple[jax.Array, jax.Array]:
        coefficients = [state[element.unknowns] for state in inputs.states]

        def at_point(weight: Any, xi: Any, geometry: Table, bases: Sequence[Table]) -> tuple[jax.Array, ...]:
            B, weight, at = self._point(element, inputs, weight, xi, geometry, bases)
            zs = [_dot(B, c) for c in coefficients]
            return (
                B,
                weight * self.form.flux(zs, at),
                _dot(weight * self.form.tangent(zs, inputs.derivatives, at), B),
            )

        B, flux, tangent_B = jax.vmap(at_point)(self.weights, *self._tables(element))
        return (B * flux[..., None]).sum((0, 1)), jnp.einsum("qza,qzb->ab", B, tangent_B, precision="highest")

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
    ) -> tuple[jax.Array, jax.Array, At]:
        """B, the weight in the integral, and what the form is told of one quadrature point."""
        volume, cofactors = jax.value_and_grad(determinant)(_dot(element.offsets.T, geometry[1]))
        inverse, normal = cofactors.T / volume, None
        weight = weight if self.at_points else weight * jnp.abs(volume)
        if self.normals is not None:
            normal = _dot(jnp.asarray(self.normals)[element.side], inverse)
            stretch = jnp.linalg.norm(normal)
            normal, weight = normal / stretch, weight * stretch
        x = element.origin + _dot(geometry[0], element.offsets)
        at = At(x, inputs.time, normal, jnp.abs(volume) ** (1 / len(x)))
        if self.at_points:  # for its refusal of a PerCell
            at_node(partial(self.form.probe, at), inputs.args, x, self.form.label, (element.cell, xi))
        at = replace(at, _args=args_at(inputs.args, x, (element.cell, xi)))
        blocks = [
            jnp.kron(jnp.vstack([values, _dot(grads, inverse).T]), jnp.eye(f.size))
            for f, (values, grads) in zip(self.form.fields, bases, strict=True)
        ]
        return block_diag(*blocks), jnp.asarray(weight), at


def _dot(a: Any, b: Any) -> jax.Array:
    """`a @ b` for tiny operands. Written out, it fuses with its neighbours and never rounds to TF32."""
    if len(b) <= 4:  # XLA's loop over so short an axis costs more than the sum
        return reduce(add, ((a[..., k] if b.ndim == 1 else a[..., k, None]) * b[k] for k in range(len(b))))
    return (a * b).sum(-1) if b.ndim == 1 else (a[..., None] * b).sum(-2)


def _map(function: Callable[[Elements], Any], elements: Elements, most: int) -> Any:
    """`lax.map` in equal batches. Padding the last one, as `batch_size=` does not, halves the compiling."""
    count = len(elements.side)
    batches = -(-count // most)
    chosen = np.minimum(np.arange(batches * -(-count // batches)), count - 1).reshape(batches, -1)
    results = jax.lax.map(
        lambda batch: jax.vmap(function)(jax.tree.map(lambda x: jnp.asarray(x)[batch], elements)), chosen
    )
    return jax.tree.map(lambda y: y.reshape(-1, *y.shape[2:])[:count], results)
