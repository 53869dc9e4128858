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
from jaxprec.implicit.equations import Levels, StepEquations
from jaxprec.implicit.host import Host
from jaxprec.nonlinear.newton import HALVINGS
from jaxprec.system import DofMap

Function = Callable[[jax.Array], jax.Array]

CHORD_CONTRACTION = 0.1  # the ratio of successive corrections, below which the Jacobian is used again
FLOAT32_TOLERANCE = 3e-3  # the relative error that float32 may leave in a linear solve


def root(equations: StepEquations, step: Step, past: Levels, guess: jax.Array) -> jax.Array:
    """The level (N,) at which the residual vanishes. `guess` is zero if the system is steady and linear."""
    if not equations.is_linear:
        return _newton(equations, step, past, guess)
    if equations.load is None:
        residual, entries = equations.linearised(step, [*past, guess])
    else:
        residual = equations.load
        entries = equations.entries(step, [guess])
    host = equations.host
    inverse = partial(equations.solve, entries)
    u = refined(host, lambda u: equations.residual(step, [*past, u]), inverse, guess - inverse(residual))
    return host.require(jnp.isfinite(u).all(), u, partial(_not_finite, bool(past)), step.end)


class _Refinement(NamedTuple):
    """The state of iterative refinement."""

    x: jax.Array
    error: jax.Array  # the last correction, relative to x
    previous_error: jax.Array


def refined(host: Host, residual: Function, inverse: Function, x: jax.Array) -> jax.Array:
    """In float32, iterative refinement of the solution `x` of linear equations.

    Rounding a matrix's entries ties a stiff body to the ground, which the residual's own rounding does not.
    """
    if x.dtype == np.float64:
        return x

    def is_improving(state: _Refinement) -> jax.Array:
        return (state.error > 1e-4) & (state.error < 0.7 * state.previous_error)

    def improve(state: _Refinement) -> _Refinement:
        correction = inverse(residual(state.x))
        improved = state.x - correction
        error = abs(correction).max() / (abs(state.x).max() + np.finfo(x.dtype).tiny)
        return _Refinement(improved, error, state.error)

    start = _Refinement(x, jnp.float32(1e9), jnp.float32(np.inf))
    last = jax.lax.while_loop(is_improving, improve, start)
    return host.require(~(last.error > FLOAT32_TOLERANCE), last.x, _too_ill_conditioned, last.error)


class _Newton(NamedTuple):
    """The state of Newton's method, between two Jacobians."""

    u: jax.Array
    error: jax.Array  # the relative size of the next correction
    iterations: jax.Array
    is_undamped: jax.Array  # whether damping has failed, so that only full steps are taken


class _Search(NamedTuple):
    """The state of the steps that share one Jacobian: a line search, and then any chord steps."""

    u: jax.Array
    correction: jax.Array  # J⁻¹F(u)
    damping: jax.Array  # the fraction of the correction to try, or 0 to stop
    has_moved: jax.Array
    is_undamped: jax.Array


@sequential_vmap
def _newton(equations: StepEquations, step: Step, past: Levels, guess: jax.Array) -> jax.Array:
    """Newton's method, to the precision's rounding. It damps as `Direct` does, and so finds the same root."""
    host = equations.host
    eps = float(np.finfo(guess.dtype).eps)
    tolerance = 100 * eps
    rows, columns = equations.discretisation.constraints.indices.T
    signs = np.random.default_rng(0).choice(np.array([-1, 1], np.int8), len(guess))

    def iterate(state: _Newton) -> _Newton:
        u = state.u
        residual, entries = equations.linearised(step, [*past, u])
        # A second right-hand side, of the size of the residual's rounding, shows the noise in a correction.
        term_sizes = jax.ops.segment_sum(abs(entries * u[columns]), rows, len(u), indices_are_sorted=True)
        right_sides = jnp.stack([residual, eps * signs * term_sizes])
        correction, noise = jax.vmap(equations.solve, (None, 0))(entries, right_sides)
        floor = 10 * _rms_by_field(host.dofs, abs(noise) + eps * (abs(u) + abs(guess)))

        def relative_size(correction: jax.Array, u: jax.Array) -> jax.Array:
            """A correction's size beyond the noise, over the spread of the field that it changes most."""
            lengths = _rms_by_field(host.dofs, correction)
            spreads = _rms_by_field(host.dofs, u, centred=True)
            return jnp.where(lengths <= floor, 0, (lengths - floor) / (spreads + lengths)).max()

        # This near the root, rounding could fail the test of a step, so the full step is taken regardless.
        is_near = relative_size(correction, u) <= eps**0.5

        def attempt(search: _Search) -> _Search:
            u, correction, damping, has_moved, is_undamped = search
            trial = u - damping * correction
            next_correction = equations.solve(entries, equations.residual(step, [*past, trial]))
            contraction = _rms(next_correction) / _rms(correction)
            is_taken = (contraction < 1 - damping / 4) | ((is_undamped | is_near) & ~has_moved)
            is_fast = (damping == 1) & (contraction < CHORD_CONTRACTION)
            keeps_jacobian = is_fast & (relative_size(next_correction, trial) > tolerance)
            # If no damping factor passes, ‖F‖ is near a local minimum: take full steps.
            has_failed = ~is_taken & ~has_moved & (damping <= 0.5**HALVINGS)
            return _Search(
                u=jnp.where(is_taken, trial, u),
                correction=jnp.where(is_taken, next_correction, correction),
                damping=jnp.select([is_taken, has_moved, has_failed], [keeps_jacobian, 0, 1], damping / 2),
                has_moved=has_moved | is_taken,
                is_undamped=is_undamped | has_failed,
            )

        first = _Search(u, correction, jnp.ones((), u.dtype), jnp.bool_(False), state.is_undamped)
        last = jax.lax.while_loop(lambda search: search.damping > 0, attempt, first)
        error = relative_size(last.correction, last.u) * ~is_near
        return _Newton(
            u=jnp.where(error <= tolerance, last.u - last.correction, last.u),
            error=error + 0 * last.correction.sum(),  # which is NaN if the correction is
            iterations=state.iterations + 1,
            is_undamped=last.is_undamped,
        )

    def is_unfinished(state: _Newton) -> jax.Array:
        return (state.error > tolerance) & (state.iterations < ITERATIONS)

    start = _Newton(guess, jnp.ones((), guess.dtype), jnp.int32(0), jnp.bool_(False))
    u, error, iterations, _ = jax.lax.while_loop(is_unfinished, iterate, start)
    is_march = bool(past)
    u = host.require(jnp.isfinite(error), u, partial(_met_nan, is_march), iterations, step.end)
    return host.require(~(error > tolerance), u, partial(_diverged, is_march), iterations, step.end)


def _rms_by_field(dofs: DofMap, x: jax.Array, centred: bool = False) -> jax.Array:
    """Each field's root mean square, or if `centred` that about each component's mean."""
    parts = jnp.split(x, np.cumsum(np.bincount(dofs.field_of_unknown))[:-1])
    parts = [part.reshape(-1, size) for part, size in zip(parts, dofs.fields.values(), strict=True)]
    return jnp.stack([_rms(part - part.mean(axis=0) if centred else part) for part in parts])


def _rms(x: jax.Array) -> jax.Array:
    """The root mean square. x is scaled first, since small or large squares leave float32's range."""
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


def _too_ill_conditioned(error: str) -> DivergenceError:
    return DivergenceError(
        f"At these args the equations are too ill-conditioned for float32, which leaves an error of "
        f'{error}. Use float64: jax.config.update("jax_enable_x64", True).'
    )
