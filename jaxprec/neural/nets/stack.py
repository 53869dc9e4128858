"""The networks of a march's time levels, in one set of arrays."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress, pairwise

import jax
import numpy as np

from jaxprec.functions import Loader
from jaxprec.functions.nodal import Levels
from jaxprec.mapping import in_groups, rowwise
from jaxprec.neural.nets.model import PRECISION, Model, Scaling
from jaxprec.tracing import fresh_views
from jaxprec.typing import Arrays, Header, Numbers


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Networks(Levels):
    """One network for each time level. Those of a window, or of several, are stored with one trunk.

    In `model` the heads have a leading axis over the levels, and the other weights and the output scaling one
    over the trunks.
    """

    kind = "networks"
    model: Model
    window: np.ndarray  # (levels,) which trunk each level belongs to

    @classmethod
    def stack(cls, windows: Sequence[Model]) -> Networks:  # type: ignore[override]
        """Consecutive windows with the same trunk and output scaling keep one copy of them."""
        trunks = [[*window.trunk, *jax.tree.leaves(window.outputs)] for window in windows]
        is_repeated = [all(map(np.array_equal, before, after)) for before, after in pairwise(trunks)]
        is_new = ~np.array([False, *is_repeated])
        distinct = [(window.level(0).params, window.outputs) for window in compress(windows, is_new)]
        params, outputs = jax.tree.map(lambda *parts: np.stack(parts), *distinct)
        heads = [np.concatenate(parts) for parts in zip(*map(_heads_by_level, windows), strict=True)]
        model = replace(windows[0], params=windows[0].with_head(params, heads), outputs=outputs, levels=1)
        return cls(model, np.repeat(np.cumsum(is_new) - 1, [window.levels for window in windows]))

    @property
    def levels(self) -> int:  # type: ignore[override]
        return len(self.window)

    @property
    def size(self) -> int:
        return self.model.size

    def level(self, k: int | Numbers) -> Model:
        model = self.model
        window = self.window[k] if len(model.outputs.offset) > 1 else 0  # a lone trunk is never copied
        leaves, structure = jax.tree.flatten(model.params)
        chosen = [w[k if in_head else window] for w, in_head in zip(leaves, model.in_head, strict=True)]
        outputs = Scaling(model.outputs.offset[window], model.outputs.factor[window])
        return replace(model, params=jax.tree.unflatten(structure, chosen), outputs=outputs)

    def __call__(self, points: Numbers, shift: Numbers | float = 0.0) -> jax.Array:
        return self.level(-1)(points, shift)

    def at_levels(self, points: Numbers, levels: Numbers, shift: Numbers | float) -> jax.Array:
        inputs = fresh_views(self.model.inputs)
        scaled = inputs.undo(points) + shift / inputs.factor
        return _evaluate(fresh_views(self), scaled, points + shift, levels)

    def at_dofs(self, points: np.ndarray, node: np.ndarray, component: np.ndarray) -> np.ndarray:
        """Each trunk runs once for all its levels."""
        x = self.model.inputs.undo(points).astype(self.model.dtype)
        parts = []
        for levels in np.split(np.arange(len(self.window)), 1 + np.flatnonzero(np.diff(self.window))):
            heads = [w[levels] for w in self.model.head(self.model.params)]
            with jax.default_matmul_precision(PRECISION):
                values = np.asarray(_with_heads(self.level(levels[0]), heads, x))
            parts.append(values[node, :, component].T)
        return np.concatenate(parts)

    def to_arrays(self) -> tuple[Header, Arrays]:
        header, arrays = self.model.to_arrays()
        return header, arrays | {"window": self.window}

    @classmethod
    def from_arrays(cls, header: Header, arrays: Arrays, loader: Loader) -> Networks:
        return cls(Model.from_arrays(header, arrays, loader, stacked=1), arrays["window"])


def _heads_by_level(model: Model) -> list[Numbers]:
    """The weights of a window's heads, with a first axis over its levels."""
    head = model.head(model.params)
    if model.levels == 1:
        return [w[None] for w in head]
    return [np.moveaxis(np.asarray(w), -1, 0) for w in head]


@jax.jit
def _with_heads(model: Model, heads: list[jax.Array], x: jax.Array) -> jax.Array:
    """The values (n, levels, components) of one trunk under many `heads`, at scaled points (n, d)."""

    def at_point(x: jax.Array) -> jax.Array:
        return jax.vmap(lambda head: model.scaled(model.with_head(model.params, head), x))(heads)

    return model.outputs.apply(jax.lax.map(at_point, x, batch_size=1024))


@jax.jit
@rowwise
def _evaluate(networks: Networks, scaled: jax.Array, points: jax.Array, levels: jax.Array) -> jax.Array:
    """`Networks.at_levels` in JAX. Points that need the same level go through its network together."""

    def at_level(k: jax.Array, x: jax.Array, point: jax.Array) -> Numbers:
        model = networks.level(k)
        return model.finished(point, model.bare(model.params, x.astype(model.dtype)))

    rows = [array.repeat(levels.shape[1], axis=0) for array in (scaled, points)]
    with jax.default_matmul_precision(PRECISION):  # here, as a transformation may trace this again later
        values = in_groups(at_level, levels.ravel(), networks.levels, *rows)
    return values.reshape(*levels.shape, values.shape[-1])
