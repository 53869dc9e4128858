"""Making P for a run, and measuring it in the norm that the loss uses."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np

from jaxprec import linalg
from jaxprec.errors import InputError
from jaxprec.linalg import Preconditioner
from jaxprec.methods.run import Run
from jaxprec.system.window import Operator, Solver

Preconditioning = Preconditioner | Callable[[Any], Preconditioner] | None
"""P itself, a function that makes it from the SciPy matrix, such as `ilu` or `jacobi`, or None for none."""

TIGHT = 0.5  # the distortion below which P⁻¹F(u) stands for the error, to a factor of two


def made(choice: Preconditioning, operator: Operator, run: Run) -> Preconditioner:
    """An ILU whose tolerance the user left open starts from the one that the run has had to tighten to."""
    tightened = choice is linalg.ilu and run.kept.drop_tol is not None
    maker = partial(linalg.ilu, drop_tol=run.kept.drop_tol) if tightened else choice
    own = partial(make, maker)
    return run.once(id(choice), operator, partial(run.share, own) if run.share else own)


def solver(choice: Preconditioning, run: Run) -> Solver:
    return lambda operator, b: solve_on_host(made(choice, operator, run), b)


def settled(
    choice: Preconditioning, operator: Operator, run: Run, weights: np.ndarray, steps: int
) -> tuple[Preconditioner, bool]:
    """P, and whether it is tight. An ILU whose tolerance the user left open is tightened if it is not.

    `ilu` judges itself on a smooth vector. On a flow, factors that pass can still turn a small, rough error
    in the velocity into a large one in the pressure. And P's error adds up over the `steps` of a window: in a
    wave it acts as a force, and grows with their square.
    """
    wanted = 0.1 / steps ** len(operator.lags)

    def settle(matrix: Any) -> float:
        measured = distortion(P := made(choice, operator, run), matrix, weights)
        if choice is linalg.ilu and P.drop_tol and measured > wanted and not run.share:
            run.kept.drop_tol = float(f"{P.drop_tol * 0.1 * wanted / measured:.0e}")
            operator.made[id(choice)] = P = linalg.ilu(matrix, run.kept.drop_tol)
            measured = distortion(P, matrix, weights)
        return measured

    is_tight = run.once(("distortion", id(choice)), operator, settle) < TIGHT
    return made(choice, operator, run), is_tight


def distortion(P: Preconditioner, A: Any, weights: np.ndarray) -> float:
    """‖W (P⁻¹A − I) W⁻¹‖₂ for W = diag(weights), estimated from below by a few power iterations."""
    x = np.random.default_rng(0).standard_normal(len(weights))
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


def make(choice: Preconditioning, matrix: Any) -> Preconditioner:
    P = linalg.identity(matrix) if choice is None else choice(matrix) if callable(choice) else choice
    if not isinstance(P, Preconditioner):
        raise InputError(f"{P!r} is no preconditioner. Give jp.ilu, jp.jacobi, one they made, or None.")
    if P.shape != matrix.shape:
        raise InputError(f"The preconditioner has shape {P.shape}, but the system {matrix.shape}.")
    return P
