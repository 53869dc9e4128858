"""The new level of one step, in compiled loops that nothing differentiates."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_batching import sequential_vmap

from jaxprec.direct import ITERATIONS
from jaxprec.equations import Step
from jaxprec.errors import NEWTON_REMEDY, DivergenceError, InputError
from jaxprec.implicit.equations import Equations, Levels
from jaxprec.implicit.host import Host
from jaxprec.nonlinear.newton import HALVINGS
from jaxprec.system import DofMap
from jaxprec.typing import PyTree

Function = Callable[[jax.Array], jax.Array]

CHORD = 0.1  # the contraction up to which an iteration keeps its factors
ROUNDED = 3e-3  # the relative error that float32 may leave in a linear solve


def root(equations: Equations, step: Step, past: Levels, guess: jax.Array) -> jax.Array:
    """The level (N,) at which the residual vanishes. `guess` is zero if the system is steady and linear."""
    if not equations.is_linear:
        return _newton(equations, step, past, guess)
    if equations.load is None:
        residual, entries = equations.linearised(step, [*past, guess])
    else:
        residual, entries = equations.load, equations.entries(step, [guess])
    host, inverse = equations.host, partial(equations.solve, entries)
    u = refined(host, lambda u: equations.residual(step, [*past, u]), inverse, guess - inverse(residual))
    return host.require(jnp.isfinite(u).all(), u, partial(_not_finite, bool(past)), step.end)


def refined(host: Host, residual: Function, inverse: Function, x: jax.Array) -> jax.Array:
    """In float32, iterative refinement of the solution `x` of linear equations.

    Rounding a matrix's entries ties a stiff body to the ground, which the residual's own rounding does not.
    """
    if x.dtype == np.float64:
        return x

    def improve(state: PyTree) -> PyTree:
        x, error, _ = state
        change = inverse(residual(x))
        return x - change, abs(change).max() / (abs(x).max() + np.finfo(x.dtype).tiny), error

    x, error, _ = jax.lax.while_loop(
        lambda state: (state[1] > 1e-4) & (state[1] < 0.7 * state[2]),
        improve,
        (x, jnp.float32(1e9), jnp.float32(np.inf)),
    )
    return host.require(~(error > ROUNDED), x, _rounded, error)


class _Search(NamedTuple):
    """The iterations that share one Jacobian."""

    u: jax.Array
    change: jax.Array  # J⁻¹F(u)
    share: jax.Array  # of it to try, or 0 to stop
    has_moved: jax.Array
    is_undamped: jax.Array


@sequential_vmap
def _newton(equations: Equations, step: Step, past: Levels, guess: jax.Array) -> jax.Array:
    """With `Direct`'s damping, so that both find the same root. It converges to the precision's rounding."""
    host, eps = equations.host, float(np.finfo(guess.dtype).eps)
    rows, columns = equations.discretisation.constraints.indices.T
    signs = np.random.default_rng(0).choice(np.array([-1, 1], np.int8), len(guess))

    def iterate(state: PyTree) -> PyTree:
        u, _, count, is_undamped = state
        residual, entries = equations.linearised(step, [*past, u])
        sizes = jax.ops.segment_sum(abs(entries * u[columns]), rows, len(u), indices_are_sorted=True)
        change, noise = jax.vmap(equations.solve, (None, 0))(
            entries, jnp.stack([residual, eps * signs * sizes])
        )
        floor = 10 * _by_field(host.dofs, abs(noise) + eps * (abs(u) + abs(guess)))

        def size(change: jax.Array, u: jax.Array) -> jax.Array:
            """Beyond rounding, relative to the spread of the field that it changes most."""
            lengths, spreads = _by_field(host.dofs, change), _by_field(host.dofs, u, centred=True)
            return jnp.where(lengths <= floor, 0, (lengths - floor) / (spreads + lengths)).max()

        is_near = size(change, u) <= eps**0.5  # so that rounding could fail the test below

        def attempt(search: _Search) -> _Search:
            u, change, share, has_moved, is_undamped = search
            trial = u - share * change
            following = equations.solve(entries, equations.residual(step, [*past, trial]))
            ratio = _rms(following) / _rms(change)
            is_taken = (ratio < 1 - share / 4) | ((is_undamped | is_near) & ~has_moved)
            goes_on = (share == 1) & (ratio < CHORD) & (size(following, trial) > 100 * eps)
            gives_up = ~is_taken & ~has_moved & (share <= 0.5**HALVINGS)  # only full steps leave this hollow
            return _Search(
                jnp.where(is_taken, trial, u),
                jnp.where(is_taken, following, change),
                jnp.select([is_taken, has_moved, gives_up], [goes_on, 0, 1], share / 2),
                has_moved | is_taken,
                is_undamped | gives_up,
            )

        first = _Search(u, change, jnp.ones((), u.dtype), jnp.bool_(False), is_undamped)
        u, change, _, _, is_undamped = jax.lax.while_loop(lambda search: search.share > 0, attempt, first)
        error = size(change, u) * ~is_near
        return jnp.where(error <= 100 * eps, u - change, u), error + 0 * change.sum(), count + 1, is_undamped

    u, error, count, _ = jax.lax.while_loop(
        lambda state: (state[1] > 100 * eps) & (state[2] < ITERATIONS),
        iterate,
        (guess, jnp.ones((), guess.dtype), jnp.int32(0), jnp.bool_(False)),
    )
    u = host.require(jnp.isfinite(error), u, partial(_met_nan, bool(past)), count, step.end)
    return host.require(~(error > 100 * eps), u, partial(_diverged, bool(past)), count, step.end)


def _by_field(dofs: DofMap, x: jax.Array, centred: bool = False) -> jax.Array:
    """Each field's root mean square, or if `centred` that about each component's mean."""
    parts = jnp.split(x, np.cumsum(np.bincount(dofs.field_of_unknown))[:-1])
    parts = [part.reshape(-1, size) for part, size in zip(parts, dofs.fields.values(), strict=True)]
    return jnp.stack([_rms(part - part.mean(axis=0) if centred else part) for part in parts])


def _rms(x: jax.Array) -> jax.Array:
    """Scaled first, since the squares of a small or large solution leave float32's range."""
    largest = abs(x).max() + np.finfo(x.dtype).tiny
    return largest * jnp.sqrt(jnp.mean((x / largest) ** 2))


def _when(is_march: bool, end: str) -> str:
    return f" in the step to t = {end}" if is_march else ""


def _met_nan(is_march: bool, count: str, end: str) -> DivergenceError:
    return DivergenceError(
        f"Newton's method met a NaN in iteration {count}{_when(is_march, end)}. {NEWTON_REMEDY}"
    )


def _diverged(is_march: bool, count: str, end: str) -> DivergenceError:
    return DivergenceError(
        f"Newton's method did not converge in {count} iterations{_when(is_march, end)}. {NEWTON_REMEDY}"
    )


def _not_finite(is_march: bool, end: str) -> InputError:
    return InputError(
        f"The solution is NaN or infinite{_when(is_march, end)}. Check the sources, the boundary and "
        "initial values and the signs in the equations at these args."
    )


def _rounded(error: str) -> DivergenceError:
    return DivergenceError(
        f"At these args the equations are too ill-conditioned for float32, which leaves an error of "
        f'{error}. Use float64: jax.config.update("jax_enable_x64", True).'
    )
