"""What a divided mesh takes from the coarse one: its shape, its named parts and its data."""

from collections.abc import Mapping
from itertools import combinations
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from jaxprec.elements import Lagrange, ReferenceCell
from jaxprec.mesh import curved, topology
from jaxprec.mesh.division import Division, Pairs


def parts(coarse: Any, division: Division) -> dict[str, Any]:
    """The arguments of the divided `Mesh`."""
    cell, parents = division.cell, division.parents
    used, cells = np.unique(division.cells, return_inverse=True)
    points = division.points[used]
    cells = cells.reshape(-1, len(cell.vertices))
    midpoints = None
    xi = division.weights @ coarse.reference_cell.vertices
    if _is_bent(coarse, cell):
        shares = Lagrange(cell, 1).tabulate(Lagrange(cell, 2).nodes)[0]
        nodes = coarse.element.tabulate(shares @ xi)[0] @ coarse.geometry[parents]
        points[cells] = nodes[:, : len(cell.vertices)]
        points[: len(coarse.points)] = coarse.points
        midpoints = nodes[:, len(cell.vertices) :]

    def inside(given: np.ndarray) -> np.ndarray:
        return np.searchsorted(used, vertices(coarse, division, given))

    def interpolated(values: np.ndarray) -> np.ndarray:
        shares = Lagrange(coarse.reference_cell, 1).tabulate(xi)[0]
        found = np.empty((len(points), *values.shape[1:]), np.result_type(values, float))
        found[cells] = np.einsum("mvw,mw...->mv...", shares, values[coarse.cells[parents]])
        return found

    return {
        "points": points,
        "cells": cells,
        "midpoints": midpoints,
        "boundaries": {name: inside(facets) for name, facets in coarse.boundaries.items()},
        "node_sets": {name: inside(rows) for name, rows in coarse.node_sets.items()},
        "regions": {name: np.flatnonzero(np.isin(parents, own)) for name, own in coarse.regions.items()},
        "numbers": coarse.numbers,
        "unread_tags": coarse.unread_tags,
        "cell_data": {name: rows[parents] for name, rows in coarse.cell_data.items()},
        "point_data": {name: interpolated(rows) for name, rows in coarse.point_data.items()},
        "is_polygon": coarse.is_polygon,
        "allow": coarse.allow,
    }


def vertices(coarse: Any, division: Division, given: np.ndarray) -> np.ndarray:
    """Those of the entities inside some `given` coarse ones. A group that is not on the mesh stays so."""
    table = next(rows for rows in coarse.reference_cell.entities if rows.shape[1] == given.shape[1])
    entities = counterparts(coarse.reference_cell, division.cell, given.shape[1])
    owners, local = topology.find(coarse.cells, table, given)[0].T if len(given) else np.zeros((2, 0), int)
    _, children, rows = division.inherited(owners, table[local], entities)
    return division.cells[children[:, None], entities[rows]][: None if (owners >= 0).all() else 0]


def counterparts(coarse: ReferenceCell, fine: ReferenceCell, vertices: int) -> np.ndarray:
    """The `fine` cell's entities that have the dimension of the `coarse` one's with so many `vertices`."""
    dim = next(k for k, rows in enumerate(coarse.entities) if rows.shape[1] == vertices)
    return fine.entities[dim]


def translates(points: np.ndarray, boundaries: Mapping[str, np.ndarray]) -> Pairs:
    """The boundaries that could be periodic, as one is a translate of another."""
    sides = [np.unique(facets) for facets in boundaries.values() if len(facets)]
    matches = ((one, other, matched(points, one, other)) for one, other in combinations(sides, 2))
    return [
        (one[order], other) for one, other, order in matches if order is not None and set(one) != set(other)
    ]


def matched(points: np.ndarray, one: np.ndarray, other: np.ndarray) -> np.ndarray | None:
    """The order in which the points `one` are translates of the `other`, or None if they are none."""
    if len(one) != len(other):
        return None
    x, y = (points[own] - points[own].mean(axis=0) for own in (one, other))
    gaps, order = KDTree(x).query(y)
    return order if gaps.max() <= 1e-7 * np.ptp(points, axis=0).max() else None


def _is_bent(coarse: Any, cell: ReferenceCell) -> bool:
    """Whether straight cells of this shape would miss the coarse cells' own map."""
    if coarse.degree > 1:
        return True
    return (
        cell != coarse.reference_cell and curved.Inverse(coarse.element, coarse.geometry).slack.max() > 1e-10
    )
