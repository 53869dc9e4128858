"""Measures how close a preconditioner is to its matrix, and tightens one that is not close enough."""

from collections.abc import Callable
from typing import Protocol, TypeVar

import numpy as np
import scipy.linalg
import scipy.sparse as sp

from jaxprec.linalg.preconditioner import Preconditioner, solve_on_host

HostSolve = Callable[[np.ndarray], np.ndarray]


def length(x: np.ndarray) -> float:
    """‖x‖₂, with no threads. NumPy's would spin on, and keep a core from the next factorisation."""
    return scipy.linalg.norm(x, check_finite=False)


def smooth_vector(A: sp.csr_array, solve: HostSolve) -> np.ndarray:
    """A unit vector rich in A's lowest modes, which an incomplete factorisation gets most wrong.

    It is the response to a uniform load, so it needs no coordinates and no particular numbering.
    """
    x = solve(abs(A) @ np.ones(A.shape[0]))
    x = x / np.abs(x).max()
    return x / length(x)


def smooth_error(A: sp.csr_array, solve: HostSolve) -> float:
    """‖P⁻¹Ax − x‖ / ‖x‖ on a smooth x; infinite if the solve overflows."""
    with np.errstate(all="ignore"):
        x = smooth_vector(A, solve)
        error = float(length(solve(A @ x) - x))
    return error if np.isfinite(error) else np.inf


def defect(A: sp.csr_array, weights: np.ndarray, P: Preconditioner) -> float:
    """‖W (P⁻¹A − I) W⁻¹‖₂ for W = diag(weights), estimated from below by a few power iterations."""
    x = np.random.default_rng(0).standard_normal(len(weights))
    for _ in range(4):
        x /= np.linalg.norm(x) or 1
        y = weights * solve_on_host(P, A @ (x / weights)) - x
        x = A.T @ solve_on_host(P.T, weights * y) / weights - y
    return float(np.linalg.norm(y))


class Dropping(Protocol):
    """Factors that were made with a drop tolerance."""

    @property
    def drop_tol(self) -> float | None: ...


D = TypeVar("D", bound=Dropping)


def tightened(
    first: D,
    factor: Callable[[float], D],
    measure: Callable[[D], float],
    target: float,
    *,
    safety: float,
    attempts: int,
) -> tuple[D, float]:
    """Factors whose error is at most `target`, or those of the last attempt, and that error.

    The error is taken to be proportional to the drop tolerance. Each attempt aims at `safety` times `target`.
    """
    factors = first
    error = measure(first)
    for _ in range(attempts):
        if not (error > target and factors.drop_tol):
            break
        drop_tol = factors.drop_tol * safety * target / error
        factors = factor(float(f"{drop_tol:.0e}"))  # rounded to one digit
        error = measure(factors)
    return factors, error
