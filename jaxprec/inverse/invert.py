"""Gauss-Newton on the unknowns, with the solution's network following them."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass, replace

import numpy as np

from jaxprec.core import Iterate, Method, Methods, Problem, State, Steps, Stop, as_method
from jaxprec.errors import InputError
from jaxprec.inverse import error_bars
from jaxprec.inverse.forward import ForwardModel, Trial
from jaxprec.inverse.observations import Observations
from jaxprec.inverse.parameters import FittedNumber, is_unbounded, split_by_unknown
from jaxprec.inverse.prior import Prior
from jaxprec.inverse.search import STEP_TOLERANCE, first_trial, line_search
from jaxprec.methods import Auto, March
from jaxprec.neural.trainer import Trainer

UNSETTLED = (
    "The inversion {} before the unknowns settled. Give better guesses, and positive=True where it holds."
)

logger = logging.getLogger("jaxprec")


@dataclass(frozen=True)
class Invert(Method):
    """Recover a system's unknowns from observations, by regularised Gauss-Newton steps.

    Each step linearises the observations in the unknowns, and moves to the likeliest values.
    `inner` then trains the solution's network on the residual. A field's last layer is fitted, under
    a smoothness prior that is chosen from the observations alone, as the noise is if not given.

    Attributes:
        observations: of the solution.
        inner: the method for the PDE, as in `solve`. A `March` is by default trained as one coupled window
            with no causal weights. One that has a `window` is marched anew for each trial.
        iterations: how many steps to take, at most.

    Example:
        >>> sol = jp.solve(system.at(k=jp.Unknown(1.0)), jp.Invert(jp.Observations(points, values)))
        >>> sol.args["k"], sol.report.deviations["k"]
    """

    handles = "unknowns"
    observations: Observations
    inner: Methods | None = None
    _: KW_ONLY
    iterations: int = 30

    def __post_init__(self) -> None:
        Observations.require(self.observations)
        march = self._march
        if march and march.remesh:
            raise InputError("Invert differentiates all the steps of a march at once, so it cannot remesh.")
        if not (isinstance(self.iterations, int | np.integer) and self.iterations > 0):
            raise InputError(f"Invert needs a positive whole number of iterations, not {self.iterations!r}.")

    def run(self, problem: Problem, iterate: Iterate, state: State) -> Steps:
        system = problem.system
        march = self._march
        if system.is_time_dependent and march is None:
            raise InputError(
                "The system depends on time. Give Invert the times too: Invert(data, jp.March(times))."
            )
        inner = march.inner if march else self.inner
        method = as_method(inner or Auto().trainer(1e-3, 6500))
        forward = ForwardModel.of(problem, march, self.observations)
        rough = method  # the method for the trials
        if isinstance(method, Auto | Trainer):  # which need little training, as P⁻¹F corrects what is left
            rough = Auto(preconditioner=method.preconditioner).trainer(1e-2, 2000)
        noise, least_noise = _initial_noise(self.observations)
        prior = Prior.of(forward.parameters, system.points[:: 1 + system.size // 2000], noise)
        if "weights" in state:
            prior = replace(prior, **state["prior"])
            trial = forward.restored(state["weights"], state["iterate"], rough)
        else:
            first = as_method(march.first) if march and march.first and not march.window else rough
            guesses, _ = prior.before_data()
            trial = yield from first_trial(forward, guesses, first, state)

        stopped: Stop = "steps"
        deviations = state.get("deviations", prior.deviations)
        for iteration in range(state.get("iteration", 0), self.iterations):
            with problem.clock.phase("inverting"):
                data = forward.linearised(trial)
                prior = prior.widened(data, is_unbounded(forward.parameters)).tuned(data, least_noise)
                target, precision_root = prior.posterior(data)
                deviations = np.linalg.norm(np.linalg.inv(precision_root), axis=1)
            length = float(np.linalg.norm(precision_root @ (target - trial.weights)))
            logger.debug(
                "Step %d of the inversion: %.1e deviations long, noise %s", iteration, length, prior.noise
            )
            if length < STEP_TOLERANCE:
                stopped = "tolerance"
                break
            better = yield from line_search(
                forward, trial, target, length, prior, rough, state.child("search")
            )
            if better is None:
                stopped = "tolerance" if length < 1 else "stalled"
                break
            trial = better
            answer = yield from forward.answer(trial, rough, state.child("answer"))
            tuning = {"shapes": prior.shapes, "noise": prior.noise, "widths": prior.widths}
            state.advance(iteration=iteration + 1, weights=trial.weights, iterate=trial.iterate, prior=tuning)
            state.update(deviations=deviations)
            yield answer.reporting(noise=prior.noise.tolist(), **self.observations.counts)

        last = yield from forward.solve(trial.weights, trial, method, state.child("last"))
        answer = yield from forward.answer(forward.assessed(last, method), method, state.child("last answer"))
        with problem.clock.phase("inverting"):
            root = error_bars.covariance_root(forward, trial, prior, deviations)
        answer = replace(
            answer,
            args=error_bars.with_field_error_bars(forward.parameters, answer.args, root, prior),
            stopped=stopped,
            warnings=(*answer.warnings, *_warnings(forward, last, stopped, deviations / prior.deviations)),
            failure=UNSETTLED.format("stalled") if stopped == "stalled" else answer.failure,
        )
        return answer.reporting(
            noise=prior.noise.tolist(),
            deviations=error_bars.number_deviations(forward.parameters, last.weights, root),
            **self.observations.counts,
        )

    @property
    def _march(self) -> March | None:
        """The inner method, if that is a march."""
        inner = None if self.inner is None else as_method(self.inner, "Invert", allows="time")
        return inner if isinstance(inner, March) else None


def _initial_noise(observations: Observations) -> tuple[np.ndarray, np.ndarray]:
    """For each measured component, the noise to start from and the least that its estimate may reach.

    If the noise is given it is not estimated, and the second array is empty.
    """
    is_measured = np.isfinite(observations.values).any(axis=0)
    if observations.noise is not None:
        noise = np.broadcast_to(observations.noise, is_measured.shape)[is_measured]
        return noise.astype(float), np.zeros(0)
    values = observations.values[:, is_measured]
    sizes = np.maximum(np.nanstd(values, axis=0), 1e-6 * np.nanmax(abs(values), axis=0))
    sizes[sizes == 0] = 1
    return 0.1 * sizes, 1e-3 * sizes


def _warnings(forward: ForwardModel, last: Trial, stopped: str, remaining: np.ndarray) -> Iterator[str]:
    """Reasons to doubt the answer. `remaining` is each weight's posterior deviation over its prior one."""
    if stopped == "steps":
        yield UNSETTLED.format("took all its iterations")
    pairs = zip(forward.measured, last.residuals, strict=True)
    if all(0 < 0.95 * component.values.std() < np.sqrt(np.mean(r**2)) for component, r in pairs):
        yield "The solution fits the observations no better than their mean. Check the form and the units."
    for name, ratios in split_by_unknown(forward.parameters, remaining).items():
        if isinstance(forward.parameters[name], FittedNumber) and ratios[0] > 0.1:
            yield f"The observations do not determine {name!r}: other values fit them as well."
