"""Telling the user how a run goes, and making a Solution of what it has reached."""

import logging
import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

import jax
import numpy as np
from tqdm import tqdm

from jaxprec import fem
from jaxprec.core import Clock, Iterate, Problem
from jaxprec.functions import Interpolant, Interpolated, OnMesh, Stack, stacked
from jaxprec.mesh.refined import RefinedMesh
from jaxprec.methods.plan import Plan
from jaxprec.parametric.expansion import Expansion
from jaxprec.runtime.reference import NetworkErrorEstimator
from jaxprec.solution import Report, Solution
from jaxprec.solution.complex_valued import presented
from jaxprec.solution.report import History
from jaxprec.system import System

logger = logging.getLogger("jaxprec")


@dataclass
class Monitor:
    """Shows a run's iterates on the progress bar, records its history, and calls the user's callback.

    Attributes:
        callers_x64: whether JAX's float64 was on where `solve` was called. The callback runs with the same.
        every: the steps between two calls of the callback. With None it is called for each new record.
        history: the steps, the seconds and the residual at each recorded iterate.
        best: the iterate with the least loss on the latest equations.
        time_label: the time that a march has reached, as the bar shows it.
        called_at: the steps at the last call of the callback.
        chosen: the interpolant of the discretisation that a network trains on, if `Auto` has chosen that.
    """

    problem: Problem
    plan: Plan
    bar: tqdm
    callback: Callable[[Solution], object] | None
    callers_x64: bool
    every: int | None = None
    history: History = field(default_factory=list)
    best: Iterate | None = None
    time_label: str = ""
    called_at: int = 0
    chosen: Interpolant | None = None

    def __post_init__(self) -> None:
        self.system = self.problem.system
        self.clock = self.problem.clock
        # No bound method, whose cycle would keep the run's factors alive until a garbage collection.
        self._as_solution = partial(_as_solution, self.clock, self.history, self.system)
        self.error_estimator = NetworkErrorEstimator(self.problem, self.plan.march, self._as_solution)

    def record(self, iterate: Iterate, is_final: bool = False) -> bool:
        """Note an iterate, and tell whether the callback is due."""
        self._show(iterate)
        if iterate.is_interim or iterate.field is None:
            return False
        is_recorded = self._add_to_history(iterate, is_final)
        if self.every is None:
            return is_recorded
        steps = iterate.steps if iterate.times is None or self.system.inferred else len(iterate.times) - 1
        has_passed_multiple = steps // self.every > self.called_at // self.every
        is_due = steps > self.called_at if is_final else has_passed_multiple
        if is_due:
            self.called_at = steps
        return is_due

    def _show(self, iterate: Iterate) -> None:
        if iterate.times is not None:
            self.time_label = f"t = {iterate.times[-1]:g}, "
        self.bar.set_postfix_str(f"{self.time_label}residual {iterate.residual or 0.0:.1e}", refresh=False)
        self.bar.update(iterate.steps - self.bar.n)

    def _add_to_history(self, iterate: Iterate, is_final: bool) -> bool:
        """Keep track of the best iterate, and tell whether this one has entered the history."""
        if is_final and iterate.residual is None:
            return False
        if self.best is None or not self.best.loss < iterate.loss < math.inf:
            self.best = iterate
        if not is_final and _is_thinned_out(iterate):
            return False
        residual = iterate.residual or 0.0
        if self.history and (iterate.steps or is_final):
            last_steps, _, last_residual = self.history[-1]
            if last_steps == iterate.steps and math.isclose(last_residual, residual, rel_tol=1e-6):
                return False
        self.history.append((iterate.steps, sum(self.clock.read().values()), residual))
        logger.debug("Step %d, %.1f s: residual %.2e", *self.history[-1])
        return True

    def call_back(self, iterate: Iterate) -> None:
        if self.callback is not None:
            with self.clock.phase(None), jax.enable_x64(self.callers_x64):
                self.callback(self.solution(replace(iterate, stopped="running")))

    def solution(self, iterate: Iterate) -> Solution:
        """The iterate as the user gets it. A network's error is estimated against the PDE's solution."""
        is_remeshed = self.plan.march and self.plan.march.remesh
        system = iterate.system if is_remeshed and iterate.system else self.system
        solution = self._as_solution(iterate, system)
        if not isinstance(solution.function, Interpolated | Expansion | OnMesh):
            with self.clock.phase(None):
                report = self.error_estimator.report(solution)
            solution = replace(solution, report=replace(report, network=self.plan.network))
            if self.chosen:
                solution = _trained_on(solution, self.chosen)
        return presented(solution)


def _as_solution(
    clock: Clock, history: History, stated: System, iterate: Iterate, system: System
) -> Solution:
    """The iterate as a Solution of `system`, with only the errors that the method has reported.

    `stated` is the user's system, which a march may have remeshed.
    """
    assert iterate.field is not None, "A method must return an iterate with a field."
    function = stacked(jax.device_get(iterate.field))  # NumPy's float64 outlives the scope
    args = {name: arg if callable(arg) else float(arg) for name, arg in iterate.args.items()}
    recovered_size = sum(arg.model.size if callable(arg) else 1 for arg in args.values())
    report = Report(
        stopped=iterate.stopped,
        steps=iterate.steps,
        residual=iterate.residual,
        unknowns=iterate.values.shape[1],
        parameters=function.size + recovered_size,
        seconds=clock.read(),
        history=list(history),
        **iterate.report,
    )
    fixed = {name: arg for name, arg in system.args.items() if not (callable(arg) or name in system.inferred)}
    given = {name: arg for name, arg in system.args.items() if callable(arg)}
    is_one_level = iterate.times is None and not system.ranges
    is_at_users_nodes = iterate.values.shape[1] == stated.size
    keeps_values = is_one_level and is_at_users_nodes and type(function) is not Interpolated
    return Solution(
        report,
        iterate.times,
        function,
        system.dofs,
        system.interpolant,
        fixed | args,
        system.ranges,
        np.asarray(iterate.values[0]) if keeps_values else None,
        given=given,
        pieces=iterate.pieces,
    )


def _trained_on(network: Solution, chosen: Interpolant) -> Solution:
    """The network's solution with the degrees, and any refined mesh, that it was trained on."""
    degrees = dict(zip(network.dofs.fields, chosen.degrees, strict=True))
    mesh = chosen.mesh if isinstance(chosen, fem.Interpolant) else None
    report = replace(network.report, trained_degrees=degrees)
    return replace(network, report=report, trained_on=mesh if isinstance(mesh, RefinedMesh) else None)


def _is_thinned_out(iterate: Iterate) -> bool:
    """Whether a long march skips this record. It skips ever more, as a Solution copies all the weights."""
    if iterate.times is None or not isinstance(iterate.field, Stack):
        return False
    count = len(iterate.field.segments)
    stride = (1 + count // 100) ** 2
    return count % stride != 0
