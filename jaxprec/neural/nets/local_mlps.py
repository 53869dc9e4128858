"""Many small MLPs under a partition of unity, as in FBPINNs (Moseley, Markham and Nissen-Meyer 2023)."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from jaxprec.errors import InputError
from jaxprec.kernels import on_host
from jaxprec.neural.nets.boxes import Boxes
from jaxprec.typing import PyTree

Layers = list[tuple[PyTree, PyTree]]
"""Each layer's kernel (inputs, units) and bias (units,), perhaps with a first axis over the boxes."""


class LocalMLPs(nnx.Module):
    """A small tanh MLP on each of many overlapping boxes, blended by smooth windows that sum to one.

    Each component of the solution has boxes of its own. `solve` lays them out for the problem, so a new
    module has no weights yet. `Auto` starts from one box, and halves those that miss its tolerance.

    Args:
        width: the units in each hidden layer. By default 8, and 10 in three dimensions.
        depth: the number of hidden layers. By default 2.
        subdomains: a fixed number of boxes for each component, which hold equally many unknowns.

    Example:
        >>> sol = jp.solve(system, jp.Auto(tol=1e-5), net=jp.LocalMLPs())
    """

    centres: nnx.Variable
    radii: nnx.Variable
    components: nnx.Variable
    stacks: nnx.List[StackedLayer]
    overlap: int  # the most windows that can cover a point

    def __init__(
        self, *, width: int | None = None, depth: int | None = None, subdomains: int | None = None
    ) -> None:
        for name, value in {"width": width, "depth": depth, "subdomains": subdomains}.items():
            if not (value is None or (isinstance(value, int | np.integer) and value > 0)):
                raise InputError(f"LocalMLPs needs a positive whole number for {name}=, not {value!r}.")
        self.width = width and int(width)
        self.depth = depth and int(depth)
        self.subdomains = subdomains and int(subdomains)
        self.outputs = 0  # until it has boxes

    def __call__(self, x: jax.Array) -> jax.Array:
        """From one scaled point (d,) to (components,)."""
        if not self.outputs:
            raise InputError(
                "New LocalMLPs have no boxes. Give them to jp.solve, and take its solution's net."
            )
        boxes, layers = jax.tree.map(jnp.asarray, (self.boxes, self.layers))
        return blend(boxes, layers, jnp.asarray(x), self.outputs, self.overlap)

    @property
    def settings(self) -> dict[str, int | None]:
        return {"width": self.width, "depth": self.depth, "subdomains": self.subdomains}

    @property
    def boxes(self) -> Boxes:
        return Boxes(self.centres.get_value(), self.radii.get_value(), self.components.get_value())

    @property
    def layers(self) -> Layers:
        return [(layer.kernel.get_value(), layer.bias.get_value()) for layer in self.stacks]

    def holding(self, boxes: Boxes, layers: Layers) -> LocalMLPs:
        """A module with the same settings, and with these boxes and weights."""
        net = LocalMLPs(**self.settings)
        net.outputs = int(boxes.components.max()) + 1
        net.overlap = boxes.overlap()
        net.centres = nnx.Variable(boxes.centres)
        net.radii = nnx.Variable(boxes.radii)
        net.components = nnx.Variable(boxes.components)
        net.stacks = nnx.List(StackedLayer(*layer) for layer in layers)
        return net

    def laid_out(self, points: np.ndarray, components: np.ndarray, most: int, seed: int) -> LocalMLPs:
        """A module with boxes for the unknowns at these scaled `points`.

        It keeps any boxes that this one has. Otherwise each component gets `subdomains`, or up to `most`.
        """
        if self.outputs:
            self.require_cover(points, components)
            return self.holding(on_host(self.boxes), self.layers)
        fewest = np.bincount(components).min()
        if self.subdomains and self.subdomains > fewest:
            raise InputError(f"subdomains={self.subdomains} is more than a component's {fewest} unknowns.")
        dim = points.shape[1]
        width = self.width or (8 if dim < 3 else 10)
        sizes = [dim, *[width] * (self.depth or 2), 1]
        weights = sum((inputs + 1) * units for inputs, units in pairwise(sizes))
        count = self.subdomains or int(np.clip(fewest // weights, 1, most))
        boxes = Boxes.balanced(points, components, count)
        rng = np.random.default_rng(seed)
        return self.holding(boxes, stacked([random_layers(sizes, rng) for _ in range(len(boxes))]))

    def require_cover(self, points: np.ndarray, components: np.ndarray) -> None:
        """Refuse scaled unknowns that the boxes' windows do not cover."""
        boxes = on_host(self.boxes)
        is_alike = (boxes.centres.shape[1], self.outputs) == (points.shape[1], components.max() + 1)
        covers = boxes.covers(points, components) if is_alike else {}
        if not is_alike or any((abs(cover.z) >= 1).any() for cover in covers.values()):
            raise InputError("These LocalMLPs have the boxes of another domain, or of other fields.")


class StackedLayer(nnx.Module):
    """One layer of all the boxes' MLPs."""

    def __init__(self, kernel: PyTree, bias: PyTree) -> None:
        self.kernel = nnx.Param(kernel)
        self.bias = nnx.Param(bias)


def blend(
    boxes: Boxes, layers: Layers, x: jax.Array, outputs: int, overlap: int, first: jax.Array | int = 0
) -> jax.Array:
    """The blend (outputs,) at one point, from the `overlap` nearest boxes. Their weights begin at `first`."""

    def one_box(k: jax.Array) -> jax.Array:
        return forward(of_box(layers, first + k), boxes[k].local(x))

    def one_output(component: jax.Array) -> jax.Array:
        chosen, shares = boxes.nearest(x, component, overlap)
        return shares @ jax.vmap(one_box)(chosen)

    return jax.vmap(one_output)(jnp.arange(outputs))


def forward(layers: Layers, z: PyTree) -> PyTree:
    """One box's MLP, from its local points (..., d) to (...), in NumPy or in JAX."""
    *hidden, (kernel, bias) = layers
    for weights, shift in hidden:
        z = z.__array_namespace__().tanh(z @ weights + shift)
    return (z @ kernel + bias)[..., 0]


def of_box(layers: Layers, k: PyTree) -> Layers:
    """The layers of box `k`, or of several boxes."""
    return [(kernel[k], bias[k]) for kernel, bias in layers]


def stacked(parts: Sequence[PyTree]) -> PyTree:
    """The layers or the geometry of single boxes, with a first axis over them."""
    return jax.tree.map(lambda *arrays: np.stack(arrays), *parts)


def random_layers(sizes: Sequence[int], rng: np.random.Generator) -> Layers:
    """One box's hidden layers, which keep the variance, and a last one that starts near zero."""
    gains = [1.0] * (len(sizes) - 2) + [0.01]
    return [
        (rng.normal(0, gain / inputs**0.5, (inputs, units)), rng.normal(0, gain / 2, units))
        for gain, (inputs, units) in zip(gains, pairwise(sizes), strict=True)
    ]
