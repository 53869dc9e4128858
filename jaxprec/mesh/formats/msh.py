"""gmsh's own files, its geometry scripts, and the files that only gmsh reads.

meshio loses some physical groups, refuses files in which some elements have none, and takes memory for
whatever counts a damaged file declares. So versions 2.2 and 4.1 are read here.
"""

import re
import subprocess
import sys
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from importlib.util import find_spec
from numbers import Real
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from jaxprec.errors import InputError
from jaxprec.mesh.formats import msh_sections, text, views
from jaxprec.mesh.groups import Contents, Group, by_dimension, tagged

HEADER = re.compile(rb"\$MeshFormat\s+(\S+)\s+([01])\s+(\d+)")
LONGEST = 3  # edge, relative to the size that was asked for, above which gmsh has not followed it


def generate(path: Path, size: float | None = None, order: int | None = None) -> Contents:
    """Mesh a `.geo` script. `size` and `order` overrule its own, and the mesh that it makes itself."""
    if not (size is None or (isinstance(size, Real) and 0 < size < np.inf)) or order not in (None, 1, 2):
        raise InputError(f"size must be a positive number and order 1 or 2, not {size!r} and {order!r}.")
    if path.read_bytes().rpartition(b"\n")[2].count(b";") > 1:
        raise InputError("End it with a line break, or gmsh skips all but one statement of its last line.")
    raw = _run_gmsh(path, str(size or 0), str(int(order or 0)))
    edges = [np.diff(raw.points[block.data[:, :2]], axis=1) for block in raw.blocks if block.dim]
    if (
        size
        and (longest := max((np.linalg.norm(e, axis=-1).max() for e in edges), default=0)) > LONGEST * size
    ):
        raw.warnings.append(
            f"The mesh of {str(path)!r} has an edge of {longest:.3g} in spite of size={size}. Transfinite "
            "curves, extruded layers and merged meshes keep their own divisions: change those in the script."
        )
    return raw


def translate(path: Path) -> Contents:
    """A mesh file in a format that gmsh knows by its suffix."""
    with text.scratch(path.read_bytes(), path.suffix.lower()) as copy:  # gmsh would run a script beside it
        return replace(_run_gmsh(copy), structural=True)


def load(path: Path) -> Contents:
    content = path.read_bytes()
    if not ((header := HEADER.search(content)) and header[2] == b"1"):
        lines = text.decode(content).encode().splitlines()
        content = b"".join(line + b"\n" for line in map(bytes.strip, lines) if line)
        header = HEADER.search(content)
    if header is None and not content.startswith(b"$NOD\n"):
        raise InputError(f"It is not a gmsh mesh: it starts with {content[:24]!r}.")
    if not re.search(rb"\$EndElements|\$ENDELM", content):
        raise InputError(
            "It has no complete $Elements section: it is cut short, or was saved before meshing."
        )
    content = content[header.start() if header else 0 :]  # gmsh takes any other start for a script
    if header and re.fullmatch(rb"2.*|4\.1", header[1]) and content.count(b"\n$EndNodes") == 1:
        with suppress(msh_sections.ParametricError):
            return _read(content, header)
    if header and not re.fullmatch(rb"[1-4](\.[0-2])?", header[1]):
        raise InputError(f"It is damaged, or of a version that gmsh does not have: {header[1][:9]!r}.")
    if find_spec("gmsh") is None:
        raise InputError(
            "Only gmsh reads its version or its kind of nodes: pip install gmsh, or save it as version 2.2 "
            "or 4.1 (Mesh.MshFileVersion) with Mesh.SaveParametric = 0."
        )
    with text.scratch(content, ".msh") as copy:
        return _run_gmsh(copy)


def _run_gmsh(path: Path, *meshing: str) -> Contents:
    if find_spec("gmsh") is None:
        raise ModuleNotFoundError(name="gmsh")
    with TemporaryDirectory() as folder:
        script, out = Path(__file__).with_name("run_gmsh.py"), Path(folder, "mesh.msh")
        command = [sys.executable, "-P", str(script), str(path.absolute()), str(out), *meshing]
        run = subprocess.run(command, capture_output=True, text=True, errors="replace")
        if run.returncode or "Error" in run.stderr or not out.exists():
            raise InputError(f"gmsh could not {'mesh' if meshing else 'read'} it. {run.stderr.strip()[:500]}")
        if not (header := HEADER.match(content := out.read_bytes())) or b"$EndElements" not in content:
            raise InputError("gmsh finds no cells in it.")
    return _read(content, header)


def _read(content: bytes, header: re.Match[bytes]) -> Contents:
    """A file of version 2.2 or 4.1."""

    def section(name: bytes) -> bytes:
        if not (start := re.search(rb"(?m)^\$%b[ \r]*\n" % name, content)):
            return b""
        return content[start.end() : content.index(b"$End" + name, start.end())]

    numbers, points = msh_sections.nodes(section(b"Nodes"), header)
    blocks, tags = msh_sections.elements(section(b"Elements"), header, numbers)
    cell_numbers, physical, geometrical = ([own[:, k] for own in tags] for k in range(3))
    listed = re.findall(r'(?m)^(\d)[ \t]+(\d+)[ \t]+"?(.*[^"\s])', text.decode(section(b"PhysicalNames")))
    names = {(int(dim), int(number)): name for dim, number, name in listed}
    if header[1] == b"4.1" and (entities := section(b"PartitionedEntities") or section(b"Entities")):
        entity_of = dict(by_dimension(blocks, geometrical))
        groups = _entity_groups(entities, header, entity_of, b"\n$PartitionedEntities" in content)
    else:
        groups = tagged(blocks, physical)
    if names and not groups:
        raise InputError(
            "It names physical groups, but no element is in one. Version 2.2 loses them when all elements "
            "are saved: set Mesh.SaveAll = 0, or Mesh.MshFileVersion = 4.1."
        )
    groups = [replace(g, name=names.get((g.dim or 0, int(g.name)), g.name)) for g in groups]
    cell_data = views.of_elements(content, header, cell_numbers)
    return Contents(points, blocks, groups, cell_data, point_data=views.of_nodes(content, header, numbers))


def _entity_groups(
    section: bytes, header: re.Match[bytes], entity_of: dict[int, np.ndarray], partitioned: bool
) -> list[Group]:
    """From $Entities or $PartitionedEntities, and the entity of each element of each dimension."""
    read, size = msh_sections.reader(section, header[2] == b"1"), f"u{int(header[3])}"

    def take(dtype: str, count: int) -> list[int]:
        return read(dtype, count).tolist()

    groups, partitions, partition_of = defaultdict(list), 0, {}
    if partitioned:
        partitions, ghosts = take(size, 2)
        take("i4", 2 * ghosts)
    for dim, count in enumerate(take(size, 4)):
        for _ in range(count):
            entity, parent_dim, *_ = take("i4", 3) if partitioned else (*take("i4", 1), dim)
            if partitioned and len(owners := take("i4", *take(size, 1))) == 1 and dim == max(entity_of):
                partition_of[entity] = owners[0]
            take("f8", 6 if dim else 3)  # its bounding box
            for number in take("i4", *take(size, 1)):
                if parent_dim == dim in entity_of:  # an interface of partitions can inherit groups
                    groups[dim, abs(number)].append(entity)  # the sign is an orientation
            if dim:
                take("i4", *take(size, 1))  # the entities that bound it
    held = {partition_of.get(entity) for entity in np.unique(entity_of[max(entity_of)])} - {None}
    if len(held) == 1 < len(set(partition_of.values())):
        raise InputError(
            f"It holds one of {partitions} partitions. Save the mesh in one file, with "
            "Mesh.PartitionSplitMeshFiles = 0."
        )
    return [
        Group(str(number), dim, np.flatnonzero(np.isin(entity_of[dim], members)), number)
        for (dim, number), members in groups.items()
    ]
