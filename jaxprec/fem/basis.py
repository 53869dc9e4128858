"""Elements at their quadrature points. Nothing here knows a form, so it is compiled once for an element."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache, partial, reduce
from operator import add
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxprec.elements import Element, quadrature
from jaxprec.elements.cell import oriented_facets
from jaxprec.elements.lagrange import hessians
from jaxprec.fem.integrand import Z
from jaxprec.kernels import kernel
from jaxprec.lazy import Lazy
from jaxprec.mapping import with_cofactors
from jaxprec.mesh import Mesh
from jaxprec.typing import Numbers

matmul = partial(jnp.matmul, precision="highest")


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Cells:
    """What differs from one cell to the next, stacked along the first axis."""

    number: Any  # in the mesh
    unknowns: Any  # (local,), followed by those of any `other`
    shape: Lazy[tuple[Any, Any]]  # the `origin` and the `offsets`
    side: Any  # which facet or vertex; 0 in an integral over cells
    other: Cells | None = None  # between two cells, the one on the minus side

    @classmethod
    def of(cls, mesh: Mesh, unknowns: np.ndarray, cells: Any, sides: np.ndarray | None) -> Cells:
        """Some `cells` (k,) of a mesh, or pairs of them (k, 2), given the `unknowns` of all."""
        if sides is not None and sides.ndim == 2:
            plus, minus = (cls.of(mesh, unknowns, cells[:, k], sides[:, k]) for k in range(2))
            return replace(
                plus, unknowns=np.c_[plus.unknowns, minus.unknowns], other=replace(minus, unknowns=None)
            )
        numbers = np.arange(len(unknowns), dtype=np.int32)[cells]
        sides = np.zeros(len(numbers), np.int32) if sides is None else sides.astype(np.int32)
        return cls(numbers, unknowns[cells], Lazy(partial(_shape, mesh, cells)), sides)

    def chosen(self, mesh: Mesh, is_chosen: np.ndarray) -> Cells:
        """Some of them, without the geometry of the rest."""
        numbers, other = self.number[is_chosen], self.other and self.other.chosen(mesh, is_chosen)
        unknowns = None if self.unknowns is None else self.unknowns[is_chosen]
        return Cells(numbers, unknowns, Lazy(partial(_shape, mesh, numbers)), self.side[is_chosen], other)

    def moved(self, nodes: Numbers) -> Cells:
        """With the mesh's cells at these `nodes` (m, nodes, d). Straight cells take only the vertices."""
        own = nodes[self.number, : self.offsets.shape[1]]
        other = self.other and self.other.moved(nodes)
        return replace(self, shape=Lazy.of((own[:, 0], own - own[:, :1])), other=other)

    @property
    def origin(self) -> Any:
        """The first vertex, (d,)."""
        return self.shape.value[0]

    @property
    def offsets(self) -> Any:
        """The nodes (nodes, d) relative to the origin, so that float32 resolves small, distant cells."""
        return self.shape.value[1]

    @property
    def both(self) -> list[Cells]:
        """The cells on each side, or on the only one."""
        return [self, self.other] if self.other else [self]


def _shape(mesh: Mesh, cells: Any) -> tuple[np.ndarray, np.ndarray]:
    nodes = mesh.geometry_of(cells)
    origins = nodes[:, 0].copy()
    nodes -= origins[:, None]
    return origins, nodes


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Points:
    """Quadrature points, and the geometry there. Each array may have axes over the points in front.

    Attributes:
        x: (d,) the point.
        slopes: (width - 1, d) its derivatives in ξ, and the second ones if a form needs them.
        share: its weight in the reference cell's rule.
        facet: (d,) the reference facet's normal, as long as Nanson's formula needs, or None.
        is_sum: whether the rule is a plain sum of values.
        other: between two cells, the same points in the one on the minus side.
    """

    x: Any
    slopes: Any
    share: Any
    facet: Any
    is_sum: bool = field(metadata={"static": True})
    other: Points | None = None

    @property
    def both(self) -> list[Points]:
        """The points as each side sees them, or the only one."""
        return [self, self.other] if self.other else [self]

    def all_pushed(self, z: Z) -> list[jax.Array]:
        """Each field's z `pushed`. Between two cells, the second half of the fields are the other's."""
        return [self.both[len(self.both) * k // len(z)].pushed(own) for k, own in enumerate(z)]

    def all_pulled(self, flux: Z) -> list[jax.Array]:
        """The transpose of `all_pushed`, times the weights."""
        return [self.both[len(self.both) * k // len(flux)].pulled(own) for k, own in enumerate(flux)]

    @property
    def volume(self) -> jax.Array:
        """|det J|."""
        return jnp.abs(self._expansion[0])

    @cached_property
    def inverse(self) -> jax.Array:
        """∂ξ_j / ∂x_i at [i, j]."""
        determinant, cofactors = self._expansion
        return cofactors.mT / determinant[..., None, None]

    @cached_property
    def weight(self) -> jax.Array:
        """Its weight in the integral."""
        if self.is_sum:
            return self.share
        return self.share * self.volume * (1 if self.facet is None else self._stretch)

    @property
    def normal(self) -> jax.Array | None:
        return None if self.facet is None else self._conormal / self._stretch[..., None]

    def pushed(self, z: Numbers) -> jax.Array:
        """Values and their derivatives (..., width, columns), from those in ξ to those in x."""
        return _dot(self._push, z)

    def pulled(self, flux: Numbers) -> jax.Array:
        """The transpose of `pushed`, times the weights."""
        return self.weight[..., None, None] * _dot(self._push.mT, flux)

    @cached_property
    def _expansion(self) -> tuple[jax.Array, jax.Array]:
        return with_cofactors(self.slopes[..., : self.x.shape[-1], :])

    @cached_property
    def _conormal(self) -> jax.Array:
        return _dot(self.inverse, self.facet[..., None])[..., 0]

    @cached_property
    def _stretch(self) -> jax.Array:
        return jnp.sqrt((self._conormal**2).sum(axis=-1))

    @cached_property
    def _push(self) -> jax.Array:
        dim, inverse = self.x.shape[-1], self.inverse
        first = np.diag(np.eye(1 + dim)[0]) + _padded(inverse, (1, 0), (1, 0))  # a sum fuses, unlike a stack
        if self.slopes.shape[-2] == dim:
            return first
        square = (inverse[..., :, None, :, None] * inverse[..., None, :, None, :]).reshape(
            *inverse.shape[:-2], dim**2, -1
        )
        curvature = -_dot(square, _dot(self.slopes[..., dim:, :], inverse))
        rest = _padded(curvature, (1 + dim, 0), (1, dim**2)) + _padded(square, (1 + dim, 0), (1 + dim, 0))
        return _padded(first, (0, dim**2), (0, dim**2)) + rest


class Sided(NamedTuple):
    """A field's table and its number of components, and the side of each cell that it is taken on."""

    table: Numbers
    size: int
    sides: Numbers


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
        cls,
        shape: Element,
        fields: Sequence[tuple[Element, int]],
        degree: int,
        dim: int,
        has_hessians: bool,
        is_oriented: bool = False,
    ) -> Basis:
        """A rule of some `degree` on the cell or its facets, by their `dim`, or for -1 the vertices.

        `shape` is the mesh's element, and each field has an element and a number of components. If it
        `is_oriented`, its sides are the `oriented_facets`, on which two cells can agree.
        """
        # As copies, since JAX takes an array that one of its traces holds to have that trace's precision.
        return jax.tree.map(
            np.copy, cls._tabulated(shape, tuple(fields), degree, dim, has_hessians, is_oriented)
        )

    @classmethod
    @lru_cache(64)
    def _tabulated(
        cls,
        shape: Element,
        fields: Sequence[tuple[Element, int]],
        degree: int,
        dim: int,
        has_hessians: bool,
        is_oriented: bool,
    ) -> Basis:
        cell, normals = shape.cell, None
        if dim == cell.dim:
            xi, weights = quadrature.on_cell(cell, degree)
            xi = xi[None]
        elif dim == cell.dim - 1:
            facets = oriented_facets(cell) if is_oriented else cell.facets
            xi, weights = quadrature.on_facets(cell, degree, facets)
            normals = np.resize(cell.normals, (len(facets), cell.dim))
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
        """The points, and there the z in ξ of each state, which has a row for each cell."""
        points = [self._points(own) for own in cells.both]
        sided = self._sided([own.side for own in cells.both])

        def interpolated(state: Numbers) -> Z:
            ends = np.cumsum([table.shape[-1] * size for table, size, _ in sided])
            parts = zip(sided, jnp.split(state, ends[:-1], axis=1), strict=True)
            return [
                self._contracted("qwn,knc->kqwc", table, part.reshape(len(state), -1, size), sides)
                for (table, size, sides), part in parts
            ]

        paired = replace(points[0], other=points[1] if cells.other else None)
        return jax.tree.map(self._flattened, (paired, list(map(interpolated, states))))

    @kernel
    def tested(
        self, sides: Sequence[Numbers], flux: Z, tangent: Sequence[Z] | None
    ) -> tuple[jax.Array, jax.Array | None]:
        """The cells' residuals (k, local) and matrices (k, local, local).

        They come from a flux that is `pulled` back, and from its derivative in the z in ξ. `sides` are those
        of the cells, and between two cells those of the others too.
        """
        count, sided = len(sides[0]), self._sided(sides)

        def by_cell(x: Numbers) -> Numbers:
            return x[: count * len(self.weights)].reshape(count, -1, *x.shape[1:])

        def block(row: Sided, column: Sided, tangent: Numbers) -> jax.Array:
            """`tangent` is (k, q, width, components, width, components)."""
            tests = row.table
            trials = column.table if len(column.table) == 1 else _taken(column.table, column.sides)
            trials = trials[:, :, None, None, None]
            applied = reduce(
                add, (tangent[..., w, :, None] * trials[..., w, :] for w in range(tests.shape[2]))
            )
            entries = self._contracted("qwn,kqwcem->kncme", tests, applied, row.sides)
            return entries.reshape(count, -1, entries.shape[3] * entries.shape[4])

        flux, tangent = jax.tree.map(by_cell, (flux, tangent))
        residuals = [
            self._contracted("qwn,kqwc->knc", row.table, own, row.sides).reshape(count, -1)
            for row, own in zip(sided, flux, strict=True)
        ]
        if tangent is None:
            return jnp.hstack(residuals), None
        blocks = [
            [block(row, column, own) for column, own in zip(sided, slopes, strict=True)]
            for row, slopes in zip(sided, tangent, strict=True)
        ]
        return jnp.hstack(residuals), jnp.block(blocks)

    def _contracted(self, subscripts: str, table: Numbers, other: Numbers, sides: Numbers) -> jax.Array:
        """An einsum with the table of each cell's side. The cells' axis is k."""
        if len(table) == 1:
            return jnp.einsum(subscripts, table[0], other, precision="highest")
        return jnp.einsum("k" + subscripts, _taken(table, sides), other, precision="highest")

    def _sided(self, sides: Sequence[Numbers]) -> list[Sided]:
        return [Sided(*field, own) for own in sides for field in zip(self.tables, self.sizes, strict=True)]

    def _points(self, cells: Cells) -> Points:
        def at_each(rows: Numbers) -> jax.Array:
            return jax.lax.broadcast_in_dim(rows, (*shape.shape[:2], rows.shape[1]), (0, 2))

        shape = self._contracted("qwn,knc->kqwc", self.geometry, cells.offsets, cells.side)
        share = jnp.broadcast_to(self.weights, shape.shape[:2])
        facet = None if self.normals is None else at_each(_taken(self.normals, cells.side))
        is_sum = self.normals is None and len(self.xi) > 1
        return Points(at_each(cells.origin) + shape[:, :, 0], shape[:, :, 1:], share, facet, is_sum)

    def _flattened(self, x: jax.Array) -> jax.Array:
        rows = x.reshape(-1, *x.shape[2:])
        if self.length in (None, len(rows)):
            return rows
        return jax.lax.concatenate(
            [rows, jnp.broadcast_to(rows[:1], (self.length - len(rows), *x.shape[2:]))], 0
        )


def _taken(table: Numbers, sides: Numbers) -> jax.Array:
    return jnp.asarray(table).at[sides].get(mode="promise_in_bounds", wrap_negative_indices=False)


def _dot(a: Numbers, b: Numbers) -> jax.Array:
    """`a @ b` for tiny matrices. A short sum is written out, so that it fuses with its neighbours."""
    if a.shape[-1] > 4:
        return matmul(a, b)
    return reduce(add, (jnp.multiply(a[..., k : k + 1], b[..., k : k + 1, :]) for k in range(a.shape[-1])))


def _padded(matrices: jax.Array, rows: tuple[int, int], columns: tuple[int, int]) -> jax.Array:
    widths = [(0, 0, 0)] * (matrices.ndim - 2) + [(*rows, 0), (*columns, 0)]
    return jax.lax.pad(matrices, np.zeros((), matrices.dtype), widths)
