"""What `Auto` does with no network: it refines until the estimated error meets the tolerance."""

from __future__ import annotations

import math
from dataclasses import KW_ONLY, dataclass, replace

from jaxprec import fem
from jaxprec.adapt import advice
from jaxprec.adapt.by_cells import ByCells
from jaxprec.adapt.by_degrees import ByDegrees
from jaxprec.adapt.by_goal import ByGoal, Goal
from jaxprec.adapt.rounds import Rounds
from jaxprec.adapt.settings import Settings
from jaxprec.core import Iterate, Method, Problem, State, Steps, Stop, finish
from jaxprec.fem.space import MovedMesh
from jaxprec.functions import Pieces
from jaxprec.marching.runge_kutta import with_time_verdict
from jaxprec.system import System
from jaxprec.typing import Header

FEWEST_NODES = 64  # that a marched network needs, as it is fitted at the nodes


@dataclass(frozen=True)
class Refine(Settings, Method):
    """Solve at the system's degree and at higher ones, and with a tolerance on finer meshes too.

    Attributes:
        goal: the number whose error counts, if that is not the fields' norm.
    """

    _: KW_ONLY
    goal: Goal | None = None

    def run(self, problem: Problem, iterate: Iterate, state: State) -> Steps:
        """The `state` holds that of each solve, and in the end the answer alone."""
        if "done" not in state:
            answer = yield from self._answer(self._rounds(problem, state))
            state.advance(done=answer, pieces=answer.pieces and vars(answer.pieces))
            yield replace(answer, is_interim=True)
        pieces = state.get("pieces") and Pieces(**state["pieces"])
        return replace(state["done"], times=self.march.times if self.march else None, pieces=pieces)

    def assess(self, problem: Problem, iterate: Iterate, carried: Header) -> tuple[Iterate, Header]:
        return iterate, carried

    def chosen(self, problem: Problem) -> tuple[System, Iterate]:
        """The smallest system that meets the tolerance, for a network to train on, and the best answer."""
        rounds = self._rounds(problem, State())
        answer = finish(self._answer(rounds))
        system = rounds.smallest_adequate()
        nodes = system.size / system.dofs.outputs
        if self.march and nodes < FEWEST_NODES and isinstance(system.interpolant, fem.Interpolant):
            growth = (FEWEST_NODES / nodes) ** (1 / system.dofs.dim) - 1
            extra = math.ceil(growth * max(system.interpolant.degrees))
            system = system.raised(min(extra, self.most_extra))
        return system, answer

    def with_verdict(self, iterate: Iterate, limit: str, stopped: Stop = "stalled") -> Iterate:
        """The iterate with its verdict: why it stopped, and after a miss a warning with the advice `limit`.

        A march's own `tol` is for its time steps, so the mesh's error is not held to that.
        A miss is a failure, unless the user has fixed what limits the accuracy.
        """
        error = iterate.report["goal_error" if self.goal else "error"]
        if stopped == "tolerance" and error is not None and error <= self.target:
            return replace(iterate, stopped="tolerance", warnings=()).reporting(advice=None)
        is_alarming = error is not None and error > advice.ALARMING
        warnings = (advice.warning(error, self.tol, limit),) if self.tol is not None or is_alarming else ()
        stopped = "steps" if stopped == "steps" else "stalled"
        is_limited_by_user = stopped == "steps" or not self.refines or limit in advice.FIXED_BY_USER
        if self.tol and warnings and not is_limited_by_user:
            return replace(iterate, stopped=stopped, warnings=(), failure=warnings[0]).reporting(advice=limit)
        return replace(iterate, stopped=stopped, warnings=warnings).reporting(advice=limit)

    def divides(self, system: System) -> bool:
        """Whether the rounds may divide the system's cells."""
        return self.refines and is_divisible(system)

    def _rounds(self, problem: Problem, state: State) -> Rounds:
        if self.march is None and problem.system.is_time_dependent:
            problem.system.require_steady()
        if self.goal:
            return ByGoal(self, problem, state, self.goal)
        if self.divides(problem.system):
            return ByCells(self, problem, state)
        return ByDegrees(self, problem, state)

    def _answer(self, rounds: Rounds) -> Steps:
        answer, stopped, limit = yield from rounds.run()
        answer = self.with_verdict(answer, limit or rounds.limit(answer), stopped)
        return with_time_verdict(answer, self.march.tol if self.march else None)


def is_divisible(system: System) -> bool:
    """Whether a system has cells that can be divided. Periodic sides that have moved may no longer match."""
    if not isinstance(system.interpolant, fem.Interpolant):
        return False
    is_periodic = any(field.periodic for field in system.evolution.fields)
    return not (is_periodic and isinstance(system.interpolant.mesh, MovedMesh))
