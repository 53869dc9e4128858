"""Nastran bulk data: the nodes, their coordinate systems, and the elements."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jaxprec.errors import InputError
from jaxprec.mesh.cell_types import SOLIDS
from jaxprec.mesh.formats import text
from jaxprec.mesh.formats.abaqus.keywords import real
from jaxprec.mesh.groups import Block, Contents, tagged

Cards = dict[str, list[list[str]]]
"""For each name, the fields of each card of that name."""


class Shape(NamedTuple):
    """A shape of element. Its quadratic type has a further node on each of the `edges`, in VTK's order."""

    dim: int
    corners: int
    quadratic_type: str
    edges: list[tuple[int, int]]


class Element(NamedTuple):
    """One element. Its `nodes` are indices in VTK's order, or None where a field is empty."""

    number: int
    property_number: int
    nodes: list[int | None]


SHAPES = {
    "line": Shape(1, 2, "line", []),
    "triangle": Shape(2, 3, "triangle6", [(0, 1), (1, 2), (2, 0)]),
    "quad": Shape(2, 4, "quad8", [(0, 1), (1, 2), (2, 3), (3, 0)]),
    "tetra": Shape(3, 4, "tetra10", SOLIDS["tetra10"].edges),
    "pyramid": Shape(3, 5, "pyramid13", SOLIDS["pyramid13"].edges),
    "wedge": Shape(3, 6, "wedge15", SOLIDS["wedge15"].edges),
    "hexahedron": Shape(3, 8, "hexahedron20", SOLIDS["hexahedron20"].edges),
}
# For each card, its shape, and the fields after the property that hold its nodes in VTK's order.
ELEMENTS: dict[str, tuple[str, list[int]]] = {
    **dict.fromkeys(["CBAR", "CBEAM", "CBEND", "CROD", "CTUBE"], ("line", [0, 1])),
    **dict.fromkeys(["CTRIA3", "CTRIAR", "CTRAX3", "CPLSTN3", "CPLSTS3"], ("triangle", [0, 1, 2])),
    **dict.fromkeys(["CTRIA6", "CTRAX6", "CTRIAX", "CPLSTN6", "CPLSTS6"], ("triangle", [*range(6)])),
    **dict.fromkeys(["CQUAD4", "CQUADR", "CSHEAR", "CQUADX4", "CPLSTN4", "CPLSTS4"], ("quad", [*range(4)])),
    **dict.fromkeys(
        ["CQUAD", "CQUAD8", "CQUAD9", "CQUADX", "CQUADX8", "CPLSTN8", "CPLSTS8"], ("quad", [*range(8)])
    ),
    **dict.fromkeys(["CPYRAM", "CPYRA"], ("pyramid", [*range(13)])),
    "CTRIAX6": ("triangle", [0, 2, 4, 1, 3, 5]),
    "CTETRA": ("tetra", [*range(10)]),
    "CPENTA": ("wedge", [*range(9), 12, 13, 14, 9, 10, 11]),
    "CHEXA": ("hexahedron", [*range(12), *range(16, 20), *range(12, 16)]),
}
# Cards that begin with C and yet add nothing to the mesh.
HARMLESS = r"CORD[12][RCS]|CONM[12]|CMASS\d|CHBDY.?|CONVM?|CREEP|CAERO\d|CSET1?|CLOAD"
# Cards that add to the model or join its parts: other elements, rigid ones, constraints and repeats.
JOINING = r"C.*|R(?:BAR1?|BE[123]|B?JOINT|ROD|SPLINE|SSCON|TRPLT1?)|MPC|GENEL|E?GRID[BFS]|EGRID|BGSET|=.*"
FIELDS = 22  # after the name of the longest card that is read, a CHEXA


def load(path: Path) -> Contents:
    """Read a bulk data file. The elements of each property become a group under its number."""
    lines = list(_lines(path, ()))
    start = next((k + 1 for k, line in enumerate(lines) if line.split()[:2] == ["BEGIN", "BULK"]), 0)
    cards = _cards(lines[start:])
    points, places = _nodes(cards)
    elements = _elements(cards, places)
    is_quadratic = any(_have_midside_nodes(shape, listed) for shape, listed in elements.items())
    blocks, tags = [], []
    for shape in sorted(elements):
        in_order = sorted(elements[shape], key=lambda element: element.number)
        tags.append(np.array([element.property_number for element in in_order]))
        blocks.append(_block(shape, [element.nodes for element in in_order], points, is_quadratic))
    unread = [name for name in cards if name not in ELEMENTS and not re.fullmatch(HARMLESS, name)]
    omissions = [
        f"Its {name} cards add to the model or join parts of it."
        for name in unread
        if re.fullmatch(JOINING, name)
    ]
    return Contents(
        np.array(points),
        blocks,
        tagged(blocks, tags),
        cell_data={"nastran:ref": tags},
        structural=True,
        omissions=omissions,
    )


def _elements(cards: Cards, places: dict[int, int]) -> dict[str, list[Element]]:
    """The elements of each shape. `places` holds the index of each node's number."""
    elements: dict[str, list[Element]] = defaultdict(list)
    for name in cards.keys() & ELEMENTS.keys():
        shape, columns = ELEMENTS[name]
        for number, property_number, *fields in cards[name]:
            nodes = [_place(places, fields[k], f"{name} {number}") for k in columns]
            elements[shape].append(Element(int(number), int(property_number or number), nodes))
    return elements


def _have_midside_nodes(shape: str, elements: list[Element]) -> bool:
    corners = SHAPES[shape].corners
    return any(node is not None for element in elements for node in element.nodes[corners:])


def _place(places: dict[int, int], field: str, owner: str) -> int | None:
    """The index of the node that a `field` of the card `owner` refers to, or None if it is empty or 0."""
    if not int(field or 0):
        return None
    if int(field) not in places:
        raise InputError(f"Its {owner} refers to GRID {field}, which it does not define.")
    return places[int(field)]


def _block(shape: str, rows: list[list], points: list[np.ndarray], is_quadratic: bool) -> Block:
    """The block of elements with the nodes `rows`.

    In a quadratic mesh, a midside node that is left out lies halfway along its edge, and joins the `points`.
    """
    dim, count, quadratic_type, edges = SHAPES[shape]
    if any(None in row[:count] for row in rows):
        raise InputError(f"One of its elements, a {shape}, lacks a corner.")
    if not (is_quadratic and edges):
        return Block(shape, dim, np.array([row[:count] for row in rows]))
    for row in rows:
        row += [None] * (count + len(edges) - len(row))
        for k, (i, j) in enumerate(edges, count):
            if row[k] is None:
                row[k] = len(points)
                points.append((points[row[i]] + points[row[j]]) / 2)
    return Block(quadratic_type, dim, np.array(rows))


def _nodes(cards: Cards) -> tuple[list[np.ndarray], dict[int, int]]:
    """The nodes' coordinates in the basic system, and the index there of each node's number."""
    default_frame = cards["GRDSET"][0][1] if "GRDSET" in cards else ""
    frames = {int(card[0]): (kind, card) for kind in "RCS" for card in cards.get(f"CORD2{kind}", ())}

    @cache
    def origin_and_axes(frame: int) -> tuple[np.ndarray, np.ndarray]:
        card = frames[frame][1]
        given = np.reshape([real(field) for field in card[2:11]], (3, 3))
        origin, on_z, in_xz = (to_basic(int(card[1] or 0), point) for point in given)
        z = on_z - origin
        y = np.cross(z, in_xz - origin)
        axes = np.array([np.cross(y, z), y, z])
        return origin, axes / np.linalg.norm(axes, axis=1, keepdims=True)

    def to_basic(frame: int, local: np.ndarray) -> np.ndarray:
        if not frame:
            return local
        if frame not in frames:
            raise InputError(
                f"It has nodes in coordinate system {frame}, which no CORD2R, CORD2C or CORD2S "
                "defines. Export all in the basic one."
            )
        origin, axes = origin_and_axes(frame)
        return origin + _rectangular(frames[frame][0], local) @ axes

    points: list[np.ndarray] = []
    places: dict[int, int] = {}
    for number, frame, *fields in cards.get("GRID", ()):
        point = to_basic(int(frame or default_frame or 0), np.array([real(field) for field in fields[:3]]))
        place = places.setdefault(int(number), len(points))
        if place == len(points):
            points.append(point)
        elif (points[place] != point).any():
            raise InputError(f"It defines GRID {number} twice.")
    return points, places


def _rectangular(kind: str, local: np.ndarray) -> np.ndarray:
    """The x, y, z of a point in "R", in "C" (r, θ, z) or in "S" (r, θ from the z axis, φ) coordinates."""
    if kind == "R":
        return local
    theta, phi = np.radians(local[1:])
    if kind == "C":
        return np.array([local[0] * np.cos(theta), local[0] * np.sin(theta), local[2]])
    return local[0] * np.array([np.sin(theta) * np.cos(phi), np.sin(theta) * np.sin(phi), np.cos(theta)])


def _lines(path: Path, parents: tuple[Path, ...]) -> Iterator[str]:
    """The lines that hold data, in capitals, with each INCLUDE replaced by its file."""
    if path.resolve() in parents or not path.is_file():
        raise InputError(f"It includes {str(path)!r}, which is missing or includes itself.")
    for line in text.lines(path):
        included = re.match(r"(?i)\s*INCLUDE\s+['\"]?([^'\"]*[^'\"\s])", line)
        data = line.partition("$")[0].upper().expandtabs().rstrip()
        if included:
            yield from _lines(path.parent / included[1].replace("\\", "/"), (*parents, path.resolve()))
        elif data:
            yield data


def _cards(lines: list[str]) -> Cards:
    """The cards in free, small or large fields, with their continuations, padded to `FIELDS` fields."""
    cards: Cards = {}
    card: list[str] = []
    for line in lines:
        name = (line.partition(",")[0] if "," in line else line[:8]).strip()
        if name == "ENDDATA":
            break
        if line.split()[0] == "BEGIN":
            raise InputError(
                f"Its part after {line.strip()!r} numbers its nodes afresh. Export one flat model."
            )
        if name[:1] not in ("", "+", "*"):
            card = []
            cards.setdefault(name.rstrip("*"), []).append(card)
        card += _fields(line, count=4 if "*" in name else 8)
    for namesakes in cards.values():
        for card in namesakes:
            card += [""] * (FIELDS - len(card))
    return cards


def _fields(line: str, count: int) -> list[str]:
    """The fields after a line's name, of which a line holds `count`. A free one may hold more."""
    if "," in line:
        fields = line.split(",")[1:]
        if len(fields) <= count + 1:  # one more field marks a continuation
            fields = (fields + [""] * count)[:count]
    else:
        width = 64 // count
        fields = [line[k : k + width] for k in range(8, 72, width)]
    return [field.strip() for field in fields]
