"""The loop around every optimiser: measure, report, and decide when to stop."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import jax
import numpy as np
from flax import nnx

from jaxprec.errors import InputError
from jaxprec.methods.loss import Loss
from jaxprec.methods.run import Run, State, relative

PROGRESS = 0.98  # the factor by which the loss must beat its best value to count as progress


def check_limits(method: Any) -> None:
    """Check the `steps`, `tol` and `patience` that `descend` takes from a method."""
    name, steps, patience = type(method).__name__, method.steps, method.patience
    if not isinstance(steps, int | np.integer) or steps < 0:
        raise InputError(f"{name} needs a whole number of steps, 0 or more, not {steps!r}.")
    if not method.tol >= 0 or not (patience is None or patience > 0):
        raise InputError(f"{name} needs tol >= 0 and patience > 0, not {method.tol!r} and {patience!r}.")


def descend(
    iterates: Iterator[tuple[int, nnx.State]],
    loss: Loss,
    state: State,
    run: Run,
    tol: float,
    patience: int | None,
) -> State:
    """Follow `iterates`, pairs of a step count and weights, and return the last that is finite."""
    before, best, best_step = state.steps, np.inf, 0

    def measured(step: int, params: nnx.State) -> State:
        values, misfit = map(np.asarray, _measure(loss, params))
        with np.errstate(all="ignore"):
            error = relative(misfit / np.asarray(loss.weights), values)
            value = float(np.square(misfit).sum() / len(misfit))
        model = replace(loss.model, params=params)
        return replace(
            state, values=values, model=model, stopped="running", steps=before + step, loss=value, error=error
        )

    with run.clock.phase("compiling"):
        state = measured(*next(iterates))
    with run.clock.phase("training"):
        while state.loss > tol**2:
            if (iterate := next(iterates, None)) is None:
                return replace(state, stopped="steps")
            if not np.isfinite((trial := measured(*iterate)).loss):
                return replace(state, stopped="diverged")
            run.observe(state := trial)
            if state.loss < PROGRESS * best:
                best, best_step = state.loss, state.steps
            elif patience is not None and state.steps - best_step >= patience:
                return replace(state, stopped="stalled")
    return replace(state, stopped="tolerance" if np.isfinite(state.loss) else "diverged")


@jax.jit
def _measure(loss: Loss, params: nnx.State) -> tuple[jax.Array, jax.Array]:
    values = loss.values(params)
    return values, loss.misfit(values)
