"""The $Nodes and $Elements of a gmsh file. No count in them is trusted beyond the data that follow it."""

import re
from collections import defaultdict
from collections.abc import Callable
from io import BytesIO
from itertools import islice

import numpy as np
from meshio.gmsh import gmsh_to_meshio_type

from jaxprec.errors import InputError
from jaxprec.mesh.cell_types import SOLIDS, TYPES
from jaxprec.mesh.groups import Block

Take = Callable[[str, int], np.ndarray]

WEDGE = [*range(7), 9, 7, 12, 14, 13, 8, 10, 11]
PYRAMID = [*range(6), 8, 10, 6, 7, 9, 11, 12]
HEXAHEDRON = [*range(9), 11, 13, 9, 16, 18, 19, 17, 10, 12, 14, 15]
# The nodes in VTK's order, where that is not gmsh's.
COLUMNS = {
    "tetra10": [*range(8), 9, 8],
    "hexahedron20": HEXAHEDRON,
    "hexahedron27": [*HEXAHEDRON, 22, 23, 21, 24, 20, 25, 26],
    "wedge15": WEDGE,
    "wedge18": [*WEDGE, 15, 17, 16],
    "pyramid13": PYRAMID,
    "pyramid14": [*PYRAMID, 13],
}


class ParametricError(Exception):
    """The nodes have parameters too."""


def reader(section: bytes, is_binary: bool) -> Take:
    """What gives the next so many numbers of a type."""
    stream, words = BytesIO(section), iter(() if is_binary else section.split())

    def take(dtype: str, count: int) -> np.ndarray:
        if not 0 <= count <= len(section):
            raise ValueError(f"a count of {count}")
        if is_binary:
            return np.frombuffer(stream.read(int(count) * np.dtype(dtype).itemsize), dtype, count)
        return np.array(list(islice(words, count)), dtype).reshape(count)

    return take


def nodes(section: bytes, header: re.Match[bytes]) -> tuple[np.ndarray, np.ndarray]:
    """Their numbers (n,) and their coordinates (n, 3)."""
    is_binary, size = header[2] == b"1", f"u{int(header[3])}"
    if header[1] != b"4.1":
        count, _, rest = section.partition(b"\n")
        if is_binary:
            rows = np.frombuffer(rest, "i4,3f8", int(count))
            return rows["f0"].astype(int), rows["f1"]
        table = np.array(rest.split(), float).reshape(int(count), 4)
        return table[:, 0].astype(int), table[:, 1:]
    take, numbers, points = reader(section, is_binary), [], []
    for _ in range(take(size, 4)[0]):
        if take("i4", 3)[2]:
            raise ParametricError
        numbers.append(take(size, int(take(size, 1)[0])))
        points.append(take("f8", 3 * len(numbers[-1])))
    return np.concatenate(numbers).astype(int), np.concatenate(points).reshape(-1, 3)


def elements(
    section: bytes, header: re.Match[bytes], node_numbers: np.ndarray
) -> tuple[list[Block], list[np.ndarray]]:
    """A block for each type, and for each the number, the physical group and the entity of its elements."""
    rows = defaultdict(list)
    is_binary = header[2] == b"1"
    if header[1] == b"4.1":
        size = f"u{int(header[3])}"
        take = reader(section, is_binary)
        for _ in range(take(size, 4)[0]):
            _, entity, kind = take("i4", 3).tolist()
            count, width = int(take(size, 1)[0]), 1 + _width(kind)
            table = take(size, count * width).reshape(count, width).astype(int)
            rows[kind].append(np.insert(table, [1, 1], [0, entity], axis=1))
    else:
        count_line, _, body = section.partition(b"\n")
        left = int(count_line)
        if is_binary:
            take = reader(body, is_binary)
            while left > 0:
                kind, count, tags = take("i4", 3).tolist()
                width = 1 + tags + _width(kind)
                rows[kind].append(_with_two_tags(take("i4", count * width).reshape(count, width), tags))
                left -= count
        else:
            alike = defaultdict(list)
            for words in map(bytes.split, body.splitlines()):
                alike[int(words[1]), int(words[2])].append([words[0], *words[3:]])
                left -= 1
            for (kind, tags), own in alike.items():
                table = np.array(own, int).reshape(len(own), 1 + tags + _width(kind))
                rows[kind].append(_with_two_tags(table, tags))
        if left:
            raise ValueError("the number of elements is not the one declared")
    tables = {gmsh_to_meshio_type[kind]: np.concatenate(own) for kind, own in rows.items()}
    blocks = [_block(name, table[:, 3:], node_numbers) for name, table in tables.items()]
    return blocks, [table[:, :3] for table in tables.values()]


def _width(kind: int) -> int:
    """The nodes of an element of a type."""
    name = gmsh_to_meshio_type[kind]
    if name in TYPES or name in SOLIDS:
        return len(TYPES[name].columns) if name in TYPES else SOLIDS[name].nodes
    raise InputError(
        f"Its elements of type {name!r} are of a degree above 2. In gmsh, use an element order of 1 or 2."
    )


def _with_two_tags(table: np.ndarray, tags: int) -> np.ndarray:
    return np.c_[
        table[:, : 1 + min(tags, 2)], np.zeros((len(table), max(2 - tags, 0)), int), table[:, 1 + tags :]
    ]


def _block(name: str, given: np.ndarray, node_numbers: np.ndarray) -> Block:
    order = np.argsort(node_numbers, kind="stable")
    places = order[np.searchsorted(node_numbers, given, sorter=order).clip(max=len(order) - 1)]
    if len(unknown := given[node_numbers[places] != given]):
        raise InputError(f"An element refers to a node that the mesh does not have, number {unknown[0]}.")
    return Block(
        name, TYPES[name].cell.dim if name in TYPES else 3, places[:, COLUMNS.get(name, slice(None))]
    )
