"""`LocalMLPs` as a solution's function: at one time level, and over a march."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.typing import DTypeLike

from jaxprec.functions import FieldFunction, Loader, Stack
from jaxprec.linalg.matrices import is_traced
from jaxprec.neural.nets import ansatz as ansatzes
from jaxprec.neural.nets.ansatz import Ansatz
from jaxprec.neural.nets.boxes import Boxes
from jaxprec.neural.nets.local_mlps import Layers, LocalMLPs, blend, forward, of_box, stacked
from jaxprec.neural.nets.model import PRECISION, Model, Scaling
from jaxprec.tracing import fresh_views
from jaxprec.typing import Arrays, Header, Numbers

POINTS_AT_ONCE = 2**13  # on the host, whose hidden layers stay in the cache


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class LocalModel(Model):
    """A `Model` of `LocalMLPs`. Plain points are sorted into the boxes on the host, in float64."""

    kind = "local MLPs"

    @classmethod
    def around(
        cls, net: LocalMLPs, inputs: Scaling, outputs: Scaling, ansatz: Ansatz | None, levels: int = 1
    ) -> LocalModel:
        """The model of a `net` that has boxes. The last layer of every box is its head."""
        graph, *states = nnx.split(net, nnx.Param, ...)
        params, fixed = states
        last = len(net.layers) - 1
        in_head = tuple(path[1].key == last for path, _ in jax.tree.leaves_with_path(params))
        return cls(graph, params, fixed, inputs, outputs, in_head, levels, ansatz=ansatz)

    @cached_property
    def module(self) -> LocalMLPs:
        """The network, with NumPy's arrays."""
        return nnx.merge(self.graph, *jax.device_get((self.params, self.fixed)), copy=True)

    def __call__(self, points: Numbers, shift: Numbers | float = 0.0) -> jax.Array:
        if is_traced((points, shift, self.params)):
            return super().__call__(points, shift)
        return jnp.asarray(self.on_host(np.asarray(points, float)))

    def in_precision(self, dtype: DTypeLike) -> LocalModel:
        return replace(self, params=jax.tree.map(lambda w: np.asarray(w, dtype), self.params))

    def on_host(self, points: np.ndarray) -> np.ndarray:
        """The values (n, components) at points (n, d)."""
        count = self.module.outputs
        bare = self._bare_on_host(np.tile(points, (count, 1)), np.arange(count).repeat(len(points)))
        with jax.ensure_compile_time_eval():
            return np.asarray(jax.device_get(self).finished(points, bare.reshape(count, -1).T))

    def of_components(self, points: np.ndarray, components: np.ndarray) -> np.ndarray:
        """The value (n,) of one component at each point."""
        offset, factor = self.affine(points, components)
        return offset + factor * self._bare_on_host(points, components)

    def _bare_on_host(self, points: np.ndarray, components: np.ndarray) -> np.ndarray:
        """The network's output (n,) for one component at each point, before the scaling or the ansatz."""
        layers = self.module.layers
        bare = np.zeros(len(points))
        scaled = jax.device_get(self.inputs).undo(points)
        for k, cover in self.module.boxes.covers(scaled, components).items():
            box = of_box(layers, k)
            chunks = np.array_split(cover.z, 1 + len(cover.z) // POINTS_AT_ONCE)
            bare[cover.rows] += cover.shares * np.concatenate([forward(box, z) for z in chunks])
        return bare

    def affine(self, points: np.ndarray, components: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The a and b (n,) for which one component at each point is a + b times the network's output."""
        if self.ansatz is None:
            return np.asarray(self.outputs.offset)[components], np.asarray(self.outputs.factor)[components]
        offsets, factors = ansatzes.affine(self.ansatz, points, len(self.outputs.offset))
        return offsets[np.arange(len(points)), components], factors[np.arange(len(points)), components]

    def rescaled(self, factor: np.ndarray) -> Model:
        old = jax.device_get(self.outputs)
        model = replace(self, outputs=Scaling(old.offset, factor))
        if self.ansatz:
            return model
        ratio = np.divide(old.factor, factor, out=np.ones_like(factor), where=factor > 0)
        by_box = ratio[self.module.boxes.components].astype(self.dtype)
        return model.map_head(lambda w: (np.asarray(w).T * by_box).T, self.levels)

    @classmethod
    def stack(cls, segments: Sequence[Model]) -> FieldFunction:
        return LocalLevels(tuple(model.level(k) for model in segments for k in range(model.levels)))

    def to_arrays(self) -> tuple[Header, Arrays]:
        net = self.module
        arrays = self.scalings | vars(net.boxes)
        for k, (kernel, bias) in enumerate(net.layers):
            arrays |= {f"kernel{k}": kernel, f"bias{k}": bias}
        return self.header | {"settings": net.settings}, arrays

    @classmethod
    def from_arrays(cls, header: Header, arrays: Arrays, loader: Loader, stacked: int = 0) -> LocalModel:
        boxes = Boxes(arrays["centres"], arrays["radii"], arrays["components"])
        count = sum(name.startswith("kernel") for name in arrays)
        layers = [(arrays[f"kernel{k}"], arrays[f"bias{k}"]) for k in range(count)]
        net = LocalMLPs(**header["settings"]).holding(boxes, layers)
        ansatz = ansatzes.of_file(header, loader, arrays["inputs"], net.outputs)
        inputs, outputs = Scaling(*arrays["inputs"]), Scaling(*arrays["outputs"])
        return cls.around(net, inputs, outputs, ansatz, header["levels"])


class LocalLevels(Stack):
    """A `LocalModel` for each time level. One compiled function serves all, however their boxes differ."""

    kind = "local MLP levels"
    segments: tuple[LocalModel, ...]

    def between(self, points: Numbers, step: Numbers, share: Numbers, shift: Numbers) -> Numbers:
        first = self.segments[0]
        if is_traced((points, step, share, shift)):
            model, padded = fresh_views((first, self._padded))
            x = model.inputs.undo(points) + shift / model.inputs.factor
            overlap = max(level.module.overlap for level in self.segments)
            with jax.default_matmul_precision(PRECISION):
                return _evaluate(model, *padded, overlap, x, points + shift, step, share)
        points, step, share = np.asarray(points, float), np.asarray(step), np.asarray(share)
        values = np.zeros((len(points), first.module.outputs))
        for k in np.union1d(step, step + 1):
            rows = np.flatnonzero((step == k) | (step == k - 1))
            weights = np.where(step[rows] == k, 1 - share[rows], share[rows])
            values[rows] += weights[:, None] * self.segments[k].on_host(points[rows])
        return jnp.asarray(values)

    @cached_property
    def _padded(self) -> tuple[Boxes, Layers, Scaling]:
        """Every level's boxes, layers and scaling. Boxes of no component fill them up to one number."""
        count = max(len(model.module.boxes) for model in self.segments)
        levels = []
        for model in self.segments:
            rows = np.arange(count).clip(max=len(model.module.boxes) - 1)
            boxes = model.module.boxes[rows]
            boxes = replace(boxes, components=np.where(rows == np.arange(count), boxes.components, -1))
            levels.append((boxes, of_box(model.module.layers, rows), model.outputs))
        return stacked(levels)


@partial(jax.jit, static_argnums=4)
def _evaluate(
    model: Model, boxes: Boxes, layers: Layers, outputs: Scaling, overlap: int, *rows: jax.Array
) -> jax.Array:
    """`LocalLevels.between` in JAX. The `rows` are the scaled points, the points, their steps and shares."""
    count = boxes.components.shape[1]
    layers = jax.tree.map(lambda w: w.reshape(-1, *w.shape[2:]), layers)

    def at_level(k: jax.Array, x: jax.Array, point: jax.Array) -> Numbers:
        bare = blend(boxes[k], layers, x, outputs.offset.shape[1], overlap, first=k * count)
        return replace(model, outputs=Scaling(outputs.offset[k], outputs.factor[k])).finished(point, bare)

    @jax.checkpoint  # or a gradient would keep each point's copy of the weights
    def at_point(row: tuple[jax.Array, ...]) -> jax.Array:
        x, point, step, share = row
        before, after = jax.vmap(at_level, (0, None, None))(step + jnp.arange(2), x, point)
        return before + share * (after - before)

    return jax.lax.map(at_point, rows, batch_size=16)
