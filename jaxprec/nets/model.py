"""A network together with the scaling that keeps its inputs and outputs near unit size."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.typing import DTypeLike

from jaxprec.errors import InputError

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
    """An NNX module as a pytree. Only `params` is trained; `fixed` holds the module's other variables."""

    graph: nnx.GraphDef = field(metadata={"static": True})
    params: nnx.State
    fixed: nnx.State
    inputs: Scaling
    outputs: Scaling

    @classmethod
    def of(cls, net: nnx.Module, inputs: Scaling, outputs: Scaling, dtype: DTypeLike) -> Model:
        """Take a copy of `net`'s variables in `dtype`, and check its shapes."""

        def cast(x: Any) -> Any:
            return np.asarray(x).astype(dtype) if jnp.issubdtype(jnp.result_type(x), jnp.floating) else x

        graph, params, fixed = nnx.split(net, nnx.Param, ...)
        if not jax.tree.leaves(params):
            raise InputError("The network has no nnx.Param to train.")
        model = cls(graph, jax.tree.map(cast, params), jax.tree.map(cast, fixed), inputs, outputs)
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
        return model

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

    def raw(self, params: nnx.State, x: jax.Array) -> jax.Array:
        """The bare network at one scaled point."""
        return jnp.atleast_1d(nnx.merge(self.graph, params, self.fixed, copy=True)(x))

    def __call__(self, points: Any) -> jax.Array:
        """Points (n, d) to values (n, components), both in the problem's own units."""
        with jax.default_matmul_precision(PRECISION):
            return _evaluate(self, self.inputs.undo(points))


@jax.jit
def _evaluate(model: Model, x: jax.Array) -> jax.Array:
    raw = jax.vmap(model.raw, (None, 0))(model.params, x.astype(model.dtype))
    return model.outputs.apply(raw)
