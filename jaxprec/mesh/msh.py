"""gmsh's own files, and its geometry scripts.

meshio reads the nodes and the elements. It loses some physical groups (an entity's second unnamed one, one
that lists a reversed entity, one whose name recurs in another dimension) and refuses files in which some
elements have no group. So the two short sections that define the groups are read here.
"""

import re
import subprocess
import sys
from collections import defaultdict
from dataclasses import replace
from importlib.util import find_spec
from io import BytesIO
from numbers import Real
from pathlib import Path
from tempfile import TemporaryDirectory

import meshio
import numpy as np

from jaxprec.errors import InputError
from jaxprec.mesh.groups import Contents, Group, by_dimension, tagged

# gmsh keeps one global model, takes over Ctrl-C and exits when a script says so. It gets its own process.
GMSH = "import sys, gmsh; gmsh.initialize(sys.argv, readConfigFiles=False, run=True)"


def generate(path: Path, size: float | None = None, order: int | None = None) -> Contents:
    """Mesh a `.geo` script. `size` and `order` overrule its Mesh.MeshSizeMax and Mesh.ElementOrder."""
    if not (size is None or (isinstance(size, Real) and 0 < size < np.inf)) or order not in (None, 1, 2):
        raise InputError(f"size must be a positive number and order 1 or 2, not {size!r} and {order!r}.")
    if find_spec("gmsh") is None:
        raise ModuleNotFoundError("Meshing a .geo file needs gmsh: pip install gmsh", name="gmsh")
    if path.read_bytes().rpartition(b"\n")[2].count(b";") > 1:
        raise InputError("End it with a line break, or gmsh skips all but one statement of its last line.")
    options = {"MeshSizeMax": size, "ElementOrder": order, "MshFileVersion": 4.1, "Binary": 1}
    with TemporaryDirectory() as folder:
        settings, out = Path(folder, "settings.geo"), Path(folder, "mesh.msh")
        settings.write_text("".join(f"Mesh.{key} = {value};\n" for key, value in options.items() if value))
        command = [sys.executable, "-P", "-c", GMSH, path.absolute(), settings, "-3", "-v", "1", "-o", out]
        run = subprocess.run(list(map(str, command)), capture_output=True, text=True, errors="replace")
        if run.returncode or "Error" in run.stderr or not out.exists():
            raise InputError(f"gmsh could not mesh it. {run.stderr.strip()}")
        return load(out)


def load(path: Path) -> Contents:
    content = path.read_bytes()
    header = re.search(rb"\$MeshFormat[ \t\r]*\n\s*(2\S*|4\.1)\s+([01])\s+(\d+)", content)
    if header is None or b"$PartitionedEntities" in content:
        raise InputError(
            "It is not an unpartitioned gmsh mesh of version 2.2 or 4.1 (Mesh.MshFileVersion): it starts "
            f"with {content[:24]!r}."
        )
    if b"$EndElements" not in content:
        raise InputError(
            "It has no complete $Elements section: it is cut short, or was saved before meshing."
        )
    listed, content = _cut(content, b"PhysicalNames")
    entities, content = _cut(content, b"Entities")
    with TemporaryDirectory() as folder:  # meshio parses with `numpy.fromfile`, which needs a real file
        (rest := Path(folder, "rest.msh")).write_bytes(content)
        mesh = meshio.gmsh.read(rest)

    names = {(d, n): name for d, n, name in re.findall(r'(\d)\s+(\d+)\s+"(.+)"', listed.decode())}
    if entities:
        numbers = _entity_groups(entities, binary=header[2] == b"1", size=f"u{int(header[3])}")
        entity_of = dict(by_dimension(mesh.cells, mesh.cell_data["gmsh:geometrical"]))
        groups = [
            Group(str(number), dim, np.flatnonzero(np.isin(entity_of[dim], members)), number)
            for (dim, number), members in numbers.items()
            if dim in entity_of
        ]
    else:
        groups = tagged(mesh.cells, tags) if (tags := mesh.cell_data.get("gmsh:physical")) else []
    if names and not groups:
        raise InputError(
            "It names physical groups, but no element is in one. Version 2.2 loses them when all elements "
            "are saved: set Mesh.SaveAll = 0, or Mesh.MshFileVersion = 4.1."
        )
    groups = [replace(g, name=names.get((str(g.dim), g.name), g.name)) for g in groups]
    return Contents(mesh.points, mesh.cells, groups)


def _cut(content: bytes, section: bytes) -> tuple[bytes, bytes]:
    """The body of a section, empty if there is none, and the file without that section."""
    found = re.search(rb"\$%b[ \r]*\n(.*?)\$End%b" % (section, section), content, re.DOTALL)
    return (found[1], content[: found.start()] + content[found.end() :]) if found else (b"", content)


def _entity_groups(section: bytes, *, binary: bool, size: str) -> dict[tuple[int, int], list[int]]:
    """The entities of the group with each dimension and number, from version 4.1's $Entities."""
    stream, words = BytesIO(section), iter(section.split())

    def take(dtype: str, count: int) -> list[int]:
        if binary:
            return np.frombuffer(stream.read(count * np.dtype(dtype).itemsize), dtype, count).tolist()
        return np.array([next(words) for _ in range(count)], dtype).tolist()

    groups = defaultdict(list)
    for dim, count in enumerate(take(size, 4)):
        for _ in range(count):
            (entity,) = take("i4", 1)
            take("f8", 6 if dim else 3)  # its bounding box
            for number in take("i4", *take(size, 1)):
                groups[dim, abs(number)].append(entity)  # the sign is an orientation
            if dim:
                take("i4", *take(size, 1))  # the entities that bound it
    return groups
