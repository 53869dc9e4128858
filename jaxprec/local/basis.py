"""The features of a patch, and the least-squares fit with them."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np
import scipy.sparse as sp
from scipy.linalg.lapack import dgeqrt

from jaxprec.elements import chebyshev

DETERMINED = 0.6  # the most features for each node under a window, so that a misfit shows
SMOOTHINGS = np.r_[0, np.logspace(-6, 4, 61)]  # Tikhonov's parameter, for a poor fit


@dataclass(eq=False)
class Features:
    """Those of one patch, which is all that evaluating its polynomial takes.

    Attributes:
        centre: with `axes`, the map to the features' coordinates, z = (x − centre) @ axes.
        degrees: of the features, (K, d).
    """

    centre: np.ndarray
    axes: np.ndarray
    degrees: np.ndarray

    def __call__(self, x: np.ndarray) -> np.ndarray:
        """Points (d, n) to (K, n)."""
        return np.asarray(chebyshev.features(self.axes.T @ (x - self.centre[:, None]), self.degrees))

    @cached_property
    def derivatives(self) -> np.ndarray:
        """From the coefficients of a function to its own and those of its gradient, (1 + d, K, K)."""
        return chebyshev.jets(self.degrees, self.axes)


class Basis:
    """The features of a patch: those that its nodes determine.

    Args:
        x: the nodes of its cells, (N, d).
        inside: those that are fitted, (n,), which have these `masses`.
        between: points (p, d) between the nodes, with the square `roots` (p, 1) of their weights.
        interpolation: the elements', from the nodes to those points.
        degree: the highest.
        stability: how much larger a feature may be between the nodes than at them.

    Attributes:
        features: those.
        table: the features at the nodes, (n, K).
        fit: from values at the nodes to the coefficients of their least-squares fit, (K, n).
        surplus: its product with coefficients is as long as the error of their interpolation by the elements.
    """

    def __init__(
        self,
        x: np.ndarray,
        inside: np.ndarray,
        masses: np.ndarray,
        between: np.ndarray,
        roots: np.ndarray,
        interpolation: sp.csr_array,
        degree: int,
        stability: float,
    ) -> None:
        self._masses, dim = masses, x.shape[1]
        tried = Features(*_frame(x), chebyshev.exponents(dim, degree)[: max(2 * len(inside), dim + 1)])
        at_nodes, between = tried(x.T).T, tried(between.T).T
        most = max(int(DETERMINED * len(inside)), interpolation.nnz // len(roots))  # or the nodes of a cell
        chosen, self.fit = _stable_fit(
            at_nodes[inside], masses, roots * between, _parents(dim, degree), most, stability
        )
        self.features, at_nodes = replace(tried, degrees=tried.degrees[chosen]), at_nodes[:, chosen]
        self.table = at_nodes[inside]
        self.surplus = _triangle(roots * (between[:, chosen] - interpolation @ at_nodes))

    def least_surplus(self, weights: np.ndarray, misfit: float) -> float:
        """Of the functions within `misfit` of this one at the nodes (Morozov's discrepancy principle)."""
        gains, to_modes = self._modes
        amplitudes = np.linalg.norm(to_modes[:, 1:] @ weights[1:], axis=1)
        kept = 1 / (1 + SMOOTHINGS[:, None] * gains**2)
        is_near = np.linalg.norm((1 - kept) * amplitudes, axis=1) <= misfit
        return float(np.linalg.norm(kept[is_near] * gains * amplitudes, axis=1).min())

    @cached_property
    def gain(self) -> float:
        """At least the largest `surplus` of a function whose norm at the nodes is one."""
        return float(np.linalg.norm(self.surplus @ self.fit / np.sqrt(self._masses)))

    @cached_property
    def _modes(self) -> tuple[np.ndarray, np.ndarray]:
        """Of functions that are orthonormal at the nodes and in `surplus`: its size, and the map to them."""
        at_nodes = _triangle(np.sqrt(self._masses)[:, None] * self.table)
        _, gains, modes = np.linalg.svd(np.linalg.solve(at_nodes.T, self.surplus.T).T, full_matrices=False)
        return gains, modes @ at_nodes


def _triangle(A: np.ndarray) -> np.ndarray:
    """R of A = QR. On a tall matrix the recursive routine is several times faster than NumPy's."""
    return np.triu(dgeqrt(min(32, *A.shape), A)[0][: A.shape[1]])


def _frame(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The map of a box around `x` onto [-1, 1]^d: along the coordinate or the principal axes, if smaller."""
    offsets = x - (mean := x.mean(axis=0))
    choices = np.eye(x.shape[1]), np.linalg.eigh(offsets.T @ offsets)[1]
    axes = choices[int(np.prod(np.ptp(offsets @ choices[1], axis=0) / np.ptp(offsets, axis=0)) < 0.9)]
    low, high = (offsets @ axes).min(axis=0), (offsets @ axes).max(axis=0)
    return mean + axes @ (high + low) / 2, axes * 2 / (high - low)


@cache
def _parents(dim: int, degree: int) -> list[list[int]]:
    """For each feature, those that have one degree less along an axis."""
    degrees = chebyshev.exponents(dim, degree)
    lower, totals = (degrees[:, None] >= degrees).all(axis=-1), degrees.sum(axis=1)
    return [np.flatnonzero(row).tolist() for row in lower & (totals[:, None] == totals + 1)]


def _stable_fit(
    at_nodes: np.ndarray,
    masses: np.ndarray,
    between: np.ndarray,
    parents: list[list[int]],
    most: int,
    stability: float,
) -> tuple[list[int], np.ndarray]:
    """The features that the nodes determine, and the matrix of the weighted least-squares fit with them.

    Gram-Schmidt at the nodes, which passes over a feature whose new part is large only between them. So a fin
    two cells thick gets a high degree along it, and degree two across.
    """
    (count, size), roots = at_nodes.shape, np.sqrt(masses)
    columns, gram = np.vstack([roots[:, None] * at_nodes, np.eye(size)]).T.copy(), between.T @ between
    basis, chosen = np.empty_like(columns), dict[int, None]()
    for k, column in enumerate(columns):
        if len(chosen) < most and all(parent in chosen for parent in parents[k]):
            known, whole = basis[: len(chosen)], column[:count] @ column[:count]
            for _ in range(2):
                column = column - (known[:, :count] @ column[:count]) @ known
            seen, unseen = column[:count] @ column[:count], column[count:] @ gram @ column[count:]
            if stability**2 * seen > unseen and seen > 1e-11 * whole:
                basis[len(chosen)], chosen[k] = column / np.sqrt(seen), None
    known = basis[: len(chosen)]
    return list(chosen), known[:, -size:][:, list(chosen)].T @ known[:, :count] * roots
