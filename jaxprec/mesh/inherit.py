"""What a divided mesh takes from the coarse one: its shape, its named parts and its data.

`coarse` is always a `Mesh`, whose module imports this one.
"""

from itertools import combinations
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from jaxprec.elements import Lagrange, ReferenceCell
from jaxprec.mesh import topology
from jaxprec.mesh.cell_maps import CellMaps
from jaxprec.mesh.division import Division, Pairs


def parts(coarse: Any, division: Division) -> dict[str, Any]:
    """The arguments of the divided `Mesh`."""
    cell = division.cell
    parents = division.parents
    used, cells = np.unique(division.cells, return_inverse=True)
    points = division.points[used]
    cells = cells.reshape(-1, len(cell.vertices))
    midpoints = None
    xi = division.weights @ coarse.reference_cell.vertices
    if _is_bent(coarse, cell):
        vertex_weights = Lagrange(cell, 1).tabulate(Lagrange(cell, 2).nodes)[0]
        nodes = coarse.element.tabulate(vertex_weights @ xi)[0] @ coarse.geometry[parents]
        points[cells] = nodes[:, : len(cell.vertices)]
        points[: len(coarse.points)] = coarse.points
        midpoints = nodes[:, len(cell.vertices) :]

    def divided(entities: np.ndarray) -> np.ndarray:
        return np.searchsorted(used, _divided(coarse, division, entities))

    def interpolated(values: np.ndarray) -> np.ndarray:
        basis = Lagrange(coarse.reference_cell, 1).tabulate(xi)[0]
        fine_values = np.empty((len(points), *values.shape[1:]), np.result_type(values, float))
        fine_values[cells] = np.einsum("mvw,mw...->mv...", basis, values[coarse.cells[parents]])
        return fine_values

    return {
        "points": points,
        "cells": cells,
        "midpoints": midpoints,
        "boundaries": {name: divided(facets) for name, facets in coarse.boundaries.items()},
        "node_sets": {name: divided(rows) for name, rows in coarse.node_sets.items()},
        "regions": {name: np.flatnonzero(np.isin(parents, rows)) for name, rows in coarse.regions.items()},
        "numbers": coarse.numbers,
        "unread_tags": coarse.unread_tags,
        "cell_data": {name: rows[parents] for name, rows in coarse.cell_data.items()},
        "point_data": {name: interpolated(rows) for name, rows in coarse.point_data.items()},
        "is_polygon": coarse.is_polygon,
        "allow": coarse.allow,
    }


def counterparts(coarse_cell: ReferenceCell, fine_cell: ReferenceCell, vertices: int) -> np.ndarray:
    """The fine cell's entities of the dimension in which the coarse cell's have so many `vertices`."""
    return fine_cell.entities[topology.dimension_of_size(coarse_cell, vertices)]


def periodic_pairs(coarse: Any, division: Division) -> Pairs:
    """The pairs of divided boundaries that could be periodic, as one is a translate of the other."""
    boundaries = [_divided(coarse, division, facets) for facets in coarse.boundaries.values()]
    sides = [np.unique(facets) for facets in boundaries if len(facets)]
    pairs = []
    for one, other in combinations(sides, 2):
        order = matched(division.points, one, other)
        if order is not None and set(one) != set(other):
            pairs.append((one[order], other))
    return pairs


def matched(points: np.ndarray, one: np.ndarray, other: np.ndarray) -> np.ndarray | None:
    """The order in which the points `one` are translates of the `other`, or None if there is no such."""
    if len(one) != len(other):
        return None
    x, y = (points[side] - points[side].mean(axis=0) for side in (one, other))
    gaps, order = KDTree(x).query(y)
    return order if gaps.max() <= 1e-7 * np.ptp(points, axis=0).max() else None


def _divided(coarse: Any, division: Division, entities: np.ndarray) -> np.ndarray:
    """The vertices of the fine entities inside coarse `entities` (k, j), or none if one is off the mesh."""
    size = entities.shape[1]
    coarse_local = topology.entities_of_size(coarse.reference_cell, size)
    fine_local = counterparts(coarse.reference_cell, division.cell, size)
    none = np.zeros((0, fine_local.shape[1]), int)
    if not len(entities):
        return none
    owners, local = topology.find(coarse.cells, coarse_local, entities)[0].T
    if (owners < 0).any():
        return none
    _, children, rows = division.inherited(owners, coarse_local[local], fine_local)
    return division.cells[children[:, None], fine_local[rows]]


def _is_bent(coarse: Any, cell: ReferenceCell) -> bool:
    """Whether straight cells of the shape `cell` would miss the map of the coarse cells."""
    if coarse.degree > 1:
        return True
    if cell == coarse.reference_cell:
        return False
    return CellMaps.of(coarse.element, coarse.geometry).slack.max() > 1e-10
