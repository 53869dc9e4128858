"""The cells and the named sides of the mesh that fills a grid."""

from itertools import permutations

import numpy as np

from jaxprec.elements import ReferenceCell, cube, simplex
from jaxprec.errors import InputError
from jaxprec.mesh.grid import SIDES, Grid
from jaxprec.mesh.names import WHOLE_BOUNDARY

CUBES = {2: "quad", 3: "hex"}


def cells_and_boundaries(grid: Grid, cell: str | None) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """The vertices (m, v) of the cells and (k, j) of each side's facets. See `Mesh.from_grid` for `cell`."""
    if cell not in (None, CUBES.get(grid.dim)):
        raise InputError(
            f"{cell=} does not suit a box in {grid.dim}D. Give 'quad' in 2D or 'hex' in 3D, or leave it "
            "out for simplices."
        )
    shape = cube(grid.dim) if cell else simplex(grid.dim)
    numbers = np.arange(len(grid.points)).reshape(grid.shape)
    lowest_corners = numbers[(slice(-1),) * grid.dim]
    cells_by_box = lowest_corners[..., None, None] + _offsets_in_box(grid, shape)
    boundaries = {}
    for axis in range(grid.dim):
        for name, end in zip(SIDES[axis], (0, -1), strict=True):
            layer = cells_by_box.take(end, axis)
            facets = layer[..., shape.facets].reshape(-1, shape.facets.shape[1])
            boundaries[name] = facets[np.isin(facets, grid.boundaries[name]).all(axis=1)]
    boundaries[WHOLE_BOUNDARY] = np.concatenate(list(boundaries.values()))
    return cells_by_box.reshape(-1, len(shape.vertices)), boundaries


def _offsets_in_box(grid: Grid, shape: ReferenceCell) -> np.ndarray:
    """The vertices (k, v) of the cells in one box, counted from its lowest corner."""
    strides = [int(np.prod(grid.shape[axis + 1 :])) for axis in range(grid.dim)]
    if shape.is_simplex:  # each is a path along the box's edges to the opposite corner
        return np.array([np.cumsum((0, *order)) for order in permutations(strides)])
    return (shape.vertices.astype(int) @ strides)[None]
