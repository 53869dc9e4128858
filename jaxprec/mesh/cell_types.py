"""The types of cell that files hold, under meshio's names, and quadrilaterals cut into triangles."""

from typing import NamedTuple

import numpy as np

from jaxprec.elements import ReferenceCell, cube, simplex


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
NAMES = {(kind.cell.dim, len(kind.columns)): name for name, kind in TYPES.items()}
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
