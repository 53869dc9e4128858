"""Places where cells overlap, or meet without being joined. A solution there is silently wrong."""

from collections.abc import Iterator
from itertools import chain

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from jaxprec.elements import Lagrange, barycentric, simplex
from jaxprec.mesh import curved, topology

COINCIDENT = 1e-5  # the distance, relative to the shortest edge, up to which two nodes are at one place
CONTACT = 1e-4  # the gap, relative to a cell's height, up to which it touches another
OVERLAP = 1e-3  # the depth in a cell, in barycentric coordinates, from which a facet is inside it
PAIRS_PER_CELL = 10  # that are tested, beyond a million: long thin cells are near very many facets
FRAGMENT = "Mesh the bodies as one: in gmsh, put BooleanFragments or Coherence before the physical groups."


def coincident(points: np.ndarray, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The pairs (k, 2) of vertices at one place, and for each point the first one at its place, (n,)."""
    vertices, (i, j) = np.unique(cells), simplex(points.shape[1]).entities[1].T
    shortest = np.linalg.norm(points[cells[:, i]] - points[cells[:, j]], axis=-1).min()
    pairs = vertices[KDTree(points[vertices]).query_pairs(COINCIDENT * shortest, output_type="ndarray")]
    _, place = connected_components(coo_array((np.ones(len(pairs)), tuple(pairs.T)), (len(points),) * 2))
    return pairs, np.unique(place, return_index=True)[1][place]


def faults(points: np.ndarray, cells: np.ndarray, geometry: np.ndarray) -> Iterator[str]:
    """A message for each kind of fault in a mesh, with a place and the remedy."""
    pairs, same = coincident(points, cells)
    if len(pairs):
        yield (
            f"The mesh has {len(pairs)} pairs of coincident nodes, one at {points[pairs.min()].tolist()}, "
            "so its cells are not connected there. Unless that crack is meant, pass merge=True."
        )
    facets = cells[:, simplex(points.shape[1]).facets]
    numbers = topology.number(facets)
    if (folded := abs(np.bincount(numbers.ravel(), topology.sides(points, cells).ravel())) > 1).any():
        yield (
            f"Cells of the mesh overlap near {_place(points[facets[folded[numbers]][0]].mean(axis=0))}: two "
            "lie on the same side of the facet that they share. Move the node that crossed it, or remesh."
        )
    numbers = topology.number(same[facets]) if len(pairs) else numbers  # a crack has had its message
    places, depths = _covered(geometry, *np.nonzero(np.bincount(numbers.ravel())[numbers] == 1))
    if len(places) and depths.max() > OVERLAP:
        yield (
            f"Cells of the mesh overlap near {_place(places[depths.argmax()])}: the boundary of one body "
            f"runs through another, to which it is not connected. {FRAGMENT}"
        )
    elif len(places):
        yield (
            f"Cells of the mesh touch near {_place(places[0])} without sharing their nodes, so nothing "
            f"passes between them. {FRAGMENT} If it is a hanging node, split the larger cell at it."
        )


def _covered(geometry: np.ndarray, owners: np.ndarray, sides: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The centres (k, d) of the outer facets that have a cell just outside, and their depths (k,) in it."""
    dim = geometry.shape[-1]
    element = Lagrange(simplex(dim), 1 if geometry.shape[1] == dim + 1 else 2)

    def beyond(distance: float) -> np.ndarray:
        weights = np.where(np.eye(dim + 1, dtype=bool), -distance, (1 + distance) / dim)
        return np.einsum("kn,kni->ki", element.tabulate(weights[:, 1:])[0][sides], geometry[owners])

    def depth(points: np.ndarray, cells: np.ndarray) -> np.ndarray:
        origins = geometry[cells, 0]
        spans = geometry[cells, 1 : dim + 1] - origins[:, None]
        xi = np.linalg.solve(spans.swapaxes(1, 2), (points - origins)[..., None])[..., 0]
        if element.degree == 2:
            near = np.flatnonzero(barycentric(xi).min(axis=1) > -0.3)
            guess = curved.invert(geometry[cells[near]], points[near], xi[near])
            xi[near] = curved.invert(geometry[cells[near]], points[near], guess)
            xi[near[abs(xi[near] - guess).max(axis=1) > 1e-3]] = -1  # Newton's method found no root
        return barycentric(xi).min(axis=1)

    probes, centres = beyond(CONTACT), beyond(0)
    cells, chosen = _candidates(geometry, probes)
    inside = (cells != owners[chosen]) & (depth(probes[chosen], cells) > -1e-12)
    return centres[chosen[inside]], depth(centres[chosen[inside]], cells[inside])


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
