"""Telling the user how a run goes, and making a Solution of what it has reached."""

import logging
import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import jax
import numpy as np
from tqdm import tqdm

from jaxprec.core import Iterate, Problem
from jaxprec.functions import Interpolated, OnMesh, Stack, stacked
from jaxprec.methods.plan import Plan
from jaxprec.parametric.expansion import Expansion
from jaxprec.runtime.reference import Judge
from jaxprec.solution import Report, Solution
from jaxprec.solution.complex_valued import presented
from jaxprec.solution.report import History
from jaxprec.system import System

logger = logging.getLogger("jaxprec")


@dataclass
class Monitor:
    problem: Problem
    plan: Plan
    bar: tqdm
    callback: Callable[[Solution], object] | None
    callers_x64: bool
    every: int | None = None  # the steps between two calls of the callback
    history: History = field(default_factory=list)
    best: Iterate | None = None  # on the latest equations
    reached: str = ""  # the time of a march, for the bar
    called_at: int = 0  # the steps at the last call

    def __post_init__(self) -> None:
        self.system = self.problem.system
        self.clock = self.problem.clock
        self.judge = Judge(self.problem, self.plan.march, self._plain)

    def record(self, iterate: Iterate, is_final: bool = False) -> bool:
        """Note an iterate, and tell whether the callback is due."""
        is_news = self._note(iterate, is_final)
        if self.every is None or iterate.is_interim or iterate.field is None:
            return is_news
        steps = iterate.steps if iterate.times is None or self.system.inferred else len(iterate.times) - 1
        is_due = steps > self.called_at if is_final else steps // self.every > self.called_at // self.every
        self.called_at = steps if is_due else self.called_at
        return is_due

    def _note(self, iterate: Iterate, is_final: bool) -> bool:
        """Show the iterate's progress, and tell whether it has entered the history."""
        residual = iterate.residual or 0.0
        self.reached = self.reached if iterate.times is None else f"t = {iterate.times[-1]:g}, "
        self.bar.set_postfix_str(f"{self.reached}residual {residual:.1e}", refresh=False)
        self.bar.update(iterate.steps - self.bar.n)
        if iterate.is_interim or iterate.field is None or (is_final and iterate.residual is None):
            return False
        if self.best is None or not self.best.loss < iterate.loss < math.inf:
            self.best = iterate
        # A solution copies all the weights so far, so a long march makes one ever more seldom.
        count = (
            len(iterate.field.segments)
            if iterate.times is not None and isinstance(iterate.field, Stack)
            else 0
        )
        if count % (1 + count // 100) ** 2 and not is_final:
            return False
        if self.history and (iterate.steps or is_final):
            steps, _, last = self.history[-1]
            if steps == iterate.steps and math.isclose(last, residual, rel_tol=1e-6):
                return False
        self.history.append((iterate.steps, sum(self.clock.read().values()), residual))
        logger.debug("Step %d, %.1f s: residual %.2e", *self.history[-1])
        return True

    def call_back(self, iterate: Iterate) -> None:
        if self.callback is not None:
            with self.clock.phase(None), jax.enable_x64(self.callers_x64):
                self.callback(self.solution(replace(iterate, stopped="running")))

    def solution(self, iterate: Iterate) -> Solution:
        """A network is judged against the PDE's solution."""
        is_remeshed = self.plan.march and self.plan.march.remesh
        solution = self._plain(iterate, (is_remeshed and iterate.system) or self.system)
        if not isinstance(solution.function, Interpolated | Expansion | OnMesh):
            with self.clock.phase(None):
                report = self.judge.report(solution)
            solution = replace(solution, report=replace(report, network=self.plan.network))
        return presented(solution)

    def _is_restated(self, iterate: Iterate) -> bool:
        """Whether its values are those of another discretisation than the user's."""
        return iterate.values.shape[1] != self.system.size

    def _plain(self, iterate: Iterate, system: System) -> Solution:
        assert iterate.field is not None, "A method must return an iterate with a field."
        function = stacked(jax.device_get(iterate.field))  # NumPy's float64 outlives the scope
        args = {name: arg if callable(arg) else float(arg) for name, arg in iterate.args.items()}
        report = Report(
            stopped=iterate.stopped,
            steps=iterate.steps,
            residual=iterate.residual,
            unknowns=iterate.values.shape[1],
            parameters=function.size + sum(arg.model.size if callable(arg) else 1 for arg in args.values()),
            seconds=self.clock.read(),
            history=list(self.history),
            **iterate.report,
        )
        fixed = {
            name: arg for name, arg in system.args.items() if not (callable(arg) or name in system.inferred)
        }
        is_plain = iterate.times is None and not system.ranges and type(function) is not Interpolated
        parts = system.dofs, system.interpolant, fixed | args, system.ranges
        given = {name: arg for name, arg in system.args.items() if callable(arg)}
        nodal = np.asarray(iterate.values[0]) if is_plain and not self._is_restated(iterate) else None
        return Solution(report, iterate.times, function, *parts, nodal, given=given, pieces=iterate.pieces)
