"""`solve`: from a System and a method to a Solution."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import jax
import numpy as np
from flax import nnx
from jax.typing import DTypeLike
from tqdm import tqdm

from jaxprec.errors import InputError
from jaxprec.methods import Auto, March, Methods, Run, State, advance
from jaxprec.methods.clock import Clock
from jaxprec.methods.march import Progress
from jaxprec.nets.model import PRECISION
from jaxprec.solution import Report, Solution
from jaxprec.solution.trajectory import Trajectory
from jaxprec.system import System
from jaxprec.system.window import Stepper


def solve(
    system: System,
    method: Methods | March | None = None,
    *,
    net: nnx.Module | None = None,
    seed: int = 0,
    dtype: DTypeLike = np.float32,
    callback: Callable[[Solution], object] | None = None,
    progress: bool | None = None,
) -> Solution:
    """Solve a system. Residuals are formed in float64, whatever JAX's global precision is.

    Args:
        system: from `fem.system`, `fdm.system` or `System.from_matrix`.
        method: `Auto`, the default, `Train`, `GaussNewton`, `LeastSquares`, `Newton` or `Direct`, or a list of
            them, run in turn. A time-dependent system takes a `March`.
        net: any NNX module from one point (d,), scaled to [-1, 1], to (components,), which are scaled back
            to each field's size. It is not changed. By default an `MLP`.
        seed: for the default network's weights and for sampling.
        dtype: the network's precision, float32 or float64.
        callback: called with the solution so far, every few steps or after each window. Its time is not counted.
        progress: whether to show a progress bar; by default, only on a terminal.
    """
    if not isinstance(system, System):
        raise InputError(
            f"Expected a System, not {type(system).__name__}. For a matrix, see System.from_matrix."
        )
    if not isinstance(net, nnx.Module | None):
        raise InputError(f"net must be an instance of flax.nnx.Module, not {net!r}.")
    if np.dtype(dtype) not in (np.float32, np.float64):
        raise InputError(f"dtype must be float32 or float64, not {np.dtype(dtype)}.")
    clock = Clock({"assembly": system.seconds})
    hidden = None if progress is None else not progress
    with tqdm(desc="training", total=_length(method), unit=" steps", disable=hidden, leave=False) as bar:
        watch = _Watch(clock, bar, callback, jax.config.jax_enable_x64)
        with jax.enable_x64(True), jax.default_matmul_precision(PRECISION):
            run = Run(net, seed, dtype, clock, watch.show)
            if isinstance(method, March):
                solution = _march(system, method, run, watch)
            else:
                solution = _steady(system, Auto() if method is None else method, run, watch)
    if solution.report.stopped == "diverged":
        warnings.warn(
            f"Training diverged after step {solution.report.steps}: the loss became NaN or infinite, and the "
            "solution is the iterate before that. Lower the learning rate, or check the network and the form "
            "for overflow.",
            RuntimeWarning,
            stacklevel=2,
        )
    return solution


@dataclass
class _Watch:
    """Tells the user how a run goes, and keeps its history."""

    clock: Clock
    bar: tqdm
    callback: Callable[[Solution], object] | None
    callers_x64: bool
    history: list[tuple[int, float, float]] = field(default_factory=list)

    def show(self, state: State) -> None:
        self.bar.set_postfix_str(f"residual {state.error or 0:.1e}", refresh=False)
        self.bar.update(state.steps - self.bar.n)

    def record(self, state: State, solution: Callable[[], Solution]) -> None:
        self.show(state)
        self.history.append((state.steps, sum(self.clock.read().values()), state.error or 0.0))
        if self.callback is not None:
            with self.clock.phase(None), jax.enable_x64(self.callers_x64):
                self.callback(solution())

    def solution(self, system: System, state: State, times: Any, values: Any, network: Any) -> Solution:
        report = Report.of(state, network.size if network else 0, self.clock.read(), self.history)
        return Solution(report, times, values, system._unknowns, system._interpolant, network)


def _steady(system: System, method: Methods, run: Run, watch: _Watch) -> Solution:
    def solution(state: State) -> Solution:
        model = jax.device_get(state.model)  # NumPy's float64 outlives the scope
        return watch.solution(system, state, None, state.values[0], model)

    def observe(state: State) -> None:
        watch.record(state, lambda: solution(replace(state, stopped="running")))

    window = Stepper(system).steady()
    guess = system._evolution.start(system._unknowns, 0.0)[1:] * (not system.is_linear)
    return solution(advance(method, window, State(guess), replace(run, observe=observe)))


def _march(system: System, method: March, run: Run, watch: _Watch) -> Solution:
    def solution(progress: Progress) -> Solution:
        pieces: Any = progress.pieces
        parts = (None, Trajectory.of(pieces)) if progress.state.model else (np.concatenate(pieces), None)
        return watch.solution(progress.system, progress.state, progress.times, *parts)

    for progress in method.run(system, run):
        watch.bar.set_description_str(f"t = {progress.times[-1]:g}", refresh=False)
        watch.record(
            progress.state,
            partial(solution, replace(progress, state=replace(progress.state, stopped="running"))),
        )
    return solution(progress)


def _length(method: object) -> int | None:
    """The number of steps, where it is known in advance."""
    phases = method if isinstance(method, list | tuple) else [method]
    lengths = [0 if isinstance(phase, Auto) else getattr(phase, "steps", 0) for phase in phases]
    return sum(lengths) if all(lengths) else None
