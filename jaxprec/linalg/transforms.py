"""Makes an opaque linear routine work under jit, vmap, grad and jvp."""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax.custom_batching import custom_vmap
from jax.typing import ArrayLike

from jaxprec.errors import InputError
from jaxprec.linalg.factors import Plan
from jaxprec.typing import PyTree

Tree = TypeVar("Tree")


def operand(b: ArrayLike, n: int) -> jax.Array:
    """`b` as a real or complex array in single or double precision, of shape (n,) or (n, k)."""
    b = jnp.asarray(b)
    if b.ndim not in (1, 2) or b.shape[0] != n:
        raise InputError(f"expected an array of shape ({n},) or ({n}, k), not {b.shape}")
    if not jnp.issubdtype(b.dtype, jnp.inexact):
        return b.astype(float)
    dtype = jax.dtypes.canonicalize_dtype(jnp.promote_types(b.dtype, jnp.float32))
    return b if b.dtype == dtype else b.astype(dtype)


def linear(
    forward: Plan, backward: Plan, b: jax.Array, inverse: Callable[[jax.Array], jax.Array] = lambda x: x
) -> jax.Array:
    """The real map `forward` applied to b, where `backward` is its transpose.

    `custom_linear_solve` is JAX's one public way to declare a transpose that also has forward mode and
    vmap. It runs `inverse` only to differentiate in what that closes over, so a constant map needs none.
    """
    if b.size == 0:
        return b
    if jnp.iscomplexobj(b):
        parts = linear(forward, backward, jnp.stack([b.real, b.imag], axis=-1), inverse)
        return jax.lax.complex(parts[..., 0], parts[..., 1])
    x = jax.lax.custom_linear_solve(
        inverse, b.reshape(len(b), -1), lambda _, r: applied(forward, r), lambda _, r: applied(backward, r)
    )
    return x.reshape(b.shape)


def coordinate_product(rows: jax.Array, columns: jax.Array, values: jax.Array, x: jax.Array) -> jax.Array:
    """A x for x (n, k) and the square matrix with these entries, of which any out of range are padding."""
    terms = jnp.asarray(values, x.dtype)[:, None] * x.at[columns].get(mode="fill", fill_value=0)
    return jnp.zeros_like(x).at[rows].add(terms, mode="drop")


@jax.jit
def constant(forward: Plan, backward: Plan, b: jax.Array) -> jax.Array:
    """`linear` for a map that is differentiated only in b."""
    return linear(*varying_alike((forward, backward, b)))


def varying_alike(tree: Tree) -> Tree:
    """Inside `shard_map`, every leaf marked as varying over each mesh axis that any of them varies over.

    `custom_linear_solve` would mark them itself, but only after tracing its functions on the unmarked ones.
    """
    leaves, structure = jax.tree.flatten(tree)
    axes_of_leaves = [jax.typeof(leaf).manual_axis_type.varying for leaf in leaves]
    all_axes = frozenset().union(*axes_of_leaves)
    if not all_axes:
        return tree
    marked = [
        jax.lax.pcast(leaf, tuple(all_axes - axes), to="varying")
        for leaf, axes in zip(leaves, axes_of_leaves, strict=True)
    ]
    return jax.tree.unflatten(structure, marked)


@custom_vmap
def applied(plan: Plan, b: jax.Array) -> jax.Array:
    """`plan.apply(b)`, which vmap may batch."""
    return plan.apply(b)


@applied.def_vmap
def _apply_to_batch(size: int, batched: list[PyTree], plan: Plan, b: jax.Array) -> tuple[jax.Array, bool]:
    """A batch of right-hand sides becomes more columns of one call; a batch of matrices becomes a loop."""
    if size == 0:
        return jnp.zeros((0, *b.shape[-2:]), b.dtype), True
    if not any(jax.tree.leaves(batched[0])):
        columns = jnp.moveaxis(b, 0, 1)
        x = applied(plan, columns.reshape(len(columns), -1))
        return jnp.moveaxis(x.reshape(columns.shape), 1, 0), True

    def member(i: jax.Array) -> jax.Array:
        return applied(*jax.tree.map(lambda a, mapped: a[i] if mapped else a, [plan, b], list(batched)))

    return jax.lax.map(member, jnp.arange(size)), True
