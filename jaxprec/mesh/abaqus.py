"""Abaqus input files that hold one part.

meshio's reader lacks most plane elements, keeps only the last block of nodes, and gives element sets to the
wrong cells when sets nest or when only some blocks name one. So the few keywords of a mesh are read here.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import meshio
import numpy as np

from jaxprec.errors import InputError
from jaxprec.mesh.groups import Contents, Group

# A pattern for the names of some elements, their type in meshio, and the columns that give VTK's order.
PLANE, SOLID = r"(?:CPS|CPE|CAX|DC2D|DCAX|AC2D|M3D|R3D|D?S)", r"[AD]?C3D"
ELEMENTS = [
    (r"(?:T[23]D2|DC1D2|B[23]1)", "line", [0, 1]),
    (r"(?:T[23]D3|DC1D3|B[23]2)", "line3", [0, 2, 1]),
    (rf"(?:{PLANE}3|STRI3)", "triangle", [0, 1, 2]),
    (rf"(?:{PLANE}6|STRI65)", "triangle6", [0, 1, 2, 3, 4, 5]),
    (rf"{SOLID}4", "tetra", [0, 1, 2, 3]),
    (rf"{SOLID}10", "tetra10", [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]),
]
# The type in meshio and the vertices of the faces S1, S2, ... of a cell of each dimension.
FACES = {2: ("line", [[0, 1], [1, 2], [2, 0]]), 3: ("triangle", [[0, 1, 2], [0, 3, 1], [1, 3, 2], [2, 3, 0]])}
GENERATORS = {"INCLUDE", "NGEN", "NFILL", "NCOPY", "NMAP", "ELGEN", "ELCOPY"}

Rows = list[list[str]]
Sets = dict[str, list[int]]


def load(path: Path) -> Contents:
    """Element sets, node sets and element-based surfaces become groups."""
    nodes: dict[int, list[float]] = {}
    elements: dict[int, tuple[str, list[int]]] = {}
    sets: dict[str, Sets] = {"NSET": defaultdict(list), "ELSET": defaultdict(list)}
    surfaces: dict[str, Rows] = {}
    for keyword, options, rows in _keywords(path.read_text(encoding="utf-8-sig")):
        if keyword == "NODE":
            numbers = _add(nodes, [(int(n), [*map(float, x), 0.0, 0.0][:3]) for n, *x in rows], "node")
        elif keyword == "ELEMENT":
            numbers = _add(elements, _elements(options["TYPE"], rows), "element")
        elif keyword in sets:
            numbers = _members(rows, sets[keyword], generate="GENERATE" in options)
        if own := {"NODE": "NSET", "NSET": "NSET", "ELEMENT": "ELSET", "ELSET": "ELSET"}.get(keyword):
            if own in options:
                sets[own][_spelling(options[own], sets[own])] += numbers
        elif keyword == "SURFACE" and options.get("TYPE", "ELEMENT").upper() == "ELEMENT":
            surfaces[options["NAME"]] = rows

    index = {number: k for k, number in enumerate(nodes)}
    by_type: dict[str, dict[int, list[int]]] = defaultdict(dict)
    for number, (kind, members) in elements.items():
        by_type[kind][number] = _look_up(members, index, "node")
    blocks = [meshio.CellBlock(kind, np.array(list(rows.values()))) for kind, rows in by_type.items()]
    order: dict[int, list[int]] = defaultdict(list)  # the elements' numbers in each dimension
    for block in blocks:
        order[block.dim] += by_type[block.type]

    groups = [
        Group(name, None, np.array(_look_up(s, index, "node"), int)) for name, s in sets["NSET"].items()
    ]
    groups += [
        Group(name, dim, np.flatnonzero(np.isin(numbers, members)))
        for name, members in sets["ELSET"].items()
        if not name.startswith("_")  # Abaqus/CAE's own, which make up the surfaces
        for dim, numbers in order.items()
    ]
    if (dim := max(order, default=0)) in FACES:
        count = len(order[dim - 1])
        for name, rows in surfaces.items():
            faces = [
                _look_up([elements[number][1][k] for k in FACES[dim][1][int(side[1:]) - 1]], index, "node")
                for owner, side, *_ in (row for row in rows if row[1:] and re.fullmatch(r"[Ss]\d", row[1]))
                for number in _members([[owner]], sets["ELSET"], generate=False)
            ]
            blocks.append(meshio.CellBlock(FACES[dim][0], np.array(faces, int).reshape(-1, dim)))
            groups.append(Group(name, dim - 1, count + np.arange(len(faces))))
            count += len(faces)
    return Contents(np.array(list(nodes.values())), blocks, groups)


def _keywords(text: str) -> Iterator[tuple[str, dict[str, str], Rows]]:
    """Each keyword in capitals, its options, and the fields of its data lines."""
    instances = 0
    for section in re.split(r"^\s*\*", re.sub(r"(?m)^\s*\*\*.*", "", text), flags=re.MULTILINE)[1:]:
        lines = ([word.strip() for word in line.strip(", \t").split(",")] for line in section.split("\n"))
        (keyword, *pairs), *rows = lines
        keyword, rows = keyword.upper(), [row for row in rows if any(row)]
        options = {k.strip().upper(): v.strip(' "') for k, _, v in (pair.partition("=") for pair in pairs)}
        instances += keyword == "INSTANCE"
        moved = (keyword in ("INSTANCE", "SYSTEM") and rows) or options.get("SYSTEM", "R").upper() != "R"
        elsewhere = "INPUT" in options and keyword in ("NODE", "ELEMENT")
        if keyword in GENERATORS or instances > 1 or moved or elsewhere:
            raise InputError(
                f"Its *{keyword} adds or moves nodes or elements that it does not list. Write one file with "
                "all of them in place, without parts and assemblies."
            )
        yield keyword, options, rows


def _elements(name: str, rows: Rows) -> list[tuple[int, tuple[str, list[int]]]]:
    """The number, type and nodes of each element of a block. An element may run over several lines."""
    for pattern, kind, columns in ELEMENTS:
        if re.fullmatch(pattern + "[A-Z]*", name.upper()):
            table = np.array([word for row in rows for word in row], int).reshape(-1, 1 + len(columns))
            return [(number, (kind, [nodes[k] for k in columns])) for number, *nodes in table.tolist()]
    raise InputError(f"Its elements of type {name!r} are not intervals, triangles or tetrahedra.")


def _add(known: dict, new: list[tuple], what: str) -> list[int]:
    """Enter numbered nodes or elements, and return their numbers."""
    for number, value in new:
        if number in known:
            raise InputError(
                f"It defines {what} {number} twice. If it has several parts, write it without parts and "
                "assemblies."
            )
        known[number] = value
    return [number for number, _ in new]


def _members(rows: Rows, sets: Sets, *, generate: bool) -> list[int]:
    """The numbers in a set's data lines: ranges, or numbers and the names of earlier sets."""
    if generate:
        spans = ([*map(int, row), 1] for row in rows)
        return [n for first, last, step, *_ in spans for n in range(first, last + 1, step)]
    members: list[int] = []
    for word in (word.strip('"') for row in rows for word in row if word):
        word = word if _spelling(word, sets) in sets else word.rpartition(".")[2]  # instance.set
        members += [int(word)] if word.isdigit() else _look_up([_spelling(word, sets)], sets, "set")[0]
    return members


def _spelling(name: str, sets: Sets) -> str:
    """A name as it was first written, for Abaqus ignores case."""
    return next((known for known in sets if known.upper() == name.upper()), name)


def _look_up(keys: list, table: dict, what: str) -> list:
    if missing := [key for key in keys if key not in table]:
        raise InputError(f"It refers to {what} {missing[0]}, which it does not define.")
    return [table[key] for key in keys]
