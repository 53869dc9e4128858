"""GMRES as one compiled loop, so that on an accelerator its vectors never leave the device."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxprec.linalg.preconditioner import Preconditioner
from jaxprec.linalg.product import Sparse

STEPS = 60  # of one cycle


class _Arnoldi(NamedTuple):
    basis: jax.Array  # (STEPS + 1, n)
    triangle: jax.Array  # (STEPS, STEPS), R of the Hessenberg matrix's QR
    rotation: jax.Array  # (STEPS + 1, STEPS + 1), the transpose of its Q
    steps: jax.Array


@jax.jit
def device_gmres(
    A: Sparse, P: Preconditioner, b: jax.Array, tol: float
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """One cycle on P⁻¹A x = P⁻¹b from zero: x, its steps, and whether the residual has fallen by `tol`."""
    start = P.solve(b)
    size, tiny = jnp.linalg.norm(start), np.finfo(b.dtype).tiny

    def is_short(state: _Arnoldi) -> jax.Array:
        """Whether the residual is still too large. That of b = 0 never is."""
        return size * abs(state.rotation[state.steps, 0]) > tol * size

    def step(state: _Arnoldi) -> _Arnoldi:
        basis, triangle, rotation, k = state
        w, column = P.solve(A @ basis[k]), jnp.zeros(STEPS + 1, b.dtype)
        for _ in range(2):  # Gram-Schmidt, twice
            shares = jnp.matmul(basis, w, precision="highest")
            w -= jnp.matmul(shares, basis, precision="highest")
            column += shares
        length = jnp.linalg.norm(w)
        column = jnp.matmul(rotation, column, precision="highest")
        pivot = jnp.hypot(column[k], length)
        cos, sin = column[k] / pivot, length / pivot
        upper, lower = rotation[k], rotation[k + 1]
        return _Arnoldi(
            basis.at[k + 1].set(w / (length + tiny)),
            triangle.at[:, k].set(column.at[k].set(pivot)[:STEPS]),
            rotation.at[k].set(cos * upper + sin * lower).at[k + 1].set(cos * lower - sin * upper),
            k + 1,
        )

    basis = jnp.zeros((STEPS + 1, len(b)), b.dtype).at[0].set(start / (size + tiny))
    first = _Arnoldi(basis, jnp.eye(STEPS, dtype=b.dtype), jnp.eye(STEPS + 1, dtype=b.dtype), jnp.int32(0))
    last = jax.lax.while_loop(lambda state: is_short(state) & (state.steps < STEPS), step, first)
    load = jnp.where(jnp.arange(STEPS) < last.steps, size * last.rotation[:STEPS, 0], 0)
    shares = jax.scipy.linalg.solve_triangular(last.triangle, load)
    return jnp.matmul(shares, last.basis[:STEPS], precision="highest"), last.steps, ~is_short(last)
