"""The $NodeData and $ElementData of a gmsh file."""

import re
from collections.abc import Iterator
from contextlib import suppress
from io import BytesIO
from itertools import islice

import numpy as np

from jaxprec.mesh import topology
from jaxprec.mesh.formats import text
from jaxprec.mesh.formats.msh_sections import Header, reader


def of_nodes(content: bytes, header: Header, numbers: np.ndarray) -> dict[str, np.ndarray]:
    """Each view's first step, at the nodes that have these `numbers`. NaN where it has no value."""
    return _placed(list(_views(content, b"NodeData", header)), numbers)


def of_elements(
    content: bytes, header: Header, numbers: list[np.ndarray]
) -> dict[str, list[np.ndarray | None]]:
    """Each view's first step, for each block of elements with these `numbers`. NaN where it has no value."""
    placed = _placed(list(_views(content, b"ElementData", header)), np.concatenate(numbers))
    stops = np.cumsum([len(block) for block in numbers])
    return {name: [*np.split(values, stops[:-1])] for name, values in placed.items()}


def _views(content: bytes, kind: bytes, header: Header) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """The name, the numbers (k,) and the values (k, components) of each section of a view's first step."""
    steps: dict[str, int] = {}
    for section in re.finditer(rb"(?s)\n\$%b[ \r]*\n(.*?)\$End%b" % (kind, kind), content):
        with suppress(ValueError):  # a view that cannot be understood does not spoil the mesh
            name, step, numbers, values = _view(BytesIO(section[1]), header)
            if steps.setdefault(name, step) == step:
                yield name, numbers, values


def _view(stream: BytesIO, header: Header) -> tuple[str, int, np.ndarray, np.ndarray]:
    """The name, the time step, the numbers and the values of one section."""

    def counted_lines() -> list[bytes]:
        return list(islice(stream, int(stream.readline())))

    strings = counted_lines()
    counted_lines()  # the real tags, such as the time
    integers = counted_lines()
    name = text.decode(b"".join(strings[:1])).strip().strip('"')
    step, width, count = map(int, integers[:3])
    if not 0 < width * count <= len(stream.getbuffer()):
        raise ValueError(name)
    if header.version == b"4.2":
        return name, step, *_blocks(stream.read(), header, width)
    if header.is_binary:
        rows = np.frombuffer(stream.read(), [("number", "i4"), ("values", "f8", (width,))], count)
        return name, step, rows["number"], rows["values"]
    table = np.array(stream.read().split(), float).reshape(count, 1 + width)
    return name, step, table[:, 0].astype(int), table[:, 1:]


def _blocks(body: bytes, header: Header, width: int) -> tuple[np.ndarray, np.ndarray]:
    """The numbers and the values of version 4.2, where each block has all its numbers first."""
    size = header.count_type
    take = reader(body, header.is_binary)
    numbers, values = [], []
    for _ in range(take(size, 4)[0]):
        numbers.append(take(size, int(take(size, 1)[0])))
        values.append(take("f8", width * len(numbers[-1])))
    return np.concatenate(numbers).astype(int), np.concatenate(values).reshape(-1, width)


def _placed(views: list[tuple[str, np.ndarray, np.ndarray]], numbers: np.ndarray) -> dict[str, np.ndarray]:
    """For each name among the `views`, a row of values for each of the `numbers`."""
    numbers = numbers.astype(int)
    order = np.argsort(numbers)
    tables: dict[str, np.ndarray] = {}
    for name, listed, values in views:
        places = topology.search(numbers, listed, order)
        is_known = numbers[places] == listed
        table = tables.setdefault(name, np.full((len(numbers), values.shape[1]), np.nan))
        table[places[is_known]] = values[is_known]
    return tables
