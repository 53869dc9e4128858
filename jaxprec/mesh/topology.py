"""How cells meet: the numbering of their edges and facets."""

from collections.abc import Callable

import numpy as np

from jaxprec.elements import Lagrange, ReferenceCell
from jaxprec.errors import InputError
from jaxprec.mesh import curved

CHUNK = 2**14  # cells at once, whose arrays stay in the cache


def by_chunks(function: Callable[[np.ndarray], np.ndarray], cells: np.ndarray) -> np.ndarray:
    """`function(cells)`, which treats each row alone."""
    first = function(cells[:CHUNK])
    result = np.empty((len(cells), *first.shape[1:]), first.dtype)
    result[:CHUNK] = first
    for k in range(CHUNK, len(cells), CHUNK):
        result[k : k + CHUNK] = function(cells[k : k + CHUNK])
    return result


def number(vertices: np.ndarray) -> np.ndarray:
    """Number the distinct sets of `vertices` (..., k) from 0, in lexicographic order. Returns (...)."""
    keys, base = np.zeros(vertices.shape[:-1], np.int64), vertices.max(initial=0) + 1
    for column in np.moveaxis(np.sort(vertices, axis=-1), -1, 0):
        if keys.max(initial=0) >= 2**62 // base:
            keys = np.unique(keys, return_inverse=True)[1]
        keys = keys * base + column
    return np.unique(keys, return_inverse=True)[1]


def distinct(vertices: np.ndarray) -> np.ndarray:
    """Each set of `vertices` (k, j) once, and sorted, unless it is a quadrilateral's, whose order matters."""
    first = np.unique(number(vertices), return_index=True)[1]
    return vertices[first] if vertices.shape[1] == 4 else np.sort(vertices[first])


def ranks(values: np.ndarray) -> np.ndarray:
    """The place of each value in the sorted last axis."""
    return values.argsort(axis=-1).argsort(axis=-1)


def orientations(cell: ReferenceCell, corners: np.ndarray) -> np.ndarray:
    """For the cells with these `corners` (m, v, d), 1 if they turn as the reference cell does, or else -1."""
    return np.sign(curved.determinants(Lagrange(cell, 1), corners, cell.centre[None])[:, 0])


def directions(vertices: np.ndarray) -> np.ndarray:
    """Of points, edges or polygons (..., k): 1 if they run from their least vertex to its lesser neighbour.

    Otherwise -1. It tells whether two cells list what they share in the same sense.
    """
    if vertices.shape[-1] < 3:
        return np.where(vertices[..., 0] <= vertices[..., -1], 1, -1)
    neighbours = (vertices.argmin(axis=-1)[..., None] + [1, -1]) % vertices.shape[-1]
    return directions(np.take_along_axis(vertices, neighbours, axis=-1))


def outer_facets(cell: ReferenceCell, cells: np.ndarray) -> np.ndarray:
    """The vertices (k, j) of the facets that belong to one of `cells` (m, v) only."""
    owners, sides = unpaired(cell, cells)
    facets = cells[owners[:, None], cell.facets[sides]]
    numbers = number(facets)
    sharing = np.bincount(numbers)
    if sharing.max(initial=0) > 2:
        raise InputError("A facet of the mesh belongs to more than two cells: some cells overlap or repeat.")
    outer = np.flatnonzero((sharing == 1)[numbers])
    return facets[outer[numbers[outer].argsort()]]


def unpaired(
    cell: ReferenceCell, cells: np.ndarray, signs: np.ndarray | None = None
) -> tuple[np.ndarray, ...]:
    """The cells (k,) and sides (k,) of the facets that do not occur twice, with opposite `signs` (m, f).

    A facet is known by the sum of its vertices' random tags, which sorts many times faster than they do. So
    the result may hold a few others.
    """
    tags = np.random.default_rng(0).integers(2**64, size=cells.max(initial=0) + 1, dtype=np.uint64) << 1
    incidence = np.eye(cells.shape[1], dtype=np.uint64)[cell.facets].sum(axis=1).T

    def keys_of(rows: np.ndarray) -> np.ndarray:
        return tags[rows] @ incidence

    keys = by_chunks(keys_of, cells).ravel()
    if signs is not None:
        keys += signs.ravel() > 0
    keys.sort()
    is_opposite = True if signs is None else keys[1:] != keys[:-1]
    keys >>= 1
    is_new = np.r_[True, keys[1:] != keys[:-1], True]
    is_pair = np.r_[False, is_new[:-2] & ~is_new[1:-1] & is_new[2:] & is_opposite, False]  # with the next
    odd = keys[~(is_pair[1:] | is_pair[:-1])]

    sieve = np.zeros(2 ** (16 * len(odd)).bit_length(), bool)
    sieve[odd & (len(sieve) - 1)] = True
    owners, sides = np.nonzero(by_chunks(lambda rows: sieve[keys_of(rows) >> 1 & (len(sieve) - 1)], cells))
    is_odd = np.isin(tags[cells[owners[:, None], cell.facets[sides]]].sum(axis=1) >> 1, odd)
    return owners[is_odd], sides[is_odd]


def find(cells: np.ndarray, entities: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Where each of the vertex sets `wanted` (k, j) is one of the local `entities` (e, j) of a cell.

    Returns:
        The cell and the local number of its first and of its last place, (2, k, 2). The cell is negative if
        it has none.
    """
    is_wanted = np.isin(np.arange(cells.max() + 1), wanted)[cells]
    near = np.unique(np.flatnonzero(is_wanted) // cells.shape[1])
    places = np.argwhere(is_wanted[near][:, entities].all(axis=-1))
    places[:, 0] = near[places[:, 0]]
    keys = number(np.vstack([wanted, cells[places[:, :1], entities[places[:, 1]]]]))
    first, last = found = np.full((2, keys.max() + 1), [[len(places)], [-1]])
    np.minimum.at(first, keys[len(wanted) :], np.arange(len(places)))
    np.maximum.at(last, keys[len(wanted) :], np.arange(len(places)))
    return np.vstack([places, [-1, -1]])[found[:, keys[: len(wanted)]]]
