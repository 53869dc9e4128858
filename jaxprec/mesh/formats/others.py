"""The formats that meshio reads unaided."""

import re
from dataclasses import replace
from pathlib import Path

import meshio
import numpy as np

from jaxprec.errors import InputError
from jaxprec.mesh.formats import text
from jaxprec.mesh.groups import Block, Contents, Group, by_dimension, tagged

# meshio names these types, but cannot make a block of them.
meshio._mesh.topological_dimension.update(wedge15=3, pyramid13=3)  # noqa: SLF001


def _read_vtu(path: str) -> meshio.Mesh:
    """Read version 2 as version 1. It differs only in the nodes of Lagrange hexahedra above degree 1."""
    content, count = re.subn(
        rb"""(<VTKFile[^>]*\sversion=["'])2\.\d""", rb"\g<1>1.0", Path(path).read_bytes(), count=1
    )
    if not count:
        return meshio.vtu.read(path)
    with text.scratch(content) as copy:
        return meshio.vtu.read(str(copy))


def _read_vtk(path: str) -> meshio.Mesh:
    """Read a legacy file. meshio needs a last line break, which gmsh's binary files lack."""
    with text.scratch(Path(path).read_bytes() + b"\n") as copy:
        return meshio.vtk.read(str(copy))


def _read_medit(path: str) -> meshio.Mesh:
    if re.search(rb"(?m)^\s*[A-Z][a-z]+[PQ][2-9]\s", Path(path).read_bytes()):
        raise InputError(
            "It has curved Medit cells, and only straight ones are read. Save it as .msh or .vtu."
        )
    return meshio.medit.read(path)


# `meshio.read` prints the reason for a failure and exits. The formats' own readers raise it.
READERS = {".vtu": _read_vtu, ".vtk": _read_vtk, ".mesh": _read_medit}
MESHERS_TAGS = ("gmsh:physical", "medit:ref", "CellEntityIds")  # of programs that write no beams or shells
# The cell data in which each format marks its groups.
USUAL_TAGS = (
    *MESHERS_TAGS,
    *("su2:tag", "nastran:ref", "netgen:index", "ugrid:ref", "tetgen:ref", "avsucd:material"),
)
FLAG = re.compile(r"(?s)part \dD(?: (?P<number>\d+))?: (?P<name>.*)")  # matches what `flag_of` writes
# VTK's cells of any order, where their number of nodes makes them one of ours. The nodes' order is the same.
ALIASES = {
    ("VTK_LAGRANGE_CURVE", 2): "line",
    ("VTK_LAGRANGE_CURVE", 3): "line3",
    ("VTK_LAGRANGE_TRIANGLE", 3): "triangle",
    ("VTK_LAGRANGE_TRIANGLE", 6): "triangle6",
    ("VTK_LAGRANGE_TETRAHEDRON", 4): "tetra",
    ("VTK_LAGRANGE_TETRAHEDRON", 10): "tetra10",
    ("VTK_LAGRANGE_QUADRILATERAL", 4): "quad",
    ("VTK_LAGRANGE_QUADRILATERAL", 9): "quad9",
    ("VTK_LAGRANGE_HEXAHEDRON", 8): "hexahedron",
    ("VTK_LAGRANGE_WEDGE", 6): "wedge",
    ("polygon", 3): "triangle",
    ("polygon", 4): "quad",
}


def load(path: Path) -> Contents:
    """Read a file with meshio."""
    suffix = path.suffix.lower()
    mesh = READERS.get(suffix, meshio.read)(str(path))
    if suffix in (".vtu", ".vtk"):
        _check_complete(mesh, path.read_bytes())
    if suffix == ".f3grid":  # its sets alone count the elements through all blocks
        starts = np.cumsum([0, *map(len, mesh.cells)])
        mesh.cell_sets = {name: list(map(np.subtract, s, starts)) for name, s in mesh.cell_sets.items()}
    return contents(mesh)


def contents(mesh: meshio.Mesh) -> Contents:
    """The contents of a meshio mesh. Groups come from its usual tags, its sets and `Mesh.save`'s flags."""
    blocks = [_block(block) for block in mesh.cells]
    usual = next((key for key in USUAL_TAGS if key in mesh.cell_data), None)
    # The field data may name a tag, by its number and its dimension.
    names = {tuple(pair): name for name, pair in mesh.field_data.items() if np.shape(pair) == (2,)}
    groups = tagged(blocks, mesh.cell_data[usual]) if usual else []
    groups = [replace(g, name=names.get((g.number, g.dim), g.name)) for g in groups]
    for name, members in mesh.cell_sets.items():
        masks = [np.isin(range(len(block)), rows) for block, rows in zip(mesh.cells, members, strict=True)]
        groups += [Group(name, dim, np.flatnonzero(mask)) for dim, mask in by_dimension(blocks, masks)]
    groups += [Group(name, None, np.asarray(nodes, int)) for name, nodes in mesh.point_sets.items()]
    for key in list(mesh.cell_data):
        flag = FLAG.fullmatch(key)
        if flag:
            number = int(flag["number"]) if flag["number"] else None
            flagged = tagged(blocks, mesh.cell_data.pop(key))
            groups += [replace(g, name=flag["name"], number=number) for g in flagged]
    return Contents(
        mesh.points,
        blocks,
        groups,
        cell_data=mesh.cell_data,
        point_data=mesh.point_data,
        structural=usual not in MESHERS_TAGS,
    )


def flag_of(group: Group) -> str:
    """The name of the cell data by which `Mesh.save` marks a group."""
    return f"part {group.dim}D{'' if group.number is None else f' {group.number}'}: {group.name}"


def _block(block: meshio.CellBlock) -> Block:
    """A meshio block, under our name for its type."""
    count = len(block.data[0]) if len(block) else 0
    return Block(ALIASES.get((block.type, count), block.type), block.dim, block.data)


def _check_complete(mesh: meshio.Mesh, content: bytes) -> None:
    """meshio skips the VTK cells that it does not know, and those of every piece but the last."""
    declared = sum(map(int, re.findall(rb"(?:NumberOfCells\s*=\s*[\"']|\nCELL_TYPES)\s*(\d+)", content)))
    count = sum(map(len, mesh.cells))
    if count < declared:
        raise InputError(
            f"Only {count} of its {declared} cells can be read. Save it as one piece, of plain triangles, "
            "quadrilaterals, tetrahedra or hexahedra."
        )
