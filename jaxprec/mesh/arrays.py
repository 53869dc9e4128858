"""Coordinates and indices that a user gives as arrays."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from jaxprec.errors import InputError
from jaxprec.mesh.cell_types import NAMES, TYPES
from jaxprec.mesh.convert import FLAT
from jaxprec.mesh.groups import Block, Contents, Group

# By the nodes of a cell: its dimension in space, and if it lies in a plane.
DIMS = {2: (1, 1), 3: (2, 2), 9: (2, 2)} | dict.fromkeys([4, 6, 8], (3, 2))
DIMS |= dict.fromkeys([5, 10, 13, 14, 15, 18, 20, 27], (3, 3))
PLANE = 1e-9  # the thickness, relative to the extent, up to which cells of 4 or 8 nodes are quadrilaterals

Parts = Mapping[str | int, ArrayLike] | None
Data = Mapping[str, ArrayLike] | None


def load(
    points: ArrayLike, cells: ArrayLike, boundaries: Parts, regions: Parts, cell_data: Data, point_data: Data
) -> Contents:
    """The arguments of `Mesh.from_arrays`, as if a file held them."""
    points, shape = as_coordinates(np.c_[points]), np.shape(cells)
    if len(shape) != 2 or shape[1] not in DIMS:
        raise InputError(
            f"The cells need one row each, of one of {sorted(DIMS)} nodes, not the shape {shape}."
        )
    nodes = as_indices("cells", cells, shape[1:], len(points))
    extents = np.linalg.svd(points[np.unique(nodes)] - points[nodes[0, 0]], compute_uv=False)
    dim = DIMS[shape[1]][int((extents[2:] <= (FLAT if shape[1] == 6 else PLANE) * extents[0]).all())]
    blocks = [Block(NAMES[dim, shape[1]], dim, nodes)]
    kind = blocks[0].type
    widths = (
        [entities.shape[1] for entities in TYPES[kind].cell.entities[:-1]] if kind in TYPES else [1, 2, 3, 4]
    )
    groups = []
    for name, given in (regions or {}).items():
        groups.append(Group(str(name), dim, as_indices(f"region {name!r}", given, (), shape[0])))
    for name, given in (boundaries or {}).items():
        width = np.shape(given)[1] if np.shape(given)[1:] in zip(widths) else widths[-1]
        lower = min(widths.index(width), dim - 1)
        rows = as_indices(f"boundary {name!r}", given, (width,), len(points))
        start = sum(len(block.data) for block in blocks if block.dim == lower)
        groups.append(Group(str(name), lower, start + np.arange(len(rows))))
        blocks.append(Block(NAMES[lower, width], lower, rows))
    of_cells = {name: [values] for name, values in as_data("cell", cell_data, shape[0]).items()}
    return Contents(points, blocks, groups, of_cells, point_data=as_data("point", point_data, len(points)))


def as_data(kind: str, data: Data, count: int) -> dict[str, np.ndarray]:
    arrays = {str(name): np.array(values) for name, values in (data or {}).items()}
    for name, array in arrays.items():
        if array.shape[:1] != (count,) or array.dtype.kind not in "biuf":
            raise InputError(
                f"The {kind} data {name!r} must be real numbers with a row for each of {count} {kind}s, not "
                f"{array.dtype} of shape {array.shape}."
            )
    return arrays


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
    return array.astype(np.int64, copy=False)


def as_mask(marked: ArrayLike, count: int) -> np.ndarray:
    """Of `count` cells, from a mask or from their numbers."""
    given = np.atleast_1d(marked)
    if given.dtype != bool:
        return np.isin(np.arange(count), as_indices("marked", given, (), count) if given.size else [])
    if given.shape != (count,):
        raise InputError(f"A mask of the {count} cells cannot have shape {given.shape}.")
    return given
