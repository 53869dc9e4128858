"""Sweeping cells along time."""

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
    if len(back := np.flatnonzero(np.diff(array) <= 0)):
        k = back[0]
        raise InputError(
            f"The times must increase, but times[{k + 1}] = {array[k + 1]:g} follows {array[k]:g}."
        )
    return array


def sweep(simplices: np.ndarray, points: int, steps: int) -> np.ndarray:
    """The prisms over `simplices` (k, j), cut into simplices (k * steps * j, j + 1).

    Each time level has `points` vertices. A prism is cut along its vertices in the order of their numbers, so
    that neighbours agree.
    """
    low = np.sort(simplices, axis=1)
    pieces = np.stack([np.c_[low[:, : k + 1], points + low[:, k:]] for k in range(low.shape[1])], axis=1)
    return (pieces[:, None] + points * np.arange(steps)[:, None, None]).reshape(-1, low.shape[1] + 1)


def stack(cubes: np.ndarray, points: int, steps: int) -> np.ndarray:
    """The prisms (k * steps, 2 j) over vertices, edges or quadrilaterals, `cubes` (k, j), left whole."""
    prisms = np.c_[cubes, points + (cubes[:, ::-1] if cubes.shape[1] == 2 else cubes)]
    return (prisms[:, None] + points * np.arange(steps)[:, None]).reshape(-1, prisms.shape[1])
