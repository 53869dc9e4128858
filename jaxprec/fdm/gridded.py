"""Values on a grid as a function that JAX can trace."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
import numpy as np

from jaxprec.fdm.interpolant import Interpolant
from jaxprec.fdm.layout import by_node
from jaxprec.functions import FieldFunction, Interpolated, Loader, Places
from jaxprec.linalg.matrices import is_traced
from jaxprec.typing import Arrays, Header, Numbers, PyTree


@dataclass(frozen=True, eq=False)
class Gridded(FieldFunction):
    """The interpolant's polynomial in each cell, for `values` (levels, N). The outer cells' ones continue."""

    kind = "gridded"
    values: np.ndarray
    interpolant: Interpolant

    @property
    def levels(self) -> int:  # type: ignore[override]
        return len(self.values)

    @property
    def size(self) -> int:
        return self.values.size

    def level(self, k: int) -> Gridded:
        return replace(self, values=self.values[k][None])

    @classmethod
    def stack(cls, segments: Sequence[Gridded]) -> Gridded:
        return replace(segments[0], values=np.concatenate([segment.values for segment in segments]))

    def __call__(self, points: Numbers, shift: Numbers | float = 0.0) -> jax.Array:
        return jnp.asarray(self._at(points, shift, np.full(len(points), self.levels - 1)))

    def between(self, points: Numbers, step: Numbers, share: Numbers, shift: Numbers) -> jax.Array:
        before, after = self._at(points, shift, step), self._at(points, shift, step + 1)
        return jnp.asarray(before + share[:, None] * (after - before))

    def at_dofs(self, points: np.ndarray, node: np.ndarray, component: np.ndarray) -> np.ndarray:
        levels = (self._at(points, 0.0, np.full(len(points), k)) for k in range(self.levels))
        return np.stack([level[node, component] for level in levels])

    def jets(self, points: np.ndarray, levels: np.ndarray, places: Places | None = None) -> np.ndarray:
        return Interpolated(self.values, self.interpolant).jets(self.interpolant.reached(points), levels)

    def to_arrays(self) -> tuple[Header, Arrays]:
        return {}, {"values": self.values}

    @classmethod
    def from_arrays(cls, header: Header, arrays: Arrays, loader: Loader) -> Gridded:
        return cls(arrays["values"], loader.interpolant)

    def _at(self, points: Numbers, shift: Numbers | float, level: Numbers) -> Numbers:
        xp: PyTree = jnp if is_traced((points, shift, level)) else np
        grid, count = self.interpolant.grid, len(points)
        nodes, shares = xp.zeros((count, 1), int), xp.ones((count, 1))
        for k, knots in enumerate(grid.axes):
            width, axis = min(self.interpolant.accuracy, len(knots)), xp.asarray(knots - knots[0])
            x = xp.asarray(points[:, k] - knots[0]) + xp.broadcast_to(shift, grid.dim)[k]
            near = (xp.searchsorted(axis, x) - width // 2).clip(0, len(axis) - width)[:, None] + np.arange(
                width
            )
            is_own, gaps = np.eye(width, dtype=bool), axis[near][..., None] - axis[near][:, None]
            factors = xp.where(is_own, 1, (x[:, None] - axis[near])[:, None] / (gaps + is_own))
            nodes = (nodes[..., None] * len(axis) + near[:, None]).reshape(count, nodes.shape[1] * width)
            shares = (shares[..., None] * factors.prod(axis=-1)[:, None]).reshape(nodes.shape)
        numbers = xp.asarray(by_node(np.arange(self.values.shape[1]), self.interpolant.sizes))
        return (shares[..., None] * xp.asarray(self.values)[level[:, None, None], numbers[nodes]]).sum(axis=1)
