"""Finding the cell that holds a point."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import cached_property
from weakref import WeakKeyDictionary

import jax
import jax.numpy as jnp
import numpy as np
from scipy.spatial import KDTree

from jaxprec.elements import Lagrange
from jaxprec.errors import InputError
from jaxprec.mapping import rowwise
from jaxprec.mesh.cell_maps import CellMaps
from jaxprec.mesh.cell_tree import CellTree, leaves_of
from jaxprec.mesh.mesh import Mesh
from jaxprec.mesh.topology import neighbours_of
from jaxprec.mesh.traced_maps import inverted
from jaxprec.mesh.walk import ROUNDING, Walk
from jaxprec.tracing import fresh_views
from jaxprec.typing import Numbers, PyTree

# A point of the true domain can lie just outside a mesh that approximates a curved boundary. Up to this
# distance, in the reference cell, it belongs to the nearest cell.
REACH = 0.5
POINTS_AT_ONCE = 2**13  # whose arrays stay in the cache
TRACED_AT_ONCE = 2**11  # points that walk together in JAX
LOST_AT_ONCE = 2**5  # of the points that a traced walk has not found
NEAR = 32  # the cells that are tried for a point outside the mesh


class Locator:
    """Finds points in the cells `geometry` (m, nodes, d): most by a walk, and the rest by a tree."""

    def __init__(self, element: Lagrange, geometry: np.ndarray, neighbours: np.ndarray) -> None:
        self.geometry = geometry
        self.maps = CellMaps.of(element, geometry)
        self.walk = Walk.of(neighbours, self.maps)

    @cached_property
    def tree(self) -> CellTree:
        return CellTree.around(leaves_of(self.maps.centres), self.maps.examined(), self.geometry)

    def moved(self, geometry: np.ndarray) -> Locator:
        """The locator of the same cells, with other nodes."""
        return Locator(self.maps.element, geometry, self.walk.neighbours)

    def on_host(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The cell (n,) that holds each point or is near it, its coordinates (n, d) there, and its depth."""
        cells = np.empty(len(points), int)
        xi = np.empty(points.shape)
        depths = np.empty(len(points))
        for start in range(0, len(points), POINTS_AT_ONCE):
            rows = slice(start, start + POINTS_AT_ONCE)
            cells[rows], xi[rows].T[:], depths[rows] = self._search(points[rows])
        return cells, xi, depths

    def traced(self, points: Numbers, geometry: PyTree = None) -> tuple[jax.Array, jax.Array]:
        """In JAX, the nearest cell (n,) to each point, and the point's coordinates (d, n) there.

        `geometry` gives the cells other nodes, which may be traced.
        """
        return _traced(*fresh_views((self.walk, self.tree)), geometry, points)

    def _search(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """`on_host` for one chunk, with coordinates (d, n). A lost point takes its deepest candidate."""
        x = points.T.copy()
        cell = self.maps.element.cell
        cells, xi = self.walk.on_host(self.maps, x)
        depths = cell.depth(xi)
        for candidates, reach in ((self._in_boxes, 0), (self._near, REACH)):
            lost = np.flatnonzero(depths < -ROUNDING)
            if not len(lost):
                break
            rows, trials = candidates(points[lost])
            rows = np.r_[lost, lost[rows]]
            trials = np.r_[cells[lost], trials]
            trial_xi = self.maps.on_host(trials, x.take(rows, axis=1), reach)
            trial_depths = cell.depth(trial_xi)
            depths[lost] = -np.inf
            np.maximum.at(depths, rows, trial_depths)
            best = np.flatnonzero(trial_depths == depths[rows])[::-1]  # reversed, so the first of a tie wins
            cells[rows[best]] = trials[best]
            xi[:, rows[best]] = trial_xi[:, best]
        return cells, xi, depths

    def _in_boxes(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The pairs of a point's row and a cell whose box holds it. The tree is built on first use."""
        return self.tree.candidates(points)

    def _near(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The pairs of a point's row and a cell whose centre is among the nearest, and within reach."""
        centres, diameter = self._centres
        cells = centres.query(points, NEAR, distance_upper_bound=2 * diameter)[1]
        is_cell = cells < len(self.geometry)
        return np.nonzero(is_cell)[0], cells[is_cell]

    @cached_property
    def _centres(self) -> tuple[KDTree, float]:
        """The cells' centres, and a bound on their diameters."""
        return KDTree(self.maps.centres), np.linalg.norm(np.ptp(self.geometry, axis=1), axis=1).max()


_locators = WeakKeyDictionary[Mesh, Locator]()


def locator_of(mesh: Mesh) -> Locator:
    """The mesh's `Locator`, which is made once."""
    if mesh not in _locators:
        _locators[mesh] = Locator(mesh.element, mesh.geometry, neighbours_of(mesh.reference_cell, mesh.cells))
    return _locators[mesh]


def locate(mesh: Mesh, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Find `points` (n, d) in `mesh`.

    Returns:
        The cell of each point, (n,), and its reference coordinates there, (n, d).

    Raises:
        InputError: if a point lies outside the mesh by more than half a cell.

    Example:
        >>> locate(Mesh.box(0, 2, 2), np.array([[1.25]]))
        (array([1]), array([[0.25]]))
    """
    cells, xi, depths = locator_of(mesh).on_host(points)
    outside = ~(depths >= -REACH)
    if outside.any():
        raise InputError(
            f"{outside.sum()} of the points lie outside the mesh, the first at {points[outside][0]}."
        )
    return cells, xi


def nearest(mesh: Mesh, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The cells and reference coordinates of `points`. One outside the mesh gets a cell near it."""
    return locator_of(mesh).on_host(points)[:2]


def tree_of(mesh: Mesh) -> CellTree:
    """The mesh's tree of boxes, which is made once."""
    return locator_of(mesh).tree


@jax.jit
def _traced(walk: Walk, tree: CellTree, geometry: PyTree, points: jax.Array) -> tuple[jax.Array, jax.Array]:
    """`Locator.traced`. The search takes no derivatives: only the last inversion of the cells' maps does."""
    maps = tree.maps
    if geometry is not None:  # which may be traced, and so cannot be examined
        with jax.default_matmul_precision("highest"):
            maps = replace(CellMaps.of(maps.element, geometry), folds_nearby=maps.folds_nearby)
    mesh = jax.lax.stop_gradient((walk, tree, maps, geometry))
    cells = _traced_search(mesh, jax.lax.stop_gradient(points))
    return cells, inverted(maps, cells, points.T)


@rowwise
def _traced_search(mesh: tuple[Walk, CellTree, CellMaps, PyTree], x: jax.Array) -> jax.Array:
    """The nearest cell (n,) to each point, by a walk, and by the tree for the points that it loses."""
    walk, tree, maps, geometry = mesh
    walk = walk if geometry is None else Walk.of(walk.neighbours, maps)

    def search_tree(state: tuple[jax.Array, jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array, jax.Array]:
        x, cells, is_lost = state
        moved = tree if geometry is None else CellTree.around(tree.cells, maps, geometry)
        (rows,) = jnp.nonzero(is_lost, size=min(len(x), LOST_AT_ONCE), fill_value=len(x))
        nearest = jax.vmap(moved.nearest)(x.at[rows].get(mode="clip"))
        return x, cells.at[rows].set(nearest, mode="drop"), is_lost.at[rows].set(False, mode="drop")

    def search(x: jax.Array) -> jax.Array:
        cells = walk.traced(replace(maps, folds_nearby=False), x.T)  # its end is checked with safeguards
        depths = maps.element.cell.depth(inverted(maps, cells, x.T))
        is_lost = depths < -(jnp.finfo(x.dtype).eps ** 0.5)
        return jax.lax.while_loop(lambda state: state[2].any(), search_tree, (x, cells, is_lost))[1]

    count = max(1, math.ceil(len(x) / TRACED_AT_ONCE))
    chunks = jnp.pad(x, ((0, -len(x) % count), (0, 0)), mode="edge").reshape(count, -1, x.shape[1])
    return jax.lax.map(search, chunks).ravel()[: len(x)] if len(x) else jnp.zeros(0, int)
