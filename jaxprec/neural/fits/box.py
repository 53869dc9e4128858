"""Training and halving the MLP of one box."""

from functools import partial
from itertools import compress
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

from jaxprec.neural.nets.boxes import Boxes
from jaxprec.neural.nets.local_mlps import Layers, forward, random_layers
from jaxprec.neural.objectives.rows import by_importance
from jaxprec.neural.optimisers import levenberg_marquardt
from jaxprec.neural.optimisers.jacobians import DenseJacobian
from jaxprec.typing import PyTree

# A new half draws new weights if those that it inherits miss its target by this fraction of the target's
# spread. Training from such weights tends to end in a poor local minimum.
RESTART_ERROR = 0.03


class Batches(NamedTuple):
    """A sample of one box's target for each step. The rows run along the last axis."""

    mean: PyTree  # of the target
    spread: PyTree  # the target's scale
    z: PyTree  # (steps, d, rows) the local points
    targets: PyTree  # (steps, rows) less the mean, and over the spread
    factors: PyTree  # (steps, rows) of the residuals


class Cut(NamedTuple):
    """How to halve a box.

    Attributes:
        axis: the axis along which it is halved.
        is_kept: for the lower and the upper half, whether it holds any of the domain.
    """

    axis: int
    is_kept: tuple[bool, bool]


NO_CUT = Cut(0, (False, False))


def prepared(
    layers: Layers,
    z: np.ndarray,
    targets: np.ndarray,
    masses: np.ndarray,
    shape: tuple[int, int],
    is_new: bool,
    rng: np.random.Generator,
) -> tuple[Layers, Batches]:
    """The starting layers and the batches with which `train` minimises Σ masses (MLP(z) − targets)².

    Args:
        layers: the box's MLP as it is.
        z: (n, d) the local points from which the batches are drawn.
        targets: (n,) the MLP's wanted output at each.
        masses: (n,) each point's weight in the loss.
        shape: the number of steps, and of rows in each.
        is_new: whether the box has just been cut from a larger one, whose layers it has inherited.
        rng: for the batches, and for new layers.
    """
    layers = jax.tree.map(np.float64, layers)
    if not masses.any():  # the box barely touches the domain
        nowhere = np.zeros((shape[0], z.shape[1], shape[1]))
        return layers, Batches(np.float64(0), np.float64(1), nowhere, np.zeros(shape), np.zeros(shape))
    masses = masses / masses.sum()
    mean = masses @ targets
    spread = np.sqrt(masses @ (targets - mean) ** 2)
    errors = abs(forward(layers, z) - targets)
    if is_new and np.sqrt(masses @ errors**2) > RESTART_ERROR * spread:
        sizes = [z.shape[1], *(len(bias) for _, bias in layers)]
        *hidden, (kernel, bias) = random_layers(sizes, rng)
        layers = [*hidden, (spread * kernel, spread * bias + mean)]
        errors = abs(forward(layers, z) - targets)
    spread = np.hypot(spread, np.sqrt(masses @ errors**2)) or np.float64(1)
    chosen, factors = by_importance(masses, errors, shape, rng)
    return layers, Batches(mean, spread, z[chosen].swapaxes(1, 2), (targets[chosen] - mean) / spread, factors)


@jax.jit
def train(layers: Layers, batches: Batches, steps: int) -> Layers:
    """One box's layers after some Levenberg-Marquardt `steps`, each on its own batch.

    The Jacobian is written out, so that its rows stay along the last axis, which the processor vectorises.
    """
    mean, spread, z, targets, factors = batches
    *hidden, (kernel, bias) = layers
    theta, unravel = ravel_pytree([*hidden, (kernel / spread, (bias - mean) / spread)])

    def inputs_of_layers(k: jax.Array | int, theta: jax.Array) -> list[jax.Array]:
        inputs = [z[k]]
        for kernel, bias in unravel(theta)[:-1]:
            inputs.append(jnp.tanh(kernel.T @ inputs[-1] + bias[:, None]))
        return inputs

    def residuals(k: jax.Array | int, theta: jax.Array) -> jax.Array:
        kernel, bias = unravel(theta)[-1]
        return factors[k] * (kernel[:, 0] @ inputs_of_layers(k, theta)[-1] + bias - targets[k])

    def jacobian(k: jax.Array, theta: jax.Array) -> DenseJacobian:
        """By backpropagation, from the last layer to the first."""
        parts: list[jax.Array] = []
        delta = factors[k][None]
        for (kernel, _), inputs in zip(unravel(theta)[::-1], inputs_of_layers(k, theta)[::-1], strict=True):
            parts = [(inputs[:, None] * delta).reshape(kernel.size, -1), delta, *parts]
            delta = (kernel @ delta) * (1 - inputs**2)
        return DenseJacobian(jnp.concatenate(parts))

    def step(k: jax.Array, carry: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        theta, damping = carry
        change, damping = levenberg_marquardt.step(partial(residuals, k), jacobian(k, theta), theta, damping)
        return theta + change, damping

    damping = jnp.minimum(3 * jnp.sum(residuals(0, theta) ** 2), 1e-3)  # it settles near the loss
    theta, _ = jax.lax.fori_loop(0, steps, step, (theta, damping))
    *hidden, (kernel, bias) = unravel(theta)
    return [*hidden, (kernel * spread, bias * spread + mean)]


def curvatures(layers: Layers, z: np.ndarray) -> np.ndarray:
    """For each axis, the norm of the MLP's second differences at some local points."""
    middle = forward(layers, z)
    changes = [forward(layers, z - h) - 2 * middle + forward(layers, z + h) for h in np.eye(z.shape[1]) / 20]
    return np.linalg.norm(changes, axis=1)


def halved(box: Boxes, layers: Layers, cut: Cut) -> list[tuple[Boxes, Layers]]:
    """The halves of a box that a `cut` keeps, each with layers that give the same function as the whole's."""
    (kernel, bias), *rest = layers
    axis = int(cut.axis)  # another process's cut arrives as float64 arrays
    halves = []
    for half in compress(box.halves(axis), cut.is_kept):
        first = kernel * (half.radii / box.radii)[:, None], bias + box.local(half.centres) @ kernel
        halves.append((half, [first, *rest]))
    return halves
