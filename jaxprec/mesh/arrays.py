"""The arguments of `Mesh.from_arrays`, read as if a file held them."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from jaxprec.errors import InputError
from jaxprec.mesh.cell_types import NAMES, TYPES
from jaxprec.mesh.checks import Data, as_coordinates, as_data, as_indices
from jaxprec.mesh.flatten import FLAT
from jaxprec.mesh.groups import Block, Contents, Group, next_members

# By the number of a cell's nodes: its dimension if the points fill space, and if they lie in a plane.
DIMS = {2: (1, 1), 3: (2, 2), 9: (2, 2)} | dict.fromkeys([4, 6, 8], (3, 2))
DIMS |= dict.fromkeys([5, 10, 13, 14, 15, 18, 20, 27], (3, 3))
PLANE = 1e-9  # the thickness, relative to the extent, up to which cells of 4 or 8 nodes are quadrilaterals

Parts = Mapping[str | int, ArrayLike] | None


def load(
    points: ArrayLike, cells: ArrayLike, boundaries: Parts, regions: Parts, cell_data: Data, point_data: Data
) -> Contents:
    """The cells become the first block, and each boundary a further block with a group of its own."""
    coordinates = as_coordinates(np.c_[points])
    shape = np.shape(cells)
    if len(shape) != 2 or shape[1] not in DIMS:
        raise InputError(
            f"The cells need one row each, of one of {sorted(DIMS)} nodes, not the shape {shape}."
        )
    nodes = as_indices("cells", cells, shape[1:], len(coordinates))
    dim = _dimension(coordinates, nodes)
    kind = NAMES[dim, nodes.shape[1]]
    blocks = [Block(kind, dim, nodes)]
    groups = []
    for name, given in (regions or {}).items():
        groups.append(Group(str(name), dim, as_indices(f"region {name!r}", given, (), len(nodes))))
    widths = _boundary_widths(kind)
    for name, given in (boundaries or {}).items():
        row_shape = np.shape(given)[1:]
        width = row_shape[0] if len(row_shape) == 1 and row_shape[0] in widths else widths[-1]
        part_dim = min(widths.index(width), dim - 1)
        rows = as_indices(f"boundary {name!r}", given, (width,), len(coordinates))
        block = Block(NAMES[part_dim, width], part_dim, rows)
        groups.append(Group(str(name), part_dim, next_members(blocks, block)))
        blocks.append(block)
    by_block = {name: [values] for name, values in as_data("cell", cell_data, len(nodes)).items()}
    by_point = as_data("point", point_data, len(coordinates))
    return Contents(coordinates, blocks, groups, cell_data=by_block, point_data=by_point)


def _dimension(points: np.ndarray, nodes: np.ndarray) -> int:
    """The dimension of cells with these `nodes` (m, k). Four, for one, are a solid or a quadrilateral."""
    count = nodes.shape[1]
    extents = np.linalg.svd(points[np.unique(nodes)] - points[nodes[0, 0]], compute_uv=False)
    thickness = FLAT if count == 6 else PLANE
    in_space, in_plane = DIMS[count]
    return in_plane if (extents[2:] <= thickness * extents[0]).all() else in_space


def _boundary_widths(kind: str) -> list[int]:
    """The numbers of vertices that the rows of a boundary may have, from a point's up to a facet's."""
    if kind not in TYPES:  # a wedge or a pyramid, which has both triangles and quadrilaterals
        return [1, 2, 3, 4]
    return [entities.shape[1] for entities in TYPES[kind].cell.entities[:-1]]
