"""How `Auto` trains a network: by Levenberg-Marquardt where it can, and otherwise by rounds of SOAP."""

from dataclasses import dataclass, replace

from jaxprec import linalg
from jaxprec.core import Iterate, Method, Problem, State, Steps
from jaxprec.equations import Solver
from jaxprec.linalg import Preconditioning
from jaxprec.linalg.cheapest import CHEAPEST
from jaxprec.neural.nets import LocalMLPs
from jaxprec.neural.objectives import Nodal
from jaxprec.neural.second_order import SecondOrder
from jaxprec.neural.soap_rounds import InexactSoapRounds, SoapRounds
from jaxprec.nonlinear.newton import Newton
from jaxprec.typing import Header

NEWTON_STEPS = 30  # the most that a nonlinear system takes
FORCING = 0.05  # the share of a Newton step that may be left as error, while the steps are long
SECOND_ORDER_STEPS = 3000  # the default limit on Levenberg-Marquardt steps, each worth many of SOAP's

DRIFTED = "The march has not kept to tol={:g}: it is off the discrete one by {}."


@dataclass(frozen=True)
class Trainer(Method):
    """`Auto` with a network. Its tolerance is the distance from the solution of the given equations.

    Attributes:
        tol: the user's tolerance, or None.
        steps: the user's limit on the steps, or None.
        preconditioner: as for `Train`.
        aim: the default for `tol`. Missing it draws no warning.
        most: the default for `steps`.
    """

    tol: float | None
    steps: int | None
    preconditioner: Preconditioning
    aim: float
    most: int

    def run(self, problem: Problem, iterate: Iterate, state: State) -> Steps:
        second_order = self.second_order(problem)
        if problem.equations.is_linear:
            return (second_order or self._soap_rounds).run(problem, iterate, state)
        inner: Method
        if second_order:
            inner = replace(second_order, forcing=FORCING)
            tol = second_order.aim(problem) / 4
        else:
            inner = InexactSoapRounds(self._soap_rounds, FORCING)
            tol = max(self._tolerance / 4, 1e-6)
        return Newton(NEWTON_STEPS, inner, damping=None, tol=tol).run(problem, iterate, state)

    def assess(self, problem: Problem, iterate: Iterate, carried: Header) -> tuple[Iterate, Header]:
        second_order = self.second_order(problem)
        if second_order is None:
            return super().assess(problem, iterate, carried)
        iterate, carried = second_order.assess(problem, iterate, carried)
        if problem.equations.is_steady:
            return self.with_verdict(iterate), carried
        return self._with_march_verdict(iterate), carried

    def with_verdict(self, iterate: Iterate) -> Iterate:
        """The iterate with a failure if it has missed the user's `tol`, unless the user's `steps` ran out."""
        is_short = iterate.stopped == "stalled" or (iterate.stopped == "steps" and self.steps is None)
        if not (is_short and (self.tol or iterate.report["error"] is None)):
            return iterate
        message = f"Training has not reached tol={self._tolerance:g}. {iterate.report['advice']}"
        return replace(iterate, warnings=(*iterate.warnings, message), failure=message if self.tol else None)

    def solver(self, problem: Problem) -> Solver:
        choice = self.preconditioner if self.second_order(problem) else self._soap_rounds.preconditioner
        return problem.factors.solver(choice)

    def preferred_window(self, problem: Problem) -> tuple[int, bool]:
        if isinstance(problem.net, LocalMLPs):
            return 1, False
        window = 32 if problem.system.is_linear else 8
        return window, True

    def second_order(self, problem: Problem) -> SecondOrder | None:
        """The Levenberg-Marquardt method for this problem's linear equations, or None if they take SOAP."""
        defaults = problem.context.defaults
        is_steady = not problem.system.is_time_dependent and not problem.factors.sharing
        is_stage = problem.slab and not (problem.slab.steps or problem.coupled)
        suits = (
            isinstance(problem.net, LocalMLPs) or (is_steady and defaults > 3) or (is_stage and defaults > 4)
        )
        if not suits or problem.builder != Nodal.build:
            return None
        steps = self.steps or min(self.most, SECOND_ORDER_STEPS)
        return SecondOrder(self._tolerance, steps, self.preconditioner)

    @property
    def _tolerance(self) -> float:
        return self.aim if self.tol is None else self.tol

    @property
    def _soap_rounds(self) -> SoapRounds:
        """The default preconditioner is then `ilu`, as SOAP's loss needs a tight P."""
        choice = linalg.ilu if self.preconditioner is CHEAPEST else self.preconditioner
        return SoapRounds(self._tolerance, self.steps or self.most, choice)

    def _with_march_verdict(self, iterate: Iterate) -> Iterate:
        """A window's iterate, with a warning or a failure if the march so far is off by more than `tol`."""
        error = iterate.report.get("error")
        if not self.tol or (error is not None and error <= self.tol):
            return replace(iterate, warnings=(), failure=None)
        size = "an unknown amount" if error is None else f"{error:.1e}"
        message = DRIFTED.format(self.tol, size)
        return replace(iterate, warnings=(message,), failure=None if self.steps else message)
