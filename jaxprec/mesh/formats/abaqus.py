"""The mesh of an Abaqus model: its parts, their instances, and the sets and surfaces of each.

meshio's reader lacks most plane elements, keeps only the last block of nodes, knows no instances, and gives
element sets to the wrong cells when sets nest. So the few keywords of a mesh are read here.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property, reduce
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np
from scipy.spatial.transform import Rotation

from jaxprec.errors import InputError
from jaxprec.mesh.cell_types import NAMES, shape_of
from jaxprec.mesh.formats import keywords
from jaxprec.mesh.formats.keywords import Keyword, in_full, key, real, split
from jaxprec.mesh.groups import Block, Contents, Group

# The families of elements of each dimension. The number after a family counts its nodes.
FAMILIES = {
    1: r"T[23]D|DC?C1D|AC1D|R2D|RB[23]D|RAX|D?SAX(?=2)|F2D|FAX",
    2: r"CPS|CPEG?|CG?AX|DC?C(?:2D|AX)|AC(?:2D|AX)|EMC2D|COH(?:2D|AX)|(?:SF)?M3D|R3D|F3D|STRI|D?S",
    3: r"(?:A|DC?|EM?)?C3D|Q3D|COH3D|GK3D|CSS|SC",
}
BEAMS, SHELLS = r"(?:B|PIPE|FRAME)[23]([123D])\w*|SAX(1)", r"(?:SF)?M3D.*|[RF]3D[34].*|D?S[^C].*"
DISCRETE = r"MASS|ROTARYI|HEATCAP|(?:SPRING|DASHPOT|CONN|D?GAP|JOINT|DCOUP|ITS|ITT).*"  # they fill no space
LINKS = r"(?:SPRING|DASHPOT)[2A]|(?:CONN|D?GAP|JOINT|DCOUP).*"
# The nodes in VTK's order, where that is not Abaqus's.
COLUMNS = {"line3": [0, 2, 1], "hexahedron27": [*range(20), 26, 24, 23, 25, 21, 22, 20]}
# The vertices of the faces S1, S2, ... of each cell. Shells call them E1, and beams END1.
FACES = {
    "interval": [[0], [1]],
    "triangle": [[0, 1], [1, 2], [2, 0]],
    "quadrilateral": [[0, 1], [1, 2], [2, 3], [3, 0]],
    "tetrahedron": [[0, 1, 2], [0, 3, 1], [1, 3, 2], [2, 3, 0]],
    "wedge": [[0, 1, 2], [3, 5, 4], [0, 3, 4, 1], [1, 4, 5, 2], [2, 5, 3, 0]],
    "pyramid": [[0, 1, 2, 3], [0, 4, 1], [1, 4, 2], [2, 4, 3], [3, 4, 0]],
    "hexahedron": [[0, 1, 2, 3], [4, 7, 6, 5], [0, 4, 5, 1], [1, 5, 6, 2], [2, 6, 7, 3], [3, 7, 4, 0]],
}
GENERATORS = {"NGEN", "NFILL", "NCOPY", "NMAP", "ELGEN", "ELCOPY", "IMPORT", "SYMMETRICMODELGENERATION"}
# Keywords that join, move or remove what the mesh lists.
CONSTRAINTS = (
    *("EQUATION", "MPC", "COUPLING", "KINEMATICCOUPLING", "DISTRIBUTINGCOUPLING", "SHELLTOSOLIDCOUPLING"),
    *("RIGIDBODY", "EMBEDDEDELEMENT", "CONTACT", "CONTACTPAIR", "FASTENER", "CYCLICSYMMETRYMODEL"),
    *("IMPERFECTION", "ADJUST", "MODELCHANGE", "PRE-TENSIONSECTION", "PERIODIC", "PARAMETERSHAPEVARIATION"),
)
ITSELF = -1  # in place of a face, where a surface is made of the shells or beams themselves

Face = tuple[int, int]  # an element and its face
Entry = TypeVar("Entry")


class Element(NamedTuple):
    type: str  # meshio's name, or Abaqus's for a shape that we lack
    dim: int  # 0 for one that is no part of the mesh
    nodes: list[int]
    is_shell: bool = False

    @property
    def faces(self) -> list[list[int]]:
        """The vertices of each. A shape that we lack has none."""
        table = FACES.get(shape_of(self.type) or "", [])
        return [[self.nodes[j] for j in face] for face in table]


@dataclass
class Scope:
    """An instance, or the assembly, with its own numbers and names. Both stand for places in the model."""

    name: str
    numbers: dict[str, dict[int, int]] = field(default_factory=lambda: {"NSET": {}, "ELSET": {}})
    sets: dict[str, dict[str, list[int]]] = field(default_factory=lambda: {"NSET": {}, "ELSET": {}})
    surfaces: dict[str, set[Face]] = field(default_factory=dict)
    node_surfaces: dict[str, list[int]] = field(default_factory=dict)
    spellings: dict[str, str] = field(default_factory=dict)
    hidden: set[str] = field(default_factory=set)  # the sets that Abaqus/CAE makes for its surfaces

    def enter(self, label: str) -> str:
        self.spellings.setdefault(key(label), label.replace('"', ""))
        return key(label)


def load(path: Path) -> Contents:
    """Element sets, node sets and surfaces become groups."""
    parts: dict[str, list[Keyword]] = {}
    instances: list[list[Keyword]] = []
    current = assembly = list[Keyword]()
    for keyword in keywords.read(path):
        if keyword.name in GENERATORS:
            raise InputError(
                f"Its *{keyword.name} at {keyword.place} adds or moves nodes or elements that it does not "
                "list. Export a file that lists them all."
            )
        if keyword.name == "PART":
            current = parts[key(keyword.parameters.get("NAME", ""))] = []
        elif keyword.name == "INSTANCE":
            instances.append(current := [])
        elif keyword.name in ("ENDPART", "ENDINSTANCE"):
            current = assembly
        current.append(keyword)
    model = Model()
    for head, *body in instances or parts.values():
        with _explaining(head):
            part = _look_up(parts, head.parameters["PART"], "part") if instances else []
        model.place(head, [*part, *body])
    model.define(model.assembly, assembly)
    return model.contents()


class Model:
    """The nodes and elements of all scopes, in one row each."""

    def __init__(self) -> None:
        self.points: list[list[float]] = []
        self.elements: list[Element] = []
        self.assembly = Scope("")
        self.instances: dict[str, Scope] = {}
        self.pending: list[tuple[Scope, Keyword]] = []  # surfaces, which need all the elements
        self.ties: list[tuple[Scope, Keyword]] = []
        self.warnings: list[str] = []
        self.omissions: list[str] = []

    def place(self, head: Keyword, body: list[Keyword]) -> None:
        """Add an instance: translated, and then turned about an axis."""
        name, start = head.parameters.get("NAME", ""), len(self.points)
        self.define(scope := Scope(name.replace('"', "")), body)
        self.instances[key(name)], points = scope, np.reshape(self.points[start:], (-1, 3))
        with _explaining(head):
            rows = [np.array(_reals(row, 3 if len(row) <= 3 else 7)) for row in head.rows]
        for numbers in rows:
            if len(numbers) == 3:
                points = points + numbers
            elif numbers[6]:
                a, axis = numbers[:3], numbers[3:6] - numbers[:3]
                turn = Rotation.from_rotvec(numbers[6] * axis / np.linalg.norm(axis), degrees=True)
                points = a + turn.apply(points - a)
        self.points[start:] = points.tolist()

    def define(self, scope: Scope, body: list[Keyword]) -> None:
        """Nodes first, then elements, then sets, since each may come before those that it refers to."""
        frame: list[float] = []
        for keyword in sorted(body, key=lambda k: {"SYSTEM": 0, "NODE": 0, "ELEMENT": 1}.get(k.name, 2)):
            given = keyword.parameters
            with _explaining(keyword):
                if keyword.name == "SYSTEM":
                    frame = [x for row, n in zip(keyword.rows, (6, 3), strict=False) for x in _reals(row, n)]
                    frame = frame[:3] if frame and len(keyword.rows[0]) <= 3 else frame
                elif keyword.name == "NODE":
                    rows = [row for row in keyword.rows if row[0]]
                    self._number(scope, "NSET", given, [int(row[0]) for row in rows], len(self.points))
                    local = np.reshape([_reals(row[1:], 3) for row in rows], (-1, 3))
                    self.points += _to_global(local, key(given.get("SYSTEM", "R")), frame).tolist()
                elif keyword.name == "ELEMENT":
                    self._add_elements(scope, keyword)
                elif keyword.name in ("NSET", "ELSET"):
                    members = self._set(scope, keyword)
                    scope.sets[keyword.name].setdefault(scope.enter(given[keyword.name]), []).extend(members)
                elif keyword.name in ("SURFACE", "SURFACEDEFINITION"):
                    self.pending.append((scope, keyword))
                elif keyword.name == "TIE":
                    self.ties.append((scope, keyword))
                elif in_full(keyword.name, CONSTRAINTS, least=4) in CONSTRAINTS:
                    self.omissions.append(
                        f"Its *{keyword.name} at {keyword.place} changes the model, and is not read."
                    )

    def contents(self) -> Contents:
        for scope, keyword in self.pending:
            with _explaining(keyword):
                self._add_surface(scope, keyword)
        ties = []
        for scope, keyword in self.ties:
            with _explaining(keyword):
                name = f"*TIE at {keyword.place}"
                ties += [
                    (name, self._nodes_of(scope, row[0]), self._nodes_of(scope, row[1]))
                    for row in keyword.rows
                ]
        if len(self.instances) > 1:
            for instance in self.instances.values():
                members = list(instance.numbers["ELSET"].values())
                self.assembly.sets["ELSET"].setdefault(self.assembly.enter(f'"{instance.name}"'), members)
        scopes = [*self.instances.values(), self.assembly]
        uses = Counter(label for scope in scopes for label in scope.spellings)
        sets: list[tuple[str, list[int]]] = []
        groups = []
        for scope in scopes:
            names = {
                label: f"{scope.name}.{name}" if scope.name and uses[label] > 1 else name
                for label, name in scope.spellings.items()
            }
            for label, nodes in (*scope.sets["NSET"].items(), *scope.node_surfaces.items()):
                if label not in scope.hidden:
                    groups.append(Group(names[label], None, np.array(nodes, int)))
            sets += [
                (names[k], members) for k, members in scope.sets["ELSET"].items() if k not in scope.hidden
            ]
            sets += [
                (names[k], [*map(self._element_of, sorted(faces))]) for k, faces in scope.surfaces.items()
            ]

        by_type: dict[tuple[int, str], list[int]] = defaultdict(list)
        for k, element in enumerate(self.elements):
            by_type[element.dim, element.type].append(k)
        dims, places, blocks = np.full(len(self.elements), -1), np.zeros(len(self.elements), int), []
        for (dim, kind), members in by_type.items():
            if kind:
                places[members], dims[members] = (dims == dim).sum() + np.arange(len(members)), dim
                blocks.append(Block(kind, dim, np.array([self.elements[k].nodes for k in members])))
        for name, members in sets:
            groups += [Group(name, dim, places[members][dims[members] == dim]) for dim in range(4)]
        return Contents(
            np.array(self.points),
            blocks,
            groups,
            structural=True,
            warnings=self.warnings,
            omissions=self.omissions,
            ties=ties,
        )

    def _number(self, scope: Scope, kind: str, given: dict[str, str], numbers: list[int], start: int) -> None:
        """Enter the numbers of new nodes or elements, and put them in the set that their keyword names."""
        for place, number in enumerate(numbers, start):
            if scope.numbers[kind].setdefault(number, place) != place:
                raise InputError(f"It defines {'node' if kind == 'NSET' else 'element'} {number} twice.")
        if kind in given:
            scope.sets[kind].setdefault(scope.enter(given[kind]), []).extend(
                range(start, start + len(numbers))
            )

    def _add_elements(self, scope: Scope, keyword: Keyword) -> None:
        name, rows = key(keyword.parameters["TYPE"]), list[list[str]]()
        dim, count = _shape(name)
        if re.fullmatch(LINKS, name):
            self.omissions.append(
                f"Its elements of type {name} at {keyword.place} link nodes, and are not read."
            )
        for row in keyword.rows:  # an element may run over several lines
            if rows and len(rows[-1]) <= count:
                rows[-1] = rows[-1] + row
            elif row[0]:
                rows.append(row)
        self._number(scope, "ELSET", keyword.parameters, [int(row[0]) for row in rows], len(self.elements))
        kind, is_shell = NAMES.get((dim, count), name * bool(dim)), bool(re.fullmatch(SHELLS, name))
        columns, known = COLUMNS.get(kind, range(count)), scope.numbers["NSET"]
        for row in rows:
            if len(row) != count + 1 and (
                dim > 1 or len(row) <= count
            ):  # a beam's last node turns its section
                raise InputError(
                    f"Its element {row[0]} of type {name!r} has {len(row) - 1} nodes, not {count}."
                )
            nodes = [
                known[int(word)]
                if word.isdigit() and int(word) in known
                else self._find(scope, "NSET", word)[0]
                for word in (row[1 + k] for k in columns)
            ]
            self.elements.append(Element(kind, dim, nodes, is_shell))

    def _set(self, scope: Scope, keyword: Keyword) -> list[int]:
        """The members that an *NSET or *ELSET adds."""
        given, kind = keyword.parameters, keyword.name
        if "INSTANCE" in given:
            scope = _look_up(self.instances, given["INSTANCE"], "instance")
        known, rows = scope.numbers[kind], [row for row in keyword.rows if any(row)]
        if kind == "NSET" and "ELSET" in given:
            return [n for k in self._find(scope, "ELSET", given["ELSET"]) for n in self.elements[k].nodes]
        if "GENERATE" in given:  # a range may pass over numbers that are not in use
            spans = [range(int(row[0]), int(row[:2][-1]) + 1, int([*row, "", ""][2] or 1)) for row in rows]
            return [known[n] for s in spans for n in min(s, known, key=len) if n in s and n in known]
        words = [word for row in rows for word in row if word]
        if missing := {word for word in words if word.isdigit() and int(word) not in known}:
            self.omissions.append(
                f"The set {given[kind]} at {keyword.place} lists {len(missing)} numbers that are not "
                f"defined, such as {min(missing)}."
            )
        return [k for word in words if word not in missing for k in self._find(scope, kind, word)]

    def _owner(self, scope: Scope, word: str) -> tuple[Scope, str]:
        """The scope and the label in `word`: "label", "instance.label" or "assembly.instance.label"."""
        if "." not in word or key(word) in scope.spellings:
            return scope, word
        *_, owner, label = ["", *split(word, ".")]
        if key(owner) in self.instances:
            return self.instances[key(owner)], label
        return scope, word if self.instances else label  # a file without parts may keep their prefixes

    def _find(self, scope: Scope, kind: str, word: str) -> list[int]:
        """The node or element of a number, or the members of an earlier set."""
        scope, label = self._owner(scope, word)
        if not key(label).isdigit():
            return _look_up(scope.sets[kind], label, "set")
        if (number := int(key(label))) not in scope.numbers[kind]:
            raise InputError(
                f"It refers to {'node' if kind == 'NSET' else 'element'} {word}, which it does not define."
            )
        return [scope.numbers[kind][number]]

    def _add_surface(self, scope: Scope, keyword: Keyword) -> None:
        given, rows = keyword.parameters, [row for row in keyword.rows if row[0]]
        kind = in_full(given.get("TYPE", "ELEMENT"), ("ELEMENT", "NODE"))
        if "CROP" in given or kind not in ("ELEMENT", "NODE"):
            self.warnings.append(
                f"The cropped, cut or analytical surface {given['NAME']} at {keyword.place} is left out."
            )
            return
        name = scope.enter(given["NAME"])
        if "COMBINE" in given:
            operation = in_full(given["COMBINE"], ("UNION", "INTERSECTION", "DIFFERENCE")).lower()
            owners = [self._owner(scope, word) for row in rows for word in row if word]
            table = "node_surfaces" if key(owners[0][1]) in owners[0][0].node_surfaces else "surfaces"
            terms = [set(_look_up(getattr(owner, table), label, "surface")) for owner, label in owners]
            combined = reduce(getattr(set, operation), terms)
            getattr(scope, table)[name] = combined if table == "surfaces" else list(combined)
            return
        for owner, label in (self._owner(scope, row[0]) for row in rows):
            owner.hidden |= {key(label)} if key(label).startswith("_") else set()
        if kind == "NODE":
            scope.node_surfaces[name] = [k for row in rows for k in self._find(scope, "NSET", row[0])]
            return
        faces = scope.surfaces.setdefault(name, set())
        for word, side, *_ in ([*row, ""] for row in rows or [[""]]):  # no data means the whole model's skin
            members = self._find(scope, "ELSET", word) if word else range(len(self.elements))
            faces.update(face for k in members for face in self._faces(k, key(side)))

    def _nodes_of(self, scope: Scope, word: str) -> list[int]:
        """Those of a surface, or at least its vertices."""
        owner, label = self._owner(scope, word)
        if key(label) in owner.node_surfaces:
            return owner.node_surfaces[key(label)]
        faces = [(self.elements[k], face) for k, face in owner.surfaces.get(key(label), ())]
        return [node for own, face in faces for node in (own.nodes if face == ITSELF else own.faces[face])]

    def _faces(self, k: int, side: str) -> list[Face]:
        """Those of element `k` that a face identifier selects. Without one, they are its free faces."""
        element = self.elements[k]
        if not (faces := element.faces):
            return []
        if numbered := re.fullmatch(r"(?:S|E|END)([1-9])", side):
            if int(numbered[1]) > len(faces):
                raise InputError(f"A surface names the face {side}, which a {element.type} does not have.")
            return [(k, int(numbered[1]) - 1)]
        if side in ("SPOS", "SNEG") or (not side and (element.is_shell or element.dim == 1)):
            return [(k, ITSELF)]
        if side not in ("", "EDGE", "INTERIOR"):
            raise InputError(f"A surface has the unknown face identifier {side}.")
        free = [self._sharing[frozenset(face)] == 1 for face in faces]
        return [(k, j) for j, is_free in enumerate(free) if is_free != (side == "INTERIOR")]

    @cached_property
    def _sharing(self) -> Counter[frozenset[int]]:
        return Counter(frozenset(face) for element in self.elements for face in element.faces)

    def _element_of(self, face: Face) -> int:
        """A face as an element of its own."""
        if face[1] == ITSELF:
            return face[0]
        owner = self.elements[face[0]]
        corners = owner.faces[face[1]]
        self.elements.append(Element(NAMES[owner.dim - 1, len(corners)], owner.dim - 1, corners))
        return len(self.elements) - 1


def _shape(name: str) -> tuple[int, int]:
    """The dimension and the number of nodes of a type of element. Both are 0 for springs, masses and such."""
    if re.fullmatch(DISCRETE, name):
        return 0, 0
    if beam := re.fullmatch(BEAMS, name):
        return 1, 3 if beam[1] == "2" else 2
    if name in ("F3D6", "F3D8"):  # CalculiX's fluid cells. Abaqus's F3D3 and F3D4 are facets
        return 3, int(name[-1])
    for dim, family in FAMILIES.items():
        if found := re.fullmatch(rf"(?:{family})(\d+)(?:[A-Z]+\d?)?", name.replace("STRI65", "STRI6")):
            count = 3 if name.startswith(("SAX2", "DSAX2")) else int(found[1])
            if dim < 3 or (dim, count) in NAMES:  # other surfaces may only be a skin or a tool
                return dim, count
    raise InputError(
        f"Its elements of type {name!r} are not intervals, triangles, quadrilaterals, "
        "tetrahedra, pyramids, wedges or hexahedra."
    )


def _reals(row: list[str], count: int) -> list[float]:
    return [*map(real, row[:count]), *[0.0] * count][:count]


def _to_global(local: np.ndarray, system: str, frame: list[float]) -> np.ndarray:
    """Rectangular, cylindrical or spherical coordinates (n, 3) in the `frame` of a *SYSTEM.

    The frame is its origin, and then optionally a point on its x axis, and a point in its xy plane.
    """
    if system[0] in "CS":
        r, theta, phi = local[:, 0], np.radians(local[:, 1]), np.radians(local[:, 2])
        r, z = (r, local[:, 2]) if system[0] == "C" else (r * np.cos(phi), r * np.sin(phi))
        local = np.c_[r * np.cos(theta), r * np.sin(theta), z]
    origin, *others = np.reshape(frame or [0.0] * 3, (-1, 3))
    if others:
        x = others[0] - origin
        z = np.cross(x, others[1] - origin) if others[1:] else np.array([0.0, 0.0, 1.0])
        y = np.cross(z, x)
        local = local @ [axis / np.linalg.norm(axis) for axis in (np.cross(y, z), y, z)]
    return origin + local


def _look_up(table: dict[str, Entry], label: str, what: str) -> Entry:
    if key(label) not in table:
        raise InputError(f"It refers to {what} {label}, which it does not define.")
    return table[key(label)]


@contextmanager
def _explaining(keyword: Keyword) -> Iterator[None]:
    """Give an error the line of the keyword that caused it."""
    where = f"*{keyword.name} at {keyword.place}"
    try:
        yield
    except InputError as error:
        raise InputError(f"{error} See its {where}.") from None
    except KeyError as error:
        raise InputError(f"Its {where} lacks the parameter {error.args[0]}.") from None
    except (ValueError, IndexError) as error:
        raise InputError(f"The data of its {where} are not the numbers that it takes ({error}).") from None
