"""Groups of elements: what a reader hands over, and the boundaries and regions that they become."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from jaxprec.errors import InputError
from jaxprec.mesh.names import WHOLE_BOUNDARY

NODE_SET = -1  # in place of a dimension, for a group that will be one of a mesh's `node_sets`


class Block(NamedTuple):
    """Elements of one type, under meshio's name for the type. `data` holds their nodes, (k, nodes)."""

    type: str
    dim: int
    data: np.ndarray


@dataclass(frozen=True)
class Group:
    """Elements of one dimension, or nodes, under a name or a number or both.

    Attributes:
        name: its name, or its number as text.
        dim: the dimension of its elements, None for a file's set of nodes, or `NODE_SET`.
        members: places among all the elements of that dimension, block after block, or node indices.
            `convert` turns them into cells for a region, and otherwise into rows of vertices.
        number: its number, if it has one.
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
        groups: the groups of elements and the sets of nodes.
        cell_data: for each name, an array for each block, or None for one that has no values.
        structural: elements of a lower dimension may be beams or shells, and need not bound the cells.
        unread_tags: the cell data that could mark groups, and was not asked for.
        warnings: about what was changed, or left out and cannot be used.
        point_data: for each name, a row for each node.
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


def next_members(blocks: Iterable[Block], new: Block) -> np.ndarray:
    """The members of the group that holds all of a `new` block, once that is put after the `blocks`."""
    start = sum(len(block.data) for block in blocks if block.dim == new.dim)
    return start + np.arange(len(new.data))


def by_dimension(blocks: Iterable[Block], values: Iterable[np.ndarray]) -> Iterator[tuple[int, np.ndarray]]:
    """From one array of `values` for each block, one for each dimension."""
    arrays: dict[int, list[np.ndarray]] = {}
    for block, array in zip(blocks, values, strict=True):
        arrays.setdefault(block.dim, []).append(np.ravel(array))
    for dim in sorted(arrays):
        yield dim, np.concatenate(arrays[dim])


def tagged(blocks: list[Block], tags: Iterable[np.ndarray | None], least: int = 1) -> list[Group]:
    """Groups from one number for each element. Numbers below `least`, and NaN, mean no group."""
    groups = []
    filled = [
        np.full(len(block.data), -1) if values is None else np.nan_to_num(values, nan=-1)
        for block, values in zip(blocks, tags, strict=True)
    ]
    for dim, numbers in by_dimension(blocks, filled):
        if len(numbers) != sum(len(block.data) for block in blocks if block.dim == dim):
            raise InputError("Its tags must be one number for each element, not a vector.")
        if (numbers % 1).any():
            raise InputError(f"Its tags must be whole numbers, but one is {numbers[numbers % 1 != 0][0]}.")
        for number in map(int, np.unique(numbers[numbers >= least])):
            groups.append(Group(str(number), dim, np.flatnonzero(numbers == number), number))
    return groups


def label(groups: list[Group], dim: int, cell_count: int) -> dict[str, dict]:
    """A mesh's `boundaries`, `regions`, `node_sets` and `numbers`, such that no name means two things.

    gmsh counts curves and surfaces apart, so a boundary and a region often share a number. They become
    "boundary 1" and "region 1". If the region is the whole mesh, the boundary keeps the plain name or number.
    Groups of points and of edges give way to both, as "points 1" and "edges 1".
    """
    boundaries = [g for g in groups if g.dim == dim - 1]
    regions = [g for g in groups if g.dim == dim]
    lower = [g for g in groups if g.dim not in (dim - 1, dim)]
    points = [g for g in lower if g.members.shape[1] == 1]
    edges = [g for g in lower if g.members.shape[1] == 2]
    partial_regions = [g for g in regions if len(np.unique(g.members)) < cell_count]
    # For each kind, its groups, and the groups to whose names and numbers they give way.
    kinds = {
        "boundary": (boundaries, partial_regions),
        "region": (regions, boundaries),
        "edges": (edges, boundaries + regions),
        "points": (points, boundaries + regions + edges),
    }
    named: dict[str, dict[str, np.ndarray]] = {kind: {} for kind in kinds}
    numbers = {}
    for kind, (of_kind, others) in kinds.items():
        taken_names = {other.name for other in others}
        taken_numbers = {other.number for other in others}
        if kind in ("edges", "points"):
            taken_names |= {WHOLE_BOUNDARY, *map(str, taken_numbers)}
        for group in of_kind:
            name = f"{kind} {group.name}" if group.name in taken_names else group.name
            earlier = named[kind].get(name, group.members[:0])
            named[kind][name] = np.concatenate([earlier, group.members])
            if group.number is not None and group.number not in taken_numbers and name != str(group.number):
                numbers[group.number] = name
    node_sets = named["edges"] | named["points"]
    return {
        "boundaries": named["boundary"],
        "regions": named["region"],
        "node_sets": node_sets,
        "numbers": numbers,
    }
