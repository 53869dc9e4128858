"""Reference cells and their local numbering."""

from dataclasses import dataclass, field
from functools import cache
from itertools import combinations

import numpy as np


@dataclass(frozen=True)
class ReferenceCell:
    """The cell of which every cell of a mesh is an image. Two are equal if their names are.

    Attributes:
        name: such as "triangle".
        vertices: their coordinates, (v, d).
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
        ("point", "interval", "triangle", "tetrahedron")[dim],
        np.vstack([np.zeros(dim), np.eye(dim)]),
        tuple(np.array(list(combinations(range(dim + 1), k + 1))) for k in range(dim + 1)),
        np.array(list(combinations(range(dim + 1), dim))[::-1]),
        np.vstack([np.ones(dim), -np.eye(dim)]),
        simplex(dim - 1) if dim else None,
    )


def barycentric(xi: np.ndarray) -> np.ndarray:
    """The barycentric coordinates (..., d + 1) of points `xi` (..., d) in the reference simplex."""
    return np.concatenate([1 - xi.sum(axis=-1, keepdims=True), xi], axis=-1)
