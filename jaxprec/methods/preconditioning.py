"""Making P for a run, and measuring it in the norm that the loss uses."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxprec import linalg
from jaxprec.errors import InputError
from jaxprec.linalg import Preconditioner

Preconditioning = Preconditioner | Callable[[Any], Preconditioner] | None
"""P itself, a function that makes it from the matrix, such as `ilu` or `jacobi`, or None for none."""

TIGHT = 0.5  # the distortion below which P⁻¹F(u) stands for the error, to a factor of two


def make(choice: Preconditioning, matrix: Any) -> Preconditioner:
    made = linalg.identity(matrix) if choice is None else choice(matrix) if callable(choice) else choice
    if not isinstance(made, Preconditioner):
        raise InputError(f"{made!r} is no preconditioner. Give jp.ilu, jp.jacobi, one they made, or None.")
    if made.shape != matrix.shape:
        raise InputError(f"The preconditioner has shape {made.shape}, but the system {matrix.shape}.")
    return made


def settle(
    choice: Preconditioning, P: Preconditioner, matrix: Any, weights: np.ndarray
) -> tuple[Preconditioner, float]:
    """P and its distortion. An ILU whose tolerance the user left open is tightened if that is large.

    `ilu` judges itself on a smooth vector. On a flow, factors that pass can still turn a small, rough error
    in the velocity into a large one in the pressure.
    """
    measured = distortion(P, matrix, weights)
    if choice is linalg.ilu and P.drop_tol and measured > 0.1:
        P = linalg.ilu(matrix, P.drop_tol * 0.01 / measured)
        measured = distortion(P, matrix, weights)
    return P, measured


def distortion(P: Preconditioner, matrix: Any, weights: np.ndarray) -> float:
    """‖W (P⁻¹A − I) W⁻¹‖₂ for W = diag(weights), estimated from below by a few power iterations."""
    A, x = linalg.to_scipy(matrix), np.random.default_rng(0).standard_normal(len(weights))
    for _ in range(4):
        x /= np.linalg.norm(x) or 1
        y = weights * solve_on_host(P, A @ (x / weights)) - x
        x = A.T @ solve_on_host(P.T, weights * y) / weights - y
    return float(np.linalg.norm(y))


def solve_on_host(P: Preconditioner, b: np.ndarray) -> np.ndarray:
    return np.array(_solve(P, b))


@jax.jit
def _solve(P: Preconditioner, b: jax.Array) -> jax.Array:
    return P.solve(b)
