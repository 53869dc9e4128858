"""`solve`: from a System and a method to a Solution."""

import warnings
from collections.abc import Callable

import jax
import numpy as np
from flax import nnx
from jax.typing import DTypeLike
from tqdm import tqdm

from jaxprec.errors import InputError
from jaxprec.methods import Auto, Methods, Run, State, advance
from jaxprec.methods.clock import Clock
from jaxprec.nets.model import PRECISION
from jaxprec.solution import Report, Solution
from jaxprec.system import System


def solve(
    system: System,
    method: Methods | None = None,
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
        method: `Train`, `GaussNewton`, `Direct` or `Auto`, the default; or a list of them, run in turn.
        net: any NNX module from one point (d,), scaled to [-1, 1], to (components,), which are scaled back
            to each field's size. It is not changed. By default an `MLP`.
        seed: for the default network's weights and for sampling.
        dtype: the network's precision, float32 or float64.
        callback: called with the solution so far, every few steps. Its time is not counted.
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
    clock, callers_x64 = Clock({"assembly": system.seconds}), jax.config.jax_enable_x64
    history: list[tuple[int, float, float]] = []

    def solution(state: State) -> Solution:
        function = jax.device_get(state.model) or system.interpolant  # NumPy's float64 outlives the scope
        return Solution(state.values, Report.of(state, clock.read(), history), system.unknowns, function)

    def observe(state: State) -> None:
        history.append((state.steps, sum(clock.read().values()), float(state.error or 0)))
        bar.set_postfix_str(f"residual {state.error:.1e}", refresh=False)
        bar.update(state.steps - bar.n)
        if callback is not None:
            with clock.phase(None), jax.enable_x64(callers_x64):
                callback(solution(state))

    hidden = None if progress is None else not progress
    with (
        jax.enable_x64(True),
        jax.default_matmul_precision(PRECISION),
        tqdm(desc="training", total=_length(method), unit=" steps", disable=hidden, leave=False) as bar,
    ):
        run = Run(net, seed, dtype, clock, observe)
        state = advance(Auto() if method is None else method, system, State(np.zeros(system.size)), run)
    if state.stopped == "diverged":
        warnings.warn(
            f"Training diverged after step {state.steps}: the loss became NaN or infinite, and the solution is "
            "the iterate before that. Lower the learning rate, or check the network and the form for overflow.",
            RuntimeWarning,
            stacklevel=2,
        )
    return solution(state)


def _length(method: Methods | None) -> int | None:
    """The number of steps, where it is known in advance."""
    phases = method if isinstance(method, list | tuple) else [method]
    lengths = [0 if isinstance(phase, Auto) else getattr(phase, "steps", 0) for phase in phases]
    return sum(lengths) if all(lengths) else None
