"""Evaluating grid functions between the nodes."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from jaxprec import system
from jaxprec.errors import InputError
from jaxprec.fdm.layout import by_node
from jaxprec.fdm.stencils import weights
from jaxprec.mesh import Grid, Mesh

REACH = 1e-6  # how far outside the grid, relative to its extent, a rounded point may lie


@dataclass(frozen=True, eq=False)
class Interpolant(system.Interpolant):
    """Polynomials through `accuracy` nodes along each axis. `sizes` counts each field's components."""

    kind: ClassVar[str] = "grid"
    grid: Grid
    sizes: tuple[int, ...]
    accuracy: int

    @property
    def mesh(self) -> Mesh:
        return Mesh.from_grid(self.grid)

    def stencils(self, points: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        low, high = self.grid.points[[0, -1]]
        outside = ~(abs(points - (low + high) / 2) <= (0.5 + REACH) * (high - low)).all(axis=1)
        if outside.any():
            raise InputError(
                f"{outside.sum()} of the points lie outside {self.grid}, the first at {points[outside][0]}."
            )
        nodes, shares = np.zeros((len(points), 1), int), np.ones((len(points), 1))
        for axis, x in zip(self.grid.axes, points.T, strict=True):
            width = min(self.accuracy, len(axis))
            near = (np.searchsorted(axis, x) - width // 2).clip(0, len(axis) - width)[:, None] + np.arange(
                width
            )
            nodes = np.repeat(nodes, width, axis=1) * len(axis) + np.tile(near, nodes.shape[1])
            along = weights(axis[near] - x[:, None], 0)
            shares = np.repeat(shares, width, axis=1) * np.tile(along, shares.shape[1])
        numbers = by_node(np.arange(len(self.grid.points) * sum(self.sizes)), self.sizes)
        return [(own[nodes], shares) for own in numbers.T]

    def to_arrays(self) -> dict[str, np.ndarray]:
        axes = {f"axis_{k}": axis for k, axis in enumerate(self.grid.axes)}
        return axes | {"sizes": np.array(self.sizes), "accuracy": np.array(self.accuracy)}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Interpolant:
        grid = Grid(*(arrays[key] for key in sorted(arrays) if key.startswith("axis_")))
        return cls(grid, tuple(arrays["sizes"].tolist()), int(arrays["accuracy"]))
