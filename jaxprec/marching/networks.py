"""Runge-Kutta steps for a network, which has a copy of itself at each stage."""

from dataclasses import replace
from typing import Any, cast

import jax
import numpy as np

from jaxprec.core import Iterate, Method, State, Steps, interim
from jaxprec.core.estimate import relative_errors
from jaxprec.equations import ForwardSubstitution, LinearEquations
from jaxprec.functions import Stack
from jaxprec.marching.runge_kutta import Run, RungeKuttaMarch


def trained(march: RungeKuttaMarch, inner: Method, state: State) -> Steps:
    """A classical march chooses the steps, as a network's noise would pass for an error of theirs.

    Each step then starts from the network's own values, and `inner` fits its stages in turn to the target
    u − P⁻¹F(u), with P iterated until the stages' equations hold. The state has the fitted `levels`.
    """
    problem = march.problem
    classical = yield from interim(march.run(problem.factors.exact, state.child("classical")))
    assert classical.pieces is not None and isinstance(classical.field, Stack)
    breaks = classical.pieces.breaks
    discrete = [segment.values for segment in cast(Any, classical.field.segments)]
    problem = replace(problem, time_steps=len(breaks) - 1)
    solver = ForwardSubstitution.iterating(inner.solver(problem), 1e-8)
    run = Run(march, solver, state.child("own"), breaks, None)
    if not run.state:
        run.begin()
        run.step()
        state.update(levels=(), last=Iterate(discrete[0][:1]))
    while True:
        targets = [level for segment in run.state["segments"] for level in segment.values][1:]
        for target in targets[len(state["levels"]) :]:
            equations = LinearEquations.interpolating(problem.system, target[None])
            start = state["last"].unmeasured(values=target[None])
            last = yield from interim(inner.run(problem.on(equations), start, state.child("fit")))
            last = replace(last, field=jax.device_get(last.field))
            del state["fit"]
            state.update(levels=(*state["levels"], (last.field, last.values[0])), last=last)
        fields, values = zip(*state["levels"], strict=True)
        run.continue_from(np.array(values[-march.scheme.stages :]))
        answer = _answer(march, run.answer(), state["last"], Stack((fields[0], *fields)))
        exact = np.concatenate(discrete[1 : len(run.state["segments"])])
        dofs = problem.system.dofs
        errors = relative_errors(dofs.rms(np.array(values[1:]) - exact), dofs.spreads(exact), answer.scales)
        answer = answer.with_errors(dofs, errors).reporting(time_error=classical.report["time_error"])
        if run.is_done or state["last"].stopped == "diverged":
            return answer
        yield answer
        with problem.clock.phase("solving"):
            run.step()


def _answer(march: RungeKuttaMarch, steps: Iterate, last: Iterate, field: Stack) -> Iterate:
    assert steps.times is not None
    now = steps.times[-1]
    stopped = "diverged" if last.stopped == "diverged" else "steps"
    answer = last.unmeasured(field=field, stopped=stopped, pieces=steps.pieces)
    answer = replace(answer, times=np.r_[march.times[march.times < now], now])
    return answer.reporting(time_steps=steps.report["time_steps"], bound=None)
