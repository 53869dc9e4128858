"""Running a method on another objective than the nodal one."""

from dataclasses import dataclass, replace

from jaxprec.core import Iterate, Method, ObjectiveBuilder, Problem, State, Steps
from jaxprec.core.method import map_yields, nested
from jaxprec.direct import Direct
from jaxprec.errors import InputError
from jaxprec.neural.least_squares import LeastSquares
from jaxprec.neural.objectives.variational import Variational, reported
from jaxprec.neural.refit import Refit
from jaxprec.system import System
from jaxprec.typing import Header, PyTree

# Why a method takes no other objective than the nodal one, by its class or by what it `handles`.
NODAL_ALONE = {
    Direct: "it has no network",
    LeastSquares: "it fits the last layer to values at the nodes",
    Refit: "it fits the last layer to values at the nodes",
    "ranges": "a family's members are joined as bare matrices",
    "unknowns": "an inversion differentiates the equations at the nodes",
}


@dataclass(frozen=True)
class WithObjective(Method):
    """Runs `inner` on the "variational" objective, or on one that a user's builder makes.

    The objective is wrapped in a method so that it is part of a checkpoint's fingerprint.
    """

    inner: Method
    objective: str | ObjectiveBuilder

    def run(self, problem: Problem, iterate: Iterate, state: State) -> Steps:
        steps = self.inner.run(self._with_builder(problem), iterate, state)
        return (yield from map_yields(self._shown, steps))  # the result is shown by `assess`

    def assess(self, problem: Problem, iterate: Iterate, carried: Header) -> tuple[Iterate, Header]:
        if not self.inner.handles:
            iterate, carried = self.inner.assess(self._with_builder(problem), iterate, carried)
        return self._shown(iterate), carried

    def _with_builder(self, problem: Problem) -> Problem:
        return replace(problem, builder=self.objective if callable(self.objective) else Variational.build)

    def _shown(self, iterate: Iterate) -> Iterate:
        return iterate if callable(self.objective) else reported(iterate)


def with_objective(method: Method, system: System, objective: PyTree) -> Method:
    """The method that `solve` runs. One that would ignore the objective is refused before it starts."""
    if not (callable(objective) or objective == "variational"):
        raise InputError(
            'objective must be "nodal", "variational", "collocation" or an ObjectiveBuilder, not '
            f"{objective!r}."
        )
    if objective == "variational" and system.discretisation is None:
        raise InputError(
            'objective="variational" needs the forms of fem.system or fdm.system. A bare matrix has none to '
            "put the network's derivatives into."
        )
    for part in nested(method):
        reason = NODAL_ALONE.get(part.handles or type(part))
        if reason:
            raise InputError(f"{type(part).__name__} takes the nodal objective alone, as {reason}.")
        if getattr(part, "has_stages", False):
            raise InputError(
                "Runge-Kutta steps take the nodal objective alone. Give March a multistep scheme."
            )
    return WithObjective(method, objective)
