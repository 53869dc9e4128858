"""Functions of space and time, linear in time between the levels of a march."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import compress, pairwise
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxprec.nets import Model, Scaling
from jaxprec.nets.model import PRECISION


def bracket(times: Any, t: Any) -> tuple[Any, Any]:
    """The step that holds each of `t`, and how far into it they lie. NumPy arrays stay on the host."""
    xp = np if isinstance(t, np.ndarray) else jnp
    times = xp.asarray(times)
    step = xp.clip(xp.searchsorted(times, t, side="right") - 1, 0, len(times) - 2)
    return step, (t - times[step]) / (times[step + 1] - times[step])


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Trajectory:
    """One network for each time level. Those of a window, or of several, are stored with one trunk.

    In `stack` the heads have a leading axis over the levels, and the other weights and the output scaling one
    over the trunks.
    """

    stack: Model
    window: np.ndarray  # (levels,) which trunk each level belongs to

    @classmethod
    def of(cls, windows: Sequence[Model]) -> Trajectory:
        heads = [
            [np.moveaxis(w, -1, 0) if m.levels > 1 else w[None] for w in m.head(m.params)] for m in windows
        ]
        shared = [[*m.trunk, *jax.tree.leaves(m.outputs)] for m in windows]
        is_new = [True, *(not all(map(np.array_equal, *pair)) for pair in pairwise(shared))]
        firsts = [(m.level(0).params, m.outputs) for m in compress(windows, is_new)]
        params, outputs = jax.tree.map(lambda *parts: np.stack(parts), *firsts)
        params = windows[0].with_head(params, list(map(np.concatenate, zip(*heads, strict=True))))
        stack = replace(windows[0], params=params, outputs=outputs, levels=1)
        return cls(stack, np.repeat(np.cumsum(is_new) - 1, [m.levels for m in windows]))

    @property
    def size(self) -> int:
        return self.stack.size

    def level(self, k: Any) -> Model:
        stack = self.stack
        window = self.window[k] if len(stack.outputs.offset) > 1 else 0  # a lone trunk is evaluated once
        leaves, structure = jax.tree.flatten(stack.params)
        chosen = [w[k if in_head else window] for w, in_head in zip(leaves, stack.in_head, strict=True)]
        outputs = Scaling(stack.outputs.offset[window], stack.outputs.factor[window])
        return replace(stack, params=jax.tree.unflatten(structure, chosen), outputs=outputs)

    def by_trunk(self, points: np.ndarray) -> Iterator[np.ndarray]:
        """The values (levels, n, components) of the levels of each trunk, which runs once for them all."""
        x = self.stack.inputs.undo(points).astype(self.stack.dtype)
        for own in np.split(np.arange(len(self.window)), 1 + np.flatnonzero(np.diff(self.window))):
            heads = [w[own] for w in self.stack.head(self.stack.params)]
            with jax.default_matmul_precision(PRECISION):
                values = np.asarray(_with_heads(self.level(own[0]), heads, x))
            yield np.swapaxes(values, 0, 1)

    def __call__(self, points: Any, step: Any, share: Any, shift: Any) -> jax.Array:
        """The values (n, components) at `points`, each a `share` of the way through its `step`."""
        with jax.default_matmul_precision(PRECISION):
            inputs = self.stack.inputs
            return _evaluate(self, inputs.undo(points) + shift / inputs.factor, step, share)


@jax.jit
def _with_heads(model: Model, heads: list[jax.Array], x: jax.Array) -> jax.Array:
    def at_point(x: jax.Array) -> jax.Array:
        return jax.vmap(lambda head: model.raw(model.with_head(model.params, head), x))(heads)

    return model.outputs.apply(jax.lax.map(at_point, x, batch_size=1024))


@jax.jit
def _evaluate(trajectory: Trajectory, x: jax.Array, step: jax.Array, share: jax.Array) -> jax.Array:
    def at_level(k: jax.Array, x: jax.Array) -> jax.Array:
        model = trajectory.level(k)
        return model.outputs.apply(model.raw(model.params, x.astype(model.dtype)))

    @jax.checkpoint  # or a gradient would keep each point's copy of the weights
    def at_point(point: tuple[jax.Array, ...]) -> jax.Array:
        x, step, share = point
        before, after = jax.vmap(at_level, (0, None))(step + jnp.arange(2), x)
        return before + share * (after - before)

    return jax.lax.map(at_point, (x, step, share), batch_size=16)
