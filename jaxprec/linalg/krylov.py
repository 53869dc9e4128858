"""Krylov iterations on the host: a solve, and a norm."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse as sp
from scipy.linalg import eigh_tridiagonal
from scipy.sparse.linalg import LinearOperator, gcrotmk, gmres

from jaxprec.errors import DivergenceError
from jaxprec.linalg.diagonal import Diagonal
from jaxprec.linalg.gmres import STEPS, CycleResult, device_gmres
from jaxprec.linalg.incomplete import ilu
from jaxprec.linalg.preconditioner import Preconditioner, solve_on_host
from jaxprec.linalg.product import Sparse

Product = Callable[[np.ndarray], np.ndarray]
Iteration = Callable[[np.ndarray, float], np.ndarray]
"""From b and a relative tolerance to about A⁻¹b."""

CYCLES = 40  # of 30 to 60 iterations each
PASSES = 3  # of iterative refinement
LANCZOS_STEPS = 300
TOO_WEAK = "The preconditioner is too weak to iterate with. Lower its drop tolerance."


def solve(product: Product, b: np.ndarray, tol: float, rough: bool = False) -> np.ndarray:
    """x with product(x) = b, (n,) or (n, k), by GCROT. A `rough` solve takes one cycle and never fails."""
    if b.ndim == 2:
        return np.stack([solve(product, column, tol, rough) for column in b.T], axis=1)
    operator = LinearOperator((len(b), len(b)), product, dtype=float)
    rounding = float(np.linalg.norm(product(3 * b) / 3 - product(b)))  # which no iteration gets below
    if not np.isfinite(rounding):
        return np.full_like(b, np.nan)
    x, failed = gcrotmk(operator, b, rtol=tol, atol=30 * rounding, m=30, maxiter=1 if rough else CYCLES)
    if failed and not rough:
        raise DivergenceError(TOO_WEAK)
    return x


def checked(
    A: sp.sparray, inverse: Product, b: np.ndarray, tol: float, iterate: Iteration | None = None
) -> np.ndarray:
    """A⁻¹b with a rough `inverse`, for b (n,) or (n, k). It raises unless the true residual is small.

    The `inverse` can be blind to an error, as multigrid is between materials of a high contrast. So the
    residual must fall below the load, which counts what Dirichlet values exert, or to its own rounding.
    `iterate` takes the place of the iteration on the host.
    """
    if b.ndim == 2:
        return np.stack([checked(A, inverse, column.copy(), tol, iterate) for column in b.T], axis=1)
    if not np.isfinite(b).all():
        return np.full_like(b, np.nan)
    iterate = iterate or partial(_on_host, A, inverse)
    is_held = A.diagonal() == 1
    load = abs(b - A @ (b * is_held)).max()
    allowed = 1e3 * tol * load
    x = np.zeros_like(b)
    residual = b
    goal = tol
    for attempt in range(PASSES):
        x += iterate(residual, goal)
        residual = b - A @ x
        excess = (abs(residual) - allowed) * ~is_held
        if excess.max() <= 0 or (excess <= 1e-14 * (abs(A) @ abs(x))).all():
            return x
        # After the first pass the goal is only what is missing, so that a near miss takes few steps.
        goal = tol if attempt else max(tol, 0.01 * allowed / abs(residual).max())
    raise DivergenceError("The preconditioner does not suit the matrix.")


def _on_host(A: sp.sparray, inverse: Product, b: np.ndarray, tol: float) -> np.ndarray:
    """A cycle of GMRES, and GCROT if that is not enough."""
    operator = LinearOperator(A.shape, lambda x: inverse(A @ x), dtype=float)
    x, failed = gmres(operator, inverse(b), rtol=tol, restart=STEPS, maxiter=1)
    if failed and np.isfinite(x).all():
        rest = inverse(b - A @ x)
        x += solve(operator.matvec, rest, min(tol * np.linalg.norm(x) / np.linalg.norm(rest), 0.1))
    return x


def on_device(
    A: Sparse, P: Preconditioner, count: Callable[[int], None], b: np.ndarray, tol: float
) -> np.ndarray:
    """About A⁻¹b, by GMRES on an accelerator. `count` is told the steps of each cycle."""
    cycle = partial(device_gmres, A, P, jnp.asarray(b), tol=float(tol))
    return np.asarray(restarted(cycle, jnp.zeros(len(b)), count))


def restarted(
    cycle: Callable[[jax.Array], CycleResult], x: jax.Array, count: Callable[[int], None]
) -> jax.Array:
    """Cycles of GMRES from x. Only each one's `count` of steps comes to the host."""
    for _ in range(CYCLES):
        x, steps, has_converged = cycle(x)
        count(int(steps))
        if has_converged:
            return x
    raise DivergenceError(TOO_WEAK)


def converges(product: Product, n: int) -> bool:
    """Whether 40 steps of GMRES find most entries of a solution. A pressure's level may take longer."""
    expected = 1 + np.random.default_rng(0).standard_normal(n)
    operator = LinearOperator((n, n), product, dtype=float)
    x, failed = gmres(operator, product(expected), rtol=1e-3, restart=40, maxiter=1)
    return bool(not failed and np.median(abs(x - expected)) < 0.03)


def inverse_times(A: sp.csr_array, P: Preconditioner, tol: float) -> LinearOperator:
    """A⁻¹P and its transpose. P can only be solved with, so each product is a solve with P⁻¹A.

    A diagonal P is too weak for that, but can be multiplied by: then an ILU drives the iteration.
    """
    if isinstance(P, Diagonal):
        Q = ilu(A, 1e-3)
        inverse = LinearOperator(A.shape, partial(solve_on_host, Q), partial(solve_on_host, Q.T), dtype=float)
        return inverse_times(A, Q, tol) @ times_diagonal(inverse, P)
    forward = partial(solve, lambda x: solve_on_host(P, A @ x), tol=tol)
    backward = partial(solve, lambda x: A.T @ solve_on_host(P.T, x), tol=tol)
    return LinearOperator(A.shape, forward, backward, dtype=float)


def times_diagonal(C: LinearOperator, P: Diagonal) -> LinearOperator:
    """The product C P."""
    return C @ sp.linalg.aslinearoperator(sp.diags_array(np.asarray(P.diagonal, float)))


def norm(C: LinearOperator, start: np.ndarray, tol: float) -> float:
    """‖C‖₂ from below, by Lanczos iteration on CᵀC. It is at least ‖C start‖ / ‖start‖."""
    basis = [start / np.linalg.norm(start)]
    diagonal = []
    off_diagonal: list[np.floating] = []
    for _ in range(LANCZOS_STEPS):
        w = C.rmatvec(C.matvec(basis[-1]))
        diagonal.append(w @ basis[-1])
        for v in reversed(basis):
            w = w - (w @ v) * v
        squares, vectors = eigh_tridiagonal(diagonal, off_diagonal)
        length = np.linalg.norm(w)
        off_diagonal.append(length)
        has_converged = length * abs(vectors[-1, -1]) <= tol * squares[-1]
        if has_converged and (len(basis) > 2 or length <= 1e-6 * squares[-1]):
            break
        basis.append(w / length)
    return float(np.sqrt(squares[-1]))
