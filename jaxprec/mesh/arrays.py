"""Coordinates and indices that a user gives as arrays."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from jaxprec.errors import InputError
from jaxprec.mesh.groups import Block, Contents, Group

CELL_TYPES = {2: ("line", 1), 3: ("triangle", 2), 4: ("tetra", 3), 6: ("triangle6", 2), 10: ("tetra10", 3)}

Parts = Mapping[str | int, ArrayLike] | None


def load(points: ArrayLike, cells: ArrayLike, boundaries: Parts, regions: Parts) -> Contents:
    """The arguments of `Mesh.from_arrays`, as if a file held them."""
    points, shape = as_coordinates(np.c_[points]), np.shape(cells)
    if len(shape) != 2 or shape[1] not in CELL_TYPES:
        raise InputError(f"The cells need one row each, of 2, 3, 4, 6 or 10 nodes, not the shape {shape}.")
    if shape[1] == 4 and not np.ptp(points[:, 2:], axis=0).any():
        raise InputError("Cells of four nodes in a plane are quadrilaterals. Cut each into two triangles.")
    kind, dim = CELL_TYPES[shape[1]]
    blocks = [Block(kind, dim, as_indices("cells", cells, shape[1:], len(points)))]
    groups = []
    for name, given in (regions or {}).items():
        groups.append(Group(str(name), dim, as_indices(f"region {name!r}", given, (), shape[0])))
    for name, given in (boundaries or {}).items():
        facets = as_indices(f"boundary {name!r}", given, (dim,), len(points))
        start = sum(len(block.data) for block in blocks[1:])
        groups.append(Group(str(name), dim - 1, start + np.arange(len(facets))))
        blocks.append(Block(("vertex", "line", "triangle")[dim - 1], dim - 1, facets))
    return Contents(points, blocks, groups)


def as_coordinates(points: ArrayLike) -> np.ndarray:
    array = np.array(points, dtype=float)
    if array.ndim != 2 or not 1 <= array.shape[1] <= 3:
        raise InputError(f"A mesh's points must have shape (n, d) with d from 1 to 3, not {array.shape}.")
    if not np.isfinite(array).all():
        raise InputError(f"Point {np.argwhere(~np.isfinite(array))[0, 0]} of the mesh is not finite.")
    return array


def as_indices(what: str, indices: ArrayLike, row: tuple[int, ...], limit: int) -> np.ndarray:
    array = np.array(indices)
    if array.size == 0 or array.shape[1:] != row or array.ndim == 0 or array.dtype.kind not in "iu":
        expected = ", ".join(["k", *map(str, row)])
        raise InputError(
            f"The mesh's {what} must be integers of shape ({expected}) with k > 0, not {array.dtype} of "
            f"shape {array.shape}."
        )
    if array.min() < 0 or array.max() >= limit:
        raise InputError(
            f"The indices in the mesh's {what} run from {array.min()} to {array.max()}; they must lie "
            f"between 0 and {limit - 1}."
        )
    return array.astype(np.int64)
