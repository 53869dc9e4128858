"""Runge-Kutta steps for a network, which has a copy of itself at each stage."""

from dataclasses import replace
from typing import Any, cast

import jax
import numpy as np

from jaxprec.core import Iterate, Method, Problem, State, Steps, interim
from jaxprec.core.estimate import relative_errors
from jaxprec.equations import ForwardSubstitution, LinearEquations
from jaxprec.functions import Stack
from jaxprec.marching.run import Run
from jaxprec.marching.runge_kutta import RungeKuttaMarch


def trained(march: RungeKuttaMarch, inner: Method, state: State) -> Steps:
    """March a network. A classical march chooses the steps, as a network's noise would pass for their error.

    Each step then starts from the network's own values, and `inner` fits its stages in turn to the target
    u − P⁻¹F(u), with P iterated until the stages' equations hold. The state's "levels" are the function and
    the values of each fit so far, and its "last" is the last fit's iterate.
    """
    problem = march.problem
    dofs = problem.system.dofs
    classical = yield from interim(march.run(problem.factors.exact, state.child("classical")))
    assert classical.pieces is not None and isinstance(classical.field, Stack)
    breaks = classical.pieces.breaks
    classical_levels = [segment.values for segment in cast(Any, classical.field.segments)]
    problem = replace(problem, time_steps=len(breaks) - 1)
    solver = ForwardSubstitution.iterating(inner.solver(problem), 1e-8)
    run = Run(march, solver, state.child("own"), breaks, None)
    if not run.state:
        run.begin()
        run.step()
        state.update(levels=(), last=Iterate(classical_levels[0][:1]))
    while True:
        targets = [level for segment in run.state["segments"] for level in segment.values][1:]
        for target in targets[len(state["levels"]) :]:
            yield from _fit_level(problem, inner, target, state)
        functions, values = zip(*state["levels"], strict=True)
        run.continue_from(np.array(values[-march.scheme.stages :]))
        answer = _answer(run.answer(), state["last"], Stack((functions[0], *functions)))
        exact = np.concatenate(classical_levels[1 : len(run.state["segments"])])
        errors = relative_errors(dofs.rms(np.array(values[1:]) - exact), dofs.spreads(exact), answer.scales)
        answer = answer.with_errors(dofs, errors).reporting(time_error=classical.report["time_error"])
        if run.is_done or state["last"].stopped == "diverged":
            return answer
        yield answer
        with problem.clock.phase("solving"):
            run.step()


def _fit_level(problem: Problem, inner: Method, target: np.ndarray, state: State) -> Steps:
    """Fit the last level's network to the `target` (N,), and add it to the state as a new level."""
    equations = LinearEquations.interpolating(problem.system, target[None])
    start = state["last"].unmeasured(values=target[None])
    fit = yield from interim(inner.run(problem.on(equations), start, state.child("fit")))
    fit = replace(fit, field=jax.device_get(fit.field))
    del state["fit"]
    state.update(levels=(*state["levels"], (fit.field, fit.values[0])), last=fit)
    return fit


def _answer(steps: Iterate, last_fit: Iterate, function: Stack) -> Iterate:
    """The last fit as the answer of a march of these `steps`, whose levels are the `function`."""
    stopped = "diverged" if last_fit.stopped == "diverged" else "steps"
    answer = last_fit.unmeasured(field=function, stopped=stopped, times=steps.times, pieces=steps.pieces)
    return answer.reporting(time_steps=steps.report["time_steps"], bound=None)
