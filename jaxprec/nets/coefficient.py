"""A scalar function of space that an inverse problem recovers."""

from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
import numpy as np

from jaxprec.errors import InputError
from jaxprec.nets.model import Model
from jaxprec.typing import Points


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False, repr=False)
class Coefficient:
    """A network, or if `positive` its exponential."""

    model: Model
    positive: bool = field(metadata={"static": True})

    def __call__(self, points: Points) -> jax.Array:
        """Points (n, d) to (n,), or one point to a number. Further columns, such as time, are ignored."""
        x, dim = (
            points if isinstance(points, np.ndarray) else jnp.asarray(points),
            len(self.model.inputs.offset),
        )
        if x.ndim not in (1, 2) or x.shape[-1] not in (dim, dim + 1):
            raise InputError(f"Expected points of shape (n, {dim}), or one of shape ({dim},), not {x.shape}.")
        values = self.model(x[..., :dim].reshape(-1, dim)).reshape(x.shape[:-1])
        return jnp.exp(values) if self.positive else values

    def __repr__(self) -> str:
        return f"a network of {self.model.size} weights"
