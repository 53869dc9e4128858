"""Runge-Kutta steps of nodal values, and of polynomial patches."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from jaxprec.core.stepper import Attempt, Solved, Stepper
from jaxprec.equations import Step
from jaxprec.equations.stages import Semidiscrete
from jaxprec.functions import FieldFunction
from jaxprec.local.blend import Support, Weights, combined
from jaxprec.local.collocation import Collocation
from jaxprec.local.function import LocalFunction
from jaxprec.local.patches import Style
from jaxprec.local.sweeps import CONVERGED, ROUGH, ROUNDS
from jaxprec.local.variational import Variational
from jaxprec.system import System
from jaxprec.typing import PyTree

Sweep = Callable[[np.ndarray], Solved[Weights]]

LOOSE = 0.5  # of P⁻¹F: the change at which the levels are good enough to choose patches by
SETTLED = 0.3  # the share of the mesh whose patches may change in the last choice


def is_wave(system: System) -> bool:
    """Whether its patches may grow modes of their own. On a line no two modes are close enough to."""
    return max(system.evolution.orders) == 2 and system.dofs.dim > 1


@dataclass(frozen=True)
class NodalStepper(Stepper[np.ndarray]):
    """Simplified Newton iteration. `kind` makes a function of values (n, N) and the system's interpolant."""

    equations: Semidiscrete
    kind: Callable[[np.ndarray, PyTree], FieldFunction]

    def fitted(self, values: np.ndarray) -> np.ndarray:
        return values

    def values(self, levels: Sequence[np.ndarray]) -> np.ndarray:
        return np.stack(levels)

    def function(self, levels: Sequence[np.ndarray]) -> FieldFunction:
        return self.kind(np.stack(levels), self.equations.system.interpolant)

    def levels(self, function: PyTree) -> list[np.ndarray]:
        return list(function.values)

    def solve(self, attempt: Attempt, past: Sequence[np.ndarray]) -> Solved[np.ndarray] | None:
        def sweep(values: np.ndarray) -> Solved[np.ndarray]:
            values = values - attempt.inverse(self.equations.of_stages(attempt.stages, np.r_[past, values]))
            return Solved(list(values), values, values, np.zeros(len(attempt.tols)))

        solved = attempt.converge(sweep)
        if solved is None or self.equations.orders < 3:
            return solved
        return replace(solved, rate=attempt.stages.last_rate @ np.r_[past, solved.values])


@dataclass(frozen=True)
class PatchStepper(Stepper[Weights]):
    """Defect correction, as `local.sweeps` has it, of all of a step's levels at once. They share patches.

    Attributes:
        prepared: the system.
        fitted_to: makes a level of values, on patches of its own.
        share: of the elements' error, that a patch may miss by.
        style: of the patches, unless the iteration fails with it.
    """

    has_patches = True
    prepared: Variational | Collocation
    fitted_to: Callable[[np.ndarray, Style], Weights]
    share: float
    style: Style

    def fitted(self, values: np.ndarray) -> Weights:
        return self.fitted_to(values, self.style)

    def values(self, levels: Sequence[Weights]) -> np.ndarray:
        return np.stack([self.prepared.covers.at_nodes(level)[0] for level in levels])

    def function(self, levels: Sequence[Weights]) -> FieldFunction:
        return LocalFunction.stack(list(map(self.prepared.covers.function, levels)))

    def levels(self, function: PyTree) -> list[Weights]:
        return list(map(self.prepared.covers.weights, function.heads))

    def solve(self, attempt: Attempt, past: Sequence[Weights]) -> Solved[Weights] | None:
        covers, has_inertia = self.prepared.covers, max(self.prepared.system.evolution.orders) == 2
        style = max((patch.style for patch in past[1] if patch.style != Style.CELLS), default=self.style)
        for _ in range(attempt.failures // 2):
            style = style.more_careful
        patches = self._adapted(attempt, attempt.guess, ROUGH, style) if attempt.failures else list(past[1])
        sweeps = self._of_changes if has_inertia else self._of_values
        iterations, share = 0, CONVERGED / (100 if any(cover.is_cut for cover in covers.covers) else 1)
        is_final, fallback = False, None
        for choice in range(ROUNDS):
            solved = attempt.converge(sweeps(attempt, past, patches), share if is_final else LOOSE)
            if solved is None and fallback:  # new patches are no reason to shorten the step
                solved, is_final = attempt.converge(sweeps(attempt, past, fallback), share), True
            if solved is None:
                return None
            iterations += solved.iterations
            if is_final:
                break
            chosen, before = self._adapted(attempt, solved.following, self.share, style), set(patches)
            moved = sum(len(patch.vertices) for patch in chosen if patch not in before)
            if not moved and attempt.is_converged(solved, share):
                break
            is_final = moved <= SETTLED * sum(len(patch.vertices) for patch in chosen) or choice == ROUNDS - 2
            fallback, patches, attempt = patches, chosen, replace(attempt, guess=solved.following)
        return solved and replace(solved, iterations=iterations)

    def _of_values(self, attempt: Attempt, past: Sequence[Weights], patches: Sequence[Support]) -> Sweep:
        covers, residuals = self.prepared.covers, self.prepared.of_stages(attempt.stages, past)

        def sweep(targets: np.ndarray) -> Solved[Weights]:
            levels = covers.fit_each(patches, targets)
            return self._corrected(attempt, levels, residuals(levels))

        return sweep

    def _of_changes(self, attempt: Attempt, past: Sequence[Weights], patches: Sequence[Support]) -> Sweep:
        """Only the change in the step is fitted, and only the change in the constraints is imposed.

        To fit or to constrain the start again would move it a little in no time, and so give a wave a kick.
        """
        covers, stages, (rate, start) = self.prepared.covers, attempt.stages, self.values(past)
        if set(patches) != set(past[0]) or set(patches) != set(past[1]):
            past = [covers.fit(patches, rate), covers.fit(patches, start)]
        residuals, start, time = (
            self.prepared.of_stages(stages, past),
            self.values(past)[1],
            np.array(stages.start),
        )
        missed = self.prepared.residual(Step(np.eye(3, 2)[:, ::-1], time, time), past)
        missed = missed * attempt.inverse.tangent.is_held * (stages.scheme.stages > 1)

        def sweep(targets: np.ndarray) -> Solved[Weights]:
            levels = [combined([1, 1], [past[1], part]) for part in covers.fit_each(patches, targets - start)]
            solved = self._corrected(attempt, levels, residuals(levels) - missed)
            return replace(solved, rate=combined(stages.last_rate, [*past, *levels]))

        return sweep

    def _corrected(self, attempt: Attempt, levels: list[Weights], residuals: np.ndarray) -> Solved[Weights]:
        values, correction = self.values(levels), attempt.inverse(residuals)
        return Solved(levels, values, values - correction, attempt.sizes.dofs.rms(correction))

    def _adapted(self, attempt: Attempt, targets: np.ndarray, share: float, style: Style) -> list[Support]:
        """Patches that fit all the levels."""
        sizes, (wide, values) = attempt.sizes, self.prepared.covers.side_by_side(targets)
        floors = np.maximum(attempt.tols.clip(1e-9, 1) * sizes.scales(targets), 1e3 * sizes.noise)
        if is_wave(self.prepared.system):
            style = wide.for_waves(values, 1e3 * sizes.noise, style)
        return wide.adapted(values, share, np.sqrt(len(targets)) * floors, style)
