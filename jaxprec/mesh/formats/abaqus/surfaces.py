"""The *SURFACE and *TIE keywords of an Abaqus model, which are read once all its elements are known."""

import re
from collections import Counter
from collections.abc import Callable
from functools import cache, reduce

from jaxprec.errors import InputError
from jaxprec.mesh.cell_types import NAMES
from jaxprec.mesh.formats.abaqus.elements import Element
from jaxprec.mesh.formats.abaqus.keywords import Keyword, Row, explaining, in_full, key, look_up
from jaxprec.mesh.formats.abaqus.model import Face, Model, Scope

ITSELF = -1  # in place of a face, where a surface is made of the shells or beams themselves

FaceCounts = Callable[[], Counter[frozenset[int]]]
"""Gives the number of elements that have each face. Few files need it, so it counts on first use."""


def define(model: Model) -> None:
    """Enter each surface in its scope."""

    @cache
    def face_counts() -> Counter[frozenset[int]]:
        return Counter(frozenset(face) for element in model.elements for face in element.faces)

    for scope, keyword in model.surface_keywords:
        with explaining(keyword):
            _add_surface(model, scope, keyword, face_counts)


def ties(model: Model) -> list[tuple[str, list[int], list[int]]]:
    """The model's ties, as `Contents.ties`."""
    listed = []
    for scope, keyword in model.tie_keywords:
        name = f"*TIE at {keyword.place}"
        with explaining(keyword):
            for row in keyword.rows:
                listed.append((name, _nodes_of(model, scope, row[0]), _nodes_of(model, scope, row[1])))
    return listed


def as_element(model: Model, face: Face) -> int:
    """Add a face to the model as an element of its own, and return its place."""
    place, side = face
    if side == ITSELF:
        return place
    owner = model.elements[place]
    corners = owner.faces[side]
    model.elements.append(Element(NAMES[owner.dim - 1, len(corners)], owner.dim - 1, corners))
    return len(model.elements) - 1


def _add_surface(model: Model, scope: Scope, keyword: Keyword, face_counts: FaceCounts) -> None:
    parameters = keyword.parameters
    rows = [row for row in keyword.rows if row[0]]
    surface_type = in_full(parameters.get("TYPE", "ELEMENT"), ("ELEMENT", "NODE"))
    if "CROP" in parameters or surface_type not in ("ELEMENT", "NODE"):
        model.warnings.append(
            f"The cropped, cut or analytical surface {parameters['NAME']} at {keyword.place} is left out."
        )
        return
    name = scope.register(parameters["NAME"])
    if "COMBINE" in parameters:
        _add_combination(model, scope, name, parameters["COMBINE"], rows)
        return
    for row in rows:
        owner, label = model.resolve(scope, row[0])
        if key(label).startswith("_"):
            owner.hidden.add(key(label))
    if surface_type == "NODE":
        scope.node_surfaces[name] = [node for row in rows for node in model.find(scope, "NSET", row[0])]
        return
    faces = scope.surfaces.setdefault(name, set())
    for row in rows or [("",)]:  # no data means the whole model's skin
        members = model.find(scope, "ELSET", row[0]) if row[0] else range(len(model.elements))
        identifier = key(row[1]) if len(row) > 1 else ""
        for place in members:
            faces.update((place, side) for side in _sides(model.elements[place], identifier, face_counts))


def _add_combination(model: Model, scope: Scope, name: str, operation: str, rows: list[Row]) -> None:
    """Add the union, intersection or difference of surfaces, which are all of the first one's type."""
    method = in_full(operation, ("UNION", "INTERSECTION", "DIFFERENCE")).lower()
    operands = [model.resolve(scope, word) for row in rows for word in row if word]
    first_owner, first_label = operands[0]
    if key(first_label) in first_owner.node_surfaces:
        nodes = [set(look_up(owner.node_surfaces, label, "surface")) for owner, label in operands]
        scope.node_surfaces[name] = list(reduce(getattr(set, method), nodes))
    else:
        faces = [set(look_up(owner.surfaces, label, "surface")) for owner, label in operands]
        scope.surfaces[name] = reduce(getattr(set, method), faces)


def _sides(element: Element, identifier: str, face_counts: FaceCounts) -> list[int]:
    """The faces of an element that an `identifier` such as S2 selects. An empty one selects free faces."""
    faces = element.faces
    if not faces:
        return []
    numbered = re.fullmatch(r"(?:S|E|END)([1-9])", identifier)
    if numbered:
        if int(numbered[1]) > len(faces):
            raise InputError(f"A surface names the face {identifier}, which a {element.type} does not have.")
        return [int(numbered[1]) - 1]
    if identifier in ("SPOS", "SNEG") or (not identifier and (element.is_shell or element.dim == 1)):
        return [ITSELF]
    if identifier not in ("", "EDGE", "INTERIOR"):
        raise InputError(f"A surface has the unknown face identifier {identifier}.")
    counts = face_counts()
    wants_free = identifier != "INTERIOR"
    return [side for side, face in enumerate(faces) if (counts[frozenset(face)] == 1) == wants_free]


def _nodes_of(model: Model, scope: Scope, word: str) -> list[int]:
    """The nodes of the surface `word`, or at least its vertices."""
    owner, label = model.resolve(scope, word)
    if key(label) in owner.node_surfaces:
        return owner.node_surfaces[key(label)]
    nodes: list[int] = []
    for place, side in owner.surfaces.get(key(label), ()):
        element = model.elements[place]
        nodes += element.nodes if side == ITSELF else element.faces[side]
    return nodes
