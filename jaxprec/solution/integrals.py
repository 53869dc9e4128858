"""Integrals of a function of the solution over a part of its mesh, and over time."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from numbers import Integral

import jax
import numpy as np
from numpy.typing import ArrayLike

from jaxprec import fdm
from jaxprec.elements import quadrature
from jaxprec.errors import InputError
from jaxprec.functions import Places
from jaxprec.local.sampling import Sample
from jaxprec.mesh import Mesh, Where
from jaxprec.solution import laws
from jaxprec.solution.contents import Contents
from jaxprec.typing import PyTree

POINTS_AT_ONCE = 2**15
CHEAP = 2**12  # points, up to which a coarse mesh gets a finer rule
INSTANTS = 48  # the fewest that an integral over time takes


@dataclass(frozen=True)
class Batch:
    """Quadrature points, a row for each."""

    x: np.ndarray
    weights: np.ndarray
    h: np.ndarray
    cells: np.ndarray
    xi: np.ndarray
    normals: np.ndarray | None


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
    if not (degree is None or (isinstance(degree, Integral) and degree >= 0)):
        raise InputError(f"quadrature={degree!r} is no polynomial degree.")
    times, shares = _instants(solution, time, during)
    evaluate, total = jax.jit(laws.over_points(solution, integrand, solution.space)), None
    for batch in _batches(solution, on, degree):
        rows = []
        for x, jets in solution.tabulate(batch.x, times, Places(batch.cells, batch.xi)):
            values = evaluate(jets, x, batch.normals, batch.h)
            rows.append(jax.tree.map(lambda y, w=batch.weights: np.tensordot(w, np.asarray(y), 1), values))
        part = jax.tree.map(lambda *row: np.stack(row), *rows)
        total = part if total is None else jax.tree.map(np.add, total, part)
    return jax.tree.map(lambda y: y if shares is None else np.tensordot(shares, y, 1)[()], total)


def _instants(
    solution: Contents, time: ArrayLike | None, during: PyTree
) -> tuple[np.ndarray | None, np.ndarray | None]:
    """The times at which to integrate over space, and their shares in the result if that is their sum."""
    kept, during = solution.times, None if during is False else during
    if kept is None:
        if time is not None or during is not None:
            raise InputError(
                "time= and during= are for a march. On a space-time mesh the domain includes the time, and "
                'on="final" is its end.'
            )
        return None, np.ones(1)
    if during is None:
        times = solution.checked_times(time)
        return times.ravel(), None if times.ndim else np.ones(1)
    if time is not None:
        raise InputError("Give time= or during=, not both.")
    ends = kept[[0, -1]] if during is True else solution.checked_times(during)
    if ends.shape != (2,) or ends[0] > ends[1]:
        raise InputError(f"during={during!r} must be a first and a last time, or True for the whole march.")
    knots = np.r_[ends[0], kept[(kept > ends[0]) & (kept < ends[1])], ends[1]]
    roots, weights = np.polynomial.legendre.leggauss(max(3, INSTANTS // (len(knots) - 1)))
    halves = np.diff(knots)[:, None] / 2
    return (knots[:-1, None] + halves * (1 + roots)).ravel(), (halves * weights).ravel()


def _batches(solution: Contents, on: Where | None, degree: int | None) -> Iterator[Batch]:
    """All of one length, so that the integrand is compiled once."""
    assert solution.interpolant is not None
    mesh = solution.interpolant.mesh
    cells, sides, are_points = _selected(mesh, on)
    cell, dim = mesh.reference_cell, mesh.dim - (sides is not None)
    if degree is None:
        degree = _degree(solution, dim, len(cells))
    if sides is None:
        xi, weights = quadrature.on_cell(cell, degree)
        xi, sides = xi[None], np.zeros(len(cells), int)
    else:
        xi, weights = (
            (cell.vertices[:, None], np.ones(1)) if are_points else quadrature.on_facets(cell, degree)
        )
    count = -(-len(cells) * len(weights) // POINTS_AT_ONCE)
    for rows in np.arange(count * -(-len(cells) // count)).reshape(count, -1):
        own, parts = rows.clip(max=len(cells) - 1), []
        for side in np.unique(sides[own]):
            chosen, has_normal = sides[own] == side, dim < mesh.dim and not are_points
            sample = Sample(mesh, cells[own[chosen]], xi[side], weights, side if has_normal else None)
            columns = {
                "x": sample.x,
                "weights": (1.0 if are_points else sample.weights) * (rows == own)[chosen, None],
                "h": sample.h,
                "cells": sample.cells[:, None],
                "xi": xi[side].T[:, None],
                "normals": sample.normal,
            }
            parts.append(jax.tree.map(lambda a, shape=sample.weights.shape: _rows(a, shape), columns))
        yield Batch(**jax.tree.map(lambda *arrays: np.concatenate(arrays), *parts))


def _rows(array: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """From (..., k, q), or what broadcasts to that, to (k q, ...)."""
    return np.broadcast_to(array, array.shape[:-2] + shape).reshape(*array.shape[:-2], -1).T


def _selected(mesh: Mesh, on: Where | None) -> tuple[np.ndarray, np.ndarray | None, bool]:
    """The cells, which facet or vertex of each if not all of it, and whether those are vertices."""
    if (cells := np.arange(len(mesh.cells)) if on is None else mesh.region(on)) is not None:
        if not len(cells):
            raise InputError(f"The region {on!r} has no cells.")
        return cells, None, False
    assert on is not None
    vertices = mesh.vertices(on)
    return *(vertices or mesh.facets(on)), vertices is not None


def _degree(solution: Contents, dim: int, count: int) -> int:
    """Above the square of the elements' degree by as much as a network is more accurate than they."""
    interpolant: PyTree = solution.interpolant
    if isinstance(interpolant, fdm.Interpolant):
        own = interpolant.accuracy - 1
    else:
        own = max(getattr(element, "degree", element) for element, _ in interpolant.fields)
    affordable = 2 * int((CHEAP / count) ** (1 / max(dim, 1))) - 1
    return max(2 * own + (9, 9, 5, 3)[dim], min(affordable, 2 * own + 19))
