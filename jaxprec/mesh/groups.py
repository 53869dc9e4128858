"""Groups of elements: what a reader hands over, and the boundaries and regions that they become."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple
from unicodedata import normalize

import numpy as np

from jaxprec.errors import InputError


class Block(NamedTuple):
    """Elements of one type, under meshio's name for it, and their nodes (k, nodes). meshio's own will do."""

    type: str
    dim: int
    data: np.ndarray


@dataclass(frozen=True)
class Group:
    """Elements of one dimension, or nodes, under a name or a number or both.

    Attributes:
        name: its name, or its number as text.
        dim: the dimension of its elements. None for a set of nodes, which stands for the boundary they span.
        members: places among all the elements of that dimension, block after block, or node indices.
    """

    name: str
    dim: int | None
    members: np.ndarray
    number: int | None = None


@dataclass(frozen=True)
class Contents:
    """What a file holds, with nothing checked or dropped yet. The blocks' nodes are in VTK's order."""

    points: np.ndarray
    blocks: list[Block]
    groups: list[Group] = field(default_factory=list)


def by_dimension(blocks: Iterable[Block], values: Iterable[np.ndarray]) -> Iterator[tuple[int, np.ndarray]]:
    """From one array of `values` for each block, one for each dimension."""
    pairs = [(block.dim, np.ravel(v)) for block, v in zip(blocks, values, strict=True)]
    for dim in sorted({d for d, _ in pairs}):
        yield dim, np.concatenate([v for d, v in pairs if d == dim])


def tagged(blocks: Iterable[Block], tags: Iterable[np.ndarray], least: int = 1) -> list[Group]:
    """Groups from one number for each element. Numbers below `least` mean no group."""
    groups = []
    for dim, numbers in by_dimension(blocks, tags):
        if (numbers % 1).any():
            raise InputError(f"Its tags must be whole numbers, but one is {numbers[numbers % 1 != 0][0]}.")
        groups += [
            Group(str(n), dim, np.flatnonzero(numbers == n), n)
            for n in map(int, np.unique(numbers[numbers >= least]))
        ]
    return groups


def label(boundaries: list[Group], regions: list[Group], cells: int) -> dict[str, Mapping]:
    """A mesh's `boundaries`, `regions` and `numbers`, such that no name or number means two things.

    gmsh counts curves and surfaces apart, so a boundary and a region often share a number. They become
    "boundary 1" and "region 1". If the region is the whole mesh, the boundary keeps the plain name or number.
    """
    parts = [region for region in regions if len(np.unique(region.members)) < cells]
    rivals = (("boundary", boundaries, parts), ("region", regions, boundaries))
    named: dict[str, dict[str, np.ndarray]] = {"boundary": {}, "region": {}}
    numbers = {}
    for kind, groups, others in rivals:
        names, taken = {other.name for other in others}, {other.number for other in others}
        for group in groups:
            name = f"{kind} {group.name}" if group.name in names else group.name
            name = normalize("NFC", name)  # accents as a keyboard types them
            earlier = named[kind].get(name, group.members[:0])
            named[kind][name] = np.concatenate([earlier, group.members])
            if group.number is not None and group.number not in taken and name != str(group.number):
                numbers[group.number] = name
    return {"boundaries": named["boundary"], "regions": named["region"], "numbers": numbers}
