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
from jaxprec.implicit.equations import Equations, Levels
from jaxprec.implicit.roots import refined, root
from jaxprec.typing import Numbers, PyTree


def steady(equations: Equations, guess: jax.Array) -> jax.Array:
    """The solution, (N,)."""
    step, constant = Step.steady(), jax.lax.stop_gradient((equations, guess))
    return implied(
        root(constant[0], step, [], constant[1])[None], equations, step, jnp.zeros((0, len(guess)))
    )[0]


def marched(equations: Equations, steps: Step, history: jax.Array) -> jax.Array:
    """The level after each step, (n, N), from the `history` (depth, N). One that ends at NaN is skipped."""
    constant, start = jax.lax.stop_gradient((equations, history))

    def advance(past: Levels, step: Step) -> tuple[Levels, jax.Array]:
        new = root(constant, step, past, past[-1])
        return [*past[1:], new], new

    return implied(jax.lax.scan(_skipping(advance), list(start), steps)[1], equations, steps, history)


def kept(equations: Equations, steps: Step, history: jax.Array, which: np.ndarray) -> jax.Array:
    """`marched(...)[which]`. Of n steps, its gradient stores about 2 √n levels, and takes each step again."""
    count, depth = len(steps.end), len(history)
    length = -(-count // (segments := math.isqrt(count)))
    rows = np.full(segments * length, len(which))
    rows[which] = np.arange(len(which))

    def cut(x: Numbers) -> jax.Array:
        padding = [(0, segments * length - count)] + [(0, 0)] * (x.ndim - 1)
        return jnp.pad(x, padding, constant_values=np.nan).reshape(segments, length, *x.shape[1:])

    @partial(jax.checkpoint, prevent_cse=False)
    def segment(state: tuple[jax.Array, jax.Array], own: tuple[Step, jax.Array]) -> tuple[PyTree, None]:
        levels = marched(equations, own[0], state[0])
        return (
            jnp.vstack([state[0], levels[-depth:]])[-depth:],
            state[1].at[own[1]].add(levels, mode="drop"),
        ), None

    start = history, jnp.zeros((len(which), history.shape[1]))
    return jax.lax.scan(segment, start, (jax.tree.map(cut, steps), rows.reshape(segments, length)))[0][1]


@jax.custom_jvp
def implied(levels: jax.Array, equations: Equations, steps: Step, history: jax.Array) -> jax.Array:
    """`levels` (n, N), which solve the equations, with the derivatives of all orders that this implies.

    A steady system has one level, `Step.steady()` and an empty history.
    """
    return levels


@partial(implied.defjvp, symbolic_zeros=True)
def _implied_jvp(primals: tuple[PyTree, ...], tangents: tuple[PyTree, ...]) -> tuple[jax.Array, jax.Array]:
    levels, (_, equations, steps, history) = implied(*primals), primals
    leaves, structure = jax.tree.flatten(equations)
    # Only what does change, or an infinite slope in some other arg would give 0 × ∞.
    changes = {k: d for k, d in enumerate(jax.tree.leaves(tangents[1])) if not isinstance(d, SymbolicZero)}
    changes = {k: d for k, d in changes.items() if d.dtype != jax.dtypes.float0}
    moving, depth = {k: leaves[k] for k in changes}, len(history)
    jacobians = equations.jacobians(sorted(equations.fixed)[:-1]) if depth and equations.fixed else None

    def change(step: Step, past: Levels, new: jax.Array, past_changes: Levels) -> jax.Array:
        def residual(moved: dict[int, jax.Array], past: Levels) -> jax.Array:
            own = jax.tree.unflatten(structure, [moved.get(k, leaf) for k, leaf in enumerate(leaves)])
            return own.residual(step, [*past, new])

        if jacobians:
            forces = jax.jvp(partial(residual, past=past), (moving,), (changes,))[1]
            forces += equations.of_past(jacobians, step, past_changes)
        else:
            forces = jax.jvp(residual, (moving, past), (changes, past_changes))[1]
        return _solved(equations, step, past, new, -forces)

    if not depth:
        return levels, change(steps, [], levels[0], [])[None]

    def level(k: jax.Array) -> jax.Array:
        return jnp.where(k < 0, history[(k + depth).clip(max=depth - 1)], levels[k.clip(0)])

    def advance(past: Levels, step: Step, k: jax.Array) -> tuple[Levels, jax.Array]:
        new = change(step, [level(k - back) for back in range(depth, 0, -1)], levels[k], past)
        return [*past[1:], new], new

    start = list(jnp.zeros_like(history) if isinstance(tangents[3], SymbolicZero) else tangents[3])
    body = jax.checkpoint(lambda past, own: _skipping(advance)(past, *own), prevent_cse=False)
    return levels, jax.lax.scan(body, start, (steps, jnp.arange(len(levels))))[1]


def _solved(equations: Equations, step: Step, past: Levels, new: jax.Array, b: jax.Array) -> jax.Array:
    """J⁻¹b. The product with J is there for higher derivatives, and for float32."""
    constant, levels = jax.lax.stop_gradient((equations, [*past, new]))
    host, entries = equations.host, constant.entries(step, levels)

    def product(x: jax.Array) -> jax.Array:
        return jax.jvp(lambda u: equations.residual(step, [*past, u]), (new,), (x,))[1]

    def solve(transposed: bool, product: Callable[[jax.Array], jax.Array], b: jax.Array) -> jax.Array:
        inverse = partial(constant.solve, entries, transposed=transposed)
        return refined(host, lambda x: product(x) - b, inverse, inverse(b))

    return jax.lax.custom_linear_solve(product, b, partial(solve, False), partial(solve, True))


def _skipping(advance: Callable[..., PyTree]) -> Callable[..., PyTree]:
    def body(past: Levels, step: Step, *rest: jax.Array) -> tuple[Levels, jax.Array]:
        return jax.lax.cond(
            jnp.isnan(step.end), lambda past, *_: (past, past[-1]), advance, past, step, *rest
        )

    return body
