"""Many steps of an optax optimiser in one compiled call.

An optimiser of None stands for SOAP, annealed over a `schedule`: the run's steps and the peak learning rate.
It is made inside the compiled functions, so that they serve runs of every length.
"""

from collections.abc import Callable
from functools import partial
from typing import TypeAlias

import jax
import jax.numpy as jnp
import optax

from jaxprec.neural.optimisers.soap import annealed_soap
from jaxprec.typing import PyTree

Optimizer: TypeAlias = optax.GradientTransformation | None


@partial(jax.jit, static_argnums=0)
def initial_state(optimizer: Optimizer, params: PyTree, schedule: tuple[int, float] = (1, 0.0)) -> PyTree:
    """The optimiser's state before its first step."""
    memory = (optimizer or annealed_soap(*schedule)).init(params)
    # Weak types would turn strong in the first step, and so compile the loop twice.
    return jax.tree.map(lambda x: jnp.asarray(x).astype(jnp.result_type(x)), memory)


@partial(jax.jit, static_argnums=0)
def take_steps(
    optimizer: Optimizer,
    loss: Callable[..., jax.Array],
    carry: tuple[PyTree, PyTree],
    count: int,
    schedule: tuple[int, float] = (1, 0.0),
    batches: tuple[PyTree, ...] = (),
) -> tuple[PyTree, PyTree]:
    """The weights and the memory, `carry`, after `count` steps.

    `loss` is a pytree. After the weights it takes the `batches`, whose arrays have a row for each step.
    """
    update = optax.with_extra_args_support(optimizer or annealed_soap(*schedule)).update

    def step(k: jax.Array, carry: PyTree) -> PyTree:
        params, memory = carry

        def step_loss(params: PyTree) -> jax.Array:
            return loss(params, *jax.tree.map(lambda rows: rows[k], batches))

        # A line search leaves the loss and its gradient at the new weights in the memory.
        has_line_search = all(optax.tree.get_all_with_path(memory, key) for key in ("value", "grad"))
        if has_line_search and not batches:
            value, grad = optax.value_and_grad_from_state(step_loss)(params, state=memory)
        else:
            value, grad = jax.value_and_grad(step_loss)(params)
        updates, memory = update(grad, memory, params, value=value, grad=grad, value_fn=step_loss)
        return optax.apply_updates(params, updates), memory

    return jax.lax.fori_loop(0, count, step, carry)
