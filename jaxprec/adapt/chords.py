"""The smooth boundary that straight cells seem to stand for."""

import numpy as np

from jaxprec.mesh import Mesh, SpaceTimeMesh, curved, topology
from jaxprec.mesh.cell_points import CellPoints
from jaxprec.mesh.division import Division
from jaxprec.mesh.refined import RefinedMesh

SHARP = np.cos(np.radians(35))  # facets that meet at a larger angle make a corner


def rounded(mesh: Mesh) -> RefinedMesh | None:
    """The same cells with curved edges where the boundary turns slightly at both ends, or None if nowhere."""
    if mesh.degree > 1 or mesh.dim == 1 or mesh.is_polygon or isinstance(mesh, SpaceTimeMesh):
        return None
    cell = mesh.reference_cell
    cells, sides = topology.find(mesh.cells, cell.facets, topology.outer_facets(cell, mesh.cells))[0].T
    normals = np.empty((len(cells), mesh.dim))
    for side in np.unique(sides):
        middle = cell.vertices[cell.facets[side]].mean(axis=0, keepdims=True)
        normals[sides == side] = CellPoints(mesh, cells[sides == side], middle, np.ones(1), side).normal[:, 0]  # type: ignore[index]
    facets = mesh.cells[cells[:, None], cell.facets[sides]]
    smooth = _vertex_normals(facets, normals)
    assert cell.facet_cell is not None
    edges = cell.facet_cell.entities[1]
    vectors = np.diff(mesh.points[facets[:, edges]], axis=2)
    turns = (smooth[:, edges] * vectors).sum(axis=-1) * [-1, 1]
    heights = np.where(turns.prod(axis=-1) > 0, np.sign(turns[..., 0]) * abs(turns).min(axis=-1) / 4, 0)
    if not (abs(heights) > 1e-7 * np.linalg.norm(vectors[:, :, 0], axis=-1)).any():
        return None
    numbers = topology.number(
        np.r_[facets[:, edges].reshape(-1, 2), mesh.cells[:, cell.entities[1]].reshape(-1, 2)]
    )
    order = abs(heights).ravel().argsort()  # an edge takes the larger bulge of its two facets
    bulges = np.zeros((numbers.max() + 1, mesh.dim))
    bulges[numbers[order]] = (heights[..., None] * normals[:, None]).reshape(-1, mesh.dim)[order]
    corners = mesh.points[mesh.cells]
    on_edges = corners[:, cell.entities[1]].mean(axis=2) + bulges[numbers[heights.size :]].reshape(
        len(corners), -1, mesh.dim
    )
    return RefinedMesh.of(
        mesh, Division.whole(mesh.points, mesh.cells), midpoints=curved.completed(corners, on_edges)
    )


def _vertex_normals(facets: np.ndarray, normals: np.ndarray) -> np.ndarray:
    """At each vertex of each facet (k, j), the mean normal of the facets that meet it smoothly there."""
    order = np.argsort(facets.ravel(), kind="stable")
    vertices, own = facets.ravel()[order], normals.repeat(facets.shape[1], axis=0)[order]
    sums = own.copy()
    for shift in range(1, np.bincount(vertices).max()):
        is_smooth = (vertices[shift:] == vertices[:-shift]) & (
            (own[shift:] * own[:-shift]).sum(axis=1) > SHARP
        )
        sums[shift:] += is_smooth[:, None] * own[:-shift]
        sums[:-shift] += is_smooth[:, None] * own[shift:]
    sums[order] = sums / np.linalg.norm(sums, axis=1, keepdims=True)
    return sums.reshape(*facets.shape, -1)
