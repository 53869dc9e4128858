"""The nodes, elements and sets of an Abaqus model, and the numbers and names by which it refers to them.

A `kind` is "NSET" for nodes or "ELSET" for elements, as are the keywords of their sets. A node's or an
element's place is its index in the whole model, whatever its number in its own instance.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from jaxprec.errors import InputError
from jaxprec.mesh.cell_types import NAMES
from jaxprec.mesh.formats.abaqus import coordinates
from jaxprec.mesh.formats.abaqus.elements import COLUMNS, LINKS, SHELLS, Element, dimension_and_nodes
from jaxprec.mesh.formats.abaqus.keywords import Keyword, Row, explaining, in_full, key, look_up, split

# Keywords that join, move or remove what the mesh lists.
CONSTRAINTS = (
    *("EQUATION", "MPC", "COUPLING", "KINEMATICCOUPLING", "DISTRIBUTINGCOUPLING", "SHELLTOSOLIDCOUPLING"),
    *("RIGIDBODY", "EMBEDDEDELEMENT", "CONTACT", "CONTACTPAIR", "FASTENER", "CYCLICSYMMETRYMODEL"),
    *("IMPERFECTION", "ADJUST", "MODELCHANGE", "PRE-TENSIONSECTION", "PERIODIC", "PARAMETERSHAPEVARIATION"),
)
NOUNS = {"NSET": "node", "ELSET": "element"}

Face = tuple[int, int]  # an element's place, and the index of its face


@dataclass
class Scope:
    """An instance, or the assembly, with its own numbers and names. Labels are stored by their `key`.

    Attributes:
        name: the instance's name, and empty for the assembly.
        numbers: for each kind, the place of each number.
        sets: for each kind, the places in each set.
        surfaces: the faces of each surface of elements.
        node_surfaces: the places of the nodes of each surface of nodes.
        spellings: each label as it was first written.
        hidden: the sets that Abaqus/CAE makes for its surfaces.
    """

    name: str
    numbers: dict[str, dict[int, int]] = field(default_factory=lambda: {"NSET": {}, "ELSET": {}})
    sets: dict[str, dict[str, list[int]]] = field(default_factory=lambda: {"NSET": {}, "ELSET": {}})
    surfaces: dict[str, set[Face]] = field(default_factory=dict)
    node_surfaces: dict[str, list[int]] = field(default_factory=dict)
    spellings: dict[str, str] = field(default_factory=dict)
    hidden: set[str] = field(default_factory=set)

    def register(self, label: str) -> str:
        """Record how a label is spelt, and return its key."""
        self.spellings.setdefault(key(label), label.replace('"', ""))
        return key(label)

    def set_called(self, kind: str, label: str) -> list[int]:
        """The members of a set, which starts empty if it is new."""
        return self.sets[kind].setdefault(self.register(label), [])

    def add_numbers(self, kind: str, keyword: Keyword, rows: list[Row], start: int) -> None:
        """Give the numbers that begin the `rows` the places from `start`, and put those in the named set."""
        numbers = [int(row[0]) for row in rows]
        for place, number in enumerate(numbers, start):
            if self.numbers[kind].setdefault(number, place) != place:
                raise InputError(f"It defines {NOUNS[kind]} {number} twice.")
        if kind in keyword.parameters:
            self.set_called(kind, keyword.parameters[kind]).extend(range(start, start + len(numbers)))


class Model:
    """The nodes and the elements of all scopes, each in one list.

    Surfaces and ties need all the elements, so their keywords are only collected, for `surfaces` to read.
    """

    def __init__(self) -> None:
        self.points: list[tuple[float, ...]] = []
        self.elements: list[Element] = []
        self.assembly = Scope("")
        self.instances: dict[str, Scope] = {}
        self.surface_keywords: list[tuple[Scope, Keyword]] = []
        self.tie_keywords: list[tuple[Scope, Keyword]] = []
        self.warnings: list[str] = []
        self.omissions: list[str] = []

    def add_instance(self, head: Keyword, body: list[Keyword]) -> None:
        """Add the keywords `body` as a new scope, which its *INSTANCE or *PART `head` names and places."""
        name = head.parameters.get("NAME", "")
        scope = Scope(name.replace('"', ""))
        start = len(self.points)
        self.define(scope, body)
        self.instances[key(name)] = scope
        points = np.reshape(self.points[start:], (-1, 3))
        self.points[start:] = zip(*coordinates.placed(points, head).T.tolist(), strict=True)

    def add_instance_sets(self) -> None:
        """Where there are several instances, give the assembly a set of the elements of each."""
        if len(self.instances) > 1:
            for instance in self.instances.values():
                label = self.assembly.register(f'"{instance.name}"')
                self.assembly.sets["ELSET"].setdefault(label, list(instance.numbers["ELSET"].values()))

    def define(self, scope: Scope, body: list[Keyword]) -> None:
        """Read a scope's keywords: nodes, then elements, then sets, as the file may have any order."""
        frame: list[float] = []
        for keyword in sorted(body, key=lambda k: {"SYSTEM": 0, "NODE": 0, "ELEMENT": 1}.get(k.name, 2)):
            with explaining(keyword):
                if keyword.name == "SYSTEM":
                    frame = coordinates.frame_of(keyword)
                elif keyword.name == "NODE":
                    self._add_nodes(scope, keyword, frame)
                elif keyword.name == "ELEMENT":
                    self._add_elements(scope, keyword)
                elif keyword.name in ("NSET", "ELSET"):
                    members = self._set_members(scope, keyword)
                    scope.set_called(keyword.name, keyword.parameters[keyword.name]).extend(members)
                elif keyword.name in ("SURFACE", "SURFACEDEFINITION"):
                    self.surface_keywords.append((scope, keyword))
                elif keyword.name == "TIE":
                    self.tie_keywords.append((scope, keyword))
                elif in_full(keyword.name, CONSTRAINTS, least=4) in CONSTRAINTS:
                    self.omissions.append(
                        f"Its *{keyword.name} at {keyword.place} changes the model, and is not read."
                    )

    def resolve(self, scope: Scope, word: str) -> tuple[Scope, str]:
        """The scope and the label in `word`: "label", "instance.label" or "assembly.instance.label"."""
        if "." not in word or key(word) in scope.spellings:
            return scope, word
        *_, owner, label = ["", *split(word, ".")]
        if key(owner) in self.instances:
            return self.instances[key(owner)], label
        return scope, word if self.instances else label  # a file without parts may keep their prefixes

    def find(self, scope: Scope, kind: str, word: str) -> list[int]:
        """The place of the node or element whose number is `word`, or the members of an earlier set."""
        scope, label = self.resolve(scope, word)
        if not key(label).isdigit():
            return look_up(scope.sets[kind], label, "set")
        number = int(key(label))
        if number not in scope.numbers[kind]:
            raise InputError(f"It refers to {NOUNS[kind]} {word}, which it does not define.")
        return [scope.numbers[kind][number]]

    def _add_nodes(self, scope: Scope, keyword: Keyword, frame: list[float]) -> None:
        rows = [row for row in keyword.rows if row[0]]
        scope.add_numbers("NSET", keyword, rows, len(self.points))
        points = coordinates.of_nodes(rows, keyword.parameters.get("SYSTEM", "R"), frame)
        self.points += zip(*points.T.tolist(), strict=True)

    def _add_elements(self, scope: Scope, keyword: Keyword) -> None:
        name = key(keyword.parameters["TYPE"])
        dim, count = dimension_and_nodes(name)
        if re.fullmatch(LINKS, name):
            self.omissions.append(
                f"Its elements of type {name} at {keyword.place} link nodes, and are not read."
            )
        rows = _element_rows(keyword, count)
        scope.add_numbers("ELSET", keyword, rows, len(self.elements))
        cell_type = NAMES.get((dim, count), name) if dim else ""
        is_shell = bool(re.fullmatch(SHELLS, name))
        columns = COLUMNS.get(cell_type, range(count))
        places = scope.numbers["NSET"]
        for number, *words in rows:
            # A beam may have one more node, which turns its section.
            if len(words) < count or (len(words) > count and dim > 1):
                raise InputError(
                    f"Its element {number} of type {name!r} has {len(words)} nodes, not {count}."
                )
            try:
                nodes = tuple([places[int(words[column])] for column in columns])
            except (KeyError, ValueError):  # a label of another scope, or an error that `find` explains
                nodes = tuple(self.find(scope, "NSET", words[column])[0] for column in columns)
            self.elements.append(Element(cell_type, dim, nodes, is_shell))

    def _set_members(self, scope: Scope, keyword: Keyword) -> list[int]:
        """The members that an *NSET or *ELSET adds."""
        kind = keyword.name
        parameters = keyword.parameters
        if "INSTANCE" in parameters:
            scope = look_up(self.instances, parameters["INSTANCE"], "instance")
        if kind == "NSET" and "ELSET" in parameters:
            elements = self.find(scope, "ELSET", parameters["ELSET"])
            return [node for k in elements for node in self.elements[k].nodes]
        places = scope.numbers[kind]
        if "GENERATE" in parameters:
            return [place for row in keyword.rows if any(row) for place in _generated(row, places)]
        words = [word for row in keyword.rows for word in row if word]
        missing = {word for word in words if word.isdigit() and int(word) not in places}
        if missing:
            self.omissions.append(
                f"The set {parameters[kind]} at {keyword.place} lists {len(missing)} numbers that are not "
                f"defined, such as {min(missing)}."
            )
        return [place for word in words if word not in missing for place in self.find(scope, kind, word)]


def _element_rows(keyword: Keyword, count: int) -> list[Row]:
    """A row for each element of `count` nodes, whose data may run over several lines."""
    rows: list[Row] = []
    for row in keyword.rows:
        if rows and len(rows[-1]) <= count:
            rows[-1] = rows[-1] + row
        elif row[0]:
            rows.append(row)
    return rows


def _generated(row: Row, places: dict[int, int]) -> list[int]:
    """The `places` of the numbers in a range "first, last, step". It may pass over numbers not in use."""
    first = int(row[0])
    last = int(row[1]) if len(row) > 1 else first
    step = int(row[2] or 1) if len(row) > 2 else 1
    span = range(first, last + 1, step)
    candidates: Iterable[int] = span if len(span) <= len(places) else places
    return [places[number] for number in candidates if number in span and number in places]
