"""Data that are too narrow for the mesh, which a higher degree would not find."""

from dataclasses import replace

import numpy as np
from scipy.stats import qmc

from jaxprec import fem
from jaxprec.adapt.layout import Layout
from jaxprec.fem.integral import Integral
from jaxprec.system import ResidualArgs, System
from jaxprec.system.args import current

PROBES = 32  # in each cell, at least
CONTRAST = 10  # of a coefficient in one cell, or of a load to the largest that the quadrature sees
HALVINGS = 30  # of a cell, at most
FURTHER = 6  # halvings at a vertex, from the last at which its load was hidden
SPARE = 2000  # cells that may be added, and twice as many as there are


def resolved(system: System, time: float, at_vertices: bool) -> Layout:
    """With the `unresolved` cells bisected while that adds few, and `at_vertices` those at `hidden_loads`."""
    layout = Layout.of(system)
    most = 3 * len(layout.base.cells) + SPARE
    lives: dict[int, int] = {}
    for count in range(HALVINGS):
        is_marked = unresolved(layout.refined, time, sees_slivers=count > 0)
        if at_vertices:
            lives = {vertex: left - 1 for vertex, left in lives.items() if left > 1}
            lives |= dict.fromkeys(hidden_loads(layout.refined, time).tolist(), FURTHER)
            is_marked |= np.isin(layout.base.cells, list(lives)).any(axis=1)
        if not is_marked.any() or len(is_marked) + 2 ** (system.dofs.dim + 1) * is_marked.sum() > most:
            break
        layout = layout.changed(layout.depths, system.dofs.dim * is_marked)[0]
    return layout


def unresolved(system: System, time: float, sees_slivers: bool) -> np.ndarray:
    """For each cell, whether a coefficient jumps inside it by a large factor, or a load hides in it."""
    discretisation, interpolant = system.discretisation, system.interpolant
    assert isinstance(discretisation, fem.Discretisation) and isinstance(interpolant, fem.Interpolant)
    is_marked = np.zeros(len(interpolant.mesh.cells), bool)
    has_functions = any(map(callable, system.args.values()))
    cell = interpolant.mesh.reference_cell
    for integral in discretisation.integrals:
        if integral.dim < cell.dim or not (has_functions or integral.form.frozen.reads[2].x):
            continue
        usual = np.asarray(integral.basis.xi)
        count = usual.shape[1]
        xi = qmc.Halton(cell.dim, rng=0).random(count * -(-PROBES // count))
        xi = np.diff(np.sort(xi), prepend=0) if cell.is_simplex else xi
        if sees_slivers:
            corners = cell.vertices[: len(xi)]
            xi[: len(corners)] = corners + 1e-5 * (cell.centre - corners)
        found = [_data(system, integral, time, own) for own in (usual, *xi.reshape(-1, *usual.shape))]
        loads, sizes = (np.concatenate(parts, axis=1) for parts in zip(*found, strict=True))
        hides_load = (loads > CONTRAST * found[0][0].max(axis=(0, 1))).any(axis=(1, 2))
        low, high = sizes.min(axis=1, keepdims=True), sizes.max(axis=1, keepdims=True)
        is_extreme = (sizes < low + 0.02 * high) | (sizes > 0.8 * high)
        has_jump = (high > CONTRAST * low).all(axis=1) & (is_extreme.mean(axis=1) > 0.9)
        is_marked[integral.cells.number] |= hides_load | has_jump
    return is_marked


def hidden_loads(system: System, time: float) -> np.ndarray:
    """The vertices next to which a load is far larger than at any quadrature point, and so is missed."""
    discretisation, interpolant = system.discretisation, system.interpolant
    assert isinstance(discretisation, fem.Discretisation) and isinstance(interpolant, fem.Interpolant)
    cell, found = interpolant.mesh.reference_cell, [np.zeros(0, int)]
    for integral in discretisation.integrals:
        if integral.at_points or integral.between:
            continue
        basis = integral.basis
        vertices = cell.entities[-1] if integral.dim == cell.dim else cell.facets
        vertices = vertices[:, np.arange(len(basis.weights)) % vertices.shape[1]]
        corners = cell.vertices[vertices]
        near = corners + 1e-4 * (corners.mean(axis=1, keepdims=True) - corners)
        usual, probed = (_data(system, integral, time, xi)[0] for xi in (np.asarray(basis.xi), near))
        cells, points = np.nonzero((probed > CONTRAST * usual.max(axis=(0, 1))).any(axis=-1))
        local = vertices[integral.cells.side[cells], points]
        found.append(interpolant.mesh.cells[integral.cells.number[cells], local])
    return np.unique(np.concatenate(found))


def _data(system: System, integral: Integral, time: float, xi: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    assert isinstance(system.interpolant, fem.Interpolant)
    inputs = ResidualArgs.steady(np.zeros(system.size))
    inputs = replace(inputs, time=np.array(time), args=current(system.args))
    return integral.data(inputs, system.interpolant.cells.element, xi)
