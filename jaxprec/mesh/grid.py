"""Tensor-product grids."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from jaxprec import memory
from jaxprec.errors import InputError
from jaxprec.mesh.names import WHOLE_BOUNDARY, Where, look_up, matching

SIDES = (("left", "right"), ("bottom", "top"), ("back", "front"))
"""The names of the low and the high side along x, y and z."""


@dataclass(frozen=True, eq=False, init=False)
class Grid:
    """The product of one to three increasing coordinate axes, evenly spaced or not.

    Nodes are numbered in C order: the last axis runs fastest. The sides are "left" and "right" along x,
    "bottom" and "top" along y, and "back" and "front" along z; "boundary" is all of them.

    Args:
        axes: the coordinates (nₖ,) along each axis.

    Example:
        >>> Grid([0, 1], [5, 6, 8]).nodes("top").tolist()
        [2, 5]
    """

    axes: tuple[np.ndarray, ...]

    def __init__(self, *axes: ArrayLike) -> None:
        arrays = tuple(np.array(axis, dtype=float) for axis in axes)
        if not 1 <= len(arrays) <= 3:
            raise InputError(f"A grid has 1, 2 or 3 axes, not {len(arrays)}.")
        for k, axis in enumerate(arrays):
            if axis.ndim != 1 or len(axis) < 2:
                raise InputError(
                    f"Axis {k} has shape {axis.shape}; it needs two or more coordinates in a row."
                )
            if not (np.isfinite(axis).all() and (np.diff(axis) > 0).all()):
                raise InputError(f"The coordinates of axis {k} must be finite and strictly increasing.")
        nodes = math.prod(map(len, arrays))
        memory.require(500 * nodes, f"A problem on a grid of {nodes} nodes", "Use a coarser grid.")
        object.__setattr__(self, "axes", arrays)

    @classmethod
    def box(cls, lower: ArrayLike, upper: ArrayLike, cells: ArrayLike, *, grading: ArrayLike = 0.0) -> Grid:
        """The box between two corners, with `cells` intervals along each axis.

        `grading` in (-1, 1) makes the cells at both ends `1 - grading` times as wide as even ones, and those
        in the middle `1 + grading` times. Each argument is a number, or one number per axis.

        Example:
            >>> Grid.box([0, 0], [2, 1], [4, 2])
            Grid(5 x 3 nodes on [0, 2] x [0, 1])
        """
        try:
            rows = np.stack(np.broadcast_arrays(*map(np.atleast_1d, (lower, upper, cells, grading))), axis=1)
        except ValueError:
            raise InputError(f"{lower=}, {upper=}, {cells=} and {grading=} differ in length.") from None
        axes = []
        for low, high, count, strength in rows:
            if count < 1 or count % 1 or not abs(strength) < 1:
                raise InputError(
                    f"A box needs whole, positive cells and a grading in (-1, 1), not {cells!r}, {grading!r}."
                )
            s = np.linspace(0, 1, int(count) + 1)
            s[1:-1] -= strength * np.sin(2 * np.pi * s[1:-1]) / (2 * np.pi)
            axes.append(low * (1 - s) + high * s)
        return cls(*axes)

    @property
    def dim(self) -> int:
        return len(self.axes)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(axis) for axis in self.axes)

    @cached_property
    def points(self) -> np.ndarray:
        """The nodes' coordinates, (n, d)."""
        return np.stack(np.meshgrid(*self.axes, indexing="ij"), axis=-1).reshape(-1, self.dim)

    @cached_property
    def boundaries(self) -> dict[str, np.ndarray]:
        """The nodes of each side, and of the whole boundary."""
        numbers = np.arange(len(self.points)).reshape(self.shape)
        sides = {}
        for axis in range(self.dim):
            low, high = SIDES[axis]
            sides[low] = numbers.take(0, axis).ravel()
            sides[high] = numbers.take(-1, axis).ravel()
        return sides | {WHOLE_BOUNDARY: np.unique(np.concatenate(list(sides.values())))}

    def nodes(self, where: Where) -> np.ndarray:
        """The boundary nodes (k,) that `where` selects: a name, or a predicate on one point (d,)."""
        if callable(where):
            return matching(where, self.points, self.boundaries[WHOLE_BOUNDARY], self.boundaries)
        return look_up(where, self.boundaries)

    def __repr__(self) -> str:
        spans = " x ".join(f"[{axis[0]:g}, {axis[-1]:g}]" for axis in self.axes)
        return f"Grid({' x '.join(map(str, self.shape))} nodes on {spans})"
