"""Points at the same place in many cells, with the geometry there, a row for each point."""

from __future__ import annotations

import math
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
    """Some of a `Rule`'s points, with what a law and an integral need there. Each array has n rows."""

    x: np.ndarray
    places: Places
    node: np.ndarray  # which of the reference points each one is
    weights: np.ndarray  # of an integral
    counts: np.ndarray  # the weights of a plain sum: 1, or 0 in the padding
    h: np.ndarray  # the size of each point's cell
    normals: np.ndarray | None


@dataclass(frozen=True)
class Rule:
    """Quadrature in some cells, or on a facet or a vertex of each.

    Attributes:
        sides: which facet or vertex of each of the `cells`, or None for the cells themselves.
        dim: the dimension of what is integrated over, or -1 for a sum over vertices.
        degree: the polynomial degree that is integrated exactly.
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
    batch_count = math.ceil(len(cells) * len(weights) / POINTS_AT_ONCE)
    length = math.ceil(len(cells) / batch_count)
    for padded in np.arange(batch_count * length).reshape(batch_count, length):
        rows = padded.clip(max=len(cells) - 1)
        parts = []
        for side in np.unique(sides[rows]):
            is_chosen = sides[rows] == side
            chosen = cells[rows[is_chosen]]
            points = CellPoints(mesh, chosen, xi[side], weights, side if on_facets else None)
            count, size = points.weights.shape
            counts = (padded == rows)[is_chosen].repeat(size)
            parts.append(
                {
                    "x": points.x.reshape(-1, mesh.dim),
                    "places": Places(chosen.repeat(size), np.tile(xi[side], (count, 1))),
                    "node": np.tile(np.arange(size), count),
                    "weights": points.weights.ravel() * counts,
                    "counts": 1.0 * counts,
                    "h": points.h.ravel(),
                    "normals": None if points.normal is None else points.normal.reshape(-1, mesh.dim),
                }
            )
        yield Batch(**jax.tree.map(lambda *arrays: np.concatenate(arrays), *parts))
