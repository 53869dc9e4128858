"""Evaluating a network at a system's unknowns."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

import jax
import numpy as np
from flax import nnx

from jaxprec.devices import Devices
from jaxprec.mapping import over_points
from jaxprec.neural.nets import Model
from jaxprec.system import DofMap
from jaxprec.typing import Numbers


class TensorGrid(NamedTuple):
    """The nodes as pairs (x, y), so that each network of a `Separable` runs once on each distinct point."""

    x: Numbers  # the distinct inputs of the first network
    y: Numbers  # the distinct inputs of the second network
    pair: Numbers  # (N,) each unknown's place in the flattened table of all pairs

    @classmethod
    def of(cls, points: np.ndarray, node: np.ndarray, split: int) -> TensorGrid | None:
        """With the first `split` coordinates as x. None if the nodes are too few of all the pairs."""
        x, i = np.unique(points[:, :split], axis=0, return_inverse=True)
        y, j = np.unique(points[:, split:], axis=0, return_inverse=True)
        if len(x) * len(y) > 8 * len(points):
            return None
        return cls(x, y, (i.ravel() * len(y) + j.ravel())[node])


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Nodes:
    """Where a network is evaluated to give a system's unknowns."""

    points: Numbers  # (n, d) the distinct points, scaled
    node: Numbers  # (N,) the point of each unknown
    component: Numbers  # (N,) the network's output for each unknown
    grid: TensorGrid | None  # for a Separable, where that saves work
    devices: Devices = field(metadata={"static": True})

    @classmethod
    def of(cls, dofs: DofMap, model: Model, devices: Devices) -> Nodes:
        points, node = dofs.nodes
        points = model.inputs.undo(points).astype(model.dtype)
        is_separable = model.split and model.levels == 1 and model.ansatz is None
        grid = TensorGrid.of(points, node, model.split) if is_separable else None
        return cls(points, node, dofs.components, grid, devices)

    def values(self, model: Model, params: nnx.State) -> jax.Array:
        """u_θ, (levels, N)."""
        if self.grid is None:
            raw = over_points(lambda x: model.scaled_levels(params, x), self.points, self.devices)
            return model.outputs.apply(raw)[self.node, :, self.component].T
        net = model.merged(params)
        x, y, pair = self.grid
        f = over_points(net.first, x, self.devices)
        g = over_points(net.second, y)
        table = jax.vmap(jax.vmap(net.combine, (None, 0)), (0, None))(f, g)
        raw = table.reshape(len(x) * len(y), 1, -1)
        return model.outputs.apply(raw)[pair, :, self.component].T
