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
    if (outer := places[0, :, 0] == places[1, :, 0]).all():
        return places[0]
    owners, local = places[0].T
    corners, count = points[cells[owners]], len(owners)
    facets = np.take_along_axis(cells[owners], cell.facets[local], axis=1)
    windings = topology.orientations(cell, corners) * cell.windings[local]
    sheets, signs = _sheets(cell, facets, windings)

    # Nanson's formula gives normals as long as their facets are large.
    spans = curved.jacobians(Lagrange(cell, 1), corners, cell.vertices[cell.facets[local]].mean(axis=1)).mT
    normals = (
        np.linalg.solve(spans, cell.normals[local, :, None])[..., 0] * abs(np.linalg.det(spans))[:, None]
    )
    normals, centres = normals * signs[:, None], points[facets].mean(axis=1)

    def mean(values: np.ndarray) -> np.ndarray:
        """The sum over each facet's sheet, per unit of its area."""
        return (np.bincount(sheets, values) / np.bincount(sheets, areas).clip(1e-300))[sheets]

    areas = np.linalg.norm(normals, axis=1)
    middles = np.stack([mean(areas * x) for x in centres.T], axis=1)
    leanings = [np.where(abs(n := mean(component)) > LEANING, n, 0) for component in normals.T]
    votes = np.array([mean(outer * signs), *leanings, mean((normals * (centres - middles)).sum(axis=1))])
    turned = signs * np.where(votes[(votes != 0).argmax(axis=0), np.arange(count)] < 0, -1, 1) < 0
    return np.where(turned[:, None], places[1], places[0])


def _sheets(cell: ReferenceCell, facets: np.ndarray, windings: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The sheet of each facet, and the signs (k,) that make the normals of a sheet agree.

    A sheet continues across a ridge that exactly two `facets` (k, j) share. They agree if they induce
    opposite orientations on it. `windings` is the orientation of each one's vertices.
    """
    count, facet = len(facets), cell.facet_cell
    if facet is None or not facet.dim:
        return np.arange(count), np.ones(count)
    ridges, width = topology.number(facets[:, facet.facets]).ravel(), len(facet.facets)
    induced = (windings[:, None] * facet.windings * topology.directions(facets[:, facet.facets])).ravel()
    order = np.argsort(ridges)
    one, other = order[np.bincount(ridges)[ridges[order]] == 2].reshape(-1, 2).T
    # Node f is facet f as it is, and node f + count the same facet turned over.
    start, end = one // width, other // width + count * (induced[one] == induced[other])
    links = np.r_[start, start + count], np.r_[end, (end + count) % (2 * count)]
    _, labels = connected_components(coo_array((np.ones(2 * len(one)), links), (2 * count,) * 2))
    front, back = labels.reshape(2, count)
    if (front == back).any():
        raise InputError(
            "A boundary inside the mesh is one-sided, so it has no normal. Name its parts apart."
        )
    return np.minimum(front, back), np.where(front < back, 1, -1)
