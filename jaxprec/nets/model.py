"""A network together with the scaling that keeps its inputs and outputs near unit size."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.typing import DTypeLike

from jaxprec.errors import InputError
from jaxprec.functions import FieldFunction, Loader
from jaxprec.mapping import over_points
from jaxprec.nets.separable import Separable
from jaxprec.nets.variables import built_in, by_name, name_of, settings
from jaxprec.tracing import depends_on_input, last_used
from jaxprec.typing import Arrays, Header, Numbers, PyTree

X = TypeVar("X", bound=Numbers)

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

    def apply(self, x: X) -> X:
        return cast(X, x * self.factor + self.offset)

    def undo(self, x: X) -> X:
        """A NumPy `x` stays in float64, so a small domain far from the origin keeps its digits."""
        return cast(X, (x - self.offset) / self.factor)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Model(FieldFunction):
    """An NNX module as a pytree. Only `params` is trained; `fixed` holds the module's other variables.

    It stands for `levels` networks that share all but the last layer, their head (Algorithm 3). If there are
    several, the heads' weights are stacked along a last axis.
    """

    kind = "network"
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

        def converted(x: Numbers) -> Numbers:
            return np.asarray(x).astype(dtype) if jnp.issubdtype(jnp.result_type(x), jnp.floating) else x

        graph, *states = nnx.split(net, nnx.Param, ...)
        params, fixed = states
        if not jax.tree.leaves(params):
            raise InputError("The network has no nnx.Param to train.")
        split = net.first.inputs if isinstance(net, Separable) else 0
        model = cls(
            graph,
            jax.tree.map(converted, params),
            jax.tree.map(converted, fixed),
            inputs,
            outputs,
            split=split,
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

    def merged(self, params: nnx.State) -> PyTree:
        return nnx.merge(self.graph, params, self.fixed, copy=True)

    def raw(self, params: nnx.State, x: Numbers) -> jax.Array:
        """The bare network at one scaled point."""
        return jnp.atleast_1d(self.merged(params)(x))

    def raws(self, params: nnx.State, x: jax.Array) -> jax.Array:
        """Every level's bare network at one scaled point, (levels, components). The trunk runs once."""
        if self.levels == 1:
            return self.raw(params, x)[None]
        return jax.vmap(lambda head: self.raw(self.with_head(params, head), x), -1)(self.head(params))

    def head(self, params: nnx.State) -> list[Numbers]:
        return [leaf for leaf, chosen in zip(jax.tree.leaves(params), self.in_head, strict=True) if chosen]

    @property
    def trunk(self) -> list[Numbers]:
        return [w for w, chosen in zip(jax.tree.leaves(self.params), self.in_head, strict=True) if not chosen]

    def with_head(self, params: nnx.State, head: list[Numbers]) -> nnx.State:
        (leaves, structure), new = jax.tree.flatten(params), iter(head)
        chosen = [next(new) if own else leaf for leaf, own in zip(leaves, self.in_head, strict=True)]
        return jax.tree.unflatten(structure, chosen)

    def level(self, k: int) -> Model:
        """The network of one level."""
        return self if self.levels == 1 else self.map_head(lambda w: np.asarray(w)[..., k], 1)

    def repeated(self, levels: int) -> Model:
        """`levels` copies of the last level's network."""
        last = self.level(-1)
        return last if levels == 1 else last.map_head(lambda w: np.stack([w] * levels, -1), levels)

    def rescaled(self, factor: np.ndarray) -> Model:
        """With other output factors. A last layer with a column for each output shrinks to match."""
        old = jax.device_get(self.outputs)
        model = replace(self, outputs=Scaling(old.offset, factor))
        ratio = np.divide(old.factor, factor, out=np.ones_like(factor), where=factor > 0).astype(self.dtype)
        if self.split or any(w.shape[-1:] != ratio.shape for w in self.head(self.level(0).params)):
            return model
        return model.map_head(
            lambda w: np.asarray(w) * (ratio if self.levels == 1 else ratio[:, None]), self.levels
        )

    def is_affine_in_head(self) -> bool:
        if self.split:  # it is, but a head that wide costs more to fit than to train
            return False
        one, x = self.level(0), np.zeros(len(self.inputs.offset), self.dtype)
        derivatives = jax.jacfwd(lambda head: one.raw(one.with_head(one.params, head), x))
        return not depends_on_input(derivatives, one.head(one.params))

    def map_head(self, change: Callable[[Numbers], Numbers], levels: int) -> Model:
        head = list(map(change, self.head(self.params)))
        return replace(self, params=self.with_head(self.params, head), levels=levels)

    def __call__(self, points: Numbers, shift: Numbers | float = 0.0) -> jax.Array:
        return self.at_parameters(points, np.zeros(0), shift)

    def at_parameters(self, points: Numbers, parameters: Numbers, shift: Numbers | float) -> jax.Array:
        dim = len(self.inputs.offset) - len(parameters)
        own, others = (
            Scaling(self.inputs.offset[part], self.inputs.factor[part]) for part in np.s_[:dim, dim:]
        )
        rest = others.undo(parameters) if len(parameters) else None
        with jax.default_matmul_precision(PRECISION):
            return _evaluate(self, own.undo(points) + shift / own.factor, rest)

    @classmethod
    def stack(cls, segments: Sequence[Model]) -> FieldFunction:
        return cls.kinds["networks"].stack(segments)

    def to_arrays(self) -> tuple[Header, Arrays]:
        scalings = {"inputs": self.inputs, "outputs": self.outputs}
        arrays = {name: [s.offset, s.factor] for name, s in scalings.items()} | by_name(
            (self.params, self.fixed)
        )
        header = {"mlp": settings(self.merged(self.params)), "levels": self.levels}
        return header, {name: np.asarray(array) for name, array in arrays.items()}

    @classmethod
    def from_arrays(cls, header: Header, arrays: Arrays, loader: Loader, stacked: int = 0) -> Model:
        """The weights and the output scaling have `stacked` more axes in front."""
        if loader.net is None and header["mlp"] is None:
            raise InputError(
                f"{loader.path} holds the weights of your own network. Load it with net=<that module>."
            )
        inputs, outputs, levels = (
            Scaling(*arrays["inputs"]),
            Scaling(*arrays["outputs"]),
            header.get("levels", 1),
        )
        if (key := f"{header['mlp']} {levels}") not in loader.cache:
            net = built_in(header["mlp"]) if loader.net is None else loader.net
            one = jax.tree.map(lambda x: x[(0,) * stacked], outputs)
            loader.cache[key] = cls.of(net, inputs, one, np.float32).repeated(levels)
        model = loader.cache[key]
        trained = by_name(model.params)
        given = {name: x.shape for name, x in by_name((model.params, model.fixed)).items()}
        stored = {n: x.shape[stacked * (n in trained) :] for n, x in arrays.items() if n.startswith("net/")}
        if differing := sorted(name for name in given | stored if given.get(name) != stored.get(name)):
            name = differing[0]
            raise InputError(
                f"The network is not the one in {loader.path}: {name} has shape {given.get(name)} in it, and "
                f"{stored.get(name)} in the file."
            )
        params, fixed = jax.tree.map_with_path(
            lambda p, x: arrays.get(name_of(p), x), (model.params, model.fixed)
        )
        return replace(model, params=params, fixed=fixed, inputs=inputs, outputs=outputs)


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
