"""The loop around every optimiser: measure, report, and decide when to stop."""

from collections.abc import Callable
from dataclasses import replace

import jax
import numpy as np

from jaxprec.core.estimate import meets
from jaxprec.core.iterate import Iterate
from jaxprec.core.method import Steps
from jaxprec.core.problem import Objective, Problem, State
from jaxprec.errors import InputError
from jaxprec.typing import PyTree

PROGRESS = 0.98  # the factor by which the loss must beat its best value to count as progress


def check_limits(name: str, steps: int, tol: float, patience: int | None) -> None:
    """Refuse stopping criteria that `minimise` cannot use. `name` is the method's, for the message."""
    if not isinstance(steps, int | np.integer) or steps < 0:
        raise InputError(f"{name} needs a whole number of steps, 0 or more, not {steps!r}.")
    if not tol >= 0 or not (patience is None or patience > 0):
        raise InputError(f"{name} needs tol >= 0 and patience > 0, not {tol!r} and {patience!r}.")


def minimise(
    problem: Problem,
    objective: Objective,
    start: Iterate,
    state: State,
    init: Callable[[Objective], PyTree],
    update: Callable[[Objective, PyTree, PyTree, int, int], tuple[PyTree, PyTree]],
    *,
    steps: int,
    chunk: int = 1,
    tol: float = 0.0,
    patience: int | None = None,
    name: str = "",
    keeps_memory: bool = False,
) -> Steps:
    """Run an optimiser, as the body of a `Method.run`. It yields after each chunk, and can be resumed.

    Args:
        problem: the problem that `run` was given.
        objective: the loss, from `problem.objective`.
        start: the iterate to improve, also from `problem.objective`.
        state: the state that `run` was given.
        init: `objective` to the optimiser's memory, any pytree of arrays and numbers.
        update: `(objective, params, memory, first, stop)` to `(params, memory)`, after the steps in
            `range(first, stop)`.
        steps: how many to take, at most.
        chunk: the steps between two looks at the loss.
        tol: stop once the root of the loss is below it. With an inaccurate P, a Krylov solve confirms that.
        patience: stop after this many steps without progress.
        name: the optimiser's name in checkpoints of formats 1 and 2.
        keeps_memory: whether the leaves of the optimiser's memory stay in the state, as `memory`, at the end.

    Returns:
        The last iterate that is finite.
    """
    equations = problem.equations
    callback_every = problem.context.callback_every

    def measured(step: int, params: PyTree) -> Iterate:
        running = replace(start, stopped="running", steps=start.steps + step)
        return objective.measure(params, equations.dofs, running)

    if not state:
        with problem.clock.phase("compiling"):
            iterate = measured(0, objective.params)
        if not np.isfinite(iterate.loss):
            return replace(iterate, stopped="diverged")
        if meets(equations, iterate, tol):
            return replace(iterate, stopped="tolerance")
        if not steps:
            return replace(iterate, stopped="steps")
        if problem.context.recall:
            settings = f"{name}, {steps} steps, tol {tol:.1e}, patience {patience}"
            problem.context.recall(problem, objective, iterate, settings, state)

    params = objective.params
    memory = ()
    if "params" in state:
        objective = objective.resumed(state["field"])
        params = _restored(params, state["params"])
        iterate = measured(state["step"], params)
    else:
        state.update(field=iterate.field, step=0, stopped="running", best=np.inf, best_step=0)
    if state["stopped"] == "running":
        with problem.clock.phase("compiling"):
            memory = init(objective)
        if "memory" in state:
            memory = _restored(memory, state["memory"])

    while state["stopped"] == "running":
        first = state["step"]
        step = min(first + chunk, steps)
        if callback_every and equations.is_steady:
            step = min(step, first + callback_every - iterate.steps % callback_every)
        with problem.clock.phase("training"):
            trial_params, memory = update(objective.at_step(iterate.steps), params, memory, first, step)
            trial = measured(step, trial_params)
        if not np.isfinite(trial.loss):
            state.update(stopped="diverged", params=jax.tree.leaves(params), memory=[])
            break
        params = trial_params
        iterate = trial
        if trial.loss < PROGRESS * state["best"]:
            state.update(best=trial.loss, best_step=step)
        if meets(equations, trial, tol):
            state["stopped"] = "tolerance"
        elif patience is not None and step - state["best_step"] >= patience:
            state["stopped"] = "stalled"
        elif step == steps:
            state["stopped"] = "steps"
        kept = memory if state["stopped"] == "running" or keeps_memory else ()
        state.update(step=step, params=jax.tree.leaves(params), memory=jax.tree.leaves(kept))
        yield iterate
    return replace(iterate, stopped=state["stopped"])


def _restored(example: PyTree, leaves: list[PyTree]) -> PyTree:
    """A checkpoint's `leaves` in the structure of `example`."""
    expected, structure = jax.tree.flatten(example)
    if list(map(np.shape, expected)) != list(map(np.shape, leaves)):
        raise InputError("The checkpoint belongs to a run with another method or network: its shapes differ.")
    return jax.tree.unflatten(structure, jax.device_put(list(leaves)))
