"""Where the error of a finite-element solution comes from, and how quickly a higher degree removes it."""

from dataclasses import replace
from functools import cache

import numpy as np

from jaxprec import fem
from jaxprec.elements import Element, quadrature
from jaxprec.elements.lagrange import standard
from jaxprec.fem.integral import unconstrained_residual
from jaxprec.linalg.solver import Inverse
from jaxprec.system import ResidualArgs, System
from jaxprec.system.args import current


def contributions(
    system: System,
    lower: System,
    inverse: Inverse,
    changes: np.ndarray,
    functionals: np.ndarray,
    values: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Each cell's part in Σ functional · change, by the dual-weighted residual (Becker and Rannacher).

    The residual of the lower degree's solution is A times the change. It is weighted by the part of the
    adjoint solution that the lower degree lacks. That degree's own residual, which is the error of its
    quadrature, is weighted by the rest.

    Args:
        system: at the higher degree.
        lower: the system at one degree less.
        inverse: of the system's Jacobian A.
        changes: (n, N) from the lower degree's solution to the system's.
        functionals: (n, N) one for each change.
        values: (N,) the system's solution.

    Returns:
        The terms, and those by which a finer quadrature would change a steady solution.
    """
    assert system.discretisation and lower.discretisation and system.interpolant and lower.interpolant
    constraints = system.discretisation.constraints
    coarse_rows = lower.discretisation.constraints.row_of
    is_free = constraints.row_of == np.arange(system.size)
    to_fine = lower.interpolant.transfer(system.interpolant)
    to_coarse = system.interpolant.transfer(lower.interpolant)
    fine_terms = np.zeros(system.size)
    coarse_terms = np.zeros(lower.size)
    for change, functional in zip(changes, functionals, strict=True):
        residual = inverse.matrix @ change
        adjoint = inverse.solve(functional, transposed=True, tol=1e-3)
        test = constraints.projection @ np.append(adjoint, 0)[constraints.row_of]
        coarse_test = to_coarse @ test
        coarse_residual = np.bincount(coarse_rows, (is_free * residual) @ to_fine, lower.size + 1)[:-1]
        fine_terms += residual * np.where(is_free, test - to_fine @ coarse_test, adjoint)
        coarse_terms += coarse_test * coarse_residual
    terms = _by_cell(system, fine_terms) + _by_cell(lower, coarse_terms)
    if system.is_time_dependent:
        return terms, np.zeros(len(terms))
    return terms, _by_cell(system, test * _residual_by_finer_quadrature(system, values))


def decay(system: System, values: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """How quickly the expansion of the `values` (n, N) decays with the degree, in each cell.

    Returns:
        The surpluses: the mean square of what the highest degree adds, relative to the fields' `sizes`.
        The rates: the norm of that over the norm of what the two highest add. This is the factor by which a
        degree cuts the error (Mitchell and McClain find it the best guide between h and p).
    """
    interpolant = system.interpolant
    assert isinstance(interpolant, fem.Interpolant)
    cells = interpolant.mesh.cells
    squares = np.zeros((2, len(cells)))  # of what the highest degree adds, and the two highest
    start = 0
    for (space, count), size in zip(interpolant.spaces, sizes, strict=True):
        for component in range(start, start + count):
            local = values[:, interpolant.cell_unknowns(component)]
            local = (local - local[..., :1]) / (size or 1)
            tables = _surplus_tables(space.element)
            squares += [np.square(local @ table).sum(axis=-1).mean(axis=0) for table in tables]
        start += count
    # One cell's highest degree may vanish by chance, so it is held to the best of the patches around it.
    patches = np.stack([np.bincount(cells.ravel(), row.repeat(cells.shape[1])) for row in squares])
    cell_rates = np.sqrt(squares[0] / (squares[1] + 1e-24))
    patch_rates = np.sqrt(patches[0] / (patches[1] + 1e-24))
    return squares[0], np.maximum(cell_rates, patch_rates[cells].min(axis=1))


def slopes(system: System, values: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """At each vertex of simplices, the steepest slope of an edge, relative to the fields' `sizes`."""
    interpolant = system.interpolant
    assert interpolant is not None
    mesh = interpolant.mesh
    edges = mesh.reference_cell.entities[1]
    lengths = np.linalg.norm(np.diff(mesh.points[mesh.cells[:, edges]], axis=2), axis=-1)
    steepest = np.zeros(len(mesh.points))
    for component, size in enumerate(sizes[system.dofs.field_of_component]):
        ends = interpolant.cell_unknowns(component).take(edges, axis=1, mode="clip")  # a number has one node
        rises = abs(np.diff(values[:, ends])).max(axis=0)
        np.maximum.at(steepest, mesh.cells[:, edges], rises / lengths / (size or 1))
    return steepest


def _residual_by_finer_quadrature(system: System, values: np.ndarray) -> np.ndarray:
    """The residual (N,), with one more quadrature point along each axis."""
    discretisation, interpolant = system.discretisation, system.interpolant
    assert isinstance(discretisation, fem.Discretisation) and isinstance(interpolant, fem.Interpolant)
    elements = [space.element for space, _ in interpolant.spaces]
    unknowns = discretisation.integrals[0].cells.unknowns
    finer = [
        integral.restated(interpolant.cells, elements, unknowns, integral.degree + 2)
        for integral in discretisation.integrals
    ]
    inputs = replace(ResidualArgs.steady(values), args=current(system.args))
    return np.nan_to_num(discretisation.constraints.residual(inputs, unconstrained_residual(finer, inputs)))


def _by_cell(system: System, terms: np.ndarray) -> np.ndarray:
    """Each cell's sum of the unknowns' `terms`, of which each is shared equally among its cells."""
    assert system.interpolant is not None
    unknowns = np.hstack([system.interpolant.cell_unknowns(k) for k in range(system.dofs.outputs)])
    return (terms / np.bincount(unknowns.ravel()))[unknowns].sum(axis=1)


@cache
def _surplus_tables(element: Element) -> list[np.ndarray]:
    """Tables from a cell's values to their distance from one degree less and from two, as sums of squares."""
    xi, weights = quadrature.on_cell(element.cell, 2 * element.degree)
    roots = np.sqrt(weights / weights.sum())[:, None]
    values = roots * element.tabulate(xi)[0]
    tables = []
    for degree in element.degree - 1, element.degree - 2:
        lower_values = standard(element.cell, degree).tabulate(xi)[0] if degree > 0 else 1
        lower = np.linalg.qr(roots * lower_values).Q
        tables.append(np.linalg.qr(values - lower @ (lower.T @ values)).R.T)
    return tables
