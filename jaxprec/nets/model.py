"""A network together with the scaling that keeps its inputs and outputs near unit size."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.typing import DTypeLike

from jaxprec.errors import InputError
from jaxprec.mapping import over_points
from jaxprec.nets.separable import Separable
from jaxprec.tracing import depends_on_input, last_used

PRECISION = "highest"  # of matrix products: TF32, a GPU's default, has three digits


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Scaling:
    """The affine map `offset + factor * x`, column by column, held in float64."""

    offset: np.ndarray
    factor: np.ndarray

    @classmethod
    def onto(cls, points: np.ndarray) -> Scaling:
        """From [-1, 1] to the bounding box of `points`."""
        low, high = points.min(axis=0), points.max(axis=0)
        return cls((high + low) / 2, np.where(high > low, (high - low) / 2, 1.0))

    def apply(self, x: Any) -> Any:
        return x * self.factor + self.offset

    def undo(self, x: Any) -> Any:
        """A NumPy `x` stays in float64, so a small domain far from the origin keeps its digits."""
        return (x - self.offset) / self.factor


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Model:
    """An NNX module as a pytree. Only `params` is trained; `fixed` holds the module's other variables.

    It stands for `levels` networks that share all but the last layer, their head (Algorithm 3). If there are
    several, the heads' weights are stacked along a last axis.
    """

    graph: nnx.GraphDef = field(metadata={"static": True})
    params: nnx.State
    fixed: nnx.State
    inputs: Scaling
    outputs: Scaling
    in_head: tuple[bool, ...] = field(default=(), metadata={"static": True})  # for each leaf of `params`
    levels: int = field(default=1, metadata={"static": True})
    split: int = field(default=0, metadata={"static": True})  # the inputs of a Separable's first network

    @classmethod
    def of(cls, net: nnx.Module, inputs: Scaling, outputs: Scaling, dtype: DTypeLike) -> Model:
        """Take a copy of `net`'s variables in `dtype`, and check its shapes."""

        def cast(x: Any) -> Any:
            return np.asarray(x).astype(dtype) if jnp.issubdtype(jnp.result_type(x), jnp.floating) else x

        graph, *states = nnx.split(net, nnx.Param, ...)
        params, fixed = states
        if not jax.tree.leaves(params):
            raise InputError("The network has no nnx.Param to train.")
        split = net.first.inputs if isinstance(net, Separable) else 0
        model = cls(
            graph, jax.tree.map(cast, params), jax.tree.map(cast, fixed), inputs, outputs, split=split
        )
        point, wanted = inputs.offset.shape, outputs.offset.shape
        needs = f"The network must map one point of shape {point} to {wanted}, a value for each component"
        try:
            got = jax.eval_shape(
                lambda x: model.raw(model.params, x), jax.ShapeDtypeStruct(point, dtype)
            ).shape
        except (TypeError, ValueError) as error:
            raise InputError(f"{needs}, but it failed on such a point: {error}") from error
        if got != wanted:
            raise InputError(f"{needs}, but it returned shape {got}.")
        paths = [
            [key for key in path if isinstance(key, jax.tree_util.DictKey)]
            for path, _ in jax.tree.leaves_with_path(model.params)
        ]
        last = paths[last_used(lambda params: model.raw(params, jnp.zeros(point, dtype)), model.params)]
        return replace(model, in_head=tuple(path[:-1] == last[:-1] for path in paths))

    @property
    def net(self) -> nnx.Module:
        return nnx.merge(self.graph, jax.tree.map(jnp.asarray, self.params), self.fixed, copy=True)

    @property
    def size(self) -> int:
        """The number of trained weights."""
        return sum(weight.size for weight in jax.tree.leaves(self.params))

    @property
    def dtype(self) -> np.dtype:
        return jax.dtypes.canonicalize_dtype(jax.tree.leaves(self.params)[0].dtype)

    def merged(self, params: nnx.State) -> Any:
        return nnx.merge(self.graph, params, self.fixed, copy=True)

    def raw(self, params: nnx.State, x: Any) -> jax.Array:
        """The bare network at one scaled point."""
        return jnp.atleast_1d(self.merged(params)(x))

    def raws(self, params: nnx.State, x: jax.Array) -> jax.Array:
        """Every level's bare network at one scaled point, (levels, components). The trunk runs once."""
        if self.levels == 1:
            return self.raw(params, x)[None]
        return jax.vmap(lambda head: self.raw(self.with_head(params, head), x), -1)(self.head(params))

    def head(self, params: nnx.State) -> list[Any]:
        return [leaf for leaf, chosen in zip(jax.tree.leaves(params), self.in_head, strict=True) if chosen]

    @property
    def trunk(self) -> list[Any]:
        return [w for w, chosen in zip(jax.tree.leaves(self.params), self.in_head, strict=True) if not chosen]

    def with_head(self, params: nnx.State, head: list[Any]) -> nnx.State:
        (leaves, structure), new = jax.tree.flatten(params), iter(head)
        chosen = [next(new) if own else leaf for leaf, own in zip(leaves, self.in_head, strict=True)]
        return jax.tree.unflatten(structure, chosen)

    def level(self, k: int) -> Model:
        """The network of one level."""
        return self if self.levels == 1 else self._map_head(lambda w: np.asarray(w)[..., k], 1)

    def repeated(self, levels: int) -> Model:
        """`levels` copies of the last level's network."""
        last = self.level(-1)
        return last if levels == 1 else last._map_head(lambda w: np.stack([w] * levels, -1), levels)

    def rescaled(self, factor: np.ndarray) -> Model:
        """With larger output factors. A last layer with a column for each output shrinks to match."""
        old = jax.device_get(self.outputs)
        model = replace(self, outputs=Scaling(old.offset, factor))
        ratio = np.divide(old.factor, factor, out=np.ones_like(factor), where=factor > 0).astype(self.dtype)
        if self.split or any(w.shape[-1:] != ratio.shape for w in self.head(self.level(0).params)):
            return model
        return model._map_head(
            lambda w: np.asarray(w) * (ratio if self.levels == 1 else ratio[:, None]), self.levels
        )

    def is_affine_in_head(self) -> bool:
        if self.split:  # it is, but a head that wide costs more to fit than to train
            return False
        one, x = self.level(0), np.zeros(len(self.inputs.offset), self.dtype)
        slopes = jax.jacfwd(lambda head: one.raw(one.with_head(one.params, head), x))
        return not depends_on_input(slopes, one.head(one.params))

    def _map_head(self, change: Callable[[Any], Any], levels: int) -> Model:
        head = list(map(change, self.head(self.params)))
        return replace(self, params=self.with_head(self.params, head), levels=levels)

    def __call__(self, points: Any, shift: Any = 0, rest: Any = ()) -> jax.Array:
        """Points (n, d) to one level's values (n, components), both in the problem's own units.

        A `shift` of the points is added after scaling, where it costs no digits. `rest` holds further
        coordinates, which are the same for all points.
        """
        dim = len(self.inputs.offset) - len(rest)
        own, others = (
            Scaling(self.inputs.offset[part], self.inputs.factor[part]) for part in np.s_[:dim, dim:]
        )
        with jax.default_matmul_precision(PRECISION):
            return _evaluate(
                self, own.undo(points) + shift / own.factor, others.undo(rest) if len(rest) else None
            )


@jax.jit
def _evaluate(model: Model, points: jax.Array, rest: jax.Array | None) -> jax.Array:
    def raw(x: jax.Array) -> jax.Array:
        if rest is None:
            return model.raw(model.params, x)
        if model.split != len(x):
            return model.raw(model.params, jnp.append(x, rest.astype(x.dtype)))
        net = model.merged(model.params)
        return net.combine(net.first(x), net.second(rest.astype(x.dtype)))

    return model.outputs.apply(over_points(raw, points.astype(model.dtype)))
