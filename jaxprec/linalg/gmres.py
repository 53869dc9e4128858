"""GMRES as one compiled loop, so that its vectors never leave the devices."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxprec.linalg.preconditioner import Preconditioner
from jaxprec.linalg.product import Sparse

STEPS = 60  # of one cycle
LONG = 2**18  # for vectors this long a cycle has a third of the steps, or the basis would outweigh the matrix

Map = Callable[[jax.Array], jax.Array]
CycleResult = tuple[jax.Array, jax.Array, jax.Array]
"""The new x, the steps taken, and whether it has converged."""


class _Arnoldi(NamedTuple):
    """The state of the Arnoldi process after some `steps`."""

    basis: jax.Array  # (steps + 1, n)
    triangle: jax.Array  # (steps, steps), R of the Hessenberg matrix's QR
    rotation: jax.Array  # (steps + 1, steps + 1), the transpose of its Q
    steps: jax.Array


@jax.jit
def device_gmres(A: Sparse, P: Preconditioner, b: jax.Array, x: jax.Array, tol: float) -> CycleResult:
    return cycle(A.__matmul__, P.solve, b, x, tol)


def cycle(
    product: Map, inverse: Map, b: jax.Array, x: jax.Array, tol: float, total: Map = lambda x: x
) -> CycleResult:
    """One cycle on P⁻¹A x = P⁻¹b from x, until the residual is `tol` times x, or at first P⁻¹b.

    Where the vectors are split among devices, `total` sums over those.
    """

    def norm(v: jax.Array) -> jax.Array:
        return jnp.sqrt(total(jnp.sum(v * v)))

    most = STEPS if len(b) < LONG else STEPS // 3
    start = inverse(b - product(x))
    size = norm(start)
    tiny = np.finfo(b.dtype).tiny
    goal = jnp.minimum(tol * jnp.maximum(size, norm(x)), 0.1 * size)

    def is_unconverged(state: _Arnoldi) -> jax.Array:
        """Whether the residual is still too large. That of b = 0 never is."""
        return size * abs(state.rotation[state.steps, 0]) > goal

    def step(state: _Arnoldi) -> _Arnoldi:
        basis, triangle, rotation, k = state
        w = inverse(product(basis[k]))
        column = jnp.zeros(most + 1, b.dtype)
        for _ in range(2):  # Gram-Schmidt, twice
            weights = total(_inner_products(basis, k + 1, w))
            w = _plus_combination(w, -weights, basis, k + 1)
            column += weights
        length = norm(w)
        column = jnp.matmul(rotation, column, precision="highest")
        pivot = jnp.hypot(column[k], length)
        cos, sin = column[k] / pivot, length / pivot
        upper, lower = rotation[k], rotation[k + 1]
        return _Arnoldi(
            basis.at[k + 1].set(w / (length + tiny)),
            triangle.at[:, k].set(column.at[k].set(pivot)[:most]),
            rotation.at[k].set(cos * upper + sin * lower).at[k + 1].set(cos * lower - sin * upper),
            k + 1,
        )

    basis = jnp.zeros((most + 1, len(b)), b.dtype).at[0].set(start / (size + tiny))
    first = _Arnoldi(basis, jnp.eye(most, dtype=b.dtype), jnp.eye(most + 1, dtype=b.dtype), jnp.int32(0))
    last = jax.lax.while_loop(lambda state: is_unconverged(state) & (state.steps < most), step, first)
    load = jnp.where(jnp.arange(most) < last.steps, size * last.rotation[:most, 0], 0)
    weights = jax.scipy.linalg.solve_triangular(last.triangle, load)
    x = _plus_combination(x, jnp.append(weights, 0), last.basis, last.steps)
    return x, last.steps, ~is_unconverged(last)


def _inner_products(basis: jax.Array, count: jax.Array, w: jax.Array) -> jax.Array:
    """`basis @ w`, where only `count` rows are in use. A CPU reads those alone, and an accelerator all."""

    def by_rows() -> jax.Array:
        zeros = jnp.zeros(len(basis), w.dtype)
        return jax.lax.fori_loop(0, count, lambda j, products: products.at[j].set(basis[j] @ w), zeros)

    return jax.lax.platform_dependent(cpu=by_rows, default=lambda: jnp.matmul(basis, w, precision="highest"))


def _plus_combination(w: jax.Array, weights: jax.Array, basis: jax.Array, count: jax.Array) -> jax.Array:
    """`w + weights @ basis`, where only `count` rows are in use."""
    return jax.lax.platform_dependent(
        cpu=lambda: jax.lax.fori_loop(0, count, lambda j, w: w + weights[j] * basis[j], w),
        default=lambda: w + jnp.matmul(weights, basis, precision="highest"),
    )
