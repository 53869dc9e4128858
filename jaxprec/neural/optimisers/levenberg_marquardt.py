"""One Levenberg-Marquardt step on a sum of squares, in pure JAX."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from jaxprec.neural.optimisers.slopes import Slopes

Function = Callable[[jax.Array], jax.Array]


def step(
    residuals: Function, slopes: Slopes, theta: jax.Array, damping: jax.Array, drift: jax.Array | None = None
) -> tuple[jax.Array, jax.Array]:
    """The change of the weights, which is zero if it would raise the loss, and the next damping.

    Args:
        residuals: from the weights (n,) to (m,).
        slopes: their Jacobian at `theta`.
        theta: the weights.
        damping: λ in the step's penalty λ‖change − drift‖².
        drift: momentum, which keeps what earlier samples of the residuals have shown (Goldshlager, Abrahamsen
            and Lin 2024). Without it, the step takes geodesic acceleration (Transtrum and Sethna 2012).
    """
    before = residuals(theta)
    descent = slopes.descent(damping)
    if drift is None:
        velocity = descent(before)
        change = velocity + descent(second_derivative(residuals, theta, velocity)) / 2
    else:
        change = velocity = drift + descent(before + slopes.forward(drift))
    after = residuals(theta + change)
    predicted = before + slopes.forward(velocity)
    gain = (before @ before - after @ after) / abs(before @ before - predicted @ predicted)
    factor = jnp.where(gain > 0.75, 0.4, jnp.where(gain > 0.25, 1, 3))
    return jnp.where(gain > 0, change, 0), jnp.minimum(factor * damping, 1e6).astype(theta.dtype)


def second_derivative(function: Function, x: jax.Array, direction: jax.Array) -> jax.Array:
    """The second derivative of `function` along a line through `x`."""

    def slope(x: jax.Array) -> jax.Array:
        return jax.jvp(function, (x,), (direction,))[1]

    return jax.jvp(slope, (x,), (direction,))[1]
