"""A network together with the scaling that keeps its inputs and outputs near unit size."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.typing import DTypeLike

from jaxprec.errors import InputError
from jaxprec.functions import FieldFunction, Loader
from jaxprec.mapping import over_points, rowwise
from jaxprec.neural.nets import ansatz as ansatzes
from jaxprec.neural.nets.ansatz import Ansatz
from jaxprec.neural.nets.heads import last_layers, last_read
from jaxprec.neural.nets.separable import Separable
from jaxprec.neural.nets.variables import built_in, by_name, name_of, settings
from jaxprec.tracing import by_shapes, depends_on_input, fresh_views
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
        params, fixed = jax.tree.map(converted, (params, fixed))
        model = cls(graph, params, fixed, inputs, outputs, split=split)
        return replace(model, in_head=model._checked_head())

    @by_shapes
    def _checked_head(self) -> tuple[bool, ...]:
        """Which leaves of `params` are in the head, of a network whose shapes are right."""
        self._check_shapes()
        components = len(self.outputs.offset)
        if components == 1:
            return self.with_one_head().in_head
        return last_layers(self._at_origin, self.params, components)

    def _check_shapes(self) -> None:
        point = jax.ShapeDtypeStruct(self.inputs.offset.shape, self.dtype)
        wanted = self.outputs.offset.shape
        needs = (
            f"The network must map one point of shape {point.shape} to {wanted}, a value for each component"
        )
        try:
            got = jax.eval_shape(lambda x: self.scaled(self.params, x), point).shape
        except (TypeError, ValueError) as error:
            raise InputError(f"{needs}, but it failed on such a point: {error}") from error
        if got != wanted:
            raise InputError(f"{needs}, but it returned shape {got}.")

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
        """The module with these weights."""
        return nnx.merge(self.graph, params, self.fixed, copy=True)

    def bare(self, params: nnx.State, x: Numbers) -> jax.Array:
        """The network's output at one scaled point."""
        return jnp.atleast_1d(self.merged(params)(x))

    def finished(self, points: Numbers, bare: Numbers) -> Numbers:
        """The solution (..., components) at points (..., d) where the network gives `bare`."""
        if self.ansatz is None:
            return self.outputs.apply(bare)
        return ansatzes.applied(self.ansatz, points, bare)

    def scaled(self, params: nnx.State, x: Numbers) -> jax.Array:
        """The scaled solution at one scaled point."""
        bare = self.bare(params, x)
        if self.ansatz is None:
            return bare
        return jnp.asarray(self.outputs.undo(self.finished(self.inputs.apply(x), bare)), bare.dtype)

    def scaled_levels(self, params: nnx.State, x: jax.Array) -> jax.Array:
        """Every level's scaled solution at one scaled point, (levels, components). The trunk runs once."""
        if self.levels == 1:
            return self.scaled(params, x)[None]
        return jax.vmap(lambda head: self.scaled(self.with_head(params, head), x), -1)(self.head(params))

    def head(self, params: nnx.State) -> list[Numbers]:
        """The leaves of `params` that each level has for itself."""
        return [w for w, in_head in zip(jax.tree.leaves(params), self.in_head, strict=True) if in_head]

    @property
    def trunk(self) -> list[Numbers]:
        """The weights that the levels share."""
        leaves = jax.tree.leaves(self.params)
        return [w for w, in_head in zip(leaves, self.in_head, strict=True) if not in_head]

    def with_head(self, params: nnx.State, head: Sequence[Numbers]) -> nnx.State:
        """`params` with other leaves in its head."""
        leaves, structure = jax.tree.flatten(params)
        replacements = iter(head)
        leaves = [
            next(replacements) if in_head else w for w, in_head in zip(leaves, self.in_head, strict=True)
        ]
        return jax.tree.unflatten(structure, leaves)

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
        by_column = ratio if self.levels == 1 else ratio[:, None]
        return model.map_head(lambda w: np.asarray(w) * by_column, self.levels)

    @by_shapes
    def is_affine_in_head(self) -> bool:
        """Whether a linear least-squares solve can fit the head."""
        if self.split:  # a Separable is affine in it, but a head that wide costs more to fit than to train
            return False
        first = self.level(0)
        x = np.zeros(len(self.inputs.offset), self.dtype)
        derivatives = jax.jacfwd(lambda head: first.scaled(first.with_head(first.params, head), x))
        return not depends_on_input(derivatives, first.head(first.params))

    def map_head(self, change: Callable[[Numbers], Numbers], levels: int) -> Model:
        """With a `change` to each leaf of the head, after which the model holds so many `levels`."""
        head = list(map(change, self.head(self.params)))
        return replace(self, params=self.with_head(self.params, head), levels=levels)

    def __call__(self, points: Numbers, shift: Numbers | float = 0.0) -> jax.Array:
        return self.at_parameters(points, np.zeros(0), shift)

    def at_parameters(self, points: Numbers, parameters: Numbers, shift: Numbers | float) -> jax.Array:
        dim = len(self.inputs.offset) - len(parameters)
        of_points = Scaling(self.inputs.offset[:dim], self.inputs.factor[:dim])
        of_parameters = Scaling(self.inputs.offset[dim:], self.inputs.factor[dim:])
        scaled_parameters = of_parameters.undo(parameters) if len(parameters) else None
        scaled = of_points.undo(points) + shift / of_points.factor
        return _evaluate((fresh_views(self), scaled_parameters), scaled, points + shift)

    @classmethod
    def stack(cls, segments: Sequence[Model]) -> FieldFunction:
        return cls.kinds["networks"].stack(segments)

    def to_arrays(self) -> tuple[Header, Arrays]:
        arrays = self.scalings | by_name((self.params, self.fixed))
        header = self.header | {"mlp": settings(self.merged(self.params)), "head": self.in_head}
        return header, {name: np.asarray(array) for name, array in arrays.items()}

    @property
    def scalings(self) -> Arrays:
        """The input and the output scaling, as a file holds them."""
        scalings = {"inputs": self.inputs, "outputs": self.outputs}
        return {name: np.array([scaling.offset, scaling.factor]) for name, scaling in scalings.items()}

    @property
    def header(self) -> Header:
        """What a file says of any model."""
        outputs = self.outputs.offset.shape[-1]
        fingerprint = self.ansatz and ansatzes.fingerprint(self.ansatz, self.scalings["inputs"], outputs)
        return {"levels": self.levels, "ansatz": fingerprint}

    @classmethod
    def from_arrays(cls, header: Header, arrays: Arrays, loader: Loader, stacked: int = 0) -> Model:
        """In `arrays`, the weights and the output scaling have `stacked` more axes in front."""
        if loader.net is None and header["mlp"] is None:
            raise InputError(
                f"{loader.path} holds the weights of your own network. Load it with net=<that module>."
            )
        inputs = Scaling(*arrays["inputs"])
        outputs = Scaling(*arrays["outputs"])
        levels = header.get("levels", 1)
        key = f"{header['mlp']} {levels}"
        if key not in loader.cache:
            net = built_in(header["mlp"]) if loader.net is None else loader.net
            first_outputs = jax.tree.map(lambda x: x[(0,) * stacked], outputs)
            model = cls.of(net, inputs, first_outputs, np.float32)
            names_head = len(header.get("head", ())) == len(model.in_head)
            model = replace(model, in_head=tuple(header["head"])) if names_head else model.with_one_head()
            loader.cache[key] = model.repeated(levels)
        model = loader.cache[key]
        _require_same_shapes(model, arrays, stacked, loader.path)
        params, fixed = jax.tree.map_with_path(
            lambda path, x: arrays.get(name_of(path), x), (model.params, model.fixed)
        )
        ansatz = ansatzes.of_file(header, loader, arrays["inputs"], outputs.offset.shape[-1])
        return replace(model, params=params, fixed=fixed, inputs=inputs, outputs=outputs, ansatz=ansatz)


def _require_same_shapes(model: Model, arrays: Arrays, stacked: int, path: Path) -> None:
    """Refuse a network whose variables are not a file's, where the weights have `stacked` more axes."""
    trained = by_name(model.params)
    given = {name: x.shape for name, x in by_name((model.params, model.fixed)).items()}
    stored = {
        name: x.shape[stacked:] if name in trained else x.shape
        for name, x in arrays.items()
        if name.startswith("net/")
    }
    for name in sorted(given | stored):
        if given.get(name) != stored.get(name):
            raise InputError(
                f"The network is not the one in {path}: {name} has shape {given.get(name)} in it, and "
                f"{stored.get(name)} in the file."
            )


@jax.jit
@rowwise
def _evaluate(member: tuple[Model, jax.Array | None], scaled: jax.Array, points: jax.Array) -> jax.Array:
    """The solution at `points`, given their `scaled` coordinates.

    `member` is the model, with its scaled parameters if it is a family's.
    """
    model, parameters = member

    def bare(x: jax.Array) -> jax.Array:
        if parameters is None:
            return model.bare(model.params, x)
        if model.split != len(x):
            return model.bare(model.params, jnp.append(x, parameters.astype(x.dtype)))
        net = model.merged(model.params)
        return net.combine(net.first(x), net.second(parameters.astype(x.dtype)))

    with jax.default_matmul_precision(PRECISION):  # here, as a transformation may trace this again later
        return jnp.asarray(model.finished(points, over_points(bare, scaled.astype(model.dtype))))
