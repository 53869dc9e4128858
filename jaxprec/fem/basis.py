"""Elements at their quadrature points. Nothing here knows a form, so it is compiled once for an element."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial, reduce
from operator import add
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxprec.elements import Element, quadrature
from jaxprec.elements.lagrange import hessians
from jaxprec.fem.integrand import Z
from jaxprec.kernels import kernel
from jaxprec.mapping import with_cofactors
from jaxprec.typing import Numbers

matmul = partial(jnp.matmul, precision="highest")


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Cells:
    """What differs from one cell to the next, stacked along the first axis."""

    number: Any  # in the mesh
    unknowns: Any  # (local,)
    origin: Any  # (d,) the first vertex
    offsets: Any  # (nodes, d) the geometry relative to it, so that float32 resolves small, distant cells
    side: Any  # which facet or vertex; 0 in an integral over cells


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Points:
    """The geometry at quadrature points. Each array has the points' axes in front."""

    x: Any  # (d,)
    volume: Any  # |det J|
    weight: Any  # in the integral
    normal: Any  # (d,) on a facet, or None
    inverse: Any  # (d, d) ∂ξ_j / ∂x_i at [i, j]
    bending: Any  # (d², d) the second derivatives of x in ξ, if a form needs them, or None

    def pushed(self, z: Numbers) -> jax.Array:
        """Values and their derivatives (..., width, columns), from those in ξ to those in x."""
        return _dot(self._push, z)

    def pulled(self, flux: Numbers) -> jax.Array:
        """The transpose of `pushed`, times the weights."""
        return self.weight[..., None, None] * _dot(self._push.mT, flux)

    @cached_property
    def _push(self) -> jax.Array:
        dim, inverse = self.x.shape[-1], self.inverse
        first = np.diag(np.eye(1 + dim)[0]) + _padded(inverse, (1, 0), (1, 0))  # a sum fuses, unlike a stack
        if self.bending is None:
            return first
        square = (inverse[..., :, None, :, None] * inverse[..., None, :, None, :]).reshape(
            *inverse.shape[:-2], dim**2, -1
        )
        curvature = -_dot(square, _dot(self.bending, inverse))
        rest = _padded(curvature, (1 + dim, 0), (1, dim**2)) + _padded(square, (1 + dim, 0), (1 + dim, 0))
        return _padded(first, (0, dim**2), (0, dim**2)) + rest


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Basis:
    """The reference cell's tables. Each is (sides, q, width, nodes): values, and then derivatives in ξ.

    Its methods take k cells, and give or take arrays whose first axis is their k q points.

    Attributes:
        xi: (sides, q, d) the points, in the cell or on each of its facets or vertices.
        weights: (q,).
        normals: (sides, d) of the reference facets, each as long as Nanson's formula needs.
        geometry: the table of the cell's shape.
        tables: that of each field.
        sizes: the components of each field.
        length: of the points' axis, which is padded to it. None for no padding.
    """

    xi: Numbers
    weights: Numbers
    normals: Numbers | None
    geometry: Numbers
    tables: Sequence[Numbers]
    sizes: tuple[int, ...] = field(metadata={"static": True})
    length: int | None = field(default=None, metadata={"static": True})

    @classmethod
    def of(
        cls, shape: Element, fields: Sequence[tuple[Element, int]], degree: int, dim: int, has_hessians: bool
    ) -> Basis:
        """A rule of some `degree` on the cell or its facets, by their `dim`, or for -1 the vertices.

        `shape` is the mesh's element, and each field has an element and a number of components.
        """
        cell, normals = shape.cell, None
        if dim == cell.dim:
            xi, weights = quadrature.on_cell(cell, degree)
            xi = xi[None]
        elif dim == cell.dim - 1:
            xi, weights = quadrature.on_facets(cell, degree)
            normals = cell.normals
        else:
            xi, weights = cell.vertices[:, None], np.ones(1)

        def table(element: Element) -> np.ndarray:
            values, gradients = element.tabulate(xi)
            second = [hessians(element, xi).reshape(*values.shape, -1)] if has_hessians else []
            return np.concatenate([values[..., None], gradients, *second], axis=-1).swapaxes(-1, -2).copy()

        tables = [table(element) for element, _ in fields]
        return cls(xi, weights, normals, table(shape), tables, tuple(size for _, size in fields))

    @kernel
    def sampled(self, cells: Cells, states: Sequence[Numbers]) -> tuple[Points, list[Z]]:
        """The points, and there the z of each state, which has a row for each cell."""
        points = self._points(cells)

        def z(table: Numbers, coefficients: Numbers) -> jax.Array:
            return points.pushed(self._contracted("qwn,knc->kqwc", table, coefficients, cells.side))

        zs = [list(map(z, self.tables, self._by_field(state))) for state in states]
        return jax.tree.map(self._flattened, (points, zs))

    @kernel
    def tested(
        self, sides: Numbers, points: Points, flux: Z, tangent: Sequence[Z] | None
    ) -> tuple[jax.Array, jax.Array | None]:
        """The cells' residuals (k, local) and matrices (k, local, local), from a flux and its derivative."""
        count = len(sides)

        def by_cell(x: Numbers) -> Numbers:
            return x[: count * len(self.weights)].reshape(count, -1, *x.shape[1:])

        points, flux, tangent = jax.tree.map(by_cell, (points, flux, tangent))
        residuals = [
            self._contracted("qwn,kqwc->knc", table, points.pulled(own), sides).reshape(count, -1)
            for table, own in zip(self.tables, flux, strict=True)
        ]
        if tangent is None:
            return jnp.hstack(residuals), None
        shapes = [
            points.pushed(table if len(table) == 1 else jnp.asarray(table)[sides]) for table in self.tables
        ]
        blocks = [
            [_block(tests, trials, points.weight, own) for trials, own in zip(shapes, row, strict=True)]
            for tests, row in zip(shapes, tangent, strict=True)
        ]
        return jnp.hstack(residuals), jnp.block(blocks)

    def _points(self, cells: Cells) -> Points:
        """With the axes (k, q)."""
        dim = self.xi.shape[-1]
        shape = self._contracted("qwn,knd->kqwd", self.geometry, cells.offsets, cells.side)
        is_affine = cells.offsets.shape[1] == dim + 1  # so all its points share one Jacobian
        determinant, cofactors = with_cofactors(shape[:, : 1 if is_affine else None, 1 : 1 + dim])
        inverse = cofactors.mT / determinant[..., None, None]
        volume = jnp.abs(determinant)
        is_sum = self.normals is None and len(self.xi) > 1
        weight, normal = self.weights * (1 if is_sum else volume), None
        if self.normals is not None:
            conormal = _dot(inverse, jnp.asarray(self.normals)[cells.side, None, :, None])[..., 0]
            stretch = jnp.linalg.norm(conormal, axis=-1)
            weight, normal = weight * stretch, conormal / stretch[..., None]
        bending = shape[:, :, 1 + dim :] if shape.shape[2] > 1 + dim else None
        x = cells.origin[:, None] + shape[:, :, 0]
        points = Points(x, volume, jnp.broadcast_to(weight, x.shape[:2]), normal, inverse, bending)
        return jax.tree.map(lambda own: jnp.broadcast_to(own, x.shape[:2] + own.shape[2:]), points)

    def _contracted(self, subscripts: str, table: Numbers, other: Numbers, sides: Numbers) -> jax.Array:
        """An einsum with the table of each cell's side. The cells' axis is k."""
        if len(table) == 1:
            return jnp.einsum(subscripts, table[0], other, precision="highest")
        return jnp.einsum("k" + subscripts, jnp.asarray(table)[sides], other, precision="highest")

    def _by_field(self, rows: Numbers) -> list[jax.Array]:
        """From (k, local) to each field's (k, nodes, components)."""
        counts = [table.shape[-1] * size for table, size in zip(self.tables, self.sizes, strict=True)]
        parts = jnp.split(rows, np.cumsum(counts)[:-1], axis=1)
        return [part.reshape(len(rows), -1, size) for part, size in zip(parts, self.sizes, strict=True)]

    def _flattened(self, x: jax.Array) -> jax.Array:
        rows = x.reshape(-1, *x.shape[2:])
        padding = [(0, (self.length or len(rows)) - len(rows), 0)] + [(0, 0, 0)] * (rows.ndim - 1)
        return jax.lax.pad(rows, np.ones((), x.dtype), padding)


def _block(tests: jax.Array, trials: jax.Array, weights: jax.Array, tangent: jax.Array) -> jax.Array:
    """The cells' matrices between two fields. `tangent` is (k, q, width, components, width, components)."""
    count, _, width, nodes = trials.shape
    weighted = (weights[..., None, None] * trials)[:, :, None, None, None]
    applied = reduce(add, (tangent[..., k, :, None] * weighted[..., k, :] for k in range(width)))
    tests = tests.reshape(count, -1, tests.shape[-1])
    entries = matmul(tests.mT, applied.reshape(count, tests.shape[1], -1))
    entries = entries.reshape(count, -1, tangent.shape[-1], nodes).mT
    return entries.reshape(count, entries.shape[1], -1)


def _dot(a: Numbers, b: Numbers) -> jax.Array:
    """`a @ b` for tiny matrices. A short sum is written out, so that it fuses with its neighbours."""
    if a.shape[-1] > 4:
        return matmul(a, b)
    return reduce(add, (jnp.multiply(a[..., k : k + 1], b[..., k : k + 1, :]) for k in range(a.shape[-1])))


def _padded(matrices: jax.Array, rows: tuple[int, int], columns: tuple[int, int]) -> jax.Array:
    widths = [(0, 0, 0)] * (matrices.ndim - 2) + [(*rows, 0), (*columns, 0)]
    return jax.lax.pad(matrices, np.zeros((), matrices.dtype), widths)
