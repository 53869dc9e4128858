"""One Levenberg-Marquardt step on a sum of squares, in pure JAX."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from jaxprec.neural.optimisers.jacobians import Jacobian

Function = Callable[[jax.Array], jax.Array]


def step(
    residuals: Function,
    jacobian: Jacobian,
    theta: jax.Array,
    damping: jax.Array,
    momentum: jax.Array | None = None,
) -> tuple[jax.Array, jax.Array]:
    """The change of the weights, which is zero if it would raise the loss, and the next damping.

    Args:
        residuals: from the weights (n,) to (m,).
        jacobian: of the residuals at `theta`.
        theta: the weights.
        damping: λ in the step's penalty λ‖change − momentum‖².
        momentum: keeps what earlier samples of the residuals have shown (Goldshlager, Abrahamsen and Lin
            2024). Without it, the step takes geodesic acceleration (Transtrum and Sethna 2012).
    """
    before = residuals(theta)
    descent = jacobian.descent(damping)
    if momentum is None:
        velocity = descent(before)
        change = velocity + descent(second_derivative(residuals, theta, velocity)) / 2
    else:
        change = velocity = momentum + descent(before + jacobian.times(momentum))
    after = residuals(theta + change)
    predicted = before + jacobian.times(velocity)
    gain = (before @ before - after @ after) / abs(before @ before - predicted @ predicted)
    factor = jnp.where(gain > 0.75, 0.4, jnp.where(gain > 0.25, 1, 3))
    return jnp.where(gain > 0, change, 0), jnp.minimum(factor * damping, 1e6).astype(theta.dtype)


def second_derivative(function: Function, x: jax.Array, direction: jax.Array) -> jax.Array:
    """The second derivative of `function` along a line through `x`."""

    def slope(x: jax.Array) -> jax.Array:
        return jax.jvp(function, (x,), (direction,))[1]

    return jax.jvp(slope, (x,), (direction,))[1]
