"""Estimates of the error on a grid, from the patches' own residual on a grid of half the spacing."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache, partial

import numpy as np

from jaxprec import linalg
from jaxprec.equations import Assembler, Jacobians, Step, first_history
from jaxprec.errors import TooLargeError
from jaxprec.fdm.assembly import halved
from jaxprec.linalg import krylov
from jaxprec.local.blend import Weights
from jaxprec.local.collocation import Collocation, Sampled
from jaxprec.local.estimate import ASSEMBLIES, OFFSET, Estimate, time_derivatives, worst_spots
from jaxprec.local.patches import CellPatches

MOST = {1: 4_000_000, 2: 500_000, 3: 125_000}  # by dimension, the unknowns of the finer grid
FACTORED = 20_000  # of those unknowns, in a march
# The finer grid has an error of its own, which it cannot see, and more so where no smooth patch fits.
UNSEEN, ROUGH = 1.25, 1.3


class Halved:
    """The finer grid of a `Collocation`. Its nodes lie at the coarse ones and midway between them."""

    def __init__(self, coarse: Collocation) -> None:
        self.coarse, self.fine = coarse, Collocation(halved(coarse.system), coarse.devices, coarse.covers)
        self.system, self.grid = self.fine.system, self.fine.interpolant.grid
        widths = [np.convolve(np.diff(axis), [1, 1]) for axis in self.grid.axes]
        masses = np.prod(np.meshgrid(*widths, indexing="ij"), axis=0).ravel()
        self.masses = np.concatenate([masses.repeat(size) for size in coarse.covers.sizes]) / masses.sum()
        self._stencils = coarse.interpolant.stencils(self.grid.points)
        self._factored: tuple[np.ndarray, linalg.Preconditioner] | None = None  # and its matrix's diagonal

    @classmethod
    def of(cls, coarse: Collocation) -> Halved | None:
        """None if it would be too large."""
        dofs = coarse.system.dofs
        try:
            return cls(coarse) if len(dofs) * 2**dofs.dim <= MOST[dofs.dim] else None
        except TooLargeError:
            return None

    def interpolated(self, values: np.ndarray) -> Sampled:
        """The function that `Direct` would make of values (N,) on the coarse grid."""
        columns = [(values[own] * shares).sum(axis=1) for own, shares in self._stencils]
        return self.fine.differenced(np.stack(columns, axis=1))

    def steady(self, function: Weights | np.ndarray, discrete: np.ndarray, floors: np.ndarray) -> Estimate:
        """Of patches, or of interpolated values (N,). `discrete` is the solution of the stencils."""
        step, theirs = Step.steady(), self.interpolated(discrete)
        values, jets = (
            self.fine.sampled(function) if isinstance(function, dict) else self.interpolated(function)
        )
        rough = not isinstance(function, dict) or is_rough(function)
        row = Assembler(self.system).linearise(step, values[None])[0]
        error = self.solver(row)(self.fine.residual_of(step.inputs([jets]), values))
        return self.estimate(iter([(values, error, 0 * error, theirs[0])]), rough, floors)

    def marched(
        self,
        steps: Sequence[Step],
        levels: Sequence[Weights] | None,
        discrete: np.ndarray,
        times: np.ndarray,
        floors: np.ndarray,
    ) -> Estimate | None:
        """As `estimate.marched`. `levels` and `discrete` both start with the history of the first step.

        With no `levels`, the estimate is that of the `discrete` ones.
        """
        if len(steps) <= max(self.system.evolution.orders):
            return None

        @lru_cache(8)
        def level(k: int) -> Sampled:
            return self.interpolated(discrete[k]) if levels is None else self.fine.sampled(levels[k])

        rough = levels is None or any(map(is_rough, levels))
        return self.estimate(self._carried(steps, level, discrete, times), rough, floors)

    def _carried(
        self, steps: Sequence[Step], level: Callable[[int], Sampled], discrete: np.ndarray, times: np.ndarray
    ) -> Iterator[tuple[np.ndarray, ...]]:
        system, depth = self.system, len(discrete) - len(steps)
        assert system.discretisation is not None
        start = first_history(system.start(times[0]), depth)
        past = [np.stack([level(k)[0] - given] * 2, axis=1) for k, given in enumerate(start)]
        is_fixed = system.is_linear and not any(f.depends_on_time() for f in system.discretisation.forms)
        every, table = len(steps) if is_fixed else math.ceil(len(steps) / ASSEMBLIES), steps[0].table
        width = min(max(system.evolution.orders) + 3, len(times))
        for n, step in enumerate(steps):
            values, jets = zip(*map(level, range(n, n + depth + 1)), strict=True)
            if n % every == 0 or not np.array_equal(table, step.table):
                row, table = Assembler(system).linearise(step, np.stack(values))[0], step.table
                solve = partial(np.apply_along_axis, self.solver(row), 0)
            near = np.arange(width) + np.clip(n + 1 - width // 2, 0, len(times) - width)
            better = time_derivatives(times[near], float(step.time))
            states = np.tensordot(better, [level(k)[1] for k in (near + depth - 1).tolist()], 1)
            inputs = step.inputs(jets)
            loads = [
                self.fine.residual_of(i, values[-1]) for i in (replace(inputs, states=tuple(states)), inputs)
            ]
            past, error = row.substitute(solve, past, np.stack(loads, axis=1))
            yield (
                values[-1],
                error[:, 0],
                error[:, 0] - error[:, 1],
                self.interpolated(discrete[n + depth])[0],
            )

    def solver(self, row: Jacobians) -> Callable[[np.ndarray], np.ndarray]:
        """A large march takes many matrices. It iterates with rough factors, which similar ones share."""
        is_long = self.system.is_time_dependent and self.grid.dim > 1 and self.system.size > FACTORED
        if self.grid.dim < 3 and not is_long:
            return linalg.lu(row.matrix).solve
        diagonal = row.matrix.diagonal()
        if not (self._factored and (abs(diagonal - self._factored[0]) <= abs(diagonal) / 2).all()):
            self._factored = diagonal, linalg.ilu(row.matrix, 1e-3 if is_long else None)
        solve = partial(linalg.solve_on_host, self._factored[1])
        return lambda b: krylov.solve(lambda x: solve(row.matrix @ x), solve(b), 1e-4)

    def estimate(self, levels: Iterator[tuple[np.ndarray, ...]], rough: bool, floors: np.ndarray) -> Estimate:
        """From each level's values, their error, the time step's part of it, and the stencils' values."""
        dofs, squares, means = self.system.dofs, np.zeros((4, len(self.masses))), []
        for values, error, of_time, theirs in levels:
            means.append(np.bincount(dofs.components, self.masses * values))
            parts = [values - means[-1][dofs.components], error, of_time, theirs - values + error]
            squares += self.masses * np.square(parts)
        sums = np.array([np.bincount(dofs.field_of_unknown, row) for row in squares]) / len(means)
        spreads = np.sqrt(sums[0] + np.bincount(dofs.field_of_component, np.var(means, axis=0)))
        sizes = np.sqrt(spreads**2 + np.bincount(dofs.field_of_component, np.mean(means, axis=0) ** 2))
        is_constant = spreads < np.maximum(1e3 * floors, 1e-12 * sizes)
        scales = np.where(is_constant, np.maximum(sizes, 1e8 * floors), np.minimum(sizes, OFFSET * spreads))
        errors, of_time, theirs = np.sqrt(sums[1:]) / scales
        excess = (errors / np.maximum(theirs, 100 * floors / scales)).max()
        errors = UNSEEN * (errors + rough * (ROUGH - 1) * (errors - of_time).clip(0))
        worst = (
            squares[1][dofs.field_of_unknown == errors.argmax()]
            .reshape(len(self.grid.points), -1)
            .sum(axis=1)
        )
        mesh = self.coarse.covers.covers[0].space.mesh
        at_vertices = worst.reshape(self.grid.shape)[(np.s_[::2],) * self.grid.dim].ravel()
        spots = worst_spots(mesh.points[mesh.cells], at_vertices[mesh.cells].sum(axis=1))
        return Estimate(errors, spots, float(UNSEEN * of_time.max()) or None, float(excess))


def is_rough(function: Weights) -> bool:
    """Whether there is a place that no smooth patch fits."""
    return any(isinstance(patch, CellPatches) for patch in function)
