"""Finding where the solution may have a kink: along facets, where the mesh is then cut, or inside cells."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components

from jaxprec import fem
from jaxprec.elements import quadrature
from jaxprec.local.dirichlet import held_parts
from jaxprec.local.fluxes import Fluxes
from jaxprec.local.sampling import Sample
from jaxprec.mesh import Mesh, topology

DEPTH = 1 / 3  # of a probe, on the way from a facet's centre to its cell's
ABRUPT = 8.0  # a jump is this many times what the flux changes by between those probes and the cells' centres
CRUMB = {1: 2, 2: 8, 3: 24}  # by dimension, the most cells in a piece that is too small for a patch
MANY = 16  # such pieces
POINTS_AT_ONCE = 2**18


def cut_corners(
    mesh: Mesh, discretisation: fem.Discretisation, fluxes: Fluxes, times: Sequence[float]
) -> tuple[np.ndarray, np.ndarray]:
    """The vertices of each cell, (m, v), with separate numbers on the two sides of each interface.

    An interface is where the main form's coefficients jump at any of the `times`, where a term on a region
    ends, and where a term or a Dirichlet value lies inside the mesh. Where interfaces would leave many pieces
    too small for a patch, the mesh stays whole. The second result, (m,), marks those cells.
    """
    facets = mesh.reference_cell.facets
    numbers = topology.number(mesh.cells[:, facets])
    order = np.argsort(numbers, axis=None)
    shared = np.flatnonzero(np.diff(numbers.ravel()[order]) == 0)
    cells, sides = np.divmod(order[[shared, shared + 1]], len(facets))  # each (2, inner facets)
    supports = [
        (integral.cells.number, integral.cells.side if integral.form.on_facets else None)
        for integral in discretisation.integrals[1:]
        if not integral.at_points
    ]
    for where in (where for field in fluxes.form.fields for where in field.dirichlet):
        supports += held_parts(mesh, where)
    is_cut = np.any([_jumps(mesh, fluxes, time, cells, sides) for time in times], axis=0)
    for own, side in supports:
        if side is None:
            is_cut |= np.not_equal(*np.isin(cells, own))
        else:
            is_cut |= np.isin(numbers[cells[0], sides[0]], numbers[own, side])
    is_crumb = _crumbs(cells[:, ~is_cut], len(mesh.cells), CRUMB[mesh.dim])
    is_cut &= ~is_crumb[cells].all(axis=0)
    if not is_cut.any():
        return mesh.cells, is_crumb
    corners = (cells[..., None] * mesh.cells.shape[1] + facets[sides])[:, ~is_cut]
    pairs = np.take_along_axis(corners, mesh.cells.ravel()[corners].argsort(axis=-1), -1).reshape(2, -1)
    graph = sp.coo_array((np.ones(pairs.shape[1], bool), tuple(pairs)), shape=(mesh.cells.size,) * 2)
    return connected_components(graph, directed=False)[1].reshape(mesh.cells.shape).astype(np.int64), is_crumb


def _crumbs(neighbours: np.ndarray, count: int, most: int) -> np.ndarray:
    """Whether each cell is in one of many pieces of at most `most` cells, joined by `neighbours` (2, k)."""
    graph = sp.coo_array((np.ones(neighbours.shape[1], bool), tuple(neighbours)), shape=(count, count))
    piece_of = connected_components(graph, directed=False)[1]
    is_small = np.bincount(piece_of) <= most
    return is_small[piece_of] & (is_small.sum() > MANY)


@dataclass(frozen=True)
class InnerJumps:
    """The cells inside which a coefficient of the gradients jumps.

    Attributes:
        has_jump: (m,) as a fine quadrature sees it.
        is_rough: (m,) the same, if the system's own sees any. If not, they are slivers beside the chords of a
            curved interface.
        harmonic: for the k cells that have one, what turns the flux at the points of the system's quadrature
            into that of the cell's harmonic mean, (z, k, q). Layers in series act so, and elements cannot.
    """

    has_jump: np.ndarray
    is_rough: np.ndarray
    harmonic: np.ndarray

    @classmethod
    def of(cls, mesh: Mesh, fluxes: Fluxes, time: float, fine: int, own: int) -> InnerJumps:
        """`fine` and `own` are the degrees of the two quadratures."""
        (xi, weights), given = (quadrature.on_cell(mesh.reference_cell, degree) for degree in (fine, own))
        of_gradients = np.hstack(
            [np.arange(fluxes.form.width * f.size) >= f.size for f in fluxes.form.fields]
        )
        found = []
        for flux in _probed(mesh, fluxes, time, np.vstack([xi, given[0]])):
            finely, coarsely = np.split(np.linalg.norm(flux[of_gradients], axis=0), [len(xi)], axis=1)
            gap, least = np.diff(np.sort(finely)).max(axis=1), finely.min(axis=1)
            has_jump = (gap > 0.8 * np.ptp(finely, axis=1)) & (gap > least)
            sizes = abs(flux[:, has_jump]) + 1e-12 * finely[has_jump].max(axis=1, keepdims=True)
            means = weights.sum() / (weights / sizes[..., : len(xi)]).sum(axis=-1, keepdims=True)
            factors = np.where(of_gradients[:, None, None], means / sizes[..., len(xi) :], 1)
            found.append((has_jump, has_jump & (np.ptp(coarsely, axis=1) > gap / 2), factors))
        has_jump, is_seen, harmonic = map(np.hstack, zip(*found, strict=True))
        return cls(has_jump, has_jump & is_seen.any(), harmonic)

    def softening(self, cells: np.ndarray) -> np.ndarray:
        """`harmonic` in cells that all have a jump, or ones in cells that have none."""
        if not self.has_jump[cells[0]]:
            return np.ones((1, len(cells), 1))
        return self.harmonic[:, np.searchsorted(np.flatnonzero(self.has_jump), cells)]


def _jumps(mesh: Mesh, fluxes: Fluxes, time: float, cells: np.ndarray, sides: np.ndarray) -> np.ndarray:
    """Whether the flux differs on the two sides of each facet."""
    cell = mesh.reference_cell
    centre = cell.vertices.mean(axis=0)
    xi = np.vstack([(1 - DEPTH) * cell.vertices[cell.facets].mean(axis=1) + DEPTH * centre, centre])
    found = np.zeros(cells.shape[1], bool)
    for component in np.hstack(list(_probed(mesh, fluxes, time, xi))):
        near, far = component[cells, sides], component[cells, -1]
        found |= abs(near[0] - near[1]) > (ABRUPT * abs(near - far) + 1e-7 * abs(near)).sum(axis=0)
    return found


def _probed(mesh: Mesh, fluxes: Fluxes, time: float, xi: np.ndarray) -> Iterator[np.ndarray]:
    """The flux (z, k, q) of one and the same state at `xi` in every cell, some cells at a time."""
    form, h = fluxes.form, np.ptp(mesh.points[mesh.cells[0]], axis=0).max()
    state = np.random.default_rng(0).uniform(
        0.2, 0.4, (1 + max(form.time_orders()), sum(z.size for z in form.integrand.zeros), 1, 1)
    )
    for own in np.array_split(np.arange(len(mesh.cells)), 1 + len(mesh.cells) * len(xi) // POINTS_AT_ONCE):
        states = np.broadcast_to(state, (*state.shape[:2], len(own), len(xi)))
        flux = fluxes(Sample(mesh, own, xi, np.ones(len(xi))), states, time, h)
        yield np.nan_to_num(flux, posinf=0, neginf=0)
