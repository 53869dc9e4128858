"""Space-time meshes: a mesh swept along time."""

import numpy as np
from numpy.typing import ArrayLike

from jaxprec.errors import InputError
from jaxprec.mesh.mesh import Mesh


class SpaceTimeMesh(Mesh):
    """A mesh whose last coordinate is time."""


def as_times(times: ArrayLike) -> np.ndarray:
    """Two or more finite, increasing times."""
    array = np.asarray(times)
    if array.ndim != 1 or len(array) < 2 or array.dtype.kind not in "fiu" or not np.isfinite(array).all():
        raise InputError(
            f"The times must be two or more finite numbers in a row, the initial time first, not {times!r}."
        )
    array = array.astype(float)
    if len(back := np.flatnonzero(np.diff(array) <= 0)):
        k = back[0]
        raise InputError(
            f"The times must increase, but times[{k + 1}] = {array[k + 1]:g} follows {array[k]:g}."
        )
    return array


def extrude(mesh: Mesh, times: ArrayLike) -> SpaceTimeMesh:
    levels, count = as_times(times), len(mesh.points)
    if mesh.dim == 3 or mesh.degree == 2 or isinstance(mesh, SpaceTimeMesh):
        raise InputError(
            "Only a mesh of intervals or straight triangles in space extrudes. Use March instead."
        )
    if taken := {"initial", "final"} & {*mesh.boundaries, *mesh.regions}:
        raise InputError(
            f"The mesh has a part called {taken.pop()!r}, which names an end in time. Rename it."
        )

    def sweep(simplices: np.ndarray) -> np.ndarray:
        """Cut each prism along its vertices in the order of their numbers, so that neighbours agree."""
        low = np.sort(simplices, axis=1)
        pieces = np.stack([np.c_[low[:, : k + 1], count + low[:, k:]] for k in range(low.shape[1])], axis=1)
        return pieces[:, None] + count * np.arange(len(levels) - 1)[:, None, None]

    cells = sweep(mesh.cells)
    numbers = np.arange(cells[..., 0].size).reshape(len(cells), -1)
    sides = {name: sweep(facets).reshape(-1, mesh.dim + 1) for name, facets in mesh.boundaries.items()}
    return SpaceTimeMesh(
        np.c_[np.tile(mesh.points, (len(levels), 1)), np.repeat(levels, count)],
        cells.reshape(-1, mesh.dim + 2),
        sides | {"initial": mesh.cells, "final": mesh.cells + count * (len(levels) - 1)},
        {name: numbers[members].ravel() for name, members in mesh.regions.items()},
        numbers=mesh.numbers,
    )
