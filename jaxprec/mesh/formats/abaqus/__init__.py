"""The mesh of an Abaqus model: its parts, their instances, and the sets and surfaces of each.

meshio's reader lacks most plane elements, keeps only the last block of nodes, knows no instances, and gives
element sets to the wrong cells when sets nest. So the few keywords of a mesh are read here.
"""

from collections import Counter, defaultdict
from pathlib import Path

import numpy as np

from jaxprec.errors import InputError
from jaxprec.mesh.formats.abaqus import keywords, surfaces
from jaxprec.mesh.formats.abaqus.elements import Element
from jaxprec.mesh.formats.abaqus.keywords import Keyword, explaining, key, look_up
from jaxprec.mesh.formats.abaqus.model import Model
from jaxprec.mesh.groups import Block, Contents, Group

GENERATORS = {"NGEN", "NFILL", "NCOPY", "NMAP", "ELGEN", "ELCOPY", "IMPORT", "SYMMETRICMODELGENERATION"}


def load(path: Path) -> Contents:
    """Read an input file. Element sets, node sets and surfaces become groups."""
    parts, instances, assembly = _sections(keywords.read(path))
    model = Model()
    if instances:
        for head, *body in instances:
            with explaining(head):
                part = look_up(parts, head.parameters["PART"], "part")
            model.add_instance(head, [*part, *body])
    else:
        for head, *body in parts.values():
            model.add_instance(head, body)
    model.define(model.assembly, assembly)
    surfaces.define(model)
    ties = surfaces.ties(model)
    model.add_instance_sets()
    groups, element_sets = _named_sets(model)
    blocks, dims, places = _blocks(model.elements)
    for name, members in element_sets:
        groups += [Group(name, dim, places[members][dims[members] == dim]) for dim in range(4)]
    return Contents(
        np.array(model.points),
        blocks,
        groups,
        structural=True,
        warnings=model.warnings,
        omissions=model.omissions,
        ties=ties,
    )


def _sections(listed: list[Keyword]) -> tuple[dict[str, list[Keyword]], list[list[Keyword]], list[Keyword]]:
    """The keywords of each part by name, of each instance, and of the assembly, which has all the rest."""
    parts: dict[str, list[Keyword]] = {}
    instances: list[list[Keyword]] = []
    assembly: list[Keyword] = []
    current = assembly
    for keyword in listed:
        if keyword.name in GENERATORS:
            raise InputError(
                f"Its *{keyword.name} at {keyword.place} adds or moves nodes or elements that it does not "
                "list. Export a file that lists them all."
            )
        if keyword.name == "PART":
            current = []
            parts[key(keyword.parameters.get("NAME", ""))] = current
        elif keyword.name == "INSTANCE":
            current = []
            instances.append(current)
        elif keyword.name in ("ENDPART", "ENDINSTANCE"):
            current = assembly
        current.append(keyword)
    return parts, instances, assembly


def _named_sets(model: Model) -> tuple[list[Group], list[tuple[str, list[int]]]]:
    """The groups of nodes, and the name and members of each set of elements and each surface.

    The faces of the surfaces are added to the model's elements. A name that several scopes use is prefixed
    with its instance's.
    """
    scopes = [*model.instances.values(), model.assembly]
    uses = Counter(label for scope in scopes for label in scope.spellings)
    node_groups = []
    element_sets = []
    for scope in scopes:
        names = {
            label: f"{scope.name}.{name}" if scope.name and uses[label] > 1 else name
            for label, name in scope.spellings.items()
        }
        for label, nodes in (*scope.sets["NSET"].items(), *scope.node_surfaces.items()):
            if label not in scope.hidden:
                node_groups.append(Group(names[label], None, np.array(nodes, int)))
        for label, members in scope.sets["ELSET"].items():
            if label not in scope.hidden:
                element_sets.append((names[label], members))
        for label, faces in scope.surfaces.items():
            element_sets.append((names[label], [surfaces.as_element(model, face) for face in sorted(faces)]))
    return node_groups, element_sets


def _blocks(elements: list[Element]) -> tuple[list[Block], np.ndarray, np.ndarray]:
    """A block for each type, and each element's dimension and place among the elements of that dimension.

    An element that is no part of the mesh has the dimension -1.
    """
    by_type: dict[tuple[int, str], list[int]] = defaultdict(list)
    for k, element in enumerate(elements):
        if element.type:
            by_type[element.dim, element.type].append(k)
    blocks = []
    dims = np.full(len(elements), -1)
    places = np.zeros(len(elements), int)
    for (dim, kind), members in by_type.items():
        places[members] = (dims == dim).sum() + np.arange(len(members))
        dims[members] = dim
        blocks.append(Block(kind, dim, np.array([elements[k].nodes for k in members])))
    return blocks, dims, places
