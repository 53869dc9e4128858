"""The maps x(ξ) from the reference cell to each cell of a mesh, and their inverses, in NumPy or JAX.

Points are columns here, (d, n) or (d,), so that all arithmetic runs along their long axis.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial, reduce
from itertools import starmap
from operator import add, mul

import jax
import jax.numpy as jnp
import numpy as np

from jaxprec.elements import Lagrange
from jaxprec.typing import PyTree

ITERATIONS = 32  # of Newton's method, which is slow only near a corner of 180 degrees
TRACED_ITERATIONS = 4  # that every point takes in JAX, and that are enough unless a map nearly folds
FOLDING = 0.5  # of the Jacobian determinant at a cell's centre: with less at a node, the map folds nearby
CONVERGED = 1e-8  # the Newton step in ξ that leaves an error of about its square


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class CellMaps:
    """Each cell's map, as a polynomial about the reference cell's centre.

    Attributes:
        element: the mesh's element, whose basis spans the polynomials.
        origins: each cell's first node, (m, d). Measuring from it keeps the digits of a distant mesh.
        middles: the offset of each cell's centre from its origin, (m, d).
        coefficients: of the `_monomials` in that offset, (m, nodes, d).
        inverses: dξ/dx at the centres, (m, d, d).
        slack: a bound on the height by which that affine inverse misplaces a point of the cell, (m,).
        folds_nearby: whether a map is singular on or near its cell, so that `traced` needs safeguards.
    """

    element: Lagrange = field(metadata={"static": True})
    origins: PyTree
    middles: PyTree
    coefficients: PyTree
    inverses: PyTree
    slack: PyTree
    folds_nearby: bool = field(default=False, metadata={"static": True})

    @classmethod
    def of(cls, element: Lagrange, geometry: PyTree) -> CellMaps:
        """The maps of the cells with the nodes `geometry` (m, nodes, d)."""
        xp = geometry.__array_namespace__()
        cell = element.cell
        exponents, from_nodes = _monomials(element)
        nodes = geometry.transpose(1, 2, 0)
        with jax.default_matmul_precision("highest"):
            coefficients = xp.tensordot(from_nodes.copy(), nodes - nodes[0], 1)
        inverses = _inverted(coefficients[1 : 1 + cell.dim])
        slack = xp.zeros(len(geometry))
        for exponent, term in zip(exponents[1 + cell.dim :], coefficients[1 + cell.dim :], strict=True):
            largest = np.prod((1 - cell.centre) ** exponent)
            slack = slack + float(largest) * abs((inverses * term).sum(axis=1)).sum(axis=0)
        coefficients, inverses = (xp.moveaxis(x, -1, 0).copy() for x in (coefficients, inverses))
        return cls(element, geometry[:, 0].copy(), coefficients[:, 0].copy(), coefficients, inverses, slack)

    def examined(self) -> CellMaps:
        """The maps with `folds_nearby` found out, on the host."""
        if self.is_affine:
            return self
        coefficients = self.coefficients.transpose(1, 2, 0).copy()
        at_centres = determinant(coefficients[1 : 1 + self.element.cell.dim])
        at_nodes = (determinant(_jet(self.element, coefficients, xi)[1:]) for xi in self.element.nodes)
        return replace(self, folds_nearby=any((volumes / at_centres < FOLDING).any() for volumes in at_nodes))

    @property
    def is_affine(self) -> bool:
        """Whether the cells are straight simplices."""
        return self.coefficients.shape[1] == self.element.cell.dim + 1

    @property
    def centres(self) -> PyTree:
        """The image of the reference cell's centre in each cell, (m, d)."""
        return self.origins + self.middles

    def mapped(self, cells: PyTree, xi: PyTree) -> PyTree:
        """The points at the reference coordinates `xi` of `cells`."""
        return _columns(self.origins, cells) + _jet(self.element, _columns(self.coefficients, cells), xi)[0]

    def inverse_jacobians(self, cells: np.ndarray, xi: np.ndarray) -> np.ndarray:
        """dξᵢ/dxⱼ (d, d, ...) at the coordinates `xi` (d, ...) of `cells`, which broadcast together."""
        if self.is_affine:
            return _columns(self.inverses, cells)
        return _inverted(_jet(self.element, _columns(self.coefficients, cells), xi)[1:])

    def guess(self, cells: PyTree, x: PyTree) -> PyTree:
        """The reference coordinates of `x` by the affine inverse, which are exact in straight simplices."""
        offsets = x - _columns(self.origins, cells) - _columns(self.middles, cells)
        return _product(_columns(self.inverses, cells), offsets) + float(self.element.cell.centre[0])

    def traced(self, cells: jax.Array, x: jax.Array) -> jax.Array:
        """The reference coordinates of `x` in `cells`, differentiable to any order in `x` and in the maps."""
        guess = self.guess(cells, x)
        if self.is_affine:
            return guess
        coefficients = _columns(self.coefficients, cells)
        offsets = x - _columns(self.origins, cells)
        start = jax.lax.stop_gradient(guess)
        xi, is_root = _traced_newton(*jax.lax.stop_gradient((self, cells, offsets, guess)))
        is_close = abs(xi - start).max(axis=0) < 1  # a cell's map can fold outside it
        xi = _as_root(self.element, coefficients, offsets, jnp.where(is_close, xi, start))
        xi = jnp.where(is_close, xi, guess)
        if is_root is None:
            return xi
        # A point that has no root must not pass for one inside the cell.
        is_inside = self.element.cell.depth(xi) > -_tolerance(xi)
        return jnp.where(is_inside & ~(is_root & is_close), -1, xi)

    def on_host(self, cells: np.ndarray, x: np.ndarray, reach: float) -> np.ndarray:
        """The reference coordinates (d, n) of `x` in `cells` (n,), by Newton's method.

        They are only rough for a point that lies more than the height `reach` outside its cell.
        """
        cell = self.element.cell
        xi = self.guess(cells, x)
        if self.is_affine:
            return xi
        slack = self.slack[cells]
        rows = np.flatnonzero((slack > 1e-13) & (cell.depth(xi) + slack >= -reach - CONVERGED))
        coefficients = _columns(self.coefficients, cells[rows])
        offsets = x.take(rows, axis=1) - _columns(self.origins, cells[rows])
        trial = xi.take(rows, axis=1).clip(0, 1)
        for _ in range(ITERATIONS // 2):
            with np.errstate(all="ignore"):
                step = _newton_step(self.element, coefficients, offsets, trial)
            length = abs(step).max(axis=0)
            step[~np.isfinite(step)] = 0  # exactly at a flat corner, which is left to `_near_fold`
            trial = (trial - step).clip(-1, 2)
            is_done = (length < CONVERGED) | (cell.depth(trial) + 4 * length < -reach)
            done, rest = np.flatnonzero(is_done), np.flatnonzero(~is_done)
            xi[:, rows[done]] = trial.take(done, axis=1)
            if not len(rest):
                return xi
            rows, coefficients, offsets, trial = (
                array.take(rest, axis=-1) for array in (rows, coefficients, offsets, trial)
            )
        xi[:, rows] = self._near_fold(cells[rows], x.take(rows, axis=1), reach)
        return xi

    def _near_fold(self, cells: np.ndarray, x: np.ndarray, reach: float) -> np.ndarray:
        """`on_host` where a map is nearly singular, so that Newton's method is slow or there is no root."""
        guess = self.guess(cells, x)
        coefficients = _columns(self.coefficients, cells)
        inverses = _columns(self.inverses, cells)
        offsets = x - _columns(self.origins, cells)
        xi = guess
        with np.errstate(all="ignore"):
            for count in range(ITERATIONS):
                step = _guarded_step(self.element, coefficients, inverses, offsets, xi, count)
                xi = xi - step
        is_root = abs(step).max(axis=0) < CONVERGED
        # The guess of a point that has no root must not pass for a place inside the cell.
        is_inside = self.element.cell.depth(guess) > -reach - CONVERGED
        guess[:, is_inside & np.isfinite(reach)] = -1
        return np.where(is_root, xi, guess)


@cache
def _monomials(element: Lagrange) -> tuple[np.ndarray, np.ndarray]:
    """The exponents (nodes, d) of ξ − centre, by rising degree, and the matrix that fits nodal values."""
    exponents = np.rint(element.nodes * element.degree).astype(int)
    exponents = exponents[np.lexsort([*exponents.T, exponents.sum(axis=1)])]
    table = ((element.nodes - element.cell.centre)[:, None] ** exponents).prod(axis=2)
    return exponents, np.linalg.inv(table)


def _columns(table: PyTree, cells: PyTree) -> PyTree:
    """The rows of `table` for `cells`, transposed so that the cells run along the last axis."""
    rows = table.take(cells, axis=0, mode="clip")
    return rows.transpose(*range(cells.ndim, rows.ndim), *range(cells.ndim)).copy()


def _jet(element: Lagrange, coefficients: PyTree, xi: PyTree) -> list[PyTree]:
    """The polynomials with these `coefficients` (nodes, d, ...) at `xi`, and their derivative in each ξⱼ."""
    eta = xi - float(element.cell.centre[0])

    @cache
    def monomial(axes: tuple[int, ...]) -> PyTree:
        return eta[axes[0]] if len(axes) == 1 else monomial(axes[1:]) * eta[axes[0]]

    def term(k: int, factor: int, axes: tuple[int, ...]) -> PyTree:
        if not axes:
            return coefficients[k]
        return coefficients[k] * (monomial(axes) if factor == 1 else factor * monomial(axes))

    return [reduce(add, starmap(term, terms)) for terms in _terms(element)]


@cache
def _terms(element: Lagrange) -> list[list[tuple[int, int, tuple[int, ...]]]]:
    """For the value and each derivative, each term's number, its factor, and its monomial's axes."""
    exponents = _monomials(element)[0]
    axes = np.arange(element.cell.dim)

    def terms(powers: np.ndarray, factors: np.ndarray) -> list[tuple[int, int, tuple[int, ...]]]:
        nonzero = np.flatnonzero(factors).tolist()
        return [(k, int(factors[k]), tuple(axes.repeat(powers[k]).tolist())) for k in nonzero]

    derivatives = [terms(exponents - (axes == axis), exponents[:, axis]) for axis in axes]
    return [terms(exponents, np.ones(len(exponents))), *derivatives]


def _traced_newton(
    maps: CellMaps, cells: jax.Array, offsets: jax.Array, guess: jax.Array
) -> tuple[jax.Array, jax.Array | None]:
    """Newton's iterate for `offsets` from the cells' origins, and with safeguards whether it is a root."""
    coefficients = _columns(maps.coefficients, cells)

    def iterate(count: int, state: PyTree) -> PyTree:
        _, xi = state
        return xi, xi - _newton_step(maps.element, coefficients, offsets, xi)

    previous, xi = jax.lax.fori_loop(0, TRACED_ITERATIONS, iterate, (guess, guess))
    if not maps.folds_nearby:
        return xi, None
    tolerance = _tolerance(guess)
    inverses = _columns(maps.inverses, cells)
    may_be_inside = maps.element.cell.depth(guess) + _columns(maps.slack, cells) >= -tolerance

    def is_slow(state: PyTree) -> jax.Array:
        count, previous, xi = state
        return (count < ITERATIONS) & (may_be_inside & (abs(xi - previous) > tolerance)).any()

    def iterate_guarded(state: PyTree) -> PyTree:
        count, _, xi = state
        return count + 1, xi, xi - _guarded_step(maps.element, coefficients, inverses, offsets, xi, count)

    state = jnp.int32(TRACED_ITERATIONS), previous, xi
    _, previous, xi = jax.lax.while_loop(is_slow, iterate_guarded, state)
    # Rounding keeps the steps in a thin cell above the tolerance. Those with no root are far longer.
    return xi, abs(xi - previous).max(axis=0) <= tolerance**0.5


def _newton_step(element: Lagrange, coefficients: PyTree, offsets: PyTree, xi: PyTree) -> PyTree:
    values, *tangents = _jet(element, coefficients, xi)
    return _solved(tangents, values - offsets)


def _guarded_step(
    element: Lagrange, coefficients: PyTree, inverses: PyTree, offsets: PyTree, xi: PyTree, count: PyTree
) -> PyTree:
    """Newton's step number `count` from `xi`, which is zero where the residual is put down to rounding.

    At a flat corner the root is double, and rounding keeps the steps from vanishing, or leaves no root at
    all. So the last iterations accept ever larger residuals, up to the square root of the precision.
    """
    xp = xi.__array_namespace__()
    tolerance = _tolerance(xi)
    accepted = xp.maximum(tolerance**2, tolerance * 4.0 ** (count - ITERATIONS))
    values, *tangents = _jet(element, coefficients, xi)
    misses = values - offsets
    residual = reduce(xp.maximum, abs(_product(inverses, misses)))
    return xp.where(residual <= accepted, 0, _solved(tangents, misses))


def _tolerance(xi: PyTree) -> float:
    """The square root of the precision: a Newton step of that length leaves only rounding."""
    return float(np.finfo(xi.dtype).eps) ** 0.5


def _product(matrices: PyTree, vectors: PyTree) -> PyTree:
    """The products (d, ...) of `matrices` (d, d, ...) and `vectors` (d, ...)."""
    return reduce(add, map(mul, matrices.swapaxes(0, 1), vectors))


def _inverted(columns: Sequence[PyTree]) -> PyTree:
    """The inverses (d, d, ...) of the matrices with these `columns`."""
    solutions = [_solved(columns, unit) for unit in np.eye(len(columns)).tolist()]
    return solutions[0].__array_namespace__().stack(solutions, axis=1)


def _solved(columns: Sequence[PyTree], b: PyTree) -> PyTree:
    """The solution (d, ...) of the systems with these `columns`, by Cramer's rule."""
    numerators = [determinant([*columns[:k], b, *columns[k + 1 :]]) for k in range(len(columns))]
    volume = determinant(columns)
    return volume.__array_namespace__().stack([numerator / volume for numerator in numerators])


def determinant(matrices: PyTree) -> PyTree:
    """The determinants of (d, d, ...), written out, since LAPACK is slow on many small matrices."""
    if len(matrices) == 3:
        (a, b, c), (d, e, f), (g, h, i) = matrices
        return a * (e * i - f * h) + b * (f * g - d * i) + c * (d * h - e * g)
    if len(matrices) == 2:
        (a, b), (c, d) = matrices
        return a * d - b * c
    return matrices[0][0]


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _as_root(element: Lagrange, coefficients: jax.Array, offsets: jax.Array, xi: jax.Array) -> jax.Array:
    """`xi`, with the derivatives of the ξ at which the polynomials equal `offsets`."""
    return xi


@_as_root.defjvp
def _root_jvp(element: Lagrange, primals: PyTree, tangents: PyTree) -> tuple[jax.Array, jax.Array]:
    """The root and its derivative, by the implicit function theorem."""
    coefficients, _, _ = primals
    coefficients_dot, offsets_dot, _ = tangents
    xi = _as_root(element, *primals)
    motion = _jet(element, coefficients_dot, xi)[0]
    return xi, _solved(_jet(element, coefficients, xi)[1:], offsets_dot - motion)
