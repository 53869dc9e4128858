"""What a file's sets of nodes stand for."""

from dataclasses import replace

import numpy as np

from jaxprec.elements import ReferenceCell
from jaxprec.mesh import topology
from jaxprec.mesh.groups import Group


def resolve(
    cell: ReferenceCell, cells: np.ndarray, groups: list[Group], sets: list[Group]
) -> tuple[list[Group], list[Group]]:
    """Turn each set of vertices into the facets that it spans, and the edges or vertices that are left.

    Abaqus gives a geometric set both ways under one name: a region with all its nodes, or a boundary's nodes
    with the cells beside them. Only the one that is meant is kept.

    Args:
        cell: the mesh's reference cell.
        cells: the vertices of each cell, (m, v).
        groups: the regions, whose members are cells, and the others, whose members are rows of vertices.
        sets: the sets, whose members are vertices.

    Returns:
        The groups with the new ones, and apart from them what is left of the sets that became boundaries.
    """
    dim, remainders = cell.dim, []
    outer = topology.outer_facets(cell, cells) if sets else cells[:0, 1:]

    def is_beside(group: Group, nodes: np.ndarray) -> bool:
        return group.dim == dim and bool(np.isin(cells[group.members], nodes).any(axis=1).all())

    for given in sets:
        name, nodes = given.name, np.unique(given.members)
        namesakes = [g for g in groups if g.name == name]
        held = {id(g): np.unique(cells[g.members] if g.dim == dim else g.members) for g in namesakes}
        if any(np.array_equal(vertices, nodes) for vertices in held.values()) and given.number is None:
            # It repeats a group. The cells beside a group of facets repeat it too.
            if any(g.dim == dim - 1 for g in namesakes):
                groups = [g for g in groups if not (g.name == name and is_beside(g, nodes))]
            continue
        facets, rest = _spanned(cell, cells, outer, nodes)
        is_region = any(g.dim == dim and np.isin(held[id(g)], nodes).all() for g in namesakes)
        numbered = given.number is not None and any(g.number == given.number for g in groups)
        if len(facets) and not is_region and not numbered and all(g.dim == dim for g in namesakes):
            groups = [g for g in groups if not (g.name == name and is_beside(g, nodes))]
            groups = [replace(g, name=f"region {name}") if g.name == name else g for g in groups]
        elif namesakes or (numbered and name == str(given.number)):
            name = f"nodes {name}"
        number = None if numbered else given.number
        if len(facets):
            groups = [*groups, Group(name, dim - 1, facets, number)]
            remainders += [Group(name, rest.shape[1] - 1, rest)] if len(rest) else []
        else:
            groups = [*groups, Group(name, -1, rest, number)]
    return groups, remainders


def _spanned(
    cell: ReferenceCell, cells: np.ndarray, outer: np.ndarray, nodes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The facets that `nodes` span, and the other nodes as edges (j, 2) or as vertices (j, 1).

    Inner facets and edges count only if they reach a node that nothing else has.
    """
    inside = np.isin(cells, nodes)

    def reaching(entities: np.ndarray, rest: np.ndarray) -> np.ndarray:
        owners, local = np.nonzero(inside[:, entities].all(axis=2))
        rows = topology.distinct(cells[owners[:, None], entities[local]])
        return rows[np.isin(rows, rest).any(axis=1)]

    facets = outer[np.isin(outer, nodes).all(axis=1)]
    if len(rest := np.setdiff1d(nodes, facets)) and not inside.all(axis=1).any():
        facets = np.vstack([facets, reaching(cell.facets, rest)])
    if not len(rest := np.setdiff1d(nodes, facets)):
        return facets, rest[:, None]
    edges = reaching(cell.entities[1], rest)
    return facets, edges if np.isin(rest, edges).all() else rest[:, None]
