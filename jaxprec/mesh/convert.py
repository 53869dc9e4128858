"""From a file's contents to a Mesh: each cell once, the groups by name, and nothing that no cell uses."""

from dataclasses import replace
from typing import Any
from unicodedata import normalize

import numpy as np

from jaxprec.elements import ReferenceCell
from jaxprec.elements.cell import reference_cell
from jaxprec.errors import InputError
from jaxprec.mesh import conformity, curved, file_data, flatten, node_sets, tetrahedra, topology, triangles
from jaxprec.mesh.cell_types import SOLIDS, TYPES, shape_of
from jaxprec.mesh.groups import NODE_SET, Block, Contents, Group, label
from jaxprec.mesh.names import listing


def convert(raw: Contents, merge: bool) -> dict[str, Any]:
    """The arguments of `Mesh`. `merge` joins nodes that coincide. Warnings and omissions go into `raw`."""
    _check_nodes(raw)
    if tetrahedra.are_needed(raw):
        raw = tetrahedra.cut(raw)
    dim = max((block.dim for block in raw.blocks if len(block.data)), default=0)
    blocks = _cell_blocks(raw, dim)
    points = flatten.coordinates(raw, np.concatenate([block.data.ravel() for block in blocks]), dim)
    corners, given_midpoints = _cells(raw, blocks, points)

    # gmsh 2.2 repeats a cell for each of its groups. The first listing is kept.
    _, first, inverse = np.unique(topology.number(corners), return_index=True, return_inverse=True)
    kept, cell_of = np.sort(first), topology.ranks(first)[inverse]
    corners = corners[kept]
    cell_of = cell_of.reshape(sum(len(block.data) for block in blocks), -1)  # the cells of each element

    representatives = _representatives(raw, points, corners, merge)
    vertices = np.flatnonzero(np.bincount(representatives[corners].ravel()))
    vertex_of = np.where(np.isin(representatives, vertices), np.searchsorted(vertices, representatives), -1)
    cells = vertex_of[corners]
    return {
        "points": points[vertices],
        "cells": cells,
        "midpoints": curved.bent_midpoints(points[vertices][cells], given_midpoints[kept]),
        **_named_parts(raw, reference_cell(dim, cells.shape[1]), cells, cell_of, vertex_of),
        "cell_data": file_data.of_cells(raw, dim, cell_of),
        "point_data": file_data.of_vertices(raw, vertices),
    }


def _check_nodes(raw: Contents) -> None:
    for block in raw.blocks:
        if shape_of(block.type) and ((block.data < 0) | (block.data >= len(raw.points))).any():
            raise InputError(
                f"An element refers to a node that the mesh does not have: there are {len(raw.points)}, and "
                f"the indices run from {block.data.min()} to {block.data.max()}."
            )


def _cell_blocks(raw: Contents, dim: int) -> list[Block]:
    """The elements of dimension `dim`, with their nodes in the order of `Lagrange`."""
    if dim == 0:
        raise InputError("It has no cells.")
    blocks = [block for block in raw.blocks if block.dim == dim and len(block.data)]
    kinds = {block.type for block in blocks}
    if not kinds <= TYPES.keys():
        raise InputError(
            f"Its cells are of type {listing(kinds)}, but only these can be used: "
            f"{listing((TYPES | SOLIDS).keys() - {'vertex'})}. In gmsh, use an element order of 1 or 2."
        )
    if len({TYPES[kind].degree for kind in kinds}) > 1:
        raise InputError(f"Its cells are of type {listing(kinds)}, but must all be of one degree.")
    return [Block(block.type, dim, block.data[:, TYPES[block.type].columns].astype(int)) for block in blocks]


def _cells(raw: Contents, blocks: list[Block], points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The vertices (m, v) and the midpoints (m, k, d) of cells of one shape: one or two for each element."""
    parts = []
    for block in blocks:
        corners, others = np.hsplit(block.data, [len(TYPES[block.type].cell.vertices)])
        parts.append((corners, curved.completed(points[corners], points[others])))
    if any(shape_of(block.type) == "quadrilateral" for block in blocks):
        quadrilaterals = sum(triangles.count_quadrilaterals(corners) for corners, _ in parts)
        if quadrilaterals < sum(len(block.data) for block in blocks):
            parts = [triangles.halved(points, corners, midpoints) for corners, midpoints in parts]
            if quadrilaterals:
                raw.warnings.append(
                    f"The mesh mixes triangles with {quadrilaterals} quadrilaterals, so each of those is cut "
                    "into two triangles. A mesh of quadrilaterals alone keeps them."
                )
    all_corners, all_midpoints = zip(*parts, strict=True)
    return np.concatenate(all_corners), np.concatenate(all_midpoints)


def _representatives(raw: Contents, points: np.ndarray, corners: np.ndarray, merge: bool) -> np.ndarray:
    """For each node, the node that stands for it after `merge` and the file's ties have joined some.

    A tie can be followed only where it joins nodes that coincide. Any other is an omission.
    """
    representatives = np.arange(len(points))
    if not (merge or raw.ties):
        return representatives
    places = conformity.coincident(points, corners)[1]
    is_joined = np.full(len(points), merge)
    for name, *sides in raw.ties:
        tied, targets = (np.intersect1d(np.array(side, int), corners) for side in sides)
        if len(tied) and np.isin(places[tied], places[targets]).all():
            is_joined[np.r_[tied, targets]] = True
        else:
            raw.omissions.append(f"Its {name} joins nodes that do not coincide. Mesh the bodies as one.")
    joined = np.flatnonzero(is_joined)
    _, first, inverse = np.unique(places[joined], return_index=True, return_inverse=True)
    representatives[joined] = joined[first][inverse]
    return representatives


def _named_parts(
    raw: Contents, cell: ReferenceCell, cells: np.ndarray, cell_of: np.ndarray, vertex_of: np.ndarray
) -> dict[str, dict]:
    """A mesh's `boundaries`, `regions`, `node_sets` and `numbers`, from the file's groups.

    `cell_of` holds the cells of each element, and `vertex_of` the vertex of each node, or -1.
    """
    # Accents are spelt as a keyboard types them.
    given = [replace(g, name=normalize("NFC", g.name)) for g in raw.groups if len(g.members)]
    groups = [replace(g, members=cell_of[g.members].ravel()) for g in given if g.dim == cell.dim]
    for dim in range(cell.dim):
        groups += _lower_groups(raw, [g for g in given if g.dim == dim], dim, cell, cells, vertex_of)
    sets = [replace(g, members=np.setdiff1d(vertex_of[g.members], -1)) for g in given if g.dim is None]
    groups, remainders = node_sets.resolve(cell, cells, groups, sets)
    parts = label(groups, cell.dim, len(cells))
    parts["node_sets"] |= {g.name: g.members for g in remainders}
    return parts


def _lower_groups(
    raw: Contents,
    groups: list[Group],
    dim: int,
    cell: ReferenceCell,
    cells: np.ndarray,
    vertex_of: np.ndarray,
) -> list[Group]:
    """The `groups` of a dimension `dim` below the cells', with rows of vertices for members.

    A group that leaves the mesh becomes an empty set of points, which is refused only if it is used.
    """
    if not groups:
        return []
    blocks = [block for block in raw.blocks if block.dim == dim]
    rows = np.concatenate([_vertices(block, cell, vertex_of) for block in blocks if len(block.data)])
    is_on_mesh = rows.min(axis=1) >= 0
    are_facets = dim == cell.dim - 1
    may_be_shells = are_facets and raw.structural
    if may_be_shells:
        is_on_mesh &= np.concatenate([np.full(len(block.data), block.type in TYPES) for block in blocks])
        is_on_mesh &= topology.find(cells, cell.facets, rows.clip(0))[0, :, 0] >= 0
    stray = {group.name for group in groups if not is_on_mesh[group.members].all()}
    if stray and may_be_shells:
        raw.omissions.append(f"Some beams or shells in {listing(stray)} are no side of a cell.")
    elif stray and are_facets:
        raw.warnings.append(
            f"Part of the boundary {listing(stray)} touches no cell, so it cannot be used. In gmsh, put "
            "every part of the domain in a physical group, and embed the curves or surfaces inside it."
        )
    converted = []
    for group in groups:
        members = group.members[is_on_mesh[group.members]]
        if len(members) < len(group.members) and not may_be_shells:
            converted.append(replace(group, dim=NODE_SET, members=rows[:0, :1]))
        elif len(members):
            converted.append(replace(group, members=rows[members]))
    return converted


def _vertices(block: Block, cell: ReferenceCell, vertex_of: np.ndarray) -> np.ndarray:
    """The vertices of a block of points, edges or faces. They are -1 for faces of a shape unlike `cell`'s."""
    width = cell.entities[block.dim].shape[1]
    if block.dim == 2 and shape_of(block.type) != reference_cell(2, width).name:
        return np.full((len(block.data), width), -1)
    return vertex_of[block.data[:, :width].astype(int)]
