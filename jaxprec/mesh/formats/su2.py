"""SU2 meshes. meshio reads them, but only markers that are numbers."""

from dataclasses import replace
from pathlib import Path

import meshio

from jaxprec.errors import InputError
from jaxprec.mesh.formats import others, text
from jaxprec.mesh.groups import Contents

SECTIONS = {"NDIME", "NPOIN", "NELEM", "NMARK", "MARKER_TAG", "MARKER_ELEMS"}


def load(path: Path) -> Contents:
    """Read an SU2 file. Markers become boundaries. Other sections, such as deformation boxes, are skipped."""
    kept: list[str] = []
    markers: list[str] = []
    is_wanted = False
    for line in text.lines(path):
        key, equals, value = (word.strip() for word in line.partition("%")[0].partition("="))
        if key == "NDIME" and kept:
            raise InputError("It holds several zones. Save each in a file of its own.")
        if key == "MARKER_TAG":
            markers.append(value)
            value = str(len(markers))
        if equals:  # a heading. An empty list has no first line, which meshio would wait for
            is_wanted = key in SECTIONS and (key, value) != ("MARKER_ELEMS", "0")
        if is_wanted and key:
            kept.append(f"{key}{equals}{value}\n")
    with text.scratch("".join(kept).encode()) as clean:
        raw = others.contents(meshio.su2.read(clean))
    groups = [replace(g, name=markers[int(g.name) - 1], number=None) for g in raw.groups]
    return replace(raw, groups=groups)
