"""Places where cells overlap, or meet without being joined. A solution there is silently wrong."""

from collections.abc import Callable, Iterator
from itertools import chain

import numpy as np
from scipy.ndimage import distance_transform_cdt
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from jaxprec.elements import Lagrange
from jaxprec.elements.cell import reference_cell
from jaxprec.mesh import curved, topology

COINCIDENT = 1e-5  # the distance, relative to the shortest edge, up to which two nodes are at one place
CONTACT = 1e-4  # the gap, relative to a cell's height, up to which it touches another
OVERLAP = 1e-3  # the depth in a cell, in the reference cell, from which a facet is inside it
PAIRS_PER_CELL = 10  # that are tested, beyond a million: long thin cells are near very many facets
VOXELS = 128  # along each axis, at most, that tell which cells are near the boundary
FRAGMENT = "Mesh the bodies as one: in gmsh, put BooleanFragments or Coherence before the physical groups."

Geometry = Callable[[np.ndarray], np.ndarray]
"""From the numbers of some cells (k,) to their nodes (k, nodes, d)."""


def coincident(points: np.ndarray, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The pairs (k, 2) of vertices at one place, and for each point the first one at its place, (n,)."""
    vertices = np.flatnonzero(np.bincount(cells.ravel()))
    i, j = reference_cell(points.shape[1], cells.shape[1]).entities[1].T

    def least_square(rows: np.ndarray) -> np.ndarray:
        corners = points[rows].T
        return np.square(corners[:, i] - corners[:, j]).sum(axis=0).min(axis=0)

    shortest = np.sqrt(topology.by_chunks(least_square, cells).min())
    pairs = vertices[
        KDTree(points[vertices], balanced_tree=False).query_pairs(
            COINCIDENT * shortest, output_type="ndarray"
        )
    ]
    _, place = connected_components(coo_array((np.ones(len(pairs)), tuple(pairs.T)), (len(points),) * 2))
    return pairs, np.unique(place, return_index=True)[1][place]


def faults(points: np.ndarray, cells: np.ndarray, geometry: Geometry) -> Iterator[tuple[str, str]]:
    """Each kind of fault, "cracks", "overlaps" or "dents", and a message with a place and a remedy."""
    pairs, same = coincident(points, cells)
    if len(pairs):
        yield (
            "cracks",
            (
                f"The mesh has {len(pairs)} pairs of coincident nodes, one at "
                f"{points[pairs.min()].tolist()}, "
                "so its cells are not connected there. To join them, pass merge=True."
            ),
        )
    cell = reference_cell(points.shape[1], cells.shape[1])
    element = Lagrange(cell, 1 if geometry(np.arange(1)).shape[1] == cells.shape[1] else 2)

    def is_dented(rows: np.ndarray) -> np.ndarray:
        return curved.folded(curved.determinants(element, points[rows], cell.vertices))

    def signs_of(rows: np.ndarray) -> np.ndarray:
        """On which side of each of its facets a cell lies."""
        turns = topology.orientations(cell, points[rows])[:, None] * cell.windings
        return (turns * topology.directions(rows[:, cell.facets])).astype(np.int8)

    can_dent = element.degree == 1 and not cell.is_simplex
    if can_dent and (dented := topology.by_chunks(is_dented, cells)).any():
        yield (
            "dents",
            (
                f"{dented.sum()} cells of the mesh are not convex, one near "
                f"{_place(points[cells[dented][0]].mean(axis=0))}. The solution is less accurate in "
                "them: smooth the "
                "mesh there."
            ),
        )
    signs = topology.by_chunks(signs_of, cells)
    owners, sides = topology.unpaired(cell, cells, signs)
    facets = cells[owners[:, None], cell.facets[sides]]
    numbers = topology.number(facets)
    if (folded := abs(np.bincount(numbers, signs[owners, sides])) > 1).any():
        yield (
            "overlaps",
            (
                "Cells of the mesh overlap near "
                f"{_place(points[facets[folded[numbers]][0]].mean(axis=0))}: two "
                "lie on the same side of the facet that they share. Move the node that crossed it, or remesh."
            ),
        )
    numbers = topology.number(same[facets]) if len(pairs) else numbers  # a crack has had its message
    is_outer = np.bincount(numbers)[numbers] == 1
    if not is_outer.any():  # as when a body is there twice
        return
    places, depths = _covered(element, geometry, len(cells), owners[is_outer], sides[is_outer])
    if len(places) and depths.max() > OVERLAP:
        yield (
            "overlaps",
            (
                f"Cells of the mesh overlap near {_place(places[depths.argmax()])}: the boundary of one body "
                f"runs through another, to which it is not connected. {FRAGMENT}"
            ),
        )
    elif len(places):
        yield (
            "cracks",
            (
                f"Cells of the mesh touch near {_place(places[0])} without sharing their nodes, so nothing "
                f"passes between them. {FRAGMENT} If it is a hanging node, split the larger cell at it."
            ),
        )


def _covered(
    element: Lagrange, geometry: Geometry, count: int, owners: np.ndarray, sides: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The centres (k, d) of the outer facets that have a cell just outside, and their depths (k,) in it."""
    cell = element.cell
    middles = cell.vertices[cell.facets].mean(axis=1)
    outward = (middles - cell.centre) / cell.heights(cell.centre)[:, None]
    probes, centres = (
        np.einsum("kn,kni->ki", element.tabulate(xi)[0][sides], geometry(owners))
        for xi in (middles + CONTACT * outward, middles)
    )
    near = _near(geometry, count, probes)
    nodes = geometry(near)
    cells, chosen = _candidates(nodes, probes)
    is_other, inverse = near[cells] != owners[chosen], curved.Inverse(element, nodes)
    cells, chosen = cells[is_other], chosen[is_other]
    inside = inverse(cells, probes[chosen], 0)[1] > -1e-12
    return centres[chosen[inside]], inverse(cells[inside], centres[chosen[inside]], OVERLAP)[1]


def _balls(nodes: np.ndarray) -> np.ndarray:
    """The centre and then the radius (k, d + 1) of a ball around each cell."""
    x = nodes.T.copy()
    centres = x.mean(axis=1)
    return np.c_[centres.T, np.sqrt(np.square(x - centres[:, None]).sum(axis=0).max(axis=0))]


def _near(geometry: Geometry, count: int, probes: np.ndarray) -> np.ndarray:
    """Of `count` cells, those whose ball may hold a probe: it reaches a voxel that does."""
    low = probes.min(axis=0)
    width = np.ptp(probes, axis=0).max() / min(VOXELS, count ** (1 / len(low))) or 1.0
    voxels = ((probes - low) // width).astype(int)
    is_empty = np.ones(voxels.max(axis=0) + 1, bool)
    is_empty[tuple(voxels.T)] = False
    gaps = width * (distance_transform_cdt(is_empty) - 1)  # from any point of a voxel to a probe, at least

    def is_near(cells: np.ndarray) -> np.ndarray:
        balls = _balls(geometry(cells))
        own = ((balls[:, :-1] - low) / width).clip(0, np.subtract(gaps.shape, 1)).astype(int)
        return gaps[tuple(own.T)] <= balls[:, -1]

    return np.flatnonzero(topology.by_chunks(is_near, np.arange(count)))


def _candidates(geometry: np.ndarray, probes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Pairs of a cell and a probe in the ball around it. Where they are too many, some probes are skipped."""
    balls = _balls(geometry)
    centres, radii = balls[:, :-1], balls[:, -1]
    counts = KDTree(probes).query_ball_point(centres, radii, return_length=True)
    cells, stride = np.flatnonzero(counts), 1 + counts.sum() // (10**6 + PAIRS_PER_CELL * len(centres))
    tried = np.random.default_rng(0).permutation(len(probes))[::stride]
    found = KDTree(probes[tried]).query_ball_point(centres[cells], radii[cells], return_sorted=False)
    return np.repeat(cells, list(map(len, found))), tried[np.fromiter(chain.from_iterable(found), int)]


def _place(point: np.ndarray) -> str:
    return f"({', '.join(f'{x:.8g}' for x in point)})"
