"""Finding the cells that hold a mesh's boundaries, regions and node sets.

Each function takes a `Mesh`, whose module imports this one. Its methods of the same names document them.
"""

from typing import Any

import numpy as np

from jaxprec.errors import InputError
from jaxprec.mesh import sheets, topology
from jaxprec.mesh.names import Where, listing, look_up, matching


def facets(mesh: Any, where: Where) -> tuple[np.ndarray, np.ndarray]:
    if _is_only_a_node_set(mesh, where):
        mesh.entities(where)  # a group that is not on the mesh has a message of its own
        raise InputError(
            f"{where!r} is a group of points or edges, and has no facets. Both can carry a Dirichlet "
            "value, and points a term: spread a load on edges over a narrow boundary or region."
        )
    places = _find(mesh, where, mesh.reference_cell.facets, _facet_vertices(mesh, where))
    cells, sides = sheets.oriented(mesh.reference_cell, mesh.points, mesh.cells, places).T
    return cells, sides


def entities(mesh: Any, where: Where) -> list[tuple[np.ndarray, np.ndarray]]:
    cell = mesh.reference_cell
    members = mesh.region(where)
    if members is not None:
        _check_unambiguous(mesh, where, is_whole_mesh=len(members) == len(mesh.cells))
        return [(members, cell.entities[cell.dim].repeat(len(members), axis=0))]
    parts = []
    if not callable(where) and mesh.name_of(where) in mesh.node_sets:
        parts.append(mesh.node_sets[mesh.name_of(where)])
    if not _is_only_a_node_set(mesh, where):
        parts.append(_facet_vertices(mesh, where))
    selected = []
    for part in parts:
        local_entities = topology.entities_of_size(cell, part.shape[1])
        cells, local = _find(mesh, where, local_entities, part)[0].T
        selected.append((cells, local_entities[local]))
    return selected


def vertices(mesh: Any, where: Where) -> tuple[np.ndarray, np.ndarray] | None:
    if not _is_only_a_node_set(mesh, where):
        return None
    cells, local = mesh.entities(where)[0]
    return (cells, local[:, 0]) if local.shape[1] == 1 else None


def region(mesh: Any, where: Where) -> np.ndarray | None:
    if callable(where):
        return None
    name = mesh.name_of(where)
    if name in mesh.regions and name in mesh.boundaries:
        raise InputError(f"{where!r} is both a boundary and a region of the mesh. Name them differently.")
    return mesh.regions.get(name)


def _is_only_a_node_set(mesh: Any, where: Where) -> bool:
    if callable(where):
        return False
    name = mesh.name_of(where)
    return name in mesh.node_sets and name not in mesh.boundaries


def _check_unambiguous(mesh: Any, where: Where, is_whole_mesh: bool) -> None:
    """A number that a file also gives to points or nodes must not pin a region unasked."""
    kinds = ["points", "edges"] if is_whole_mesh else []
    if str(where).isdigit():
        kinds.append("nodes")
    namesakes = {f"{kind} {where}" for kind in kinds} & {*mesh.node_sets, *mesh.boundaries}
    if namesakes:
        raise InputError(f"{where!r} is a region of the mesh. Did you mean {listing(namesakes)}?")


def _facet_vertices(mesh: Any, where: Where) -> np.ndarray:
    """The vertices (k, j) of the facets that `where` selects."""
    if callable(where):
        return matching(where, mesh.points, mesh._outer, mesh.boundaries)  # noqa: SLF001
    advice = ""
    if mesh.unread_tags:
        advice = f" The file's cell data {listing(mesh.unread_tags)} can mark groups: see Mesh.read(tags=)."
    return look_up(mesh.name_of(where), mesh.boundaries, [*mesh.regions, *mesh.node_sets], advice)


def _find(mesh: Any, where: Where, local_entities: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """`topology.find` for the vertex sets `wanted` of the part `where`, all of which must be on the mesh."""
    if not len(wanted):
        raise InputError(
            f"The group {where!r} is not on the mesh, or only in part. In gmsh, embed it in the domain."
        )
    places = topology.find(mesh.cells, local_entities, wanted)
    stray = wanted[places[0, :, 0] < 0]
    if len(stray):
        raise InputError(f"The part of {where!r} at {mesh.points[stray[0]].tolist()} is no side of a cell.")
    return places
