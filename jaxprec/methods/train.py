"""Algorithm 1: gradient descent on the preconditioned loss, with any optax optimiser."""

from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import optax
from flax import nnx

from jaxprec import linalg
from jaxprec.errors import InputError
from jaxprec.methods.descent import check_limits, descend
from jaxprec.methods.loss import Loss
from jaxprec.methods.preconditioning import Preconditioning
from jaxprec.methods.run import Run, State
from jaxprec.methods.soap import annealed_soap
from jaxprec.system.window import Window

CHUNK = 50  # steps in one compiled loop, between two looks at the loss

Optimizer = optax.GradientTransformation | None


@dataclass(frozen=True)
class Train:
    """Minimise ‖P⁻¹F(u_θ)‖² with an optax optimiser, and return the last iterate.

    On a nonlinear system P is made from the linear part, the Jacobian at zero (Eq. 90).

    Attributes:
        steps: how many to take, at most.
        optimizer: any optax optimiser, `optax.lbfgs()` too. By default SOAP, annealed over `steps`.
        preconditioner: P, a function that makes it from the matrix, or None for no preconditioner.
        tol: stop once the root of the loss is below it.
        patience: stop after this many steps without progress.
    """

    steps: int
    optimizer: Optimizer = None
    preconditioner: Preconditioning = linalg.ilu
    _: KW_ONLY
    tol: float = 0.0
    patience: int | None = None

    def __post_init__(self) -> None:
        check_limits(self)
        if not isinstance(self.optimizer, Optimizer):
            raise InputError(f"Expected an optax optimiser such as optax.adam(1e-3), not {self.optimizer!r}.")

    def advance(self, window: Window, state: State, run: Run) -> State:
        loss, state = Loss.of(window, state, run, self.preconditioner)
        return descend(self._iterates(loss), loss, state, run, self.tol, self.patience)

    def _iterates(self, loss: Loss) -> Iterator[tuple[int, nnx.State]]:
        params = loss.model.params
        carry, done = (params, _init(self.optimizer, params, self.steps)), 0
        for stop in [*range(0, self.steps, CHUNK), self.steps]:  # the first, empty chunk compiles
            carry, done = _steps(self.optimizer, loss, carry, done, stop, self.steps), stop
            yield done, carry[0]


# The default optimiser is made inside the compiled functions, so that they serve runs of every length.


@partial(jax.jit, static_argnums=0)
def _init(optimizer: Optimizer, params: nnx.State, total: int) -> optax.OptState:
    memory = (optimizer or annealed_soap(total)).init(params)
    # Weak types would turn strong in the first step, and so compile the loop twice.
    return jax.tree.map(lambda x: jnp.asarray(x).astype(jnp.result_type(x)), memory)


@partial(jax.jit, static_argnums=0)
def _steps(optimizer: Optimizer, loss: Loss, carry: Any, start: int, stop: int, total: int) -> Any:
    update = optax.with_extra_args_support(optimizer or annealed_soap(total)).update

    def step(_: int, carry: Any) -> Any:
        params, memory = carry
        if all(optax.tree.get_all_with_path(memory, key) for key in ("value", "grad")):  # from a line search
            value, grad = optax.value_and_grad_from_state(loss)(params, state=memory)
        else:
            value, grad = jax.value_and_grad(loss)(params)
        updates, memory = update(grad, memory, params, value=value, grad=grad, value_fn=loss)
        return optax.apply_updates(params, updates), memory

    return jax.lax.fori_loop(start, stop, step, carry)
