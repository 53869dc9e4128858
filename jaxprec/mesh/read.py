"""The ways to a Mesh from outside: files, gmsh scripts and arrays."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from os import PathLike
from pathlib import Path

import meshio
import numpy as np
from numpy.typing import ArrayLike

from jaxprec.errors import InputError
from jaxprec.mesh import formats, msh
from jaxprec.mesh.convert import NODE_ORDER, convert
from jaxprec.mesh.groups import Contents, Group
from jaxprec.mesh.mesh import Mesh, as_coordinates, as_indices

CELL_TYPES = {len(columns): kind for kind, columns in NODE_ORDER.items() if kind != "line3"}


def from_file(path: str | PathLike[str], tags: str | None, merge: bool) -> Mesh:
    with _naming(path):
        return convert(formats.load(Path(path), tags), merge)


def from_geo(path: str | PathLike[str], size: float | None, order: int | None, merge: bool) -> Mesh:
    with _naming(path):
        return convert(msh.generate(Path(path), size, order), merge)


def from_arrays(
    points: ArrayLike,
    cells: ArrayLike,
    boundaries: Mapping[str | int, ArrayLike],
    regions: Mapping[str | int, ArrayLike],
    merge: bool,
) -> Mesh:
    points, shape = as_coordinates(np.c_[points]), np.shape(cells)
    if len(shape) != 2 or shape[1] not in CELL_TYPES:
        raise InputError(f"The cells need one row each, of 2, 3, 4, 6 or 10 nodes, not the shape {shape}.")
    if shape[1] == 4 and not np.ptp(points[:, 2:], axis=0).any():
        raise InputError("Cells of four nodes in a plane are quadrilaterals. Cut each into two triangles.")
    blocks = [meshio.CellBlock(CELL_TYPES[shape[1]], as_indices("cells", cells, shape[1:], len(points)))]
    dim = blocks[0].dim
    groups = [Group(str(k), dim, as_indices(f"region {k!r}", v, (), shape[0])) for k, v in regions.items()]
    for name, given in boundaries.items():
        facets = as_indices(f"boundary {name!r}", given, (dim,), len(points))
        groups.append(Group(str(name), dim - 1, sum(map(len, blocks[1:])) + np.arange(len(facets))))
        blocks.append(meshio.CellBlock(("vertex", "line", "triangle")[dim - 1], facets))
    return convert(Contents(points, blocks, groups), merge)


@contextmanager
def _naming(path: str | PathLike[str]) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"Cannot read the mesh {str(path)!r}. {error}") from error.__cause__
