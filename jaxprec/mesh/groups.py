"""Groups of elements: what a reader hands over, and the boundaries and regions that they become."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from jaxprec.errors import InputError
from jaxprec.mesh.names import WHOLE_BOUNDARY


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
        dim: the dimension of its elements. None for a set of nodes, and -1 for what ends as a node set.
        members: places among all the elements of that dimension, block after block, or node indices.
    """

    name: str
    dim: int | None
    members: np.ndarray
    number: int | None = None


@dataclass(frozen=True)
class Contents:
    """What a file holds, with nothing checked or dropped yet.

    Attributes:
        points: the nodes, (n, 1 to 3).
        blocks: the elements, with their nodes in VTK's order.
        cell_data: for each name, an array for each block, or None for one that has no values.
        point_data: for each name, a row for each node.
        structural: elements of a lower dimension may be beams or shells, and need not bound the cells.
        unread_tags: the cell data that could mark groups, and was not asked for.
        warnings: about what was changed, or left out and cannot be used.
        omissions: what the model has, and the mesh would lack. The user must allow that.
        ties: for each place where the model joins nodes, its name, those nodes and the ones that they join.
    """

    points: np.ndarray
    blocks: list[Block]
    groups: list[Group] = field(default_factory=list)
    cell_data: Mapping[str, Sequence[np.ndarray | None]] = field(default_factory=dict)
    structural: bool = False
    unread_tags: tuple[str, ...] = ()
    warnings: list[str] = field(default_factory=list)
    point_data: Mapping[str, np.ndarray] = field(default_factory=dict)
    omissions: list[str] = field(default_factory=list)
    ties: Sequence[tuple[str, Sequence[int], Sequence[int]]] = ()


def by_dimension(blocks: Iterable[Block], values: Iterable[np.ndarray]) -> Iterator[tuple[int, np.ndarray]]:
    """From one array of `values` for each block, one for each dimension."""
    pairs = [(block.dim, np.ravel(v)) for block, v in zip(blocks, values, strict=True)]
    for dim in sorted({d for d, _ in pairs}):
        yield dim, np.concatenate([v for d, v in pairs if d == dim])


def tagged(blocks: list[Block], tags: Iterable[np.ndarray | None], least: int = 1) -> list[Group]:
    """Groups from one number for each element. Numbers below `least`, and NaN, mean no group."""
    groups = []
    given = [np.full(len(b.data), -1) if own is None else own for b, own in zip(blocks, tags, strict=True)]
    for dim, numbers in by_dimension(blocks, (np.nan_to_num(own, nan=-1) for own in given)):
        if len(numbers) != sum(len(block.data) for block in blocks if block.dim == dim):
            raise InputError("Its tags must be one number for each element, not a vector.")
        if (numbers % 1).any():
            raise InputError(f"Its tags must be whole numbers, but one is {numbers[numbers % 1 != 0][0]}.")
        groups += [
            Group(str(n), dim, np.flatnonzero(numbers == n), n)
            for n in map(int, np.unique(numbers[numbers >= least]))
        ]
    return groups


def label(groups: list[Group], dim: int, cells: int) -> dict[str, dict]:
    """A mesh's `boundaries`, `regions`, `node_sets` and `numbers`, such that no name means two things.

    gmsh counts curves and surfaces apart, so a boundary and a region often share a number. They become
    "boundary 1" and "region 1". If the region is the whole mesh, the boundary keeps the plain name or number.
    Groups of points and of edges give way to both, as "points 1" and "edges 1".
    """
    boundaries, regions = ([g for g in groups if g.dim == d] for d in (dim - 1, dim))
    points, edges = (
        [g for g in groups if g.dim not in (dim - 1, dim) and g.members.shape[1] == k] for k in (1, 2)
    )
    parts = [region for region in regions if len(np.unique(region.members)) < cells]
    rivals = {
        "boundary": (boundaries, parts),
        "region": (regions, boundaries),
        "edges": (edges, boundaries + regions),
        "points": (points, boundaries + regions + edges),
    }
    named: dict[str, dict[str, np.ndarray]] = {kind: {} for kind in rivals}
    numbers = {}
    for kind, (members, others) in rivals.items():
        names, taken = {other.name for other in others}, {other.number for other in others}
        names |= {WHOLE_BOUNDARY, *map(str, taken)} if kind in ("edges", "points") else set()
        for group in members:
            name = f"{kind} {group.name}" if group.name in names else group.name
            earlier = named[kind].get(name, group.members[:0])
            named[kind][name] = np.concatenate([earlier, group.members])
            if group.number is not None and group.number not in taken and name != str(group.number):
                numbers[group.number] = name
    node_sets = named["edges"] | named["points"]
    return {
        "boundaries": named["boundary"],
        "regions": named["region"],
        "node_sets": node_sets,
        "numbers": numbers,
    }
