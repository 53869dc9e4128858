"""The activations that a stored network can name."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

# sin(2πt) / t as a polynomial in t² on [-1/2, 1/2], fitted to below float32's rounding.
_SERIES = np.polynomial.Chebyshev.interpolate(lambda s: 2 * np.pi * np.sinc(2 * np.sqrt(s)), 6, [0, 0.25])
_COEFFICIENTS = _SERIES.convert(kind=np.polynomial.Polynomial).coef.tolist()


@partial(jax.custom_jvp, nondiff_argnums=(1,))
def sine(x: jax.Array, quarters: int = 0) -> jax.Array:
    """sin(x + quarters π/2). XLA's own float32 sine is not vectorised on a CPU, and costs seven tanh."""
    if x.dtype != jnp.float32:
        return jnp.sin(x + quarters * np.pi / 2)
    turns = x * (0.5 / np.pi) + quarters / 4
    turns = turns - jnp.floor(turns + 0.5)
    square = turns * turns
    total = _COEFFICIENTS[-1]
    for coefficient in reversed(_COEFFICIENTS[:-1]):
        total = total * square + coefficient
    return turns * total


@sine.defjvp
def _sine_jvp(quarters: int, x: tuple[jax.Array], dx: tuple[jax.Array]) -> tuple[jax.Array, jax.Array]:
    return sine(x[0], quarters), sine(x[0], (quarters + 1) % 4) * dx[0]


ACTIVATIONS: dict[str, Callable[[jax.Array], jax.Array]] = {
    "gelu": jax.nn.gelu,
    "relu": jax.nn.relu,
    "silu": lambda x: x * (0.5 + 0.5 * jnp.tanh(0.5 * x)),  # on a CPU, tanh is faster than the logistic
    "sin": sine,
    "tanh": jnp.tanh,
}
