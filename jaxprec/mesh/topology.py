"""How cells meet: the numbering of their edges and facets."""

from collections.abc import Callable

import numpy as np

from jaxprec.elements import ReferenceCell
from jaxprec.errors import InputError

CHUNK = 2**14  # the number of points, over all the cells of a chunk, whose arrays stay in the cache


def by_chunks(
    function: Callable[[np.ndarray], np.ndarray], cells: np.ndarray, points_per_cell: int = 1
) -> np.ndarray:
    """`function(cells)`, computed a chunk at a time. The function must treat each row alone."""
    size = max(CHUNK // points_per_cell, 1)
    first = function(cells[:size])
    result = np.empty((len(cells), *first.shape[1:]), first.dtype)
    result[:size] = first
    for start in range(size, len(cells), size):
        result[start : start + size] = function(cells[start : start + size])
    return result


def number(vertices: np.ndarray) -> np.ndarray:
    """Number the distinct sets of `vertices` (..., k) from 0, in lexicographic order. Returns (...)."""
    keys = np.zeros(vertices.shape[:-1], np.int64)
    base = vertices.max(initial=0) + 1
    for column in np.moveaxis(np.sort(vertices, axis=-1), -1, 0):
        if keys.max(initial=0) >= 2**62 // base:  # another digit would overflow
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


def search(numbers: np.ndarray, wanted: np.ndarray, order: np.ndarray) -> np.ndarray:
    """The index in `numbers`, which `order` sorts, of each of the `wanted`. Any index if it is missing."""
    return order[np.searchsorted(numbers, wanted, sorter=order).clip(max=len(order) - 1)]


def has_repeats(vertices: np.ndarray) -> np.ndarray:
    """Whether each row of `vertices` (..., k) lists a vertex twice."""
    return (np.diff(np.sort(vertices)) == 0).any(axis=-1)


def entities_of_size(cell: ReferenceCell, vertices: int) -> np.ndarray:
    """The entry of `cell.entities` whose entities have so many `vertices`, of the lowest dimension."""
    return cell.entities[dimension_of_size(cell, vertices)]


def dimension_of_size(cell: ReferenceCell, vertices: int) -> int:
    """The lowest dimension in which the entities of `cell` have so many `vertices`."""
    return next(dim for dim, entities in enumerate(cell.entities) if entities.shape[1] == vertices)


def directions(vertices: np.ndarray) -> np.ndarray:
    """The sense, 1 or -1, in which points, edges or polygons (..., k) list their `vertices`.

    The sense is 1 if the list runs from its least vertex to the lesser of that one's neighbours. So it tells
    whether two cells list a facet that they share in the same sense.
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
    """The cells (k,) and sides (k,) of the facets that do not occur exactly twice.

    With `signs` (m, facets), the two occurrences must also have opposite signs.

    Two facets' sums of `_vertex_hashes` can collide, so the result may hold a few other facets.
    """
    hashes = _vertex_hashes(cells) << 1  # the lowest bit is kept for the sign
    incidence = np.eye(cells.shape[1], dtype=np.uint64)[cell.facets].sum(axis=1).T

    def keys_of(rows: np.ndarray) -> np.ndarray:
        return hashes[rows] @ incidence

    keys = by_chunks(keys_of, cells).ravel()
    if signs is not None:
        keys += signs.ravel() > 0
    keys.sort()
    is_opposite = True if signs is None else keys[1:] != keys[:-1]
    keys >>= 1
    is_new = np.r_[True, keys[1:] != keys[:-1], True]
    starts_pair = np.r_[False, is_new[:-2] & ~is_new[1:-1] & is_new[2:] & is_opposite, False]
    unpaired_keys = keys[~(starts_pair[1:] | starts_pair[:-1])]

    # The sort has lost each key's cell. A table of the keys' low bits rules out most facets cheaply.
    sieve = np.zeros(2 ** (16 * len(unpaired_keys)).bit_length(), bool)
    low_bits = len(sieve) - 1
    sieve[unpaired_keys & low_bits] = True
    owners, sides = np.nonzero(by_chunks(lambda rows: sieve[(keys_of(rows) >> 1) & low_bits], cells))
    candidates = cells[owners[:, None], cell.facets[sides]]
    is_unpaired = np.isin(hashes[candidates].sum(axis=1) >> 1, unpaired_keys)
    return owners[is_unpaired], sides[is_unpaired]


def neighbours_of(cell: ReferenceCell, cells: np.ndarray) -> np.ndarray:
    """The cell beyond each facet of `cells` (m, v), or -1, (facets, m)."""
    hashes = _vertex_hashes(cells)[cells.T]
    keys = np.concatenate([hashes[facet].sum(axis=0) for facet in cell.facets])
    order = keys.argsort()
    pairs = np.flatnonzero(np.diff(keys[order]) == 0)
    first, second = order[pairs], order[pairs + 1]
    neighbours = np.full(len(keys), -1, np.int32)
    neighbours[first] = second % len(cells)
    neighbours[second] = first % len(cells)
    return neighbours.reshape(-1, len(cells))


def _vertex_hashes(cells: np.ndarray) -> np.ndarray:
    """A random number for each vertex. A facet's sum of them sorts far faster than its vertices."""
    return np.random.default_rng(0).integers(2**64, size=cells.max(initial=0) + 1, dtype=np.uint64)


def find(cells: np.ndarray, entities: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Where each of the vertex sets `wanted` (k, j) is one of the local `entities` (e, j) of a cell.

    Returns:
        The cell and the local number of each set's first and last occurrence, (2, k, 2). Both are -1 for a
        set that does not occur.
    """
    is_wanted = np.isin(np.arange(cells.max() + 1), wanted)[cells]
    near = np.unique(np.flatnonzero(is_wanted) // cells.shape[1])
    places = np.argwhere(is_wanted[near][:, entities].all(axis=-1))
    places[:, 0] = near[places[:, 0]]
    keys = number(np.vstack([wanted, cells[places[:, :1], entities[places[:, 1]]]]))
    wanted_keys, place_keys = np.split(keys, [len(wanted)])
    first = np.full(keys.max() + 1, len(places))
    last = np.full(keys.max() + 1, -1)
    np.minimum.at(first, place_keys, np.arange(len(places)))
    np.maximum.at(last, place_keys, np.arange(len(places)))
    places = np.vstack([places, [-1, -1]])  # the row that `first` and `last` start out pointing to
    return places[np.stack([first[wanted_keys], last[wanted_keys]])]
