"""`solve`: from a System and a method to a Solution."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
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
from jaxprec.inverse import Invert, JointTrain
from jaxprec.methods import Auto, Family, March, Methods, Run, State, advance
from jaxprec.methods.clock import Clock
from jaxprec.methods.family import NO_MARCH
from jaxprec.methods.journal import Journal, logger
from jaxprec.methods.march import Progress
from jaxprec.nets.model import PRECISION
from jaxprec.solution import Solution
from jaxprec.system import System
from jaxprec.system.window import Stepper, Window
from jaxprec.watch import Watch

WARNINGS = {
    "diverged": "Training diverged after step {}: the loss became NaN or infinite, and the solution is the "
    "iterate before that. Lower the learning rate, or check the network and the form for overflow.",
    "drifted": "The march has drifted from the discrete solution, by an estimated {:.0%}. Train each window "
    "further, or use long windows with coupled=True, as waves need.",
    "interrupted": "Training was interrupted. The solution is the best so far, that of step {}.",
}


def solve(
    system: System,
    method: Methods | March | Family | Invert | JointTrain | None = None,
    *,
    net: nnx.Module | None = None,
    seed: int = 0,
    dtype: DTypeLike = np.float32,
    callback: Callable[[Solution], object] | None = None,
    progress: bool | None = None,
    checkpoint: str | PathLike[str] | None = None,
    checkpoint_seconds: float = 20.0,
    devices: Sequence[Any] | None = None,
) -> Solution:
    """Solve a system. Residuals are formed in float64, whatever JAX's global precision is.

    After Ctrl-C it returns the best solution so far, or the part of a march that is done, with a warning.

    Args:
        system: from `fem.system`, `fdm.system` or `System.from_matrix`.
        method: `Auto`, the default, `Train`, `GaussNewton`, `LeastSquares`, `Refit`, `Newton` or `Direct`,
            or a list of them, run in turn. A time-dependent system takes a `March`, one with unknowns
            `Invert` or `JointTrain`, and one with ranges a `Family`.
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
        devices: JAX devices, such as `jax.devices()`, over which to spread the points and time steps.
    """
    if not isinstance(system, System):
        raise InputError(
            f"Expected a System, not {type(system).__name__}. For a matrix, see System.from_matrix."
        )
    if not isinstance(net, nnx.Module | None):
        raise InputError(f"net must be an instance of flax.nnx.Module, not {net!r}.")
    if np.dtype(dtype) not in (np.float32, np.float64):
        raise InputError(f"dtype must be float32 or float64, not {np.dtype(dtype)}.")
    if devices is not None and not (
        isinstance(devices, Sequence)
        and all(isinstance(d, jax.Device) for d in devices)
        and len(set(devices)) == len(devices)
    ):
        raise InputError(
            f"devices must be a list of distinct JAX devices, such as jax.devices(), not {devices!r}."
        )
    logger.info("Solving %s", system)
    folder = None if checkpoint is None else Path(checkpoint)
    if folder is not None:
        folder.mkdir(parents=True, exist_ok=True)  # a folder that cannot be made should fail now
    journal = Journal(Clock({"assembly": system.seconds}), folder, checkpoint_seconds)
    hidden = None if progress is None else not progress
    with tqdm(desc="training", total=_length(method), unit=" steps", disable=hidden, leave=False) as bar:
        watch = Watch(journal, bar, callback, jax.config.values["jax_enable_x64"])
        with jax.enable_x64(True), jax.default_matmul_precision(PRECISION):
            run = Run(net, seed, dtype, journal, watch.show, devices=tuple(devices or ()))
            try:
                solution = _solve(system, method, run, watch)
            finally:
                journal.save()
                run.kept.best = run.kept.basis = run.kept.sweep = None  # or a cycle would keep them in memory
    logger.info("Finished\n%s", solution.report)
    if message := WARNINGS.get(solution.report.stopped):
        warnings.warn(message.format(solution.report.steps), RuntimeWarning, stacklevel=2)
    elif isinstance(method, March) and (solution.report.error or 0) > 0.1:
        warnings.warn(WARNINGS["drifted"].format(solution.report.error), RuntimeWarning, stacklevel=2)
    return solution


def _solve(system: System, method: Any, run: Run, watch: Watch) -> Solution:
    if isinstance(method, Invert | JointTrain):
        if system.ranges:
            raise InputError(
                f"An inverse problem cannot be a family too. Fix {list(system.ranges)} with system.at."
            )
        data = method.observations
        watch.facts = {"observations": int(np.isfinite(data.values).sum()), "missing": data.missing}
    elif system.inferred:
        raise InputError(
            f"The system has the unknowns {system.inferred}. Recover them with jp.solve(system, "
            "jp.Invert(observations)), or give them values with system.at(name=value)."
        )
    if system.ranges and not isinstance(method, Family):
        if isinstance(method, March):
            raise InputError(NO_MARCH)
        method = Family(method)
    if isinstance(method, Family):
        watch.facts = {"members": method.count(system)}
    if isinstance(method, March):
        return _march(system, method, run, watch)
    if isinstance(method, Invert):
        return _invert(system, method, run, watch)
    return _steady(system, _default(system, run) if method is None else method, run, watch)


def _default(system: System, run: Run) -> Auto:
    """Every Newton step gets the whole budget, so a nonlinear system's is smaller."""
    return Auto() if system.is_linear or run.journal.version == 1 else Auto(steps=20_000)


def _steady(system: System, method: Any, run: Run, watch: Watch) -> Solution:
    def forward(method: Methods, window: Window, state: State, run: Run) -> State:
        state = advance(method, window, state, run)
        with run.clock.phase(None):
            return replace(state, bound=error_bound(window, state))

    run = replace(run, observe=lambda state: watch.record(state, partial(watch.steady, system, state)))
    try:
        if isinstance(method, Family):
            state = method.run(system, run, forward)
        elif isinstance(method, JointTrain):
            state = method.run(system, run)
        else:
            state = forward(method, Stepper(system).steady(), State(system.guess()), run)
    except KeyboardInterrupt:
        if run.kept.best is None:
            raise
        return watch.steady(system, run.kept.best, "interrupted")
    return watch.steady(system, state, state.stopped)


def _march(system: System, method: March, run: Run, watch: Watch) -> Solution:
    done: list[Progress] = []
    try:
        for progress in method.run(system, run):
            done[:] = [progress]
            watch.bar.set_description_str(f"t = {progress.times[-1]:g}", refresh=False)
            # A solution copies all the weights so far, so a long march makes one ever more seldom.
            if progress.count % (1 + progress.count // 100) ** 2 == 0:
                watch.record(progress.state, partial(watch.marched, progress))
    except KeyboardInterrupt:
        if not done:
            raise
        return watch.marched(done[0], "interrupted")
    return watch.marched(progress, progress.state.stopped)


def _invert(system: System, method: Invert, run: Run, watch: Watch) -> Solution:
    solution = None
    try:
        for state, progress, facts in method.run(system, run):
            watch.facts |= facts
            solution = partial(watch.marched, progress) if progress else partial(watch.steady, system, state)
            watch.record(state, solution)
    except KeyboardInterrupt:
        if solution is None:
            raise
        return solution("interrupted")
    assert solution is not None
    return solution(state.stopped)


def _length(method: object) -> int | None:
    """The number of steps, where it is known in advance."""
    phases = method if isinstance(method, list | tuple) else [method]
    lengths = [0 if isinstance(phase, Auto) else getattr(phase, "steps", 0) for phase in phases]
    return sum(lengths) if all(lengths) else None
