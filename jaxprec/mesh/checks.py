"""Checking the arguments that a user gives for a mesh, and converting them to the types that it holds."""

from collections.abc import Collection, Mapping

import numpy as np
from numpy.typing import ArrayLike

from jaxprec.elements import Lagrange, ReferenceCell, quadrature
from jaxprec.errors import InputError
from jaxprec.mesh import curved, topology
from jaxprec.mesh.names import listing

Data = Mapping[str, ArrayLike] | None
Allowed = str | Collection[str]

FAULTS = "cracks", "overlaps", "omissions"  # the kinds that are refused unless `allow` names them


def as_allowed(given: Allowed) -> tuple[str, ...]:
    """The kinds of fault that `allow` names, from one word or a list."""
    kinds = tuple(given) if isinstance(given, Collection) and not isinstance(given, str) else (given,)
    if not all(kind in FAULTS for kind in kinds):
        raise InputError(f"allow takes {listing(FAULTS)}, or a list of them, not {given!r}.")
    return kinds


def as_coordinates(points: ArrayLike) -> np.ndarray:
    """Finite points (n, d), in one to three dimensions."""
    array = np.array(points, dtype=float)
    if array.ndim != 2 or not 1 <= array.shape[1] <= 3:
        raise InputError(f"A mesh's points must have shape (n, d) with d from 1 to 3, not {array.shape}.")
    if not np.isfinite(array).all():
        raise InputError(f"Point {np.argwhere(~np.isfinite(array))[0, 0]} of the mesh is not finite.")
    return array


def as_indices(what: str, indices: ArrayLike, row_shape: tuple[int, ...], limit: int) -> np.ndarray:
    """One or more rows of integers from 0 to below `limit`. An error calls them `what`."""
    array = np.array(indices)
    if array.size == 0 or array.shape[1:] != row_shape or array.ndim == 0 or array.dtype.kind not in "iu":
        expected = ", ".join(["k", *map(str, row_shape)])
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


def as_midpoints(midpoints: ArrayLike, count: int, cell: ReferenceCell) -> np.ndarray:
    """The nodes beyond the vertices of `count` curved cells, (count, k, d)."""
    array = np.array(midpoints, dtype=float)
    shape = count, len(Lagrange(cell, 2).nodes) - len(cell.vertices), cell.dim
    if array.shape != shape or not np.isfinite(array).all():
        raise InputError(f"A mesh's midpoints must be finite and of shape {shape}, not {array.shape}.")
    return array


def as_node_set(name: str, rows: ArrayLike, count: int) -> np.ndarray:
    """Distinct, sorted vertices (k, 1) or edges (k, 2) of a mesh of `count` points. There may be none."""
    array = np.c_[rows]
    if not array.size:
        return np.zeros((0, 1), int)
    width = min(array.shape[1], 2)
    vertices = as_indices(f"node set {name!r}", array, (width,), count)
    return np.unique(np.sort(vertices), axis=0)


def as_data(kind: str, data: Data, count: int) -> dict[str, np.ndarray]:
    """Real arrays by name, each with `count` rows. `kind` is "cell" or "point"."""
    arrays = {str(name): np.array(values) for name, values in (data or {}).items()}
    for name, array in arrays.items():
        if array.shape[:1] != (count,) or array.dtype.kind not in "biuf":
            raise InputError(
                f"The {kind} data {name!r} must be real numbers with a row for each of {count} {kind}s, not "
                f"{array.dtype} of shape {array.shape}."
            )
    return arrays


def as_mask(marked: ArrayLike, count: int) -> np.ndarray:
    """A mask of `count` cells, from a mask or from the cells' numbers."""
    given = np.atleast_1d(marked)
    if given.dtype != bool:
        return np.isin(np.arange(count), as_indices("marked", given, (), count) if given.size else [])
    if given.shape != (count,):
        raise InputError(f"A mask of the {count} cells cannot have shape {given.shape}.")
    return given


def check_cells(cell: ReferenceCell, points: np.ndarray, cells: np.ndarray) -> None:
    """Refuse a point that is in no cell, and a cell that is twisted or has no volume."""
    unused = np.flatnonzero(np.bincount(cells.ravel(), minlength=len(points)) == 0)
    if len(unused):
        raise InputError(f"Point {unused[0]} of the mesh belongs to no cell ({len(unused)} such points).")
    if not cell.is_simplex:
        is_twisted = curved.are_folded(cell, points, cells, quadrature.on_cell(cell, 3)[0])
        is_collapsed = topology.by_chunks(topology.has_repeats, cells)
        bad = np.flatnonzero(is_twisted | is_collapsed)
        if len(bad):
            raise InputError(
                f"Cell {bad[0]} is twisted, collapsed or far from convex: its corners are "
                f"{points[cells[bad[0]]].tolist()}. A {cell.name} lists them in VTK's order, around each "
                "face."
            )
    flat = np.flatnonzero(curved.are_flat(cell, points, cells))
    if len(flat):
        raise InputError(f"Cell {flat[0]} has zero size: its corners are {points[cells[flat[0]]].tolist()}.")
