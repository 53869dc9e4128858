"""Reference cells and their local numbering."""

from dataclasses import dataclass, field
from functools import cache, cached_property, reduce
from itertools import combinations, permutations
from typing import Any

import numpy as np


@dataclass(frozen=True)
class ReferenceCell:
    """The cell of which every cell of a mesh is an image. Two are equal if their names are.

    Attributes:
        name: such as "triangle".
        vertices: the coordinates of the vertices, (v, d).
        entities: for each dimension from 0 to d, the vertices of each entity, (count, its vertices). So
            `entities[1]` holds the edges.
        facets: the entities of dimension d - 1, in the order in which a mesh numbers a cell's sides.
        normals: each facet's outward normal, (facets, d), as long as the ratio of the facet's size to that
            of `facet_cell`, which is what Nanson's formula needs.
        facet_cell: the reference cell of the facets. None for a point.
    """

    name: str
    vertices: np.ndarray = field(compare=False, repr=False)
    entities: tuple[np.ndarray, ...] = field(compare=False, repr=False)
    facets: np.ndarray = field(compare=False, repr=False)
    normals: np.ndarray = field(compare=False, repr=False)
    facet_cell: "ReferenceCell | None" = field(compare=False, repr=False)

    @property
    def dim(self) -> int:
        return self.vertices.shape[1]

    @property
    def is_simplex(self) -> bool:
        return len(self.vertices) == self.dim + 1

    @property
    def centre(self) -> np.ndarray:
        return self.vertices.mean(axis=0)

    @property
    def metric(self) -> np.ndarray:
        """The tensor (d, d) in which every edge has length 1, so that it favours no vertex."""
        return self.normals.T @ self.normals / 2

    @cached_property
    def windings(self) -> np.ndarray:
        """For each facet, 1 if its vertices are listed anticlockwise as seen from outside, or else -1."""
        corners = self.vertices[self.facets]
        tangents = (corners - corners[:, :1])[:, 1 : self.dim]
        return np.sign(np.linalg.det(np.concatenate([self.normals[:, None], tangents], axis=1)))

    def heights(self, xi: np.ndarray) -> np.ndarray:
        """The heights (..., facets) of points `xi` (..., d) above the facets, with 1 at the far vertices.

        A point is inside if no height is negative. In a simplex the heights are the barycentric coordinates.
        """
        return (self.vertices @ self.normals.T).max(axis=0) - xi @ self.normals.T

    def column_heights(self, xi: Any) -> list[Any]:
        """The `heights` of points (d, ...) in NumPy or JAX, as a list over the facets."""
        heights = []
        for normal, height in zip(self.normals.tolist(), self._offsets, strict=True):
            for slope, coordinate in zip(normal, xi, strict=True):
                if slope:
                    height = height - slope * coordinate
            heights.append(height)
        return heights

    def depth(self, xi: Any) -> Any:
        """The least of the `column_heights`, which is negative outside the cell."""
        return reduce(xi.__array_namespace__().minimum, self.column_heights(xi))

    @cached_property
    def _offsets(self) -> list[float]:
        """The heights of the origin."""
        return self.heights(np.zeros(self.dim)).tolist()


@cache
def simplex(dim: int) -> ReferenceCell:
    """The unit point, interval, triangle or tetrahedron, for `dim` from 0 to 3.

    Vertex 0 is the origin and vertex k the k-th unit vector. Facet k lies opposite vertex k. Entities are in
    lexicographic order.

    Example:
        >>> simplex(2).entities[1].tolist()
        [[0, 1], [0, 2], [1, 2]]
    """
    return ReferenceCell(
        name=("point", "interval", "triangle", "tetrahedron")[dim],
        vertices=np.vstack([np.zeros(dim), np.eye(dim)]),
        entities=tuple(np.array(list(combinations(range(dim + 1), k + 1))) for k in range(dim + 1)),
        facets=np.array(list(combinations(range(dim + 1), dim))[::-1]),
        normals=np.vstack([np.ones(dim), -np.eye(dim)]),
        facet_cell=simplex(dim - 1) if dim else None,
    )


@cache
def cube(dim: int) -> ReferenceCell:
    """The unit point, interval, quadrilateral or hexahedron, for `dim` from 0 to 3.

    Vertices, edges and faces are in VTK's order. A face lists its vertices around it.

    Example:
        >>> cube(2).vertices.tolist()
        [[0.0, 0.0], [1.0, 0.0], [1.0, 1.0], [0.0, 1.0]]
    """
    if dim < 2:
        return simplex(dim)
    vertices = np.array([[0.0, 0], [1, 0], [1, 1], [0, 1]])
    ring = np.array([[0, 1], [1, 2], [2, 3], [3, 0]])
    edges_and_faces = [ring]
    if dim == 3:
        vertices = np.c_[np.tile(vertices, (2, 1)), np.repeat([0, 1], 4)]
        faces = [[0, 3, 7, 4], [1, 2, 6, 5], [0, 1, 5, 4], [3, 2, 6, 7], [0, 1, 2, 3], [4, 5, 6, 7]]
        edges = np.vstack([ring, ring + 4, np.c_[0:4, 4:8]])
        edges_and_faces = [edges, np.array(faces)]
    numbers = np.arange(len(vertices))
    facets = edges_and_faces[-1]
    return ReferenceCell(
        name=("quadrilateral", "hexahedron")[dim - 2],
        vertices=vertices,
        entities=(numbers[:, None], *edges_and_faces, numbers[None]),
        facets=facets,
        normals=2 * vertices[facets].mean(axis=1) - 1,
        facet_cell=cube(dim - 1),
    )


def reference_cell(dim: int, vertices: int) -> ReferenceCell:
    """The cube of dimension `dim` if a cube has that many `vertices`, or else the simplex."""
    return cube(dim) if vertices == 2**dim else simplex(dim)


def barycentric(xi: np.ndarray) -> np.ndarray:
    """The barycentric coordinates (..., d + 1) of points `xi` (..., d) in the reference simplex."""
    return np.concatenate([1 - xi.sum(axis=-1, keepdims=True), xi], axis=-1)


@cache
def oriented_facets(cell: ReferenceCell) -> np.ndarray:
    """Each facet's vertices in every order in which a neighbour can list them. `cell.facets` come first."""
    count = cell.facets.shape[1]
    orders = list(permutations(range(count)))
    if count == 4:  # opposite corners of a quadrilateral stay opposite
        orders = [order for order in orders if (order[0] - order[2]) % 2 == 0]
    return np.concatenate([cell.facets[:, order] for order in orders])
