"""Algorithm 1: gradient descent on the preconditioned loss, with any optax optimiser."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial

import jax
import numpy as np
import optax

from jaxprec import linalg
from jaxprec import memory as ram
from jaxprec.core import Iterate, Method, Objective, Problem, State, Steps, minimise
from jaxprec.core.minimise import check_limits
from jaxprec.devices import default_platform
from jaxprec.errors import InputError
from jaxprec.linalg import Preconditioning
from jaxprec.neural.nets import Model
from jaxprec.neural.objectives import Nodal
from jaxprec.neural.objectives.minibatch import Minibatches
from jaxprec.neural.objectives.scaling import scaled_model
from jaxprec.neural.objectives.target import Target
from jaxprec.neural.optimisers import initial_state, take_steps
from jaxprec.typing import Header, PyTree

PEAK_RATE = 0.02  # the highest learning rate of the default optimiser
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
        batch: the unknowns in each step's random sample; by default, all. The residual is then evaluated
            every 50 steps, and those between fit the target u_θ − P⁻¹F(u_θ), at a cost that no mesh raises.

    Example:
        >>> sol = jp.solve(system, [jp.Train(500, optax.adam(1e-3)), jp.Train(100, optax.lbfgs())])
    """

    steps: int
    optimizer: optax.GradientTransformation | None = None
    preconditioner: Preconditioning = linalg.ilu
    _: KW_ONLY
    tol: float = 0.0
    patience: int | None = None
    batch: int | None = None

    def __post_init__(self) -> None:
        check_limits("Train", self.steps, self.tol, self.patience)
        if not isinstance(self.optimizer, optax.GradientTransformation | None):
            raise InputError(f"Expected an optax optimiser such as optax.adam(1e-3), not {self.optimizer!r}.")
        if not (self.batch is None or (isinstance(self.batch, int | np.integer) and self.batch > 0)):
            raise InputError(f"Train needs a positive whole number for batch=, not {self.batch!r}.")

    def run(self, problem: Problem, iterate: Iterate, state: State) -> Steps:
        if self.batch is None:
            return self.descend(problem, *problem.objective(iterate, self.preconditioner), state)
        if problem.builder != Nodal.build:
            raise InputError("Train(batch=) fits values at the nodes, so it takes the nodal objective alone.")
        if len(iterate.values) > 1 and not problem.coupled:
            raise InputError("Train(batch=) fits a window's target as a whole. Give March coupled=True.")
        if problem.context.devices:
            raise InputError("Train(batch=) runs on one device, as its steps are small. Leave out devices=.")
        model = scaled_model(problem, iterate, self.preconditioner)
        # A callback must not change how long a target is held.
        problem = problem.on(problem.equations, context=replace(problem.context, callback_every=None))
        return self.descend(problem, Minibatches(problem, model, self.preconditioner), iterate, state)

    def preferred_window(self, problem: Problem) -> tuple[int, bool]:
        return 1, self.batch is not None

    def assess(self, problem: Problem, iterate: Iterate, carried: Header) -> tuple[Iterate, Header]:
        """After minibatches, the error is measured on the system's own equations, not on Newton's tangent."""
        if not (self.batch and problem.equations.is_steady) or iterate.stopped == "diverged":
            return super().assess(problem, iterate, carried)
        assert isinstance(iterate.field, Model)
        target = Target.of(problem, iterate.field, iterate, self.preconditioner)
        return replace(target.iterate, stopped=iterate.stopped).reporting(bound=target.bound), carried

    def descend(
        self,
        problem: Problem,
        objective: Objective,
        start: Iterate,
        state: State,
        chunk: int = CHUNK,
        moments: Sequence[PyTree] | None = None,
    ) -> Steps:
        """As `run`, on an objective that the caller has built.

        To keep the optimiser's state from call to call, pass the last state's `memory` as `moments`, or ().
        """
        optimizer = self.optimizer
        cache = problem.context.cache
        # A short run at the full rate would undo more of a trained network than it could repair.
        peak = PEAK_RATE if start.field is None else min(PEAK_RATE, 0.002 + 1e-5 * self.steps)
        schedule = self.steps, peak

        def sampled(objective: Objective, first: int) -> tuple[PyTree, tuple[PyTree, ...]]:
            """The loss for the steps from `first`, and its further arguments in each of them."""
            if not (self.batch and isinstance(objective, Minibatches)):
                return objective, ()
            rng = np.random.default_rng([problem.context.seed, start.steps, first])
            loss, rows = objective.batches((chunk, self.batch), rng)
            return loss, (rows,)

        def require_room(objective: Objective, memory: PyTree) -> None:
            loss, batches = sampled(objective, 0)
            lowered = take_steps.lower(optimizer, loss, (objective.params, memory), 0, schedule, batches)
            analysis = lowered.compile().memory_analysis()
            cache["step size"] = getattr(analysis, "temp_size_in_bytes", 0)
            remedy = "Use a coarser mesh, a smaller network or a shorter window."
            ram.require(cache["step size"], "A training step", remedy)

        def init(objective: Objective) -> PyTree:
            memory = initial_state(optimizer, objective.params, schedule)
            if "step size" not in cache and default_platform() == "cpu":  # a GPU refuses by itself
                require_room(objective, memory)
            _, memory = update(objective, objective.params, memory, 0, 0)  # takes no step, but compiles
            return jax.tree.unflatten(jax.tree.structure(memory), moments) if moments else memory

        def update(objective: Objective, params: PyTree, memory: PyTree, first: int, stop: int) -> PyTree:
            loss, batches = sampled(objective, first)
            return take_steps(optimizer, loss, (params, memory), int(stop - first), schedule, batches)

        fit = partial(minimise, steps=self.steps, chunk=chunk, tol=self.tol, patience=self.patience)
        name = "optax" if optimizer else "SOAP"
        return fit(
            problem, objective, start, state, init, update, name=name, keeps_memory=moments is not None
        )
