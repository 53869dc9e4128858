"""A mesh whose nodes are polynomials in a family's parameters."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice

import jax
import numpy as np

from jaxprec.fem.geometry import Geometry
from jaxprec.fem.space import Space
from jaxprec.functions import Places
from jaxprec.linalg.arrays import placed
from jaxprec.mesh import Mesh
from jaxprec.mesh.cell_tree import drawn_in
from jaxprec.mesh.locate import locator_of
from jaxprec.parametric.leja import Leja, Polynomial
from jaxprec.parametric.members import naming
from jaxprec.system import System
from jaxprec.system.ranges import deviations_of, values_at
from jaxprec.typing import Numbers


@dataclass(frozen=True, eq=False)
class Shape:
    """The mesh of each member of a family.

    Attributes:
        reference: the mesh on which the family's modes are given.
        nodes: from μ to the nodes (n, d) that shape the cells, numbered as in the mesh's own `Space`.
    """

    reference: Mesh
    nodes: Polynomial

    def geometry(self, mu: Numbers) -> Numbers:
        """The nodes (m, nodes, d) of one member's cells, in NumPy or JAX."""
        return self.nodes(mu)[self._cell_nodes]

    def mesh(self, mu: np.ndarray) -> Mesh:
        return moved_to(self.reference, np.asarray(self.geometry(mu)))

    def places(self, points: np.ndarray, mu: np.ndarray) -> Places:
        """Where points (n, d) lie in the cells of one member, on the host. NaN and infinity count as zero."""
        locator = locator_of(self.reference).moved(np.asarray(self.geometry(mu)))
        return Places(*locator.on_host(np.where(np.isfinite(points), points, 0))[:2])

    def unmoved(self, places: Places) -> np.ndarray:
        """The points (n, d) of the reference mesh at these places."""
        return locator_of(self.reference).maps.mapped(places.cells, places.xi.T).T

    def pulled_back(self, points: Numbers, mu: Numbers) -> jax.Array:
        """From points (n, d) of one member to the reference mesh's, in pure JAX."""
        locator = locator_of(self.reference)
        cells, xi = locator.traced(points, self.geometry(mu))
        return placed(locator.maps).mapped(cells, drawn_in(self.reference.reference_cell, xi)).T

    @cached_property
    def _cell_nodes(self) -> np.ndarray:
        return Space(self.reference, self.reference.element).cell_nodes.astype(np.int32)


def moved_to(mesh: Mesh, geometry: np.ndarray) -> Mesh:
    """The `mesh` with the nodes `geometry` (m, nodes, d) in its cells."""
    points = np.empty_like(mesh.points)
    points[mesh.cells], midpoints = np.split(geometry, mesh.cells.shape[1:], axis=1)
    return replace(mesh, points=points, midpoints=midpoints if midpoints.size else None)


def moving_nodes(system: System, most: int) -> Polynomial:
    """The nodes that shape the cells, as a polynomial in μ: to nearly all digits, if they move smoothly."""
    geometry = system.geometry
    assert isinstance(geometry, Geometry)
    polynomial = Leja(deviations_of(system.ranges))

    def nodes(index: tuple[int, ...]) -> np.ndarray:
        args = values_at(system.ranges, polynomial.node(index))
        points = np.empty(geometry.points.shape)
        with naming(args):
            points[geometry.cell_nodes] = geometry.moved_mesh(system.args | args).geometry
        return points

    first = nodes(polynomial.origin)
    polynomial.add(polynomial.origin, first, np.inf)
    for index in islice(polynomial.successors(1e-8 * np.ptp(first, axis=0).max()), most):
        surplus = polynomial.surplus(index, nodes(index))
        polynomial.add(index, surplus, abs(surplus).max())
    return polynomial.in_chebyshev()
