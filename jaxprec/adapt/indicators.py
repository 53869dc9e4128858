"""Where the error of a finite-element solution comes from, and how quickly a higher degree removes it."""

from dataclasses import replace
from functools import cache

import numpy as np

from jaxprec import fem
from jaxprec.elements import Element, quadrature
from jaxprec.elements.lagrange import standard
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
        lower: the same at one degree less.
        inverse: of the system's Jacobian A.
        changes: (n, N) from the lower degree's solution to the system's, and
        functionals: (n, N) one for each.
        values: (N,) the system's solution.

    Returns:
        The terms, and those by which a finer quadrature would change a steady solution.
    """
    assert system.discretisation and lower.discretisation and system.interpolant and lower.interpolant
    rows, coarse_rows = (own.discretisation.constraints.row_of for own in (system, lower))  # type: ignore[union-attr]
    is_free = rows == np.arange(system.size)
    up, down = lower.interpolant.transfer(system.interpolant), system.interpolant.transfer(lower.interpolant)
    fine, coarse = np.zeros(system.size), np.zeros(lower.size)
    for change, functional in zip(changes, functionals, strict=True):
        residual = inverse.matrix @ change
        adjoint = inverse.solve(functional, transposed=True, tol=1e-3)
        test = system.discretisation.constraints.projection @ np.append(adjoint, 0)[rows]
        fine += residual * np.where(is_free, test - up @ (down @ test), adjoint)
        coarse += (down @ test) * np.bincount(coarse_rows, (is_free * residual) @ up, lower.size + 1)[:-1]
    terms = _by_cell(system, fine) + _by_cell(lower, coarse)
    if system.is_time_dependent:
        return terms, np.zeros(len(terms))
    return terms, _by_cell(system, test * _with_finer_quadrature(system, values))


def decay(system: System, values: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """In each cell, what its highest degree adds to the `values` (n, N), and that over what the last two do.

    The first is a mean square, relative to the fields' `sizes`. The second is the factor by which a degree
    cuts the error there (Mitchell and McClain find this the best guide between h and p).
    """
    interpolant = system.interpolant
    assert isinstance(interpolant, fem.Interpolant)
    squares, start = np.zeros((2, len(interpolant.mesh.cells))), 0
    for (space, count), size in zip(interpolant.spaces, sizes, strict=True):
        for component in range(start, start + count):
            own = values[:, interpolant.cell_unknowns(component)]
            own = (own - own[..., :1]) / (size or 1)
            squares += [
                np.square(own @ table).sum(axis=-1).mean(axis=0) for table in _surpluses(space.element)
            ]
        start += count
    # One cell's highest degree may vanish by chance, so it is held to the best of the patches around it.
    cells = interpolant.mesh.cells
    patches = np.stack([np.bincount(cells.ravel(), own.repeat(cells.shape[1])) for own in squares])
    rates, around = (np.sqrt(own[0] / (own[1] + 1e-24)) for own in (squares, patches))
    return squares[0], np.maximum(rates, around[cells].min(axis=1))


def slopes(system: System, values: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """At each vertex of simplices, the steepest slope of an edge, relative to the fields' `sizes`."""
    interpolant = system.interpolant
    assert interpolant is not None
    mesh, edges = interpolant.mesh, interpolant.mesh.reference_cell.entities[1]
    lengths = np.linalg.norm(np.diff(mesh.points[mesh.cells[:, edges]], axis=2), axis=-1)
    steepest = np.zeros(len(mesh.points))
    for component, size in enumerate(sizes[system.dofs.field_of_component]):
        ends = interpolant.cell_unknowns(component).take(edges, axis=1, mode="clip")  # a number has one node
        rises = abs(np.diff(values[:, ends])).max(axis=0)
        np.maximum.at(steepest, mesh.cells[:, edges], rises / lengths / (size or 1))
    return steepest


def _with_finer_quadrature(system: System, values: np.ndarray) -> np.ndarray:
    """The residual (N,), with one more point along each axis."""
    discretisation, interpolant = system.discretisation, system.interpolant
    assert isinstance(discretisation, fem.Discretisation) and isinstance(interpolant, fem.Interpolant)
    elements, unknowns = (
        [space.element for space, _ in interpolant.spaces],
        discretisation.integrals[0].cells.unknowns,
    )
    finer = [
        own.restated(interpolant.cells, elements, unknowns, own.degree + 2)
        for own in discretisation.integrals
    ]
    inputs = replace(ResidualArgs.steady(values), args=current(system.args))
    return np.nan_to_num(replace(discretisation, integrals=finer).residual(inputs))


def _by_cell(system: System, terms: np.ndarray) -> np.ndarray:
    """Each unknown's term, shared equally among its cells."""
    assert system.interpolant is not None
    unknowns = np.hstack([system.interpolant.cell_unknowns(k) for k in range(system.dofs.outputs)])
    return (terms / np.bincount(unknowns.ravel()))[unknowns].sum(axis=1)


@cache
def _surpluses(element: Element) -> list[np.ndarray]:
    """Tables from a cell's values to their distance from one degree less and from two, as sums of squares."""
    xi, weights = quadrature.on_cell(element.cell, 2 * element.degree)
    roots = np.sqrt(weights / weights.sum())[:, None]
    values = roots * element.tabulate(xi)[0]
    tables = []
    for degree in element.degree - 1, element.degree - 2:
        lower = np.linalg.qr(roots * (standard(element.cell, degree).tabulate(xi)[0] if degree > 0 else 1))[0]
        tables.append(np.linalg.qr(values - lower @ (lower.T @ values)).R.T)
    return tables
