"""The method that `solve` uses when it is given none."""

from dataclasses import KW_ONLY, dataclass, replace

from jaxprec import linalg
from jaxprec.errors import InputError
from jaxprec.methods.least_squares import LeastSquares, has_affine_head
from jaxprec.methods.newton import Newton
from jaxprec.methods.preconditioning import Preconditioning
from jaxprec.methods.run import Run, State
from jaxprec.methods.train import Train
from jaxprec.system.window import Linear, Window

FIRST_ROUND = 500
GROWTH = 3  # of the steps from one round to the next
WORTHWHILE = 0.8  # a round must shrink the error by this factor, or progress has stalled
FORCING = 0.05  # the share of a Newton step that may be left as error, while the steps are long


@dataclass(frozen=True)
class Auto:
    """Rounds of annealed SOAP, each three times as long as the last, until `tol` is met or progress stalls.

    Annealing needs the length of the run in advance, and no length suits every problem. Growing rounds find
    it, at a cost of half as many steps again. A network that is already trained has its last layer fitted
    first. A nonlinear system takes damped Newton steps, each solved only as well as its length deserves.

    Attributes:
        tol: the error to reach, against the discrete solution and relative to each field's spread.
        steps: the most to take for one linear system, over all rounds.
        preconditioner: as for `Train`.
    """

    tol: float = 5e-4
    _: KW_ONLY
    steps: int = 60_500
    preconditioner: Preconditioning = linalg.ilu

    def __post_init__(self) -> None:
        if not (self.tol >= 0 and isinstance(self.steps, int) and self.steps > 0):
            raise InputError(f"Auto needs tol >= 0 and steps > 0, not {self.tol!r} and {self.steps!r}.")

    def advance(self, window: Window, state: State, run: Run) -> State:
        if not isinstance(window, Linear):
            inner = _Inexact(self.tol, steps=self.steps, preconditioner=self.preconditioner)
            return Newton(30, inner, damping=None, tol=max(self.tol / 4, 1e-6)).advance(window, state, run)
        if state.model is not None:
            state = self._fit(window, state, run)
        length, left, best = FIRST_ROUND, self.steps, state
        while left > 0 and not best.loss <= self.tol**2:
            method = Train(min(length, left), preconditioner=self.preconditioner, tol=self.tol)
            state = method.advance(window, state, run)
            if state.stopped == "diverged":
                return state
            if len(window.history):  # in a march, what is left of the error is handed on
                state = self._fit(window, state, run)
            stalled = length > FIRST_ROUND and not state.loss < WORTHWHILE**2 * best.loss
            best = replace(min(state, best, key=lambda s: s.loss), steps=state.steps)
            length, left = length * GROWTH, left - length
            if stalled:
                break
        return replace(
            best, stopped="tolerance" if best.loss <= self.tol**2 else "stalled" if left > 0 else "steps"
        )

    def _fit(self, window: Linear, state: State, run: Run) -> State:
        fits = state.model is not None and has_affine_head(state.model, run)
        method = LeastSquares(self.preconditioner) if fits else Train(0, preconditioner=self.preconditioner)
        return method.advance(window, state, run)


@dataclass(frozen=True)
class _Inexact(Auto):
    """Auto on one of Newton's tangent systems. It leaves the state "running" unless it went all the way."""

    def advance(self, window: Window, state: State, run: Run) -> State:
        state = Train(0, preconditioner=self.preconditioner).advance(window, state, run)
        tol = max(self.tol, FORCING * min(1, state.loss**0.5))
        state = Auto(tol, steps=self.steps, preconditioner=self.preconditioner).advance(window, state, run)
        is_loose = state.stopped == "tolerance" and state.loss > self.tol**2
        return replace(state, stopped="running") if is_loose else state
