"""Sweeping cells along time."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from jaxprec.errors import InputError


def as_times(times: ArrayLike) -> np.ndarray:
    """Two or more finite, increasing times."""
    array = np.asarray(times)
    if array.ndim != 1 or len(array) < 2 or array.dtype.kind not in "fiu" or not np.isfinite(array).all():
        raise InputError(
            f"The times must be two or more finite numbers in a row, the initial time first, not {times!r}."
        )
    array = array.astype(float)
    backwards = np.flatnonzero(np.diff(array) <= 0)
    if len(backwards):
        k = backwards[0]
        raise InputError(
            f"The times must increase, but times[{k + 1}] = {array[k + 1]:g} follows {array[k]:g}."
        )
    return array


def parts(mesh: Any, times: np.ndarray) -> dict[str, Any]:
    """The arguments of the `SpaceTimeMesh` that a `Mesh` sweeps out over the `times`."""
    taken = {"initial", "final"} & {*mesh.boundaries, *mesh.regions, *mesh.node_sets}
    if taken:
        raise InputError(f"The mesh's part {taken.pop()!r} has the name of an end in time. Rename it.")
    count = len(mesh.points)
    steps = len(times) - 1
    sweep = _sweep_simplices if mesh.reference_cell.is_simplex else _sweep_cubes
    cells = sweep(mesh.cells, count, steps)
    sides = {name: sweep(facets, count, steps) for name, facets in mesh.boundaries.items()}
    ends = {"initial": mesh.cells, "final": mesh.cells + count * steps}
    pieces = np.arange(len(cells)).reshape(len(mesh.cells), -1)  # the new cells over each old one
    return {
        "points": np.c_[np.tile(mesh.points, (len(times), 1)), np.repeat(times, count)],
        "cells": cells,
        "boundaries": sides | ends,
        "regions": {name: pieces[members].ravel() for name, members in mesh.regions.items()},
        "numbers": mesh.numbers,
        "node_sets": {name: sweep(rows, count, steps) for name, rows in mesh.node_sets.items()},
        "unread_tags": mesh.unread_tags,
        "cell_data": {name: rows.repeat(pieces.shape[1], axis=0) for name, rows in mesh.cell_data.items()},
        "point_data": {name: np.concatenate([rows] * len(times)) for name, rows in mesh.point_data.items()},
        "allow": mesh.allow,
    }


def _sweep_simplices(simplices: np.ndarray, count: int, steps: int) -> np.ndarray:
    """The prisms over `simplices` (k, j), cut into simplices (k * steps * j, j + 1).

    Each time level has `count` vertices. A prism is cut along its vertices in the order of their numbers, so
    that neighbours agree.
    """
    bottom = np.sort(simplices, axis=1)
    top = bottom + count
    width = bottom.shape[1]
    pieces = np.stack([np.c_[bottom[:, : k + 1], top[:, k:]] for k in range(width)], axis=1)
    return (pieces[:, None] + count * np.arange(steps)[:, None, None]).reshape(-1, width + 1)


def _sweep_cubes(cubes: np.ndarray, count: int, steps: int) -> np.ndarray:
    """The prisms (k * steps, 2 j) over vertices, edges or quadrilaterals, `cubes` (k, j), left whole."""
    top = cubes + count
    if cubes.shape[1] == 2:  # a quadrilateral lists its vertices around it
        top = top[:, ::-1]
    prisms = np.c_[cubes, top]
    return (prisms[:, None] + count * np.arange(steps)[:, None]).reshape(-1, prisms.shape[1])
