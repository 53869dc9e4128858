"""Nastran bulk data. meshio reads the cards of the nodes and elements, once they stand alone."""

import re
from collections.abc import Iterator
from io import StringIO
from pathlib import Path

import meshio
import numpy as np

from jaxprec.errors import InputError
from jaxprec.mesh.formats import others, text
from jaxprec.mesh.groups import Contents

# How many fields of a card hold its number, its property or frame, and its nodes or coordinates.
FIELDS = {
    **{"GRID": 5, "CBAR": 4, "CBEAM": 4, "CROD": 4, "CTRIA3": 5, "CTRIAR": 5, "CTETRA": 12},
    **{
        "CTRIA6": 8,
        "CTRAX6": 8,
        "CTRIAX6": 8,
        "CQUAD4": 6,
        "CQUADR": 6,
        "CSHEAR": 6,
        "CQUAD8": 10,
        "CQUAD9": 11,
    },
    **{"CPYRAM": 7, "CPYRA": 7, "CPENTA": 8, "CHEXA": 22},
}


def load(path: Path) -> Contents:
    """The elements of each property become a group under its number."""
    lines = list(_lines(path, ()))
    start = next((k + 1 for k, line in enumerate(lines) if line.split()[:2] == ["BEGIN", "BULK"]), 0)
    kept = []
    for name, *fields in _cards(lines[start:]):
        if name in FIELDS:
            fields = (fields + [""] * 5)[: FIELDS[name]]
            if name == "GRID":
                fields = [field.replace("D", "E") or "0" for field in fields]
            else:  # a blank property is the element's own number
                fields[1] = fields[1] or fields[0]
            kept.append(",".join([name, *fields]) + "\n")
    mesh = meshio.nastran.read(StringIO(f"BEGIN BULK\n{''.join(kept)}ENDDATA\n"))
    if np.any(frames := mesh.point_data.get("nastran:ref", 0)):
        raise InputError(f"It has nodes in coordinate system {frames.max()}. Export all in the basic one.")
    return others.contents(mesh)


def _lines(path: Path, parents: tuple[Path, ...]) -> Iterator[str]:
    """Those that hold data, in capitals, with each INCLUDE replaced by its file."""
    if path.resolve() in parents or not path.is_file():
        raise InputError(f"It includes {str(path)!r}, which is missing or includes itself.")
    for line in text.lines(path):
        if included := re.match(r"(?i)\s*INCLUDE\s+['\"]?([^'\"]*[^'\"\s])", line):
            yield from _lines(path.parent / included[1].replace("\\", "/"), (*parents, path.resolve()))
        elif data := line.partition("$")[0].upper().expandtabs().rstrip():
            yield data


def _cards(lines: list[str]) -> list[list[str]]:
    """The name and the fields of each card, from free, small or large fields and their continuations."""
    cards: list[list[str]] = [[""]]
    for line in lines:
        name = (line.partition(",")[0] if "," in line else line[:8]).strip()
        count = 4 if "*" in name else 8
        if name == "ENDDATA":
            break
        if "," not in line:
            fields = [line[k : k + 64 // count] for k in range(8, 72, 64 // count)]
        elif len(fields := line.split(",")[1:]) <= count + 1:  # the last one marks a continuation
            fields = (fields + [""] * count)[:count]
        if name[:1] not in ("", "+", "*"):
            cards.append([name.rstrip("*")])
        cards[-1] += [field.strip() for field in fields]
    return cards
