"""The Jacobian of some residuals, in the forms that a Levenberg-Marquardt step can use."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import jax
import jax.numpy as jnp
import numpy as np


class Jacobian(Protocol):
    """The Jacobian J of m residuals in n weights."""

    def times(self, change: jax.Array) -> jax.Array:
        """J times a change of the weights, (m,)."""

    def descent(self, damping: jax.Array) -> Callable[[jax.Array], jax.Array]:
        """The function from residuals r to the v that minimises ‖r + Jv‖² + λ‖v‖², for λ = `damping`."""


@dataclass(frozen=True)
class DenseJacobian:
    """Any Jacobian, held as the matrix Jᵀ, (n, m). It is inverted through the smaller of JᵀJ and JJᵀ."""

    transposed: jax.Array

    def times(self, change: jax.Array) -> jax.Array:
        return change @ self.transposed

    def descent(self, damping: jax.Array) -> Callable[[jax.Array], jax.Array]:
        weights, rows = self.transposed.shape
        if weights <= rows:
            inverse = damped_inverse(upper_gram(self.transposed), damping)
            return lambda r: -inverse(self.transposed @ r)
        inverse = damped_inverse(upper_gram(self.transposed.T), damping)
        return lambda r: -(self.transposed @ inverse(r))


@dataclass(frozen=True)
class LayerJacobian:
    """The Jacobian of an MLP, where a residual's gradient in each layer is the outer product of two vectors.

    JJᵀ then costs a layer's width for each entry, and not its square. The weights are ordered layer by
    layer, each with its bias first and then the rows of its kernel.

    Attributes:
        inputs: for each layer (m, 1 + inputs), with a first column of ones.
        deltas: for each layer (m, outputs), the residuals' derivatives in its bias.
    """

    inputs: list[jax.Array]
    deltas: list[jax.Array]

    def times(self, change: jax.Array) -> jax.Array:
        layers = list(zip(self.inputs, self.deltas, strict=True))
        ends = np.cumsum([a.shape[1] * delta.shape[1] for a, delta in layers])
        terms = [
            ((a @ layer_change.reshape(a.shape[1], -1)) * delta).sum(axis=1)
            for (a, delta), layer_change in zip(layers, jnp.split(change, ends[:-1]), strict=True)
        ]
        return jnp.asarray(sum(terms))

    def descent(self, damping: jax.Array) -> Callable[[jax.Array], jax.Array]:
        layers = list(zip(self.inputs, self.deltas, strict=True))
        gram = jnp.asarray(sum((a @ a.T) * (delta @ delta.T) for a, delta in layers))
        inverse = damped_inverse(gram, damping)

        def descent(r: jax.Array) -> jax.Array:
            multipliers = inverse(r)[:, None]
            return -jnp.concatenate([(a.T @ (multipliers * delta)).ravel() for a, delta in layers])

        return descent


def upper_gram(rows: jax.Array) -> jax.Array:
    """`rows @ rows.T`, of which the blocks below the diagonal are left at zero."""
    parts = jnp.array_split(rows, min(4, 1 + len(rows) // 170))
    blocks = []
    for i, a in enumerate(parts):
        zeros = [jnp.zeros((len(a), len(b)), rows.dtype) for b in parts[:i]]
        blocks.append(zeros + [a @ b.T for b in parts[i:]])
    return jnp.block(blocks)


def damped_inverse(gram: jax.Array, damping: jax.Array | float) -> Callable[[jax.Array], jax.Array]:
    """The inverse of `gram + damping I`, from its upper triangle. The shift is kept above rounding error."""
    shift = damping + 8 * jnp.finfo(gram.dtype).eps * jnp.diagonal(gram)
    shifted = gram + jnp.diag(shift.astype(gram.dtype))
    factor = jax.lax.linalg.cholesky(shifted.T, symmetrize_input=False)  # which is in LAPACK's column order
    return lambda b: jax.scipy.linalg.cho_solve((factor, True), b)
