"""From a file's contents to a Mesh: each cell once, the groups by name, and nothing that no cell uses."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from jaxprec.elements import Lagrange, simplex
from jaxprec.errors import InputError
from jaxprec.mesh import topology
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
COINCIDENT = 1e-5  # the distance, relative to the shortest edge, up to which two nodes are at one place
STRAIGHT = 1e-9  # the bulge, relative to the cell's size, up to which an edge is straight


def convert(raw: Contents, merge: bool) -> dict[str, Any]:
    """The arguments of `Mesh`. `merge` joins nodes that coincide, which otherwise draw a warning."""
    dim = max((block.dim for block in raw.blocks if len(block.data)), default=0)
    nodes = _cell_nodes(raw, dim)
    # gmsh 2.2 repeats a cell for each of its groups.
    _, first, twin = np.unique(np.sort(nodes[:, : dim + 1]), axis=0, return_index=True, return_inverse=True)
    kept, cell_of = np.unique(first[twin.ravel()], return_inverse=True)
    nodes = nodes[kept]
    points = _flatten(np.asarray(raw.points, float), nodes, dim)

    same = _join_seams(points, nodes[:, : dim + 1], merge)
    vertices = np.unique(same[nodes[:, : dim + 1]])
    vertex_of = np.where(np.isin(same, vertices), np.searchsorted(vertices, same), -1)
    cells = vertex_of[nodes[:, : dim + 1]]
    midpoints = _midpoints(points[vertices][cells], points[nodes[:, dim + 1 :]])
    if midpoints is not None:
        _check_untangled(np.concatenate([points[vertices][cells], midpoints], axis=1))

    groups = [group for group in raw.groups if len(group.members)]
    regions = [replace(g, members=cell_of[g.members]) for g in groups if g.dim == dim]
    sides = [replace(g, members=_facets(raw, g, dim, vertex_of)) for g in groups if g.dim == dim - 1]
    node_sets = {g.name: vertex_of[g.members] for g in groups if g.dim is None}
    names = label(*_with_node_sets(cells, sides, regions, node_sets), len(cells))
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
    kinds = {block.type for block in raw.blocks if block.dim == dim}
    if len(kinds) > 1 or not kinds <= NODE_ORDER.keys():
        raise InputError(
            f"Its cells are of type {listing(kinds)}, but must all be of one type: {listing(NODE_ORDER)}. "
            "In gmsh, turn recombination off and use an element order of 1 or 2."
        )
    nodes = np.concatenate([block.data for block in raw.blocks if block.dim == dim]).astype(int)
    return nodes[:, NODE_ORDER[kinds.pop()]]


def _facets(raw: Contents, group: Group, dim: int, vertex_of: np.ndarray) -> np.ndarray:
    """The vertices of each element of a group that has one dimension less than the cells."""
    elements = np.concatenate([block.data[:, :dim] for block in raw.blocks if block.dim == dim - 1])
    facets = vertex_of[elements[group.members].astype(int)]
    if (facets < 0).any():
        raise InputError(
            f"Part of its boundary {group.name!r} touches no cell. In gmsh, put every part of the domain in "
            "a physical group, and embed the curves or surfaces that lie inside it."
        )
    return facets


def _with_node_sets(
    cells: np.ndarray, sides: list[Group], regions: list[Group], node_sets: dict[str, np.ndarray]
) -> tuple[list[Group], list[Group]]:
    """The boundaries and the regions, once each set of nodes has become the outer facets that it spans.

    Abaqus gives a geometric set both ways under one name: a region with all its nodes, or a boundary's nodes
    with the cells beside them. Only the one that is meant is kept.
    """
    outer = topology.outer_facets(cells)
    for name, nodes in node_sets.items():
        is_region = any(g.name == name and np.isin(cells[g.members], nodes).all() for g in regions)
        spanned = outer[np.isin(outer, nodes).all(axis=1)]
        if len(spanned) and not is_region:
            regions = [g for g in regions if g.name != name]
            if all(g.name != name for g in sides):
                sides = [*sides, Group(name, outer.shape[1] - 1, spanned)]
    return sides, regions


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


def _join_seams(points: np.ndarray, cells: np.ndarray, merge: bool) -> np.ndarray:
    """For each node, the one that stands for it: itself, or with `merge` the first vertex at its place."""
    vertices = np.unique(cells)
    ends = points[cells[:, simplex(points.shape[1]).entities[1]]]
    shortest = np.linalg.norm(ends[:, :, 1] - ends[:, :, 0], axis=-1).min()
    pairs = vertices[KDTree(points[vertices]).query_pairs(COINCIDENT * shortest, output_type="ndarray")]
    if len(pairs) and shortest > 0 and not merge:
        warnings.warn(
            f"The mesh has {len(pairs)} pairs of coincident nodes, one at {points[pairs.min()].tolist()}, "
            "so its cells are not connected there. Unless that crack is meant, pass merge=True.",
            stacklevel=4,
        )
    if not merge:
        return np.arange(len(points))
    _, place = connected_components(coo_array((np.ones(len(pairs)), tuple(pairs.T)), (len(points),) * 2))
    return np.unique(place, return_index=True)[1][place]


def straight_midpoints(corners: np.ndarray) -> np.ndarray:
    """The middle of each edge (m, edges, d) of the straight cells with these corners (m, d + 1, d)."""
    return corners[:, simplex(corners.shape[-1]).entities[1]].mean(axis=2)


def _midpoints(corners: np.ndarray, given: np.ndarray) -> np.ndarray | None:
    """The `given` edge nodes with round-off removed from straight edges, or None if no edge is bent."""
    if not given.size:
        return None
    straight = straight_midpoints(corners)
    bent = abs(given - straight).max(axis=2) > STRAIGHT * np.ptp(corners, axis=1).max(axis=1, keepdims=True)
    return np.where(bent[..., None], given, straight) if bent.any() else None


def _check_untangled(geometry: np.ndarray) -> None:
    """Refuse a curved cell whose map changes orientation between two of its nodes."""
    element = Lagrange(simplex(geometry.shape[-1]), 2)
    _, grads = element.tabulate(element.nodes)
    volumes = np.linalg.det((geometry - geometry[:, :1]).swapaxes(1, 2)[:, None] @ grads)
    if (tangled := volumes.min(axis=1) * volumes.max(axis=1) < 0).any():
        raise InputError(
            f"{tangled.sum()} of its curved cells fold over themselves, the first near "
            f"{geometry[tangled][0].mean(axis=0)}. Refine there, or set Mesh.HighOrderOptimize = 2."
        )
