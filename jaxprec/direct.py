"""The classical solve: the oracle that tells mesh error from training error."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from jaxprec import linalg
from jaxprec.core import Iterate, Method, Problem, State, Steps
from jaxprec.core.iterate import statistics
from jaxprec.core.method import nested
from jaxprec.equations import Equations, ForwardSubstitution, Jacobians, Solver
from jaxprec.errors import DivergenceError
from jaxprec.functions import Interpolated
from jaxprec.linalg import Preconditioner, Preconditioning
from jaxprec.linalg.partition import splits
from jaxprec.linalg.solver import Cycle
from jaxprec.nonlinear.chord import Root, chord
from jaxprec.nonlinear.continuation import continued, converged
from jaxprec.nonlinear.newton import Newton

TOLERANCE = 1e-10  # of Newton's method
ITERATIONS = 100  # of Newton's method, at most
STALE_ITERATIONS = 10  # chord steps, after which the next time step takes a new Jacobian


@dataclass(frozen=True)
class Direct(Method):
    """Solve exactly, by sparse LU. The solution interpolates as the discretisation does.

    Where the LU would be costly, as in a large solid, it iterates with `amg`, and the report says so.
    A nonlinear system takes damped Newton steps, and if those diverge its load in parts. When marching,
    the last step's factors are tried first.

    Attributes:
        drop_tol: if given, a Krylov iteration with an ILU of this tolerance replaces the LU, unless it fails.

    Example:
        >>> values = jp.solve(system, jp.Direct()).values
    """

    drop_tol: float | None = None

    def run(self, problem: Problem, iterate: Iterate, state: State) -> Steps:
        equations = problem.equations
        if not equations.is_linear:
            return (yield from self._nonlinear(problem, iterate, state))
        dofs = equations.dofs
        inverse = ForwardSubstitution(equations.linear_part, self.solver(problem))
        if "values" not in state:
            with problem.clock.phase("solving"), np.errstate(all="ignore"):
                values = inverse(-equations.residuals(0 * iterate.values))
                # An iteration's tolerance is relative to a field's offset, so a large one needs a correction.
                is_iterated = self.drop_tol or problem.factors.report
                if is_iterated and dofs.offsets(values, 100 * dofs.spreads(values)).any():
                    values -= inverse(equations.residuals(values))
            if not np.isfinite(values).all():
                raise DivergenceError("The solution has grown to infinity. Check the signs in the equations.")
            state["values"] = values
            yield Iterate(values, steps=iterate.steps, is_interim=True)
        return _solved(problem, iterate, state["values"], inverse)

    def solver(self, problem: Problem) -> Solver:
        factors = problem.factors
        if not self.drop_tol:
            return factors.exact
        factory = linalg.as_factory(linalg.ilu, factors.lineage)
        build = partial(factory.build, drop_tol=self.drop_tol)
        if splits(problem.system.size, factors.devices):
            build = partial(factors.schwarz, drop_tol=self.drop_tol)
        return _iterating(problem, lambda row: factors.cached(self, row, build))

    def _nonlinear(self, problem: Problem, iterate: Iterate, state: State) -> Steps:
        """Try chord steps with the last solve's factors, then Newton's method, and then continuation."""
        cache = problem.context.cache
        key = "chord", problem.equations.history.shape, iterate.values.shape
        if key in cache and not state:
            inverse = cache.pop(key)
            with problem.clock.phase("solving"):
                root = _by_chord(problem.equations, iterate.values, inverse)
            if root:
                if root.iterations <= STALE_ITERATIONS:
                    cache[key] = inverse
                return _solved(problem, iterate, root.values, inverse)
        newton = Newton(ITERATIONS, self, damping=None, tol=TOLERANCE)
        try:
            iterate = yield from converged(newton, problem, iterate, state)
        except DivergenceError as error:
            iterate = continued(newton, problem, iterate, error)
        cache[key] = iterate.inverse
        return iterate


@dataclass(frozen=True)
class Iterated(Direct):
    """As `Direct`, by a Krylov iteration with the user's `preconditioner`."""

    preconditioner: Preconditioning = linalg.ilu

    def solver(self, problem: Problem) -> Solver:
        return _iterating(problem, partial(problem.factors.preconditioner, self.preconditioner))


def has_direct(method: Method) -> bool:
    """Whether a method is or holds `Direct`, which finds nodal values and fits no function."""
    return any(isinstance(part, Direct) for part in nested(method))


def _solved(problem: Problem, start: Iterate, values: np.ndarray, inverse: ForwardSubstitution) -> Iterate:
    function = Interpolated(values, problem.system.interpolant)
    iterate = Iterate(values, function, "direct", start.steps, inverse=inverse)
    return iterate.reporting(**problem.factors.report)


def _by_chord(equations: Equations, guess: np.ndarray, inverse: ForwardSubstitution) -> Root | None:
    norm = inverse.scaled_norm(guess)
    dofs = equations.dofs
    return chord(
        lambda values: inverse(equations.residuals(values)),
        guess,
        lambda change, _: norm(change) / TOLERANCE / 10,
        lambda values: dofs.rms(values)[dofs.field_of_unknown],
    )


def _iterating(problem: Problem, preconditioner: Callable[[Jacobians], Preconditioner]) -> Solver:
    """A Krylov iteration with each matrix's P. Where that fails, the matrix is solved as by `Direct()`."""
    factors = problem.factors

    def solve(row: Jacobians, b: np.ndarray) -> np.ndarray:
        P = preconditioner(row)
        inverse = factors.inverse(row, Cycle.of(P))
        if isinstance(inverse.method, Cycle) and "probed" not in problem.context.cache:
            problem.context.cache["probed"] = True
            inverse.method.trusted = np.inf  # an iteration would converge on a singular system too
        x = inverse.solve(b)
        factors.report.clear()
        factors.report.update(statistics(P) if isinstance(inverse.method, Cycle) else {})
        return x

    return solve
