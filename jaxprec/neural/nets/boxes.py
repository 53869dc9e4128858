"""A partition of unity on overlapping boxes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxprec.typing import PyTree

REACH = 1.25  # of a window, in units of its box's radius


class Cover(NamedTuple):
    """The points that one box has a share in."""

    rows: np.ndarray  # (m,) which they are
    z: np.ndarray  # (m, d) their local coordinates
    shares: np.ndarray  # (m,) the box's part of the blend


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Boxes:
    """For each component of a solution, boxes that tile its domain. Their windows reach beyond them.

    Outside every window, the nearest box has the whole share.

    Attributes:
        centres: (K, d).
        radii: (K, d) half of each side.
        components: (K,) the component that each box belongs to.
    """

    centres: PyTree
    radii: PyTree
    components: PyTree

    @classmethod
    def balanced(cls, points: np.ndarray, components: np.ndarray, count: int) -> Boxes:
        """For each component, `count` boxes in [-1, 1]^d that hold about equally many of its `points`."""

        def cut(x: np.ndarray, low: np.ndarray, high: np.ndarray, count: int) -> list[list[np.ndarray]]:
            if count == 1:
                return [[(high + low) / 2, (high - low) / 2]]
            axis = np.ptp(x, axis=0).argmax()
            x = x[x[:, axis].argsort(kind="stable")]
            first = len(x) * (count // 2) // count
            limits = np.interp([0.05, 0.95], [0, 1], [low[axis], high[axis]])
            position = np.clip(x[first, axis], *limits)
            is_cut = np.arange(len(low)) == axis
            lower = cut(x[:first], low, np.where(is_cut, position, high), count // 2)
            upper = cut(x[first:], np.where(is_cut, position, low), high, count - count // 2)
            return lower + upper

        corner = np.ones(points.shape[1])
        outputs = np.unique(components)
        boxes = np.array([cut(points[components == k], -corner, corner, count) for k in outputs])
        centres, radii = np.concatenate(boxes).swapaxes(0, 1)
        return cls(centres, radii, outputs.repeat(count))

    def __len__(self) -> int:
        return len(self.centres)

    def __getitem__(self, chosen: PyTree) -> Boxes:
        """Some of the boxes, or with a number a single one, whose arrays lack the first axis."""
        return Boxes(self.centres[chosen], self.radii[chosen], self.components[chosen])

    @property
    def corners(self) -> np.ndarray:
        """The lowest and the highest point of each window, (2, K, d)."""
        return np.stack([self.centres - REACH * self.radii, self.centres + REACH * self.radii])

    def local(self, x: PyTree) -> PyTree:
        """Points in each box's coordinates, in which its window spans [-1, 1]."""
        return (x - self.centres) / (REACH * self.radii)

    def windows(self, z: PyTree) -> PyTree:
        """The windows at `local` points. They are C², and a small box's outweighs a large one's."""
        bump = (1 - z * z).clip(0)
        return (bump * bump * bump / self.radii).prod(axis=-1)

    def holds(self, x: np.ndarray) -> np.ndarray:
        """Whether each point lies in this single box itself, and not only in its window."""
        return (abs(x - self.centres) <= (1 + 1e-9) * self.radii).all(axis=1)

    def halves(self, axis: int) -> list[Boxes]:
        """A single box, cut in two."""
        half = np.where(np.arange(len(self.radii)) == axis, self.radii / 2, 0)
        return [Boxes(self.centres + side * half, self.radii - half, self.components) for side in (-1, 1)]

    def shares(self, k: int, x: np.ndarray) -> np.ndarray:
        """Box k's part of the blend at points (n, d)."""
        box = self[k]
        meets = (abs(self.centres - box.centres) < REACH * (self.radii + box.radii)).all(axis=1)
        near = self[meets & (self.components == box.components)]
        totals = near.windows(near.local(x[:, None])).sum(axis=1)
        return box.windows(box.local(x)) / (totals + np.finfo(float).tiny)

    def covers(self, x: np.ndarray, components: np.ndarray) -> dict[int, Cover]:
        """The boxes that have a part in some points (n, d), each of which asks for one of `components`."""
        lows, highs = self.corners
        members: dict[int, np.ndarray] = {}
        for component in np.unique(components):
            boxes = np.flatnonzero(self.components == component)
            rows = np.flatnonzero(components == component)
            members |= _members(lows, highs, boxes, x[rows].T.copy(), rows)
        is_covered = np.zeros(len(x), bool)
        for rows in members.values():
            is_covered[rows] = True
        outside = np.flatnonzero(~is_covered)
        nearest = self._distances(x[outside, None], components[outside, None]).argmin(axis=1)
        for k in np.unique(nearest).tolist():
            members[k] = np.append(members.get(k, outside[:0]), outside[nearest == k])
        covers = {}
        totals = np.zeros(len(x))
        for k, rows in members.items():
            box = self[k]
            z = box.local(x[rows])
            covers[k] = Cover(rows, z, box.windows(z) + np.finfo(float).tiny)
            totals[rows] += covers[k].shares
        return {k: Cover(rows, z, windows / totals[rows]) for k, (rows, z, windows) in covers.items()}

    def nearest(self, x: jax.Array, component: jax.Array, count: int) -> tuple[jax.Array, jax.Array]:
        """In JAX, the `count` boxes of a component that are nearest to one point, and their shares there."""
        distances = self._distances(jax.lax.stop_gradient(x), component)
        chosen = jax.lax.top_k(-distances.astype(jnp.float32), count)[1]
        near = self[chosen]
        windows = near.windows(near.local(x)) * (near.components == component)
        windows = jnp.where(windows.sum() > 0, windows, jnp.arange(count) == 0)
        return chosen, windows / windows.sum()

    def overlap(self) -> int:
        """A bound on the windows that cover one point: the smallest of them meets all the others."""
        boxes = self[np.argsort(self.radii.prod(axis=1), kind="stable")]
        meets = boxes.components == boxes.components[:, None]
        for centres, radii in zip(boxes.centres.T, boxes.radii.T, strict=True):
            meets &= abs(centres - centres[:, None]) < REACH * (radii + radii[:, None])
        return int(np.triu(meets).sum(axis=1).max())

    def _distances(self, x: PyTree, component: PyTree) -> PyTree:
        """The distance from each box's centre: below 1 in its window, and infinite for other components."""
        distances = abs(self.local(x)).max(axis=-1)
        return distances.__array_namespace__().where(self.components == component, distances, np.inf)


def _members(
    lows: np.ndarray, highs: np.ndarray, boxes: np.ndarray, columns: np.ndarray, rows: np.ndarray
) -> dict[int, np.ndarray]:
    """The `rows` of the points (d, n) inside each of some `boxes` that holds any, by halving their list."""
    low, high = lows[boxes].min(axis=0), highs[boxes].max(axis=0)
    inside = np.flatnonzero(((low[:, None] < columns) & (columns < high[:, None])).all(axis=0))
    if len(boxes) == 1 or not len(inside):
        return {int(boxes[0]): rows[inside]} if len(inside) else {}
    # Boxes are listed in the order of the cuts that made them, so each half is compact.
    columns = columns.take(inside, axis=1)
    rows = rows[inside]
    middle = len(boxes) // 2
    first, second = (_members(lows, highs, half, columns, rows) for half in (boxes[:middle], boxes[middle:]))
    return first | second
