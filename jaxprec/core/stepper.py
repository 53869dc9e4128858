"""What a method must supply to take Runge-Kutta steps, and the iteration that solves for their stages."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Generic, TypeVar

import numpy as np

from jaxprec.core.iterate import ratio
from jaxprec.equations.stages import StageInverse, Stages
from jaxprec.functions import FieldFunction
from jaxprec.system import DofMap

L = TypeVar("L")

ITERATIONS = 30
PATIENCE = 4  # iterations, in which the change must halve
NEARLY = 10  # times the change that was asked for, at which an iteration may stall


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
class Solved(Generic[L]):
    """The s levels of a step.

    Attributes:
        levels: in the stepper's own terms.
        values: theirs at the unknowns, (s, N).
        following: the next iterate, which is those less P⁻¹F.
        misfit: for each field, how far the levels are from solving the equations however long one iterates.
        rate: at the step's end, if the equations are of second order in time.
        iterations: taken so far.
        change: each field's, in the last of them.
    """

    levels: Sequence[L]
    values: np.ndarray
    following: np.ndarray
    misfit: np.ndarray
    rate: L | None = None
    iterations: int = 1
    change: np.ndarray | float = np.inf


@dataclass(frozen=True)
class Attempt:
    """One step to solve.

    Attributes:
        inverse: with the step's `stages`.
        guess: of its levels, (s, N).
        sizes: against which
        tols: each field's change from one iterate to the next is to be small.
        failures: how many attempts from this time have not converged.
    """

    inverse: StageInverse
    guess: np.ndarray
    sizes: Sizes
    tols: np.ndarray
    failures: int = 0

    @property
    def stages(self) -> Stages:
        return self.inverse.stages

    def is_converged(self, solved: Solved[L], share: float, slack: float = 1.0) -> bool:
        """A change within a `share` of the misfit is small enough too."""
        excess = solved.change - slack * share * solved.misfit
        return bool((self.sizes.relative(excess, solved.following) <= slack * self.tols).all())

    def converge(self, sweep: Callable[[np.ndarray], Solved[L]], share: float = 0.0) -> Solved[L] | None:
        """Anderson's acceleration of `sweep`."""
        dofs, target, followings, changes = self.sizes.dofs, self.guess, [], []
        best, least = None, [np.inf] * PATIENCE
        for count in range(1, ITERATIONS + 1):
            with np.errstate(all="ignore"):
                solved = sweep(target)
                solved = replace(
                    solved, iterations=count, change=dofs.rms(change := solved.following - target)
                )
            if not np.isfinite(solved.change).all():
                break
            if self.is_converged(solved, share):
                return solved
            if count == 1:
                weights = (np.isfinite(self.tols) / (self.sizes.scales(solved.following) + 1e-150))[
                    dofs.field_of_unknown
                ]
            followings.append(solved.following)
            changes.append((weights * change).ravel())
            if (length := float(np.linalg.norm(changes[-1]))) < least[-1]:
                best = solved if self.is_converged(solved, share, NEARLY) else None
            least.append(min(length, least[-1]))
            if least[-1] > least[-1 - PATIENCE] / 2 or length > 100 * least[-1]:
                break
            differences = np.diff(changes, axis=0)
            norms = np.linalg.norm(differences, axis=1) + 1e-300
            mixing = np.linalg.lstsq(differences.T / norms, changes[-1], 1e-8)[0] / norms
            target = solved.following - np.tensordot(mixing, np.diff(followings, axis=0), 1)
        return best and replace(best, iterations=count)


class Stepper(ABC, Generic[L]):
    """How a method represents a time level, as an L, and solves for those of a step."""

    has_patches: ClassVar[bool] = False

    @abstractmethod
    def fitted(self, values: np.ndarray) -> L:
        """The level that stands for values (N,) at the unknowns."""

    @abstractmethod
    def values(self, levels: Sequence[L]) -> np.ndarray:
        """(n, N)."""

    @abstractmethod
    def function(self, levels: Sequence[L]) -> FieldFunction:
        """As a solution and a checkpoint hold them."""

    @abstractmethod
    def levels(self, function: FieldFunction) -> list[L]:
        """The inverse of `function`."""

    @abstractmethod
    def solve(self, attempt: Attempt, past: Sequence[L]) -> Solved[L] | None:
        """From the rate and the level at the step's start. None if the iteration does not converge."""
