"""The $NodeData and $ElementData of a gmsh file."""

import re
from collections.abc import Iterator
from contextlib import suppress
from io import BytesIO
from itertools import islice

import numpy as np

from jaxprec.mesh.formats import text


def of_nodes(content: bytes, header: re.Match[bytes], numbers: np.ndarray) -> dict[str, np.ndarray]:
    """Each view's first step, at the nodes that have these `numbers`. NaN where it has no value."""
    return _placed(list(_views(content, b"NodeData", header)), numbers)


def of_elements(
    content: bytes, header: re.Match[bytes], numbers: list[np.ndarray]
) -> dict[str, list[np.ndarray | None]]:
    """The same for each block of elements."""
    placed = _placed(list(_views(content, b"ElementData", header)), np.concatenate(numbers))
    return {
        name: [*np.split(values, np.cumsum(list(map(len, numbers)))[:-1])] for name, values in placed.items()
    }


def _views(
    content: bytes, kind: bytes, header: re.Match[bytes]
) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """The name, the numbers (k,) and the values (k, components) of each section of a view's first step."""
    steps: dict[str, int] = {}
    for section in re.finditer(rb"(?ms)^\$%b[ \r]*\n(.*?)\$End%b" % (kind, kind), content):
        with suppress(ValueError):  # a view that cannot be understood does not spoil the mesh
            name, step, numbers, values = _view(BytesIO(section[1]), header[2] == b"1")
            if steps.setdefault(name, step) == step:
                yield name, numbers, values


def _view(stream: BytesIO, is_binary: bool) -> tuple[str, int, np.ndarray, np.ndarray]:
    names, _, integers = (list(islice(stream, int(stream.readline()))) for _ in range(3))
    name, (step, width, count) = text.decode(b"".join(names[:1])).strip().strip('"'), map(int, integers[:3])
    if not 0 < width * count <= len(stream.getbuffer()):
        raise ValueError(name)
    if is_binary:
        rows = np.frombuffer(stream.read(), [("number", "i4"), ("values", "f8", (width,))], count)
        return name, step, rows["number"], rows["values"]
    table = np.array(stream.read().split(), float).reshape(count, 1 + width)
    return name, step, table[:, 0].astype(int), table[:, 1:]


def _placed(views: list[tuple[str, np.ndarray, np.ndarray]], numbers: np.ndarray) -> dict[str, np.ndarray]:
    numbers, found = numbers.astype(int), dict[str, np.ndarray]()
    order = np.argsort(numbers)
    for name, own, values in views:
        places = order[np.searchsorted(numbers, own, sorter=order).clip(max=len(order) - 1)]
        is_known = numbers[places] == own
        table = found.setdefault(name, np.full((len(numbers), values.shape[1]), np.nan))
        table[places[is_known]] = values[is_known]
    return found
