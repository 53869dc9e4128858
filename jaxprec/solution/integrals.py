"""Integrals of a function of the solution over a part of its mesh, and over time."""

from __future__ import annotations

from numbers import Integral

import jax
import numpy as np
from numpy.typing import ArrayLike

from jaxprec import fdm
from jaxprec.elements import quadrature
from jaxprec.errors import InputError
from jaxprec.mesh import Mesh, Where
from jaxprec.solution import laws, timeline
from jaxprec.solution.batches import batches
from jaxprec.solution.contents import Contents
from jaxprec.typing import PyTree

CHEAP = 2**12  # points, up to which a coarse mesh gets a finer rule
INSTANTS = 48  # the fewest that an integral over time takes
BLOCK = 16  # levels that are evaluated together, and so share the work at each point


def integrate(
    solution: Contents,
    integrand: laws.Law,
    on: Where | None,
    time: ArrayLike | None,
    during: tuple[float, float] | bool | None,
    degree: int | None,
) -> PyTree:
    if solution.interpolant is None:
        raise InputError("The solution of a bare matrix has no mesh to integrate over.")
    mesh, (times, shares) = solution.interpolant.mesh, instants(solution.times, time, during)
    cells, sides, are_points = selected(mesh, on)
    points = rule(solution.interpolant, cells, sides, are_points, degree)
    evaluate, total = laws.on_batches(solution, integrand), None
    block = BLOCK if times is not None and 4 * len(times) > solution.function.levels else 1
    for batch in batches(mesh, cells, *points):
        own = batch.counts if are_points else batch.weights
        rows = [
            jax.tree.map(lambda y, w=own: np.tensordot(w, y, 1), evaluate(batch, x, jets))
            for x, jets in timeline.jets(solution, batch.x, times, batch.places, block)
        ]
        part = jax.tree.map(lambda *row: np.stack(row), *rows)
        total = part if total is None else jax.tree.map(np.add, total, part)
    return jax.tree.map(lambda y: y if shares is None else np.tensordot(shares, y, 1)[()], total)


def rule(
    interpolant: PyTree, cells: np.ndarray, sides: np.ndarray | None, are_points: bool, degree: int | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray, bool]:
    """For what is `selected`, the last four arguments of `batches`."""
    cell, on_facets = interpolant.mesh.reference_cell, sides is not None and not are_points
    degree = degree_of(interpolant, cell.dim - on_facets, len(cells), degree)
    if sides is None:
        xi, weights = quadrature.on_cell(cell, degree)
        return xi[None], weights, np.zeros(len(cells), int), False
    xi, weights = quadrature.on_facets(cell, degree) if on_facets else (cell.vertices[:, None], np.ones(1))
    return xi, weights, sides, on_facets


def instants(
    kept: np.ndarray | None, time: ArrayLike | None, during: PyTree
) -> tuple[np.ndarray | None, np.ndarray | None]:
    """The times at which to integrate over space, and their shares in the result if that is their sum."""
    during = None if during is False else during
    if kept is None:
        if time is not None or during is not None:
            raise InputError(
                "time= and during= are for a march. On a space-time mesh the domain includes the time, and "
                'on="final" is its end.'
            )
        return None, np.ones(1)
    if during is None:
        times = timeline.checked(kept, time)
        return times.ravel(), None if times.ndim else np.ones(1)
    if time is not None:
        raise InputError("Give time= or during=, not both.")
    ends = kept[[0, -1]] if during is True else timeline.checked(kept, during)
    if ends.shape != (2,) or ends[0] > ends[1]:
        raise InputError(f"during={during!r} must be a first and a last time, or True for the whole march.")
    knots = np.r_[ends[0], kept[(kept > ends[0]) & (kept < ends[1])], ends[1]]
    roots, weights = np.polynomial.legendre.leggauss(max(3, INSTANTS // (len(knots) - 1)))
    halves = np.diff(knots)[:, None] / 2
    return (knots[:-1, None] + halves * (1 + roots)).ravel(), (halves * weights).ravel()


def selected(mesh: Mesh, on: Where | None) -> tuple[np.ndarray, np.ndarray | None, bool]:
    """The cells, which facet or vertex of each if not all of it, and whether those are vertices."""
    if on is None:
        return np.arange(len(mesh.cells)), None, False
    if (cells := mesh.region(on)) is not None:
        if not len(cells):
            raise InputError(f"The region {on!r} has no cells.")
        return cells, None, False
    vertices = mesh.vertices(on)
    return *(vertices or mesh.facets(on)), vertices is not None


def degree_of(interpolant: PyTree, dim: int, count: int, given: int | None) -> int:
    """By default above that of the elements' squares, since patches or a network far outdo them."""
    if given is not None:
        if not (isinstance(given, Integral) and 0 <= given <= 60):
            raise InputError(f"quadrature={given!r} must be a polynomial degree, from 0 to 60.")
        return given
    if isinstance(interpolant, fdm.Interpolant):
        own = interpolant.accuracy - 1
    else:
        own = max(getattr(element, "degree", element) for element, _ in interpolant.fields)
    affordable = 2 * int((CHEAP / count) ** (1 / max(dim, 1))) - 1
    return max(2 * own + (9, 9, 5, 3)[dim], min(affordable, 2 * own + 19))
