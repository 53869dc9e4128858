"""The maps x(ξ) from the reference cell to each cell of a mesh, and their inverses, in NumPy or JAX.

Points are columns here, (d, n) or (d,), so that all arithmetic runs along their long axis.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache, partial, reduce
from operator import add, mul

import jax
import jax.numpy as jnp
import numpy as np

from jaxprec.elements import Lagrange, ReferenceCell
from jaxprec.typing import PyTree

ITERATIONS = 32  # of Newton's method on the host, which is slow only at a corner of 180 degrees
TRACED_ITERATIONS = 4
CONVERGED = 1e-8  # the Newton step in ξ that leaves an error of about its square


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class CellMaps:
    """Each cell's map, as a polynomial about the reference cell's centre.

    Attributes:
        element: whose basis the polynomials span.
        origins: each cell's first node, (m, d). Measuring from it keeps the digits of a distant mesh.
        coefficients: of the `_monomials`, (m, nodes, d).
        inverses: dξ/dx at the centres, (m, d, d).
        slack: a bound on the height by which that affine inverse misplaces a point of the cell, (m,).
    """

    element: Lagrange = field(metadata={"static": True})
    origins: PyTree
    coefficients: PyTree
    inverses: PyTree
    slack: PyTree

    @classmethod
    def of(cls, element: Lagrange, geometry: PyTree) -> CellMaps:
        """For the cells with the nodes `geometry` (m, nodes, d)."""
        xp, cell = geometry.__array_namespace__(), element.cell
        exponents, from_nodes = _monomials(element)
        nodes = geometry.transpose(1, 2, 0)
        with jax.default_matmul_precision("highest"):
            coefficients = xp.tensordot(from_nodes.copy(), nodes - nodes[0], 1)
        tangents = coefficients[1 : 1 + cell.dim]
        inverses = xp.stack([_solved(tangents, unit) for unit in np.eye(cell.dim).tolist()], axis=1)
        slack = xp.zeros(len(geometry))
        for exponent, term in zip(exponents[1 + cell.dim :], coefficients[1 + cell.dim :], strict=True):
            largest = np.prod((1 - cell.centre) ** exponent)
            slack = slack + float(largest) * abs((inverses * term).sum(axis=1)).sum(axis=0)
        by_cell = (xp.asarray(xp.moveaxis(x, -1, 0)).copy() for x in (nodes[0], coefficients, inverses))
        return cls(element, *by_cell, slack)

    @property
    def is_affine(self) -> bool:
        """Whether the cells are straight simplices."""
        return self.coefficients.shape[1] == self.element.cell.dim + 1

    @property
    def centres(self) -> PyTree:
        """The image of the reference cell's centre in each cell, (m, d)."""
        return self.origins + self.coefficients[:, 0]

    def mapped(self, cells: PyTree, xi: PyTree) -> PyTree:
        """The points at the reference coordinates `xi` of `cells`."""
        return _columns(self.origins, cells) + _jet(self.element, _columns(self.coefficients, cells), xi)[0]

    def guess(self, cells: PyTree, x: PyTree) -> PyTree:
        """The reference coordinates of `x` by the affine inverse, which are exact in straight simplices."""
        offsets = x - _columns(self.origins, cells) - _columns(self.coefficients[:, 0], cells)
        changes = map(mul, _columns(self.inverses, cells).swapaxes(0, 1), offsets)
        return reduce(add, changes) + float(self.element.cell.centre[0])

    def traced(self, cells: jax.Array, x: jax.Array) -> jax.Array:
        """The reference coordinates of `x` in `cells`, differentiable to any order in `x` and in the maps."""
        guess = self.guess(cells, x)
        if self.is_affine:
            return guess
        offsets = x - _columns(self.origins, cells)
        xi = _root(self.element, _columns(self.coefficients, cells), offsets, jax.lax.stop_gradient(guess))
        return jnp.where(abs(xi - guess).max(axis=0) < 1, xi, guess)  # a cell's map can fold outside it

    def on_host(self, cells: np.ndarray, x: np.ndarray, reach: float) -> tuple[np.ndarray, np.ndarray]:
        """The reference coordinates (d, n) of `x` in `cells` (n,), and their least height above a facet.

        Below a height of -`reach`, both are rough.
        """
        cell = self.element.cell
        xi = self.guess(cells, x)
        depths = depth(cell, xi)
        if self.is_affine:
            return xi, depths
        slack = self.slack[cells]
        rows = np.flatnonzero((slack > 1e-13) & (depths + slack >= -reach))
        depths[rows] = np.minimum(depths[rows], -1)  # unless Newton's method finds the point
        coefficients = _columns(self.coefficients, cells[rows])
        offsets = x.take(rows, axis=1) - _columns(self.origins, cells[rows])
        trial = xi.take(rows, axis=1).clip(0, 1)
        for _ in range(ITERATIONS):
            with np.errstate(all="ignore"):
                step = _newton_step(self.element, coefficients, offsets, trial)
            step[~np.isfinite(step)] = 0  # exactly at a flat corner
            trial = (trial - step).clip(-1, 2)
            length, height = abs(step).max(axis=0), depth(cell, trial)
            is_done = (length < CONVERGED) | (height + 4 * length < -reach)
            done, rest = np.flatnonzero(is_done), np.flatnonzero(~is_done)
            xi[:, rows[done]] = trial.take(done, axis=1)
            depths[rows[done]] = height[done]
            if not len(rest):
                break
            rows, coefficients, offsets, trial = (
                array.take(rest, axis=-1) for array in (rows, coefficients, offsets, trial)
            )
        return xi, depths


def heights(cell: ReferenceCell, xi: PyTree) -> list[PyTree]:
    """`cell.heights` of points that are columns, as a list over the facets."""
    offsets = cell.heights(np.zeros(cell.dim)).tolist()
    return [
        reduce(
            add, (-slope * coordinate for slope, coordinate in zip(normal, xi, strict=True) if slope), offset
        )
        for normal, offset in zip(cell.normals.tolist(), offsets, strict=True)
    ]


def depth(cell: ReferenceCell, xi: PyTree) -> PyTree:
    """The least of the `heights`, which is negative outside the cell."""
    return reduce(xi.__array_namespace__().minimum, heights(cell, xi))


@cache
def _monomials(element: Lagrange) -> tuple[np.ndarray, np.ndarray]:
    """The exponents (nodes, d) of ξ − centre, by rising degree, and the matrix that fits nodal values."""
    exponents = np.rint(element.nodes * element.degree).astype(int)
    exponents = exponents[np.lexsort([*exponents.T, exponents.sum(axis=1)])]
    table = ((element.nodes - element.cell.centre)[:, None] ** exponents).prod(axis=2)
    return exponents, np.linalg.inv(table)


def _columns(table: PyTree, cells: PyTree) -> PyTree:
    """The rows of `table` for `cells`, with these along the last axis."""
    if isinstance(cells, np.ndarray):
        return np.moveaxis(
            table.take(cells, axis=0) if table.flags.contiguous else table[cells], 0, -1
        ).copy()
    return jnp.moveaxis(table[cells], 0, -1) if cells.ndim else table[cells]


def _jet(element: Lagrange, coefficients: PyTree, xi: PyTree) -> list[PyTree]:
    """The polynomials with these `coefficients` (nodes, d, ...) at `xi`, and their derivative in each ξⱼ."""
    exponents = _monomials(element)[0]
    eta = xi - float(element.cell.centre[0])

    @cache
    def monomial(exponent: tuple[int, ...]) -> PyTree:
        return reduce(mul, (eta[axis] for axis, power in enumerate(exponent) for _ in range(power)))

    def polynomial(powers: np.ndarray, factors: np.ndarray) -> PyTree:
        terms = []
        for k in np.flatnonzero(factors).tolist():
            weight = monomial(tuple(powers[k])) if powers[k].any() else 1
            terms.append(coefficients[k] * (weight if factors[k] == 1 else int(factors[k]) * weight))
        return reduce(add, terms)

    units = np.eye(element.cell.dim, dtype=int)
    slopes = [polynomial(exponents - unit, exponents @ unit) for unit in units]
    return [polynomial(exponents, np.ones(len(exponents))), *slopes]


def _newton_step(element: Lagrange, coefficients: PyTree, offsets: PyTree, xi: PyTree) -> PyTree:
    values, *tangents = _jet(element, coefficients, xi)
    return _solved(tangents, values - offsets)


def _solved(columns: Sequence[PyTree], b: PyTree) -> PyTree:
    """The solution (d, ...) of the systems with these `columns`, by Cramer's rule."""
    numerators = [determinant([*columns[:k], b, *columns[k + 1 :]]) for k in range(len(columns))]
    volume = determinant(columns)
    return volume.__array_namespace__().stack([numerator / volume for numerator in numerators])


def determinant(matrices: Sequence[PyTree]) -> PyTree:
    """The determinants of (d, d, ...), written out, since LAPACK is slow on many small matrices."""
    if len(matrices) == 3:
        (a, b, c), (d, e, f), (g, h, i) = matrices
        return a * (e * i - f * h) + b * (f * g - d * i) + c * (d * h - e * g)
    if len(matrices) == 2:
        (a, b), (c, d) = matrices
        return a * d - b * c
    return matrices[0][0]


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _root(element: Lagrange, coefficients: jax.Array, offsets: jax.Array, guess: jax.Array) -> jax.Array:
    """The ξ at which the polynomials equal `offsets`, by Newton's method."""

    def iterate(_: int, xi: jax.Array) -> jax.Array:
        return xi - _newton_step(element, coefficients, offsets, xi)

    return jax.lax.fori_loop(0, TRACED_ITERATIONS, iterate, guess)


@_root.defjvp
def _root_jvp(element: Lagrange, primals: PyTree, tangents: PyTree) -> tuple[jax.Array, jax.Array]:
    """By the implicit function theorem."""
    xi = _root(element, *primals)
    safe = jnp.where(abs(xi - primals[2]).max(axis=0) < 1, xi, primals[2])
    motion = _jet(element, tangents[0], safe)[0]
    return xi, _solved(_jet(element, primals[0], safe)[1:], tangents[1] - motion)
