"""One Levenberg-Marquardt step on a sum of squares, in pure JAX."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular

from jaxprec.typing import Numbers

Function = Callable[[jax.Array], jax.Array]


def step(
    residuals: Function, slopes: jax.Array, theta: jax.Array, damping: Numbers, drift: jax.Array | None = None
) -> tuple[jax.Array, jax.Array]:
    """The change of the weights, which is zero if it would raise the loss, and the next damping.

    Args:
        residuals: from the weights (n,) to (m,).
        slopes: their transposed Jacobian at `theta`, (n, m).
        theta: the weights.
        damping: λ in the step's penalty λ‖change − drift‖².
        drift: momentum, which keeps what earlier samples of the residuals have shown (Goldshlager, Abrahamsen
            and Lin 2024). Without it, the step takes geodesic acceleration (Transtrum and Sethna 2012).
    """
    before = residuals(theta)
    descent = _descent(slopes, damping)
    if drift is None:
        velocity = descent(before)
        change = velocity + descent(second_derivative(residuals, theta, velocity)) / 2
    else:
        change = velocity = drift + descent(before + drift @ slopes)
    after = residuals(theta + change)
    predicted = before + velocity @ slopes
    gain = (before @ before - after @ after) / abs(before @ before - predicted @ predicted)
    factor = jnp.where(gain > 0.75, 0.4, jnp.where(gain > 0.25, 1, 3))
    return jnp.where(gain > 0, change, 0), jnp.minimum(factor * damping, 1e6).astype(theta.dtype)


def second_derivative(function: Function, x: jax.Array, direction: jax.Array) -> jax.Array:
    """The second derivative of `function` along a line through `x`."""

    def slope(x: jax.Array) -> jax.Array:
        return jax.jvp(function, (x,), (direction,))[1]

    return jax.jvp(slope, (x,), (direction,))[1]


def damped_inverse(rows: jax.Array, damping: Numbers | float) -> Function:
    """The inverse of `rows @ rows.T + damping I`, with the diagonal raised above its own rounding error."""
    parts = jnp.array_split(rows, min(4, 1 + len(rows) // 170))
    gram = jnp.block(  # only its lower triangle is read
        [
            [a @ b.T if j <= i else jnp.zeros((len(a), len(b)), rows.dtype) for j, b in enumerate(parts)]
            for i, a in enumerate(parts)
        ]
    )
    shift = damping + 8 * jnp.finfo(gram.dtype).eps * jnp.diagonal(gram)
    factor = jax.lax.linalg.cholesky(gram + jnp.diag(shift.astype(gram.dtype)), symmetrize_input=False)
    return lambda b: solve_triangular(factor, solve_triangular(factor, b, lower=True), lower=True, trans=1)


def _descent(slopes: jax.Array, damping: Numbers) -> Function:
    """From residuals r to the v that minimises ‖r + Jv‖² + λ‖v‖², through the smaller of JᵀJ and JJᵀ."""
    weights, rows = slopes.shape
    if weights <= rows:
        inverse = damped_inverse(slopes, damping)
        return lambda r: -inverse(slopes @ r)
    inverse = damped_inverse(slopes.T, damping)
    return lambda r: -(slopes @ inverse(r))
