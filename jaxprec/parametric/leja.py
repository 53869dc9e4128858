"""Adaptive sparse interpolation at Leja points (Chkifa, Cohen and Schwab), of vectors on [-1, 1]^p."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from scipy.linalg.blas import daxpy

from jaxprec.elements import chebyshev
from jaxprec.typing import Numbers

Index = tuple[int, ...]

HIGHEST = 48  # the highest degree in one parameter


@dataclass(frozen=True, eq=False)
class Polynomial:
    """The sum of products of Chebyshev polynomials, with `degrees` (M, p), times `coefficients` (M, ...)."""

    degrees: np.ndarray
    coefficients: np.ndarray

    def __call__(self, x: Numbers) -> Numbers:
        """The polynomial at one point (p,), in NumPy or JAX."""
        features = chebyshev.features(x, self.degrees)
        if isinstance(features, np.ndarray):
            return np.tensordot(features, self.coefficients, 1)
        # A copy, since JAX remembers the precision in which it has traced an array.
        return jnp.tensordot(features, self.coefficients.copy(), 1, precision="highest")


class Leja:
    """A polynomial that grows one term at a time. Each term is the surplus at its node over those before.

    A parameter with a finite deviation is taken as normal, and has weighted points (Narayan and Jakeman).
    A later surplus may have more rows than an earlier one, which counts as padded with zeros.
    """

    def __init__(self, deviations: np.ndarray) -> None:
        # Each starts off the centre and apart from the others, so that no symmetry hides a parameter.
        firsts = (0.1 + 0.3 * (0.618 * np.arange(len(deviations)) % 1)) * deviations.clip(max=1)
        self._knots = np.array(list(map(_sequence, firsts, deviations)))
        gaps = self._knots[:, :, None] - self._knots[:, None]
        self._at_own_knots = gaps.prod(axis=-1, where=np.tri(HIGHEST + 1, k=-1, dtype=bool))
        self._degrees = np.zeros((0, len(deviations)), int)
        self.surpluses: dict[Index, np.ndarray] = {}
        self.frontier: dict[Index, float] = {}  # the sizes of the terms that have not been built on

    @property
    def origin(self) -> Index:
        return (0,) * len(self._knots)

    def node(self, index: Index) -> np.ndarray:
        return self._knots[range(len(index)), index]

    def __call__(self, x: np.ndarray) -> np.ndarray:
        total = np.zeros(self._shape)
        flat = total.ravel()
        for weight, surplus in zip(self._basis(x).tolist(), self.surpluses.values(), strict=True):
            daxpy(surplus.ravel(), flat, surplus.size, weight)
        return total

    def surplus(self, index: Index, value: np.ndarray) -> np.ndarray:
        """By how much a `value` exceeds the polynomial at its node."""
        surplus = value.copy()
        if self.surpluses:
            so_far = self(self.node(index))
            surplus[: len(so_far)] -= so_far
        return surplus

    def add(self, index: Index, surplus: np.ndarray, size: float) -> None:
        self.surpluses[index] = surplus
        self.frontier[index] = size
        self._degrees = np.vstack([self._degrees, index])

    def successors(self, goal: float) -> Iterator[Index]:
        """The terms to `add`, each next to the largest so far, until the frontier is smaller than `goal`."""
        while self.frontier and math.hypot(*self.frontier.values()) >= goal:
            largest = max(self.frontier, key=self.frontier.__getitem__)
            del self.frontier[largest]
            for index in neighbours(largest, 1):
                is_ready = all(k in self.surpluses and k not in self.frontier for k in neighbours(index, -1))
                if is_ready and index not in self.surpluses:
                    yield index

    def in_chebyshev(self) -> Polynomial:
        """The polynomial so far, in the Chebyshev basis."""
        degrees = self._degrees
        nodes = np.array(list(map(self.node, self.surpluses)))
        change = np.linalg.solve(chebyshev.features(nodes.T, degrees).T, list(map(self._basis, nodes)))
        surpluses = np.zeros((len(degrees), *self._shape))
        for padded, surplus in zip(surpluses, self.surpluses.values(), strict=True):
            padded[: len(surplus)] = surplus
        return Polynomial(degrees, np.tensordot(change, surpluses, 1))

    @property
    def _shape(self) -> tuple[int, ...]:
        """The shape of the polynomial's values, which is that of the last surplus."""
        return next(reversed(self.surpluses.values())).shape

    def _basis(self, x: np.ndarray) -> np.ndarray:
        """Newton's polynomials, each 1 at its own node."""
        knots = self._knots
        table = np.ones(knots.shape)
        table[:, 1:] = np.cumprod(x[:, None] - knots[:, :-1], axis=1)
        table /= self._at_own_knots
        return table[range(len(x)), self._degrees].prod(axis=1)


def _sequence(first: float, deviation: float) -> np.ndarray:
    """Leja points from `first` on: each has the largest weighted product of distances from those before."""
    candidates = np.cos(np.linspace(0, np.pi, 2000))
    points = [first]
    products = np.exp(-((candidates / deviation) ** 2) / 4)
    while len(points) <= HIGHEST:
        products *= abs(candidates - points[-1])
        points.append(candidates[products.argmax()])
    return np.array(points)


def neighbours(index: Index, step: int) -> Iterator[Index]:
    """The indices that differ from `index` by `step` in one parameter."""
    for k, degree in enumerate(index):
        if 0 <= degree + step <= HIGHEST:
            yield (*index[:k], degree + step, *index[k + 1 :])
