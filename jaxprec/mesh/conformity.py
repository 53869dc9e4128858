"""Places where cells overlap, or meet without being joined. A solution there is silently wrong."""

from collections.abc import Iterator
from itertools import chain

import numpy as np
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
FRAGMENT = "Mesh the bodies as one: in gmsh, put BooleanFragments or Coherence before the physical groups."


def coincident(points: np.ndarray, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The pairs (k, 2) of vertices at one place, and for each point the first one at its place, (n,)."""
    vertices, (i, j) = np.unique(cells), reference_cell(points.shape[1], cells.shape[1]).entities[1].T
    shortest = np.linalg.norm(points[cells[:, i]] - points[cells[:, j]], axis=-1).min()
    pairs = vertices[KDTree(points[vertices]).query_pairs(COINCIDENT * shortest, output_type="ndarray")]
    _, place = connected_components(coo_array((np.ones(len(pairs)), tuple(pairs.T)), (len(points),) * 2))
    return pairs, np.unique(place, return_index=True)[1][place]


def faults(points: np.ndarray, cells: np.ndarray, geometry: np.ndarray) -> Iterator[tuple[str, str]]:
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
    cell, corners = reference_cell(points.shape[1], cells.shape[1]), points[cells]
    element = Lagrange(cell, 1 if geometry.shape == corners.shape else 2)
    can_dent = element.degree == 1 and not cell.is_simplex
    if can_dent and (dented := curved.folded(curved.determinants(element, corners, cell.vertices))).any():
        yield (
            "dents",
            (
                f"{dented.sum()} cells of the mesh are not convex, one near "
                f"{_place(corners[dented][0].mean(axis=0))}. The solution is less accurate in "
                "them: smooth the "
                "mesh there."
            ),
        )
    facets = cells[:, cell.facets]
    numbers = topology.number(facets)
    sides = topology.orientations(cell, corners)[:, None] * cell.windings * topology.directions(facets)
    if (folded := abs(np.bincount(numbers.ravel(), sides.ravel())) > 1).any():
        yield (
            "overlaps",
            (
                "Cells of the mesh overlap near "
                f"{_place(points[facets[folded[numbers]][0]].mean(axis=0))}: two "
                "lie on the same side of the facet that they share. Move the node that crossed it, or remesh."
            ),
        )
    numbers = topology.number(same[facets]) if len(pairs) else numbers  # a crack has had its message
    places, depths = _covered(element, geometry, *np.nonzero(np.bincount(numbers.ravel())[numbers] == 1))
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
    element: Lagrange, geometry: np.ndarray, owners: np.ndarray, sides: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The centres (k, d) of the outer facets that have a cell just outside, and their depths (k,) in it."""
    cell = element.cell
    middles = cell.vertices[cell.facets].mean(axis=1)
    outward = (middles - cell.centre) / cell.heights(cell.centre)[:, None]
    probes, centres = (
        np.einsum("kn,kni->ki", element.tabulate(xi)[0][sides], geometry[owners])
        for xi in (middles + CONTACT * outward, middles)
    )
    cells, chosen = _candidates(geometry, probes)
    is_other, inverse = cells != owners[chosen], curved.Inverse(element, geometry)
    cells, chosen = cells[is_other], chosen[is_other]
    inside = inverse(cells, probes[chosen], 0)[1] > -1e-12
    return centres[chosen[inside]], inverse(cells[inside], centres[chosen[inside]], OVERLAP)[1]


def _candidates(geometry: np.ndarray, probes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Pairs of a cell and a probe in the ball around it. Where they are too many, some probes are skipped."""
    centres = geometry.mean(axis=1)
    radii = np.linalg.norm(geometry - centres[:, None], axis=2).max(axis=1)
    counts = KDTree(probes).query_ball_point(centres, radii, return_length=True)
    cells, stride = np.flatnonzero(counts), 1 + counts.sum() // (10**6 + PAIRS_PER_CELL * len(centres))
    tried = np.random.default_rng(0).permutation(len(probes))[::stride]
    found = KDTree(probes[tried]).query_ball_point(centres[cells], radii[cells], return_sorted=False)
    return np.repeat(cells, list(map(len, found))), tried[np.fromiter(chain.from_iterable(found), int)]


def _place(point: np.ndarray) -> str:
    return f"({', '.join(f'{x:.8g}' for x in point)})"
