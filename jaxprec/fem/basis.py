"""Elements at their quadrature points. Nothing here knows a form, so it is compiled once for an element."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial, reduce, wraps
from operator import add
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxprec.elements import Element, quadrature
from jaxprec.elements.cell import oriented_facets
from jaxprec.elements.lagrange import hessians
from jaxprec.fem.cells import Cells
from jaxprec.fem.integrand import Z
from jaxprec.fem.points import Points
from jaxprec.kernels import array_module, is_tracing, kernel, on_host
from jaxprec.typing import Numbers, PyTree

T = TypeVar("T")


def _kernel_or_numpy(method: Callable[..., T]) -> Callable[..., T]:
    """A method of `Basis` as a `kernel`, unless the basis `uses_numpy`."""
    compiled = kernel(method)

    @wraps(method)
    def call(basis: Basis, *arguments: PyTree) -> T:
        if not basis.uses_numpy:
            return compiled(basis, *arguments)
        with np.errstate(all="ignore"):  # the caller reports what is not finite
            return method(*on_host((basis, *arguments)))

    return call


class FieldTable(NamedTuple):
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
        uses_numpy: whether to run in NumPy, which takes twice a kernel's time but compiles nothing.
    """

    xi: Numbers
    weights: Numbers
    normals: Numbers | None
    geometry: Numbers
    tables: Sequence[Numbers]
    sizes: tuple[int, ...] = field(metadata={"static": True})
    length: int | None = field(default=None, metadata={"static": True})
    uses_numpy: bool = field(default=False, metadata={"static": True})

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
        """The tables at the points of a quadrature rule.

        Args:
            shape: the mesh's element.
            fields: each field's element and number of components.
            degree: that the rule is exact for.
            dim: of what the rule is on: the cell, its facets, or for -1 its vertices.
            has_hessians: whether to tabulate second derivatives.
            is_oriented: whether the sides are the `oriented_facets`, on whose points two cells can agree.
        """
        cached = cls._tabulated(shape, tuple(fields), degree, dim, has_hessians, is_oriented)
        # As copies, since JAX takes an array that one of its traces holds to have that trace's precision.
        return jax.tree.map(np.copy, cached)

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
        cell = shape.cell
        normals = None
        if dim == cell.dim:
            xi, weights = quadrature.on_cell(cell, degree)
            xi = xi[None]
        elif dim == cell.dim - 1:
            facets = oriented_facets(cell) if is_oriented else cell.facets
            xi, weights = quadrature.on_facets(cell, degree, facets)
            normals = np.resize(cell.normals, (len(facets), cell.dim))
        else:
            xi = cell.vertices[:, None]
            weights = np.ones(1)

        def table(element: Element) -> np.ndarray:
            values, gradients = element.tabulate(xi)
            second = [hessians(element, xi).reshape(*values.shape, -1)] if has_hessians else []
            return np.concatenate([values[..., None], gradients, *second], axis=-1).swapaxes(-1, -2).copy()

        tables = [table(element) for element, _ in fields]
        return cls(xi, weights, normals, table(shape), tables, tuple(size for _, size in fields))

    @_kernel_or_numpy
    def sampled(self, cells: Cells, states: Sequence[Numbers]) -> tuple[Points, list[Z]]:
        """The cells' quadrature points, and there the z in ξ of each state, which is (k, local)."""
        points = self._points(cells)
        if cells.minus:
            points = replace(points, minus=self._points(cells.minus))
        fields = self._field_tables([adjacent.side for adjacent in cells.both])
        ends = np.cumsum([table.shape[-1] * size for table, size, _ in fields])

        def interpolated(state: Numbers) -> Z:
            by_field = array_module().split(state, ends[:-1], axis=1)
            return [
                _contracted("qwn,knc->kqwc", table, nodal.reshape(len(state), -1, size), sides)
                for (table, size, sides), nodal in zip(fields, by_field, strict=True)
            ]

        return jax.tree.map(self._flattened, (points, list(map(interpolated, states))))

    @_kernel_or_numpy
    def tested(
        self, sides: Sequence[Numbers], flux: Z, tangent: Sequence[Z] | None
    ) -> tuple[jax.Array, jax.Array | None]:
        """The cells' residuals (k, local) and matrices (k, local, local).

        Args:
            sides: those of the cells, and in a term between cells then those of the minus cells.
            flux: each field's, pulled back to ξ.
            tangent: the derivative of each field's flux in each field's z, in ξ. None for no matrices.
        """
        xp = array_module()
        count = len(sides[0])
        fields = self._field_tables(sides)

        def by_cell(x: Numbers) -> Numbers:
            return x[: count * len(self.weights)].reshape(count, -1, *x.shape[1:])

        flux, tangent = jax.tree.map(by_cell, (flux, tangent))
        residuals = [
            _contracted("qwn,kqwc->knc", test.table, field_flux, test.sides).reshape(count, -1)
            for test, field_flux in zip(fields, flux, strict=True)
        ]
        if tangent is None:
            return xp.hstack(residuals), None
        blocks = []
        for test, row in zip(fields, tangent, strict=True):
            blocks.append([_matrix_block(test, trial, part) for trial, part in zip(fields, row, strict=True)])
        return xp.hstack(residuals), xp.block(blocks)

    def _field_tables(self, sides: Sequence[Numbers]) -> list[FieldTable]:
        """Each field's table. In a term between cells they all come again, for the minus side."""
        fields = list(zip(self.tables, self.sizes, strict=True))
        return [FieldTable(table, size, cell_sides) for cell_sides in sides for table, size in fields]

    def _points(self, cells: Cells) -> Points:
        """The points, with axes (k, q) in front."""
        xp = array_module()
        geometry = _contracted("qwn,knc->kqwc", self.geometry, cells.offsets, cells.side)

        def at_each_point(rows: Numbers) -> jax.Array:
            return xp.broadcast_to(rows[:, None], (*geometry.shape[:2], rows.shape[1]))

        weights = xp.broadcast_to(self.weights, geometry.shape[:2])
        normals = None if self.normals is None else at_each_point(_of_sides(self.normals, cells.side))
        is_at_vertices = self.normals is None and len(self.xi) > 1
        x = at_each_point(cells.origin) + geometry[:, :, 0]
        return Points(x, geometry[:, :, 1:], weights, normals, is_sum=is_at_vertices)

    def _flattened(self, x: jax.Array) -> jax.Array:
        """The axes (k, q) as one, which is padded to `length` with copies of its first row."""
        rows = x.reshape(-1, *x.shape[2:])
        if self.length in (None, len(rows)):
            return rows
        xp = array_module()
        padding = xp.broadcast_to(rows[:1], (self.length - len(rows), *x.shape[2:]))
        return xp.concatenate([rows, padding])


def _matrix_block(test: FieldTable, trial: FieldTable, tangent: Numbers) -> jax.Array:
    """Two fields' block of the element matrices, from a `tangent` (k, q, width, size, width, size)."""
    trials = trial.table if len(trial.table) == 1 else _of_sides(trial.table, trial.sides)
    trials = trials[:, :, None, None, None]
    width = test.table.shape[2]
    applied = reduce(add, (tangent[..., w, :, None] * trials[..., w, :] for w in range(width)))
    entries = _contracted("qwn,kqwcem->kncme", test.table, applied, test.sides)
    return entries.reshape(len(entries), -1, entries.shape[3] * entries.shape[4])


def _contracted(subscripts: str, table: Numbers, operand: Numbers, sides: Numbers) -> jax.Array:
    """An einsum with the table of each cell's side.

    The axes are k for cells, q for points, w for z's rows, n and m for nodes, and c and e for components.
    """
    einsum = partial(jnp.einsum, precision="highest") if is_tracing() else partial(np.einsum, optimize=True)
    if len(table) == 1:
        return einsum(subscripts, table[0], operand)
    return einsum("k" + subscripts, _of_sides(table, sides), operand)


def _of_sides(table: Numbers, sides: Numbers) -> Numbers:
    """`table[sides]`, with no code for indices out of range."""
    if not is_tracing():
        return table[sides]
    return jnp.asarray(table).at[sides].get(mode="promise_in_bounds", wrap_negative_indices=False)
