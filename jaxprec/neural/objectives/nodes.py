"""Evaluating a network at a system's unknowns."""

from __future__ import annotations

from dataclasses import dataclass, field

import jax
import numpy as np
from flax import nnx

from jaxprec.mapping import Devices, over_points
from jaxprec.neural.nets import Model
from jaxprec.system import DofMap
from jaxprec.typing import Numbers


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Nodes:
    points: Numbers  # (n, d) the distinct ones, scaled
    node: Numbers  # (N,) where each unknown sits, and
    component: Numbers  # (N,) which output it is
    factors: (
        tuple[Numbers, Numbers, Numbers] | None
    )  # for a Separable: the distinct x and y, and each unknown's pair
    devices: Devices = field(metadata={"static": True})

    @classmethod
    def of(cls, dofs: DofMap, model: Model, devices: Devices) -> Nodes:
        (points, node), factors = dofs.nodes, None
        points = model.inputs.undo(points).astype(model.dtype)
        if model.split and model.levels == 1 and model.ansatz is None:
            (x, i), (y, j) = (
                np.unique(p, axis=0, return_inverse=True) for p in np.hsplit(points, [model.split])
            )
            if len(x) * len(y) <= 8 * len(points):
                factors = x, y, (i.ravel() * len(y) + j.ravel())[node]
        return cls(points, node, dofs.components, factors, devices)

    def values(self, model: Model, params: nnx.State) -> jax.Array:
        """u_θ, (levels, N)."""
        if self.factors is None:
            raw, node = over_points(lambda x: model.raws(params, x), self.points, self.devices), self.node
        else:
            net, (x, y, node) = model.merged(params), self.factors
            f, g = over_points(net.first, x, self.devices), over_points(net.second, y)
            table = jax.vmap(jax.vmap(net.combine, (None, 0)), (0, None))(f, g)
            raw = table.reshape(len(x) * len(y), 1, -1)
        return model.outputs.apply(raw)[node, :, self.component].T
