"""The method that `solve` uses when it is given none."""

from dataclasses import KW_ONLY, dataclass, replace

from jaxprec import linalg
from jaxprec.errors import InputError
from jaxprec.methods.preconditioning import Preconditioning
from jaxprec.methods.run import Run, State
from jaxprec.methods.train import Train
from jaxprec.system import System

FIRST_ROUND = 500
GROWTH = 3  # of the steps from one round to the next
WORTHWHILE = 0.8  # a round must shrink the error by this factor, or progress has stalled


@dataclass(frozen=True)
class Auto:
    """Rounds of annealed SOAP, each three times as long as the last, until `tol` is met or progress stalls.

    Annealing needs the length of the run in advance, and no length suits every problem. Growing rounds find
    it, at a cost of half as many steps again.

    Attributes:
        tol: the error to reach, against the discrete solution and relative to each field's spread.
        steps: the most to take, over all rounds.
        preconditioner: as for `Train`.
    """

    tol: float = 5e-4
    _: KW_ONLY
    steps: int = 60_500
    preconditioner: Preconditioning = linalg.ilu

    def __post_init__(self) -> None:
        if not (self.tol >= 0 and isinstance(self.steps, int) and self.steps > 0):
            raise InputError(f"Auto needs tol >= 0 and steps > 0, not {self.tol!r} and {self.steps!r}.")

    def advance(self, system: System, state: State, run: Run) -> State:
        length, left, best = FIRST_ROUND, self.steps, None
        while left > 0:
            method = Train(min(length, left), preconditioner=self.preconditioner, tol=self.tol)
            state = method.advance(system, state, run)
            if state.stopped == "tolerance":
                break
            length, left = length * GROWTH, left - length
            if best is not None and not state.loss < WORTHWHILE**2 * best.loss:
                better = min(best, state, key=lambda s: s.loss)
                return replace(better, stopped="stalled" if left > 0 else "steps", steps=state.steps)
            if state.stopped == "diverged":
                break
            best = state
        return state
