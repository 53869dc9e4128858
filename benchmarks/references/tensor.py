"""Elements of any degree on rectangles, as Kronecker products of two axes."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.interpolate import BarycentricInterpolator
from scipy.special import eval_legendre, roots_jacobi

Rule = tuple[np.ndarray, np.ndarray]
"""The abscissae and weights of a quadrature on [-1, 1]."""


def lobatto(degree: int) -> Rule:
    """The Gauss-Lobatto rule with degree + 1 abscissae, for a degree of at least 2."""
    abscissae = np.r_[-1, roots_jacobi(degree - 1, 1, 1)[0], 1]
    return abscissae, 2 / (degree * (degree + 1) * eval_legendre(degree, abscissae) ** 2)


@dataclass(frozen=True)
class Axis:
    """Continuous piecewise polynomials between `breaks`, by their values at the Lobatto abscissae."""

    breaks: np.ndarray
    degree: int

    @cached_property
    def nodes(self) -> np.ndarray:
        abscissae, _ = self.quadrature(lobatto(self.degree))
        return np.r_[abscissae.reshape(-1, self.degree + 1)[:, :-1].ravel(), self.breaks[-1]]

    def quadrature(self, rule: Rule) -> tuple[np.ndarray, np.ndarray]:
        """The abscissae and weights of a rule repeated in every interval."""
        half = np.diff(self.breaks)[:, None] / 2
        return (self.breaks[:-1, None] + half * (rule[0] + 1)).ravel(), (half * rule[1]).ravel()

    def tabulate(self, rule: Rule) -> tuple[sparse.csr_array, sparse.csr_array]:
        """The basis and its derivative at the abscissae of `quadrature`, as (abscissae, nodes)."""
        intervals, xi = (a.ravel() for a in np.meshgrid(range(len(self.breaks) - 1), rule[0], indexing="ij"))
        stretch = 2 / np.diff(self.breaks)[intervals, None]
        gradients = stretch * self._shapes.derivative(xi)
        return self._scatter(intervals, self._shapes(xi)), self._scatter(intervals, gradients)

    def at(self, x: np.ndarray) -> sparse.csr_array:
        """The basis at `x` (n,), as (n, nodes)."""
        intervals = np.searchsorted(self.breaks[1:-1], x)
        xi = 2 * (x - self.breaks[intervals]) / np.diff(self.breaks)[intervals] - 1
        return self._scatter(intervals, self._shapes(xi))

    @cached_property
    def _shapes(self) -> BarycentricInterpolator:
        return BarycentricInterpolator(lobatto(self.degree)[0], np.eye(self.degree + 1), rng=0)

    def _scatter(self, intervals: np.ndarray, local: np.ndarray) -> sparse.csr_array:
        rows, columns = np.nonzero(local)
        abscissae = rows, intervals[rows] * self.degree + columns
        return sparse.csr_array((local[rows, columns], abscissae), (len(local), len(self.nodes)))


def product(along_x: sparse.sparray, along_y: sparse.sparray) -> sparse.csr_array:
    """The basis on the grid of all pairs of abscissae, with y varying fastest."""
    return sparse.kron(along_x, along_y, format="csr")


def probes(along_x: sparse.csr_array, along_y: sparse.csr_array) -> sparse.csr_array:
    """The basis at scattered points, from those of the axes at their two coordinates."""
    return sparse.vstack([product(along_x[[i]], along_y[[i]]) for i in range(along_x.shape[0])], format="csr")
