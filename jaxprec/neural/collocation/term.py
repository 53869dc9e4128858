"""One term of a PINN's loss: a pointwise residual, and the points at which it is to vanish."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.flatten_util import ravel_pytree

from jaxprec.mapping import pointwise
from jaxprec.neural.nets import Model
from jaxprec.system.at import Values
from jaxprec.typing import PyTree

Function = Callable[[jax.Array], jax.Array]
"""A solution, from one point (d,) to (components,)."""

KINDS = "equation", "dirichlet", "flux", "periodic", "initial"


class Points(NamedTuple):
    """Collocation points, or without the first axis one of them.

    Attributes:
        x: (n, d) the coordinates.
        factors: (n, k) of each residual. Zero where it does not apply.
        data: whatever else the residual reads at each point.
    """

    x: PyTree
    factors: PyTree
    data: PyTree = None


Residual = Callable[[Function, Values, Points], jax.Array]
"""From a solution, the system's args and one point to its residuals (k,)."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Term:
    """One residual of a PINN's loss, with its points. Its `kind` is one of `KINDS`."""

    kind: str = field(metadata={"static": True})
    residual: Residual = field(metadata={"static": True})
    points: Points

    def __len__(self) -> int:
        return len(self.points.x)

    def at(self, chosen: np.ndarray) -> Term:
        """The term on some of its points."""
        return replace(self, points=jax.tree.map(lambda rows: rows[chosen], self.points))

    def times(self, factors: PyTree) -> Term:
        """With each residual multiplied by a factor, (k,)."""
        return replace(self, points=self.points._replace(factors=self.points.factors * factors))

    def residuals(self, u: Function, args: Values) -> jax.Array:
        """The residuals (n, k) of a solution u, times their factors."""
        return pointwise(lambda point: self._weighted(u, args, point), self.points)

    def jacobian(self, model: Model, params: nnx.State, args: Values) -> jax.Array:
        """The derivatives (n, k, weights) of a network's residuals."""
        theta, unravel = ravel_pytree(params)

        def rows(point: Points) -> jax.Array:
            return jax.jacrev(lambda t: self._weighted(function_of(model, unravel(t)), args, point))(theta)

        return jax.lax.map(rows, self.points, batch_size=64)

    def kernel_trace(self, model: Model, args: Values) -> jax.Array:
        """For each residual, the sum over the points of its squared gradient in the weights, (k,).

        This is the trace of the tangent kernel (Wang, Yu and Perdikaris 2022).
        """
        return jnp.sum(self.jacobian(model, model.params, args).astype(float) ** 2, axis=(0, 2))

    def _weighted(self, u: Function, args: Values, point: Points) -> jax.Array:
        return jnp.where(point.factors != 0, point.factors * self.residual(u, args, point), 0)


def function_of(model: Model, params: nnx.State) -> Function:
    """A network as a function of one point, in the problem's units."""

    @jax.jit  # so that its many derivatives are traced once each
    def u(x: jax.Array) -> jax.Array:
        return model.outputs.apply(model.scaled(params, model.inputs.undo(x).astype(model.dtype)))

    return u
