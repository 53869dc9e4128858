"""Estimates of the error against the PDE's solution, and advice on what limits it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from jaxprec.equations import Step, first_history
from jaxprec.local.blend import Weights
from jaxprec.local.enriched import Enriched, Norms, Solve
from jaxprec.local.patches import CellPatches, Style
from jaxprec.local.shared_matrix import SharedMatrix
from jaxprec.local.variational import Variational

# At a singularity, one more degree removes only a part of the error, and so finds only that part.
SINGULAR = 1.3
OFFSET = 2.0  # a field's norm counts as at most this many times its spread
ASSEMBLIES = 12  # the most in a march whose Jacobian changes


@dataclass(frozen=True)
class Estimate:
    """Relative errors in L2.

    Attributes:
        errors: of each field.
        spots: points (k, d) near which most of it arises. None if it is spread over the mesh.
        of_time: of a march, the part that the time step makes, for the field that has most of it.
        excess: the error over that of the mesh's own elements, in the field and the norm, L2 or energy,
            in which it is largest. Zero if it is surely small.
    """

    errors: np.ndarray
    spots: np.ndarray | None
    of_time: float | None = None
    excess: float = 0.0


def steady(
    variational: Variational, function: Weights, discrete: np.ndarray, coarse: Solve, floors: np.ndarray
) -> Estimate:
    """`discrete` is the patches' values less A⁻¹F of them, and `coarse` is P⁻¹.

    A field that is constant is measured against a multiple of its entry of `floors`.
    """
    rich, step, dofs = Enriched(variational), Step.steady(), variational.system.dofs
    residual = rich.residual(step, [function])
    error = rich.solver(rich.matrices(step, [function])[0], coarse)(*residual)
    found = of_norms(variational, [norms := rich.norms(error, function)], [function], floors)
    least = np.maximum(dofs.rms(variational.covers.at_nodes(function)[0] - discrete) / 10, 1e3 * floors)
    if (np.sqrt(norms.errors) < least).all():  # the discrete solution is far further off
        return found
    nodal = variational.covers.fit(variational.covers.largest(Style.CELLS), discrete)
    theirs = rich.norms(rich.prolongation @ discrete - rich.at_nodes(function) + error, nodal)
    ratios = [norms.errors / theirs.errors, norms.cells.sum(axis=1) / theirs.cells.sum(axis=1)]
    return replace(found, excess=float(np.sqrt(np.where(np.sqrt(norms.errors) > least, ratios, 0).max())))


def marched(
    variational: Variational,
    steps: Sequence[Step],
    levels: Sequence[Weights],
    times: np.ndarray,
    floors: np.ndarray,
) -> Estimate | None:
    """The scheme carries the error from step to step, on the richer elements. None for too few steps.

    `levels` start with the history of the first step. The time step's part is driven by what the residual
    would change by with u and its derivatives taken from a polynomial through more levels.
    """
    rich, system, depth = Enriched(variational), variational.system, len(levels) - len(steps)
    orders, covers = variational.quadrature.orders, variational.covers
    if len(steps) < orders:
        return None
    nodal = np.stack([covers.at_nodes(level)[0] for level in levels])
    start = first_history(rich.start(times[0]), depth)
    history = [
        np.stack([rich.at_nodes(level) - given, 0 * given], 1)
        for level, given in zip(levels, start, strict=False)
    ]
    norms, of_time, table, solve = [], [], None, None
    every = len(steps) if system.is_linear and not rich.varies else math.ceil(len(steps) / ASSEMBLIES)
    for n, step in enumerate(steps):
        own = levels[n : n + depth + 1]
        if n % every == 0:
            matrices, table = rich.matrices(step, own), None
        if table is None or not np.array_equal(table, step.table[:, -1]):
            table = step.table[:, -1]
            solve = rich.solver(SharedMatrix.combined(table, matrices))
        near = np.arange(width := min(orders + 2, len(times))) + np.clip(
            n + 1 - width // 2, 0, len(times) - width
        )
        better = time_derivatives(times[near], float(step.time)) @ nodal[near + depth - 1]
        defects = better - step.table @ nodal[n : n + depth + 1]
        residual, held = rich.residual(step, own)
        loads = np.stack([residual, 0 * residual], axis=1)
        for row, matrix, defect in zip(step.table, matrices, defects, strict=False):
            loads -= matrix @ np.tensordot(row[: len(history)], history, 1)
            loads[:, 1] += matrix @ (rich.prolongation @ defect)
        assert solve is not None
        history = [*history[1:], solve(loads, np.stack([held, 0 * held], axis=1), history[-1])]
        norms.append(
            replace(rich.norms(history[-1].sum(axis=1), own[-1]), cells=rich.indicators(history[-1][:, 0]))
        )
        of_time.append(rich.norms(history[-1][:, 1], own[-1]))
    part = of_norms(variational, of_time, [], floors).errors.max()
    return replace(of_norms(variational, norms, levels, floors, part), of_time=float(part))


def time_derivatives(times: np.ndarray, time: float) -> np.ndarray:
    """From the values at `times` to their polynomial and its first two derivatives at `time`, (3, n)."""
    span = np.ptp(times)
    powers = np.linalg.inv(np.vander((times - time) / span, increasing=True))
    return np.pad(powers, ((0, 1), (0, 0)))[:3] * np.array([1, 1 / span, 2 / span**2])[:, None]


def of_norms(
    variational: Variational,
    norms: Sequence[Norms],
    levels: Sequence[Weights],
    floors: np.ndarray,
    exact: float = 0.0,
) -> Estimate:
    errors, variances = (
        np.mean([getattr(n, name) for n in norms], axis=0) for name in ("errors", "variances")
    )
    means, starts = np.array([n.means for n in norms]), np.cumsum([0, *variational.covers.sizes[:-1]])
    spreads = np.sqrt(variances + np.add.reduceat(means.var(axis=0), starts))
    sizes = np.sqrt(spreads**2 + np.add.reduceat(means.mean(axis=0) ** 2, starts))
    is_constant = spreads < np.maximum(1e3 * floors, 1e-12 * sizes)
    relative = np.sqrt(errors) / np.where(
        is_constant, np.maximum(sizes, 1e8 * floors), np.minimum(sizes, OFFSET * spreads)
    )
    cover = variational.covers.covers[int(relative.argmax())]
    spots = worst_spots(cover.vertices[cover.corners], np.asarray(sum(n.cells[cover.field] for n in norms)))
    is_rough = any(isinstance(patch, CellPatches) for level in levels for patch in level)
    if is_rough or (levels and spots is not None):
        relative += (SINGULAR - 1) * (relative - exact).clip(0)
    return Estimate(relative, spots)


def worst_spots(corners: np.ndarray, indicators: np.ndarray) -> np.ndarray | None:
    """Up to three places that hold half of the sum of the cells' indicators, each within a few cells."""
    centres, left, spots = corners.mean(axis=1), indicators.copy(), list[np.ndarray]()
    while len(spots) < 3 and left.sum() > indicators.sum() / 2:
        spots.append(centre := centres[worst := left.argmax()])
        left[np.linalg.norm(centres - centre, axis=1) < 3 * np.ptp(corners[worst], axis=0).max()] = 0
    return np.array(spots) if spots and left.sum() <= indicators.sum() / 2 else None
