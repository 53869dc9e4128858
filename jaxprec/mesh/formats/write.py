"""Writing a mesh with its parts and its data, as `Mesh.read` finds them again."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import meshio
import numpy as np

from jaxprec import files
from jaxprec.elements import Lagrange
from jaxprec.errors import InputError
from jaxprec.mesh import topology
from jaxprec.mesh.cell_types import NAMES, for_writing
from jaxprec.mesh.formats import others
from jaxprec.mesh.formats.text import quoted
from jaxprec.mesh.groups import Block, Contents, Group
from jaxprec.mesh.names import WHOLE_BOUNDARY
from jaxprec.mesh.nodes import cell_nodes


def save(mesh: Any, path: Path, overwrite: bool) -> None:
    """Write a `Mesh`, whose module imports this one, in the format of the suffix of `path`."""
    suffix = path.suffix.lower()
    if suffix not in (".msh", ".vtu"):
        raise InputError(f"A mesh is saved as .msh or .vtu, which {path.name!r} is not.")
    raw = _contents(mesh)
    with files.writing(path, overwrite) as draft:
        if suffix == ".msh":
            meshio.gmsh.write(draft, _with_physical_groups(raw), "2.2", binary=True)
        else:
            meshio.vtu.write(draft, _with_flags(raw))


def _contents(mesh: Any) -> Contents:
    """The mesh as a block for each dimension. The cells come first, and only they have cell data."""
    cell = mesh.reference_cell
    nodes = cell_nodes(mesh.cells, mesh.element)
    points = np.zeros((nodes.max() + 1, 3))
    points[nodes, : cell.dim] = mesh.geometry
    kind, ordered = for_writing(mesh.element, points, nodes)
    blocks = [Block(kind, cell.dim, ordered)]
    groups = [Group(name, cell.dim, members) for name, members in mesh.regions.items()]
    parts = [*mesh.boundaries.items(), *mesh.node_sets.items()]
    if np.array_equal(mesh.boundaries[WHOLE_BOUNDARY], topology.outer_facets(cell, mesh.cells)):
        parts = [(name, rows) for name, rows in parts if name != WHOLE_BOUNDARY]
    for dim in range(cell.dim):
        width = cell.entities[dim].shape[1]
        entities = []
        start = 0
        for name, rows in parts:
            if rows.shape[1] == width and len(rows):
                groups.append(Group(name, dim, start + np.arange(len(rows))))
                entities.append(rows)
                start += len(rows)
        if entities:
            blocks.append(Block(NAMES[dim, width], dim, np.concatenate(entities)))
    numbers = {group.name: int(group.name) for group in groups if group.name.isdecimal()}
    numbers |= {name: number for number, name in mesh.numbers.items()}
    groups = [replace(group, number=numbers.get(group.name)) for group in groups]
    cell_data = {name: [values] for name, values in _untagged(mesh.cell_data)}
    point_data = {name: _at_nodes(mesh, nodes, values) for name, values in _untagged(mesh.point_data)}
    return Contents(points, blocks, groups, cell_data=cell_data, point_data=point_data)


def _at_nodes(mesh: Any, nodes: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The `values` at the vertices, and their linear interpolant at the other `nodes` of curved cells."""
    basis = Lagrange(mesh.reference_cell, 1).tabulate(mesh.element.nodes)[0]
    extended = np.zeros((nodes.max() + 1, *values.shape[1:]), values.dtype)
    extended[nodes] = np.einsum("nv,mv...->mn...", basis, values[mesh.cells])
    extended[: len(values)] = values
    return extended


def _untagged(data: Mapping[str, np.ndarray]) -> list[tuple[str, np.ndarray]]:
    """The data without another format's tags, which have become parts and would be read as such again."""
    tags = ("gmsh:", *others.USUAL_TAGS)
    return [(name, values) for name, values in data.items() if not name.startswith(tags)]


def _with_flags(raw: Contents) -> meshio.Mesh:
    """The mesh for VTK, which has no sets. Groups can overlap, so each is cell data of ones and zeros."""
    lengths = [len(block.data) for block in raw.blocks]
    data = {name: _padded(np.asarray(arrays[0]), lengths) for name, arrays in raw.cell_data.items()}
    for group in raw.groups:
        flags = [np.isin(range(len(b.data)), group.members) & (b.dim == group.dim) for b in raw.blocks]
        data[others.flag_of(group)] = [flag.astype(np.uint8) for flag in flags]
    point_data = {quoted(name): _rows(values) for name, values in raw.point_data.items()}
    cell_data = {quoted(name): arrays for name, arrays in data.items()}
    return meshio.Mesh(raw.points, [(block.type, block.data) for block in raw.blocks], point_data, cell_data)


def _with_physical_groups(raw: Contents) -> meshio.Mesh:
    """The mesh for gmsh 2.2, which lists an element once for each of its groups.

    The first block has every cell, under its first group. Each group then adds a block of its other members.
    """
    first = raw.blocks[0]
    cells = [(first.type, first.data)]
    tags = [np.zeros(len(first.data), np.int32)]
    data_rows = [np.arange(len(first.data))]  # each element's row of the cell data, or -1
    names: dict[str, np.ndarray] = {}
    highest = max((group.number or 0 for group in raw.groups), default=0)
    for spare_number, group in enumerate(raw.groups, highest + 1):
        number = group.number or spare_number
        if group.name != str(number):
            if group.name in names or set(group.name) & set('"\\\n'):
                raise InputError(
                    f"A gmsh file cannot hold the part {group.name!r}. Rename it, or save a .vtu."
                )
            names[group.name] = np.array([number, group.dim])
        members = group.members
        if group.dim == first.dim:
            is_untagged = tags[0][members] == 0
            tags[0][members[is_untagged]] = number
            members = members[~is_untagged]
        if len(members):
            block = next(block for block in raw.blocks if block.dim == group.dim)
            cells.append((block.type, block.data[members]))
            tags.append(np.full(len(members), number, np.int32))
            data_rows.append(members if group.dim == first.dim else np.full(len(members), -1))
    views = _views({name: np.asarray(arrays[0]) for name, arrays in raw.cell_data.items()})
    cell_data = {}
    for name, values in views.items():
        with_nan_last = np.insert(values, len(values), np.nan, axis=0)
        cell_data[name] = [with_nan_last[rows] for rows in data_rows]
    cell_data |= {"gmsh:physical": tags, "gmsh:geometrical": [tag + 1 for tag in tags]}
    return meshio.Mesh(raw.points, cells, _views(raw.point_data), cell_data, field_data=names)


def _views(data: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The `data` as floats in rows, as gmsh's views hold it."""
    for name, values in data.items():
        if values[0].size not in (1, 3, 9):
            raise InputError(
                f"gmsh takes 1, 3 or 9 components, but {name!r} has {values[0].size}. Save a .vtu."
            )
    return {name: _rows(values).astype(float) for name, values in data.items()}


def _rows(values: np.ndarray) -> np.ndarray:
    """The `values` with each tensor flattened to a row, and with integers for booleans."""
    numbers = values + 0
    return numbers.reshape(len(values), -1) if values.ndim > 1 else numbers


def _padded(values: np.ndarray, lengths: list[int]) -> list[np.ndarray]:
    """Cell data for blocks of these `lengths`: the `values` for the first, and zeros for the others."""
    rows = _rows(values)
    return [rows, *(np.zeros((length, *rows.shape[1:]), rows.dtype) for length in lengths[1:])]
