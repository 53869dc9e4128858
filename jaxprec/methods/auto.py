"""The method that `solve` uses when it is given none."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field, replace

from jaxprec import fdm, linalg
from jaxprec.core import Iterate, Method, Problem, State, Steps
from jaxprec.core.estimate import meets
from jaxprec.equations import Solver, Step
from jaxprec.errors import InputError
from jaxprec.linalg import Preconditioning
from jaxprec.linalg.cheapest import CHEAPEST
from jaxprec.methods.defect_correction import DefectCorrection, is_supported
from jaxprec.methods.grid_correction import GridCorrection
from jaxprec.methods.least_squares import LeastSquares, has_affine_head
from jaxprec.methods.newton import Newton
from jaxprec.methods.second_order import WORTHWHILE, SecondOrder
from jaxprec.methods.train import Train
from jaxprec.nets import LocalMLPs, Model
from jaxprec.objectives import Nodal
from jaxprec.typing import Header

FIRST_ROUND = 500
GROWTH = 3  # of the steps from one round to the next
FORCING = 0.05  # the share of a Newton step that may be left as error, while the steps are long
SECOND_ORDER_STEPS = 3000  # the most that a budget stands for, as each does the work of many of SOAP's


@dataclass(frozen=True)
class Auto(Method):
    """Reach a tolerance, by means that suit the network and the system.

    With `net=`, on a bare matrix, or inside a method other than a plain `March`, it trains a network, and
    `tol` is the distance from the discrete solution, relative to each field's spread. It evaluates the
    network's preconditioned residual, takes some Levenberg-Marquardt steps towards the target
    u_θ − P⁻¹F(u_θ), and repeats. `LocalMLPs` grow where they miss, and are judged between the nodes. A
    nonlinear system takes damped Newton steps, each solved only as well as its length deserves.

    One network on the windows of a march, on a family, or on another objective takes rounds of annealed SOAP
    instead. Each is three times as long as the last, as annealing needs the length of the run in advance.

    Otherwise it trains no network, and fits polynomials on patches of the mesh. `tol` is then the relative L2
    error against the PDE's solution, in each field.

    Attributes:
        tol: the error to reach. By default 5e-4, and missing it draws no warning.
        steps: the most optimiser steps for a linear system, or sweeps for a steady system or a time step.
        preconditioner: as for `Train`. By default `ilu`, or `amg` if that is cheaper, except under SOAP.
        budget: the `tol` and the `steps` that stand in for None.

    Example:
        >>> sol = jp.solve(system, jp.Auto(tol=1e-5), net=jp.LocalMLPs())
    """

    tol: float | None = None
    _: KW_ONLY
    steps: int | None = None
    preconditioner: Preconditioning = CHEAPEST
    budget: tuple[float, int] = field(default=(5e-4, 60_500), repr=False)

    def __post_init__(self) -> None:
        if not (self._rounds.tol >= 0 and isinstance(self._rounds.steps, int) and self._rounds.steps > 0):
            raise InputError(f"Auto needs tol >= 0 and steps > 0, not {self.tol!r} and {self.steps!r}.")

    def run(self, problem: Problem, iterate: Iterate, state: State) -> Steps:
        rounds, second_order = self._rounds, self._second_order(problem)
        if problem.equations.is_linear:
            return (second_order or rounds).run(problem, iterate, state)
        if second_order:
            inner = replace(second_order, forcing=FORCING)
            newton = Newton(30, inner, damping=None, tol=inner.aim(problem) / 4)
        else:
            newton = Newton(30, _Inexact(rounds), damping=None, tol=max(rounds.tol / 4, 1e-6))
        return newton.run(problem, iterate, state)

    def assess(self, problem: Problem, iterate: Iterate, carried: Header) -> tuple[Iterate, Header]:
        second_order = self._second_order(problem)
        if second_order is None:
            return super().assess(problem, iterate, carried)
        iterate, carried = second_order.assess(problem, iterate, carried)
        if not problem.equations.is_steady:
            return iterate, carried
        is_short = iterate.stopped == "stalled" or (iterate.stopped == "steps" and self.steps is None)
        if is_short and (self.tol or iterate.report["error"] is None):
            missed = f"Training has not reached tol={second_order.tol:g}. {iterate.report['advice']}"
            iterate = replace(iterate, warnings=(*iterate.warnings, missed))
        return iterate, carried

    def assess_march(self, problem: Problem, steps: Sequence[Step], answer: Iterate) -> Iterate:
        error = answer.report.get("error")
        if self.tol and self._second_order(problem) and not (error is not None and error <= self.tol):
            size = "an unknown amount" if error is None else f"{error:.1e}"
            missed = f"The march has not kept to tol={self.tol:g}: it is off the discrete one by {size}."
            return replace(answer, warnings=(*answer.warnings, missed))
        return answer

    def solver(self, problem: Problem) -> Solver:
        choice = self.preconditioner if self._second_order(problem) else self.preconditioning
        return problem.factors.solver(choice)

    def specialised(self, problem: Problem) -> Method:
        if problem.net is None and problem.ansatz is None and problem.context.defaults > 2:
            if is_supported(problem.system):
                return DefectCorrection(self.tol, self.steps, self.preconditioner)
            if isinstance(problem.system.discretisation, fdm.Discretisation):
                return GridCorrection(self.tol, self.steps, self.preconditioner)
        return self

    def preferred_window(self, problem: Problem) -> tuple[int, bool]:
        if isinstance(problem.net, LocalMLPs):
            return 1, False
        return 32 if problem.system.is_linear else 8, True

    def rough(self) -> Method:
        """Enough while the unknowns still move, as P⁻¹F corrects what is left."""
        return replace(self, tol=None, steps=None, budget=(1e-2, 2000))

    @property
    def preconditioning(self) -> Preconditioning:
        """SOAP's, whose loss needs a tight P."""
        return linalg.ilu if self.preconditioner is CHEAPEST else self.preconditioner

    def _second_order(self, problem: Problem) -> SecondOrder | None:
        """Its method for linear equations, unless that is SOAP."""
        is_steady = not problem.system.is_time_dependent and not problem.factors.sharing
        suits = isinstance(problem.net, LocalMLPs) or (is_steady and problem.context.defaults > 3)
        if not suits or problem.builder != Nodal.build:
            return None
        steps = self.steps or min(self.budget[1], SECOND_ORDER_STEPS)
        return SecondOrder(self._rounds.tol, steps, self.preconditioner)

    @property
    def _rounds(self) -> "_Rounds":
        tol = self.budget[0] if self.tol is None else self.tol
        return _Rounds(tol, self.budget[1] if self.steps is None else self.steps, self.preconditioning)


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
    def preconditioning(self) -> Preconditioning:
        return self.rounds.preconditioner

    def run(self, problem: Problem, iterate: Iterate, state: State) -> Steps:
        iterate = yield from Train(0, preconditioner=self.preconditioning).run(problem, iterate, State())
        tol = max(self.rounds.tol, FORCING * min(1, iterate.loss**0.5))
        iterate = yield from replace(self.rounds, tol=tol).run(problem, iterate, state)
        is_loose = iterate.stopped == "tolerance" and not meets(problem.equations, iterate, self.rounds.tol)
        return replace(iterate, stopped="inexact") if is_loose else iterate
