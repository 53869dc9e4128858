"""Integrals of a function of the solution over a part of its mesh, and over time."""

from __future__ import annotations

from functools import partial
from numbers import Integral

import jax
import numpy as np
from numpy.typing import ArrayLike

from jaxprec import fdm
from jaxprec.errors import InputError
from jaxprec.functions import Interpolant
from jaxprec.kernels import array_module
from jaxprec.mesh import Where
from jaxprec.solution import laws, members, timeline, traced_integrals
from jaxprec.solution.batches import Rule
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
    """The result of `Solution.integrate`."""
    if solution.interpolant is None:
        raise InputError("The solution of a bare matrix has no mesh to integrate over.")
    laws.require_function(integrand)
    times, shares = instants(solution.times, time, during)
    interpolant = solution.interpolant.raised(max(solution.raised_by - 2, 0))  # the rule has degrees to spare
    rule = _rule(interpolant, on, degree)
    function = members.differentiable(solution)
    if function is None:
        total = _over_space(solution, integrand, rule, times)
    else:
        total = traced_integrals.over_space(solution, function, integrand, rule, times)
    return total if shares is None else jax.tree.map(partial(_summed, shares), total)


def _over_space(solution: Contents, integrand: laws.Law, rule: Rule, times: np.ndarray | None) -> PyTree:
    """The integrals, with a first axis over the `times`, from jets that are found on the host."""
    assert solution.interpolant is not None
    evaluate = laws.on_batches(solution, integrand)
    total = None
    block = BLOCK if times is not None and 4 * len(times) > solution.function.levels else 1
    xp = array_module()
    for batch in rule.batches(solution.interpolant.mesh):
        rows = [
            jax.tree.map(partial(_summed, batch.weights), evaluate(batch, x, jets))
            for x, jets in timeline.jets(solution, batch.x, times, batch.places, block)
        ]
        part = jax.tree.map(lambda *row: xp.stack(row), *rows)
        total = part if total is None else jax.tree.map(xp.add, total, part)
    return total


def _summed(weights: np.ndarray, terms: PyTree) -> PyTree:
    return (terms.T * weights).sum(axis=-1).T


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


def _rule(interpolant: Interpolant, on: Where | None, degree: int | None) -> Rule:
    mesh = interpolant.mesh
    cells = np.arange(len(mesh.cells)) if on is None else mesh.region(on)
    sides = None
    dim = mesh.dim
    if cells is None:
        assert on is not None
        vertices = mesh.vertices(on)
        cells, sides = vertices or mesh.facets(on)
        dim = -1 if vertices else mesh.dim - 1
    elif not len(cells):
        raise InputError(f"The region {on!r} has no cells.")
    return Rule(cells, sides, dim, _degree(interpolant, max(dim, 0), len(cells), degree))


def _degree(interpolant: Interpolant, dim: int, count: int, given: int | None) -> int:
    """The rule's degree. By default it exceeds that of the elements' squares: a network is no polynomial."""
    if given is not None:
        if not (isinstance(given, Integral) and 0 <= given <= 60):
            raise InputError(f"quadrature={given!r} must be a polynomial degree, from 0 to 60.")
        return given
    if isinstance(interpolant, fdm.Interpolant):
        degree = interpolant.accuracy - 1
    else:
        degree = max(interpolant.degrees)
    affordable = 2 * int((CHEAP / count) ** (1 / max(dim, 1))) - 1
    return max(2 * degree + (9, 9, 5, 3)[dim], min(affordable, 2 * degree + 19))
