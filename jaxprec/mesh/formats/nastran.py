"""Nastran bulk data: the nodes, their coordinate systems, and the elements."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from jaxprec.errors import InputError
from jaxprec.mesh.formats import text
from jaxprec.mesh.formats.keywords import real
from jaxprec.mesh.groups import Block, Contents, tagged

RING = [(0, 1), (1, 2), (2, 0)], [(0, 1), (1, 2), (2, 3), (3, 0)]
# Of each shape: its dimension, its two types, and the edges of its further nodes, in VTK's order.
SHAPES = {
    "line": (1, "line", []),
    "triangle": (2, "triangle6", RING[0]),
    "quad": (2, "quad8", RING[1]),
    "tetra": (3, "tetra10", [*RING[0], (0, 3), (1, 3), (2, 3)]),
    "pyramid": (3, "pyramid13", [*RING[1], (0, 4), (1, 4), (2, 4), (3, 4)]),
    "wedge": (3, "wedge15", [*RING[0], (3, 4), (4, 5), (5, 3), (0, 3), (1, 4), (2, 5)]),
    "hexahedron": (
        3,
        "hexahedron20",
        [*RING[1], (4, 5), (5, 6), (6, 7), (7, 4), (0, 4), (1, 5), (2, 6), (3, 7)],
    ),
}
# Of each card: its shape, and the fields after the property that hold its nodes in VTK's order.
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
# Cards that begin with C are elements, but for these. Those that begin with R are rigid ones, and so on.
HARMLESS = r"CORD[12][RCS]|CONM[12]|CMASS\d|CHBDY.?|CONVM?|CREEP|CAERO\d|CSET1?|CLOAD"
JOINING = r"C.*|R(?:BAR1?|BE[123]|B?JOINT|ROD|SPLINE|SSCON|TRPLT1?)|MPC|GENEL|E?GRID[BFS]|EGRID|BGSET|=.*"


def load(path: Path) -> Contents:
    """The elements of each property become a group under its number."""
    lines = list(_lines(path, ()))
    start = next((k + 1 for k, line in enumerate(lines) if line.split()[:2] == ["BEGIN", "BULK"]), 0)
    cards = _cards(lines[start:])
    points, places = _nodes(cards)
    elements: dict[str, list[tuple[int, list[int | None]]]] = defaultdict(list)
    for name in cards.keys() & ELEMENTS.keys():
        shape, columns = ELEMENTS[name]
        for number, tag, *fields in cards[name]:
            nodes = [_place(places, fields[k], f"{name} {number}") for k in columns]
            elements[shape].append((int(number), [int(tag or number), *nodes]))
    is_quadratic = any(
        node is not None
        for shape, rows in elements.items()
        for _, row in rows
        for node in row[1 + _corners(shape) :]
    )
    blocks, tags = [], []
    for shape in sorted(elements):
        rows = [row for _, row in sorted(elements[shape], key=lambda element: element[0])]
        tags.append(np.array([row[0] for row in rows]))
        blocks.append(_block(shape, [row[1:] for row in rows], points, is_quadratic))
    unread = [name for name in cards if name not in ELEMENTS and not re.fullmatch(HARMLESS, name)]
    omissions = [
        f"Its {name} cards add to the model or join parts of it."
        for name in unread
        if re.fullmatch(JOINING, name)
    ]
    return Contents(
        np.array(points), blocks, tagged(blocks, tags), {"nastran:ref": tags}, True, omissions=omissions
    )


def _corners(shape: str) -> int:
    return 1 + int(np.max(SHAPES[shape][2] or 1))


def _place(places: dict[int, int], field: str, owner: str) -> int | None:
    if not int(field or 0):
        return None
    if int(field) not in places:
        raise InputError(f"Its {owner} refers to GRID {field}, which it does not define.")
    return places[int(field)]


def _block(shape: str, rows: list[list], points: list[np.ndarray], is_quadratic: bool) -> Block:
    """A midside node that is left out lies halfway along its edge, and joins the `points`."""
    dim, quadratic, edges = SHAPES[shape]
    count = _corners(shape)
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
    return Block(quadratic, dim, np.array(rows))


def _nodes(cards: dict[str, list[list[str]]]) -> tuple[list[np.ndarray], dict[int, int]]:
    """Their coordinates in the basic system, and the place of each number among those."""
    usual = cards["GRDSET"][0][1] if "GRDSET" in cards else ""
    frames = {int(card[0]): (kind, card) for kind in "RCS" for card in cards.get(f"CORD2{kind}", ())}
    known: dict[int, tuple[np.ndarray, np.ndarray]] = {}

    def basic(frame: int, local: np.ndarray) -> np.ndarray:
        if not frame:
            return local
        if frame not in frames:
            raise InputError(
                f"It has nodes in coordinate system {frame}, which no CORD2R, CORD2C or CORD2S "
                "defines. Export "
                "all in the basic one."
            )
        kind, card = frames[frame]
        if frame not in known:
            given = np.reshape([real(field) for field in card[2:11]], (3, 3))
            origin, on_z, in_xz = (basic(int(card[1] or 0), point) for point in given)
            y = np.cross(on_z - origin, in_xz - origin)
            axes = np.array([np.cross(y, on_z - origin), y, on_z - origin])
            known[frame] = origin, axes / np.linalg.norm(axes, axis=1, keepdims=True)
        return known[frame][0] + _rectangular(kind, local) @ known[frame][1]

    points: list[np.ndarray] = []
    places: dict[int, int] = {}
    for number, frame, *fields in cards.get("GRID", ()):
        point = basic(int(frame or usual or 0), np.array([real(field) for field in fields[:3]]))
        place = places.setdefault(int(number), len(points))
        if place == len(points):
            points.append(point)
        elif (points[place] != point).any():
            raise InputError(f"It defines GRID {number} twice.")
    return points, places


def _rectangular(kind: str, local: np.ndarray) -> np.ndarray:
    """From x, y, z, from r, θ, z or from r, θ, φ, where a spherical θ is from the z axis."""
    if kind == "R":
        return local
    theta, phi = np.radians(local[1:])
    if kind == "C":
        return np.array([local[0] * np.cos(theta), local[0] * np.sin(theta), local[2]])
    return local[0] * np.array([np.sin(theta) * np.cos(phi), np.sin(theta) * np.sin(phi), np.cos(theta)])


def _lines(path: Path, parents: tuple[Path, ...]) -> Iterator[str]:
    """Those that hold data, in capitals, with each INCLUDE replaced by its file."""
    if path.resolve() in parents or not path.is_file():
        raise InputError(f"It includes {str(path)!r}, which is missing or includes itself.")
    for line in text.lines(path):
        if included := re.match(r"(?i)\s*INCLUDE\s+['\"]?([^'\"]*[^'\"\s])", line):
            yield from _lines(path.parent / included[1].replace("\\", "/"), (*parents, path.resolve()))
        elif data := line.partition("$")[0].upper().expandtabs().rstrip():
            yield data


def _cards(lines: list[str]) -> dict[str, list[list[str]]]:
    """By name, the fields of each card, from free, small or large fields and their continuations."""
    cards: dict[str, list[list[str]]] = {}
    card: list[str] = []
    for line in lines:
        name = (line.partition(",")[0] if "," in line else line[:8]).strip()
        count = 4 if "*" in name else 8
        if name == "ENDDATA":
            break
        if line.split()[0] == "BEGIN":
            raise InputError(
                f"Its part after {line.strip()!r} numbers its nodes afresh. Export one flat model."
            )
        if "," not in line:
            fields = [line[k : k + 64 // count] for k in range(8, 72, 64 // count)]
        elif len(fields := line.split(",")[1:]) <= count + 1:  # the last one marks a continuation
            fields = (fields + [""] * count)[:count]
        if name[:1] not in ("", "+", "*"):
            card = []
            cards.setdefault(name.rstrip("*"), []).append(card)
        card += [field.strip() for field in fields]
    return {name: [card + [""] * (22 - len(card)) for card in own] for name, own in cards.items()}
