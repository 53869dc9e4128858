"""Gauss-Newton on the unknowns, with the solution's network following them."""

from __future__ import annotations

import logging
from collections.abc import Generator, Iterator
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, replace

import numpy as np

from jaxprec.core import Iterate, Method, Methods, Problem, State, Steps, Stop, as_method
from jaxprec.errors import DivergenceError, InputError, SingularError
from jaxprec.inverse import all_at_once
from jaxprec.inverse.forward import ForwardModel, Trial
from jaxprec.inverse.observations import Observations
from jaxprec.inverse.parameters import Number, Parameters, ends, is_unbounded, with_weights
from jaxprec.inverse.prior import Prior
from jaxprec.methods import Auto, March
from jaxprec.neural.trainer import Trainer
from jaxprec.system.field import Values

CONVERGED = 0.2  # the length of the last step, in standard deviations of the answer
FAR = 0.3  # a first misfit, relative to the observations' spread, from which shooting may stick
JOINT = 10**5  # the most values, over all levels, that are fitted together with the unknowns
SHARES = 3.0 ** -np.arange(15)  # of a step, to try in turn

UNSETTLED = (
    "The inversion {} before the unknowns settled. Give better guesses, and positive=True where it holds."
)

logger = logging.getLogger("jaxprec")


@dataclass(frozen=True)
class Invert(Method):
    """Recover a system's unknowns from observations, by regularised Gauss-Newton steps.

    Each step linearises the observations in the unknowns, by `differentiable`, and moves to the likeliest
    values. `inner` then trains the solution's network on the residual. A field's last layer is fitted, under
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
        if (march := self._march) and march.remesh:
            raise InputError("Invert differentiates all the steps of a march at once, so it cannot remesh.")
        if not (isinstance(self.iterations, int | np.integer) and self.iterations > 0):
            raise InputError(f"Invert needs a positive whole number of iterations, not {self.iterations!r}.")

    def run(self, problem: Problem, iterate: Iterate, state: State) -> Steps:
        system, march = problem.system, self._march
        if system.is_time_dependent and march is None:
            raise InputError(
                "The system depends on time. Give Invert the times too: Invert(data, jp.March(times))."
            )
        method = as_method((march.inner if march else self.inner) or Auto().trainer(1e-3, 6500))
        forward, rough = ForwardModel.of(problem, march, self.observations), method
        if isinstance(method, Auto | Trainer):  # the trials need little, as P⁻¹F corrects what is left
            rough = Auto(preconditioner=method.preconditioner).trainer(1e-2, 2000)
        noise, least = _noise(self.observations)
        prior = Prior.of(forward.parameters, system.points[:: 1 + system.size // 2000], noise)
        if "weights" in state:
            prior = replace(prior, **state["prior"])
            trial = forward.restored(state["weights"], state["iterate"], rough)
        else:
            first = as_method(march.first) if march and march.first and not march.window else rough
            trial = yield from _first_trial(forward, prior.start(), first, state)
        stopped: Stop = "steps"
        deviations = state.get("deviations", prior.deviations)
        for iteration in range(state.get("iteration", 0), self.iterations):
            with problem.clock.phase("inverting"):
                data = forward.linearised(trial)
                prior = prior.widened(data, is_unbounded(forward.parameters)).tuned(data, least)
                target, root = prior.posterior(data)
                deviations = np.linalg.norm(np.linalg.inv(root), axis=1)
            length = float(np.linalg.norm(root @ (target - trial.weights)))
            logger.debug(
                "Step %d of the inversion: %.1e deviations long, noise %s", iteration, length, prior.noise
            )
            search = _line_search(forward, trial, target, length, prior, rough, state.child("search"))
            if length < CONVERGED or (better := (yield from search)) is None:
                stopped = "tolerance" if length < 1 else "stalled"
                break
            answer = yield from forward.answer(trial := better, rough, state.child("answer"))
            tuning = {"shapes": prior.shapes, "noise": prior.noise, "widths": prior.widths}
            state.advance(iteration=iteration + 1, weights=trial.weights, iterate=trial.iterate, prior=tuning)
            state.update(deviations=deviations)
            yield answer.reporting(noise=prior.noise.tolist(), **self.observations.counts)
        last = yield from forward.solve(trial.weights, trial, method, state.child("last"))
        answer = yield from forward.answer(forward.assessed(last, method), method, state.child("last answer"))
        doubts = _doubts(forward, last, stopped, deviations / prior.deviations)
        with problem.clock.phase("inverting"):
            data = forward.linearised(trial)
            spread = prior.spread(data, trial.weights) if prior.shapes.size else np.diag(deviations)
            corrected = forward.linearised(forward.against_pde(trial))
            bias = prior.posterior(corrected)[0] - prior.posterior(data)[0]
        spread = np.c_[spread, bias]
        deviations = np.linalg.norm(spread, axis=1)
        answer = replace(answer, args=_with_error_bars(forward.parameters, answer.args, spread, prior))
        failure = UNSETTLED.format("stalled") if stopped == "stalled" else answer.failure
        return replace(
            answer, stopped=stopped, warnings=(*answer.warnings, *doubts), failure=failure
        ).reporting(
            noise=prior.noise.tolist(),
            deviations=_in_units(forward.parameters, last.weights, deviations),
            **self.observations.counts,
        )

    @property
    def _march(self) -> March | None:
        inner = None if self.inner is None else as_method(self.inner, "Invert", allows="time")
        return inner if isinstance(inner, March) else None


def _first_trial(
    forward: ForwardModel, guesses: np.ndarray, method: Method, state: State
) -> Generator[Iterate, None, Trial]:
    """At the `guesses`, or if a nonlinear system is then far from the data, at better ones."""
    system, march = forward.problem.system, forward.march
    are_numbers = all(isinstance(unknown, Number) for unknown in forward.parameters.values())
    if system.is_linear or not are_numbers or system.size * (len(march.times) if march else 1) > JOINT:
        return (yield from forward.solve(guesses, None, method, state.child("first")))
    trial, failure = None, None
    try:
        trial = yield from forward.solve(guesses, None, method, state.child("first"))
    except DivergenceError as error:
        failure = error
    if trial is None or forward.misfit(trial) > FAR:
        with suppress(InputError, SingularError, DivergenceError):
            with forward.problem.clock.phase("inverting"), np.errstate(all="ignore"):
                weights, values = all_at_once.fitted(forward, guesses)
            other = yield from forward.solve(weights, None, method, state.child("refitted"), values)
            trial = other if trial is None or forward.misfit(other) < forward.misfit(trial) else trial
    if trial is None:
        assert failure is not None
        raise failure
    return trial


def _line_search(
    forward: ForwardModel,
    trial: Trial,
    target: np.ndarray,
    length: float,
    prior: Prior,
    method: Method,
    state: State,
) -> Generator[Iterate, None, Trial | None]:
    """The first trial on the way back from `target`, `length` deviations off, that is likelier."""

    def cost(trial: Trial) -> float:
        """Twice the negative logarithm of its probability."""
        squares = [residuals @ residuals for residuals in trial.residuals]
        return squares @ prior.noise**-2.0 + prior.penalty(trial.weights)

    step = forward.limited(target - trial.weights)
    for k, share in enumerate(SHARES[SHARES * max(length, 10 * abs(step).max()) > CONVERGED / 2]):
        with suppress(
            InputError, SingularError, DivergenceError
        ):  # the equations may make no sense that far off
            other = yield from forward.solve(trial.weights + share * step, trial, method, state.child(str(k)))
            if cost(other) < cost(trial):
                return other
    return None


def _noise(observations: Observations) -> tuple[np.ndarray, np.ndarray]:
    """For each measured component, its noise or a guess at it, and then the least that it may be."""
    measured = np.isfinite(observations.values).any(axis=0)
    if observations.noise is not None:
        return np.broadcast_to(observations.noise, measured.shape)[measured].astype(float), np.zeros(0)
    values = observations.values[:, measured]
    sizes = np.maximum(np.nanstd(values, axis=0), 1e-6 * np.nanmax(abs(values), axis=0))
    sizes[sizes == 0] = 1
    return 0.1 * sizes, 1e-3 * sizes


def _doubts(forward: ForwardModel, last: Trial, stopped: str, remaining: np.ndarray) -> Iterator[str]:
    """`remaining` is the share of each weight's deviation in the prior that the data have left."""
    if stopped == "steps":
        yield UNSETTLED.format("took all its iterations")
    pairs = zip(forward.groups, last.residuals, strict=True)
    if all(0 < 0.95 * observed.std() < np.sqrt(np.mean(r**2)) for (_, observed), r in pairs):
        yield "The solution fits the observations no better than their mean. Check the form and the units."
    for (name, unknown), end in zip(forward.parameters.items(), ends(forward.parameters), strict=True):
        if isinstance(unknown, Number) and remaining[end - 1] > 0.1:
            yield f"The observations do not determine {name!r}: other values fit them as well."


def _with_error_bars(parameters: Parameters, args: Values, spread: np.ndarray, prior: Prior) -> Values:
    """`spread` is a root of the covariance of all the weights."""
    before = np.linalg.inv(replace(prior, noise=np.zeros(0)).posterior([])[1])
    parts = zip(parameters, *(np.split(root, ends(parameters)) for root in (spread, before)), strict=False)
    fields = {
        name: replace(args[name], root=root, prior=own) for name, root, own in parts if callable(args[name])
    }
    return args | fields


def _in_units(parameters: Parameters, weights: np.ndarray, deviations: np.ndarray) -> dict[str, float]:
    """The standard deviation of each unknown number, from that of its weight."""
    return {
        name: float(deviations[end - 1] * (unknown.value if unknown.positive else unknown.scaling.factor[0]))
        for (name, unknown), end in zip(
            with_weights(parameters, weights).items(), ends(parameters), strict=True
        )
        if isinstance(unknown, Number)
    }
