"""The types of cell that files hold, under meshio's names."""

from typing import NamedTuple

import numpy as np

from jaxprec.elements import Lagrange, ReferenceCell, cube, simplex
from jaxprec.mesh import curved


class CellType(NamedTuple):
    """A type of cell that a mesh can be made of.

    Attributes:
        cell: its reference cell.
        columns: where a row in VTK's order has each node of `Lagrange`. Serendipity cells lack the last ones.
    """

    cell: ReferenceCell
    columns: list[int]

    @property
    def degree(self) -> int:
        return 1 if len(self.columns) == len(self.cell.vertices) else 2


TYPES = {
    "vertex": CellType(simplex(0), [0]),
    "line": CellType(simplex(1), [0, 1]),
    "line3": CellType(simplex(1), [0, 1, 2]),
    "triangle": CellType(simplex(2), [0, 1, 2]),
    "triangle6": CellType(simplex(2), [0, 1, 2, 3, 5, 4]),
    "quad": CellType(cube(2), [*range(4)]),
    "quad8": CellType(cube(2), [*range(8)]),
    "quad9": CellType(cube(2), [*range(9)]),
    "tetra": CellType(simplex(3), [0, 1, 2, 3]),
    "tetra10": CellType(simplex(3), [0, 1, 2, 3, 4, 6, 7, 5, 8, 9]),
    "hexahedron": CellType(cube(3), [*range(8)]),
    "hexahedron20": CellType(cube(3), [*range(20)]),
    "hexahedron27": CellType(cube(3), [*range(27)]),
}


class Solid(NamedTuple):
    """A type of solid, taken as a hexahedron some of whose vertices coincide.

    Attributes:
        vertices: the solid's vertex at each of the hexahedron's eight.
        edges: the ends of the edge that each further node lies on, in VTK's order. Empty if it is straight.
        nodes: the number of all its nodes.
    """

    vertices: list[int]
    edges: list[tuple[int, int]]
    nodes: int


def _solids(name: str, vertices: list[int], edges: str, *counts: int) -> dict[str, Solid]:
    """The straight solid called `name`, and a curved one for each of the `counts` of nodes."""
    pairs = [(int(edge[0]), int(edge[1])) for edge in edges.split()]
    straight = {name: Solid(vertices, [], max(vertices) + 1)}
    return straight | {f"{name}{count}": Solid(vertices, pairs, count) for count in counts}


SOLIDS = {
    **_solids("tetra", [0, 1, 2, 2, 3, 3, 3, 3], "01 12 20 03 13 23", 10),
    **_solids("pyramid", [0, 1, 2, 3, 4, 4, 4, 4], "01 12 23 30 04 14 24 34", 13, 14),
    **_solids("wedge", [0, 1, 2, 2, 3, 4, 5, 5], "01 12 20 34 45 53 03 14 25", 15, 18),
    **_solids("hexahedron", [*range(8)], "01 12 23 30 45 56 67 74 04 15 26 37", 20, 27),
}
NAMES = {(kind.cell.dim, len(kind.columns)): name for name, kind in TYPES.items()}
NAMES |= {(3, solid.nodes): name for name, solid in SOLIDS.items()}
"""Each type's name, by its dimension and its number of nodes."""


def shape_of(kind: str) -> str | None:
    """The name of a type's shape, such as "triangle" or "wedge", or None if the type is unknown."""
    if kind in TYPES:
        return TYPES[kind].cell.name
    return kind.rstrip("0123456789") if kind in SOLIDS else None


def for_writing(element: Lagrange, points: np.ndarray, nodes: np.ndarray) -> tuple[str, np.ndarray]:
    """The type of some cells, and their `nodes` in VTK's order, turned so that every volume is positive."""
    cell = element.cell
    name = NAMES[cell.dim, len(element.nodes)]
    is_mirrored = curved.orientations(cell, points[:, : cell.dim], nodes[:, : len(cell.vertices)]) < 0
    reflections = element.nodes[:, ::-1] if cell.dim > 1 else 1 - element.nodes
    reflected_order = abs(reflections[:, None] - element.nodes).sum(axis=-1).argmin(axis=1)
    positive = np.where(is_mirrored[:, None], nodes[:, reflected_order], nodes)
    return name, positive[:, np.argsort(TYPES[name].columns)]
