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
    """Version 2 differs only in the order of the nodes of Lagrange hexahedra above degree 1."""
    content, count = re.subn(
        rb"""(<VTKFile[^>]*\sversion=["'])2\.\d""", rb"\g<1>1.0", Path(path).read_bytes(), count=1
    )
    if not count:
        return meshio.vtu.read(path)
    with text.scratch(content) as copy:
        return meshio.vtu.read(str(copy))


def _read_medit(path: str) -> meshio.Mesh:
    if re.search(rb"(?m)^\s*[A-Z][a-z]+[PQ][2-9]\s", Path(path).read_bytes()):
        raise InputError(
            "It has curved Medit cells, and only straight ones are read. Save it as .msh or .vtu."
        )
    return meshio.medit.read(path)


# `meshio.read` prints the reason for a failure and exits. The formats' own readers raise it.
READERS = {".vtu": _read_vtu, ".vtk": meshio.vtk.read, ".mesh": _read_medit}
USUAL_TAGS = (
    *("gmsh:physical", "medit:ref", "CellEntityIds", "su2:tag", "nastran:ref"),
    *("netgen:index", "ugrid:ref", "tetgen:ref", "avsucd:material"),
)
FLAG = re.compile(r"(?s)part \dD(?: (?P<number>\d+))?: (?P<name>.*)")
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
    suffix = path.suffix.lower()
    mesh = READERS.get(suffix, meshio.read)(str(path))
    if suffix in (".vtu", ".vtk"):
        _check_complete(mesh, path.read_bytes())
    if suffix == ".f3grid":  # its sets alone count the elements through all blocks
        starts = np.cumsum([0, *map(len, mesh.cells)])
        mesh.cell_sets = {name: list(map(np.subtract, s, starts)) for name, s in mesh.cell_sets.items()}
    return contents(mesh)


def contents(mesh: meshio.Mesh) -> Contents:
    """With the groups in a meshio mesh's usual tags, which its field data may name, and in its sets."""
    blocks = [
        Block(ALIASES.get((b.type, len(b.data[0])), b.type) if len(b) else b.type, b.dim, b.data)
        for b in mesh.cells
    ]
    usual = next((key for key in USUAL_TAGS if key in mesh.cell_data), None)
    names = {tuple(pair): name for name, pair in mesh.field_data.items() if np.shape(pair) == (2,)}
    groups = tagged(blocks, mesh.cell_data[usual]) if usual else []
    groups = [replace(g, name=names.get((g.number, g.dim), g.name)) for g in groups]
    for name, members in mesh.cell_sets.items():
        flags = [np.isin(range(len(block)), which) for block, which in zip(mesh.cells, members, strict=True)]
        groups += [Group(name, dim, np.flatnonzero(f)) for dim, f in by_dimension(blocks, flags)]
    groups += [Group(name, None, np.asarray(nodes, int)) for name, nodes in mesh.point_sets.items()]
    for flag in filter(None, map(FLAG.fullmatch, list(mesh.cell_data))):
        number = int(flag["number"]) if flag["number"] else None
        own = tagged(blocks, mesh.cell_data.pop(flag.string))
        groups += [replace(g, name=flag["name"], number=number) for g in own]
    is_structural = usual not in USUAL_TAGS[:3]
    return Contents(mesh.points, blocks, groups, mesh.cell_data, is_structural, point_data=mesh.point_data)


def flag_of(group: Group) -> str:
    """The name of the cell data by which `Mesh.save` marks a group."""
    return f"part {group.dim}D{'' if group.number is None else f' {group.number}'}: {group.name}"


def _check_complete(mesh: meshio.Mesh, content: bytes) -> None:
    """meshio skips the VTK cells that it does not know, and those of every piece but the last."""
    declared = sum(map(int, re.findall(rb"(?:NumberOfCells\s*=\s*[\"']|\nCELL_TYPES)\s*(\d+)", content)))
    if (found := sum(map(len, mesh.cells))) < declared:
        raise InputError(
            f"Only {found} of its {declared} cells can be read. Save it as one piece, of plain triangles, "
            "quadrilaterals, tetrahedra or hexahedra."
        )
