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
THINNEST = 1e-13  # layer, relative to its vertex's coordinates, that rounding still leaves in shape
REENTRANT = 1.2 * np.pi  # the inner angle at an edge, above which a singularity is likely there


@dataclass(frozen=True, eq=False)
class Layout:
    """A geometrically graded mesh, kept as its bisected cells and the depths of the layers in them.

    The layers are made anew in each round, so bisection never meets a thin cell. A vertex is always one of
    the base's.

    Attributes:
        system: as the user stated it.
        base: the bisected cells.
        depths: for each vertex, the thickness of its innermost layer, or inf if it has none.
    """

    system: System
    base: Division
    depths: np.ndarray

    @classmethod
    def of(cls, system: System) -> Layout:
        """The system's own mesh."""
        assert system.interpolant is not None
        mesh = system.interpolant.mesh
        return cls(system, Division.whole(mesh.points, mesh.cells), np.full(len(mesh.points), np.inf))

    @cached_property
    def refined(self) -> System:
        """The system on the graded cells. A steady one must be `linearised` before it is used."""
        division = self._graded[0]
        if len(division.cells) == len(self._stated_mesh.cells):
            return self.system
        return restate.refined(self.system, RefinedMesh.of(self._stated_mesh, division))

    @property
    def parents(self) -> np.ndarray:
        """For each graded cell, the base's cell that it lies in."""
        return self._graded[1]

    @property
    def layers(self) -> np.ndarray:
        """For each graded cell, its layer in its parent, from 0 on the outside."""
        return self._graded[2]

    @cached_property
    def sizes(self) -> np.ndarray:
        """For each vertex, the mean size of the base's cells around it."""
        cell_sizes = np.ptp(self.base.points[self.base.cells], axis=1).max(axis=1)
        return self.sum_around(cell_sizes) / self.sum_around(np.ones(len(cell_sizes)))

    @cached_property
    def levels(self) -> np.ndarray:
        """For each vertex, its number of layers. Periodic images have the same."""
        is_curved = self._stated_mesh.degree > 1
        least = THINNEST * (abs(self.base.points).max(axis=1) + self.sizes * is_curved) + 1e-40
        depths = np.clip(self.depths, least, np.maximum(self.sizes, least))
        levels = np.round(np.log(depths / self.sizes) / np.log(RATIO)).clip(0).astype(int)
        for _ in range(self._stated_mesh.dim):  # as a corner is an image of an image
            for one, other in self._periodic_pairs:
                levels[one] = levels[other] = np.maximum(levels[one], levels[other])
        return levels

    @cached_property
    def is_on_boundary(self) -> np.ndarray:
        """For each vertex, whether it is on the boundary."""
        return np.isin(np.arange(len(self.depths)), topology.outer_facets(self.base.cell, self.base.cells))

    @cached_property
    def is_on_ridge(self) -> np.ndarray:
        """For each vertex, whether it is where a line of singularities is likely.

        That is on the boundary in 2D, and on a re-entrant edge in 3D.
        """
        cell = self.base.cell
        if cell.dim < 3:
            return self.is_on_boundary & (cell.dim == 2)
        tetrahedra = self.base if cell.is_simplex else self.base.simplices()
        return np.isin(np.arange(len(self.depths)), _reentrant_edges(tetrahedra))

    def sum_around(self, terms: np.ndarray) -> np.ndarray:
        """For each vertex, the sum of the `terms` of the base's cells around it."""
        cells = self.base.cells
        return np.bincount(cells.ravel(), terms.repeat(cells.shape[1]), len(self.depths))

    def min_around(self, terms: np.ndarray) -> np.ndarray:
        """For each vertex, the least of the `terms` of the base's cells around it."""
        least = np.full(len(self.depths), np.inf)
        np.minimum.at(least, self.base.cells, terms[:, None])
        return least

    def max_around(self, terms: np.ndarray) -> np.ndarray:
        """For each vertex, the greatest of the `terms` of the base's cells around it."""
        return -self.min_around(-terms)

    def is_covered_by(self, is_chosen: np.ndarray) -> np.ndarray:
        """For each vertex, whether one of its chosen neighbours belongs to all the cells around it."""
        cells = self.base.cells
        count = len(is_chosen)
        one, other = cells[:, self.base.cell.entities[1]].reshape(-1, 2).T.astype(int)
        directed_edges = np.r_[one * count + other, other * count + one]
        edges, cells_at_edge = np.unique(directed_edges, return_counts=True)
        vertex, neighbour = np.divmod(edges, count)
        cells_at_vertex = self.sum_around(np.ones(len(cells)))[vertex]
        is_covered = (cells_at_edge == cells_at_vertex) & is_chosen[neighbour]
        return np.bincount(vertex, is_covered, count) > 0

    def with_gaps_closed(self, is_chosen: np.ndarray) -> np.ndarray:
        """A mask of vertices, and each vertex on the boundary that has most of its neighbours there in it."""
        facets = topology.outer_facets(self.base.cell, self.base.cells)
        per_facet = facets.shape[1]
        chosen_in_facet = is_chosen[facets].sum(axis=1)
        chosen_neighbours = np.bincount(facets.ravel(), chosen_in_facet.repeat(per_facet), len(is_chosen))
        neighbours = (per_facet - 1) * np.bincount(facets.ravel(), minlength=len(is_chosen))
        return is_chosen | (2 * chosen_neighbours > neighbours)

    def adapted(
        self, depths: np.ndarray, bisections: np.ndarray | None = None, halvings: np.ndarray | None = None
    ) -> tuple[Layout, np.ndarray]:
        """The layout with other layers and smaller cells. Cells that are no simplices are first cut up.

        Args:
            depths: for each vertex, the thickness of its innermost layer, or inf.
            bisections: for each of the base's cells, how often to bisect it.
            halvings: for each vertex, how often to halve the cells around it.

        Returns:
            The layout, and for each of its vertices the one whose depth it took, or itself.
        """
        base = self.base
        dim = base.cell.dim
        if bisections is None:
            bisections = np.zeros(len(base.cells), int)
        if halvings is None:
            halvings = np.zeros(1, int)
        if not base.cell.is_simplex and (bisections.any() or np.isfinite(depths).any()):
            base = base.simplices()
            done_by_cutting = 4 if dim == 3 else dim
            bisections = (bisections - done_by_cutting)[base.parents]
        layout = replace(self, base=base, depths=_padded(depths, len(base.points), np.inf))
        layout, sources = layout.bisected(bisections, np.arange(len(base.points)))
        for k in range(halvings.max()):
            is_marked = _padded(halvings, len(sources), 0) > k
            layout, sources = layout.bisected(dim * is_marked[layout.base.cells].any(axis=1), sources)
        # Layers run from a vertex that has them to one that has none, so every cell needs one of the latter.
        has_only_layered = np.isfinite(layout.depths)[layout.base.cells].all(axis=1)
        return layout.bisected(has_only_layered.astype(int), sources, inherits=False)

    def bisected(
        self, counts: np.ndarray, sources: np.ndarray, inherits: bool = True
    ) -> tuple[Layout, np.ndarray]:
        """The layout with each cell bisected `counts` times, and the `sources` extended to its new vertices.

        With `inherits`, a new boundary vertex between two that have layers has them too, unless it is off
        their ridge.
        """
        if not (counts > 0).any():
            return self, sources
        base, parent_edges = self.base.bisected(counts, self._periodic_pairs)
        depths = _padded(self.depths, len(base.points), np.inf)
        layout = replace(self, base=base, depths=depths)
        sources = np.r_[sources, np.arange(len(sources), len(depths))]
        if not (inherits and base.cell.dim > 1 and np.isfinite(depths).sum() > 1):
            return layout, sources
        first_new = len(depths) - len(parent_edges)
        for vertex, ends in enumerate(parent_edges.tolist(), first_new):
            shallower = max(ends, key=depths.__getitem__)
            is_between = depths[shallower] < np.inf and layout.is_on_boundary[vertex]
            if is_between and (layout.is_on_ridge[vertex] or not layout.is_on_ridge[ends].all()):
                depths[vertex] = depths[shallower]
                sources[vertex] = sources[shallower]
        return layout, sources

    @property
    def _stated_mesh(self) -> Mesh:
        assert self.system.interpolant is not None
        return self.system.interpolant.mesh

    @cached_property
    def _graded(self) -> tuple[Division, np.ndarray, np.ndarray]:
        """The graded cells, their `parents` and their `layers`."""
        if self.levels.any():
            return self.base.graded(self.levels, RATIO)
        return self.base, np.arange(len(self.base.cells)), np.zeros(len(self.base.cells), int)

    @cached_property
    def _periodic_pairs(self) -> Pairs:
        periodic = {Periodic.of(sides) for field in self.system.evolution.fields for sides in field.periodic}
        pairs = []
        for sides in periodic:
            one, other = map(self._vertices_on, sides)
            pairs.append((sides.matched(self.base.points, one, other), other))
        return pairs

    def _vertices_on(self, side: object) -> np.ndarray:
        interpolant = self.system.interpolant
        assert isinstance(interpolant, fem.Interpolant)
        vertices = []
        for cells, corners in interpolant.selections[side]:  # type: ignore[index]
            _, children, local = self.base.inherited(cells, corners, self.base.cell.entities[0])
            vertices.append(self.base.cells[children, local])
        return np.unique(np.concatenate(vertices))


def _reentrant_edges(tetrahedra: Division) -> np.ndarray:
    """The vertices (k, 2) of the boundary's edges around which the dihedral angles sum to over REENTRANT."""
    cell = tetrahedra.cell
    cells = tetrahedra.cells
    edges = cell.entities[1]
    with_opposite = np.c_[edges, edges[::-1]]
    start, end, one, other = np.moveaxis(tetrahedra.points[cells][:, with_opposite], 2, 0)
    first = np.cross(end - start, one - start)
    second = np.cross(end - start, other - start)
    angles = np.arctan2(np.linalg.norm(np.cross(first, second), axis=-1), (first * second).sum(axis=-1))
    outer = topology.outer_facets(cell, cells)[:, [[0, 1], [0, 2], [1, 2]]].reshape(-1, 2)
    numbers = topology.number(np.r_[outer, cells[:, edges].reshape(-1, 2)])
    sums = np.bincount(numbers[len(outer) :], angles.ravel())
    return outer[sums[numbers[: len(outer)]] > REENTRANT]


def _padded(values: np.ndarray, length: int, value: float) -> np.ndarray:
    return np.pad(values, (0, length - len(values)), constant_values=value)
