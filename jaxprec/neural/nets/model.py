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
from jaxprec.neural.nets import ansatz as ansatzes
from jaxprec.neural.nets.ansatz import Ansatz
from jaxprec.neural.nets.heads import last_layers, last_read
from jaxprec.neural.nets.separable import Separable
from jaxprec.neural.nets.variables import built_in, by_name, name_of, settings
from jaxprec.tracing import depends_on_input, unshared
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

    @property
    def divisor(self) -> np.ndarray:
        """The factor, with 1 in place of the 0 of a field that vanishes."""
        return self.factor + (self.factor == 0)

    def apply(self, x: X) -> X:
        return cast(X, x * self.factor + self.offset)

    def undo(self, x: X) -> X:
        """A NumPy `x` stays in float64, so a small domain far from the origin keeps its digits."""
        return cast(X, (x - self.offset) / self.factor)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Model(FieldFunction):
    """An NNX module as a pytree. Only `params` is trained; `fixed` holds the module's other variables.

    It stands for `levels` networks that share all but each branch's last layer, their head (Algorithm 3). If
    there are several, the heads' weights are stacked along a last axis.

    An `ansatz` takes the network's output unscaled. `outputs` then only sets the scale of the loss.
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
    ansatz: Ansatz | None = field(default=None, metadata={"static": True})

    @classmethod
    def of(cls, net: nnx.Module, inputs: Scaling, outputs: Scaling, dtype: DTypeLike) -> Model:
        """Take a copy of `net`'s variables in `dtype`, and check its shapes."""

        def converted(x: Numbers) -> Numbers:
            return np.asarray(x).astype(dtype) if jnp.issubdtype(jnp.result_type(x), jnp.floating) else x

        graph, *states = nnx.split(net, nnx.Param, ...)
        params, fixed = states
        if not jax.tree.leaves(params):
            raise InputError("The network has no nnx.Param to train. One from nnx.bridge needs lazy_init.")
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
        if wanted == (1,):
            return model.with_one_head()
        return replace(model, in_head=last_layers(model._at_origin, model.params, *wanted))

    def with_one_head(self) -> Model:
        """With the layer that is read last as its head, as for one output and in files that name none."""
        return replace(self, in_head=last_read(self._at_origin, self.params))

    def _at_origin(self, params: nnx.State) -> jax.Array:
        return self.bare(params, jnp.zeros(self.inputs.offset.shape, self.dtype))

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

    def bare(self, params: nnx.State, x: Numbers) -> jax.Array:
        """The network's output at one scaled point."""
        return jnp.atleast_1d(self.merged(params)(x))

    def finished(self, points: Numbers, bare: Numbers) -> Numbers:
        """The solution (..., components) at points (..., d) where the network gives `bare`."""
        return (
            self.outputs.apply(bare) if self.ansatz is None else ansatzes.applied(self.ansatz, points, bare)
        )

    def raw(self, params: nnx.State, x: Numbers) -> jax.Array:
        """The scaled solution at one scaled point."""
        bare = self.bare(params, x)
        if self.ansatz is None:
            return bare
        return jnp.asarray(self.outputs.undo(self.finished(self.inputs.apply(x), bare)), bare.dtype)

    def raws(self, params: nnx.State, x: jax.Array) -> jax.Array:
        """Every level's scaled solution at one scaled point, (levels, components). The trunk runs once."""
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
        head = self.head(self.level(0).params)
        if self.split or self.ansatz or len(head) > 2 or any(w.shape[-1:] != ratio.shape for w in head):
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
            return _evaluate(unshared(self), own.undo(points) + shift / own.factor, rest, points + shift)

    @classmethod
    def stack(cls, segments: Sequence[Model]) -> FieldFunction:
        return cls.kinds["networks"].stack(segments)

    def to_arrays(self) -> tuple[Header, Arrays]:
        arrays = self.scalings | by_name((self.params, self.fixed))
        header = self.header | {"mlp": settings(self.merged(self.params)), "head": self.in_head}
        return header, {name: np.asarray(array) for name, array in arrays.items()}

    @property
    def scalings(self) -> Arrays:
        """As a file holds them."""
        scalings = {"inputs": self.inputs, "outputs": self.outputs}
        return {name: np.array([scaling.offset, scaling.factor]) for name, scaling in scalings.items()}

    @property
    def header(self) -> Header:
        """What a file says of any model."""
        outputs = self.outputs.offset.shape[-1]
        marks = self.ansatz and ansatzes.marks(self.ansatz, self.scalings["inputs"], outputs)
        return {"levels": self.levels, "ansatz": marks}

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
            model = cls.of(net, inputs, one, np.float32)
            is_named = len(header.get("head", ())) == len(model.in_head)
            model = replace(model, in_head=tuple(header["head"])) if is_named else model.with_one_head()
            loader.cache[key] = model.repeated(levels)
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
        ansatz = ansatzes.of_file(header, loader, arrays["inputs"], outputs.offset.shape[-1])
        return replace(model, params=params, fixed=fixed, inputs=inputs, outputs=outputs, ansatz=ansatz)


@jax.jit
def _evaluate(model: Model, scaled: jax.Array, rest: jax.Array | None, points: jax.Array) -> Numbers:
    def bare(x: jax.Array) -> jax.Array:
        if rest is None:
            return model.bare(model.params, x)
        if model.split != len(x):
            return model.bare(model.params, jnp.append(x, rest.astype(x.dtype)))
        net = model.merged(model.params)
        return net.combine(net.first(x), net.second(rest.astype(x.dtype)))

    return model.finished(points, over_points(bare, scaled.astype(model.dtype)))
