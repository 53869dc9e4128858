"""Mesh files as meshio meshes whose `cell_sets` hold every named or numbered group.

meshio reads the nodes and the elements. It loses some of gmsh's physical groups (an entity's second unnamed
one, one that lists a reversed entity, one whose name recurs in another dimension) and refuses files in which
some elements have no group. So the two short sections that define the groups are read here.
"""

import re
from collections import defaultdict
from collections.abc import Iterable
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory

import meshio
import numpy as np

from jaxprec.errors import InputError

Names = dict[tuple[int, int], str]
"""The name of the group with each dimension and number."""

Membership = tuple[int, int, np.ndarray]
"""A block of elements, the number of a group, and which of the block's elements are in that group."""


def load(path: Path) -> meshio.Mesh:
    """Raises OSError if the file cannot be opened, and InputError if it cannot be understood."""
    content = path.read_bytes()
    try:
        return _load_gmsh(content) if path.suffix.lower() == ".msh" else _load_other(path)
    except InputError:
        raise
    except (Exception, SystemExit) as error:  # meshio's parsers raise anything, and `meshio.read` exits
        raise InputError(f"It is damaged, or not in a format that meshio reads ({error!r}).") from error


def _load_other(path: Path) -> meshio.Mesh:
    mesh = meshio.read(path)
    for key in {"gmsh:physical", "medit:ref"} & mesh.cell_data.keys():
        mesh.cell_sets |= _cell_sets(mesh, _tagged(mesh.cell_data[key]), {})
    return mesh


def _load_gmsh(content: bytes) -> meshio.Mesh:
    header = re.search(rb"\$MeshFormat\s+(2\S*|4\.1) ([01]) (\d+)", content)
    if header is None or b"$PartitionedEntities" in content:
        raise InputError("It is not an unpartitioned gmsh mesh of version 2.2 or 4.1 (Mesh.MshFileVersion).")
    if b"$EndElements" not in content:
        raise InputError(
            "It has no complete $Elements section: it is cut short, or was saved before meshing."
        )
    listed, content = _cut(content, b"PhysicalNames")
    entities, content = _cut(content, b"Entities")
    with TemporaryDirectory() as folder:  # meshio parses with `numpy.fromfile`, which needs a real file
        (rest := Path(folder, "rest.msh")).write_bytes(content)
        mesh = meshio.gmsh.read(rest)

    names = {(int(d), int(n)): name for d, n, name in re.findall(r'(\d) +(\d+) +"(.+)"', listed.decode())}
    if entities:
        groups = _entity_groups(entities, binary=header[2] == b"1", size=f"u{int(header[3])}")
        members = [
            (k, number, which)
            for k, entity, which in _tagged(mesh.cell_data["gmsh:geometrical"])
            for number in groups[mesh.cells[k].dim, entity]
        ]
    else:
        members = _tagged(mesh.cell_data.get("gmsh:physical", []))
    if names and not members:
        raise InputError(
            "It names physical groups, but no element is in one. Version 2.2 loses them when all elements "
            "are saved: set Mesh.SaveAll = 0, or Mesh.MshFileVersion = 4.1."
        )
    mesh.cell_sets = _cell_sets(mesh, members, names)
    return mesh


def _cut(content: bytes, section: bytes) -> tuple[bytes, bytes]:
    """The body of a section, empty if there is none, and the file without that section."""
    found = re.search(rb"\$%b[ \r]*\n(.*?)\$End%b" % (section, section), content, re.DOTALL)
    return (found[1], content[: found.start()] + content[found.end() :]) if found else (b"", content)


def _entity_groups(section: bytes, *, binary: bool, size: str) -> dict[tuple[int, int], list[int]]:
    """The groups of the entity with each dimension and number, from version 4.1's $Entities."""
    stream, words = BytesIO(section), iter(section.split())

    def take(dtype: str, count: int) -> list[int]:
        if binary:
            return np.frombuffer(stream.read(count * np.dtype(dtype).itemsize), dtype, count).tolist()
        return np.array([next(words) for _ in range(count)], dtype).tolist()

    groups = {}
    for dim, count in enumerate(take(size, 4)):
        for _ in range(count):
            (entity,) = take("i4", 1)
            take("f8", 6 if dim else 3)  # its bounding box
            groups[dim, entity] = [abs(n) for n in take("i4", *take(size, 1))]  # the sign is an orientation
            if dim:
                take("i4", *take(size, 1))  # the entities that bound it
    return groups


def _tagged(tags: Iterable[np.ndarray]) -> list[Membership]:
    """Groups from one number per element, where zero means none."""
    return [
        (k, int(number), np.flatnonzero(block == number))
        for k, block in enumerate(tags)
        for number in np.unique(block)
        if number
    ]


def _cell_sets(mesh: meshio.Mesh, members: Iterable[Membership], names: Names) -> dict[str, list[np.ndarray]]:
    sets: dict[str, list[np.ndarray]] = defaultdict(lambda: [np.empty(0, int) for _ in mesh.cells])
    for k, number, which in members:
        blocks = sets[names.get((mesh.cells[k].dim, number), str(number))]
        blocks[k] = np.union1d(blocks[k], which)
    return dict(sets)
