"""Cutting wedges, pyramids and mixtures of solids into tetrahedra that conform.

Every solid is taken as a hexahedron, some of whose vertices coincide. Each face is cut through its first
vertex in one order of all the nodes, and the solid into cones from its first vertex (Dompierre et al. 1999).
"""

from dataclasses import replace
from itertools import combinations

import numpy as np

from jaxprec.elements import Lagrange, cube, simplex
from jaxprec.mesh import curved, topology
from jaxprec.mesh.cell_types import SOLIDS, TYPES, shape_of
from jaxprec.mesh.division import GENERIC
from jaxprec.mesh.groups import Block, Contents, Group

HEXAHEDRON = cube(3)
FAR_FACES = np.array([[face for face in HEXAHEDRON.facets if vertex not in face] for vertex in range(8)])
"""For each vertex, the three faces that it is not on."""


def are_needed(raw: Contents) -> bool:
    """Whether a file's solids, all of known types, are neither all tetrahedra nor all proper hexahedra."""
    solids = _solids(raw)
    if not solids or not all(block.type in SOLIDS for block in solids):
        return False
    vertex_counts = {len(set(SOLIDS[block.type].vertices)) for block in solids}
    if vertex_counts == {8}:
        return any(topology.has_repeats(block.data[:, :8]).any() for block in solids)
    return vertex_counts != {4}


def cut(raw: Contents) -> Contents:
    """The contents with tetrahedra for solids and triangles for quadrilaterals. Groups and data follow."""
    points = np.asarray(raw.points, float)
    ranks = topology.ranks(points @ GENERIC)
    pieces = [_pieces(block, ranks) for block in raw.blocks]
    blocks = [block for block, _ in pieces]
    parents = [rows for _, rows in pieces]
    solids = _solids(raw)
    if any(SOLIDS[block.type].edges for block in solids):
        points, blocks = _quadratic(points, solids, blocks)
    groups = [_group_of_pieces(group, raw.blocks, parents) for group in raw.groups]
    cell_data = {
        name: list(map(_values_of_pieces, arrays, raw.blocks, parents))
        for name, arrays in raw.cell_data.items()
    }
    point_data = {  # the new nodes are no vertices, so their values do not matter
        name: np.resize(values, (len(points), *np.shape(values)[1:]))
        for name, values in raw.point_data.items()
        if np.shape(values)[:1] == (len(raw.points),)
    }
    return replace(
        raw, points=points, blocks=blocks, groups=groups, cell_data=cell_data, point_data=point_data
    )


def _solids(raw: Contents) -> list[Block]:
    return [block for block in raw.blocks if block.dim == 3 and len(block.data)]


def _pieces(block: Block, ranks: np.ndarray) -> tuple[Block, np.ndarray]:
    """The straight simplices of a block, and the element that each lies in. `ranks` orders all the nodes."""
    nodes = np.asarray(block.data, int)
    if block.dim == 3 and len(nodes):
        kind = "tetra"
        vertices = nodes[:, SOLIDS[block.type].vertices]
        rows = np.arange(len(nodes))
        first = ranks[vertices].argmin(axis=1)
        bases = _triangles(vertices[rows[:, None, None], FAR_FACES[first]], ranks).reshape(-1, 6, 3)
        apexes = vertices[rows, first, None].repeat(6, axis=1)
        pieces = np.dstack([bases, apexes])
    elif shape_of(block.type) == "quadrilateral":
        kind = "triangle"
        pieces = _triangles(nodes[:, :4], ranks)
    else:
        return block, np.arange(len(nodes))
    is_proper = ~topology.has_repeats(pieces)
    return Block(kind, block.dim, pieces[is_proper]), np.nonzero(is_proper)[0]


def _triangles(faces: np.ndarray, ranks: np.ndarray) -> np.ndarray:
    """The two triangles (..., 2, 3) of each quadrilateral (..., 4), cut through its vertex of least rank."""
    order = (ranks[faces].argmin(axis=-1)[..., None] + np.arange(4)) % 4
    return np.take_along_axis(faces, order, axis=-1)[..., [[0, 1, 2], [0, 2, 3]]]


def _group_of_pieces(group: Group, blocks: list[Block], parents: list[np.ndarray]) -> Group:
    """The pieces of a group's elements. `parents` holds, for each of the uncut `blocks`, each piece's row."""
    elements = []
    start = 0
    for block, rows in zip(blocks, parents, strict=True):
        if block.dim == group.dim:
            elements.append(start + rows)
            start += len(block.data)
    if not elements:  # as for a set of nodes
        return group
    return replace(group, members=np.flatnonzero(np.isin(np.concatenate(elements), group.members)))


def _values_of_pieces(values: np.ndarray | None, block: Block, parents: np.ndarray) -> np.ndarray | None:
    """An uncut block's cell data, repeated for the pieces of each element."""
    if values is None or len(values) != len(block.data):
        return None
    return np.asarray(values)[parents]


def _quadratic(
    points: np.ndarray, solids: list[Block], blocks: list[Block]
) -> tuple[np.ndarray, list[Block]]:
    """The `points` and the cut `blocks`, with a new node on each edge of the tetrahedra, in its solid."""
    ends, midpoints = _segments(points, solids)
    places = [k for k, block in enumerate(blocks) if block.type == "tetra"]
    cells = np.concatenate([blocks[k].data for k in places])
    edges = cells[:, simplex(3).entities[1]].reshape(-1, 2)
    numbers = topology.number(np.r_[ends, edges])
    first = np.unique(numbers, return_index=True)[1]
    nodes = np.c_[cells, len(points) + numbers[len(ends) :].reshape(-1, 6)]
    in_vtk_order = nodes[:, np.argsort(TYPES["tetra10"].columns)]
    stops = np.cumsum([len(blocks[k].data) for k in places])
    quadratic = list(blocks)
    for k, rows in zip(places, np.split(in_vtk_order, stops[:-1]), strict=True):
        quadratic[k] = Block("tetra10", 3, rows)
    return np.r_[points, midpoints[first]], quadratic


def _segments(points: np.ndarray, solids: list[Block]) -> tuple[np.ndarray, np.ndarray]:
    """The ends (k, 2) and the midpoints (k, 3) of all the edges and diagonals of the `solids`.

    Two vertices can be joined in several ways. Edges come before diagonals, and curved solids first.
    """
    pairs = np.array(list(combinations(range(8), 2)))
    halfway = HEXAHEDRON.vertices[pairs].mean(axis=1)
    halfway_nodes = abs(halfway[:, None] - Lagrange(HEXAHEDRON, 2).nodes).sum(axis=-1).argmin(axis=1)
    axes_crossed = (halfway == 0.5).sum(axis=1)  # 1 for an edge, and 2 or 3 for a diagonal
    ends, midpoints, priorities = [], [], []
    for block in solids:
        solid = SOLIDS[block.type]
        nodes = np.asarray(block.data, int)
        ends.append(nodes[:, solid.vertices][:, pairs].reshape(-1, 2))
        midpoints.append(_geometry(points[nodes], block.type)[:, halfway_nodes].reshape(-1, 3))
        priorities.append(np.tile(2 * axes_crossed + (not solid.edges), len(nodes)))
    order = np.argsort(np.concatenate(priorities), kind="stable")
    return np.concatenate(ends)[order], np.concatenate(midpoints)[order]


def _geometry(nodes: np.ndarray, kind: str) -> np.ndarray:
    """The nodes (m, 27, 3) of solids taken as hexahedra of degree 2, from their own `nodes` (m, k, 3)."""
    solid = SOLIDS[kind]
    corners = nodes[:, solid.vertices]
    if not solid.edges:
        midpoints = curved.straight_midpoints(corners)
    elif kind == "hexahedron27":
        midpoints = nodes[:, 8:]
    else:
        node_on_edge = {frozenset(edge): k for k, edge in enumerate(solid.edges, len(set(solid.vertices)))}
        edges = np.array(solid.vertices)[HEXAHEDRON.entities[1]]
        columns = [node_on_edge.get(frozenset(edge), edge[0]) for edge in edges]  # a collapsed edge's vertex
        midpoints = curved.completed(corners, nodes[:, columns])
    return np.concatenate([corners, midpoints], axis=1)
