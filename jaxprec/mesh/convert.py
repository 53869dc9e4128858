"""From a file's contents to a Mesh: each cell once, the groups by name, and nothing that no cell uses."""

from dataclasses import replace
from typing import Any
from unicodedata import normalize

import numpy as np

from jaxprec.elements import simplex
from jaxprec.errors import InputError
from jaxprec.mesh import conformity, curved, node_sets, topology
from jaxprec.mesh.groups import Contents, Group, label
from jaxprec.mesh.names import listing

# The columns of meshio's simplices, which follow VTK, in the order of `Lagrange`'s nodes.
NODE_ORDER = {
    "line": [0, 1],
    "line3": [0, 1, 2],
    "triangle": [0, 1, 2],
    "triangle6": [0, 1, 2, 3, 5, 4],
    "tetra": [0, 1, 2, 3],
    "tetra10": [0, 1, 2, 3, 4, 6, 7, 5, 8, 9],
}
FLAT = 1e-6  # the thickness, relative to the extent, up to which a surface is plane or a curve straight


def convert(raw: Contents, merge: bool) -> dict[str, Any]:
    """The arguments of `Mesh`. `merge` joins nodes that coincide."""
    dim = max((block.dim for block in raw.blocks if len(block.data)), default=0)
    nodes = _cell_nodes(raw, dim)
    # gmsh 2.2 repeats a cell for each of its groups.
    _, first, twin = np.unique(np.sort(nodes[:, : dim + 1]), axis=0, return_index=True, return_inverse=True)
    kept, cell_of = np.unique(first[twin.ravel()], return_inverse=True)
    nodes = nodes[kept]
    points = _flatten(np.asarray(raw.points, float), nodes, dim)

    same = conformity.coincident(points, nodes[:, : dim + 1])[1] if merge else np.arange(len(points))
    vertices = np.unique(same[nodes[:, : dim + 1]])
    vertex_of = np.where(np.isin(same, vertices), np.searchsorted(vertices, same), -1)
    cells = vertex_of[nodes[:, : dim + 1]]
    midpoints = curved.bent_midpoints(points[vertices][cells], points[nodes[:, dim + 1 :]])

    # Accents are spelt as a keyboard types them.
    given = [replace(g, name=normalize("NFC", g.name)) for g in raw.groups if len(g.members)]
    groups = [replace(g, members=cell_of[g.members]) for g in given if g.dim == dim]
    for lower in range(dim):
        groups += _lower_groups(raw, [g for g in given if g.dim == lower], lower, cells, vertex_of)
    sets = [replace(g, members=np.setdiff1d(vertex_of[g.members], -1)) for g in given if g.dim is None]
    groups, remainders = node_sets.resolve(cells, groups, sets)
    names = label(groups, dim, len(cells))
    names["node_sets"] |= {g.name: g.members for g in remainders}
    return {"points": points[vertices], "cells": cells, "midpoints": midpoints, **names}


def _cell_nodes(raw: Contents, dim: int) -> np.ndarray:
    """The nodes of the elements of dimension `dim`, block after block."""
    if dim == 0:
        raise InputError("It has no cells.")
    for block in raw.blocks:
        if (
            block.type in {"vertex", *NODE_ORDER}
            and ((block.data < 0) | (block.data >= len(raw.points))).any()
        ):
            raise InputError(
                f"An element refers to a node that the mesh does not have: there are {len(raw.points)}, and "
                f"the indices run from {block.data.min()} to {block.data.max()}."
            )
    kinds = {block.type for block in raw.blocks if block.dim == dim and len(block.data)}
    if len(kinds) > 1 or not kinds <= NODE_ORDER.keys():
        raise InputError(
            f"Its cells are of type {listing(kinds)}, but must all be of one type: {listing(NODE_ORDER)}. "
            "In gmsh, turn recombination off and use an element order of 1 or 2."
        )
    nodes = np.concatenate(
        [block.data for block in raw.blocks if block.dim == dim and len(block.data)]
    ).astype(int)
    return nodes[:, NODE_ORDER[kinds.pop()]]


def _lower_groups(
    raw: Contents, groups: list[Group], dim: int, cells: np.ndarray, vertex_of: np.ndarray
) -> list[Group]:
    """The `groups` of a dimension `dim` below the cells', with rows of vertices for members.

    A group that leaves the mesh becomes an empty set of points, which is refused only if it is used.
    """
    if not groups:
        return []
    blocks = [block for block in raw.blocks if block.dim == dim]
    rows = vertex_of[np.concatenate([block.data[:, : dim + 1] for block in blocks]).astype(int)]
    fits = (rows >= 0).all(axis=1)
    are_facets = dim == cells.shape[1] - 2
    if are_facets and raw.structural:
        fits &= np.concatenate([np.full(len(b.data), b.type in ("vertex", *NODE_ORDER)) for b in blocks])
        fits &= topology.find(cells, simplex(dim + 1).facets, rows.clip(0))[0, :, 0] >= 0
        if stray := {g.name for g in groups if not fits[g.members].all()}:
            raw.warnings.append(f"The elements of {listing(stray)} that are no side of a cell are left out.")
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


def _flatten(points: np.ndarray, nodes: np.ndarray, dim: int) -> np.ndarray:
    """The first `dim` coordinates, provided that the cells do not extend along the others."""
    extent = np.ptp(points[np.unique(nodes)], axis=0)
    if not np.isfinite(extent).all():
        raise InputError("A node's coordinates are not finite.")
    if len(extent) < dim:
        raise InputError(f"Its cells have {dim} dimensions, but its nodes only {len(extent)} coordinates.")
    if (extent[dim:] > FLAT * extent.max()).any():
        shape, place, group = (("curve", "x axis", "Surface"), ("surface", "xy plane", "Volume"))[dim - 1]
        raise InputError(
            f"Its cells form a {shape} that is not parallel to the {place}: their extents are {extent}. "
            f"If they only bound the domain, mesh it in {dim + 1}D and give it a Physical {group}: gmsh "
            "saves only what is in a physical group."
        )
    return points[:, :dim]
