"""The types of cell that files hold, under meshio's names, and quadrilaterals cut into triangles."""

from typing import NamedTuple

import numpy as np

from jaxprec.elements import Lagrange, ReferenceCell, cube, simplex
from jaxprec.mesh import topology


class CellType(NamedTuple):
    """`columns` picks the nodes of `Lagrange` from a row in VTK's order. Serendipity cells lack the last."""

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
    """A solid as a hexahedron whose `vertices` may repeat. Its next nodes lie on the `edges`."""

    vertices: list[int]
    edges: list[tuple[int, int]]
    nodes: int


def _solids(name: str, vertices: list[int], edges: str, *counts: int) -> dict[str, Solid]:
    pairs = [(int(i), int(j)) for i, j in map(tuple, edges.split())]
    return {name: Solid(vertices, [], max(vertices) + 1)} | {
        f"{name}{k}": Solid(vertices, pairs, k) for k in counts
    }


SOLIDS = {
    **_solids("tetra", [0, 1, 2, 2, 3, 3, 3, 3], "01 12 20 03 13 23", 10),
    **_solids("pyramid", [0, 1, 2, 3, 4, 4, 4, 4], "01 12 23 30 04 14 24 34", 13, 14),
    **_solids("wedge", [0, 1, 2, 2, 3, 4, 5, 5], "01 12 20 34 45 53 03 14 25", 15, 18),
    **_solids("hexahedron", [*range(8)], "01 12 23 30 45 56 67 74 04 15 26 37", 20, 27),
}
NAMES = {(kind.cell.dim, len(kind.columns)): name for name, kind in TYPES.items()}
NAMES |= {(3, solid.nodes): name for name, solid in SOLIDS.items()}
"""By the dimension and the number of nodes."""

# The nodes of two triangles among a quadrilateral's nine: with each edge collapsed, and across each diagonal.
HALVES = np.array(
    [
        [[1, 2, 3, 5, 7, 6]] * 2,
        [[2, 3, 0, 6, 4, 7]] * 2,
        [[3, 0, 1, 7, 5, 4]] * 2,
        [[0, 1, 2, 4, 6, 5]] * 2,
        [[0, 1, 2, 4, 8, 5], [0, 2, 3, 8, 7, 6]],
        [[0, 1, 3, 4, 7, 8], [1, 2, 3, 5, 8, 6]],
    ]
)


def shape_of(kind: str) -> str | None:
    """The name of a known type's straight shape."""
    if kind in TYPES:
        return TYPES[kind].cell.name
    return kind.rstrip("0123456789") if kind in SOLIDS else None


def for_writing(element: Lagrange, points: np.ndarray, nodes: np.ndarray) -> tuple[str, np.ndarray]:
    """The type of some cells, and their `nodes` in VTK's order, turned so that every volume is positive."""
    cell, name = element.cell, NAMES[element.cell.dim, len(element.nodes)]
    is_mirrored = topology.orientations(cell, points[nodes[:, : len(cell.vertices)], : cell.dim]) < 0
    mirrored = element.nodes[:, ::-1] if cell.dim > 1 else 1 - element.nodes
    turned = abs(mirrored[:, None] - element.nodes).sum(axis=-1).argmin(axis=1)
    return name, np.where(is_mirrored[:, None], nodes[:, turned], nodes)[:, np.argsort(TYPES[name].columns)]


def collapsed(corners: np.ndarray) -> np.ndarray:
    """Whether each side of the polygons with the vertices `corners` (m, v) starts where it ends."""
    return corners == np.roll(corners, -1, axis=1)


def halved(points: np.ndarray, corners: np.ndarray, midpoints: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The `corners` and `midpoints` of two triangles for each plane cell. A triangle is listed twice.

    A quadrilateral is cut along the diagonal from which the other two corners stand further.
    """
    if corners.shape[1] == 3:
        return corners.repeat(2, axis=0), midpoints.repeat(2, axis=0)
    x = points[corners] @ [1, 1j]
    ahead, behind = np.roll(x, -1, axis=1) - x, np.roll(x, 1, axis=1) - x
    heights = (ahead.conj() * behind).imag / abs(ahead - behind).clip(1e-300)
    heights *= np.sign(heights.sum(axis=1, keepdims=True))
    is_first = heights[:, 1::2].min(axis=1) >= heights[:, ::2].min(axis=1)
    halves = HALVES[np.c_[collapsed(corners), is_first, ~is_first].argmax(axis=1)].reshape(-1, 6)
    rows = np.arange(len(corners)).repeat(2)[:, None]
    return corners[rows, halves[:, :3]], midpoints[rows, halves[:, 3 : 6 if midpoints.size else 3] - 4]
