"""The mesh of one round: bisected cells, sliced into layers towards the vertices that are singular."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from jaxprec import fem
from jaxprec.fem import restate
from jaxprec.mesh import Mesh, topology
from jaxprec.mesh.division import Division, Pairs
from jaxprec.mesh.refined import RefinedMesh
from jaxprec.system import Periodic, System

RATIO = 1 / 3  # of one layer's thickness to the last
FINEST = 1e-13  # of a vertex's coordinates: the layers that rounding still leaves in shape


@dataclass(frozen=True, eq=False)
class Layout:
    """The layers are made anew in each round, so bisection never meets a thin cell.

    Attributes:
        system: as the user stated it.
        base: the bisected cells.
        depths: for each vertex of those, the thickness of its innermost layer, or inf if it has none.
    """

    system: System
    base: Division
    depths: np.ndarray

    @classmethod
    def of(cls, system: System) -> Layout:
        assert system.interpolant is not None
        mesh = system.interpolant.mesh
        return cls(system, Division.whole(mesh.points, mesh.cells), np.full(len(mesh.points), np.inf))

    @property
    def coarse(self) -> Mesh:
        assert self.system.interpolant is not None
        return self.system.interpolant.mesh

    @cached_property
    def sizes(self) -> np.ndarray:
        """For each vertex, the mean size of the base's cells around it."""
        corners = self.base.points[self.base.cells]
        return self.around(np.ptp(corners, axis=1).max(axis=1)) / self.around(np.ones(len(corners)))

    @cached_property
    def levels(self) -> np.ndarray:
        """For each vertex, its number of layers."""
        least = FINEST * (abs(self.base.points).max(axis=1) + self.sizes * (self.coarse.degree > 1)) + 1e-40
        depths = np.clip(self.depths, least, np.maximum(self.sizes, least))
        levels = np.round(np.log(depths / self.sizes) / np.log(RATIO)).clip(0).astype(int)
        for one, other in [*self.pairs] * self.coarse.dim:
            levels[one] = levels[other] = np.maximum(levels[one], levels[other])
        return levels

    @cached_property
    def graded(self) -> tuple[Division, np.ndarray, np.ndarray]:
        """The cells, and for each the base's that it lies in and its layer there."""
        if self.levels.any():
            return self.base.graded(self.levels, RATIO)
        return self.base, np.arange(len(self.base.cells)), np.zeros(len(self.base.cells), int)

    @cached_property
    def refined(self) -> System:
        """The system on these cells. A steady one must be `linearised` before it is used."""
        division = self.graded[0]
        if len(division.cells) == len(self.coarse.cells):
            return self.system
        return restate.refined(self.system, RefinedMesh.of(self.coarse, division))

    @cached_property
    def is_outer(self) -> np.ndarray:
        """Whether each vertex of the base is on the boundary."""
        return np.isin(np.arange(len(self.depths)), topology.outer_facets(self.base.cell, self.base.cells))

    @cached_property
    def is_on_ridge(self) -> np.ndarray:
        """Whether each vertex is where a line of singularities is likely: in 3D on a re-entrant edge."""
        base, cell = self.base, self.base.cell
        if cell.dim < 3:
            return self.is_outer & (cell.dim == 2)
        if not cell.is_simplex:
            simplices = base.simplices()
            return Layout(self.system, simplices, np.zeros(len(simplices.points))).is_on_ridge[
                : len(self.depths)
            ]
        edges, corners = cell.entities[1], base.points[base.cells]
        start, end, one, other = np.moveaxis(corners[:, np.c_[edges, edges[::-1]]], 2, 0)
        first, second = (np.cross(end - start, apex - start) for apex in (one, other))
        angles = np.arctan2(np.linalg.norm(np.cross(first, second), axis=-1), (first * second).sum(axis=-1))
        outer = topology.outer_facets(cell, base.cells)[:, [[0, 1], [0, 2], [1, 2]]].reshape(-1, 2)
        numbers = topology.number(np.r_[outer, base.cells[:, edges].reshape(-1, 2)])
        sums = np.bincount(numbers[len(outer) :], angles.ravel())[numbers[: len(outer)]]
        return np.isin(np.arange(len(self.depths)), outer[sums > 1.2 * np.pi])

    def around(self, terms: np.ndarray) -> np.ndarray:
        """For each vertex, the sum of the `terms` of the base's cells around it."""
        cells = self.base.cells
        return np.bincount(cells.ravel(), terms.repeat(cells.shape[1]), len(self.depths))

    def least(self, terms: np.ndarray) -> np.ndarray:
        """For each vertex, the least of the `terms` of the base's cells around it."""
        least = np.full(len(self.depths), np.inf)
        np.minimum.at(least, self.base.cells, terms[:, None])
        return least

    def is_overshadowed(self, is_chosen: np.ndarray) -> np.ndarray:
        """For each vertex, whether one of some chosen others lies in all the base's cells around it."""
        cells, count = self.base.cells, len(is_chosen)
        one, other = cells[:, self.base.cell.entities[1]].reshape(-1, 2).T.astype(int)
        keys, shared = np.unique(np.r_[one * count + other, other * count + one], return_counts=True)
        vertex, neighbour = np.divmod(keys, count)
        is_within = (shared == self.around(np.ones(len(cells)))[vertex]) & is_chosen[neighbour]
        return np.bincount(vertex, is_within, count) > 0

    def with_gaps_closed(self, is_chosen: np.ndarray) -> np.ndarray:
        """A mask of vertices, with those on the boundary added of whose neighbours there most are chosen."""
        facets = topology.outer_facets(self.base.cell, self.base.cells)
        others = facets.shape[1] - 1
        chosen = np.bincount(facets.ravel(), is_chosen[facets].sum(axis=1).repeat(others + 1), len(is_chosen))
        return is_chosen | (2 * chosen > others * np.bincount(facets.ravel(), minlength=len(is_chosen)))

    def changed(
        self, depths: np.ndarray, counts: np.ndarray | None = None, halvings: np.ndarray | None = None
    ) -> tuple[Layout, np.ndarray]:
        """With other `depths`, each cell bisected `counts` times, and those at each vertex halved so often.

        Returns:
            The layout, and for each of its vertices the one whose depth it took, or itself.
        """
        base, dim = self.base, self.base.cell.dim
        counts = np.zeros(len(base.cells), int) if counts is None else counts
        if not base.cell.is_simplex and (counts.any() or np.isfinite(depths).any()):
            base = base.simplices()
            counts = (counts - dim - (dim == 3))[base.parents]
        layout = replace(self, base=base, depths=_padded(depths, len(base.points), np.inf))
        layout, sources = layout.bisected(counts, np.arange(len(base.points)))
        halvings = np.zeros(1, int) if halvings is None else halvings
        for k in range(halvings.max()):
            is_marked = _padded(halvings, len(sources), 0) > k
            layout, sources = layout.bisected(dim * is_marked[layout.base.cells].any(axis=1), sources)
        is_stuck = np.isfinite(layout.depths)[layout.base.cells].all(axis=1)  # which no layer could cut
        return layout.bisected(1 * is_stuck, sources, inherits=False)

    def bisected(
        self, counts: np.ndarray, sources: np.ndarray, inherits: bool = True
    ) -> tuple[Layout, np.ndarray]:
        """A new boundary vertex between two that have layers has them too, unless it is off their ridge."""
        if not (counts > 0).any():
            return self, sources
        base, ends = self.base.bisected(counts, self.pairs)
        depths = _padded(self.depths, len(base.points), np.inf)
        layout = replace(self, base=base, depths=depths)
        sources = np.r_[sources, np.arange(len(sources), len(depths))]
        has_layers = inherits and base.cell.dim > 1 and np.isfinite(depths).sum() > 1
        for vertex, own in enumerate(ends.tolist() if has_layers else [], len(depths) - len(ends)):
            shallower = max(own, key=depths.__getitem__)
            is_between = depths[shallower] < np.inf and layout.is_outer[vertex]
            if is_between and (layout.is_on_ridge[vertex] or not layout.is_on_ridge[own].all()):
                depths[vertex], sources[vertex] = depths[shallower], sources[shallower]
        return layout, sources

    @cached_property
    def pairs(self) -> Pairs:
        periodic = {Periodic.of(sides) for field in self.system.evolution.fields for sides in field.periodic}
        pairs = []
        for sides in periodic:
            one, other = map(self._vertices, sides)
            pairs.append((sides.matched(self.base.points, one, other), other))
        return pairs

    def _vertices(self, where: object) -> np.ndarray:
        interpolant = self.system.interpolant
        assert isinstance(interpolant, fem.Interpolant)
        entities = self.base.cell.entities[0]
        found = [self.base.inherited(*own, entities)[1:] for own in interpolant.selections[where]]  # type: ignore[index]
        return np.unique(np.concatenate([self.base.cells[cells, local] for cells, local in found]))


def _padded(values: np.ndarray, length: int, value: float) -> np.ndarray:
    return np.pad(values, (0, length - len(values)), constant_values=value)
