"""How `Auto` trains a network: by Levenberg-Marquardt where it can, and otherwise by rounds of SOAP."""

from dataclasses import dataclass, replace

from jaxprec import linalg
from jaxprec.core import Iterate, Method, Problem, State, Steps
from jaxprec.core.estimate import meets
from jaxprec.equations import Solver
from jaxprec.linalg import Preconditioning
from jaxprec.linalg.cheapest import CHEAPEST
from jaxprec.neural.least_squares import LeastSquares, has_affine_head
from jaxprec.neural.nets import LocalMLPs, Model
from jaxprec.neural.objectives import Nodal
from jaxprec.neural.second_order import WORTHWHILE, SecondOrder
from jaxprec.neural.train import Train
from jaxprec.nonlinear.newton import Newton
from jaxprec.typing import Header

FIRST_ROUND = 500
GROWTH = 3  # of the steps from one round to the next
FORCING = 0.05  # the share of a Newton step that may be left as error, while the steps are long
SECOND_ORDER_STEPS = 3000  # the most that a budget stands for, as each does the work of many of SOAP's

DRIFTED = "The march has not kept to tol={:g}: it is off the discrete one by {}."


@dataclass(frozen=True)
class Trainer(Method):
    """Its tolerance is the distance from the solution of the equations that it is given.

    Attributes:
        tol: the user's, or None, and
        steps: likewise.
        preconditioner: as for `Train`.
        aim: stands in for a `tol` of None, and draws no warning if it is missed.
        most: stands in for `steps` of None.
    """

    tol: float | None
    steps: int | None
    preconditioner: Preconditioning
    aim: float
    most: int

    def run(self, problem: Problem, iterate: Iterate, state: State) -> Steps:
        rounds, second_order = self._rounds, self.second_order(problem)
        if problem.equations.is_linear:
            return (second_order or rounds).run(problem, iterate, state)
        if second_order:
            inner = replace(second_order, forcing=FORCING)
            newton = Newton(30, inner, damping=None, tol=inner.aim(problem) / 4)
        else:
            newton = Newton(30, _Inexact(rounds), damping=None, tol=max(rounds.tol / 4, 1e-6))
        return newton.run(problem, iterate, state)

    def assess(self, problem: Problem, iterate: Iterate, carried: Header) -> tuple[Iterate, Header]:
        second_order = self.second_order(problem)
        if second_order is None:
            return super().assess(problem, iterate, carried)
        iterate, carried = second_order.assess(problem, iterate, carried)
        if not problem.equations.is_steady:
            error = iterate.report.get("error")
            if self.tol and not (error is not None and error <= self.tol):
                size = "an unknown amount" if error is None else f"{error:.1e}"
                missed = DRIFTED.format(self.tol, size)
                return replace(iterate, warnings=(missed,), failure=None if self.steps else missed), carried
            return replace(iterate, warnings=(), failure=None), carried
        return self.judged(iterate), carried

    def judged(self, iterate: Iterate) -> Iterate:
        """With a failure if it has missed the user's `tol`, unless the user's `steps` ran out."""
        is_short = iterate.stopped == "stalled" or (iterate.stopped == "steps" and self.steps is None)
        if is_short and (self.tol or iterate.report["error"] is None):
            missed = f"Training has not reached tol={self._rounds.tol:g}. {iterate.report['advice']}"
            iterate = replace(
                iterate, warnings=(*iterate.warnings, missed), failure=missed if self.tol else None
            )
        return iterate

    def solver(self, problem: Problem) -> Solver:
        choice = self.preconditioner if self.second_order(problem) else self._rounds.preconditioner
        return problem.factors.solver(choice)

    def preferred_window(self, problem: Problem) -> tuple[int, bool]:
        if isinstance(problem.net, LocalMLPs):
            return 1, False
        return 32 if problem.system.is_linear else 8, True

    def second_order(self, problem: Problem) -> SecondOrder | None:
        """Its method for linear equations, unless that is SOAP."""
        is_steady = not problem.system.is_time_dependent and not problem.factors.sharing
        suits = isinstance(problem.net, LocalMLPs) or (is_steady and problem.context.defaults > 3)
        is_stage = (
            problem.slab and not (problem.slab.steps or problem.coupled) and problem.context.defaults > 4
        )
        if not (suits or is_stage) or problem.builder != Nodal.build:
            return None
        steps = self.steps or min(self.most, SECOND_ORDER_STEPS)
        return SecondOrder(self._rounds.tol, steps, self.preconditioner)

    @property
    def _rounds(self) -> "_Rounds":
        """SOAP's loss needs a tight P."""
        choice = linalg.ilu if self.preconditioner is CHEAPEST else self.preconditioner
        return _Rounds(self.aim if self.tol is None else self.tol, self.steps or self.most, choice)


@dataclass(frozen=True)
class _Rounds(Method):
    """Auto's rounds of SOAP, on linear equations."""

    tol: float
    steps: int
    preconditioner: Preconditioning

    def run(self, problem: Problem, iterate: Iterate, state: State) -> Steps:
        if "best" not in state and iterate.field is not None:
            iterate = yield from self._fit(problem, iterate, state.child("first"))
            if meets(problem.equations, iterate, self.tol):
                return replace(iterate, stopped="tolerance")
        best: Iterate = state.get("best", iterate)
        iterate = state.get("iterate", iterate)
        length, left = state.get("length", FIRST_ROUND), state.get("left", self.steps)
        while True:
            train = Train(min(length, left), preconditioner=self.preconditioner, tol=self.tol)
            iterate = yield from train.run(problem, iterate, state.child("train"))
            if iterate.stopped == "diverged":
                return iterate
            if len(problem.equations.history):  # in a march, what is left of the error is handed on
                iterate = yield from self._fit(problem, iterate, state.child("fit"))
            stalled = length > FIRST_ROUND and not iterate.loss < WORTHWHILE**2 * best.loss
            best = min(iterate, best, key=lambda candidate: candidate.loss)
            best = replace(
                best, steps=iterate.steps, inverse=iterate.inverse, preconditioner=iterate.preconditioner
            )
            length, left = length * GROWTH, left - length
            if meets(problem.equations, best, self.tol):
                return replace(best, stopped="tolerance")
            if stalled or left <= 0:
                return replace(best, stopped="stalled" if left > 0 else "steps")
            state.advance(iterate=iterate, best=best, length=length, left=left)

    def _fit(self, problem: Problem, iterate: Iterate, state: State) -> Steps:
        model, is_nodal = iterate.field, problem.builder == Nodal.build
        fits = is_nodal and isinstance(model, Model) and has_affine_head(model, problem)
        method = LeastSquares(self.preconditioner) if fits else Train(0, preconditioner=self.preconditioner)
        return method.run(problem, iterate, state)


@dataclass(frozen=True)
class _Inexact(Method):
    """Auto on one of Newton's tangent systems."""

    rounds: _Rounds

    @property
    def preconditioner(self) -> Preconditioning:
        return self.rounds.preconditioner

    def run(self, problem: Problem, iterate: Iterate, state: State) -> Steps:
        iterate = yield from Train(0, preconditioner=self.preconditioner).run(problem, iterate, State())
        tol = max(self.rounds.tol, FORCING * min(1, iterate.loss**0.5))
        iterate = yield from replace(self.rounds, tol=tol).run(problem, iterate, state)
        is_loose = iterate.stopped == "tolerance" and not meets(problem.equations, iterate, self.rounds.tol)
        return replace(iterate, stopped="inexact") if is_loose else iterate
