"""How cells meet: the numbering of their edges and facets."""

import numpy as np

from jaxprec.elements import simplex
from jaxprec.errors import InputError


def number(vertices: np.ndarray) -> np.ndarray:
    """Number the distinct sets of `vertices` (..., k) from 0, in lexicographic order. Returns (...)."""
    keys, base = np.zeros(vertices.shape[:-1], np.int64), vertices.max(initial=0) + 1
    for column in np.moveaxis(np.sort(vertices, axis=-1), -1, 0):
        if keys.max(initial=0) >= 2**62 // base:
            keys = np.unique(keys, return_inverse=True)[1]
        keys = keys * base + column
    return np.unique(keys, return_inverse=True)[1]


def ranks(values: np.ndarray) -> np.ndarray:
    """The place of each value in the sorted last axis."""
    return values.argsort(axis=-1).argsort(axis=-1)


def sides(points: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """The side, 1 or -1, of each of its facets on which each cell lies, (m, d + 1).

    A facet's front is set by the order of its vertices' numbers, so it is the same for both its cells.
    """
    corners = points[np.sort(cells)]
    return np.sign(np.linalg.det(corners[:, 1:] - corners[:, :1]))[:, None] * (-1) ** ranks(cells)


def outer_facets(cells: np.ndarray) -> np.ndarray:
    """The vertices (k, d) of the facets that belong to one of `cells` (m, d + 1) only."""
    facets = cells[:, simplex(cells.shape[1] - 1).facets].reshape(-1, cells.shape[1] - 1)
    _, first, sharing = np.unique(number(facets), return_index=True, return_counts=True)
    if sharing.max() > 2:
        raise InputError("A facet of the mesh belongs to more than two cells: some cells overlap or repeat.")
    return facets[first[sharing == 1]]


def find(cells: np.ndarray, entities: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Where each of the vertex sets `wanted` (k, j) is one of the local `entities` (e, j) of a cell.

    Returns:
        The cell and the local number of its first and of its last place, (2, k, 2). The cell is negative if
        it has none.
    """
    places = np.argwhere(np.isin(cells, wanted)[:, entities].all(axis=-1))
    keys = number(np.vstack([wanted, cells[places[:, :1], entities[places[:, 1]]]]))
    first, last = found = np.full((2, keys.max() + 1), [[len(places)], [-1]])
    np.minimum.at(first, keys[len(wanted) :], np.arange(len(places)))
    np.maximum.at(last, keys[len(wanted) :], np.arange(len(places)))
    return np.vstack([places, [-1, -1]])[found[:, keys[: len(wanted)]]]
