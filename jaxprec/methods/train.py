"""Algorithm 1: gradient descent on the preconditioned loss, with any optax optimiser."""

import re
from dataclasses import KW_ONLY, dataclass
from functools import lru_cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import optax
from flax import nnx

from jaxprec import linalg, memory
from jaxprec.errors import InputError
from jaxprec.methods.descent import Descent, check_limits
from jaxprec.methods.loss import Loss
from jaxprec.methods.preconditioning import Preconditioning
from jaxprec.methods.run import Run, State
from jaxprec.methods.soap import annealed_soap
from jaxprec.system.window import Window

PEAK = 0.02  # of the default optimiser's learning rate
CHUNK = 50  # steps in one compiled loop, between two looks at the loss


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
    optimizer: optax.GradientTransformation | None = None
    preconditioner: Preconditioning = linalg.ilu
    _: KW_ONLY
    tol: float = 0.0
    patience: int | None = None

    def __post_init__(self) -> None:
        check_limits(self)
        if not isinstance(self.optimizer, optax.GradientTransformation | None):
            raise InputError(f"Expected an optax optimiser such as optax.adam(1e-3), not {self.optimizer!r}.")

    def advance(self, window: Window, state: State, run: Run) -> State:
        return self.descend(*Loss.of(window, state, run, self.preconditioner), run)

    def descend(self, loss: Loss, state: State, run: Run, chunk: int = CHUNK) -> State:
        params, optimizer = loss.params, self.optimizer
        # A short run at the full rate would undo more of a trained network than it could repair.
        plan = self.steps, PEAK if state.model is None else min(PEAK, 0.002 + 1e-5 * self.steps)

        def begin() -> Any:
            carry = params, _init(optimizer, params, plan)
            if not run.kept.fits_in_memory and jax.default_backend() == "cpu":  # a GPU refuses by itself
                needs = _steps.lower(optimizer, loss, carry, 0, 0, plan).compile().memory_analysis()
                size, run.kept.fits_in_memory = getattr(needs, "temp_size_in_bytes", 0), True
                memory.require(
                    size, "A training step", "Use a coarser mesh, a smaller network or a shorter window."
                )
            return advance(carry, 0, 0)

        def advance(carry: Any, start: int, stop: int) -> Any:
            return _steps(optimizer, loss, carry, start, stop, plan)

        descent = Descent(
            begin, advance, partial(_describe, optimizer), self.steps, chunk, self.tol, self.patience
        )
        return descent.run(loss, state, run)


@lru_cache(maxsize=8)
def _describe(optimizer: Any) -> str:
    """An optimiser is a pair of closures, so its settings show only in the program that they trace to."""
    if optimizer is None:
        return "SOAP"

    def step(w: jax.Array) -> Any:
        update = optax.with_extra_args_support(optimizer).update
        return update(w, optimizer.init(w), w, value=w.sum(), grad=w, value_fn=jnp.sum)

    numbers = re.findall(r"\b\d+\.\d*(?:e-?\d+)?|\b\d+e-?\d+", str(jax.make_jaxpr(step)(jnp.ones((2, 2)))))
    return f"optax with the constants {sorted(set(map(float, numbers)))}"


# The default optimiser is made inside the compiled functions, so that they serve runs of every length.


@partial(jax.jit, static_argnums=0)
def _init(optimizer: Any, params: nnx.State, plan: tuple[int, float]) -> optax.OptState:
    moments = (optimizer or annealed_soap(*plan)).init(params)
    # Weak types would turn strong in the first step, and so compile the loop twice.
    return jax.tree.map(lambda x: jnp.asarray(x).astype(jnp.result_type(x)), moments)


@partial(jax.jit, static_argnums=0)
def _steps(optimizer: Any, loss: Loss, carry: Any, start: int, stop: int, plan: tuple[int, float]) -> Any:
    update = optax.with_extra_args_support(optimizer or annealed_soap(*plan)).update

    def step(_: int, carry: Any) -> Any:
        params, moments = carry
        if all(optax.tree.get_all_with_path(moments, key) for key in ("value", "grad")):  # from a line search
            value, grad = optax.value_and_grad_from_state(loss)(params, state=moments)
        else:
            value, grad = jax.value_and_grad(loss)(params)
        updates, moments = update(grad, moments, params, value=value, grad=grad, value_fn=loss)
        return optax.apply_updates(params, updates), moments

    return jax.lax.fori_loop(start, stop, step, carry)
