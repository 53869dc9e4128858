"""`solve`: from a System and a method to a Solution."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import jax
import numpy as np
from flax import nnx
from jax.typing import DTypeLike
from tqdm import tqdm

from jaxprec.conditioning import error_bound
from jaxprec.errors import InputError
from jaxprec.methods import Auto, March, Methods, Run, State, advance
from jaxprec.methods.clock import Clock
from jaxprec.methods.journal import Journal, logger
from jaxprec.methods.march import Progress
from jaxprec.methods.run import Stop
from jaxprec.nets.model import PRECISION
from jaxprec.solution import Report, Solution
from jaxprec.solution.trajectory import Trajectory
from jaxprec.system import System
from jaxprec.system.window import Stepper

WARNINGS = {
    "diverged": "Training diverged after step {}: the loss became NaN or infinite, and the solution is the "
    "iterate before that. Lower the learning rate, or check the network and the form for overflow.",
    "drifted": "The march has drifted from the discrete solution, by an estimated {:.0%}. Train each window "
    "further, or use long windows with coupled=True, as waves need.",
    "interrupted": "Training was interrupted. The solution is the best so far, that of step {}.",
}


def solve(
    system: System,
    method: Methods | March | None = None,
    *,
    net: nnx.Module | None = None,
    seed: int = 0,
    dtype: DTypeLike = np.float32,
    callback: Callable[[Solution], object] | None = None,
    progress: bool | None = None,
    checkpoint: str | PathLike[str] | None = None,
    checkpoint_seconds: float = 20.0,
) -> Solution:
    """Solve a system. Residuals are formed in float64, whatever JAX's global precision is.

    After Ctrl-C it returns the best solution so far, or the part of a march that is done, with a warning.

    Args:
        system: from `fem.system`, `fdm.system` or `System.from_matrix`.
        method: `Auto`, the default, `Train`, `GaussNewton`, `LeastSquares`, `Newton` or `Direct`, or a list
            of them, run in turn. A time-dependent system takes a `March`.
        net: any NNX module from one point (d,), scaled to [-1, 1], to (components,), which are scaled back
            to each field's size. It is not changed. By default an `MLP`.
        seed: for the default network's weights and for sampling.
        dtype: the network's precision, float32 or float64.
        callback: called with the solution so far, every few steps or after each window of a march, and less
            often after a hundred. Its time is not counted.
        progress: whether to show a progress bar; by default, only on a terminal.
        checkpoint: a folder in which to keep the state of training. The same call resumes from it, and ends
            as an unbroken run would.
        checkpoint_seconds: the time between two checkpoints.
    """
    if not isinstance(system, System):
        raise InputError(
            f"Expected a System, not {type(system).__name__}. For a matrix, see System.from_matrix."
        )
    if not isinstance(net, nnx.Module | None):
        raise InputError(f"net must be an instance of flax.nnx.Module, not {net!r}.")
    if np.dtype(dtype) not in (np.float32, np.float64):
        raise InputError(f"dtype must be float32 or float64, not {np.dtype(dtype)}.")
    logger.info("Solving %s", system)
    folder = None if checkpoint is None else Path(checkpoint)
    if folder is not None:
        folder.mkdir(parents=True, exist_ok=True)  # a folder that cannot be made should fail now
    journal = Journal(Clock({"assembly": system.seconds}), folder, checkpoint_seconds)
    hidden = None if progress is None else not progress
    with tqdm(desc="training", total=_length(method), unit=" steps", disable=hidden, leave=False) as bar:
        watch = _Watch(journal, bar, callback, jax.config.values["jax_enable_x64"])
        with jax.enable_x64(True), jax.default_matmul_precision(PRECISION):
            run = Run(net, seed, dtype, journal, watch.show)
            try:
                if isinstance(method, March):
                    solution = _march(system, method, run, watch)
                else:
                    solution = _steady(system, Auto() if method is None else method, run, watch)
            finally:
                journal.save()
    logger.info("Finished\n%s", solution.report)
    if message := WARNINGS.get(solution.report.stopped):
        warnings.warn(message.format(solution.report.steps), RuntimeWarning, stacklevel=2)
    elif isinstance(method, March) and (solution.report.error or 0) > 0.1:
        warnings.warn(WARNINGS["drifted"].format(solution.report.error), RuntimeWarning, stacklevel=2)
    return solution


@dataclass
class _Watch:
    """Tells the user how a run goes, and keeps its history."""

    journal: Journal
    bar: tqdm
    callback: Callable[[Solution], object] | None
    callers_x64: bool

    def show(self, state: State) -> None:
        self.bar.set_postfix_str(f"residual {state.error or 0:.1e}", refresh=False)
        self.bar.update(state.steps - self.bar.n)

    def record(self, state: State, solution: Callable[[Stop], Solution]) -> None:
        self.show(state)
        entry = state.steps, sum(self.journal.clock.read().values()), state.error or 0.0
        if self.journal.is_replaying or (
            state.model and entry[::2] in [e[::2] for e in self.journal.history[-1:]]
        ):
            return  # a run that has resumed comes by its last record again
        logger.debug("Step %d, %.1f s: residual %.2e", *entry)
        self.journal.history.append(entry)
        if self.callback is not None:
            with self.journal.clock.phase(None), jax.enable_x64(self.callers_x64):
                self.callback(solution("running"))

    def solution(self, system: System, state: State, times: Any, values: Any, network: Any) -> Solution:
        report = Report.of(
            state, network.size if network else 0, self.journal.clock.read(), self.journal.history
        )
        return Solution(report, times, values, system._unknowns, system._interpolant, network)


def _steady(system: System, method: Methods, run: Run, watch: _Watch) -> Solution:
    def solution(state: State, stopped: Stop) -> Solution:
        model = jax.device_get(state.model)  # NumPy's float64 outlives the scope
        return watch.solution(system, replace(state, stopped=stopped), None, state.values[0], model)

    window = Stepper(system).steady()
    run = replace(run, observe=lambda state: watch.record(state, partial(solution, state)))
    try:
        state = advance(method, window, State(system._guess()), run)
    except KeyboardInterrupt:
        if run.kept.best is None:
            raise
        return solution(run.kept.best, "interrupted")
    with run.clock.phase(None):
        state = replace(state, bound=error_bound(window, state))
    return solution(state, state.stopped)


def _march(system: System, method: March, run: Run, watch: _Watch) -> Solution:
    def solution(progress: Progress, stopped: Stop) -> Solution:
        pieces: Any = progress.pieces[: progress.count]
        parts = (None, Trajectory.of(pieces)) if progress.state.model else (np.concatenate(pieces), None)
        return watch.solution(
            progress.system, replace(progress.state, stopped=stopped), progress.times, *parts
        )

    done: list[Progress] = []
    try:
        for progress in method.run(system, run):
            done[:] = [progress]
            watch.bar.set_description_str(f"t = {progress.times[-1]:g}", refresh=False)
            # A solution copies all the weights so far, so a long march makes one ever more seldom.
            if progress.count % (1 + progress.count // 100) ** 2 == 0:
                watch.record(progress.state, partial(solution, progress))
    except KeyboardInterrupt:
        if not done:
            raise
        return solution(done[0], "interrupted")
    return solution(progress, progress.state.stopped)


def _length(method: object) -> int | None:
    """The number of steps, where it is known in advance."""
    phases = method if isinstance(method, list | tuple) else [method]
    lengths = [0 if isinstance(phase, Auto) else getattr(phase, "steps", 0) for phase in phases]
    return sum(lengths) if all(lengths) else None
