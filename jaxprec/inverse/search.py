"""The trials that `Invert` chooses among: a first one, and then those along each Gauss-Newton step."""

from __future__ import annotations

from collections.abc import Generator
from contextlib import suppress

import numpy as np

from jaxprec.core import Iterate, Method, State
from jaxprec.errors import DivergenceError, InputError, SingularError
from jaxprec.inverse import all_at_once
from jaxprec.inverse.forward import ForwardModel, Trial
from jaxprec.inverse.prior import Prior

STEP_TOLERANCE = 0.2  # the length of the last step, in standard deviations of the answer
LARGE_MISFIT = 0.3  # a first misfit, relative to the observations' spread, from which shooting may stick
MAX_JOINT_VALUES = 10**5  # the most values, over all levels, that are fitted together with the unknowns
STEP_FRACTIONS = 3.0 ** -np.arange(15)  # to try in turn

FAILURES = (InputError, SingularError, DivergenceError)  # of a solve, far from the true unknowns


def first_trial(
    forward: ForwardModel, guesses: np.ndarray, method: Method, state: State
) -> Generator[Iterate, None, Trial]:
    """The trial at the `guesses`, or if a nonlinear system is then far from the data, at better ones."""
    if not _suits_all_at_once(forward):
        return (yield from forward.solve(guesses, None, method, state.child("first")))
    trial = None
    failure = None
    try:
        trial = yield from forward.solve(guesses, None, method, state.child("first"))
    except DivergenceError as error:
        failure = error
    if trial is None or forward.misfit(trial) > LARGE_MISFIT:
        with suppress(*FAILURES):
            with forward.problem.clock.phase("inverting"), np.errstate(all="ignore"):
                weights, values = all_at_once.fitted(forward, guesses)
            refitted = yield from forward.solve(weights, None, method, state.child("refitted"), values)
            if trial is None or forward.misfit(refitted) < forward.misfit(trial):
                trial = refitted
    if trial is None:
        assert failure is not None
        raise failure
    return trial


def line_search(
    forward: ForwardModel,
    trial: Trial,
    target: np.ndarray,
    length: float,
    prior: Prior,
    method: Method,
    state: State,
) -> Generator[Iterate, None, Trial | None]:
    """Backtrack from the weights `target` towards `trial`. Return the first likelier trial, or None.

    `length` is the distance to the target, in standard deviations.
    """

    def cost(trial: Trial) -> float:
        """Twice the negative logarithm of the trial's posterior probability."""
        squares = [residuals @ residuals for residuals in trial.residuals]
        return squares @ prior.noise**-2.0 + prior.penalty(trial.weights)

    step = forward.limited(target - trial.weights)
    is_worth_trying = STEP_FRACTIONS * max(length, 10 * abs(step).max()) > STEP_TOLERANCE / 2
    for k, fraction in enumerate(STEP_FRACTIONS[is_worth_trying]):
        with suppress(*FAILURES):
            weights = trial.weights + fraction * step
            candidate = yield from forward.solve(weights, trial, method, state.child(str(k)))
            if cost(candidate) < cost(trial):
                return candidate
    return None


def _suits_all_at_once(forward: ForwardModel) -> bool:
    """Whether the system is nonlinear and small, and all its unknowns are numbers."""
    system = forward.problem.system
    levels = len(forward.march.times) if forward.march else 1
    return not system.is_linear and forward.has_numbers_only and system.size * levels <= MAX_JOINT_VALUES
