"""Levenberg-Marquardt in rounds, each on the target that the network's own residual gives it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np
from threadpoolctl import ThreadpoolController

from jaxprec.core import Iterate, Method, Problem, State, Steps, Stop
from jaxprec.errors import InputError
from jaxprec.linalg import Preconditioning
from jaxprec.neural.fits import Fit, GlobalFit, LocalFit
from jaxprec.neural.nets import LocalModel, Model
from jaxprec.neural.objectives.level_sampler import LevelSampler
from jaxprec.neural.objectives.scaling import scaled_model
from jaxprec.neural.objectives.target import Target
from jaxprec.shared_settings import Shared
from jaxprec.typing import Header

SAFETY = 0.8  # the share of the tolerance that training aims for. The rest is for sampling and Newton steps
WORTHWHILE = 0.8  # the factor by which the error must shrink to count as progress
PATIENCE = 12  # a stall: 6 rounds without progress that double the work so far, or 3 that quadruple it

ONE_LEVEL = (
    "Auto fits LocalMLPs to one time step after another, as each step has boxes of its own. Give the March "
    "window=1."
)
WEAK_PRECONDITIONER = "The preconditioner is too weak to iterate with. Lower its drop tolerance."


@dataclass(frozen=True)
class SecondOrder(Method):
    """What `Auto` does with a network on linear equations. Its rounds go on until `tol`, a stall or `steps`.

    Attributes:
        tol: the error to reach in each field. The n steps of a march each get tol / √n, or in a wave, where
            a step's error also changes the velocity, tol / n.
        steps: the most to take.
        preconditioner: as for `Train`.
        forcing: in a Newton step, the share of the first error that may be left, if that is above `tol`.
    """

    tol: float
    steps: int
    preconditioner: Preconditioning
    forcing: float = 0.0

    def run(self, problem: Problem, iterate: Iterate, state: State) -> Steps:
        if len(iterate.values) > 1:
            raise InputError(ONE_LEVEL)
        if not state:
            model = scaled_model(problem, iterate, self.preconditioner, subdomains=1)
            begin_rounds(state, model)
        return self.rounds(problem, iterate, state, partial(self._fit, problem))

    def rounds(
        self, problem: Problem, iterate: Iterate, state: State, fit_of: Callable[[Model, Iterate], Fit | None]
    ) -> Steps:
        """Train the `model` of a state that `begin_rounds` has filled.

        `fit_of` finds a network's target and makes the `Fit` of the two, or None if they are not finite.
        """
        tol = self.aim(problem)
        steps_at_entry = state["steps"]

        def measured(model: Model, start: Iterate) -> Fit | None:
            with problem.clock.phase("residuals"), _ONE_BLAS_THREAD:
                return fit_of(model, start)

        while True:
            start = replace(iterate, steps=iterate.steps + state["steps"])
            fit = measured(state["model"], start)
            if fit is None:
                return self._diverged(problem, start, state)
            if state["steps"] > steps_at_entry:
                yield fit.iterate

            error = float(fit.errors.max())
            goal = state.setdefault("goal", max(tol, self.forcing * min(1, error)))
            # A time step is followed however little it changes, or the network would lag behind.
            if error <= goal and (state["steps"] or problem.equations.is_steady or not error):
                stopped: Stop = "tolerance" if error <= tol else "inexact"
                return replace(fit.iterate, stopped=stopped if fit.target.is_known else "stalled")

            # "progress" holds the error, the steps and the work at the last round that made progress.
            if "best" not in state or _is_progress(error, state["progress"][0], goal):
                state.update(best=state["model"], progress=(error, state["steps"], state["work"]))
            best_error = state["progress"][0]
            is_stalled = _is_flat(state, fit.round) and not fit.can_grow(state["memory"])
            if is_stalled or state["steps"] >= self.steps:
                # What a stall has added to the network was of no use, unless it has just met the tolerance.
                is_last_better = error <= (tol / SAFETY if is_stalled else best_error)
                if not is_last_better:
                    fit = measured(state["best"], start) or fit
                return replace(fit.iterate, stopped="stalled" if is_stalled else "steps")

            count = min(fit.round, self.steps - state["steps"])
            with problem.clock.phase("training"), _ONE_BLAS_THREAD:
                model, memory, work = fit.improved(state["memory"], min(goal, error), count)
            state.update(model=model, memory=memory, steps=state["steps"] + count, work=state["work"] + work)

    def aim(self, problem: Problem) -> float:
        """The error at which training stops."""
        order = max(problem.system.evolution.orders) if problem.system.is_time_dependent else 0
        return max(SAFETY * self.tol / problem.time_steps ** (order / 2), 1e-14)

    def assess(self, problem: Problem, iterate: Iterate, carried: Header) -> tuple[Iterate, Header]:
        """A steady result is measured on the system's own equations, and not on Newton's last tangent."""
        if not problem.equations.is_steady or iterate.stopped == "diverged":
            return super().assess(problem, iterate, carried)
        assert isinstance(iterate.field, Model)
        fit = problem.context.cache.pop("fit", None)
        if not (fit and fit.iterate.field is iterate.field and fit.problem.equations is problem.equations):
            with problem.clock.phase("residuals"), _ONE_BLAS_THREAD:
                fit = self._fit(problem, iterate.field, iterate)
        assert fit is not None
        stopped = iterate.stopped
        if fit.target.is_known and stopped in ("tolerance", "stalled", "steps"):
            if fit.errors.max() <= self.tol:
                stopped = "tolerance"
            elif stopped == "tolerance":
                stopped = "stalled"
        remedies = {"stalled": fit.advice, "steps": "Give Auto more steps=."}
        advice = remedies.get(stopped) if fit.target.is_known else WEAK_PRECONDITIONER
        return replace(fit.iterate, stopped=stopped).reporting(advice=advice, bound=fit.target.bound), carried

    def _fit(self, problem: Problem, model: Model, start: Iterate) -> Fit | None:
        """The `Fit` of the network and its target, or None if either is not finite."""
        target = Target.of(problem, model, start, self.preconditioner)
        if np.isnan(target.iterate.loss):
            return None
        if isinstance(model, LocalModel):
            fit: Fit = LocalFit(problem, target, LevelSampler(problem, target))
        else:
            fit = GlobalFit(problem, target)
        problem.context.cache["fit"] = fit
        return fit

    def _diverged(self, problem: Problem, start: Iterate, state: State) -> Iterate:
        model = state["best" if "best" in state else "model"]
        target = Target.of(problem, model, start, self.preconditioner)
        return replace(target.iterate, stopped="diverged")


def begin_rounds(state: State, model: Model) -> None:
    """Fill the state from which `SecondOrder.rounds` starts to train `model`."""
    state.update(model=model, memory={}, steps=0, work=0)


def _is_progress(error: float, before: float, goal: float) -> bool:
    """Whether the error has shrunk by `WORTHWHILE`, or by a tenth of the decades left to the goal."""
    return error < before * max(WORTHWHILE, min(goal / before, 1) ** 0.1)


def _is_flat(state: State, steps_per_round: int) -> bool:
    """Whether the rounds and the work since the last progress have used up the `PATIENCE`."""
    _, steps, work = state["progress"]
    rounds = (state["steps"] - steps) / steps_per_round
    growth = min(state["work"] / max(work, 1), 4)
    return growth >= 2 and rounds * growth >= PATIENCE


_thread_pools = cache(ThreadpoolController)
# BLAS's idle threads spin, and would take half the cores from the steps.
_ONE_BLAS_THREAD = Shared(lambda: _thread_pools().limit(limits=1, user_api="blas"))
