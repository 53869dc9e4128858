"""`LocalMLPs` of space and time, trained on a whole Runge-Kutta march as one coupled window."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from jaxprec.core import Iterate, Problem, State, Steps, interim, mapped
from jaxprec.equations import LinearEquations, Solver
from jaxprec.functions import Pieces, SpaceTime, stacked
from jaxprec.marching.run import Run
from jaxprec.marching.runge_kutta import RungeKuttaMarch
from jaxprec.neural.fits import LocalFit
from jaxprec.neural.nets import LocalModel, Model, Scaling
from jaxprec.neural.objectives.march_sampler import MarchSampler
from jaxprec.neural.objectives.scaling import new_model, through_time
from jaxprec.neural.objectives.target import Target
from jaxprec.neural.second_order import SecondOrder, begin_rounds

ABOVE_NOISE = 1e7  # the least that a field is scaled to, in units of its rounding errors


@dataclass(frozen=True)
class WholeMarch:
    """A sweep finds the target u_θ − P⁻¹F(u_θ) step by step, with P iterated until the equations hold.

    The first sweep starts from no network, and chooses the steps. Its target is held until the network meets
    it. Later sweeps start from the network's own values, and training ends once it meets such a target.

    Attributes:
        march: the times, the scheme and its tolerance.
        method: for the rounds of training.
        solver: the iteration with P.
    """

    march: RungeKuttaMarch
    method: SecondOrder
    solver: Solver

    def run(self, state: State) -> Steps:
        """The state holds the last sweep's "target", and in "swept at" the training steps taken before it."""
        if "target" not in state:
            yield from interim(self._first_sweep(state))
        rounds = state.child("rounds")
        while True:
            problem = self._problem(state)
            problem.context.cache.pop("samples", None)
            problem.context.cache["swept"] = self._swept(state)  # which spares the estimate a march
            fit_of = partial(self._fit, problem, state)
            start = Iterate(state["target"].values[-1:])
            is_swept_from_network = state["swept at"] == rounds["steps"] > 0
            if is_swept_from_network:
                answer = fit_of(rounds["model"], replace(start, steps=rounds["steps"])).iterate
                if answer.report["error"] <= self.method.tol:
                    return self._shown(replace(answer, stopped="tolerance"), state)
            if not state.get("is_met"):
                steps = self.method.rounds(problem, start, rounds, fit_of)
                answer = yield from mapped(partial(self._shown, state=state), steps)
                if answer.stopped != "tolerance" or not answer.steps:
                    advice = fit_of(rounds["model"], start).advice if answer.stopped == "stalled" else None
                    return answer.reporting(advice=advice)
                state.update(is_met=True)
            yield from interim(self._sweep(rounds["model"], state))

    def _first_sweep(self, state: State) -> Steps:
        sweep = state.child("sweep")
        swept = yield from self.march.run(self.solver, sweep)
        assert swept.field is not None and swept.pieces is not None
        target: Any = stacked(swept.field)
        model = self._new_model(target.values, sweep["noise"])
        report = swept.report | self.march.problem.factors.latest
        state.advance(target=target, breaks=swept.pieces.breaks, report=report)
        state.update({"swept at": 0, "warnings": swept.warnings, "failure": swept.failure})
        begin_rounds(state.child("rounds"), model)
        return swept

    def _sweep(self, model: LocalModel, state: State) -> Steps:
        dofs = self.march.problem.system.dofs

        def network(times: np.ndarray) -> np.ndarray:
            return model.of_components(*through_time(dofs, times)).reshape(len(times), -1)

        run = Run(self.march, self.solver, state.child("sweep"), state["breaks"], None, network=network)
        swept = yield from run.completed()
        assert swept.field is not None and swept.pieces is not None
        del state["sweep"]
        state.update(target=stacked(swept.field), breaks=swept.pieces.breaks, is_met=False)
        state["swept at"] = state["rounds"]["steps"]
        return swept

    def _new_model(self, levels: np.ndarray, noise: np.ndarray) -> Model:
        problem = self.march.problem
        times = np.linspace(self.march.times[0], self.march.times[-1], 9)
        dofs = problem.system.dofs
        spreads = np.hypot(dofs.spreads(levels), ABOVE_NOISE * noise)
        outputs = Scaling(dofs.means(levels), spreads[dofs.field_of_component])
        return new_model(problem, *through_time(dofs, times), outputs, subdomains=1)

    def _problem(self, state: State) -> Problem:
        """The problem for the rounds. Its equations are a placeholder, which only gives them the unknowns."""
        problem = self.march.problem
        return problem.on(LinearEquations.interpolating(problem.system, state["target"].values[-1:]))

    def _fit(self, problem: Problem, state: State, model: Model, start: Iterate) -> LocalFit:
        scales = problem.system.dofs.by_field(np.asarray(model.outputs.factor))
        iterate = replace(start, field=model, scales=scales, stopped="running")
        target = Target(iterate, state["target"].values, np.full(len(scales), np.nan), is_known=True)
        return LocalFit(problem, target, MarchSampler(problem, target, self._pieces(state)))

    def _pieces(self, state: State) -> Pieces:
        return Pieces(state["breaks"], self.march.scheme.knots)

    def _swept(self, state: State) -> Iterate:
        """The target, as a march's answer."""
        target = state["target"]
        pieces = self._pieces(state)
        return Iterate(
            target.values[-1:], target, report=state["report"], times=self.march.times, pieces=pieces
        )

    def _shown(self, iterate: Iterate, state: State) -> Iterate:
        """The network as a march's answer, with the first sweep's report on the time steps."""
        assert iterate.field is not None
        times = self.march.times
        error = iterate.report["error"]
        iterate = replace(
            iterate,
            field=SpaceTime(iterate.field, times),
            times=times,
            report=state["report"] | iterate.report,
            loss=error**2,
            residual=error,
            warnings=tuple(state["warnings"]),
            failure=state["failure"],
        )
        return iterate.reporting(applications=self.march.problem.factors.applications.total())
