"""A cell's map as a polynomial, and the steps of Newton's method that invert it, in NumPy or JAX.

Points are columns here, (d, n) or (d,), so that all arithmetic runs along their long axis.
"""

from collections.abc import Sequence
from functools import cache, reduce
from itertools import starmap
from operator import add, mul
from typing import Any

import numpy as np

from jaxprec.elements import Lagrange

ITERATIONS = 32  # of Newton's method, which is slow only near a corner of 180 degrees


@cache
def monomials(element: Lagrange) -> tuple[np.ndarray, np.ndarray]:
    """The exponents (nodes, d) of ξ − centre, by rising degree, and the matrix that fits nodal values."""
    exponents = np.rint(element.nodes * element.degree).astype(int)
    exponents = exponents[np.lexsort([*exponents.T, exponents.sum(axis=1)])]
    table = ((element.nodes - element.cell.centre)[:, None] ** exponents).prod(axis=2)
    return exponents, np.linalg.inv(table)


def gathered(table: Any, cells: Any) -> Any:
    """The rows of `table` for `cells`, transposed so that the cells run along the last axis."""
    rows = table.take(cells, axis=0, mode="clip")
    return rows.transpose(*range(cells.ndim, rows.ndim), *range(cells.ndim)).copy()


def jet(element: Lagrange, coefficients: Any, xi: Any) -> list[Any]:
    """The polynomials with these `coefficients` (nodes, d, ...) at `xi`, and their derivative in each ξⱼ."""
    eta = xi - float(element.cell.centre[0])

    @cache
    def monomial(axes: tuple[int, ...]) -> Any:
        return eta[axes[0]] if len(axes) == 1 else monomial(axes[1:]) * eta[axes[0]]

    def term(k: int, factor: int, axes: tuple[int, ...]) -> Any:
        if not axes:
            return coefficients[k]
        return coefficients[k] * (monomial(axes) if factor == 1 else factor * monomial(axes))

    return [reduce(add, starmap(term, terms)) for terms in _terms(element)]


@cache
def _terms(element: Lagrange) -> list[list[tuple[int, int, tuple[int, ...]]]]:
    """For the value and each derivative, each term's number, its factor, and its monomial's axes."""
    exponents = monomials(element)[0]
    axes = np.arange(element.cell.dim)

    def terms(powers: np.ndarray, factors: np.ndarray) -> list[tuple[int, int, tuple[int, ...]]]:
        nonzero = np.flatnonzero(factors).tolist()
        return [(k, int(factors[k]), tuple(axes.repeat(powers[k]).tolist())) for k in nonzero]

    derivatives = [terms(exponents - (axes == axis), exponents[:, axis]) for axis in axes]
    return [terms(exponents, np.ones(len(exponents))), *derivatives]


def newton_step(element: Lagrange, coefficients: Any, offsets: Any, xi: Any) -> Any:
    values, *tangents = jet(element, coefficients, xi)
    return solved(tangents, values - offsets)


def guarded_step(
    element: Lagrange, coefficients: Any, inverses: Any, offsets: Any, xi: Any, count: Any
) -> Any:
    """Newton's step number `count` from `xi`, which is zero where the residual is put down to rounding.

    At a flat corner the root is double, and rounding keeps the steps from vanishing, or leaves no root at
    all. So the last iterations accept ever larger residuals, up to the square root of the precision.
    """
    xp = xi.__array_namespace__()
    tolerance = least_step(xi)
    accepted = xp.maximum(tolerance**2, tolerance * 4.0 ** (count - ITERATIONS))
    values, *tangents = jet(element, coefficients, xi)
    misses = values - offsets
    residual = reduce(xp.maximum, abs(product(inverses, misses)))
    return xp.where(residual <= accepted, 0, solved(tangents, misses))


def least_step(xi: Any) -> float:
    """The square root of the precision: a Newton step of that length leaves only rounding."""
    return float(np.finfo(xi.dtype).eps) ** 0.5


def product(matrices: Any, vectors: Any) -> Any:
    """The products (d, ...) of `matrices` (d, d, ...) and `vectors` (d, ...)."""
    return reduce(add, map(mul, matrices.swapaxes(0, 1), vectors))


def inverted(columns: Sequence[Any]) -> Any:
    """The inverses (d, d, ...) of the matrices with these `columns`."""
    solutions = [solved(columns, unit) for unit in np.eye(len(columns)).tolist()]
    return solutions[0].__array_namespace__().stack(solutions, axis=1)


def solved(columns: Sequence[Any], b: Any) -> Any:
    """The solution (d, ...) of the systems with these `columns`, by Cramer's rule."""
    numerators = [determinant([*columns[:k], b, *columns[k + 1 :]]) for k in range(len(columns))]
    volume = determinant(columns)
    return volume.__array_namespace__().stack([numerator / volume for numerator in numerators])


def determinant(matrices: Any) -> Any:
    """The determinants of (d, d, ...), written out, since LAPACK is slow on many small matrices."""
    if len(matrices) == 3:
        (a, b, c), (d, e, f), (g, h, i) = matrices
        return a * (e * i - f * h) + b * (f * g - d * i) + c * (d * h - e * g)
    if len(matrices) == 2:
        (a, b), (c, d) = matrices
        return a * d - b * c
    return matrices[0][0]
