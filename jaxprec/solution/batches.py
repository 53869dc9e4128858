"""Points at the same place in many cells, with the geometry there, a row for each point."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import jax
import numpy as np

from jaxprec.functions import Places
from jaxprec.local.sampling import Sample
from jaxprec.mesh import Mesh

POINTS_AT_ONCE = 2**15


@dataclass(frozen=True)
class Batch:
    x: np.ndarray
    places: Places
    node: np.ndarray  # which of the reference points each one is
    weights: np.ndarray  # of an integral
    counts: np.ndarray  # of a sum: 1, or 0 in the padding
    h: np.ndarray
    normals: np.ndarray | None


def batches(
    mesh: Mesh, cells: np.ndarray, xi: np.ndarray, weights: np.ndarray, sides: np.ndarray, on_facets: bool
) -> Iterator[Batch]:
    """The points `xi[side]`, (q, d), in each of `cells`. All are padded to one length, to compile once."""
    count = -(-len(cells) * len(weights) // POINTS_AT_ONCE)
    for rows in np.arange(count * -(-len(cells) // count)).reshape(count, -1):
        own, parts = rows.clip(max=len(cells) - 1), []
        for side in np.unique(sides[own]):
            chosen = sides[own] == side
            sample = Sample(mesh, cells[own[chosen]], xi[side], weights, side if on_facets else None)
            counts = (rows == own)[chosen, None]
            columns = {
                "x": sample.x,
                "places": Places(sample.cells[:, None], xi[side].T[:, None]),
                "node": np.arange(len(weights))[None],
                "weights": sample.weights * counts,
                "counts": 1.0 * counts,
                "h": sample.h,
                "normals": sample.normal,
            }
            parts.append(jax.tree.map(lambda a, shape=sample.weights.shape: _rows(a, shape), columns))
        yield Batch(**jax.tree.map(lambda *arrays: np.concatenate(arrays), *parts))


def _rows(array: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """From (..., k, q), or what broadcasts to that, to (k q, ...)."""
    return np.broadcast_to(array, array.shape[:-2] + shape).reshape(*array.shape[:-2], -1).T
