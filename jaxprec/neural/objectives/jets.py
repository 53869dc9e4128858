"""A function's values and derivatives at some points, (points, derivatives, components)."""

from collections.abc import Callable, Sequence
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from jaxprec.fdm.collocated import Orders
from jaxprec.neural.nets import Model
from jaxprec.system import System
from jaxprec.system.args import current
from jaxprec.typing import Numbers, PyTree

Function = Callable[[jax.Array], jax.Array]


def jet(function: Function, derivatives: Sequence[Orders], x: jax.Array) -> jax.Array:
    """The `derivatives` along the last axis of `x`, stacked before the last axis of the result."""

    def differentiated(axes: list[int], x: jax.Array) -> jax.Array:
        if not axes:
            return function(x)
        direction = jnp.zeros_like(x).at[..., axes[0]].set(1)
        return jax.jvp(partial(differentiated, axes[1:]), (x,), (direction,))[1]

    axes_of_each = [np.repeat(range(len(orders)), orders).tolist() for orders in derivatives]
    return jnp.stack([differentiated(axes, x) for axes in axes_of_each], axis=-2)


def of_network(model: Model, params: nnx.State, derivatives: Sequence[Orders], point: jax.Array) -> jax.Array:
    """A network's jets (levels, derivatives, components) at a point, in float64 and the problem's units."""
    raw = jet(partial(model.scaled_levels, params), derivatives, model.inputs.undo(point).astype(model.dtype))
    orders = np.array(derivatives)
    units = jnp.prod(model.inputs.factor**orders, axis=1, keepdims=True)
    is_value = ~orders.any(axis=1, keepdims=True)
    return raw * model.outputs.factor / units + is_value * model.outputs.offset


def of_initial_data(
    system: System, time: float, derivatives: Sequence[Orders], points: Numbers
) -> np.ndarray:
    """The jets of the initial rates and values. A derivative that they lack, as at a cone's tip, is 0."""
    args = current(system.args)

    def data(which: int, x: PyTree) -> jax.Array:
        """All the fields' initial rates if `which` is 0, and their values if it is 1."""
        fields = [pair[which](args, x, time).reshape(len(x), -1) for pair in system.evolution.starts]
        return jnp.hstack(fields)

    jets = jax.jit(lambda x: jnp.stack([jet(partial(data, k), derivatives, x) for k in range(2)]))(points)
    return np.nan_to_num(jets, posinf=0, neginf=0)
