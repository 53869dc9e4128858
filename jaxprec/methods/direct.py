"""The classical solve: the oracle that tells mesh error from training error."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import scipy.sparse as sp

from jaxprec import linalg
from jaxprec.core import Iterate, Method, Problem, State, Steps
from jaxprec.core.runge_kutta import RungeKuttaMarch
from jaxprec.equations import Equations, ForwardSubstitution, Jacobians, Solver
from jaxprec.errors import NEWTON_REMEDY, DivergenceError, InputError, SingularError
from jaxprec.functions import Interpolated
from jaxprec.linalg import Preconditioner, krylov, singular, solve_on_host
from jaxprec.methods.newton import Newton
from jaxprec.methods.steppers import NodalStepper
from jaxprec.typing import Header

TOLERANCE = 1e-10
ITERATIONS = 100


@dataclass(frozen=True)
class Direct(Method):
    """Solve exactly, by sparse LU. The solution interpolates as the discretisation does.

    Where the LU would be costly, as in a large solid, it iterates with `amg`, and the report says so.
    A nonlinear system takes damped Newton steps. When marching, the last step's factors are tried first.

    Attributes:
        drop_tol: if given, a Krylov iteration with an ILU of this tolerance replaces the LU.

    Example:
        >>> values = jp.solve(system, jp.Direct()).values
    """

    drop_tol: float | None = None

    def run(self, problem: Problem, iterate: Iterate, state: State) -> Steps:
        if not (equations := problem.equations).is_linear:
            return (yield from self._nonlinear(problem, iterate, state))
        inverse, dofs = ForwardSubstitution(equations.linear_part, self.solver(problem)), equations.dofs
        if "values" not in state:
            with problem.clock.phase("solving"), np.errstate(all="ignore"):
                values = inverse(-equations.residuals(0 * iterate.values))
                if (self.drop_tol or _cycled(problem)) and dofs.offsets(
                    values, 100 * dofs.spreads(values)
                ).any():
                    values -= inverse(equations.residuals(values))  # or the tolerance would be the offset's
            if not np.isfinite(values).all():
                raise DivergenceError("The solution has grown to infinity. Check the signs in the equations.")
            state["values"] = values
            yield Iterate(values, steps=iterate.steps, is_interim=True)
        return _solved(problem, iterate, state["values"], inverse)

    @property
    def is_classical(self) -> bool:
        return True

    def solver(self, problem: Problem) -> Solver:
        factors = problem.factors
        if not self.drop_tol:
            return partial(_exactly, problem)
        probes = problem.context.cache.setdefault("probes", [_require_unique])

        def incomplete(A: sp.csr_array) -> Preconditioner:
            P = linalg.as_factory(linalg.ilu, factors.lineage).build(A, self.drop_tol)
            if probes:  # of the run's first matrix alone, as it costs a solve
                probes.pop()(A, P)
            return P

        return lambda row, b: _iterate(row.matrix, factors.cached(self, row, incomplete), b)

    def by_stages(self, march: RungeKuttaMarch, state: State) -> Steps:
        stepper = NodalStepper(march.equations, Interpolated)
        answer = yield from march.run(stepper, self.solver(march.problem), state)
        answer = replace(answer, stopped="direct", steps=0, residual=None)
        return answer.reporting(distance=None, bound=None, **_cycled(march.problem))

    def _nonlinear(self, problem: Problem, iterate: Iterate, state: State) -> Steps:
        cache, key = problem.context.cache, ("chord", problem.equations.history.shape, iterate.values.shape)
        if key in cache and not state:
            with problem.clock.phase("solving"):
                if (values := _chord(problem.equations, iterate.values, cache[key])) is not None:
                    return _solved(problem, iterate, values, cache[key])
        iterate = yield from Newton(ITERATIONS, self, damping=None, tol=TOLERANCE).run(
            problem, iterate, state
        )
        if iterate.stopped != "direct":
            raise DivergenceError(
                f"Newton's method did not converge in {ITERATIONS} iterations. {NEWTON_REMEDY}"
            )
        cache[key] = iterate.inverse
        return iterate


def _solved(problem: Problem, start: Iterate, values: np.ndarray, inverse: ForwardSubstitution) -> Iterate:
    function = Interpolated(values, problem.system.interpolant)
    return Iterate(values, function, "direct", start.steps, inverse=inverse).reporting(**_cycled(problem))


def _exactly(problem: Problem, row: Jacobians, b: np.ndarray) -> np.ndarray:
    factors = problem.factors
    if P := factors.cached("amg", row, factors.multigrid):
        try:
            x = krylov.checked(row.matrix, partial(solve_on_host, P), b, TOLERANCE)
            _cycled(problem).update(preconditioner="AMG", preconditioner_error=P.error, backend=P.backend)
            return x
        except DivergenceError:
            row.cache["amg"] = None
    return factors.cached("lu", row, partial(factors.lineage.factored, "lu", linalg.lu)).solve(b)


def _cycled(problem: Problem) -> Header:
    """For the report, if multigrid has taken the LU's place."""
    return problem.context.cache.setdefault("cycled", {})


def _iterate(A: sp.csr_array, P: Preconditioner, b: np.ndarray) -> np.ndarray:
    try:
        return krylov.solve(lambda x: solve_on_host(P, A @ x), solve_on_host(P, b), TOLERANCE)
    except DivergenceError:
        raise InputError(
            f"The iteration did not converge with drop_tol={P.drop_tol}: the system is singular, or the "
            "tolerance too loose. Lower it, or give none."
        ) from None


def _require_unique(A: sp.csr_array, P: Preconditioner) -> None:
    """An iteration converges on a singular system that has solutions, but it recovers no given one."""
    given = 1 + np.random.default_rng(0).standard_normal(A.shape[0])
    if np.linalg.norm(_iterate(A, P, A @ given) - given) > 1e-5 * np.linalg.norm(given):
        raise SingularError(f"The matrix is singular, or too nearly so for drop_tol=. {singular.REMEDY}")


def _chord(equations: Equations, values: np.ndarray, inverse: ForwardSubstitution) -> np.ndarray | None:
    """Newton's method with old factors, for as long as each step is a fifth of the last or less."""
    last, norm = np.inf, inverse.scaled_norm(values)
    while np.isfinite(residuals := equations.residuals(values)).all():
        values = values - (step := inverse(residuals))
        if (length := norm(step)) <= 10 * TOLERANCE:
            return values
        if not length < 0.2 * last:
            break
        last = length
    return None
