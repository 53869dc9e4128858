"""Finishing what a preconditioner begins, by Krylov iteration. No network learns from it."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy.sparse.linalg import LinearOperator, gcrotmk

from jaxprec.errors import DivergenceError
from jaxprec.linalg import Preconditioner
from jaxprec.methods.preconditioning import solve_on_host
from jaxprec.system.window import Solver

Product = Callable[[np.ndarray], np.ndarray]

CYCLES = 40  # of 30 to 60 iterations each


def correction(A: Any, P: Preconditioner, tol: float) -> LinearOperator:
    """A⁻¹P and its transpose. P can only be solved with, so each product is a solve with P⁻¹A."""
    forward = partial(_solve, lambda x: solve_on_host(P, A @ x), tol)
    backward = partial(_solve, lambda x: A.T @ solve_on_host(P.T, x), tol)
    return LinearOperator(A.shape, forward, backward, dtype=float)


def iterating(solve: Solver) -> Solver:
    """A solver that iterates with `solve` until five digits are right."""
    return lambda op, b: _solve(lambda x: solve(op, op.matrix @ x), 1e-5, solve(op, b))


def _solve(product: Product, tol: float, b: np.ndarray) -> np.ndarray:
    operator = LinearOperator((len(b), len(b)), product, dtype=float)
    rounding = float(np.linalg.norm(product(3 * b) / 3 - product(b)))  # which no iteration gets below
    x, failed = gcrotmk(operator, b, rtol=tol, atol=30 * rounding, m=30, maxiter=CYCLES)
    if failed:
        raise DivergenceError("The preconditioner is too weak to iterate with. Lower its drop tolerance.")
    return x
