"""Dirichlet data imposed along whole facets, by projecting onto their nodes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
import scipy.sparse as sp

from jaxprec import fem
from jaxprec.elements import quadrature
from jaxprec.fem.space import Space, cells_and_facets
from jaxprec.mesh.cell_points import CellPoints
from jaxprec.system import Constraints, ResidualArgs
from jaxprec.system.constraints import Prescribed


@dataclass(frozen=True)
class Projection:
    """From values on a condition's facets to its nodes: in L2 on each facet, then averaged (Scott and Zhang).

    Attributes:
        condition: the Dirichlet condition at its nodes.
        data: the same condition at the facets' quadrature points.
        first: the first of the solution's components that the condition prescribes.
        matrix: (nodes of the condition, points).
    """

    condition: Prescribed
    data: Prescribed
    first: int
    matrix: sp.csr_array

    def projected(self, inputs: ResidualArgs) -> tuple[np.ndarray, np.ndarray]:
        """The unknowns whose rows read the function between the nodes, and the projection of their data.

        Where the data jump, the node's own value holds, as it does for the elements.
        """
        at_nodes = self.condition.at(inputs)
        projected = self.matrix @ self.data.at(inputs)
        is_smooth = abs(projected - at_nodes) <= np.ptp(at_nodes, axis=0) / 4 + 1e-13 * abs(at_nodes)
        is_used = (np.diff(self.matrix.indptr) > 0)[:, None] & is_smooth
        return self.condition.unknowns[is_used], projected[is_used]


def projections(
    fields: Sequence[fem.Field], spaces: Sequence[Space], constraints: Constraints, degree: int
) -> list[Projection]:
    """A projection for each Dirichlet condition on facets, with a quadrature of this `degree`."""
    mesh = spaces[0].mesh
    xi, weights = quadrature.on_facets(mesh.reference_cell, degree)
    prescribed = iter(constraints.prescribed)
    result = []
    first = 0
    for field, space in zip(fields, spaces, strict=True):
        conditions = list(islice(prescribed, len(field.dirichlet) + len(field.pins)))
        for where, condition in zip(field.dirichlet, conditions, strict=False):
            for cells, sides in cells_and_facets(mesh, where):
                if sides is None:
                    continue
                points, matrix = _projection(space, cells, sides, xi, weights)
                places = cells.repeat(len(weights)), xi[sides].reshape(points.shape)
                data = replace(condition, points=points, places=places)
                result.append(Projection(condition, data, first, matrix[space.nodes(where)]))
        first += field.size
    return result


def _projection(
    space: Space, cells: np.ndarray, sides: np.ndarray, xi: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, sp.csr_array]:
    """The quadrature points of some facets, and the matrix from values there to all the space's nodes."""
    points = np.empty((len(cells), len(weights), space.mesh.dim))
    basis = space.element.tabulate(xi)[0]
    duals = np.linalg.pinv(np.sqrt(weights)[:, None] * basis, 1e-10) * np.sqrt(weights)
    for side in np.unique(sides):
        points[sides == side] = CellPoints(space.mesh, cells[sides == side], xi[side], weights).x
    is_on_side = abs(basis).max(axis=1) > 1e-10  # for each side of the cell, and each of its nodes
    facet, node = np.nonzero(is_on_side[sides])
    rows = space.cell_nodes[cells[facet], node]
    columns = facet[:, None] * len(weights) + np.arange(len(weights))
    entries = duals[sides[facet], node] / np.bincount(rows)[rows, None]
    shape = len(space.points), len(cells) * len(weights)
    matrix = sp.csr_array((entries.ravel(), (rows.repeat(len(weights)), columns.ravel())), shape=shape)
    return points.reshape(-1, space.mesh.dim), matrix
