"""SOAP (Vyas et al. 2024, arXiv 2409.11321): Adam in the eigenbasis of Shampoo's preconditioner."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax

from jaxprec.typing import PyTree


class Moments(NamedTuple):
    """The state of one weight, seen as a matrix. Each pair has an entry for its rows and its columns."""

    mean: jax.Array
    square: jax.Array  # in the eigenbasis
    covariances: tuple[jax.Array | None, jax.Array | None]  # None along an axis that is left unrotated
    bases: tuple[jax.Array | None, jax.Array | None]


class SoapState(NamedTuple):
    steps: jax.Array
    moments: list[Moments]  # one for each shape of weight, stacked


def soap(
    learning_rate: optax.ScalarOrSchedule = 3e-3,
    *,
    b1: float = 0.95,
    b2: float = 0.99,
    eps: float = 1e-12,
    refresh: int = 10,
    max_size: int = 1024,
) -> optax.GradientTransformation:
    """The SOAP optimiser, as an optax transformation.

    Args:
        learning_rate: a number or an optax schedule.
        b1: the decay of the gradient's running mean.
        b2: the decay of its second moments and of its row and column covariances.
        eps: added to the root of the second moments.
        refresh: the number of steps between updates of the eigenbases. The first step only finds them.
        max_size: axes longer than this are not rotated.

    Example:
        >>> sol = jp.solve(system, jp.Train(1000, jp.soap(3e-3)))
    """

    def init(params: optax.Params) -> SoapState:
        def start(weight: jax.Array) -> Moments:
            zero = jnp.zeros_like(weight)
            rows, columns = (jnp.eye(n, dtype=zero.dtype) if 1 < n <= max_size else None for n in zero.shape)
            return Moments(zero, zero, jax.tree.map(jnp.zeros_like, (rows, columns)), (rows, columns))

        return SoapState(jnp.zeros((), jnp.int32), [jax.vmap(start)(w) for w in _stack(params)[0]])

    def step(g: jax.Array, old: Moments, count: jax.Array) -> tuple[jax.Array, Moments]:
        mean = optax.tree.update_moment(g, old.mean, b1, 1)
        square = optax.tree.update_moment(_rotate(g, *old.bases), old.square, b2, 2)
        rows, columns = (
            None if c is None else b2 * c + (1 - b2) * (h @ h.T)
            for c, h in zip(old.covariances, (g, g.T), strict=True)
        )
        averaged = jnp.maximum(count, 1)  # the gradients in the moments, which leave out the first
        rotated = _rotate(optax.tree.bias_correction(mean, b1, averaged), *old.bases)
        # Rotating leaves round-off in the mean, also where the second moment has rounded to zero.
        round_off = jnp.finfo(g.dtype).eps * jnp.linalg.norm(rotated)
        root = jnp.sqrt(optax.tree.bias_correction(square, b2, averaged))
        direction = rotated / (jnp.maximum(root, round_off) + eps)
        update = _rotate(direction, *jax.tree.map(jnp.transpose, old.bases))
        update, mean, square = (jnp.where(count > 0, x, 0) for x in (update, mean, square))
        return update, Moments(mean, square, (rows, columns), old.bases)

    @jax.default_matmul_precision("highest")  # `step` allows for less round-off than a GPU's TF32 leaves
    def update(
        updates: optax.Updates, state: SoapState, params: optax.Params | None = None
    ) -> tuple[optax.Updates, SoapState]:
        gradients, unstack = _stack(updates)
        stepped = [
            jax.vmap(step, (0, 0, None))(g, m, state.steps)
            for g, m in zip(gradients, state.moments, strict=True)
        ]
        moments = jax.lax.cond(
            state.steps % refresh == 0,
            lambda moments: [jax.vmap(_realign)(m) for m in moments],
            lambda moments: moments,
            [m for _, m in stepped],
        )
        return unstack([u for u, _ in stepped]), SoapState(state.steps + 1, moments)

    return optax.chain(
        optax.GradientTransformation(init, update), optax.scale_by_learning_rate(learning_rate)
    )


def annealed_soap(steps: int, peak: float) -> optax.GradientTransformation:
    """SOAP on unit gradients, at a rate that rises quickly to `peak` and falls to zero over `steps`.

    The gradient shrinks by decades in a run. Unless it is normalised, the second moments lag behind it and
    the steps are too short.
    """

    def rate(count: jax.Array) -> jax.Array:
        return peak * jnp.minimum(0.05 + 30 * count / steps, 1 - count / steps)

    return optax.chain(optax.normalize_by_update_norm(eps=1e-30), soap(rate, b1=0.98))


def _stack(tree: PyTree) -> tuple[list[jax.Array], Callable[[list[jax.Array]], PyTree]]:
    """The leaves as matrices, those of one shape in one stack, and the way back.

    A deep network then compiles no longer than a shallow one.
    """
    leaves, structure = jax.tree.flatten(tree)
    groups: dict[tuple[object, ...], list[int]] = {}
    for k, leaf in enumerate(leaves):
        groups.setdefault((leaf.shape, leaf.dtype), []).append(k)

    def unstack(stacks: list[jax.Array]) -> PyTree:
        parts: dict[int, jax.Array] = {}
        for members, stack in zip(groups.values(), stacks, strict=True):
            parts.update(zip(members, stack, strict=True))
        return jax.tree.unflatten(structure, [parts[k].reshape(leaf.shape) for k, leaf in enumerate(leaves)])

    matrices = [leaf.reshape(-1, leaf.shape[-1] if leaf.ndim else 1) for leaf in leaves]
    return [jnp.stack([matrices[k] for k in members]) for members in groups.values()], unstack


def _rotate(matrix: jax.Array, rows: jax.Array | None, columns: jax.Array | None) -> jax.Array:
    """The matrix in the bases of its `rows` and its `columns`. None leaves that axis alone."""
    matrix = matrix if rows is None else rows.T @ matrix
    return matrix if columns is None else matrix @ columns


def _realign(old: Moments) -> Moments:
    """Move to the covariances' eigenvectors. The second moments follow as if they were uncorrelated."""
    bases = jax.tree.map(_eigenvectors, old.covariances)
    overlaps = jax.tree.map(lambda before, after: (before.T @ after) ** 2, old.bases, bases)
    return old._replace(square=_rotate(old.square, *overlaps), bases=bases)


@jax.custom_batching.sequential_vmap
def _eigenvectors(covariance: jax.Array) -> jax.Array:
    """One matrix at a time: see `mapping.LAPACK_BATCH` for how batches deadlock."""
    return jnp.linalg.eigh(covariance, symmetrize_input=False)[1]
