"""gmsh's own files, its geometry scripts, and the files that only gmsh reads.

meshio loses some physical groups, refuses files in which some elements have none, and takes memory for
whatever counts a damaged file declares. So versions 2.2, 4.1 and 4.2 are read here.
"""

import re
import subprocess
import sys
from contextlib import suppress
from dataclasses import replace
from importlib.util import find_spec
from numbers import Real
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from jaxprec.errors import InputError
from jaxprec.mesh.formats import msh_sections, text, views
from jaxprec.mesh.formats.msh_sections import Header
from jaxprec.mesh.groups import Contents, by_dimension, tagged

HEADER = re.compile(rb"\$MeshFormat\s+(\S+)\s+([01])\s+(\d+)")
LONGEST_EDGE = 3  # relative to the size that was asked for. Above it, gmsh has not followed that size
REFUSED_SECTIONS = {
    b"Polytopes": "It has polygons or polyhedra, on which there are no elements. Mesh it without them.",
    b"Overlaps": "Its partitions overlap. Save it in one file, before the overlaps are created.",
}


def generate(path: Path, size: float | None = None, order: int | None = None) -> Contents:
    """Mesh a `.geo` script. `size` and `order` overrule its own, and the mesh that it makes itself."""
    is_valid_size = size is None or (isinstance(size, Real) and 0 < size < np.inf)
    if not is_valid_size or order not in (None, 1, 2):
        raise InputError(f"size must be a positive number and order 1 or 2, not {size!r} and {order!r}.")
    if path.read_bytes().rpartition(b"\n")[2].count(b";") > 1:
        raise InputError("End it with a line break, or gmsh skips all but one statement of its last line.")
    raw = _run_gmsh(path, str(size or 0), str(int(order or 0)))
    edges = [np.diff(raw.points[block.data[:, :2]], axis=1) for block in raw.blocks if block.dim]
    longest = max((np.linalg.norm(vectors, axis=-1).max() for vectors in edges), default=0)
    if size and longest > LONGEST_EDGE * size:
        raw.warnings.append(
            f"The mesh of {str(path)!r} has an edge of {longest:.3g} in spite of size={size}. Transfinite "
            "curves, extruded layers and merged meshes keep their own divisions: change those in the script."
        )
    return raw


def translate(path: Path) -> Contents:
    """Read a mesh file in a format that gmsh knows by its suffix."""
    with text.scratch(path.read_bytes(), path.suffix.lower()) as copy:  # gmsh would run a script beside it
        return replace(_run_gmsh(copy), structural=True)


def load(path: Path) -> Contents:
    """Read a .msh file: here if it is of version 2.2, 4.1 or 4.2, and otherwise through gmsh."""
    content = path.read_bytes()
    header = HEADER.search(content)
    if header is None or not _parsed(header).is_binary:  # text, which an editor may have saved again
        lines = text.decode(content).encode().splitlines()
        content = b"\n".join(filter(None, map(bytes.strip, lines))) + b"\n"
        header = HEADER.search(content)
    if header is None and not content.startswith(b"$NOD\n"):
        raise InputError(f"It is not a gmsh mesh: it starts with {content[:24]!r}.")
    if not re.search(rb"\$EndElements|\$ENDELM", content):
        raise InputError(
            "It has no complete $Elements section: it is cut short, or was saved before meshing."
        )
    for name, cause in REFUSED_SECTIONS.items():
        if b"\n$End" + name in content:
            raise InputError(cause)
    content = content[header.start() if header else 0 :]  # gmsh takes any other start for a script
    if header and re.fullmatch(rb"2.*|4\.[12]", header[1]) and content.count(b"\n$EndNodes") == 1:
        with suppress(msh_sections.ParametricError):
            return _read(content, _parsed(header))
    if header and not re.fullmatch(rb"[1-4](\.[0-2])?", header[1]):
        raise InputError(f"It is damaged, or of a version that gmsh does not have: {header[1][:9]!r}.")
    if find_spec("gmsh") is None:
        raise InputError(
            "Only gmsh reads its version or its kind of nodes: pip install gmsh, or save it as version 2.2 "
            "or 4.1 (Mesh.MshFileVersion) with Mesh.SaveParametric = 0."
        )
    with text.scratch(content, ".msh") as copy:
        return _run_gmsh(copy)


def _parsed(header: re.Match[bytes]) -> Header:
    return Header(version=header[1], is_binary=header[2] == b"1", data_size=header[3])


def _run_gmsh(path: Path, *meshing: str) -> Contents:
    """Read a file through `run_gmsh.py`. With a size and an order as `meshing`, gmsh meshes it first."""
    if find_spec("gmsh") is None:
        raise ModuleNotFoundError(name="gmsh")
    with TemporaryDirectory() as folder:
        script = Path(__file__).with_name("run_gmsh.py")
        out = Path(folder, "mesh.msh")
        command = [sys.executable, "-P", str(script), str(path.absolute()), str(out), *meshing]
        run = subprocess.run(command, capture_output=True, text=True, errors="replace")
        if run.returncode or "Error" in run.stderr or not out.exists():
            raise InputError(f"gmsh could not {'mesh' if meshing else 'read'} it. {run.stderr.strip()[:500]}")
        content = out.read_bytes()
    header = HEADER.match(content)
    if not header or b"$EndElements" not in content:
        raise InputError("gmsh finds no cells in it.")
    return _read(content, _parsed(header))


def _read(content: bytes, header: Header) -> Contents:
    """The contents of a file of version 2.2, 4.1 or 4.2."""

    def section(name: bytes) -> bytes:
        start = re.search(rb"\n\$%b[ \r]*\n" % name, content)
        if not start:
            return b""
        return content[start.end() : content.index(b"$End" + name, start.end())]

    node_numbers, points = msh_sections.nodes(section(b"Nodes"), header)
    blocks, tags = msh_sections.elements(section(b"Elements"), header, node_numbers)
    element_numbers = [table[:, 0] for table in tags]
    physical = [table[:, 1] for table in tags]
    geometrical = [table[:, 2] for table in tags]
    listed = re.findall(r'(?m)^(\d)[ \t]+(\d+)[ \t]+"?(.*[^"\s])', text.decode(section(b"PhysicalNames")))
    names = {(int(dim), int(number)): name for dim, number, name in listed}
    entities = b""
    if header.is_version_4:
        entities = section(b"PartitionedEntities") or section(b"Entities")
    if entities:
        entity_of = dict(by_dimension(blocks, geometrical))
        is_partitioned = b"\n$PartitionedEntities" in content
        ghosts = section(b"GhostElements") if is_partitioned else b""
        groups = msh_sections.entity_groups(entities, header, entity_of, is_partitioned, ghosts)
    else:
        groups = tagged(blocks, physical)
    if names and not groups:
        raise InputError(
            "It names physical groups, but no element is in one. Version 2.2 loses them when all elements "
            "are saved: set Mesh.SaveAll = 0, or Mesh.MshFileVersion = 4.1."
        )
    groups = [replace(g, name=names.get((g.dim or 0, int(g.name)), g.name)) for g in groups]
    cell_data = views.of_elements(content, header, element_numbers)
    point_data = views.of_nodes(content, header, node_numbers)
    return Contents(points, blocks, groups, cell_data=cell_data, point_data=point_data)
