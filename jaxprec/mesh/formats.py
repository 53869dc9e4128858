"""Mesh files of every format, as their nodes, elements and groups."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path

import meshio
import numpy as np

from jaxprec.errors import InputError
from jaxprec.mesh import abaqus, msh
from jaxprec.mesh.groups import Contents, Group, by_dimension, tagged
from jaxprec.mesh.names import listing

OWN_READERS = {".msh": msh.load, ".geo": msh.generate, ".inp": abaqus.load}

# `meshio.read` prints the reason for a failure and exits. The formats' own readers raise it.
MESHIO_READERS = {
    ".vtu": meshio.vtu.read,
    ".vtk": meshio.vtk.read,
    ".xdmf": meshio.xdmf.read,
    ".mesh": meshio.medit.read,
}
USUAL_TAGS = ("gmsh:physical", "medit:ref", "CellEntityIds")


@contextmanager
def naming(path: str | PathLike[str]) -> Iterator[None]:
    """Put the file's name before the message of an InputError."""
    try:
        yield
    except InputError as error:
        raise InputError(f"Cannot read the mesh {str(path)!r}. {error}") from error.__cause__


def load(path: Path, tags: str | None) -> Contents:
    """Raises OSError if the file cannot be opened, and InputError if it cannot be understood."""
    if not path.stat().st_size:
        raise InputError("The file is empty.")
    own = OWN_READERS.get(path.suffix.lower())
    if own and tags is not None:
        raise InputError(f"A {path.suffix} file has groups and no cell data, so leave out tags={tags!r}.")
    try:
        return own(path) if own else _load_with_meshio(path, tags)
    except (InputError, ImportError, OSError):
        raise
    except (Exception, SystemExit) as error:  # meshio's parsers raise anything
        raise InputError(f"It is damaged, or not in a format that meshio reads ({error!r}).") from error


def _load_with_meshio(path: Path, tags: str | None) -> Contents:
    mesh = MESHIO_READERS.get(path.suffix.lower(), meshio.read)(str(path))
    if path.suffix.lower() in (".vtu", ".vtk"):
        _check_complete(mesh, path.read_bytes())
    if tags is None:
        usual = [mesh.cell_data[key] for key in USUAL_TAGS if key in mesh.cell_data]
        groups = tagged(mesh.cells, usual[0]) if usual else []
    elif tags in mesh.cell_data:
        groups = tagged(mesh.cells, mesh.cell_data[tags], least=0)
    else:
        raise InputError(f"It has no cell data {tags!r}, only {listing(mesh.cell_data) or 'the cells'}.")
    for name, members in mesh.cell_sets.items():
        flags = [np.isin(range(len(block)), which) for block, which in zip(mesh.cells, members, strict=True)]
        groups += [Group(name, dim, np.flatnonzero(f)) for dim, f in by_dimension(mesh.cells, flags)]
    groups += [Group(name, None, np.asarray(nodes, int)) for name, nodes in mesh.point_sets.items()]
    return Contents(mesh.points, mesh.cells, groups)


def _check_complete(mesh: meshio.Mesh, content: bytes) -> None:
    """meshio skips the VTK cells that it does not know, and those of every piece but the last."""
    declared = sum(map(int, re.findall(rb"(?:NumberOfCells\s*=\s*[\"']|\nCELL_TYPES)\s*(\d+)", content)))
    if (found := sum(map(len, mesh.cells))) < declared:
        raise InputError(
            f"Only {found} of its {declared} cells can be read. Save it as one piece, of plain triangles or "
            "tetrahedra."
        )
