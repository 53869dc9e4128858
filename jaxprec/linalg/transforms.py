"""Makes an opaque linear routine work under jit, vmap, grad and jvp."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_batching import custom_vmap
from jax.typing import ArrayLike

from jaxprec.errors import InputError

Routine = Callable[[Any, jax.Array], jax.Array]  # (a pytree of arrays, (n, k)) -> (n, k)


def operand(b: ArrayLike, n: int) -> jax.Array:
    """`b` as a float32 or float64 array of shape (n,) or (n, k)."""
    b = jnp.asarray(b)
    if b.ndim not in (1, 2) or b.shape[0] != n:
        raise InputError(f"expected an array of shape ({n},) or ({n}, k), not {b.shape}")
    if jnp.iscomplexobj(b):
        raise InputError(f"the array is complex ({b.dtype}); pass its real and imaginary parts as columns")
    if not jnp.issubdtype(b.dtype, jnp.floating):
        return b.astype(float)
    dtype = jax.dtypes.canonicalize_dtype(jnp.promote_types(b.dtype, jnp.float32))
    return b if b.dtype == dtype else b.astype(dtype)


def linear(
    routine: Routine,
    forward: Any,
    backward: Any,
    b: jax.Array,
    inverse: Callable[[jax.Array], jax.Array] = lambda x: x,
) -> jax.Array:
    """`routine(forward, b)`, whose transpose is `routine(backward, b)`.

    `custom_linear_solve` is JAX's one public way to declare a transpose that also has forward mode and
    vmap. It runs `inverse` only to differentiate in what that closes over, so a constant map needs none.
    """
    if b.size == 0:
        return b
    apply = _merging_batches(routine)
    x = jax.lax.custom_linear_solve(
        inverse, b.reshape(len(b), -1), lambda _, r: apply(forward, r), lambda _, r: apply(backward, r)
    )
    return x.reshape(b.shape)


def _merging_batches(routine: Routine) -> Routine:
    """`routine`, with a vmap over right-hand sides turned into more columns of one call."""
    apply = custom_vmap(routine)

    @apply.def_vmap
    def _(size: int, batched: list[Any], data: Any, b: jax.Array) -> tuple[jax.Array, bool]:
        if not any(jax.tree.leaves(batched[0])):
            columns = jnp.moveaxis(b, 0, 1)
            x = apply(data, columns.reshape(len(columns), -1)) if b.size else columns
            return jnp.moveaxis(x.reshape(columns.shape), 1, 0), True

        def member(i: jax.Array) -> jax.Array:
            return apply(*jax.tree.map(lambda a, mapped: a[i] if mapped else a, [data, b], list(batched)))

        return jax.lax.map(member, jnp.arange(size)), True

    return apply
