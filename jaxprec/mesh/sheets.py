"""The side to which the normal points on facets inside a mesh."""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from jaxprec.elements import Lagrange, ReferenceCell
from jaxprec.errors import InputError
from jaxprec.mesh import curved, topology

LEANING = 0.05  # the component of a sheet's mean normal from which it settles the orientation


def oriented(cell: ReferenceCell, points: np.ndarray, cells: np.ndarray, places: np.ndarray) -> np.ndarray:
    """For each facet, the place (k, 2) from which its normal points outward, as `Mesh.facets` describes.

    Args:
        cell: the mesh's reference cell.
        points: the vertices, (n, d).
        cells: the vertices of each cell, (m, v).
        places: the cell and the local number on either side of each facet, (2, k, 2). They are the same for
            an outer facet.
    """
    is_outer = places[0, :, 0] == places[1, :, 0]
    if is_outer.all():
        return places[0]
    owners, sides = places[0].T
    facets = np.take_along_axis(cells[owners], cell.facets[sides], axis=1)
    windings = curved.orientations(cell, points, cells[owners]) * cell.windings[sides]
    sheets, signs = _sheets(cell, facets, windings)
    normals = _area_normals(cell, points[cells[owners]], sides) * signs[:, None]
    areas = np.linalg.norm(normals, axis=1)
    centres = points[facets].mean(axis=1)

    def mean(values: np.ndarray) -> np.ndarray:
        """The sum over each facet's sheet, per unit of its area."""
        return (np.bincount(sheets, values) / np.bincount(sheets, areas).clip(1e-300))[sheets]

    # Each rule keeps a sheet's normal if it is positive, turns it if negative, and does not apply if zero.
    outwardness = mean(is_outer * signs)
    mean_normals = np.array([mean(component) for component in normals.T])
    leanings = np.where(abs(mean_normals) > LEANING, mean_normals, 0)
    centroids = np.stack([mean(areas * x) for x in centres.T], axis=1)
    enclosed_volumes = mean((normals * (centres - centroids)).sum(axis=1))
    rules = np.array([outwardness, *leanings, enclosed_volumes])
    first_to_apply = rules[(rules != 0).argmax(axis=0), np.arange(len(owners))]
    is_turned = signs * np.where(first_to_apply < 0, -1, 1) < 0
    return np.where(is_turned[:, None], places[1], places[0])


def _area_normals(cell: ReferenceCell, corners: np.ndarray, sides: np.ndarray) -> np.ndarray:
    """The outward normal (k, d) on one side of each cell, as long as the facet is large (Nanson)."""
    xi = cell.vertices[cell.facets[sides]].mean(axis=1)
    transposes = curved.jacobians(Lagrange(cell, 1), corners, xi).mT
    conormals = np.linalg.solve(transposes, cell.normals[sides, :, None])[..., 0]
    return conormals * abs(np.linalg.det(transposes))[:, None]


def _sheets(cell: ReferenceCell, facets: np.ndarray, windings: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The sheet of each facet, and the signs (k,) that make the normals of a sheet agree.

    A sheet continues across a ridge that exactly two `facets` (k, j) share. They agree if they induce
    opposite orientations on it. `windings` is the orientation of each one's vertices.
    """
    count = len(facets)
    facet = cell.facet_cell
    if facet is None or not facet.dim:
        return np.arange(count), np.ones(count)
    ridges_per_facet = len(facet.facets)
    ridges = topology.number(facets[:, facet.facets]).ravel()
    induced = (windings[:, None] * facet.windings * topology.directions(facets[:, facet.facets])).ravel()
    order = np.argsort(ridges)
    one, other = order[np.bincount(ridges)[ridges[order]] == 2].reshape(-1, 2).T
    # In this graph, node f is facet f as it is, and node f + count the same facet turned over.
    start = one // ridges_per_facet
    end = other // ridges_per_facet + count * (induced[one] == induced[other])
    links = np.r_[start, start + count], np.r_[end, (end + count) % (2 * count)]
    _, labels = connected_components(coo_array((np.ones(2 * len(one)), links), (2 * count,) * 2))
    front, back = labels.reshape(2, count)
    if (front == back).any():
        raise InputError(
            "A boundary inside the mesh is one-sided, so it has no normal. Name its parts apart."
        )
    return np.minimum(front, back), np.where(front < back, 1, -1)
