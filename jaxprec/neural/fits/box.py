"""Training and halving the MLP of one box."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

from jaxprec.neural.nets.boxes import Boxes
from jaxprec.neural.nets.local_mlps import Layers, forward, random_layers
from jaxprec.neural.objectives.rows import by_importance
from jaxprec.neural.optimisers import levenberg_marquardt
from jaxprec.neural.optimisers.slopes import DenseSlopes
from jaxprec.typing import PyTree

POOR = 0.03  # a half starts afresh if it misses by this share of its target's spread: such weights are a trap


class Batches(NamedTuple):
    """A sample of one box's target for each step. The rows run along the last axis."""

    mean: PyTree  # of the target, and
    spread: PyTree  # its scale, which are both taken out of `wanted`
    z: PyTree  # (steps, d, rows) the local points
    wanted: PyTree  # (steps, rows)
    factors: PyTree  # (steps, rows) of the residuals


def prepared(
    layers: Layers,
    z: np.ndarray,
    wanted: np.ndarray,
    masses: np.ndarray,
    shape: tuple[int, int],
    is_new: bool,
    rng: np.random.Generator,
) -> tuple[Layers, Batches]:
    """The first layers and the batches, of `shape` (steps, rows), to minimise Σ masses (MLP(z) − wanted)²."""
    layers = jax.tree.map(np.float64, layers)
    if not masses.any():  # the box barely touches the domain
        nowhere = np.zeros((shape[0], z.shape[1], shape[1]))
        return layers, Batches(np.float64(0), np.float64(1), nowhere, np.zeros(shape), np.zeros(shape))
    masses = masses / masses.sum()
    mean = masses @ wanted
    spread = np.sqrt(masses @ (wanted - mean) ** 2)
    misses = abs(forward(layers, z) - wanted)
    if is_new and np.sqrt(masses @ misses**2) > POOR * spread:
        *hidden, (kernel, bias) = random_layers([z.shape[1], *(len(bias) for _, bias in layers)], rng)
        layers = [*hidden, (spread * kernel, spread * bias + mean)]
        misses = abs(forward(layers, z) - wanted)
    spread = np.hypot(spread, np.sqrt(masses @ misses**2)) or np.float64(1)
    chosen, factors = by_importance(masses, misses, shape, rng)
    return layers, Batches(mean, spread, z[chosen].swapaxes(1, 2), (wanted[chosen] - mean) / spread, factors)


@jax.jit
def train(layers: Layers, batches: Batches, steps: int) -> Layers:
    """One box's layers after some Levenberg-Marquardt `steps`, each on its own batch.

    The Jacobian is written out, so that its rows stay along the last axis, which the processor vectorises.
    """
    mean, spread, z, wanted, factors = batches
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

    def slopes(k: jax.Array, theta: jax.Array) -> DenseSlopes:
        parts: list[jax.Array] = []
        delta = factors[k][None]
        for (kernel, _), inputs in zip(unravel(theta)[::-1], inputs_of_layers(k, theta)[::-1], strict=True):
            parts = [(inputs[:, None] * delta).reshape(kernel.size, -1), delta, *parts]
            delta = (kernel @ delta) * (1 - inputs**2)
        return DenseSlopes(jnp.concatenate(parts))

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


def bends(layers: Layers, z: np.ndarray) -> np.ndarray:
    """How much the MLP bends along each axis, at some local points."""
    middle = forward(layers, z)
    changes = [forward(layers, z - h) - 2 * middle + forward(layers, z + h) for h in np.eye(z.shape[1]) / 20]
    return np.linalg.norm(changes, axis=1)


def halved(box: Boxes, layers: Layers, axis: int) -> list[tuple[Boxes, Layers]]:
    """The halves of a box, each with the same function as the whole."""
    (kernel, bias), *rest = layers
    return [
        (half, [(kernel * (half.radii / box.radii)[:, None], bias + box.local(half.centres) @ kernel), *rest])
        for half in box.halves(axis)
    ]
