"""Cutting wedges, pyramids and mixtures of solids into tetrahedra that conform.

Every solid is taken as a hexahedron, some of whose vertices coincide. Each face is cut through its first
vertex in one order of all the nodes, and the solid into cones from its own (Dompierre et al. 1999).
"""

from dataclasses import replace
from itertools import combinations

import numpy as np

from jaxprec.elements import Lagrange, cube, simplex
from jaxprec.mesh import curved, topology
from jaxprec.mesh.cell_types import SOLIDS, TYPES
from jaxprec.mesh.division import GENERIC
from jaxprec.mesh.groups import Block, Contents

HEXAHEDRON = cube(3)
AWAY = np.array([[face for face in HEXAHEDRON.facets if vertex not in face] for vertex in range(8)])
"""For each vertex, the three faces that it is not on."""


def are_needed(raw: Contents) -> bool:
    """Whether it has solids, of known kinds, that no one shape of cell serves."""
    solids = [block for block in raw.blocks if block.dim == 3 and len(block.data)]
    if not solids or not all(block.type in SOLIDS for block in solids):
        return False
    counts = {len(set(SOLIDS[block.type].vertices)) for block in solids}
    is_collapsed = counts == {8} and any(_repeats(block.data[:, :8]).any() for block in solids)
    return is_collapsed or counts not in ({4}, {8})


def cut(raw: Contents) -> Contents:
    """With tetrahedra for its solids and triangles for its quadrilaterals. Groups and data follow."""
    points = np.asarray(raw.points, float)
    ranks = topology.ranks(points @ GENERIC)
    solids = [block for block in raw.blocks if block.dim == 3 and len(block.data)]
    pieces = [_pieces(block, ranks) for block in raw.blocks]
    blocks = [block for block, _ in pieces]
    if any(SOLIDS[block.type].edges for block in solids):
        points, blocks = _quadratic(points, solids, blocks)

    def members(dim: int | None, chosen: np.ndarray) -> np.ndarray:
        own = [
            (len(old.data), rows) for old, (_, rows) in zip(raw.blocks, pieces, strict=True) if old.dim == dim
        ]
        starts = np.cumsum([0, *(count for count, _ in own)])
        parents = [start + rows for start, (_, rows) in zip(starts, own, strict=False)]
        return np.flatnonzero(np.isin(np.concatenate(parents), chosen)) if own else chosen

    def of_pieces(values: np.ndarray | None, block: Block, rows: np.ndarray) -> np.ndarray | None:
        return np.asarray(values)[rows] if values is not None and len(values) == len(block.data) else None

    return replace(
        raw,
        points=points,
        blocks=blocks,
        groups=[replace(group, members=members(group.dim, group.members)) for group in raw.groups],
        cell_data={
            name: [
                of_pieces(own, old, rows)
                for own, old, (_, rows) in zip(arrays, raw.blocks, pieces, strict=False)
            ]
            for name, arrays in raw.cell_data.items()
        },
        point_data={
            name: np.resize(values, (len(points), *np.shape(values)[1:]))
            for name, values in raw.point_data.items()
            if np.shape(values)[:1] == (len(raw.points),)
        },
    )


def _pieces(block: Block, ranks: np.ndarray) -> tuple[Block, np.ndarray]:
    """The straight simplices of a block, and the element that each lies in."""
    nodes = np.asarray(block.data, int)
    if block.dim == 3 and len(nodes):
        vertices = nodes[:, SOLIDS[block.type].vertices]
        rows, first = np.arange(len(nodes)), ranks[vertices].argmin(axis=1)
        bases = _triangles(vertices[rows[:, None, None], AWAY[first]], ranks).reshape(-1, 6, 3)
        kind, pieces = "tetra", np.dstack([bases, vertices[rows, first, None].repeat(6, axis=1)])
    elif block.type in TYPES and TYPES[block.type].cell == cube(2):
        kind, pieces = "triangle", _triangles(nodes[:, :4], ranks)
    else:
        return block, np.arange(len(nodes))
    is_whole = ~_repeats(pieces)
    return Block(kind, block.dim, pieces[is_whole]), np.nonzero(is_whole)[0]


def _triangles(faces: np.ndarray, ranks: np.ndarray) -> np.ndarray:
    """Of quadrilaterals (..., 4), (..., 2, 3)."""
    order = (ranks[faces].argmin(axis=-1)[..., None] + np.arange(4)) % 4
    return np.take_along_axis(faces, order, axis=-1)[..., [[0, 1, 2], [0, 2, 3]]]


def _repeats(vertices: np.ndarray) -> np.ndarray:
    return (np.diff(np.sort(vertices, axis=-1), axis=-1) == 0).any(axis=-1)


def _quadratic(
    points: np.ndarray, solids: list[Block], blocks: list[Block]
) -> tuple[np.ndarray, list[Block]]:
    """With a new node halfway along each edge of the tetrahedra, on the curved solid that it lies in.

    Where two vertices are joined in several ways, an edge counts before a diagonal, and a curved solid first.
    """
    pairs = np.array(list(combinations(range(8), 2)))
    halfway = HEXAHEDRON.vertices[pairs].mean(axis=1)
    places = abs(halfway[:, None] - Lagrange(HEXAHEDRON, 2).nodes).sum(axis=-1).argmin(axis=1)
    ends, middles, kinds = [], [], []
    for block in solids:
        solid, nodes = SOLIDS[block.type], np.asarray(block.data, int)
        ends.append(nodes[:, solid.vertices][:, pairs].reshape(-1, 2))
        middles.append(_geometry(points[nodes], block.type)[:, places].reshape(-1, 3))
        kinds.append(np.tile(2 * (halfway == 0.5).sum(axis=1) + (not solid.edges), len(nodes)))
    order = np.argsort(np.concatenate(kinds), kind="stable")
    known, middle = np.concatenate(ends)[order], np.concatenate(middles)[order]
    has_solids = [block.type == "tetra" for block in blocks]
    cells = np.concatenate([block.data for block, chosen in zip(blocks, has_solids, strict=True) if chosen])
    numbers = topology.number(np.r_[known, cells[:, simplex(3).entities[1]].reshape(-1, 2)])
    first = np.unique(numbers, return_index=True)[1]
    nodes = np.c_[cells, len(points) + numbers[len(known) :].reshape(-1, 6)][
        :, np.argsort(TYPES["tetra10"].columns)
    ]
    rows = np.split(
        nodes, np.cumsum([len(block.data) * chosen for block, chosen in zip(blocks, has_solids, strict=True)])
    )
    blocks = [
        Block("tetra10", 3, own) if chosen else block
        for block, chosen, own in zip(blocks, has_solids, rows, strict=False)
    ]
    return np.r_[points, middle[first]], blocks


def _geometry(nodes: np.ndarray, kind: str) -> np.ndarray:
    """From the nodes (m, k, 3) of some solids, those of hexahedra of degree 2, (m, 27, 3)."""
    solid = SOLIDS[kind]
    corners = nodes[:, solid.vertices]
    if not solid.edges:
        return np.concatenate([corners, curved.straight_midpoints(corners)], axis=1)
    on_edges = {frozenset(edge): k for k, edge in enumerate(solid.edges, len(set(solid.vertices)))}
    edges = np.array(solid.vertices)[HEXAHEDRON.entities[1]]
    given = (
        nodes[:, 8:]
        if kind == "hexahedron27"
        else nodes[:, [on_edges.get(frozenset(edge), edge[0]) for edge in edges]]
    )
    return np.concatenate([corners, curved.completed(corners, given)], axis=1)
