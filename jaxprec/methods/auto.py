"""The method that `solve` uses when it is given none."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any

from jaxprec.core import Iterate, Method, Problem, State, Steps
from jaxprec.equations import Solver
from jaxprec.errors import InputError
from jaxprec.linalg import Preconditioning
from jaxprec.linalg.cheapest import CHEAPEST
from jaxprec.typing import Header

if TYPE_CHECKING:
    from jaxprec.neural.trainer import Trainer


@dataclass(frozen=True)
class Auto(Method):
    """Reach a tolerance: the relative L2 error against the PDE's solution, in each field.

    With no network it solves by elements or differences, and raises their degree. Given a `tol`, it refines
    the mesh too, until that is met or memory would run out.

    With `net=` it first chooses the discretisation in that way, if it has a `tol`. It then evaluates the
    network's preconditioned residual, takes some Levenberg-Marquardt steps towards the target
    u_θ − P⁻¹F(u_θ), and repeats. `LocalMLPs` grow where they miss. A nonlinear system takes damped Newton
    steps. One network on the windows of a march, on a family, or on another objective takes rounds of
    annealed SOAP instead.

    On a bare matrix, in a list, and inside `Newton`, `Invert` or a network's `Family`, it trains a network on
    the equations that it is handed, and `tol` is the distance from their solution.

    Attributes:
        tol: the error to reach. By default it keeps the mesh and aims at 1e-6 within a budget of work, or
            trains to a distance of 5e-4. Missing those draws no warning.
        steps: the most optimiser steps for a linear system. With no network, the most rounds of refinement.
        preconditioner: as for `Train`. By default `ilu`, or `amg` if that is cheaper, except under SOAP.
        goal: a function from a solution to one number, such as an integral, a reaction or a value, that JAX
            can differentiate. `tol` is then that number's relative error, by default 1e-6.
        refine: False keeps the mesh. A network then keeps the degree too, and `tol` is its distance from the
            discrete solution.

    Example:
        >>> sol = jp.solve(system, jp.Auto(tol=1e-5), net=jp.LocalMLPs())
        >>> sol = jp.solve(system, jp.Auto(tol=1e-8, goal=lambda sol: sol.integrate(lambda u, at: u.val)))
    """

    tol: float | None = None
    _: KW_ONLY
    steps: int | None = None
    preconditioner: Preconditioning = CHEAPEST
    goal: Callable[[Any], Any] | None = None
    refine: bool = True

    def __post_init__(self) -> None:
        are_steps_valid = self.steps is None or (isinstance(self.steps, int) and self.steps > 0)
        if not (are_steps_valid and (self.tol is None or self.tol >= 0)):
            raise InputError(f"Auto needs tol >= 0 and steps > 0, not {self.tol!r} and {self.steps!r}.")
        if not (self.goal is None or (callable(self.goal) and self.refine)):
            raise InputError(
                f"goal must be a function of the solution, and needs refine=True, not {self.goal!r}."
            )

    def trainer(self, aim: float = 5e-4, most: int = 60_500) -> Trainer:
        """The method that trains a network. `aim` and `most` stand in for a `tol` and `steps` of None."""
        from jaxprec.neural.trainer import Trainer  # Flax and optax are imported only by those who need them

        if self.goal:
            raise InputError("goal= is for a solve with no network, by an Auto that goes to solve itself.")
        return Trainer(self.tol, self.steps, self.preconditioner, aim, most)

    def run(self, problem: Problem, iterate: Iterate, state: State) -> Steps:
        return self.trainer().run(problem, iterate, state)

    def solver(self, problem: Problem) -> Solver:
        return self.trainer().solver(problem)

    def preferred_window(self, problem: Problem) -> tuple[int, bool]:
        return self.trainer().preferred_window(problem)

    def assess(self, problem: Problem, iterate: Iterate, carried: Header) -> tuple[Iterate, Header]:
        return self.trainer().assess(problem, iterate, carried)
