"""Dividing a mesh's cells into smaller ones that conform, and that know where they lie in the old."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import permutations

import numpy as np

from jaxprec.elements import Lagrange, ReferenceCell, subdivision
from jaxprec.elements.cell import reference_cell
from jaxprec.mesh import topology
from jaxprec.mesh.nodes import cell_nodes

Pairs = Sequence[tuple[np.ndarray, np.ndarray]]
"""For each pair of periodic sides, their vertices in matching order."""

# Along this direction no two vertices tie, and no two edges tie in a length that it has stretched slightly.
# A translation changes neither order, so periodic sides are divided alike.
GENERIC = np.sqrt([0.2, 0.3, 0.7])
KEY_BASE = 2**31  # an edge's key has its two ends as digits in this base


@dataclass(frozen=True)
class Division:
    """Cells inside the cells of a coarse mesh. The coarse vertices come first, and keep their numbers.

    Attributes:
        points: (n, d) the vertices, as if the coarse cells were straight.
        cells: (m, v) the vertices of each cell.
        parents: (m,) the coarse cell that holds each.
        weights: (m, v, w) each vertex as a weighted mean of its parent's vertices. For a vertex on a side of
            the parent, the weights of the vertices off that side are exactly zero.
    """

    points: np.ndarray
    cells: np.ndarray
    parents: np.ndarray
    weights: np.ndarray

    @classmethod
    def whole(cls, points: np.ndarray, cells: np.ndarray) -> Division:
        """The division that leaves every cell whole."""
        weights = np.tile(np.eye(cells.shape[1]), (len(cells), 1, 1))
        return cls(points, cells, np.arange(len(cells)), weights)

    @property
    def cell(self) -> ReferenceCell:
        return reference_cell(self.points.shape[1], self.cells.shape[1])

    def halved(self) -> Division:
        """Cut each edge in two. A tetrahedron's inner octahedron is cut along its shortest diagonal."""
        cell = self.cell
        division = self
        if cell.name == "tetrahedron":
            orders = np.array([[0, 1, 2, 3], [0, 2, 1, 3], [0, 1, 3, 2]])
            diagonals = np.einsum("mkvd,v->mkd", self.points[self.cells[:, orders]], [1, -1, 1, -1])
            order = orders[np.linalg.norm(diagonals, axis=-1).argmin(axis=1)]
            rows = np.arange(len(order))[:, None]
            division = replace(self, cells=self.cells[rows, order], weights=self.weights[rows, order])
        nodes = Lagrange(cell, 2).nodes
        pieces = (subdivision.pieces(cell, 2)[..., None, :] == nodes).all(axis=-1).argmax(axis=-1)
        return division._cut(pieces)  # noqa: SLF001

    def simplices(self) -> Division:
        """Cut quadrilaterals into 4 triangles and hexahedra into 24 tetrahedra, about their centres."""
        cell = self.cell
        if cell.is_simplex:
            return self
        dofs = Lagrange(cell, 2).entity_dofs
        centre = dofs[-1][0, 0]
        if cell.dim == 2:
            return self._cut(np.array([[*edge, centre] for edge in cell.facets]))
        tetrahedra = []
        for face, face_centre in zip(cell.facets, dofs[2][:, 0], strict=True):
            tetrahedra += [[face[k - 1], face[k], face_centre, centre] for k in range(4)]
        return self._cut(np.array(tetrahedra))

    def bisected(self, counts: np.ndarray, pairs: Pairs = ()) -> tuple[Division, np.ndarray]:
        """Bisect each simplex `counts` times at its longest edge, and others until they conform (Rivara).

        Returns:
            The division, and the ends (k, 2) of the edge that each new vertex lies on.
        """
        division = self
        edges = self.cell.entities[1]
        midpoints = _Midpoints(self.points, pairs)
        while True:
            keys = _keys(division.cells[:, edges])
            has_hanging_node = (midpoints.find(keys) >= 0).any(axis=1)
            is_active = (counts > 0) | has_hanging_node
            active = np.flatnonzero(is_active)
            if not len(active):
                return division, midpoints.ends
            vectors = np.diff(midpoints.points[division.cells[active][:, edges]], axis=2)[:, :, 0]
            lengths = (vectors**2).sum(axis=-1) + 1e-4 * (vectors @ GENERIC[: vectors.shape[-1]]) ** 2
            longest = lengths.argmax(axis=1)
            new_vertices = midpoints.cut(keys[active, longest])
            # Each active cell gets a copy. The midpoint replaces one end in the cell, and one in the copy.
            sources = np.r_[np.arange(len(counts)), active]
            copies = np.arange(len(counts), len(sources))
            cells = division.cells[sources]
            weights = division.weights[sources]
            first, second = edges[longest].T
            new_weights = (weights[active, first] + weights[active, second]) / 2
            for rows, end in (active, first), (copies, second):
                cells[rows, end] = new_vertices
                weights[rows, end] = new_weights
            counts = (counts - is_active)[sources]
            division = Division(midpoints.points, cells, division.parents[sources], weights)

    def graded(self, levels: np.ndarray, ratio: float) -> tuple[Division, np.ndarray, np.ndarray]:
        """Slice the simplices around some vertices into layers that shrink geometrically towards them.

        Where such vertices are neighbours, the layers follow the edge or the face between them, and are thin.

        Args:
            levels: for each vertex, how often the edges from it to those with a level of 0 are cut.
            ratio: of one cut's distance from the vertex to that of the last.

        Returns:
            The division, the cell that each new one lies in, and its layer there, from 0 on the outside.
        """
        count, dim = self.points.shape
        rows, layers, near, far, depths = self._layers(levels)
        sources = self.cells[rows[:, None], near]
        targets = self.cells[rows[:, None], far]
        is_at_source = depths > levels[sources]
        fractions = np.where(is_at_source, 0, ratio**depths)[..., None]
        # A vertex's key is its number if it is an old one, and otherwise tells its edge and its depth.
        keys = count + (sources * count + targets) * (levels.max() + 2) + depths
        keys = np.where(depths == 0, targets, keys)
        keys = np.where(is_at_source, sources, keys)
        is_kept = ~topology.has_repeats(keys)

        def between(start: np.ndarray, end: np.ndarray) -> np.ndarray:
            return np.where(fractions == 1, end, start + fractions * (end - start))[is_kept]

        numbers, cells = np.unique(np.r_[np.arange(count), keys[is_kept].ravel()], return_inverse=True)
        cells = cells[count:].reshape(-1, dim + 1)
        points = np.resize(self.points, (len(numbers), dim))
        points[cells] = between(self.points[sources], self.points[targets])
        weights = between(self.weights[rows[:, None], near], self.weights[rows[:, None], far])
        rows = rows[is_kept]
        return Division(points, cells, self.parents[rows], weights), rows, layers[is_kept]

    def _layers(self, levels: np.ndarray) -> tuple[np.ndarray, ...]:
        """The simplices of `graded`, including the ones that collapse.

        Each new vertex lies on an edge from a near vertex, which has levels, to a far one, which has none.

        Returns:
            For each simplex, its cell (k,) and its layer (k,). For each of its vertices (k, v), the local
            near vertex, the local far vertex, and the depth: 0 at the far vertex, and 1 more with each cut.
        """
        size = self.cells.shape[1]
        cell_levels = levels[self.cells]
        ranks = (self.points @ GENERIC[: size - 1])[self.cells]
        near_first = np.lexsort((ranks, cell_levels == 0))
        near_counts = (cell_levels > 0).sum(axis=1) % size  # a cell with no far vertex stays whole too
        whole = np.flatnonzero(near_counts == 0)
        themselves = np.broadcast_to(np.arange(size), (len(whole), size))
        parts: list[tuple[np.ndarray, ...]] = [
            (whole, np.zeros_like(whole), themselves, themselves, np.zeros_like(themselves))
        ]
        for near_count in range(1, size):
            chosen = np.flatnonzero(near_counts == near_count)
            layer_counts = 1 + cell_levels[chosen].max(axis=1, initial=0)
            rows = chosen.repeat(layer_counts)
            starts = np.cumsum(layer_counts) - layer_counts
            layers = np.arange(len(rows)) - starts.repeat(layer_counts)
            near, far = np.hsplit(near_first[rows], [near_count])
            for i, j, step in _staircases(near_count, size - near_count):
                parts.append((rows, layers, near[:, i], far[:, j], layers[:, None] + step))
        return tuple(np.concatenate(column) for column in zip(*parts, strict=True))

    def inherited(
        self, cells: np.ndarray, corners: np.ndarray, entities: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Which of the local `entities` (e, j) lie in some coarse ones: the `corners` (k, i) of `cells` (k,).

        Returns:
            For each such fine entity, the coarse entity's row, the fine cell, and the row in `entities`.
        """
        rows, children = self.children(cells)
        is_off = np.ones((len(cells), self.weights.shape[-1]))
        is_off[np.arange(len(cells))[:, None], corners] = 0
        is_on = np.einsum("pvw,pw->pv", self.weights[children], is_off[rows]) == 0
        holders, local = np.nonzero(is_on[:, entities].all(axis=-1))
        return rows[holders], children[holders], local

    def children(self, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For every fine cell inside the coarse `cells`, its parent's row in `cells`, and its own number."""
        order = np.argsort(self.parents, kind="stable")
        starts, stops = (np.searchsorted(self.parents[order], cells, side) for side in ("left", "right"))
        counts = stops - starts
        rows = np.arange(len(cells)).repeat(counts)
        return rows, order[np.arange(len(rows)) + (stops - np.cumsum(counts))[rows]]

    def _cut(self, pieces: np.ndarray) -> Division:
        """Cut each cell into `pieces` (k, v), whose vertices are nodes of the element of degree 2."""
        count, size = pieces.shape
        element = Lagrange(self.cell, 2)
        vertex_weights = Lagrange(self.cell, 1).tabulate(element.nodes)[0]
        nodes = cell_nodes(self.cells, element)
        points = np.empty((nodes.max() + 1, self.points.shape[1]))
        points[nodes] = vertex_weights @ self.points[self.cells]
        used, cells = np.unique(nodes[:, pieces], return_inverse=True)
        weights = (vertex_weights @ self.weights)[:, pieces].reshape(-1, size, self.weights.shape[-1])
        return Division(points[used], cells.reshape(-1, size), self.parents.repeat(count), weights)


class _Midpoints:
    """The vertices so far, and the edges that are cut. A periodic edge is cut with its image."""

    def __init__(self, points: np.ndarray, pairs: Pairs) -> None:
        self.points = points
        self._first_midpoint = len(points)
        self._keys = np.zeros(0, int)  # the cut edges, in the order of their midpoints
        self._order = np.zeros(0, int)  # the order that sorts the keys
        # For each periodic pair, in both directions, the image of each vertex or -1.
        self._images = [np.full(len(points), -1) for _ in range(2 * len(pairs))]
        for k, (one, other) in enumerate(pairs):
            self._images[2 * k][one] = other
            self._images[2 * k + 1][other] = one

    @property
    def ends(self) -> np.ndarray:
        """The ends (k, 2) of the edge that each midpoint lies on."""
        return np.stack(np.divmod(self._keys, KEY_BASE), axis=1)

    def find(self, keys: np.ndarray) -> np.ndarray:
        """The vertex on each edge, or -1."""
        if not len(self._keys):
            return np.full(keys.shape, -1)
        places = topology.search(self._keys, keys, self._order)
        return np.where(self._keys[places] == keys, self._first_midpoint + places, -1)

    def cut(self, keys: np.ndarray) -> np.ndarray:
        """Cut the edges that are still whole, and their periodic images. Returns the vertex on each edge."""
        start = len(self._keys)
        new = np.unique(keys[self.find(keys) < 0])
        while len(new):
            self._keys = np.r_[self._keys, new]
            self._order = np.argsort(self._keys)
            ends = self.ends[-len(new) :]
            self.points = np.r_[self.points, self.points[ends].mean(axis=1)]
            images = np.array([_keys(image[ends]) for image in self._images], int)
            new = np.unique(images[(images >= 0) & (self.find(images) < 0)])
        ends = self.ends[start:]
        self._images = [np.r_[image, self.find(_keys(image[ends]))] for image in self._images]
        return self.find(keys)


def _keys(edges: np.ndarray) -> np.ndarray:
    """One number for each of the `edges` (..., 2). It is negative if an end is."""
    return edges.min(axis=-1).astype(int) * KEY_BASE + edges.max(axis=-1)


def _staircases(first: int, second: int) -> list[np.ndarray]:
    """The staircase triangulation of the product of an interval and two simplices of so many vertices.

    Returns:
        For each simplex, the indices (3, v) of its vertices in the first, the second and the interval.
    """
    axes = [0] * (first - 1) + [1] * (second - 1) + [2]
    simplices = []
    for order in sorted(set(permutations(axes))):
        steps = np.eye(3, dtype=int)[list(order)]
        simplices.append(np.cumsum(np.r_[np.zeros((1, 3), int), steps], axis=0).T)
    return simplices
