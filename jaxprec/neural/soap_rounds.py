"""Training to a tolerance by ever longer rounds of SOAP, where `Auto` cannot use Levenberg-Marquardt."""

from dataclasses import dataclass, replace

from jaxprec.core import Iterate, Method, Problem, State, Steps
from jaxprec.core.estimate import meets
from jaxprec.linalg import Preconditioning
from jaxprec.neural.least_squares import LeastSquares
from jaxprec.neural.nets import Model
from jaxprec.neural.objectives import Nodal
from jaxprec.neural.second_order import WORTHWHILE
from jaxprec.neural.train import Train

FIRST_ROUND = 500  # the steps in it
GROWTH = 3  # of the steps from one round to the next


@dataclass(frozen=True)
class SoapRounds(Method):
    """Rounds of annealed SOAP on linear equations, until `tol`, a round without progress, or `steps`.

    It returns the best iterate at the end of a round.
    """

    tol: float
    steps: int
    preconditioner: Preconditioning

    def run(self, problem: Problem, iterate: Iterate, state: State) -> Steps:
        if "best" not in state and iterate.field is not None:
            iterate = yield from self._fit_head(problem, iterate, state.child("first"))
            if meets(problem.equations, iterate, self.tol):
                return replace(iterate, stopped="tolerance")
        best: Iterate = state.get("best", iterate)
        iterate = state.get("iterate", iterate)
        length = state.get("length", FIRST_ROUND)
        left = state.get("left", self.steps)
        while True:
            train = Train(min(length, left), preconditioner=self.preconditioner, tol=self.tol)
            iterate = yield from train.run(problem, iterate, state.child("train"))
            if iterate.stopped == "diverged":
                return iterate
            if len(problem.equations.history):  # in a march, what is left of the error is handed on
                iterate = yield from self._fit_head(problem, iterate, state.child("fit"))
            is_stalled = length > FIRST_ROUND and not iterate.loss < WORTHWHILE**2 * best.loss
            best = min(iterate, best, key=lambda candidate: candidate.loss)
            best = replace(
                best, steps=iterate.steps, inverse=iterate.inverse, preconditioner=iterate.preconditioner
            )
            left -= length
            length *= GROWTH
            if meets(problem.equations, best, self.tol):
                return replace(best, stopped="tolerance")
            if left <= 0:
                return replace(best, stopped="steps")
            if is_stalled:
                return replace(best, stopped="stalled")
            state.advance(iterate=iterate, best=best, length=length, left=left)

    def _fit_head(self, problem: Problem, iterate: Iterate, state: State) -> Steps:
        """Fit the last layer by least squares. Where that cannot be done, only measure the loss."""
        model = iterate.field
        if problem.builder == Nodal.build and isinstance(model, Model) and model.is_affine_in_head():
            return LeastSquares(self.preconditioner).run(problem, iterate, state)
        return Train(0, preconditioner=self.preconditioner).run(problem, iterate, state)


@dataclass(frozen=True)
class InexactSoapRounds(Method):
    """`SoapRounds` on one of Newton's tangent systems, which it solves only roughly while the steps are long.

    Attributes:
        rounds: with the final tolerance.
        forcing: the share of the first error that may be left, if that is above the final tolerance.
    """

    rounds: SoapRounds
    forcing: float

    @property
    def preconditioner(self) -> Preconditioning:
        """What `Method.solver` reads."""
        return self.rounds.preconditioner

    def run(self, problem: Problem, iterate: Iterate, state: State) -> Steps:
        measure = Train(0, preconditioner=self.preconditioner)
        iterate = yield from measure.run(problem, iterate, State())
        tol = max(self.rounds.tol, self.forcing * min(1, iterate.loss**0.5))
        iterate = yield from replace(self.rounds, tol=tol).run(problem, iterate, state)
        is_loose = iterate.stopped == "tolerance" and not meets(problem.equations, iterate, self.rounds.tol)
        return replace(iterate, stopped="inexact") if is_loose else iterate
