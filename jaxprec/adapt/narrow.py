"""Data that are too narrow for the mesh, which a higher degree would not find."""

import math
from dataclasses import replace

import numpy as np
from scipy.stats import qmc

from jaxprec import fem
from jaxprec.adapt.layout import Layout
from jaxprec.fem.integral import Integral
from jaxprec.system import ResidualArgs, System
from jaxprec.system.args import current

PROBES = 32  # the fewest points at which a cell's data are probed
CONTRAST = 10  # of a coefficient in one cell, or of a load to the largest that the quadrature sees
MOST_HALVINGS = 30  # of a cell
EXTRA_HALVINGS = 6  # at a vertex, from the last at which its load was hidden
SPARE_CELLS = 2000  # that may be added, beyond twice as many as there are


def resolved(system: System, time: float, at_vertices: bool) -> Layout:
    """The system's mesh, with cells halved until the data at this `time` are resolved or there are too many.

    With `at_vertices`, the cells at `hidden_loads` are halved too.
    """
    layout = Layout.of(system)
    dim = system.dofs.dim
    most_cells = 3 * len(layout.base.cells) + SPARE_CELLS
    halvings_left: dict[int, int] = {}  # by vertex
    for count in range(MOST_HALVINGS):
        is_marked = _unresolved(layout.refined, time, probes_corners=count > 0)
        if at_vertices:
            halvings_left = {vertex: left - 1 for vertex, left in halvings_left.items() if left > 1}
            halvings_left |= dict.fromkeys(hidden_loads(layout.refined, time).tolist(), EXTRA_HALVINGS)
            is_marked |= np.isin(layout.base.cells, list(halvings_left)).any(axis=1)
        expected_cells = len(is_marked) + 2 ** (dim + 1) * is_marked.sum()
        if not is_marked.any() or expected_cells > most_cells:
            break
        layout, _ = layout.adapted(layout.depths, dim * is_marked)
    return layout


def hidden_loads(system: System, time: float) -> np.ndarray:
    """The vertices next to which a load is far larger than at any quadrature point, and so is missed."""
    discretisation, interpolant = system.discretisation, system.interpolant
    assert isinstance(discretisation, fem.Discretisation) and isinstance(interpolant, fem.Interpolant)
    cell = interpolant.mesh.reference_cell
    hidden = [np.zeros(0, int)]
    for integral in discretisation.integrals:
        if integral.at_points or integral.between:
            continue
        basis = integral.basis
        # A probe near a vertex takes the place of each quadrature point, so no new kernel is compiled.
        vertices = cell.entities[-1] if integral.dim == cell.dim else cell.facets
        vertices = vertices[:, np.arange(len(basis.weights)) % vertices.shape[1]]
        corners = cell.vertices[vertices]
        probes = corners + 1e-4 * (corners.mean(axis=1, keepdims=True) - corners)
        seen_loads, _ = _data(system, integral, time, np.asarray(basis.xi))
        probed_loads, _ = _data(system, integral, time, probes)
        cells, points = np.nonzero((probed_loads > CONTRAST * seen_loads.max(axis=(0, 1))).any(axis=-1))
        local = vertices[integral.cells.side[cells], points]
        hidden.append(interpolant.mesh.cells[integral.cells.number[cells], local])
    return np.unique(np.concatenate(hidden))


def _unresolved(system: System, time: float, probes_corners: bool) -> np.ndarray:
    """For each cell, whether a coefficient jumps inside it by a large factor, or a load hides in it.

    `probes_corners` also finds a jump that only cuts a sliver off the cell.
    """
    discretisation, interpolant = system.discretisation, system.interpolant
    assert isinstance(discretisation, fem.Discretisation) and isinstance(interpolant, fem.Interpolant)
    is_marked = np.zeros(len(interpolant.mesh.cells), bool)
    has_functions = any(map(callable, system.args.values()))
    cell = interpolant.mesh.reference_cell
    for integral in discretisation.integrals:
        if integral.dim < cell.dim or not (has_functions or integral.form.frozen.reads[2].x):
            continue
        rule = np.asarray(integral.basis.xi)
        count = rule.shape[1]
        probes = qmc.Halton(cell.dim, rng=0).random(count * math.ceil(PROBES / count))
        if cell.is_simplex:
            probes = np.diff(np.sort(probes), prepend=0)
        if probes_corners:
            corners = cell.vertices[: len(probes)]
            probes[: len(corners)] = corners + 1e-5 * (cell.centre - corners)
        batches = [_data(system, integral, time, xi) for xi in (rule, *probes.reshape(-1, *rule.shape))]
        loads, coefficients = zip(*batches, strict=True)
        largest_seen = loads[0].max(axis=(0, 1))
        hides_load = (np.concatenate(loads, axis=1) > CONTRAST * largest_seen).any(axis=(1, 2))
        is_marked[integral.cells.number] |= hides_load | _has_jump(np.concatenate(coefficients, axis=1))
    return is_marked


def _has_jump(coefficients: np.ndarray) -> np.ndarray:
    """For each cell, whether its `coefficients` (cells, points) nearly all lie at two distant extremes."""
    low = coefficients.min(axis=1, keepdims=True)
    high = coefficients.max(axis=1, keepdims=True)
    is_extreme = (coefficients < low + 0.02 * high) | (coefficients > 0.8 * high)
    return (high > CONTRAST * low).all(axis=1) & (is_extreme.mean(axis=1) > 0.9)


def _data(system: System, integral: Integral, time: float, xi: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The sizes of an integral's loads (cells, points, fields) and coefficients (cells, points) at `xi`."""
    assert isinstance(system.interpolant, fem.Interpolant)
    inputs = ResidualArgs.steady(np.zeros(system.size))
    inputs = replace(inputs, time=np.array(time), args=current(system.args))
    return integral.data(inputs, system.interpolant.cells.element, xi)
