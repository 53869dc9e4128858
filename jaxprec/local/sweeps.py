"""Defect correction: fit the polynomial patches to their own values less P⁻¹F, again and again.

With F the patches' own residual, the fixed point is far closer to the PDE's solution than the mesh's is. The
iterate is the fit's target at the nodes, which makes it independent of the patches.
"""

from __future__ import annotations

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from jaxprec.equations import Equations, ForwardSubstitution
from jaxprec.errors import NEWTON_REMEDY, DivergenceError
from jaxprec.local.blend import Covers, Support, Weights
from jaxprec.local.patches import Style
from jaxprec.system import DofMap

ROUGH = 1.0  # of the elements' error: what a patch may miss by while the targets have the mesh's own noise
CONVERGED = 0.03  # of P⁻¹F: a smaller change leaves nothing that the patches could fit
ROUND_OFF = 1e-11  # of a field's spread
SWEEPS = 50  # the most on one choice of patches
PATIENCE = 6  # sweeps, in which the change must shrink
ROUNDS = 3  # the most choices of patches
NEWTON_STEPS = 100
CLOSE = 2e-2  # the length of Newton's last step, after which its Jacobian is kept
HALVINGS = 10
DIVERGED = 1e8  # times the length of Newton's first step


@dataclass(frozen=True)
class Sweep:
    """The patches fitted to `target`, their `values` at the nodes, and `correction`, which is P⁻¹F."""

    target: np.ndarray
    function: Weights
    values: np.ndarray
    correction: np.ndarray
    is_converged: bool = False

    @property
    def following(self) -> np.ndarray:
        """The next target."""
        return self.values - self.correction

    @property
    def change(self) -> np.ndarray:
        return self.following - self.target


Sweeps = Generator[Sweep, None, Sweep]


def round_off(dofs: DofMap, values: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """For each field, the size of the changes that are rounding errors."""
    return ROUND_OFF * dofs.spreads(values) + 10 * dofs.rms(noise) + 1e-300


@dataclass
class Sweeper:
    """One steady system or time step.

    Attributes:
        covers: the patches to choose from.
        equations: whose residual is that of the finite-element function with some nodal values.
        own: F of a function, with its own derivatives.
        invert: makes P⁻¹ for the Jacobian at some nodal values.
        inverse: the latest that it made.
        left: how many more sweeps may be taken.
        style: of the patches that it chooses.
        enough: each field's change at which sweeps may stop.
    """

    covers: Covers
    equations: Equations
    own: Callable[[Weights], np.ndarray]
    invert: Callable[[np.ndarray], ForwardSubstitution]
    inverse: ForwardSubstitution
    left: int
    style: Style = Style.STANDARD
    enough: np.ndarray | float = 0.0

    def sweep(self, patches: Sequence[Support], target: np.ndarray, *, is_own: bool) -> Sweep:
        """A nodal sweep iterates with P, as from afar P's error of an offset would swamp the rest."""
        function = self.covers.fit(patches, target)
        values, inverse = self.covers.at_nodes(function)[0], self.inverse
        with np.errstate(all="ignore"):
            residual = self.own(function)[None] if is_own else self.equations.residuals(values[None])
            correction = (inverse if is_own else inverse.iterated(1e-10, rough=True))(residual)[0]
        self.left -= 1
        return Sweep(target, function, values, correction)

    def approach(self, target: np.ndarray) -> np.ndarray:
        """A target near the discrete solution, by damped Newton steps on the patches' nodal values."""
        if self.equations.is_linear:
            return self.sweep(self.covers.largest(self.style), target, is_own=False).following
        is_damped, dofs, first = True, self.equations.dofs, 0.0
        for step in range(NEWTON_STEPS):
            patches = self.adapted(target, ROUGH)
            if step:
                self.inverse = self.invert(self.covers.at_nodes(self.covers.fit(patches, target))[0])
            sweep = self.sweep(patches, target, is_own=False)
            if not np.isfinite(lengths := dofs.rms(sweep.change)).all():
                break
            if (lengths < CLOSE * self.scales(sweep.following)).all() or self.left <= 1:
                return sweep.following
            length = float(np.linalg.norm(sweep.change))
            if length > DIVERGED * (first := first or length):
                break
            damping = self._damping(target, sweep.change) if is_damped else None
            # Out of a hollow of the residual only full steps lead.
            is_damped, target = damping is not None, target + (damping or 1.0) * sweep.change
        raise DivergenceError(f"Newton's method did not converge in {step + 1} iterations. {NEWTON_REMEDY}")

    def converge(self, patches: Sequence[Support], target: np.ndarray, is_own: bool, enough: float) -> Sweeps:
        """The best sweep on these patches, by Anderson acceleration.

        It stops early once the change is `enough` times the first.
        """
        best = sweep = self.sweep(patches, target, is_own=is_own)
        if not np.isfinite(sweep.change).all():
            return sweep
        dofs, floors = self.equations.dofs, self.floors(sweep.following)
        scales = (dofs.spreads(sweep.following) + 1e4 * floors) * np.sqrt(np.bincount(dofs.field_of_unknown))
        weights, floors = (
            1 / scales[dofs.field_of_unknown],
            np.maximum(floors, self.enough + enough * dofs.rms(sweep.change)),
        )
        # Beyond an interface the field can vary a thousand times less, and its flux as much.
        share = CONVERGED / (100 if any(cover.is_cut for cover in self.covers.covers) else 1)
        demand = 1.3 if self.style >= Style.CAUTIOUS else 4  # as little is left to try
        targets, changes, least = [], [], list[float]()
        for _ in range(SWEEPS):
            if (dofs.rms(sweep.change) <= np.maximum(floors, share * dofs.rms(sweep.correction))).all():
                return replace(sweep, is_converged=True)
            targets.append(sweep.following)
            changes.append(weights * sweep.change)
            if (length := float(np.linalg.norm(changes[-1]))) < min(least, default=np.inf):
                best = sweep
            least.append(min([length, *least[-1:]]))
            if (len(least) > PATIENCE and least[-1] > least[-1 - PATIENCE] / demand) or self.left <= 0:
                break
            yield sweep
            differences = np.diff(changes, axis=0)
            norms = np.linalg.norm(differences, axis=1) + 1e-300
            mixing = np.linalg.lstsq(differences.T / norms, changes[-1], 1e-8)[0] / norms
            sweep = self.sweep(patches, targets[-1] - mixing @ np.diff(targets, axis=0), is_own=is_own)
            if not np.isfinite(sweep.change).all():
                break
        is_close = dofs.rms(best.change) <= np.maximum(
            1e3 * self.floors(target), 5 * CONVERGED * dofs.rms(best.correction)
        )
        return replace(best, is_converged=bool(is_close.all()))

    def refine(
        self,
        patches: Sequence[Support],
        target: np.ndarray,
        share: float,
        enough: float = 0.0,
    ) -> Sweeps:
        """`converge`, on patches chosen again until they miss by a `share` of the elements' error."""
        for choice in range(ROUNDS):
            sweep = yield from self.converge(patches, target, True, enough)
            if not sweep.is_converged or self.left <= 0:
                break
            target = sweep.following
            chosen, before = self.adapted(target, share), set(patches)
            moved = sum(len(patch.vertices) for patch in chosen if patch not in before)
            if moved <= (0.02 * sum(len(patch.vertices) for patch in chosen) if choice else 0):
                break
            patches = chosen
        return sweep

    def settle(self, target: np.ndarray, share: float) -> Sweeps:
        """`refine` from a target near the discrete solution, in ever more careful styles until one converges.

        In the end the patches are the elements, and settle for their residual.
        """
        while self.style != Style.CELLS:
            sweep = yield from self.refine(self.adapted(target, ROUGH), target, share)
            if sweep.is_converged or (self.left <= 0 and np.isfinite(sweep.change).all()):
                return sweep
            self.style = self.style.more_careful
        sweep = yield from self.converge(self.covers.largest(self.style), target, False, 0.0)
        if not sweep.is_converged and self.left > 0:
            raise DivergenceError(f"Newton's method did not converge. {NEWTON_REMEDY}")
        return sweep

    def adapted(self, target: np.ndarray, share: float) -> list[Support]:
        return self.covers.adapted(target, share, 100 * self.floors(target), self.style)

    def floors(self, values: np.ndarray) -> np.ndarray:
        return round_off(self.equations.dofs, values, self.inverse.noise(values[None]))

    def scales(self, values: np.ndarray) -> np.ndarray:
        """Each field's spread, but well above rounding, which is all there is in a field that is constant."""
        return self.equations.dofs.spreads(values) + 1e4 * self.floors(values)

    def _damping(self, target: np.ndarray, change: np.ndarray) -> float | None:
        """The largest share of the step after which the next would be shorter (Deuflhard)."""
        for damping in 0.5 ** np.arange(HALVINGS + 1):
            trial = target + damping * change
            after = self.sweep(self.adapted(trial, ROUGH), trial, is_own=False).change
            if np.linalg.norm(after) < (1 - damping / 4) * np.linalg.norm(change):
                return float(damping)
        return None
