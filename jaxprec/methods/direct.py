"""The classical solve: the oracle that tells mesh error from training error."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.sparse.linalg import LinearOperator, gmres

from jaxprec import linalg
from jaxprec.errors import DivergenceError, InputError
from jaxprec.methods.newton import REMEDY, Newton
from jaxprec.methods.preconditioning import solve_on_host
from jaxprec.methods.run import Run, State
from jaxprec.system.window import Nonlinear, Operator, Solver, Sweep, Window

TOLERANCE = 1e-10
ITERATIONS = 100


@dataclass(frozen=True)
class Direct:
    """Solve exactly, by sparse LU. The solution interpolates as the discretisation does.

    A nonlinear system takes damped Newton steps. When marching, the last step's factors are tried first.

    Attributes:
        drop_tol: if given, GMRES with an ILU of this tolerance replaces the LU, for large 3D systems.
    """

    drop_tol: float | None = None

    def advance(self, window: Window, state: State, run: Run) -> State:
        if isinstance(window, Nonlinear):
            return self._nonlinear(window, state, run)
        sweep = Sweep(window, self.solver(run))
        with run.clock.phase("solving"):
            zero = np.zeros_like(window.rhs)
            return State(sweep(-window.residuals(zero)), stopped="direct", steps=state.steps, sweep=sweep)

    def solver(self, run: Run) -> Solver:
        def iterate(operator: Operator, b: np.ndarray) -> np.ndarray:
            P = run.once(self, operator, lambda matrix: linalg.ilu(matrix, self.drop_tol))
            inverse = LinearOperator(P.shape, partial(solve_on_host, P), dtype=float)
            x, failed = gmres(operator.matrix, b, M=inverse, rtol=TOLERANCE, restart=50, maxiter=20)
            if failed:
                raise InputError(
                    f"GMRES did not converge with drop_tol={self.drop_tol}. Lower it, or give none."
                )
            return x

        return iterate if self.drop_tol else lambda operator, b: run.once("lu", operator, linalg.lu).solve(b)

    def _nonlinear(self, window: Nonlinear, state: State, run: Run) -> State:
        shape, old = (window.history.shape, state.values.shape), run.kept.sweep
        if old and old[0] == shape:
            with run.clock.phase("solving"):
                if (values := _chord(window, state.values, old[1])) is not None:
                    return State(values, stopped="direct", steps=state.steps, sweep=old[1])
        state = Newton(ITERATIONS, self, damping=None, tol=TOLERANCE).advance(window, state, run)
        if state.stopped != "direct" or state.sweep is None:
            raise DivergenceError(f"Newton's method did not converge in {ITERATIONS} iterations. {REMEDY}")
        run.kept.sweep = shape, state.sweep
        return replace(state, stopped="direct")


def _chord(window: Nonlinear, values: np.ndarray, sweep: Sweep) -> np.ndarray | None:
    """Newton's method with old factors, for as long as each step is a fifth of the last or less."""
    last, gauge = np.inf, sweep.gauge(values)
    while np.isfinite(residuals := window.residuals(values)).all():
        values = values - (step := sweep(residuals))
        if (length := gauge(step)) <= 10 * TOLERANCE:
            return values
        if not length < 0.2 * last:
            break
        last = length
    return None
