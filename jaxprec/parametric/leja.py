"""Adaptive sparse interpolation at Leja points (Chkifa, Cohen and Schwab), of vectors on [-1, 1]^p."""

from __future__ import annotations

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
    """

    def __init__(self, deviations: np.ndarray) -> None:
        # Each starts off the centre and apart from the others, so that no symmetry hides a parameter.
        firsts = (0.1 + 0.3 * (0.618 * np.arange(len(deviations)) % 1)) * deviations.clip(max=1)
        self._knots = np.array(list(map(_sequence, firsts, deviations)))
        self._degrees = np.zeros((0, len(deviations)), int)
        self.surpluses: dict[Index, np.ndarray] = {}
        self.frontier: dict[Index, float] = {}  # the sizes of the terms that have not been built on

    @property
    def origin(self) -> Index:
        return (0,) * len(self._knots)

    def node(self, index: Index) -> np.ndarray:
        return self._knots[range(len(index)), index]

    def __call__(self, x: np.ndarray) -> np.ndarray:
        total = np.zeros(self.surpluses[self.origin].shape)
        for weight, surplus in zip(self._basis(x), self.surpluses.values(), strict=True):
            daxpy(surplus.ravel(), total.ravel(), a=weight)
        return total

    def add(self, index: Index, surplus: np.ndarray, size: float) -> None:
        self.surpluses[index] = surplus
        self.frontier[index] = size
        self._degrees = np.vstack([self._degrees, index])

    def successors(self, goal: float) -> Iterator[Index]:
        """The terms to `add`, each next to the largest so far, until the frontier is smaller than `goal`."""
        while np.linalg.norm(list(self.frontier.values())) > goal:
            largest = max(self.frontier, key=self.frontier.__getitem__)
            del self.frontier[largest]
            for index in _neighbours(largest, 1):
                is_ready = all(k in self.surpluses and k not in self.frontier for k in _neighbours(index, -1))
                if is_ready and index not in self.surpluses:
                    yield index

    def in_chebyshev(self) -> Polynomial:
        """The polynomial so far, in the Chebyshev basis."""
        degrees = self._degrees
        nodes = np.array(list(map(self.node, self.surpluses)))
        change = np.linalg.solve(chebyshev.features(nodes.T, degrees).T, list(map(self._basis, nodes)))
        return Polynomial(degrees, np.tensordot(change, np.array(list(self.surpluses.values())), 1))

    def _basis(self, x: np.ndarray) -> np.ndarray:
        """Newton's polynomials, each 1 at its own node."""
        knots = self._knots
        is_earlier = np.tri(HIGHEST + 1, k=-1, dtype=bool)
        gaps = np.where(is_earlier, knots[:, :, None] - knots[:, None], 1)
        table = np.where(is_earlier, (x[:, None] - knots)[:, None] / gaps, 1).prod(axis=-1)
        return table[range(len(x)), self._degrees].prod(axis=1)


def _sequence(first: float, deviation: float) -> np.ndarray:
    """Leja points from `first` on: each has the largest weighted product of distances from those before."""
    candidates = np.cos(np.linspace(0, np.pi, 2000))
    points = [first]
    weights = np.exp(-((candidates / deviation) ** 2) / 4)
    while len(points) <= HIGHEST:
        points.append(candidates[(weights * abs(candidates[:, None] - points).prod(axis=1)).argmax()])
    return np.array(points)


def _neighbours(index: Index, step: int) -> Iterator[Index]:
    """The indices that differ from `index` by `step` in one parameter."""
    for k, degree in enumerate(index):
        if 0 <= degree + step <= HIGHEST:
            yield (*index[:k], degree + step, *index[k + 1 :])
