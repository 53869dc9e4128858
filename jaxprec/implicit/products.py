"""The residuals of linear equations by sparse products, formed in float64 whatever the caller's precision.

In float32 the terms of A u − b cancel, and P⁻¹ magnifies their rounding error by up to the condition number.
Derivatives cancel no such terms, and stay in the caller's precision.
"""

from __future__ import annotations

from dataclasses import replace
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_batching import custom_vmap

from jaxprec.linalg import Preconditioner
from jaxprec.neural.objectives.blocks import Blocks
from jaxprec.typing import PyTree


def remainders_of(blocks: Blocks) -> Blocks:
    """What rounding to float32 takes from each number in the equations. Outside 64-bit mode it is added back.

    The result has the structure of `blocks` without the preconditioners, and None in place of the indices.
    """

    def remainder(leaf: jax.Array) -> np.ndarray | None:
        exact = np.asarray(leaf)
        return exact - exact.astype(np.float32) if exact.dtype == np.float64 else None

    return jax.tree.map(remainder, _without_preconditioners(blocks))


def linear_residuals(blocks: Blocks, remainders: Blocks | None, values: jax.Array) -> jax.Array:
    """F for each step, (n, N). In float32 the `remainders_of` the blocks are needed too."""
    if remainders is None:
        return blocks.residuals(values, values)
    return _accurate_residuals(_without_preconditioners(blocks), remainders, values)


@jax.custom_jvp
def _accurate_residuals(blocks: Blocks, remainders: Blocks, values: jax.Array) -> jax.Array:
    return _in_float64((blocks, remainders), values)


@_accurate_residuals.defjvp
def _accurate_residuals_jvp(
    primals: tuple[PyTree, ...], tangents: tuple[PyTree, ...]
) -> tuple[jax.Array, jax.Array]:
    """The blocks are constants, so only the values have a tangent."""
    blocks, remainders, values = primals
    _, tangent = jax.jvp(lambda values: blocks.residuals(values, values), (values,), (tangents[2],))
    return _accurate_residuals(blocks, remainders, values), tangent


@custom_vmap
def _in_float64(equations: tuple[Blocks, Blocks], values: jax.Array) -> jax.Array:
    """F for values (..., n, N). The two custom rules keep the caller's transformations away from float64."""
    # Under the caller's jit the equations are constants, and XLA would spend long on folding them.
    rounded, remainders = jax.lax.optimization_barrier(equations)

    def restored(leaf: jax.Array, remainder: jax.Array | None) -> jax.Array:
        return leaf if remainder is None else leaf.astype(np.float64) + remainder.astype(np.float64)

    with jax.enable_x64(True):
        blocks = jax.tree.map(restored, rounded, remainders)
        residuals = jnp.vectorize(lambda levels: blocks.residuals(levels, levels), signature="(n,N)->(n,N)")
        return residuals(values.astype(np.float64)).astype(values.dtype)


@_in_float64.def_vmap
def _in_float64_for_batch(
    size: int, batched: list[PyTree], equations: tuple[Blocks, Blocks], values: jax.Array
) -> tuple[jax.Array, bool]:
    """The rule for `vmap`. Only a mapped `lax.cond` batches the equations, so all members have the same."""
    equations = jax.tree.map(lambda leaf, is_mapped: leaf[0] if is_mapped else leaf, equations, batched[0])
    return _in_float64(equations, values), batched[1]


def _without_preconditioners(blocks: Blocks) -> Blocks:
    absent = cast(Preconditioner, None)
    return replace(blocks, blocks=[replace(block, preconditioner=absent) for block in blocks.blocks])
