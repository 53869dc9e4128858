"""Algorithm 1: gradient descent on the preconditioned loss, with any optax optimiser."""

from dataclasses import KW_ONLY, dataclass
from functools import partial

import jax
import optax

from jaxprec import linalg, memory
from jaxprec.core import Iterate, Method, Objective, Problem, State, Steps, minimise
from jaxprec.core.minimise import check_limits
from jaxprec.errors import InputError
from jaxprec.linalg import Preconditioning
from jaxprec.optimisers import first_memory, take_steps
from jaxprec.typing import PyTree

PEAK = 0.02  # of the default optimiser's learning rate
CHUNK = 50  # steps in one compiled loop, between two looks at the loss


@dataclass(frozen=True)
class Train(Method):
    """Minimise ‖P⁻¹F(u_θ)‖² with an optax optimiser, and return the last iterate.

    On a nonlinear system P is made from the linear part, the Jacobian at zero (Eq. 90).

    Attributes:
        steps: how many to take, at most.
        optimizer: any optax optimiser, `optax.lbfgs()` too. By default SOAP, annealed over `steps`.
        preconditioner: P, a function or a factory that makes it from the matrix, or None for none.
        tol: stop once the root of the loss, the error relative to each field's spread, is below it.
        patience: stop after this many steps without progress.

    Example:
        >>> sol = jp.solve(system, [jp.Train(2000, optax.adam(1e-3)), jp.Train(500, optax.lbfgs())])
    """

    steps: int
    optimizer: optax.GradientTransformation | None = None
    preconditioner: Preconditioning = linalg.ilu
    _: KW_ONLY
    tol: float = 0.0
    patience: int | None = None

    def __post_init__(self) -> None:
        check_limits("Train", self.steps, self.tol, self.patience)
        if not isinstance(self.optimizer, optax.GradientTransformation | None):
            raise InputError(f"Expected an optax optimiser such as optax.adam(1e-3), not {self.optimizer!r}.")

    def run(self, problem: Problem, iterate: Iterate, state: State) -> Steps:
        return self.descend(problem, *problem.objective(iterate, self.preconditioner), state)

    def descend(
        self, problem: Problem, objective: Objective, start: Iterate, state: State, chunk: int = CHUNK
    ) -> Steps:
        """`run` on an objective of the caller's."""
        optimizer, cache = self.optimizer, problem.context.cache
        # A short run at the full rate would undo more of a trained network than it could repair.
        schedule = self.steps, PEAK if start.field is None else min(PEAK, 0.002 + 1e-5 * self.steps)

        def init(objective: Objective) -> PyTree:
            carry = objective.params, first_memory(optimizer, objective.params, schedule)
            if "step size" not in cache and jax.default_backend() == "cpu":  # a GPU refuses by itself
                needs = take_steps.lower(optimizer, objective, carry, 0, schedule).compile().memory_analysis()
                size = cache["step size"] = getattr(needs, "temp_size_in_bytes", 0)
                remedy = "Use a coarser mesh, a smaller network or a shorter window."
                memory.require(size, "A training step", remedy)
            return update(objective, *carry, 0, 0)[1]

        def update(objective: Objective, params: PyTree, moments: PyTree, first: int, stop: int) -> PyTree:
            return take_steps(optimizer, objective, (params, moments), int(stop - first), schedule)

        fit = partial(minimise, steps=self.steps, chunk=chunk, tol=self.tol, patience=self.patience)
        name = "optax" if optimizer else "SOAP"
        return fit(problem, objective, start, state, init, update, name=name)
