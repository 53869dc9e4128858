"""Continuation, for equations that Newton's method does not solve from where they start.

It follows the solution of F(u) = (1 − λ) F(u₀) from λ = 0 to 1. If u₀ is a body at rest, λ is the share of
the loads and of the Dirichlet values that is applied.
"""

from dataclasses import replace

from jaxprec.core import Iterate, Problem, State, Steps, finish
from jaxprec.equations.assembler import NonlinearEquations
from jaxprec.errors import NEWTON_REMEDY, DivergenceError, InputError, SingularError
from jaxprec.nonlinear.newton import Newton

ITERATIONS = 12  # of Newton's method, for one increment
SMALLEST_INCREMENT = 2.0**-10  # of λ
MOST_INCREMENTS = 100  # that are tried


def converged(newton: Newton, problem: Problem, iterate: Iterate, state: State) -> Steps:
    """Run Newton's method with exact linear solves, and raise `DivergenceError` unless it converges."""
    iterate = yield from newton.run(problem, iterate, state)
    if iterate.stopped != "direct":
        raise DivergenceError(
            f"Newton's method did not converge in {newton.iterations} iterations. {NEWTON_REMEDY}"
        )
    return iterate


def continued(newton: Newton, problem: Problem, start: Iterate, failure: DivergenceError) -> Iterate:
    """The solution by increments, which halve after a failure and double after two successes."""
    equations = problem.equations
    assert isinstance(equations, NonlinearEquations)
    first_residuals = equations.residuals(start.values)
    corrector = replace(newton, iterations=ITERATIONS)
    iterate = start
    reached = 0.0
    increment = 0.25
    has_succeeded = False  # with the last increment
    for _ in range(MOST_INCREMENTS):
        load = min(reached + increment, 1.0)
        partly_loaded = problem.on(replace(equations, offset=(1 - load) * first_residuals))
        guess = Iterate(iterate.values, steps=start.steps)
        try:
            iterate = finish(converged(corrector, partly_loaded, guess, State()))
        except (DivergenceError, SingularError, InputError):  # the last is for a NaN
            increment = (load - reached) / 2
            has_succeeded = False
            if increment < SMALLEST_INCREMENT:
                break
            continue
        if load == 1:
            return iterate
        reached = load
        if has_succeeded:
            increment *= 2
        has_succeeded = True
    raise DivergenceError(f"{failure} In small increments, it reached {reached:.1%} of the load.") from None
