"""The classical solve: the oracle that tells mesh error from training error."""

from dataclasses import dataclass

from jaxprec import linalg
from jaxprec.errors import InputError
from jaxprec.methods.run import Run, State
from jaxprec.system import System


@dataclass(frozen=True)
class Direct:
    """Solve a linear system exactly, by sparse LU. The solution interpolates as the discretisation does."""

    def advance(self, system: System, state: State, run: Run) -> State:
        if not system.is_linear:
            raise InputError("Direct() solves linear systems, and this one is nonlinear.")
        factors = run.once("lu", system, linalg.lu)
        with run.clock.phase("solving"):
            return State(factors.solve(system.rhs), stopped="direct", steps=state.steps)
