"""Inverting the cells' maps in JAX, with derivatives of any order. Importing this makes them a pytree."""

from functools import partial

import jax
import jax.numpy as jnp

from jaxprec.elements import Lagrange
from jaxprec.mesh import newton
from jaxprec.mesh.cell_maps import CellMaps
from jaxprec.mesh.newton import ITERATIONS
from jaxprec.typing import PyTree

TRACED_ITERATIONS = 4  # that every point takes in JAX, and that are enough unless a map nearly folds

jax.tree_util.register_dataclass(CellMaps)


def inverted(maps: CellMaps, cells: jax.Array, x: jax.Array) -> jax.Array:
    """The reference coordinates of `x` in `cells`, differentiable to any order in `x` and in the maps."""
    guess = maps.guess(cells, x)
    if maps.is_affine:
        return guess
    coefficients = newton.gathered(maps.coefficients, cells)
    offsets = x - newton.gathered(maps.origins, cells)
    start = jax.lax.stop_gradient(guess)
    xi, is_root = _traced_newton(*jax.lax.stop_gradient((maps, cells, offsets, guess)))
    is_close = abs(xi - start).max(axis=0) < 1  # a cell's map can fold outside it
    xi = _as_root(maps.element, coefficients, offsets, jnp.where(is_close, xi, start))
    xi = jnp.where(is_close, xi, guess)
    if is_root is None:
        return xi
    # A point that has no root must not pass for one inside the cell.
    is_inside = maps.element.cell.depth(xi) > -newton.least_step(xi)
    return jnp.where(is_inside & ~(is_root & is_close), -1, xi)


def _traced_newton(
    maps: CellMaps, cells: jax.Array, offsets: jax.Array, guess: jax.Array
) -> tuple[jax.Array, jax.Array | None]:
    """Newton's iterate for `offsets` from the cells' origins, and with safeguards whether it is a root."""
    coefficients = newton.gathered(maps.coefficients, cells)

    def iterate(count: int, state: PyTree) -> PyTree:
        _, xi = state
        return xi, xi - newton.newton_step(maps.element, coefficients, offsets, xi)

    previous, xi = jax.lax.fori_loop(0, TRACED_ITERATIONS, iterate, (guess, guess))
    if not maps.folds_nearby:
        return xi, None
    tolerance = newton.least_step(guess)
    inverses = newton.gathered(maps.inverses, cells)
    may_be_inside = maps.element.cell.depth(guess) + newton.gathered(maps.slack, cells) >= -tolerance

    def is_slow(state: PyTree) -> jax.Array:
        count, previous, xi = state
        return (count < ITERATIONS) & (may_be_inside & (abs(xi - previous) > tolerance)).any()

    def iterate_guarded(state: PyTree) -> PyTree:
        count, _, xi = state
        return (
            count + 1,
            xi,
            xi - newton.guarded_step(maps.element, coefficients, inverses, offsets, xi, count),
        )

    state = jnp.int32(TRACED_ITERATIONS), previous, xi
    _, previous, xi = jax.lax.while_loop(is_slow, iterate_guarded, state)
    # Rounding keeps the steps in a thin cell above the tolerance. Those with no root are far longer.
    return xi, abs(xi - previous).max(axis=0) <= tolerance**0.5


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _as_root(element: Lagrange, coefficients: jax.Array, offsets: jax.Array, xi: jax.Array) -> jax.Array:
    """`xi`, with the derivatives of the ξ at which the polynomials equal `offsets`."""
    return xi


@_as_root.defjvp
def _root_jvp(element: Lagrange, primals: PyTree, tangents: PyTree) -> tuple[jax.Array, jax.Array]:
    """The root and its derivative, by the implicit function theorem."""
    coefficients, _, _ = primals
    coefficients_dot, offsets_dot, _ = tangents
    xi = _as_root(element, *primals)
    motion = newton.jet(element, coefficients_dot, xi)[0]
    return xi, newton.solved(newton.jet(element, coefficients, xi)[1:], offsets_dot - motion)
