"""A network that is a sum of products."""

import jax
from flax import nnx

from jaxprec.errors import InputError
from jaxprec.neural.nets.mlp import MLP


class Separable(nnx.Module):
    """u(x, y) = Σ_k f_k(x) (1 + g_k(y)) / √K, where x is the leading coordinates and y the rest.

    On n points times m parameter values, or times, it costs n + m evaluations and not n m.

    Args:
        first: f, with K outputs for each component of the solution.
        second: g, with K outputs.

    Example:
        >>> net = jp.Separable(jp.MLP(2, 16), jp.MLP(1, 16, depth=2))
    """

    def __init__(self, first: MLP, second: MLP) -> None:
        if not (isinstance(first, MLP) and isinstance(second, MLP)) or first.outputs % second.outputs:
            raise InputError(
                "Separable takes two MLPs, where the first's outputs are a multiple of the second's."
            )
        self.first, self.second = first, second

    def __call__(self, x: jax.Array) -> jax.Array:
        return self.combine(self.first(x[: self.first.inputs]), self.second(x[self.first.inputs :]))

    def combine(self, f: jax.Array, g: jax.Array) -> jax.Array:
        """The outputs of the two networks at one point to the solution's components."""
        return f.reshape(-1, len(g)) @ ((1 + g) / len(g) ** 0.5)
