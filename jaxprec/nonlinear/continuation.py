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
SMALLEST = 2.0**-10  # increment of λ
INCREMENTS = 100  # that are tried, at most


def converged(newton: Newton, problem: Problem, iterate: Iterate, state: State) -> Steps:
    """Newton's method with exact linear solves, or a `DivergenceError`."""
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
    first = equations.residuals(start.values)
    corrector = replace(newton, iterations=ITERATIONS)
    iterate, reached, increment, growth = start, 0.0, 0.25, 1
    for _ in range(INCREMENTS):
        share = min(reached + increment, 1.0)
        partial = problem.on(replace(equations, offset=(1 - share) * first))
        try:
            iterate = finish(
                converged(corrector, partial, Iterate(iterate.values, steps=start.steps), State())
            )
        except (DivergenceError, SingularError, InputError):  # the last is for a NaN
            increment, growth = (share - reached) / 2, 1
            if increment < SMALLEST:
                break
            continue
        if share == 1:
            return iterate
        reached, increment, growth = share, growth * increment, 2
    raise DivergenceError(f"{failure} In small increments, it reached {reached:.1%} of the load.") from None
