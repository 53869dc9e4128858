"""Algorithm 4: Newton's method, with any method for the linear equations of each iteration."""

import logging
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property

import numpy as np

from jaxprec.core import Iterate, Method, Methods, Problem, State, Steps, as_method
from jaxprec.core.estimate import discrete_error
from jaxprec.equations import Equations, ForwardSubstitution, LinearEquations, Solver
from jaxprec.errors import NEWTON_REMEDY, DivergenceError, InputError, SingularError
from jaxprec.typing import Header

HALVINGS = 10  # of the damping factor, at most

# The error that the last linearisation may leave, relative to each field's spread, before a run counts as
# unconverged. It is larger in a time step, where a single iteration is a scheme of its own.
UNCONVERGED = 1e-3
UNCONVERGED_IN_TIME_STEP = 0.1

logger = logging.getLogger("jaxprec")


@dataclass(frozen=True)
class Newton(Method):
    """Linearise at the current values, solve the tangent equations (Eq. 88) with `inner`, and repeat.

    It starts from the fields' `initial` values or zero, or when marching from the last time level. If its
    iterations run out far from a solution, it warns, and the report says "unconverged".

    Attributes:
        iterations: how many to take, at most.
        inner: the method for each tangent system, or a list. A network keeps its weights between them.
        damping: the share of each step to take, in (0, 1]. None halves it until the next step would be
            shorter (Deuflhard's natural monotonicity test), and turns to full steps if no share is.
        tol: stop once the linearisation's own error, relative to each field's spread, is below it.

    Example:
        >>> sol = jp.solve(system, jp.Newton(10, jp.Train(1000), damping=None))
    """

    iterations: int
    inner: Methods
    _: KW_ONLY
    damping: float | None = 1.0
    tol: float = 1e-10

    def __post_init__(self) -> None:
        as_method(self.inner, "Newton")
        if not (isinstance(self.iterations, int | np.integer) and self.iterations > 0):
            raise InputError(f"Newton needs a positive whole number of iterations, not {self.iterations!r}.")
        if not (self.tol >= 0 and (self.damping is None or 0 < self.damping <= 1)):
            raise InputError(
                f"Newton needs tol >= 0 and a damping in (0, 1], not {self.tol} and {self.damping}."
            )

    def run(self, problem: Problem, iterate: Iterate, state: State) -> Steps:
        equations = problem.equations
        if equations.is_linear:
            return (yield from self._inner.run(problem, iterate, state))
        iterate = state.get("iterate", iterate)
        lengths = state.get("lengths", [])  # of the steps so far, before damping
        while True:
            iteration = len(lengths) + 1
            before = iterate.values
            try:
                tangent = self._damped_tangent(problem, before, state)
                iterate = yield from self._inner.run(
                    problem.on(tangent), iterate.unmeasured(), state.child("inner")
                )
            except SingularError as cause:
                raise self._singular_jacobian(iteration, cause) from cause
            if iterate.stopped == "diverged":
                return iterate
            with problem.clock.phase("assembly"):
                residuals = equations.residuals(iterate.values)
            lengths = [*lengths, float(np.linalg.norm(iterate.values - before)) / state["damping"]]
            if not np.isfinite(residuals).all() or lengths[-1] > 1e8 * lengths[0]:
                raise DivergenceError(
                    f"Newton's method diverged: step {iteration} had length {lengths[-1]:.1e}, and left a "
                    f"residual of {np.linalg.norm(residuals):.1e}. {self._remedy}"
                )
            inverse = iterate.inverse or ForwardSubstitution(tangent, self.solver(problem))
            iterate = iterate.measured(equations.dofs, inverse(residuals))
            remainder = self._remainder(tangent, inverse, iterate, residuals)
            logger.debug("Newton step %d: damping %g, remainder %.1e", iteration, state["damping"], remainder)
            if remainder <= self.tol and iterate.stopped != "inexact":
                return iterate
            if iteration == self.iterations:
                break
            state.advance(iterate=iterate, lengths=lengths, is_undamped=state.get("is_undamped"))
            yield iterate.unmeasured()
        if len(lengths) > 5 and lengths[-1] > max(min(lengths), 0.1 * np.linalg.norm(iterate.values)):
            raise DivergenceError(
                f"Newton's method does not converge: step {self.iterations} has length {lengths[-1]:.1e}, "
                f"and the first had {lengths[0]:.1e}. {self._remedy}"
            )
        allowed = max(self.tol, UNCONVERGED if equations.is_steady else UNCONVERGED_IN_TIME_STEP)
        return replace(iterate, stopped="steps" if remainder <= allowed else "unconverged")

    def _damped_tangent(self, problem: Problem, values: np.ndarray, state: State) -> LinearEquations:
        """The linear equations whose solution is a damped step from `values`."""
        with problem.clock.phase("assembly"):
            tangent = problem.equations.linearise(values)
        if "damping" not in state:
            damping = 1.0 if state.get("is_undamped") else self.damping
            if damping is None:
                inverse = ForwardSubstitution(tangent, self.solver(problem))
                damping = _damping(problem.equations, values, inverse)
            # If no damping factor passes, ‖F‖ is near a local minimum: take full steps.
            state.update(damping=damping or 1.0, is_undamped=state.get("is_undamped") or not damping)
        return tangent.through(values, state["damping"] * tangent.residuals(values))

    def _remainder(
        self, tangent: LinearEquations, inverse: ForwardSubstitution, iterate: Iterate, residuals: np.ndarray
    ) -> float:
        """The relative error that the linearisation leaves, however well `inner` solved it."""
        values = iterate.values
        norm = inverse.scaled_norm(values, iterate.scales)
        nonlinear_part = residuals - tangent.residuals(values)
        remainder = norm(inverse(nonlinear_part))
        if remainder <= self.tol and iterate.preconditioner and not iterate.is_accurate:
            # With an inaccurate P, a Krylov solve confirms convergence.
            error = discrete_error(tangent.through(values, nonlinear_part), values, inverse.solve)
            return remainder + self.tol if error is None else norm(error)
        return remainder

    def _singular_jacobian(self, iteration: int, cause: SingularError) -> Exception:
        if iteration == 1:
            return SingularError(
                "The Jacobian is singular where Newton's method starts, which Field(initial=...) "
                f"can change. If it is so everywhere: {cause}"
            )
        return DivergenceError(f"Newton's method met a singular Jacobian in step {iteration}. {self._remedy}")

    @property
    def _remedy(self) -> str:
        return f"{NEWTON_REMEDY} Or try damping=None." if self.damping else NEWTON_REMEDY

    @cached_property
    def _inner(self) -> Method:
        return as_method(self.inner)

    def solver(self, problem: Problem) -> Solver:
        return self._inner.solver(problem)

    def assess(self, problem: Problem, iterate: Iterate, carried: Header) -> tuple[Iterate, Header]:
        return self._inner.assess(problem, iterate, carried)

    def initial_level(self, problem: Problem, values: np.ndarray, first: Iterate, state: State) -> Steps:
        return self._inner.initial_level(problem, values, first, state)


def _damping(equations: Equations, values: np.ndarray, inverse: ForwardSubstitution) -> float | None:
    """The largest share of the step after which the next would be shorter, or None if there is none.

    P is applied only to what the linearisation leaves, so its own error cannot fail the test.
    """
    tangent = inverse.equations
    step = inverse(tangent.residuals(values))
    if inverse.scaled_norm(values)(step) <= 1e-6:  # where rounding could fail the test
        return 1.0
    for damping in 0.5 ** np.arange(HALVINGS + 1):
        trial = values - damping * step
        remainder = equations.residuals(trial) - tangent.residuals(trial)
        if not np.isfinite(remainder).all():
            continue
        next_step = (1 - damping) * step + inverse(remainder)
        if np.linalg.norm(next_step) < (1 - damping / 4) * np.linalg.norm(step):
            return float(damping)
    return None
