"""Training and halving the MLP of one box."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

from jaxprec.nets.boxes import Boxes
from jaxprec.nets.local_mlps import Layers, forward, random_layers
from jaxprec.objectives.rows import by_importance
from jaxprec.optimisers import levenberg_marquardt
from jaxprec.typing import PyTree

POOR = 0.03  # a half starts afresh if it misses by this share of its target's spread: such weights are a trap


def arguments(
    layers: Layers,
    z: np.ndarray,
    wanted: np.ndarray,
    masses: np.ndarray,
    shape: tuple[int, int],
    is_new: bool,
    rng: np.random.Generator,
) -> PyTree:
    """What `train` takes to minimise Σ masses · (MLP(z) − wanted)², on a sample of `shape` (steps, rows)."""
    layers = jax.tree.map(np.float64, layers)
    if not masses.any():  # the box barely touches the domain
        return (
            layers,
            np.array([0.0, 1.0]),
            np.zeros((shape[0], z.shape[1], shape[1])),
            *np.zeros((2, *shape)),
        )
    masses = masses / masses.sum()
    mean = masses @ wanted
    spread = np.sqrt(masses @ (wanted - mean) ** 2)
    misses = abs(forward(layers, z) - wanted)
    if is_new and np.sqrt(masses @ misses**2) > POOR * spread:
        *hidden, (kernel, bias) = random_layers([z.shape[1], *(len(bias) for _, bias in layers)], rng)
        layers = [*hidden, (spread * kernel, spread * bias + mean)]
        misses = abs(forward(layers, z) - wanted)
    spread = np.hypot(spread, np.sqrt(masses @ misses**2)) or 1.0
    chosen, factors = by_importance(masses, misses, shape, rng)
    return (
        layers,
        np.array([mean, spread]),
        z[chosen].swapaxes(1, 2),
        (wanted[chosen] - mean) / spread,
        factors,
    )


@jax.jit
def train(
    layers: Layers, scaling: jax.Array, z: jax.Array, wanted: jax.Array, factors: jax.Array, steps: int
) -> Layers:
    """The layers after some Levenberg-Marquardt steps, each on its own rows.

    The rows run along the last axis, and the Jacobian is written out, which is twice as fast as `vmap(grad)`.

    Args:
        layers: of one box.
        scaling: the mean and the spread that were taken out of `wanted`.
        z: the local points, (most steps, d, rows).
        wanted: (most steps, rows).
        factors: of the residuals, (most steps, rows).
        steps: how many to take.
    """
    mean, spread = scaling
    *hidden, (kernel, bias) = layers
    theta, unravel = ravel_pytree([*hidden, (kernel / spread, (bias - mean) / spread)])

    def inputs_of_layers(k: jax.Array | int, theta: jax.Array) -> list[jax.Array]:
        inputs = [z[k]]
        for kernel, bias in unravel(theta)[:-1]:
            inputs.append(jnp.tanh(kernel.T @ inputs[-1] + bias[:, None]))
        return inputs

    def residuals(k: jax.Array | int, theta: jax.Array) -> jax.Array:
        kernel, bias = unravel(theta)[-1]
        return factors[k] * (kernel[:, 0] @ inputs_of_layers(k, theta)[-1] + bias - wanted[k])

    def slopes(k: jax.Array, theta: jax.Array) -> jax.Array:
        parts: list[jax.Array] = []
        delta = factors[k][None]
        for (kernel, _), inputs in zip(unravel(theta)[::-1], inputs_of_layers(k, theta)[::-1], strict=True):
            parts = [(inputs[:, None] * delta).reshape(kernel.size, -1), delta, *parts]
            delta = (kernel @ delta) * (1 - inputs**2)
        return jnp.concatenate(parts)

    def step(k: jax.Array, carry: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        theta, damping = carry
        change, damping = levenberg_marquardt.step(
            lambda t: residuals(k, t), slopes(k, theta), theta, damping
        )
        return theta + change, damping

    damping = jnp.minimum(3 * jnp.sum(residuals(0, theta) ** 2), 1e-3)  # it settles near the loss
    theta, _ = jax.lax.fori_loop(0, steps, step, (theta, damping))
    *hidden, (kernel, bias) = unravel(theta)
    return [*hidden, (kernel * spread, bias * spread + mean)]


def halved(box: Boxes, layers: Layers, x: np.ndarray) -> list[tuple[Boxes, Layers]]:
    """The halves of a box that hold any of its points `x`, each with the same function as the whole.

    The cut crosses the axis along which that function bends most.
    """
    z = box.local(x[:: 1 + len(x) // 500])
    middle = forward(layers, z)
    bends = [forward(layers, z - h) - 2 * middle + forward(layers, z + h) for h in np.eye(z.shape[1]) / 20]
    (kernel, bias), *rest = layers
    return [
        (half, [(kernel * (half.radii / box.radii)[:, None], bias + box.local(half.centres) @ kernel), *rest])
        for half in box.halves(int(np.linalg.norm(bends, axis=1).argmax()))
        if half.holds(x).any()
    ]
