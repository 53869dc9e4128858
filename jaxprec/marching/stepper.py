"""Solving for the stages of one Runge-Kutta step."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from jaxprec.core.iterate import ratio
from jaxprec.equations.stages import Semidiscrete, StageInverse, Stages
from jaxprec.nonlinear.chord import Root, chord
from jaxprec.system import DofMap


@dataclass(frozen=True)
class Sizes:
    """What errors are measured against, for each field.

    Attributes:
        dofs: of the system.
        origin: each component's initial mean, so that an offset such as 300 K does not count as size.
        least: scales below which a field that has been larger does not shrink.
        noise: the size of rounding errors.
    """

    dofs: DofMap
    origin: np.ndarray
    least: np.ndarray
    noise: np.ndarray

    def scales(self, values: np.ndarray) -> np.ndarray:
        """The norm of some levels (n, N), but at most twice their variation."""
        dofs = self.dofs
        moved = np.sqrt(dofs.by_field((dofs.means(values) - self.origin) ** 2))
        own = np.minimum(dofs.rms(values), 2 * np.hypot(dofs.spreads(values), moved))
        return np.maximum(own, np.maximum(self.least, 1e6 * self.noise))

    def relative(self, errors: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Each field's root mean square error, beyond rounding, over its scale."""
        return ratio((errors - 30 * self.noise).clip(0), self.scales(values))


@dataclass(frozen=True)
class Attempt:
    """One step to solve.

    Attributes:
        inverse: with the step's `stages`.
        guess: of its levels, (s, N).
        sizes: each field's scale, for relative errors.
        tols: for each field's relative change from one iterate to the next.
    """

    inverse: StageInverse
    guess: np.ndarray
    sizes: Sizes
    tols: np.ndarray

    @property
    def stages(self) -> Stages:
        return self.inverse.stages

    def solve(self, equations: Semidiscrete, start: np.ndarray) -> Root | None:
        """The levels, from the rate and the values at the `start`. None if chord steps do not converge."""
        sizes, dofs = self.sizes, self.sizes.dofs
        return chord(
            lambda values: self.inverse(equations.of_stages(self.stages, np.r_[start, values])),
            self.guess,
            lambda change, values: (sizes.relative(dofs.rms(change), values) / self.tols).max(),
            lambda values: np.where(np.isfinite(self.tols), sizes.scales(values), np.inf)[
                dofs.field_of_unknown
            ],
        )
