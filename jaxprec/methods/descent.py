"""The loop around every optimiser: measure, report, keep a journal, and decide when to stop."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np
from flax import nnx

from jaxprec.errors import InputError
from jaxprec.methods.journal import Entry
from jaxprec.methods.loss import Loss
from jaxprec.methods.run import Run, State, relative

PROGRESS = 0.98  # the factor by which the loss must beat its best value to count as progress


def check_limits(method: Any) -> None:
    """Check the `steps`, `tol` and `patience` that a method hands to `Descent`."""
    name, steps, patience = type(method).__name__, method.steps, method.patience
    if not isinstance(steps, int | np.integer) or steps < 0:
        raise InputError(f"{name} needs a whole number of steps, 0 or more, not {steps!r}.")
    if not method.tol >= 0 or not (patience is None or patience > 0):
        raise InputError(f"{name} needs tol >= 0 and patience > 0, not {method.tol!r} and {patience!r}.")


@dataclass(frozen=True)
class Descent:
    """An optimiser at work on one loss. Its carry is a tuple of pytrees, with the weights first."""

    begin: Callable[[], tuple[Any, ...]]  # makes the carry, and compiles
    advance: Callable[[Any, int, int], Any]  # takes it from one step count to another
    describe: Callable[[], str]  # what else the result depends on, for a checkpoint to compare
    steps: int
    chunk: int = 1  # the steps between two looks at the loss
    tol: float = 0.0
    patience: int | None = None

    def run(self, loss: Loss, state: State, run: Run) -> State:
        """The last iterate that is finite."""
        before = state.steps

        def measured(step: int, params: nnx.State) -> tuple[State, np.ndarray]:
            values, misfit = map(np.asarray, _measure(loss, params))
            with np.errstate(all="ignore"):
                errors, value = (
                    misfit / np.asarray(loss.weights),
                    float(np.square(misfit).sum() / len(misfit)),
                )
            error = relative(errors, values)
            news: Any = {"stopped": "running", "steps": before + step, "loss": value, "error": error}
            return replace(state, values=values, **loss.holding(params), **news), misfit

        with run.clock.phase("compiling"):
            state, misfit = measured(0, loss.params)
        if not np.isfinite(state.loss) or state.loss <= self.tol**2 or not self.steps:
            return replace(
                state,
                stopped="diverged"
                if not np.isfinite(state.loss)
                else "steps"
                if state.loss > self.tol**2
                else "tolerance",
            )
        entry = run.journal.open(lambda: self._settings(loss), misfit, loss.model.outputs)
        carry: Any = (loss.params,)
        if entry.stopped == "running":
            with run.clock.phase("compiling"):
                carry = self.begin()
        if entry.leaves:
            carry = jax.tree.unflatten(jax.tree.structure(carry), jax.device_put(entry.leaves))
            state, _ = measured(entry.step, carry[0])
        run.note(replace(state, stopped=entry.stopped))
        with run.clock.phase("training"):
            while entry.stopped == "running":
                step = min(entry.step + self.chunk, self.steps)
                moved = self.advance(carry, entry.step, step)
                if np.isfinite((trial := measured(step, moved[0])[0]).loss):
                    carry, state, entry = moved, trial, self._judged(entry, step, trial.loss)
                    run.note(state)
                    run.observe(state)
                else:
                    entry = replace(entry, stopped="diverged")
                run.journal.keep(
                    replace(entry, leaves=jax.tree.leaves(carry if entry.stopped == "running" else carry[0]))
                )
        return replace(state, stopped=entry.stopped)

    def _settings(self, loss: Loss) -> str:
        limits = f"{self.steps} steps, tol {self.tol:.1e}, patience {self.patience}"
        return f"{self.describe()}, {limits}, {loss.settings}"

    def _judged(self, entry: Entry, step: int, loss: float) -> Entry:
        entry = replace(entry, step=step)
        if loss < PROGRESS * entry.best:
            entry = replace(entry, best=loss, best_step=step)
        if loss <= self.tol**2:
            return replace(entry, stopped="tolerance")
        if self.patience is not None and step - entry.best_step >= self.patience:
            return replace(entry, stopped="stalled")
        return replace(entry, stopped="steps") if step == self.steps else entry


@jax.jit
def _measure(loss: Loss, params: nnx.State) -> tuple[jax.Array, jax.Array]:
    return loss.measured(params)
