"""Eq. 73 and 74, and the bound of Corollary 3.4, by Lanczos iteration on A⁻¹P."""

from functools import partial
from typing import NamedTuple

import jax
import numpy as np
import scipy.sparse as sp
from scipy.linalg import eigh_tridiagonal
from scipy.sparse.linalg import LinearOperator

from jaxprec import linalg
from jaxprec.errors import InputError, JaxprecError
from jaxprec.linalg import Preconditioner
from jaxprec.linalg.diagonal import Diagonal
from jaxprec.methods import Direct, Run, State
from jaxprec.methods.krylov import Product, correction
from jaxprec.methods.preconditioning import Preconditioning, make, solve_on_host
from jaxprec.system import System
from jaxprec.system.window import Stepper, Window

MOST_STEPS = 300  # of Lanczos iteration
MARGIN = 1e-2  # to which the bound's norm is computed, and by which it is raised


def condition_number(
    system: System, preconditioner: Preconditioning = None, *, eliminate: bool = False
) -> float:
    """How many times the relative error can exceed the relative residual: ‖P⁻¹b‖ ‖A⁻¹P‖₂ / ‖u‖.

    This is the paper's Eq. 74, or with no P Eq. 73, and not the matrix's ‖A‖ ‖A⁻¹‖. For a nonlinear system A
    is the Jacobian at the solution, and b is −F(0). It takes a direct solve and a few sparse iterations.

    Args:
        system: a steady one. State an evolution on a space-time mesh.
        preconditioner: P, a function that makes it from the matrix such as `jp.ilu`, or None.
        eliminate: whether to remove the Dirichlet unknowns (Eq. 77) and not keep their identity rows.
    """
    found = norms(system, preconditioner, eliminate)
    if not (found.data and found.solution):
        raise InputError("A relative condition number needs a solution and data that are not zero.")
    return found.data / found.solution * found.inverse


class Norms(NamedTuple):
    inverse: float  # ‖A⁻¹P‖₂
    data: float  # ‖P⁻¹b‖
    source: float  # the same without the boundary values that elimination moves into b
    solution: float  # ‖u‖


def norms(system: System, preconditioner: Preconditioning, eliminate: bool) -> Norms:
    if not isinstance(system, System):
        raise InputError(
            f"Expected a System, not {type(system).__name__}. For a matrix, see System.from_matrix."
        )
    if free_args := [*system.ranges, *system.inferred]:
        raise InputError(f"The system leaves {free_args} open. Choose values with system.at(name=value).")
    with jax.enable_x64(True):
        window = Stepper(system).steady()
        values = Direct().advance(window, State(system.guess()), Run.unwatched()).values
        A = window.tangent(values).operators[0].matrix
        free = ~_is_identity_row(A) if eliminate else np.ones(system.size, bool)
        P = make(preconditioner, A := A[free][:, free])
        if isinstance(P, Diagonal):
            lu = linalg.lu(A).factors
            undo = _times_diagonal(lu.solve, lu.solve_transposed, P)
        else:
            undo = correction(A, P, 1e-7)
        inverse = _norm(undo, np.random.default_rng(0).standard_normal(A.shape[0]), 1e-6)
        data, source = (solve_on_host(P, window.residuals(u)[0, free]) for u in (values * ~free, 0 * values))
        return Norms(inverse, *(float(np.linalg.norm(x)) for x in (data, source, values[0, free])))


def error_bound(window: Window, state: State) -> float | None:
    """‖A⁻¹P‖₂ ‖P⁻¹F(u_θ)‖ / ‖u‖, or None if A is singular, or P too weak to iterate with.

    Lanczos iteration approaches a norm from below. Started on the residual, it at least covers this one.
    """
    if (P := state.preconditioner) is None or state.stopped == "diverged":
        return None
    residual = solve_on_host(P, window.residuals(state.values)[0])
    if not residual.any():
        return 0.0
    try:
        undo = _correction(window.tangent(state.values).operators[0].matrix, P, MARGIN / 100)
        distance = (1 + MARGIN) * _norm(undo, residual, MARGIN) * np.linalg.norm(residual)
        return float(distance / np.linalg.norm(state.values[0] - undo @ residual))
    except JaxprecError:  # which must not cost the user a finished run
        return None


def _is_identity_row(A: sp.csr_array) -> np.ndarray:
    return (A.diagonal() == 1) & (abs(A).sum(axis=1) == 1)


def _correction(A: sp.csr_array, P: Preconditioner, tol: float) -> LinearOperator:
    """A⁻¹P without an exact factorisation. A diagonal P is too weak to iterate with, so an ILU stands in."""
    if not isinstance(P, Diagonal):
        return correction(A, P, tol)
    Q = linalg.ilu(A, 1e-3)
    return correction(A, Q, tol) @ _times_diagonal(partial(solve_on_host, Q), partial(solve_on_host, Q.T), P)


def _times_diagonal(forward: Product, backward: Product, P: Diagonal) -> LinearOperator:
    diagonal = np.asarray(P.diagonal, float)
    return LinearOperator(
        P.shape, lambda x: forward(diagonal * x), lambda x: diagonal * backward(x), dtype=float
    )


def _norm(C: LinearOperator, start: np.ndarray, tol: float) -> float:
    """‖C‖₂, the root of the largest eigenvalue of CᵀC."""
    basis, diagonal = [start / np.linalg.norm(start)], []
    beside: list[np.floating] = []
    for _ in range(MOST_STEPS):
        w = C.rmatvec(C.matvec(basis[-1]))
        diagonal.append(w @ basis[-1])
        for v in reversed(basis):
            w = w - (w @ v) * v
        squares, vectors = eigh_tridiagonal(diagonal, beside)
        beside.append(np.linalg.norm(w))
        is_settled = beside[-1] * abs(vectors[-1, -1]) <= tol * squares[-1]
        if is_settled and (len(basis) > 2 or beside[-1] <= 1e-6 * squares[-1]):
            break
        basis.append(w / beside[-1])
    return float(np.sqrt(squares[-1]))
