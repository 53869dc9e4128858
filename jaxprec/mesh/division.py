"""Dividing a mesh's cells into smaller ones that conform, and that know where they lie in the old."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import permutations

import numpy as np

from jaxprec.elements import Lagrange, ReferenceCell, subdivision
from jaxprec.elements.cell import reference_cell
from jaxprec.mesh.nodes import cell_nodes

Pairs = Sequence[tuple[np.ndarray, np.ndarray]]
"""For each two periodic sides, their vertices in matching order."""

# Along this direction no two vertices tie, and no two edges tie in a length that it has stretched slightly.
# A translation changes neither order, so periodic sides are divided alike.
GENERIC = np.sqrt([0.2, 0.3, 0.7])


@dataclass(frozen=True)
class Division:
    """Cells inside those of a coarse mesh. Its vertices come first, and keep their numbers.

    Attributes:
        points: (n, d) the vertices, as if the coarse cells were straight.
        cells: (m, v) the vertices of each cell.
        parents: (m,) the coarse cell that holds each.
        weights: (m, v, w) the shares of that cell's vertices in each vertex. Off a side's own they are zero.
    """

    points: np.ndarray
    cells: np.ndarray
    parents: np.ndarray
    weights: np.ndarray

    @classmethod
    def whole(cls, points: np.ndarray, cells: np.ndarray) -> Division:
        return cls(points, cells, np.arange(len(cells)), np.tile(np.eye(cells.shape[1]), (len(cells), 1, 1)))

    @property
    def cell(self) -> ReferenceCell:
        return reference_cell(self.points.shape[1], self.cells.shape[1])

    def halved(self) -> Division:
        """With each edge cut in two. A tetrahedron's inner octahedron is cut along its shortest diagonal."""
        cell, division = self.cell, self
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
        """Quadrilaterals are cut into 4 triangles and hexahedra into 24 tetrahedra, about their centres."""
        cell = self.cell
        if cell.is_simplex:
            return self
        dofs = Lagrange(cell, 2).entity_dofs
        centre = dofs[-1][0, 0]
        if cell.dim == 2:
            return self._cut(np.array([[*edge, centre] for edge in cell.facets]))
        sides = zip(cell.facets, dofs[2][:, 0], strict=True)
        return self._cut(
            np.array([[face[k - 1], face[k], own, centre] for face, own in sides for k in range(4)])
        )

    def bisected(self, counts: np.ndarray, pairs: Pairs = ()) -> tuple[Division, np.ndarray]:
        """Bisect each simplex `counts` times at its longest edge, and others until they conform (Rivara).

        Returns:
            The division, and the ends (k, 2) of the edge that each new vertex lies on.
        """
        division, edges = self, self.cell.entities[1]
        midpoints = _Midpoints(self.points, pairs)
        while True:
            keys = _keys(division.cells[:, edges])
            active = np.flatnonzero((counts > 0) | (midpoints.find(keys) >= 0).any(axis=1))
            if not len(active):
                return division, midpoints.ends
            vectors = np.diff(midpoints.points[division.cells[active][:, edges]], axis=2)[:, :, 0]
            lengths = (vectors**2).sum(axis=-1) + 1e-4 * (vectors @ GENERIC[: vectors.shape[-1]]) ** 2
            longest = lengths.argmax(axis=1)
            new = midpoints.made(keys[active, longest])
            sources = np.r_[np.arange(len(counts)), active]
            cells, weights = division.cells[sources], division.weights[sources]
            first, second = edges[longest].T
            middle = (weights[active, first] + weights[active, second]) / 2
            for rows, end in (active, first), (np.arange(len(counts), len(sources)), second):
                cells[rows, end] = new
                weights[rows, end] = middle
            counts = (counts - np.isin(np.arange(len(counts)), active))[sources]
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
        count, size = len(self.points), self.cells.shape[1]
        ranks = (self.points @ GENERIC[: size - 1])[self.cells]
        order = np.lexsort((ranks, levels[self.cells] == 0))
        inner = (levels[self.cells] > 0).sum(axis=1) % size
        whole = np.flatnonzero(inner == 0)
        # Each new vertex is a local vertex that has levels, a local vertex that has none, and a layer.
        parts = [
            (whole, 0 * whole, *np.broadcast_arrays(np.arange(size), np.arange(size), 0 * self.cells[whole]))
        ]
        for own in range(1, size):
            chosen = np.flatnonzero(inner == own)
            slabs = 1 + levels[self.cells[chosen]].max(axis=1, initial=0)
            rows = chosen.repeat(slabs)
            layers = np.arange(len(rows)) - (np.cumsum(slabs) - slabs).repeat(slabs)
            for i, j, step in _staircases(own, size - own):
                parts.append(
                    (rows, layers, order[rows][:, i], order[rows][:, own + j], layers[:, None] + step)
                )
        rows, layers, near, far, depth = map(np.concatenate, zip(*parts, strict=True))
        source, target = (self.cells[rows[:, None], local] for local in (near, far))
        is_collapsed = depth > levels[source]
        shares = np.where(is_collapsed, 0, ratio**depth)[..., None]
        keys = count + (source * count + target) * (levels.max() + 2) + depth
        keys = np.where(is_collapsed, source, np.where(depth == 0, target, keys))
        is_kept = (np.diff(np.sort(keys), axis=1) > 0).all(axis=1)

        def between(near: np.ndarray, far: np.ndarray) -> np.ndarray:
            return np.where(shares == 1, far, near + shares * (far - near))[is_kept]

        numbers, cells = np.unique(np.r_[np.arange(count), keys[is_kept].ravel()], return_inverse=True)
        cells = cells[count:].reshape(-1, size)
        points = np.resize(self.points, (len(numbers), size - 1))
        points[cells] = between(self.points[source], self.points[target])
        weights = between(self.weights[rows[:, None], near], self.weights[rows[:, None], far])
        rows = rows[is_kept]
        return Division(points, cells, self.parents[rows], weights), rows, layers[is_kept]

    def inherited(
        self, cells: np.ndarray, corners: np.ndarray, entities: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Which of the local `entities` (e, j) lie in some coarse ones: the `corners` (k, i) of `cells` (k,).

        Returns:
            For each that does, the coarse entity's row, its own cell, and its row in `entities`.
        """
        rows, children = self.children(cells)
        is_off = np.ones((len(cells), self.weights.shape[-1]))
        is_off[np.arange(len(cells))[:, None], corners] = 0
        is_on = np.einsum("pvw,pw->pv", self.weights[children], is_off[rows]) == 0
        found, local = np.nonzero(is_on[:, entities].all(axis=-1))
        return rows[found], children[found], local

    def children(self, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """All the cells inside some coarse `cells`, after the row in those that each belongs to."""
        order = np.argsort(self.parents, kind="stable")
        starts, stops = (np.searchsorted(self.parents[order], cells, side) for side in ("left", "right"))
        counts = stops - starts
        rows = np.arange(len(cells)).repeat(counts)
        return rows, order[np.arange(len(rows)) + (stops - np.cumsum(counts))[rows]]

    def _cut(self, pieces: np.ndarray) -> Division:
        """Into `pieces` (k, v) between the nodes of degree 2."""
        element = Lagrange(self.cell, 2)
        shares = Lagrange(self.cell, 1).tabulate(element.nodes)[0]
        nodes = cell_nodes(self.cells, element)
        points = np.empty((nodes.max() + 1, self.points.shape[1]))
        points[nodes] = shares @ self.points[self.cells]
        used, cells = np.unique(nodes[:, pieces], return_inverse=True)
        weights = (shares @ self.weights)[:, pieces].reshape(-1, pieces.shape[1], self.weights.shape[-1])
        return Division(
            points[used], cells.reshape(-1, pieces.shape[1]), self.parents.repeat(len(pieces)), weights
        )


class _Midpoints:
    """The vertices so far, and the edges that are cut. A periodic edge is cut with its image."""

    def __init__(self, points: np.ndarray, pairs: Pairs) -> None:
        self.points = points
        self._first = len(points)
        self._keys = np.zeros(0, int)
        self._order = np.zeros(0, int)
        self._images = [np.full(len(points), -1) for _ in range(2 * len(pairs))]
        for k, (one, other) in enumerate(pairs):
            self._images[2 * k][one] = other
            self._images[2 * k + 1][other] = one

    @property
    def ends(self) -> np.ndarray:
        return np.stack(np.divmod(self._keys, 2**31), axis=1)

    def find(self, keys: np.ndarray) -> np.ndarray:
        """The vertex on each edge, or -1."""
        if not len(self._keys):
            return np.full(keys.shape, -1)
        places = self._order[
            np.searchsorted(self._keys, keys, sorter=self._order).clip(max=len(self._keys) - 1)
        ]
        return np.where(self._keys[places] == keys, self._first + places, -1)

    def made(self, keys: np.ndarray) -> np.ndarray:
        """The vertex on each edge."""
        start = len(self._keys)
        new = np.unique(keys[self.find(keys) < 0])
        while len(new):
            self._keys = np.r_[self._keys, new]
            self._order = np.argsort(self._keys)
            ends = self.ends[-len(new) :]
            self.points = np.r_[self.points, self.points[ends].mean(axis=1)]
            new = np.concatenate([new[:0], *(_keys(image[ends]) for image in self._images)])
            new = np.unique(new[(new >= 0) & (self.find(new) < 0)])
        ends = self.ends[start:]
        self._images = [np.r_[image, self.find(_keys(image[ends]))] for image in self._images]
        return self.find(keys)


def _keys(edges: np.ndarray) -> np.ndarray:
    """One number for each of the `edges` (..., 2). It is negative if an end is."""
    return edges.min(axis=-1).astype(int) * 2**31 + edges.max(axis=-1)


def _staircases(first: int, second: int) -> list[np.ndarray]:
    """The simplices of a product of two simplices of so many vertices and an interval, as indices (3, v)."""
    orders = sorted(set(permutations([0] * (first - 1) + [1] * (second - 1) + [2])))
    return [
        np.cumsum(np.r_[np.zeros((1, 3), int), np.eye(3, dtype=int)[list(order)]], axis=0).T
        for order in orders
    ]
