"""Places where cells overlap, or meet without being joined. A solution there is silently wrong."""

from collections.abc import Callable, Iterator
from itertools import chain

import numpy as np
from scipy.ndimage import distance_transform_cdt
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from jaxprec.elements import Lagrange, ReferenceCell
from jaxprec.elements.cell import reference_cell
from jaxprec.mesh import curved, topology
from jaxprec.mesh.cell_maps import CellMaps

COINCIDENT = 1e-5  # the distance, relative to the shortest edge, up to which two nodes are at one place
CONTACT = 1e-4  # the gap, relative to a cell's height, up to which it touches another
OVERLAP = 1e-3  # the depth in a cell, in the reference cell, from which a facet is inside it
PAIRS_PER_CELL = 10  # of a cell and a facet that are tested, beyond a million: thin cells are near very many
VOXELS = 128  # the most along each axis, in the grid that tells which cells are near the boundary
FRAGMENT = "Mesh the bodies as one: in gmsh, put BooleanFragments or Coherence before the physical groups."

Geometry = Callable[[np.ndarray], np.ndarray]
"""From the numbers of some cells (k,) to their nodes (k, nodes, d)."""


def coincident(points: np.ndarray, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The pairs (k, 2) of vertices at one place, and for each point the first one at its place, (n,)."""
    vertices = np.flatnonzero(np.bincount(cells.ravel()))
    i, j = reference_cell(points.shape[1], cells.shape[1]).entities[1].T

    def shortest_edges_squared(rows: np.ndarray) -> np.ndarray:
        corners = points[rows].T
        return np.square(corners[:, i] - corners[:, j]).sum(axis=0).min(axis=0)

    shortest = np.sqrt(topology.by_chunks(shortest_edges_squared, cells).min())
    tree = KDTree(points[vertices], balanced_tree=False)
    pairs = vertices[tree.query_pairs(COINCIDENT * shortest, output_type="ndarray")]
    graph = coo_array((np.ones(len(pairs)), tuple(pairs.T)), (len(points),) * 2)
    _, places = connected_components(graph)
    return pairs, np.unique(places, return_index=True)[1][places]


def faults(points: np.ndarray, cells: np.ndarray, geometry: Geometry) -> Iterator[tuple[str, str]]:
    """Each kind of fault, "cracks", "overlaps" or "dents", and a message with a place and a remedy."""
    pairs, first_at_place = coincident(points, cells)
    if len(pairs):
        message = (
            f"The mesh has {len(pairs)} pairs of coincident nodes, one at {points[pairs.min()].tolist()}, "
            "so its cells are not connected there. To join them, pass merge=True."
        )
        yield "cracks", message
    cell = reference_cell(points.shape[1], cells.shape[1])
    is_straight = geometry(np.arange(1)).shape[1] == cells.shape[1]
    if is_straight and not cell.is_simplex:
        yield from _dents(cell, points, cells)

    signs = _facet_signs(cell, points, cells)
    owners, sides = topology.unpaired(cell, cells, signs)
    facets = cells[owners[:, None], cell.facets[sides]]
    numbers = topology.number(facets)
    is_folded = abs(np.bincount(numbers, signs[owners, sides])) > 1
    if is_folded.any():
        centre = points[facets[is_folded[numbers]][0]].mean(axis=0)
        message = (
            f"Cells of the mesh overlap near {_formatted(centre)}: two lie on the same side of the facet "
            "that they share. Move the node that crossed it, or remesh."
        )
        yield "overlaps", message

    if len(pairs):  # that crack has had its message, so its two sides count as one facet
        numbers = topology.number(first_at_place[facets])
    is_outer = np.bincount(numbers)[numbers] == 1
    if is_outer.any():  # none is when a body is there twice
        element = Lagrange(cell, 1 if is_straight else 2)
        yield from _contacts(element, geometry, len(cells), owners[is_outer], sides[is_outer])


def _dents(cell: ReferenceCell, points: np.ndarray, cells: np.ndarray) -> Iterator[tuple[str, str]]:
    """The fault, if any, of straight quadrilaterals or hexahedra that are not convex."""
    dented = cells[curved.are_folded(cell, points, cells, cell.vertices)]
    if len(dented):
        centre = points[dented[0]].mean(axis=0)
        message = (
            f"{len(dented)} cells of the mesh are not convex, one near {_formatted(centre)}. The solution is "
            "less accurate in them: smooth the mesh there."
        )
        yield "dents", message


def _facet_signs(cell: ReferenceCell, points: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """The side, 1 or -1, of each of its facets on which each cell lies, (m, facets)."""

    def for_positive_cells(rows: np.ndarray) -> np.ndarray:
        return (cell.windings * topology.directions(rows[:, cell.facets])).astype(np.int8)

    orientations = curved.orientations(cell, points, cells).astype(np.int8)
    return orientations[:, None] * topology.by_chunks(for_positive_cells, cells)


def _contacts(
    element: Lagrange, geometry: Geometry, count: int, owners: np.ndarray, sides: np.ndarray
) -> Iterator[tuple[str, str]]:
    """The fault, if any, of outer facets that lie inside another of the `count` cells, or touch it."""
    centres, depths = _covered_facets(element, geometry, count, owners, sides)
    if not len(centres):
        return
    if depths.max() > OVERLAP:
        message = (
            f"Cells of the mesh overlap near {_formatted(centres[depths.argmax()])}: the boundary of one "
            f"body runs through another, to which it is not connected. {FRAGMENT}"
        )
        yield "overlaps", message
    else:
        message = (
            f"Cells of the mesh touch near {_formatted(centres[0])} without sharing their nodes, so nothing "
            f"passes between them. {FRAGMENT} If it is a hanging node, split the larger cell at it."
        )
        yield "cracks", message


def _covered_facets(
    element: Lagrange, geometry: Geometry, count: int, owners: np.ndarray, sides: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The centres (k, d) of the outer facets that have a cell just outside, and their depths (k,) in it."""
    cell = element.cell

    def mapped(xi: np.ndarray) -> np.ndarray:
        """A point (k, d) for each outer facet, from one reference point (facets, d) for each side."""
        return np.einsum("kn,kni->ki", element.tabulate(xi)[0][sides], geometry(owners))

    reference_centres = cell.vertices[cell.facets].mean(axis=1)
    outward = (reference_centres - cell.centre) / cell.heights(cell.centre)[:, None]
    centres = mapped(reference_centres)
    probes = mapped(reference_centres + CONTACT * outward)
    near = _near(geometry, count, probes)
    nodes = geometry(near)
    cells, facets = _candidates(nodes, probes)
    is_other_cell = near[cells] != owners[facets]
    cells, facets = cells[is_other_cell], facets[is_other_cell]
    maps = CellMaps.of(element, nodes)
    is_inside = cell.depth(maps.on_host(cells, probes[facets].T, 0)) > -1e-12
    covered = centres[facets[is_inside]]
    return covered, cell.depth(maps.on_host(cells[is_inside], covered.T, OVERLAP))


def _balls(nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The centres (k, d) and the radii (k,) of balls around the cells with these `nodes` (k, nodes, d)."""
    x = nodes.T.copy()
    centres = x.mean(axis=1)
    return centres.T, np.sqrt(np.square(x - centres[:, None]).sum(axis=0).max(axis=0))


def _near(geometry: Geometry, count: int, probes: np.ndarray) -> np.ndarray:
    """The cells, out of `count`, whose ball may hold a probe, as it reaches a voxel that holds one."""
    low = probes.min(axis=0)
    width = np.ptp(probes, axis=0).max() / min(VOXELS, count ** (1 / len(low))) or 1.0
    voxels = ((probes - low) // width).astype(int)
    is_empty = np.ones(voxels.max(axis=0) + 1, bool)
    is_empty[tuple(voxels.T)] = False
    gaps = width * (distance_transform_cdt(is_empty) - 1)  # from any point of a voxel to a probe, at least

    def is_near(cells: np.ndarray) -> np.ndarray:
        centres, radii = _balls(geometry(cells))
        nearest_voxels = ((centres - low) / width).clip(0, np.subtract(gaps.shape, 1)).astype(int)
        return gaps[tuple(nearest_voxels.T)] <= radii

    return np.flatnonzero(topology.by_chunks(is_near, np.arange(count)))


def _candidates(nodes: np.ndarray, probes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Pairs of a cell and a probe in the ball around it. Where they are too many, some probes are skipped."""
    centres, radii = _balls(nodes)
    counts = KDTree(probes).query_ball_point(centres, radii, return_length=True)
    cells = np.flatnonzero(counts)
    stride = 1 + counts.sum() // (10**6 + PAIRS_PER_CELL * len(centres))
    tried = np.random.default_rng(0).permutation(len(probes))[::stride]
    hits = KDTree(probes[tried]).query_ball_point(centres[cells], radii[cells], return_sorted=False)
    return np.repeat(cells, list(map(len, hits))), tried[np.fromiter(chain.from_iterable(hits), int)]


def _formatted(point: np.ndarray) -> str:
    return f"({', '.join(f'{x:.8g}' for x in point)})"
