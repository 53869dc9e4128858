"""A scalar function of space that an inverse problem recovers."""

from dataclasses import dataclass, field, replace

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

from jaxprec.errors import InputError
from jaxprec.functions.function import Recovered
from jaxprec.neural.nets.model import Model
from jaxprec.typing import Numbers, Points


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False, repr=False)
class Coefficient(Recovered):
    """A recovered function of space, with its error bars if it has any.

    Attributes:
        model: a network with one output.
        positive: whether the function is the network's exponential, and not the network itself.
        root: R, where R Rᵀ is the posterior covariance of the last layer's weights. None without error bars.
        prior: R for their covariance before the observations.
    """

    model: Model
    positive: bool = field(metadata={"static": True})
    root: Numbers | None = None
    prior: Numbers | None = None

    def __call__(self, points: Points) -> jax.Array:
        """Points (n, d) to (n,), or one point to a number. Further columns, such as time, are ignored."""
        x = points if isinstance(points, np.ndarray) else jnp.asarray(points)
        dim = len(self.model.inputs.offset)
        if x.ndim not in (1, 2) or x.shape[-1] not in (dim, dim + 1):
            raise InputError(f"Expected points of shape (n, {dim}), or one of shape ({dim},), not {x.shape}.")
        values = self.model(x[..., :dim].reshape(-1, dim)).reshape(x.shape[:-1])
        return jnp.exp(values) if self.positive else values

    def deviation(self, points: Points) -> jax.Array:
        """The standard deviation of each value, given the observations and the prior, to first order."""
        if self.root is None:
            raise InputError("Only a field that Invert has finished recovering has error bars.")
        model = self.model
        weights, unravel = ravel_pytree(model.head(model.params))

        def moved(step: jax.Array) -> jax.Array:
            params = model.with_head(model.params, unravel(weights + step))
            return replace(self, model=replace(model, params=params))(points)

        _, tangent = jax.linearize(moved, 0 * weights)
        changes = jax.vmap(tangent)(jnp.array(self.root.T, weights.dtype))
        return jnp.linalg.norm(changes, axis=0)

    def prior_share(self, points: Points) -> jax.Array:
        """The share of each value's variance that the observations have left. Near 1, the prior decided."""
        before = replace(self, root=self.prior).deviation(points)
        return jnp.minimum(self.deviation(points) / before, 1) ** 2

    def __repr__(self) -> str:
        return f"a network of {self.model.size} weights"
