"""Algorithm 4: Newton's method, with any method for the linear equations of each iteration."""

from dataclasses import KW_ONLY, dataclass, replace

import numpy as np

from jaxprec import linalg
from jaxprec.errors import DivergenceError, InputError, SingularError
from jaxprec.methods.journal import logger
from jaxprec.methods.preconditioning import solver
from jaxprec.methods.run import Methods, Run, State, advance, phases, relative
from jaxprec.system.window import Linear, Nonlinear, Solver, Sweep, Window

HALVINGS = 10
REMEDY = (
    "Check that the problem has a solution, start nearer to it with Field(initial=...), or take shorter "
    "time steps or windows."
)


@dataclass(frozen=True)
class Newton:
    """Linearise at the current values, solve the tangent equations (Eq. 88) with `inner`, and repeat.

    It starts from the fields' `initial` values or zero, or when marching from the last time level.

    Attributes:
        iterations: how many to take, at most.
        inner: the method for each tangent system, or a list. A network keeps its weights between them.
        damping: the share of each step to take, in (0, 1]. None halves it until the next step would be
            shorter (Deuflhard's natural monotonicity test), and turns to full steps if no share is.
        tol: stop once the linearisation's own error, relative to each field, is below it.
    """

    iterations: int
    inner: Methods
    _: KW_ONLY
    damping: float | None = 1.0
    tol: float = 1e-10

    def __post_init__(self) -> None:
        phases(self.inner)
        if not (isinstance(self.iterations, int | np.integer) and self.iterations > 0):
            raise InputError(f"Newton needs a positive whole number of iterations, not {self.iterations!r}.")
        if not (self.tol >= 0 and (self.damping is None or 0 < self.damping <= 1)):
            raise InputError(
                f"Newton needs tol >= 0 and a damping in (0, 1], not {self.tol} and {self.damping}."
            )

    def advance(self, window: Window, state: State, run: Run) -> State:
        if isinstance(window, Linear):
            return advance(self.inner, window, state, run)
        lengths: list[float] = []
        fixed, advice = self.damping, f"{REMEDY} Or try damping=None." if self.damping else REMEDY
        for iteration in range(1, self.iterations + 1):
            before = state.values
            try:
                with run.clock.phase("assembly"):
                    tangent = window.tangent(before)
                damping = fixed or _damping(window, before, Sweep(tangent, self._solver(run)))
                if damping is None:  # in a hollow of the residual, out of which only full steps lead
                    damping = fixed = 1.0
                damped = tangent.through(before, damping * tangent.residuals(before))
                state = advance(self.inner, damped, replace(state, loss=np.inf), run)
            except SingularError as cause:
                if iteration == 1:
                    raise SingularError(
                        f"The Jacobian is singular where Newton's method starts, which Field(initial=...) "
                        f"can change. If it is so everywhere: {cause}"
                    ) from cause
                raise DivergenceError(
                    f"Newton's method met a singular Jacobian in step {iteration}. {advice}"
                ) from cause
            if state.stopped == "diverged" or state.sweep is None:
                return state
            with run.clock.phase("assembly"):
                residuals = window.residuals(state.values)
            lengths.append(float(np.linalg.norm(state.values - before)) / damping)
            if not np.isfinite(residuals).all() or lengths[-1] > 1e8 * lengths[0]:
                raise DivergenceError(
                    f"Newton's method diverged: step {iteration} had length {lengths[-1]:.1e}, and left a "
                    f"residual of {np.linalg.norm(residuals):.1e}. {advice}"
                )
            error = relative(state.sweep(residuals), state.values)
            remainder = state.sweep.gauge(state.values)(
                state.sweep(residuals - damped.residuals(state.values))
            )
            logger.debug("Newton step %d: damping %g, error %.1e", iteration, damping, error)
            run.observe(state := replace(state, error=error))
            if remainder <= self.tol and state.stopped != "running":
                return state
        if len(lengths) > 5 and lengths[-1] > max(min(lengths), 0.1 * np.linalg.norm(state.values)):
            raise DivergenceError(
                f"Newton's method does not converge: step {self.iterations} has length {lengths[-1]:.1e}, "
                f"and the first had {lengths[0]:.1e}. {advice}"
            )
        return replace(state, stopped="steps")

    def _solver(self, run: Run) -> Solver:
        """The inner method's own factors, so that choosing the damping costs no others."""
        first = phases(self.inner)[0]
        return (
            first.solver(run)
            if hasattr(first, "solver")
            else solver(getattr(first, "preconditioner", linalg.ilu), run)
        )


def _damping(window: Nonlinear, values: np.ndarray, sweep: Sweep) -> float | None:
    """The largest share of the step after which the next would be shorter, or None if there is none."""
    step = sweep(sweep.linear.residuals(values))
    if (length := np.linalg.norm(step)) <= 1e-6 * np.linalg.norm(
        values
    ):  # where rounding could fail the test
        return 1.0
    for damping in 0.5 ** np.arange(HALVINGS + 1):
        residuals = window.residuals(values - damping * step)
        if np.isfinite(residuals).all() and np.linalg.norm(sweep(residuals)) < (1 - damping / 4) * length:
            return float(damping)
    return None
