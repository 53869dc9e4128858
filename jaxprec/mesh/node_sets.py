"""The boundaries, edges and points that a file's sets of nodes stand for."""

from dataclasses import replace

import numpy as np

from jaxprec.elements import ReferenceCell
from jaxprec.mesh import topology
from jaxprec.mesh.groups import NODE_SET, Group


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
    if not sets:
        return groups, []
    dim = cell.dim
    outer = topology.outer_facets(cell, cells)

    def vertices_of(group: Group) -> np.ndarray:
        return np.unique(cells[group.members] if group.dim == dim else group.members)

    def is_region_beside(group: Group, name: str, nodes: np.ndarray) -> bool:
        """Whether `group` is a region called `name`, each of whose cells touches the `nodes`."""
        if group.name != name or group.dim != dim:
            return False
        return bool(np.isin(cells[group.members], nodes).any(axis=1).all())

    remainders = []
    for given in sets:
        name = given.name
        nodes = np.unique(given.members)
        namesakes = [g for g in groups if g.name == name]
        if given.number is None and any(np.array_equal(vertices_of(g), nodes) for g in namesakes):
            # The set repeats a group. The cells beside a group of facets repeat that group too.
            if any(g.dim == dim - 1 for g in namesakes):
                groups = [g for g in groups if not is_region_beside(g, name, nodes)]
            continue
        facets, rest = _spanned(cell, cells, outer, nodes)
        regions = [g for g in namesakes if g.dim == dim]
        holds_region = any(np.isin(vertices_of(g), nodes).all() for g in regions)
        is_number_taken = given.number is not None and any(g.number == given.number for g in groups)
        if len(facets) and not holds_region and not is_number_taken and len(regions) == len(namesakes):
            # The set is a boundary, and regions of its name give way.
            groups = [g for g in groups if not is_region_beside(g, name, nodes)]
            groups = [replace(g, name=f"region {name}") if g.name == name else g for g in groups]
        elif namesakes or (is_number_taken and name == str(given.number)):
            name = f"nodes {name}"
        number = None if is_number_taken else given.number
        if len(facets):
            groups = [*groups, Group(name, dim - 1, facets, number)]
            if len(rest):
                remainders.append(Group(name, rest.shape[1] - 1, rest))
        else:
            groups = [*groups, Group(name, NODE_SET, rest, number)]
    return groups, remainders


def _spanned(
    cell: ReferenceCell, cells: np.ndarray, outer: np.ndarray, nodes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The facets that `nodes` span, and the other nodes as edges (j, 2) or as vertices (j, 1).

    Inner facets and edges count only if they reach a node that nothing else has.
    """
    is_in_set = np.isin(cells, nodes)

    def reaching(entities: np.ndarray, rest: np.ndarray) -> np.ndarray:
        """The vertices of the local `entities` that lie in the set, and that include one of the `rest`."""
        owners, local = np.nonzero(is_in_set[:, entities].all(axis=2))
        rows = topology.distinct(cells[owners[:, None], entities[local]])
        return rows[np.isin(rows, rest).any(axis=1)]

    facets = outer[np.isin(outer, nodes).all(axis=1)]
    rest = np.setdiff1d(nodes, facets)
    if len(rest) and not is_in_set.all(axis=1).any():  # a set that holds a whole cell is no inner sheet
        facets = np.vstack([facets, reaching(cell.facets, rest)])
        rest = np.setdiff1d(nodes, facets)
    if not len(rest):
        return facets, rest[:, None]
    edges = reaching(cell.entities[1], rest)
    return facets, edges if np.isin(rest, edges).all() else rest[:, None]
