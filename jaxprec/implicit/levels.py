"""The levels of a march, and their derivatives by the implicit function theorem.

F(u, args) = 0 gives du = −J⁻¹ (∂F/∂args) d args, step after step. JAX transposes that into the adjoint march.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero

from jaxprec.equations import Step
from jaxprec.implicit.equations import NEW_LEVEL, Levels, StepEquations
from jaxprec.implicit.roots import refined, root
from jaxprec.typing import Numbers, PyTree


def steady(equations: StepEquations, guess: jax.Array) -> jax.Array:
    """The solution of a steady system, (N,)."""
    step = Step.steady()
    constant, start = jax.lax.stop_gradient((equations, guess))
    levels = root(constant, step, [], start)[None]
    no_history = jnp.zeros((0, len(guess)))
    return _with_derivatives(levels, equations, step, no_history)[0]


def marched(equations: StepEquations, steps: Step, history: jax.Array) -> jax.Array:
    """The level after each step, (n, N), from `history` (depth, N). Steps that end at NaN are skipped."""
    constant, start = jax.lax.stop_gradient((equations, history))

    def advance(past: Levels, step: Step) -> tuple[Levels, jax.Array]:
        new = root(constant, step, past, past[-1])
        return [*past[1:], new], new

    _, levels = jax.lax.scan(_skipping_padding(advance), list(start), steps)
    return _with_derivatives(levels, equations, steps, history)


def marched_in_segments(
    equations: StepEquations, steps: Step, history: jax.Array, which: np.ndarray
) -> jax.Array:
    """`marched(...)[which]`. Of n steps, its gradient stores about 2 √n levels, and takes each step again."""
    count = len(steps.end)
    depth, size = history.shape
    segments = math.isqrt(count)
    length = math.ceil(count / segments)
    # The row of the result that each step fills. For the other steps it is out of bounds, and so dropped.
    rows = np.full(segments * length, len(which))
    rows[which] = np.arange(len(which))

    def in_segments(x: Numbers) -> jax.Array:
        padding = [(0, segments * length - count)] + [(0, 0)] * (x.ndim - 1)
        return jnp.pad(x, padding, constant_values=np.nan).reshape(segments, length, *x.shape[1:])

    @partial(jax.checkpoint, prevent_cse=False)
    def advance(state: tuple[jax.Array, jax.Array], segment: tuple[Step, jax.Array]) -> tuple[PyTree, None]:
        past, kept = state
        segment_steps, segment_rows = segment
        levels = marched(equations, segment_steps, past)
        past = jnp.vstack([past, levels[-depth:]])[-depth:]
        kept = kept.at[segment_rows].add(levels, mode="drop")
        return (past, kept), None

    start = history, jnp.zeros((len(which), size))
    inputs = jax.tree.map(in_segments, steps), rows.reshape(segments, length)
    (_, kept), _ = jax.lax.scan(advance, start, inputs)
    return kept


@jax.custom_jvp
def _with_derivatives(
    levels: jax.Array, equations: StepEquations, steps: Step, history: jax.Array
) -> jax.Array:
    """`levels` (n, N), which solve the equations, with the derivatives of all orders that this implies.

    A steady system has one level, `Step.steady()` and an empty history.
    """
    return levels


@partial(_with_derivatives.defjvp, symbolic_zeros=True)
def _tangent_march(primals: tuple[PyTree, ...], tangents: tuple[PyTree, ...]) -> tuple[jax.Array, jax.Array]:
    """The levels and their tangents, by one linear solve for each step."""
    _, equations, steps, history = primals
    _, equation_tangents, _, history_tangent = tangents
    levels = _with_derivatives(*primals)
    depth = len(history)
    # Differentiate only in the leaves that vary, or an infinite slope in some other arg would give 0 × ∞.
    leaves, structure = jax.tree.flatten(equations)
    leaf_tangents = {
        k: tangent
        for k, tangent in enumerate(jax.tree.leaves(equation_tangents))
        if not isinstance(tangent, SymbolicZero) and tangent.dtype != jax.dtypes.float0
    }
    varying_leaves = {k: leaves[k] for k in leaf_tangents}
    jacobians = None
    if depth and equations.fixed_jacobians:
        jacobians = equations.jacobians(sorted(equations.fixed_jacobians.keys() - {NEW_LEVEL}))

    def new_tangent(step: Step, past: Levels, new: jax.Array, past_tangents: Levels) -> jax.Array:
        def residual(varied: dict[int, jax.Array], past: Levels) -> jax.Array:
            rebuilt = jax.tree.unflatten(structure, [varied.get(k, leaf) for k, leaf in enumerate(leaves)])
            return rebuilt.residual(step, [*past, new])

        if jacobians:
            _, change = jax.jvp(partial(residual, past=past), (varying_leaves,), (leaf_tangents,))
            change += equations.change_from_past(jacobians, step, past_tangents)
        else:
            _, change = jax.jvp(residual, (varying_leaves, past), (leaf_tangents, past_tangents))
        return _tangent_solve(equations, step, past, new, -change)

    if not depth:
        return levels, new_tangent(steps, [], levels[0], [])[None]

    def level(k: jax.Array) -> jax.Array:
        """The level after step k. A negative k counts back into the history."""
        return jnp.where(k < 0, history[(k + depth).clip(max=depth - 1)], levels[k.clip(0)])

    def advance(past_tangents: Levels, step: Step, k: jax.Array) -> tuple[Levels, jax.Array]:
        past = [level(k - back) for back in range(depth, 0, -1)]
        tangent = new_tangent(step, past, levels[k], past_tangents)
        return [*past_tangents[1:], tangent], tangent

    @partial(jax.checkpoint, prevent_cse=False)
    def body(past_tangents: Levels, numbered_step: tuple[Step, jax.Array]) -> tuple[Levels, jax.Array]:
        return _skipping_padding(advance)(past_tangents, *numbered_step)

    if isinstance(history_tangent, SymbolicZero):
        history_tangent = jnp.zeros_like(history)
    _, level_tangents = jax.lax.scan(body, list(history_tangent), (steps, jnp.arange(len(levels))))
    return levels, level_tangents


def _tangent_solve(
    equations: StepEquations, step: Step, past: Levels, new: jax.Array, b: jax.Array
) -> jax.Array:
    """J⁻¹b, for the Jacobian at `new`. The product with J serves higher derivatives, and float32."""
    constant, levels = jax.lax.stop_gradient((equations, [*past, new]))
    entries = constant.entries(step, levels)

    def product(x: jax.Array) -> jax.Array:
        return jax.jvp(lambda u: equations.residual(step, [*past, u]), (new,), (x,))[1]

    def solve(transposed: bool, product: Callable[[jax.Array], jax.Array], b: jax.Array) -> jax.Array:
        inverse = partial(constant.solve, entries, transposed=transposed)
        return refined(constant.host, lambda x: product(x) - b, inverse, inverse(b))

    return jax.lax.custom_linear_solve(product, b, partial(solve, False), partial(solve, True))


def _skipping_padding(advance: Callable[..., PyTree]) -> Callable[..., PyTree]:
    """The body of a scan that calls `advance`, but skips the steps that end at NaN, which pad a segment."""

    def skip(past: Levels, *_: object) -> tuple[Levels, jax.Array]:
        return past, past[-1]

    def body(past: Levels, step: Step, *rest: jax.Array) -> tuple[Levels, jax.Array]:
        return jax.lax.cond(jnp.isnan(step.end), skip, advance, past, step, *rest)

    return body
