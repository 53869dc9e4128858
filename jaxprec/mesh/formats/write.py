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
    """`mesh` is a `Mesh`, whose module imports this one."""
    if (suffix := path.suffix.lower()) not in (".msh", ".vtu"):
        raise InputError(f"A mesh is saved as .msh or .vtu, which {path.name!r} is not.")
    raw = _contents(mesh)
    with files.writing(path, overwrite) as draft:
        if suffix == ".msh":
            meshio.gmsh.write(draft, _with_physical_groups(raw), "2.2", binary=True)
        else:
            meshio.vtu.write(draft, _with_flags(raw))


def _contents(mesh: Any) -> Contents:
    """With a block for each dimension, and the cells first. The cell data is theirs alone."""
    cell, nodes = mesh.reference_cell, cell_nodes(mesh.cells, mesh.element)
    points = np.zeros((nodes.max() + 1, 3))
    points[nodes, : cell.dim] = mesh.geometry
    kind, ordered = for_writing(mesh.element, points, nodes)
    blocks = [Block(kind, cell.dim, ordered)]
    groups = [Group(name, cell.dim, members) for name, members in mesh.regions.items()]
    parts = [*mesh.boundaries.items(), *mesh.node_sets.items()]
    if np.array_equal(mesh.boundaries[WHOLE_BOUNDARY], topology.outer_facets(cell, mesh.cells)):
        parts = [(name, rows) for name, rows in parts if name != WHOLE_BOUNDARY]
    for dim, width in enumerate(entities.shape[1] for entities in cell.entities[:-1]):
        if own := [(name, rows) for name, rows in parts if rows.shape[1] == width and len(rows)]:
            starts = np.cumsum([0, *(len(rows) for _, rows in own)])
            groups += [Group(name, dim, np.arange(*starts[k : k + 2])) for k, (name, _) in enumerate(own)]
            blocks.append(Block(NAMES[dim, width], dim, np.concatenate([rows for _, rows in own])))
    numbers = {g.name: int(g.name) for g in groups if g.name.isdecimal()}
    numbers |= {name: number for number, name in mesh.numbers.items()}
    shares, point_data = Lagrange(cell, 1).tabulate(mesh.element.nodes)[0], {}
    for name, values in _untagged(mesh.point_data):  # a curved cell's other nodes get the linear interpolant
        point_data[name] = np.zeros((len(points), *values.shape[1:]), values.dtype)
        point_data[name][nodes] = np.einsum("nv,mv...->mn...", shares, values[mesh.cells])
        point_data[name][: len(values)] = values
    groups = [replace(group, number=numbers.get(group.name)) for group in groups]
    cell_data = {name: [values] for name, values in _untagged(mesh.cell_data)}
    return Contents(points, blocks, groups, cell_data, point_data=point_data)


def _untagged(data: Mapping[str, np.ndarray]) -> list[tuple[str, np.ndarray]]:
    """Without another format's tags. They have become parts, and would be read as such again."""
    return [item for item in data.items() if not item[0].startswith(("gmsh:", *others.USUAL_TAGS))]


def _with_flags(raw: Contents) -> meshio.Mesh:
    """Each group is cell data of ones and zeros, since groups can overlap and VTK has no sets."""
    data = {
        name: _padded(np.asarray(arrays[0]), [len(b.data) for b in raw.blocks])
        for name, arrays in raw.cell_data.items()
    }
    for group in raw.groups:
        flags = [np.isin(range(len(b.data)), group.members) & (b.dim == group.dim) for b in raw.blocks]
        data[others.flag_of(group)] = [flag.astype(np.uint8) for flag in flags]

    at_points = {quoted(name): _rows(values) for name, values in raw.point_data.items()}
    cells = [(block.type, block.data) for block in raw.blocks]
    return meshio.Mesh(raw.points, cells, at_points, {quoted(name): arrays for name, arrays in data.items()})


def _with_physical_groups(raw: Contents) -> meshio.Mesh:
    """gmsh 2.2 lists an element once for each of its groups."""
    first, names = raw.blocks[0], {}
    rows, tags = [np.arange(len(first.data))], [np.zeros(len(first.data), np.int32)]
    cells, spare = [(first.type, first.data)], max((group.number or 0 for group in raw.groups), default=0)
    for k, group in enumerate(raw.groups, spare + 1):
        number, members = group.number or k, group.members
        if group.name != str(number):
            if group.name in names or set(group.name) & set('"\\\n'):
                raise InputError(
                    f"A gmsh file cannot hold the part {group.name!r}. Rename it, or save a .vtu."
                )
            names[group.name] = np.array([number, group.dim])
        if group.dim == first.dim:
            is_free = tags[0][members] == 0
            tags[0][members[is_free]], members = number, members[~is_free]
        if len(members):
            block = next(block for block in raw.blocks if block.dim == group.dim)
            cells.append((block.type, block.data[members]))
            tags.append(np.full(len(members), number, np.int32))
            rows.append(members if group.dim == first.dim else np.full(len(members), -1))
    of_cells = _views({name: np.asarray(arrays[0]) for name, arrays in raw.cell_data.items()})
    data = {
        name: [np.insert(values, len(values), np.nan, axis=0)[own] for own in rows]
        for name, values in of_cells.items()
    }
    data |= {"gmsh:physical": tags, "gmsh:geometrical": [tag + 1 for tag in tags]}
    return meshio.Mesh(raw.points, cells, _views(raw.point_data), data, field_data=names)


def _views(data: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    for name, values in data.items():
        if values[0].size not in (1, 3, 9):
            raise InputError(
                f"gmsh takes 1, 3 or 9 components, but {name!r} has {values[0].size}. Save a .vtu."
            )
    return {name: _rows(values).astype(float) for name, values in data.items()}


def _rows(values: np.ndarray) -> np.ndarray:
    return (values + 0).reshape(len(values), -1) if values.ndim > 1 else values + 0


def _padded(values: np.ndarray, lengths: list[int]) -> list[np.ndarray]:
    """For each block. Those of a lower dimension get zeros."""
    rows = _rows(values)
    return [rows, *(np.zeros((length, *rows.shape[1:]), rows.dtype) for length in lengths[1:])]
