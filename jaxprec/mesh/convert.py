"""From a file's contents to a Mesh: each cell once, the groups by name, and nothing that no cell uses."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any
from unicodedata import normalize

import numpy as np

from jaxprec.elements import ReferenceCell
from jaxprec.elements.cell import reference_cell
from jaxprec.errors import InputError
from jaxprec.mesh import cell_types, conformity, curved, node_sets, tetrahedra, topology
from jaxprec.mesh.cell_types import SOLIDS, TYPES
from jaxprec.mesh.groups import Block, Contents, Group, label
from jaxprec.mesh.names import listing

FLAT = 1e-6  # the thickness, relative to the extent, up to which a surface is plane or a curve straight


def convert(raw: Contents, merge: bool) -> dict[str, Any]:
    """The arguments of `Mesh`. `merge` joins nodes that coincide."""
    _check_nodes(raw)
    if tetrahedra.are_needed(raw):
        raw = tetrahedra.cut(raw)
    dim = max((block.dim for block in raw.blocks if len(block.data)), default=0)
    blocks = _cell_blocks(raw, dim)
    points = _flatten(raw, np.concatenate([b.data.ravel() for b in blocks]), dim)
    corners, given_midpoints = _cells(raw, blocks, points)
    cell = reference_cell(dim, corners.shape[1])
    # gmsh 2.2 repeats a cell for each of its groups.
    _, first, twin = np.unique(topology.number(corners), return_index=True, return_inverse=True)
    kept, cell_of = np.unique(first[twin], return_inverse=True)
    corners, cell_of = corners[kept], cell_of.reshape(sum(len(block.data) for block in blocks), -1)

    same = _joined(raw, points, corners, merge)
    vertices = np.unique(same[corners])
    vertex_of = np.where(np.isin(same, vertices), np.searchsorted(vertices, same), -1)
    cells = vertex_of[corners]
    midpoints = curved.bent_midpoints(points[vertices][cells], given_midpoints[kept])

    # Accents are spelt as a keyboard types them.
    given = [replace(g, name=normalize("NFC", g.name)) for g in raw.groups if len(g.members)]
    groups = [replace(g, members=cell_of[g.members].ravel()) for g in given if g.dim == dim]
    for lower in range(dim):
        groups += _lower_groups(raw, [g for g in given if g.dim == lower], lower, cell, cells, vertex_of)
    sets = [replace(g, members=np.setdiff1d(vertex_of[g.members], -1)) for g in given if g.dim is None]
    groups, remainders = node_sets.resolve(cell, cells, groups, sets)
    names = label(groups, dim, len(cells))
    names["node_sets"] |= {g.name: g.members for g in remainders}
    names["cell_data"] = {
        name: _in_cells(parts, blocks, cell_of)
        for name, arrays in raw.cell_data.items()
        if (parts := _of_cells(raw, arrays, dim))
    }
    names["point_data"] = {
        name: _narrowed(values)[vertices]
        for name, values in raw.point_data.items()
        if _fits(values, len(points))
    }
    return {"points": points[vertices], "cells": cells, "midpoints": midpoints, **names}


def _check_nodes(raw: Contents) -> None:
    for block in raw.blocks:
        if cell_types.shape_of(block.type) and ((block.data < 0) | (block.data >= len(raw.points))).any():
            raise InputError(
                f"An element refers to a node that the mesh does not have: there are {len(raw.points)}, and "
                f"the indices run from {block.data.min()} to {block.data.max()}."
            )


def _joined(raw: Contents, points: np.ndarray, corners: np.ndarray, merge: bool) -> np.ndarray:
    """For each node, the one that stands for it. A tie can be followed only where it joins equal places."""
    if not (merge or raw.ties):
        return np.arange(len(points))
    same = conformity.coincident(points, corners)[1]
    is_tied = np.full(len(points), merge)
    for name, *sides in raw.ties:
        first, second = (np.intersect1d(np.array(side, int), corners) for side in sides)
        if len(first) and np.isin(same[first], same[second]).all():
            is_tied[np.r_[first, second]] = True
        else:
            raw.omissions.append(f"Its {name} joins nodes that do not coincide. Mesh the bodies as one.")
    tied = np.flatnonzero(is_tied)
    _, first, place = np.unique(same[tied], return_index=True, return_inverse=True)
    same = np.arange(len(points))
    same[tied] = tied[first][place]
    return same


def _of_cells(raw: Contents, arrays: Sequence[np.ndarray | None], dim: int) -> dict[int, np.ndarray]:
    """One entry of the cell data, by the place of each block of cells that has values."""
    own = [(b, values) for b, values in zip(raw.blocks, arrays, strict=False) if b.dim == dim and len(b.data)]
    return {k: _narrowed(values) for k, (block, values) in enumerate(own) if _fits(values, len(block.data))}


def _in_cells(parts: dict[int, np.ndarray], blocks: list[Block], cell_of: np.ndarray) -> np.ndarray:
    """The pieces of an element share its value. Of a cell's repeats, the first with a value counts."""
    rows = np.split(cell_of, np.cumsum([len(block.data) for block in blocks]))
    values, cells = np.concatenate(list(parts.values())), np.concatenate([rows[k] for k in parts])
    has_value = ~np.isnan(values).reshape(len(values), -1).all(axis=1)
    found, first = np.unique(cells[has_value], return_index=True)
    known = values[has_value][first // cells.shape[1]]
    if len(found) > cell_of.max():
        return known
    whole = np.full((cell_of.max() + 1, *values.shape[1:]), np.nan)
    whole[found] = known
    return whole


def _fits(values: Any, count: int) -> bool:
    return np.shape(values)[:1] == (count,) and np.asarray(values).dtype.kind in "biuf"


def _narrowed(values: Any) -> np.ndarray:
    """Files hold a number as a vector of one."""
    return np.squeeze(values, 1) if np.shape(values)[1:] == (1,) else np.asarray(values)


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
    return [Block(b.type, dim, b.data[:, TYPES[b.type].columns].astype(int)) for b in blocks]


def _cells(raw: Contents, blocks: list[Block], points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The vertices (m, v) and the midpoints (m, k, d) of cells of one shape: one or two for each element."""
    parts = []
    for block in blocks:
        corners, others = np.hsplit(block.data, [len(TYPES[block.type].cell.vertices)])
        parts.append((corners, curved.completed(points[corners], points[others])))
    if points.shape[1] == 2:
        whole = sum((~cell_types.collapsed(c).any(axis=1)).sum() for c, _ in parts if c.shape[1] == 4)
        if 0 < whole < sum(len(corners) for corners, _ in parts):
            raw.warnings.append(
                f"The mesh mixes triangles with {whole} quadrilaterals, so each of those is cut into two "
                "triangles. A mesh of quadrilaterals alone keeps them."
            )
        if whole < sum(len(c) for c, _ in parts) and any(c.shape[1] == 4 for c, _ in parts):
            parts = [cell_types.halved(points, *part) for part in parts]
    return np.concatenate([corners for corners, _ in parts]), np.concatenate([x for _, x in parts])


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
    entity = reference_cell(dim, width := cell.entities[dim].shape[1])
    rows = np.concatenate(
        [
            vertex_of[block.data[:, :width].astype(int)]
            if dim < 2 or (block.type in TYPES and TYPES[block.type].cell == entity)
            else np.full((len(block.data), width), -1)
            for block in blocks
            if len(block.data)
        ]
    )
    fits = rows.min(axis=1) >= 0
    are_facets = dim == cell.dim - 1
    if are_facets and raw.structural:
        fits &= np.concatenate([np.full(len(b.data), b.type in TYPES) for b in blocks])
        fits &= topology.find(cells, cell.facets, rows.clip(0))[0, :, 0] >= 0
        if stray := {g.name for g in groups if not fits[g.members].all()}:
            raw.omissions.append(f"Some beams or shells in {listing(stray)} are no side of a cell.")
        return [replace(g, members=rows[kept]) for g in groups if len(kept := g.members[fits[g.members]])]
    if are_facets and (stray := {g.name for g in groups if not fits[g.members].all()}):
        raw.warnings.append(
            f"Part of the boundary {listing(stray)} touches no cell, so it cannot be used. In gmsh, put "
            "every part of the domain in a physical group, and embed the curves or surfaces inside it."
        )
    return [
        replace(g, members=rows[g.members])
        if fits[g.members].all()
        else replace(g, dim=-1, members=rows[:0, :1])
        for g in groups
    ]


def _flatten(raw: Contents, nodes: np.ndarray, dim: int) -> np.ndarray:
    """Coordinates in the cells' plane or line, whose axes are the nearest to x, y and z in turn."""
    points = np.asarray(raw.points, float)
    extent = np.ptp(points[np.unique(nodes)], axis=0)
    if not (abs(points[nodes]) < 1e100).all():
        raise InputError("A node's coordinates are not finite, or beyond 1e100.")
    if len(extent) < dim:
        raise InputError(f"Its cells have {dim} dimensions, but its nodes only {len(extent)} coordinates.")
    if (extent[dim:] <= FLAT * extent.max()).all():
        return points[:, :dim]
    offsets = points[np.unique(nodes)] - points[nodes[0]]
    span = np.linalg.svd(offsets, full_matrices=False)[2][:dim]
    if abs(offsets - offsets @ span.T @ span).max() > FLAT * extent.max():
        shape, kind, group = (("curve", "straight", "Surface"), ("surface", "flat", "Volume"))[dim - 1]
        raise InputError(
            f"Its cells form a {shape} that is not {kind}: their extents are {extent}. "
            f"If they only bound the domain, mesh it in {dim + 1}D and give it a Physical {group}: gmsh "
            "saves only what is in a physical group."
        )
    axes = np.zeros((0, len(extent)))
    for axis in span.T @ span:
        axis = axis - axes.T @ (axes @ axis)
        if len(axes) < dim and np.linalg.norm(axis) > 0.1:
            axes = np.vstack([axes, axis / np.linalg.norm(axis)])
    raw.warnings.append(
        f"The cells lie askew in space. Their coordinates are now those along {(axes.round(6) + 0).tolist()}."
    )
    return points @ axes.T
