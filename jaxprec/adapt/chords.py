"""The smooth shape that straight or quadratic cells seem to stand for."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from jaxprec.mesh import Mesh, SpaceTimeMesh, curved, topology
from jaxprec.mesh.cell_points import CellPoints
from jaxprec.mesh.division import Division
from jaxprec.mesh.refined import RefinedMesh

CORNER_COSINE = np.cos(np.radians(35))  # facets that meet at a larger angle make a corner
NEGLIGIBLE = 1e-7  # of an edge's length: a shift of its midpoint that is not worth a solve


@dataclass(frozen=True, eq=False)
class Rounding:
    """The `midpoints` that bring the edges of a mesh closer to the smooth shape that they stand for."""

    given: Mesh
    midpoints: np.ndarray

    @classmethod
    def of(cls, mesh: Mesh) -> Rounding | None:
        """The mesh's rounding, or None if no edge would move."""
        if mesh.dim == 1 or mesh.is_polygon or isinstance(mesh, SpaceTimeMesh):
            return None
        midpoints = _on_parabolas(mesh) if mesh.degree == 1 else _on_arcs(mesh)
        return None if midpoints is None else cls(mesh, midpoints)

    @cached_property
    def mesh(self) -> RefinedMesh:
        """The same cells, with the new midpoints."""
        division = Division.whole(self.given.points, self.given.cells)
        return RefinedMesh.of(self.given, division, midpoints=self.midpoints)

    @cached_property
    def bound(self) -> float:
        """About the most that the rounding can change a solution: the largest shift, in its cell's width."""
        mesh = self.given
        corners = mesh.points[mesh.cells]
        before = curved.straight_midpoints(corners) if mesh.midpoints is None else mesh.midpoints
        shifts = abs(self.midpoints - before).max(axis=(1, 2))
        edges = np.diff(corners[:, mesh.reference_cell.entities[1]], axis=2)
        return float((shifts / np.sqrt(np.vecdot(edges, edges).min(axis=(1, 2)))).max())


def _on_arcs(mesh: Mesh) -> np.ndarray | None:
    """Midpoints with which each bent edge encloses as much as the circle's arc through its three nodes.

    For a parabola of height h over a chord of length 2 a, that takes h³ / 5 a² more height.
    """
    corners = mesh.points[mesh.cells]
    ends = corners[:, mesh.reference_cell.entities[1]]
    middles = ends.mean(axis=2)
    halves = ends[:, :, 1] - middles
    squares = np.vecdot(halves, halves)[..., None]
    bulges = mesh.geometry[:, corners.shape[1] :][:, : ends.shape[1]] - middles
    heights = bulges - halves * np.vecdot(bulges, halves)[..., None] / squares
    shifts = heights * np.vecdot(heights, heights)[..., None] / squares / 5
    if not (abs(shifts) > NEGLIGIBLE * np.sqrt(squares)).any():
        return None
    return mesh.midpoints + curved.completed(corners, middles + shifts) - curved.straight_midpoints(corners)


def _on_parabolas(mesh: Mesh) -> np.ndarray | None:
    """Midpoints that bend the straight edges at both of whose ends the boundary turns slightly."""
    cell = mesh.reference_cell
    assert cell.facet_cell is not None
    facets, normals = _boundary_facets(mesh)
    local_edges = cell.facet_cell.entities[1]
    edges = facets[:, local_edges]
    vectors = np.diff(mesh.points[edges], axis=2)

    # An edge bulges if the normals at both its ends lean the same way, as a parabola with the lesser lean.
    leans = (_vertex_normals(facets, normals)[:, local_edges] * vectors).sum(axis=-1) * [-1, 1]
    heights = np.sign(leans[..., 0]) * abs(leans).min(axis=-1) / 4
    heights = np.where(leans.prod(axis=-1) > 0, heights, 0)
    lengths = np.linalg.norm(vectors[:, :, 0], axis=-1)
    if not (abs(heights) > NEGLIGIBLE * lengths).any():
        return None

    corners = mesh.points[mesh.cells]
    on_edges = corners[:, cell.entities[1]].mean(axis=2) + _bulges(mesh, edges, heights, normals)
    return curved.completed(corners, on_edges)


def _boundary_facets(mesh: Mesh) -> tuple[np.ndarray, np.ndarray]:
    """The vertices (k, j) and the outward normals (k, d) of the facets on the boundary."""
    cell = mesh.reference_cell
    cells, sides = topology.find(mesh.cells, cell.facets, topology.outer_facets(cell, mesh.cells))[0].T
    normals = np.empty((len(cells), mesh.dim))
    for side in np.unique(sides):
        middle = cell.vertices[cell.facets[side]].mean(axis=0, keepdims=True)
        points = CellPoints(mesh, cells[sides == side], middle, np.ones(1), side)
        normals[sides == side] = points.normal[:, 0]  # type: ignore[index]
    return mesh.cells[cells[:, None], cell.facets[sides]], normals


def _vertex_normals(facets: np.ndarray, normals: np.ndarray) -> np.ndarray:
    """At each vertex of each facet (k, j), the mean normal of the facets that meet it smoothly there."""
    order = np.argsort(facets.ravel(), kind="stable")
    vertices = facets.ravel()[order]
    normals = normals.repeat(facets.shape[1], axis=0)[order]
    sums = normals.copy()
    for shift in range(1, np.bincount(vertices).max()):  # over all pairs of facets at one vertex
        cosines = (normals[shift:] * normals[:-shift]).sum(axis=1)
        is_smooth = (vertices[shift:] == vertices[:-shift]) & (cosines > CORNER_COSINE)
        sums[shift:] += is_smooth[:, None] * normals[:-shift]
        sums[:-shift] += is_smooth[:, None] * normals[shift:]
    sums[order] = sums / np.linalg.norm(sums, axis=1, keepdims=True)
    return sums.reshape(*facets.shape, -1)


def _bulges(mesh: Mesh, edges: np.ndarray, heights: np.ndarray, normals: np.ndarray) -> np.ndarray:
    """How far the middle of each edge of each cell moves, (cells, edges, d).

    Args:
        mesh: with straight cells.
        edges: (k, e, 2) the vertices of each edge of each boundary facet.
        heights: (k, e) how far the middles of those edges move along their facets' normals.
        normals: (k, d) of the facets.
    """
    cell_edges = mesh.cells[:, mesh.reference_cell.entities[1]]
    numbers = topology.number(np.r_[edges.reshape(-1, 2), cell_edges.reshape(-1, 2)])
    order = abs(heights).ravel().argsort()  # an edge takes the larger bulge of its two facets
    bulges = np.zeros((numbers.max() + 1, mesh.dim))
    bulges[numbers[order]] = (heights[..., None] * normals[:, None]).reshape(-1, mesh.dim)[order]
    return bulges[numbers[heights.size :]].reshape(len(mesh.cells), -1, mesh.dim)
