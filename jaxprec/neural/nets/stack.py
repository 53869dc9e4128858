"""The networks of a march's time levels, in one set of arrays."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import compress, pairwise

import jax
import jax.numpy as jnp
import numpy as np

from jaxprec.functions import FieldFunction, Loader
from jaxprec.neural.nets.model import PRECISION, Model, Scaling
from jaxprec.tracing import unshared
from jaxprec.typing import Arrays, Header, Numbers


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Networks(FieldFunction):
    """One network for each time level. Those of a window, or of several, are stored with one trunk.

    In `model` the heads have a leading axis over the levels, and the other weights and the output scaling one
    over the trunks.
    """

    kind = "networks"
    model: Model
    window: np.ndarray  # (levels,) which trunk each level belongs to

    @classmethod
    def stack(cls, windows: Sequence[Model]) -> Networks:  # type: ignore[override]
        heads = [
            [np.moveaxis(np.asarray(w), -1, 0) if m.levels > 1 else w[None] for w in m.head(m.params)]
            for m in windows
        ]
        shared = [[*m.trunk, *jax.tree.leaves(m.outputs)] for m in windows]
        is_new = [True, *(not all(map(np.array_equal, *pair)) for pair in pairwise(shared))]
        firsts = [(m.level(0).params, m.outputs) for m in compress(windows, is_new)]
        params, outputs = jax.tree.map(lambda *parts: np.stack(parts), *firsts)
        params = windows[0].with_head(params, list(map(np.concatenate, zip(*heads, strict=True))))
        model = replace(windows[0], params=params, outputs=outputs, levels=1)
        return cls(model, np.repeat(np.cumsum(is_new) - 1, [m.levels for m in windows]))

    @property
    def levels(self) -> int:  # type: ignore[override]
        return len(self.window)

    @property
    def size(self) -> int:
        return self.model.size

    def level(self, k: int | Numbers) -> Model:
        model = self.model
        window = self.window[k] if len(model.outputs.offset) > 1 else 0  # a lone trunk is evaluated once
        leaves, structure = jax.tree.flatten(model.params)
        chosen = [w[k if in_head else window] for w, in_head in zip(leaves, model.in_head, strict=True)]
        outputs = Scaling(model.outputs.offset[window], model.outputs.factor[window])
        return replace(model, params=jax.tree.unflatten(structure, chosen), outputs=outputs)

    def __call__(self, points: Numbers, shift: Numbers | float = 0.0) -> jax.Array:
        return self.level(-1)(points, shift)

    def between(self, points: Numbers, step: Numbers, share: Numbers, shift: Numbers) -> jax.Array:
        with jax.default_matmul_precision(PRECISION):
            inputs = unshared(self.model.inputs)
            return _evaluate(
                unshared(self), inputs.undo(points) + shift / inputs.factor, points + shift, step, share
            )

    def at_dofs(self, points: np.ndarray, node: np.ndarray, component: np.ndarray) -> np.ndarray:
        """Each trunk runs once for all its levels."""
        x, parts = self.model.inputs.undo(points).astype(self.model.dtype), []
        for levels in np.split(np.arange(len(self.window)), 1 + np.flatnonzero(np.diff(self.window))):
            heads = [w[levels] for w in self.model.head(self.model.params)]
            with jax.default_matmul_precision(PRECISION):
                parts.append(np.asarray(_with_heads(self.level(levels[0]), heads, x))[node, :, component].T)
        return np.concatenate(parts)

    def to_arrays(self) -> tuple[Header, Arrays]:
        header, arrays = self.model.to_arrays()
        return header, arrays | {"window": self.window}

    @classmethod
    def from_arrays(cls, header: Header, arrays: Arrays, loader: Loader) -> Networks:
        return cls(Model.from_arrays(header, arrays, loader, stacked=1), arrays["window"])


@jax.jit
def _with_heads(model: Model, heads: list[jax.Array], x: jax.Array) -> jax.Array:
    def at_point(x: jax.Array) -> jax.Array:
        return jax.vmap(lambda head: model.raw(model.with_head(model.params, head), x))(heads)

    return model.outputs.apply(jax.lax.map(at_point, x, batch_size=1024))


@jax.jit
def _evaluate(
    networks: Networks, scaled: jax.Array, points: jax.Array, step: jax.Array, share: jax.Array
) -> jax.Array:
    def at_level(k: jax.Array, x: jax.Array, point: jax.Array) -> Numbers:
        model = networks.level(k)
        return model.finished(point, model.bare(model.params, x.astype(model.dtype)))

    return between_levels(at_level, scaled, points, step, share)


def between_levels(
    at_level: Callable[[jax.Array, jax.Array, jax.Array], Numbers], *rows: jax.Array
) -> jax.Array:
    """`at_level(k, scaled, point)`, linear in time. `rows`: the scaled points, points, steps and shares."""

    @jax.checkpoint  # or a gradient would keep each point's copy of the weights
    def at_point(row: tuple[jax.Array, ...]) -> jax.Array:
        x, point, step, share = row
        before, after = jax.vmap(at_level, (0, None, None))(step + jnp.arange(2), x, point)
        return before + share * (after - before)

    return jax.lax.map(at_point, rows, batch_size=16)
