"""`solve`: from a System and a method to a Solution."""

from __future__ import annotations

import logging
import warnings
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import jax
import numpy as np
from jax.typing import DTypeLike

from jaxprec.adapt.degrees import restated, split
from jaxprec.adapt.refine import Refine
from jaxprec.core import Clock, Context, Methods, ObjectiveBuilder, Problem
from jaxprec.core.factors import Factors
from jaxprec.devices import checked_devices, cpu_scope
from jaxprec.errors import DivergenceError, InputError
from jaxprec.functions import Interpolated
from jaxprec.methods.plan import Plan, planned
from jaxprec.parametric.expansion import Expansion
from jaxprec.progress import progress_bar
from jaxprec.runtime import Checkpoints, Monitor, drive
from jaxprec.solution import Solution
from jaxprec.system import System
from jaxprec.system.complex_valued import ComplexSystem, Paired
from jaxprec.typing import Ansatz

if TYPE_CHECKING:
    from flax import nnx

    from jaxprec.neural.collocation.objective import Collocation

FAILURES = {
    "diverged": "Training diverged after step {}: the loss became NaN or infinite, and the solution is the "
    "iterate before that. Lower the learning rate, or check the network and the form for overflow.",
    "unconverged": "Newton's method has not converged in the iterations that it was given. Give it more, or "
    "shorter time steps, and check that the problem has a solution.",
}
INTERRUPTED = "Training was interrupted. The solution is the best so far, that of step {}."

ON_HOST = "{} solves on the host, with no network, and did not use {}=."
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
    objective: Literal["nodal", "variational", "collocation"] | Collocation | ObjectiveBuilder | None = None,
    seed: int = 0,
    dtype: DTypeLike | None = None,
    callback: Callable[[Solution], object] | None = None,
    callback_every: int | None = None,
    progress: bool | None = None,
    checkpoint: str | PathLike[str] | None = None,
    checkpoint_seconds: float = 20.0,
    devices: Sequence[jax.Device] | None = None,  # type: ignore[name-defined]
    throw: bool = True,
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
            are scaled back to each field's size. It is not changed. Without it `Auto` trains none, and raises
            the degree. The other methods then train an `MLP`.
        ansatz: `ansatz(x, y)` is the solution (components,) at the point x (d,), where the network's output
            is y, which is then not scaled. x and the result are in the problem's own units. In a march, x is
            in space alone.
        objective: what `Train`, `GaussNewton` and `Auto` minimise: "nodal", the residual of the network's
            values at the nodes; "variational", that of its own values and derivatives; "collocation" or a
            `Collocation`, the ordinary PINN's loss; or a builder of your own. By default "nodal". Naming one
            asks for a network.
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
        devices: JAX devices, such as `jax.devices()`, among which to split the matrix and the preconditioner,
            the boxes of `LocalMLPs`, and another network's points. They may be those of several processes.
        throw: whether a run that fails raises `DivergenceError`. Otherwise it warns, and returns what it has.

    Returns:
        The solution as a function of the point, with its `values` at the unknowns and its `report`.

    Raises:
        InputError: for a method that does not suit the system, or a checkpoint of another run.
        SingularError: if the system has no unique solution.
        DivergenceError: if the run diverges, does not converge, or misses a `tol` by more than your own
            limits explain. Its `solution` is how far the run came.
        TooLargeError: if the run cannot fit in memory.

    Example:
        >>> sol = jp.solve(system, jp.Auto(tol=1e-5), net=jp.LocalMLPs(), checkpoint="runs/plate")
        >>> values = sol(points)
    """
    _check_arguments(system, callback, callback_every, dtype)
    chosen = checked_devices(() if devices is None else devices)
    system = _real_system(system)
    if start is not None:
        system = _started(system, start)
    logger.info("Solving %s", system)
    checkpoints = Checkpoints(None if checkpoint is None else Path(checkpoint), checkpoint_seconds)
    clock = Clock({"assembly": system.seconds})
    precision = np.float32 if dtype is None else dtype
    context = Context(clock, seed, precision, chosen, checkpoints.defaults, callback_every)
    problem = Problem(system, context, Factors(clock, system.dofs), net=net, ansatz=ansatz)
    plan = planned(problem, method, objective, is_single=dtype is not None and np.dtype(dtype) == np.float32)
    if not (system.ranges or system.inferred):
        problem = split(problem, system, chosen)
    if not plan.is_classical or net is not None or ansatz is not None:
        with clock.phase(None):
            problem = _for_networks(problem, plan, dtype)
    with progress_bar("training", progress, total=_length(method), unit=" steps") as bar:
        clock.on_phase = lambda name: bar.set_description_str(name or "training", refresh=False)
        monitor = Monitor(problem, plan, bar, callback, jax.config.values["jax_enable_x64"], callback_every)
        place = cpu_scope() if plan.prefers_cpu else nullcontext()
        with jax.enable_x64(True), jax.default_matmul_precision("highest"), place:
            if plan.chooser:
                problem = _on_chosen(problem, plan.chooser, monitor)
            iterate = drive(plan, problem, monitor, checkpoints)
            solution = monitor.solution(iterate)
    logger.info("Finished\n%s", solution.report)
    failure = FAILURES.get(iterate.stopped, "").format(iterate.steps) or iterate.failure
    if not failure and iterate.stopped != "steps":
        failure = monitor.error_estimator.failure
    if failure and throw and iterate.stopped != "interrupted":
        error = DivergenceError(f"{failure} The error's `solution`, or throw=False, gives what it reached.")
        error.solution = solution
        raise error
    messages = [
        failure,
        INTERRUPTED.format(iterate.steps) if iterate.stopped == "interrupted" else None,
        *checkpoints.warnings,
        *iterate.warnings,
        *monitor.error_estimator.warnings,
    ]
    if isinstance(solution.function, Interpolated | Expansion):
        unused = {"net": net, "ansatz": ansatz, "devices": None if problem.factors.devices else devices}
        name = "Direct()" if solution.report.degrees is None else "Auto"
        messages += [ON_HOST.format(name, key) for key, value in unused.items() if value is not None]
    for message in filter(None, dict.fromkeys(messages)):
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    return solution


def _check_arguments(system: object, callback: object, every: object, dtype: DTypeLike | None) -> None:
    if not isinstance(system, System):
        raise InputError(
            f"Expected a System, not {type(system).__name__}. For a matrix, see System.from_matrix."
        )
    if every is not None and not (callback and isinstance(every, int | np.integer) and every > 0):
        raise InputError(f"callback_every={every!r} must be a positive whole number, with a callback.")
    if dtype is not None and np.dtype(dtype) not in (np.float32, np.float64):
        raise InputError(f"dtype must be float32 or float64, not {np.dtype(dtype)}.")


def _real_system(system: System) -> System:
    """The system, or a complex one's real parts. It refuses unknowns that cannot be recovered."""
    moving = system.geometry.reads(system.inferred) if system.geometry else []
    if moving:
        raise InputError(
            f"geometry= reads {moving[0]!r}, but an inversion stays on one mesh. Give it a Range and "
            "use jp.calibrate, or vary the shape through jp.differentiable."
        )
    if not isinstance(system, ComplexSystem):
        return system
    if system.inferred:
        raise InputError("Unknowns are recovered in real problems only. State the two parts as real fields.")
    return system.parts


def _started(system: System, start: Solution) -> System:
    """The system with the solution `start` in place of its initial values."""
    if not isinstance(start, Solution):
        raise InputError(
            f"start must be a Solution, not {type(start).__name__}. For a number or a function, see "
            "Field(initial=)."
        )
    system = system.starting_from(Paired(start) if system.dofs.are_parts else start)
    if system.is_linear and not system.is_time_dependent:
        warnings.warn(UNUSED_START, RuntimeWarning, stacklevel=3)
    return system


def _for_networks(problem: Problem, plan: Plan, dtype: DTypeLike | None) -> Problem:
    """The problem with the nodal objective, and its network and ansatz checked. Only this imports Flax."""
    from flax import nnx

    from jaxprec.methods.seeds import seeded
    from jaxprec.neural.nets import LocalMLPs
    from jaxprec.neural.nets.ansatz import checked
    from jaxprec.neural.objectives import Nodal

    net = problem.net
    system = problem.system
    context = problem.context
    if not isinstance(net, nnx.Module | None):
        raise InputError(f"net must be an instance of flax.nnx.Module, not {net!r}.")
    if dtype is None and isinstance(net, LocalMLPs):
        context = replace(context, dtype=np.float64)
    if context.seed and net is not None and context.defaults > 3:
        net = seeded(net, context.seed, plan.method, system, is_nodal=plan.given[1] in (None, "nodal"))
    ansatz = None if problem.ansatz is None else checked(problem.ansatz, system.dofs.dim, system.dofs.outputs)
    return replace(problem, context=context, builder=Nodal.build, net=net, ansatz=ansatz)


def _on_chosen(problem: Problem, chooser: Refine, monitor: Monitor) -> Problem:
    """The problem on a discretisation that is fine enough. Its classical solution only judges the network."""
    with problem.clock.phase("refining"), cpu_scope():
        untimed = replace(problem, context=replace(problem.context, clock=Clock({})))
        system, reference = chooser.chosen(restated(untimed, problem.system))
    monitor.error_estimator.use(reference, 2 * chooser.target)
    monitor.chosen = system.interpolant
    return split(problem, system, problem.factors.devices)


def _length(given: object) -> int | None:
    """The most steps, where the methods name them."""
    methods = given if isinstance(given, list | tuple) else [given]
    lengths = [getattr(method, "steps", 0) for method in methods]
    return sum(lengths) if all(lengths) else None
