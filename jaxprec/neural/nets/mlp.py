"""The multilayer perceptron."""

from itertools import pairwise

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from jaxprec.errors import InputError
from jaxprec.neural.nets.activations import ACTIVATIONS
from jaxprec.neural.nets.fourier import Fourier


class Dense(nnx.Module):
    """An affine layer with uniform random weights, drawn by NumPy: JAX's initialisers compile for seconds."""

    def __init__(
        self, shape: tuple[int, int], kernel_bound: float, bias_bound: float, rng: np.random.Generator
    ) -> None:
        self.kernel = nnx.Param(jax.device_put(np.float32(rng.uniform(-kernel_bound, kernel_bound, shape))))
        self.bias = nnx.Param(jax.device_put(np.float32(rng.uniform(-bias_bound, bias_bound, shape[1]))))

    def __call__(self, x: jax.Array) -> jax.Array:
        return x @ self.kernel[...] + self.bias[...]


class MLP(nnx.Module):
    """`depth` hidden layers of `width` units, from a scaled point (inputs,) to (outputs,).

    Args:
        inputs: the dimension of the domain.
        outputs: the number of components, over all fields.
        width: the units in each hidden layer.
        depth: the number of hidden layers.
        activation: "sin", "tanh", "silu", "gelu" or "relu".
        features: Fourier features, applied first.
        frequency: the size of the first layer's initial weights. With sines, it is the typical angular
            frequency on [-1, 1]. Later layers keep the variance, and the last starts small. None gives
            every layer PyTorch's default initialisation instead, as in the paper.
        seed: for the initial weights. If it is left at 0, the seed of `solve` takes its place.

    Example:
        >>> sol = jp.solve(system, net=jp.MLP(2, 1, width=64, depth=3))
    """

    def __init__(
        self,
        inputs: int,
        outputs: int,
        *,
        width: int = 32,
        depth: int = 5,
        activation: str = "sin",
        features: Fourier | None = None,
        frequency: float | None = 4.0,
        seed: int = 0,
    ) -> None:
        if activation not in ACTIVATIONS:
            raise InputError(f"There is no activation {activation!r}; choose from {', '.join(ACTIVATIONS)}.")
        if not all(isinstance(n, int) and n > 0 for n in (inputs, outputs, width, depth)):
            raise InputError(
                f"inputs={inputs}, outputs={outputs}, width={width} and depth={depth} must be positive "
                "integers."
            )
        if features is not None and features.inputs != inputs:
            raise InputError(f"The features take {features.inputs} coordinates, but the network {inputs}.")
        self.inputs = inputs
        self.outputs = outputs
        self.width = width
        self.depth = depth
        self.activation = activation
        self.frequency = frequency
        self.features = nnx.data(features)

        sizes = [inputs if features is None else features.outputs, *[width] * depth, outputs]
        if frequency is None:
            kernel_bounds = bias_bounds = [n**-0.5 for n in sizes[:-1]]
        else:
            gains = [frequency, *[1.0] * (depth - 1), 0.1]
            kernel_bounds = [gain * (3 / n) ** 0.5 for gain, n in zip(gains, sizes, strict=False)]
            bias_bounds = [frequency, *[0.3] * (depth - 1), 0.0]
        rng = np.random.default_rng(seed)
        specs = zip(pairwise(sizes), kernel_bounds, bias_bounds, strict=True)
        self.layers = nnx.List(Dense(*spec, rng) for spec in specs)

    def __call__(self, x: jax.Array) -> jax.Array:
        return self.layers[-1](self.trunk(x))

    def redrawn(self, seed: int) -> "MLP":
        """A new network like this one, with the initial weights of another seed."""
        names = "width", "depth", "activation", "features", "frequency"
        settings = {name: getattr(self, name) for name in names}
        return MLP(self.inputs, self.outputs, **settings, seed=seed)

    def is_drawn_from(self, seed: int) -> bool:
        """Whether the network still has the initial weights of `seed`."""
        present = jax.tree.leaves(nnx.state(self, nnx.Param))
        initial = jax.tree.leaves(nnx.state(self.redrawn(seed), nnx.Param))
        return all(map(np.array_equal, present, initial))

    def trunk(self, x: jax.Array) -> jax.Array:
        """The last hidden layer's output, (width,)."""
        return self.layer_inputs(x)[-1]

    def layer_inputs(self, x: jax.Array) -> list[jax.Array]:
        """What each of the `layers` is applied to."""
        inputs = [jnp.asarray(x) if self.features is None else self.features(jnp.asarray(x))]
        for layer in list(self.layers)[:-1]:
            inputs.append(ACTIVATIONS[self.activation](layer(inputs[-1])))
        return inputs
