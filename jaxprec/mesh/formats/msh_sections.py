"""The sections of a gmsh file that make up its mesh. No count is trusted beyond the data that follow it."""

from collections import defaultdict
from collections.abc import Callable
from io import BytesIO
from itertools import islice
from typing import NamedTuple

import numpy as np
from meshio.gmsh import gmsh_to_meshio_type

from jaxprec.errors import InputError
from jaxprec.mesh import topology
from jaxprec.mesh.cell_types import SOLIDS, TYPES
from jaxprec.mesh.groups import Block, Group

Take = Callable[[str, int], np.ndarray]
"""From a dtype and a count to the next so many numbers of a section."""

Tables = dict[int, list[np.ndarray]]
"""By gmsh's type, tables with a row for each element: its number, physical group, entity and nodes."""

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


class Header(NamedTuple):
    """A file's $MeshFormat. `data_size` is the number of bytes of a count, as it is written."""

    version: bytes
    is_binary: bool
    data_size: bytes

    @property
    def is_version_4(self) -> bool:
        """Whether nodes and elements come in blocks, one for each entity."""
        return self.version in (b"4.1", b"4.2")

    @property
    def count_type(self) -> str:
        """The dtype of counts, and of the numbers of nodes and elements, in version 4."""
        return f"u{int(self.data_size)}"


class ParametricError(Exception):
    """The nodes have parametric coordinates too, which only gmsh reads."""


def reader(section: bytes, is_binary: bool) -> Take:
    """A function that takes the numbers of a section in turn."""
    stream = BytesIO(section)
    words = iter(() if is_binary else section.split())

    def take(dtype: str, count: int) -> np.ndarray:
        if not 0 <= count <= len(section):
            raise ValueError(f"a count of {count}")
        if is_binary:
            return np.frombuffer(stream.read(int(count) * np.dtype(dtype).itemsize), dtype, count)
        return np.array(list(islice(words, count)), dtype).reshape(count)

    return take


def nodes(section: bytes, header: Header) -> tuple[np.ndarray, np.ndarray]:
    """The nodes' numbers (n,) and their coordinates (n, 3)."""
    size = header.count_type
    if not header.is_version_4:
        count, _, rest = section.partition(b"\n")
        if header.is_binary:
            rows = np.frombuffer(rest, "i4,3f8", int(count))
            return rows["f0"].astype(int), rows["f1"]
        table = np.array(rest.split(), float).reshape(int(count), 4)
        return table[:, 0].astype(int), table[:, 1:]
    take = reader(section, header.is_binary)
    numbers, points = [], []
    for _ in range(take(size, 4)[0]):
        is_parametric = take("i4", 3)[2]
        if is_parametric:
            raise ParametricError
        numbers.append(take(size, int(take(size, 1)[0])))
        points.append(take("f8", 3 * len(numbers[-1])))
    return np.concatenate(numbers).astype(int), np.concatenate(points).reshape(-1, 3)


def elements(
    section: bytes, header: Header, node_numbers: np.ndarray
) -> tuple[list[Block], list[np.ndarray]]:
    """A block for each type, and for each the number, the physical group and the entity of its elements."""
    read = _elements_of_version_4 if header.is_version_4 else _elements_of_version_2
    tables = {
        gmsh_to_meshio_type[kind]: np.concatenate(parts) for kind, parts in read(section, header).items()
    }
    blocks = [_block(name, table[:, 3:], node_numbers) for name, table in tables.items()]
    return blocks, [table[:, :3] for table in tables.values()]


def entity_groups(
    section: bytes, header: Header, entity_of: dict[int, np.ndarray], is_partitioned: bool, ghosts: bytes
) -> list[Group]:
    """The physical groups in the $Entities or the $PartitionedEntities of version 4.

    `entity_of` holds, for each dimension, the entity of each element. `ghosts` is the $GhostElements.
    """
    read = reader(section, header.is_binary)
    size = header.count_type

    def take(dtype: str, count: int) -> list[int]:
        return read(dtype, count).tolist()

    def take_list() -> list[int]:
        """Integers that follow their count."""
        return take("i4", take(size, 1)[0])

    partitions = 0
    if is_partitioned:
        partitions, ghost_entities = take(size, 2)
        take("i4", 2 * ghost_entities)
    entities = defaultdict(list)  # by the dimension and the number of a group
    partition_of = {}
    for dim, count in enumerate(take(size, 4)):
        for _ in range(count):
            if is_partitioned:
                entity, parent_dim = take("i4", 3)[:2]
                owners = take_list()
                if len(owners) == 1 and dim == max(entity_of):
                    partition_of[entity] = owners[0]
            else:
                entity = take("i4", 1)[0]
                parent_dim = dim
            take("f8", 6 if dim else 3)  # its bounding box
            for number in take_list():
                if parent_dim == dim and dim in entity_of:  # an interface of partitions can inherit groups
                    entities[dim, abs(number)].append(entity)  # the sign is an orientation
            if dim:
                take_list()  # the entities that bound it
            if dim and header.version == b"4.2":
                take("i4", 2 * take(size, 1)[0])  # the dimensions and numbers of those embedded in it
    present = {partition_of.get(entity) for entity in np.unique(entity_of[max(entity_of)])} - {None}
    if partitions > 1 and (len(present) == 1 or len(_ghost_hosts(ghosts, header)) == 1):
        raise InputError(
            f"It holds one of {partitions} partitions. Save the mesh in one file, with "
            "Mesh.PartitionSplitMeshFiles = 0."
        )
    return [
        Group(str(number), dim, np.flatnonzero(np.isin(entity_of[dim], members)), number)
        for (dim, number), members in entities.items()
    ]


def _ghost_hosts(section: bytes, header: Header) -> set[int]:
    """The partitions that have ghost elements. A file of one partition lists only its own."""
    if not section:
        return set()
    size = header.count_type
    take = reader(section, header.is_binary)
    hosts = set()
    if header.version == b"4.2":
        for _ in range(take(size, 2)[0]):
            _, host = take("i4", 2).tolist()
            hosts.add(host)
            take(size, int(take(size, 1)[0]))  # the elements
    else:
        for _ in range(take(size, 1)[0]):
            take(size, 1)  # the element
            take("i4", 1)  # its owner
            hosts.update(take("i4", int(take(size, 1)[0])).tolist())
    return hosts


def _elements_of_version_4(section: bytes, header: Header) -> Tables:
    """The elements of version 4, where physical groups belong to entities. Each element gets group 0."""
    size = header.count_type
    take = reader(section, header.is_binary)
    tables: Tables = defaultdict(list)
    for _ in range(take(size, 4)[0]):
        _, entity, kind = take("i4", 3).tolist()
        count = int(take(size, 1)[0])
        width = 1 + _node_count(kind)
        table = take(size, count * width).reshape(count, width).astype(int)
        tables[kind].append(np.insert(table, [1, 1], [0, entity], axis=1))
    return tables


def _elements_of_version_2(section: bytes, header: Header) -> Tables:
    count_line, _, body = section.partition(b"\n")
    remaining = int(count_line)
    tables: Tables = defaultdict(list)
    if header.is_binary:
        take = reader(body, is_binary=True)
        while remaining > 0:
            kind, count, tag_count = take("i4", 3).tolist()
            width = 1 + tag_count + _node_count(kind)
            tables[kind].append(_with_two_tags(take("i4", count * width).reshape(count, width), tag_count))
            remaining -= count
    else:
        lines = defaultdict(list)  # by the type and the number of tags
        for words in map(bytes.split, body.splitlines()):
            lines[int(words[1]), int(words[2])].append([words[0], *words[3:]])
            remaining -= 1
        for (kind, tag_count), rows in lines.items():
            table = np.array(rows, int).reshape(len(rows), 1 + tag_count + _node_count(kind))
            tables[kind].append(_with_two_tags(table, tag_count))
    if remaining:
        raise ValueError("the number of elements is not the one declared")
    return tables


def _node_count(kind: int) -> int:
    """The number of nodes of an element of gmsh's type `kind`."""
    name = gmsh_to_meshio_type[kind]
    if name in TYPES:
        return len(TYPES[name].columns)
    if name in SOLIDS:
        return SOLIDS[name].nodes
    raise InputError(
        f"Its elements of type {name!r} are of a degree above 2. In gmsh, use an element order of 1 or 2."
    )


def _with_two_tags(table: np.ndarray, tag_count: int) -> np.ndarray:
    """Rows of a number, `tag_count` tags and nodes, with the tags cut or padded with zeros to two."""
    number_and_tags = table[:, : 1 + min(tag_count, 2)]
    padding = np.zeros((len(table), max(2 - tag_count, 0)), int)
    return np.c_[number_and_tags, padding, table[:, 1 + tag_count :]]


def _block(name: str, listed: np.ndarray, node_numbers: np.ndarray) -> Block:
    """The block of elements whose nodes are `listed` by their numbers, in gmsh's order."""
    places = topology.search(node_numbers, listed, np.argsort(node_numbers, kind="stable"))
    unknown = listed[node_numbers[places] != listed]
    if len(unknown):
        raise InputError(f"An element refers to a node that the mesh does not have, number {unknown[0]}.")
    dim = TYPES[name].cell.dim if name in TYPES else 3
    return Block(name, dim, places[:, COLUMNS.get(name, slice(None))])
