"""The $NodeData and $ElementData of a gmsh file. meshio ignores the numbers that place their values."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from io import BytesIO
from itertools import islice

import numpy as np

from jaxprec.mesh.formats import text
from jaxprec.mesh.groups import Block

Take = Callable[[str, int], np.ndarray]


def reader(section: bytes, is_binary: bool) -> Take:
    """What gives the next so many numbers of a type."""
    stream, words = BytesIO(section), iter(() if is_binary else section.split())

    def take(dtype: str, count: int) -> np.ndarray:
        if is_binary:
            return np.frombuffer(stream.read(int(count) * np.dtype(dtype).itemsize), dtype, count)
        return np.array(list(islice(words, count)), dtype).reshape(count)

    return take


def of_nodes(content: bytes, header: re.Match[bytes], nodes: bytes) -> dict[str, np.ndarray]:
    """Each view's first step, at the nodes in the file's order. NaN where it has no value."""
    if not (views := list(_views(content, b"NodeData", header))):
        return {}
    is_binary, size = header[2] == b"1", f"u{int(header[3])}"
    if header[1] != b"4.1":
        count, _, rest = nodes.partition(b"\n")
        if is_binary:
            return _placed(views, np.frombuffer(rest, "i4,3f8", int(count))["f0"])
        return _placed(views, np.array(rest.split()[::4], int))
    take, numbers = reader(nodes, is_binary), []
    for _ in range(take(size, 4)[0]):
        take("i4", 3)
        numbers.append(take(size, take(size, 1)[0]))
        take("f8", 3 * len(numbers[-1]))
    return _placed(views, np.concatenate(numbers))


def of_elements(
    content: bytes, header: re.Match[bytes], elements: bytes, blocks: list[Block]
) -> dict[str, list[np.ndarray | None]]:
    """The same for each block of elements."""
    if not (views := list(_views(content, b"ElementData", header))):
        return {}
    lengths = [len(block.data) for block in blocks]
    widths = np.repeat([block.data.shape[1] for block in blocks], lengths)
    is_binary, is_new, size = header[2] == b"1", header[1] == b"4.1", f"u{int(header[3])}"
    body = elements if is_new else elements.partition(b"\n")[2]
    if is_new or is_binary:
        take, numbers = reader(body, is_binary), list[int]()
        take(size, 4 * is_new)
        while len(numbers) < len(widths):
            _, count, tags = take("i4", 3).tolist()
            count, tags = (int(take(size, 1)[0]), 0) if is_new else (count, tags)
            row = 1 + tags + int(widths[len(numbers)])
            numbers += take(size if is_new else "i4", count * row)[::row].tolist()
    else:
        numbers = [int(line.split(maxsplit=1)[0]) for line in body.splitlines()]
    placed = _placed(views, np.array(numbers))
    return {name: [*np.split(values, np.cumsum(lengths)[:-1])] for name, values in placed.items()}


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
