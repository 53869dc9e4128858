"""`solve`: from a System and a method to a Solution."""

import logging
import warnings
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Literal

import jax
import numpy as np
from flax import nnx
from jax.typing import DTypeLike
from threadpoolctl import threadpool_limits

from jaxprec.core import Clock, Context, Method, Methods, ObjectiveBuilder, Problem, as_method
from jaxprec.core.factors import Factors
from jaxprec.errors import InputError
from jaxprec.methods import Auto, Family
from jaxprec.methods.objective import with_objective
from jaxprec.methods.seeds import seeded
from jaxprec.nets import LocalMLPs
from jaxprec.nets.ansatz import Ansatz, checked
from jaxprec.nets.model import PRECISION
from jaxprec.objectives import Nodal
from jaxprec.progress import shown
from jaxprec.runtime import Checkpoints, Monitor, drive
from jaxprec.solution import Solution
from jaxprec.system import System
from jaxprec.system.complex_valued import ComplexSystem, Paired

WARNINGS = {
    "diverged": "Training diverged after step {}: the loss became NaN or infinite, and the solution is the "
    "iterate before that. Lower the learning rate, or check the network and the form for overflow.",
    "unconverged": "Newton's method has not converged in the iterations that it was given. Give it more, or "
    "shorter time steps, and check that the problem has a solution.",
    "interrupted": "Training was interrupted. The solution is the best so far, that of step {}.",
}

UNUSED_START = (
    "The system is steady and linear, so its solution does not depend on start=, which was not used. To "
    "train an MLP further, pass net=solution.net."
)

logger = logging.getLogger("jaxprec")


def solve(
    system: System,
    method: Methods | None = None,
    *,
    start: Solution | None = None,
    net: nnx.Module | None = None,
    ansatz: Ansatz | None = None,
    objective: Literal["nodal", "variational"] | ObjectiveBuilder | None = None,
    seed: int = 0,
    dtype: DTypeLike | None = None,
    callback: Callable[[Solution], object] | None = None,
    callback_every: int | None = None,
    progress: bool | None = None,
    checkpoint: str | PathLike[str] | None = None,
    checkpoint_seconds: float = 20.0,
    devices: Sequence[jax.Device] | None = None,  # type: ignore[name-defined]
) -> Solution:
    """Solve a system. Residuals are formed in float64, whatever JAX's global precision is.

    After Ctrl-C it returns the best solution so far, or the part of a march that is done, with a warning.

    Args:
        system: from `fem.system`, `fdm.system` or `System.from_matrix`.
        method: `Auto`, the default, `Train`, `GaussNewton`, `LeastSquares`, `Refit`, `Newton` or `Direct`,
            or a list of them, run in turn. A time-dependent system takes a `March`, one with unknowns
            `Invert` or `JointTrain`, and one with ranges a `Family`.
        start: a solution with the system's fields, from any mesh or method, in place of their `initial`.
            Newton's method starts there. A march takes its last values, and for `u.dtt` their rate.
        net: `LocalMLPs()`, or any NNX module from one point (d,), scaled to [-1, 1], to (components,), which
            are scaled back to each field's size. It is not changed. Without it `Auto` fits polynomials on
            patches of the mesh, and the other methods train an `MLP`.
        ansatz: `ansatz(x, y)` is the solution (components,) at the point x (d,), where the network's output
            is y, which is then not scaled. x and the result are in the problem's own units. In a march, x is
            in space alone.
        objective: what `Train`, `GaussNewton` and `Auto` minimise: "nodal", the residual of the network's
            values at the nodes; "variational", that of its own values and derivatives; or a builder of your
            own. By default "nodal", except for the polynomial patches.
        seed: for sampling, and for the first weights of `LocalMLPs` and of an `MLP` with no seed of its own.
        dtype: the network's precision. By default float64 for `LocalMLPs`, and float32 for others.
        callback: called with the solution so far, every few steps or after each window of a march, and less
            often after a hundred. Its time is not counted.
        callback_every: the optimiser steps between two calls, or in a march the time steps. A window, a round
            of `Auto`, or 50 steps of `Train(batch=)` are finished first.
        progress: whether to show a progress bar; by default, only on a terminal.
        checkpoint: a folder in which to keep the state of training. The same call resumes from it, and ends
            as an unbroken run would.
        checkpoint_seconds: the time between two checkpoints.
        devices: JAX devices, such as `jax.devices()`, over which to spread the points and time steps. If they
            belong to several processes, those share out the polynomial patches and their cells too.

    Returns:
        The solution as a function of the point, with its `values` at the unknowns and its `report`.

    Raises:
        InputError: for a method that does not suit the system, or a checkpoint of another run.
        SingularError: if the system has no unique solution.
        DivergenceError: if Newton's method or a classical solve blows up.
        TooLargeError: if the run cannot fit in memory.

    Example:
        >>> sol = jp.solve(system, jp.Auto(tol=1e-5), net=jp.LocalMLPs(), checkpoint="runs/plate")
        >>> values = sol(points)
    """
    if not isinstance(system, System):
        raise InputError(
            f"Expected a System, not {type(system).__name__}. For a matrix, see System.from_matrix."
        )
    if not isinstance(net, nnx.Module | None):
        raise InputError(f"net must be an instance of flax.nnx.Module, not {net!r}.")
    if callback_every is not None and not (
        callback and isinstance(callback_every, int | np.integer) and callback_every > 0
    ):
        raise InputError(
            f"callback_every={callback_every!r} must be a positive whole number, with a callback."
        )
    if dtype is not None and np.dtype(dtype) not in (np.float32, np.float64):
        raise InputError(f"dtype must be float32 or float64, not {np.dtype(dtype)}.")
    if devices is not None and not (
        isinstance(devices, Sequence)
        and all(isinstance(d, jax.Device) for d in devices)
        and len(set(devices)) == len(devices)
    ):
        raise InputError(
            f"devices must be a list of distinct JAX devices, such as jax.devices(), not {devices!r}."
        )
    if system.geometry and (free := system.geometry.reads(system.inferred)):
        raise InputError(
            f"geometry= reads {free[0]!r}, but an inversion stays on one mesh. Give it a Range and "
            "use jp.calibrate, or vary the shape through jp.differentiable."
        )
    if isinstance(system, ComplexSystem):
        if system.inferred:
            raise InputError(
                "Unknowns are recovered in real problems only. State the two parts as real fields."
            )
        system = system.parts
    if start is not None:
        system = _started(system, start)
    if ansatz is not None:
        ansatz = checked(ansatz, system.dofs.dim, system.dofs.outputs)
    logger.info("Solving %s", system)
    checkpoints = Checkpoints(None if checkpoint is None else Path(checkpoint), checkpoint_seconds)
    chosen, clock = _chosen(system, method, checkpoints.defaults), Clock({"assembly": system.seconds})
    usual = np.float64 if isinstance(net, LocalMLPs) else np.float32
    precision = usual if dtype is None else dtype
    context = Context(clock, seed, precision, tuple(devices or ()), checkpoints.defaults, callback_every)
    if seed and net is not None and context.defaults > 3:
        net = seeded(net, seed, chosen, system, is_nodal=objective in (None, "nodal"))
    problem = Problem(system, context, Factors(clock, system.dofs), Nodal.build, net, ansatz=ansatz)
    is_double = dtype is None or np.dtype(dtype) == np.float64  # as the polynomial patches are
    special = chosen.specialised(problem) if is_double and objective in (None, "variational") else chosen
    # Patches are small matrices, on which BLAS's threads gain nothing, and stall if the cores are shared.
    threads = nullcontext if special is chosen else partial(threadpool_limits, 1, "blas")
    chosen = with_objective(chosen, system, objective) if special is chosen else special
    with shown("training", progress, total=_length(method), unit=" steps") as bar:
        clock.on_phase = lambda name: bar.set_description_str(name or "training", refresh=False)
        monitor = Monitor(system, clock, bar, callback, jax.config.values["jax_enable_x64"], callback_every)
        with jax.enable_x64(True), jax.default_matmul_precision(PRECISION), threads():
            solution = monitor.solution(iterate := drive(chosen, problem, monitor, checkpoints))
    logger.info("Finished\n%s", solution.report)
    messages = [WARNINGS.get(iterate.stopped, "").format(iterate.steps), *iterate.warnings]
    if not solution.function.is_traceable:
        unused = {"net": net, "ansatz": ansatz, "devices": devices}
        given = [name for name, value in unused.items() if value is not None]
        messages += [
            f"Direct() solves on the host, with no network, and did not use {name}=." for name in given
        ]
    for message in filter(None, dict.fromkeys(messages)):
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    return solution


def _started(system: System, start: Solution) -> System:
    if not isinstance(start, Solution):
        raise InputError(
            f"start must be a Solution, not {type(start).__name__}. For a number or a function, see "
            "Field(initial=)."
        )
    system = system.starting_from(Paired(start) if system.dofs.are_parts else start)
    if system.is_linear and not system.is_time_dependent:
        warnings.warn(UNUSED_START, RuntimeWarning, stacklevel=3)
    return system


def _chosen(system: System, given: Methods | None, defaults: int) -> Method:
    """Every Newton step gets Auto's whole budget, so a nonlinear system's is smaller."""
    default = Auto() if system.is_linear or defaults == 1 else Auto(budget=(5e-4, 20_000))
    method = default if given is None else as_method(given)
    if system.inferred and method.handles != "unknowns":
        raise InputError(
            f"The system has the unknowns {system.inferred}. Recover them with jp.solve(system, "
            "jp.Invert(observations)), or give them values with system.at(name=value)."
        )
    return Family(given) if system.ranges and method.handles in (None, "time") else method


def _length(given: object) -> int | None:
    """The most steps, where the methods name them."""
    lengths = [
        getattr(method, "steps", 0) for method in (given if isinstance(given, list | tuple) else [given])
    ]
    return sum(lengths) if all(lengths) else None
