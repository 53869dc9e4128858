"""Finding where the solution may have a kink: along facets, where the mesh is then cut, or inside cells."""

from collections.abc import Iterator, Sequence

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
POINTS_AT_ONCE = 2**18


def cut_corners(
    mesh: Mesh, discretisation: fem.Discretisation, fluxes: Fluxes, times: Sequence[float]
) -> np.ndarray:
    """The vertices of each cell, (m, v), with separate numbers on the two sides of each interface.

    An interface is where the main form's coefficients jump at any of the `times`, where a term on a region
    ends, and where a term or a Dirichlet value lies inside the mesh.
    """
    facets = mesh.reference_cell.facets
    numbers = topology.number(mesh.cells[:, facets])
    order = np.argsort(numbers, axis=None)
    shared = np.flatnonzero(np.diff(numbers.ravel()[order]) == 0)
    cells, sides = np.divmod(order[[shared, shared + 1]], len(facets))  # each (2, inner facets)
    supports = [
        (integral.elements.cell, None if integral.normals is None else integral.elements.side)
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
    if not is_cut.any():
        return mesh.cells
    corners = (cells[..., None] * mesh.cells.shape[1] + facets[sides])[:, ~is_cut]
    pairs = np.take_along_axis(corners, mesh.cells.ravel()[corners].argsort(axis=-1), -1).reshape(2, -1)
    graph = sp.coo_array((np.ones(pairs.shape[1], bool), tuple(pairs)), shape=(mesh.cells.size,) * 2)
    return connected_components(graph, directed=False)[1].reshape(mesh.cells.shape).astype(np.int64)


def inner_jumps(
    mesh: Mesh, fluxes: Fluxes, time: float, fine: int, own: int
) -> tuple[np.ndarray, np.ndarray]:
    """Whether a coefficient of the gradients jumps inside each cell, as seen by two degrees of quadrature.

    One that only the `fine` rule sees is mostly the sliver between a curved interface and its chord.
    """
    xi = [quadrature.on_cell(mesh.reference_cell, degree)[0] for degree in (fine, own)]
    sizes, jet = [field.size for field in fluxes.form.fields], 1 + mesh.dim
    of_gradients = np.concatenate([np.arange(jet * size) >= size for size in sizes])
    found = []
    for flux in _probed(mesh, fluxes, time, np.vstack(xi)):
        sizes_at = np.linalg.norm(flux[of_gradients], axis=0)
        ordered = np.sort(sizes_at[:, : len(xi[0])])
        gap = np.diff(ordered).max(axis=1)
        is_abrupt = (gap > 0.8 * (ordered[:, -1] - ordered[:, 0])) & (gap > ordered[:, 0])
        found.append([is_abrupt, is_abrupt & (np.ptp(sizes_at[:, len(xi[0]) :], axis=1) > gap / 2)])
    seen_by_fine, seen_by_own = np.hstack(found)
    return seen_by_fine, seen_by_own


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
    state = np.random.default_rng(0).uniform(0.2, 0.4, (1 + max(form.time_orders()), form.size, 1, 1))
    for own in np.array_split(np.arange(len(mesh.cells)), 1 + len(mesh.cells) * len(xi) // POINTS_AT_ONCE):
        states = np.broadcast_to(state, (*state.shape[:2], len(own), len(xi)))
        flux = fluxes(Sample(mesh, own, xi, np.ones(len(xi))), states, time, h)
        yield np.nan_to_num(flux, posinf=0, neginf=0)
