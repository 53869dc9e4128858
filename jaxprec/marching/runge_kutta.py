"""A march by Runge-Kutta steps, which is repeated with halved steps where their errors do not just add up."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from jaxprec.core import Iterate, State, Steps, interim
from jaxprec.equations import Solver
from jaxprec.marching.run import Run
from jaxprec.marching.time_problem import TimeProblem

MOST_HALVINGS = 5  # of all the steps
ROUNDING_ERROR = 1e-7  # below which rounding is to blame, if shorter steps do not lower the error

AT_ROUNDING = "The equations amplify rounding errors to {:.1e}, so no steps can meet tol={:g}."
AMPLIFIED = (
    "The equations amplify small errors, and shorter steps no longer help: their error is {:.1e}, which "
    "misses tol={:g}. The solution may be chaotic over this span."
)


class _Convergence(NamedTuple):
    """How a march's error is expected to fall when all its steps are halved.

    Attributes:
        first_gain: the factor by which it falls, until that is measured.
        least_gain: the factor below which the halvings have stalled.
        power: 1 if the errors that are removed and that are left add up, and 2 if their squares do.
    """

    first_gain: float
    least_gain: float
    power: int

    def remaining_error(self, change: float, gain: float) -> float:
        """The error after a halving that has made this relative `change`, by Richardson's extrapolation."""
        if not change < 0.1:
            return change
        return change / (max(gain, self.least_gain) ** self.power - 1) ** (1 / self.power)


_AMPLIFIED_ERRORS = _Convergence(8.0, 2.0, 1)
_LOST_RIPPLES = _Convergence(1.6, 1.3, 2)


@dataclass(frozen=True)
class RungeKuttaMarch(TimeProblem):
    """A classical march, whose steps a tolerance chooses or the user's times fix."""

    def run(self, solver: Solver, state: State) -> Steps:
        """Where the equations amplify the steps' errors, or the steps lose ripples, all are halved."""
        run = Run(self, solver, state, self.times, self.tol)
        answer = yield from run.completed()
        if not self.tol:
            return answer
        if run.global_error.lost > self.tol / 2:
            convergence = _LOST_RIPPLES
        elif run.global_error.is_amplified:
            convergence = _AMPLIFIED_ERRORS
        else:
            return answer

        last_change = np.inf
        for count in range(MOST_HALVINGS):
            assert answer.pieces is not None
            breaks = answer.pieces.breaks
            ends = np.sort(np.r_[breaks, (breaks[1:] + breaks[:-1]) / 2])
            run = Run(self, solver, state.child(f"halved {count}"), ends, None)
            finer = yield from interim(run.completed())
            change = run.distance(answer)
            gain = min(last_change / change, 2.0**self.scheme.stages) if count else convergence.first_gain
            error = convergence.remaining_error(change, gain)
            answer = finer.reporting(time_error=max(error, finer.report["time_error"]))
            has_stalled = gain < convergence.least_gain and count > 1
            if error <= self.tol * 0.5 ** (1 / convergence.power) or has_stalled:
                break
            last_change = change
        return with_time_verdict(answer, self.tol)


def with_time_verdict(answer: Iterate, tol: float | None) -> Iterate:
    """The answer with a failure if its time steps miss `tol`, or with a warning if only rounding is left."""
    error = answer.report.get("time_error")
    if not (tol and error and error > 1.5 * tol):
        return answer
    if error < ROUNDING_ERROR:
        return replace(answer, warnings=(*answer.warnings, AT_ROUNDING.format(error, tol)))
    return replace(answer, failure=answer.failure or AMPLIFIED.format(error, tol))
