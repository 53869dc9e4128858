"""Points at the same place in many cells, with the geometry there, a row for each point."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import jax
import numpy as np

from jaxprec.elements import quadrature
from jaxprec.functions import Places
from jaxprec.mesh import Mesh
from jaxprec.mesh.cell_points import CellPoints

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


@dataclass(frozen=True)
class Rule:
    """Quadrature in some cells, or on a facet or a vertex of each.

    Attributes:
        sides: which facet or vertex, or None.
        dim: of what is integrated over, or -1 for a sum over vertices.
        degree: that is integrated exactly.
    """

    cells: np.ndarray
    sides: np.ndarray | None
    dim: int
    degree: int

    def batches(self, mesh: Mesh) -> Iterator[Batch]:
        cell = mesh.reference_cell
        if self.sides is None:
            xi, weights = quadrature.on_cell(cell, self.degree)
            return batches(mesh, self.cells, xi[None], weights, np.zeros(len(self.cells), int), False)
        if self.dim >= 0:
            return batches(mesh, self.cells, *quadrature.on_facets(cell, self.degree), self.sides, True)
        vertices = batches(mesh, self.cells, cell.vertices[:, None], np.ones(1), self.sides, False)
        return (replace(batch, weights=batch.counts) for batch in vertices)


def batches(
    mesh: Mesh, cells: np.ndarray, xi: np.ndarray, weights: np.ndarray, sides: np.ndarray, on_facets: bool
) -> Iterator[Batch]:
    """The points `xi[side]`, (q, d), in each of `cells`. All are padded to one length, to compile once."""
    count = -(-len(cells) * len(weights) // POINTS_AT_ONCE)
    for rows in np.arange(count * -(-len(cells) // count)).reshape(count, -1):
        own, parts = rows.clip(max=len(cells) - 1), []
        for side in np.unique(sides[own]):
            chosen = sides[own] == side
            points = CellPoints(mesh, cells[own[chosen]], xi[side], weights, side if on_facets else None)
            count, size = points.weights.shape
            counts = (rows == own)[chosen].repeat(size)
            parts.append(
                {
                    "x": points.x.reshape(-1, mesh.dim),
                    "places": Places(cells[own[chosen]].repeat(size), np.tile(xi[side], (count, 1))),
                    "node": np.tile(np.arange(size), count),
                    "weights": points.weights.ravel() * counts,
                    "counts": 1.0 * counts,
                    "h": points.h.ravel(),
                    "normals": None if points.normal is None else points.normal.reshape(-1, mesh.dim),
                }
            )
        yield Batch(**jax.tree.map(lambda *arrays: np.concatenate(arrays), *parts))
