"""Questions about a user's functions that tracing can answer. Nothing is compiled or run."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp


def depends_on_input(function: Callable[[Any], Any], example: Any) -> bool:
    """Whether any path leads from `function`'s input to its output.

    A residual is linear exactly when its Jacobian does not depend on the state. `vmap` tracks that
    dependence: it can return an output without a batch axis only if the batched input never reaches it.
    """
    traced = jax.jit(function)
    jax.eval_shape(traced, example)  # the function's own errors surface here, outside the `try`
    batch = jax.tree.map(lambda x: jax.ShapeDtypeStruct((2, *jnp.shape(x)), jnp.result_type(x)), example)
    try:
        jax.eval_shape(jax.vmap(traced, out_axes=None), batch)
    except ValueError:
        return True
    return False


def last_used(function: Callable[[Any], Any], example: Any) -> int:
    """The place, among `example`'s leaves, of the one that `function` reads last."""
    program = jax.make_jaxpr(function)(example).jaxpr
    places = {id(variable): k for k, variable in enumerate(program.invars)}
    reads = [places[id(v)] for equation in program.eqns for v in equation.invars if id(v) in places]
    return reads[-1] if reads else 0
