"""Solving for the stages of one Runge-Kutta step."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.polynomial.legendre import legvander

from jaxprec.core import State
from jaxprec.core.iterate import ratio
from jaxprec.equations import Solver
from jaxprec.equations.stages import Semidiscrete, StageInverse, Stages, Tangent
from jaxprec.functions.pieces import lagrange
from jaxprec.marching.time_problem import TimeProblem
from jaxprec.nonlinear.chord import Root, chord
from jaxprec.system import DofMap

FADED = 0.01  # of a field's largest size, below which its error is no longer relative
STALE_ITERATIONS = 3  # more than with a fresh Jacobian, after which the next step takes a new one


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
        """Each field's norm in some levels (n, N), but at most twice its variation."""
        dofs = self.dofs
        moved = np.sqrt(dofs.by_field((dofs.means(values) - self.origin) ** 2))
        norms = np.minimum(dofs.rms(values), 2 * np.hypot(dofs.spreads(values), moved))
        return np.maximum(norms, np.maximum(self.least, 1e6 * self.noise))

    def relative(self, errors: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Each field's root mean square error, beyond rounding, over its scale."""
        return ratio((errors - 30 * self.noise).clip(0), self.scales(values))


@dataclass(frozen=True)
class Attempt:
    """One step to solve, with one Jacobian and from one guess.

    Attributes:
        inverse: of the step's Jacobian.
        guess: of the step's levels, (s, N).
        sizes: each field's scale, for relative errors.
        tols: for each field's relative change from one iterate to the next. With inf a field does not count.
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
        sizes = self.sizes
        dofs = sizes.dofs

        def correction(values: np.ndarray) -> np.ndarray:
            return self.inverse(equations.stage_residuals(self.stages, np.r_[start, values]))

        def excess(change: np.ndarray, values: np.ndarray) -> float:
            return (sizes.relative(dofs.rms(change), values) / self.tols).max()

        def scales(values: np.ndarray) -> np.ndarray:
            by_field = np.where(np.isfinite(self.tols), sizes.scales(values), np.inf)
            return by_field[dofs.field_of_unknown]

        return chord(correction, self.guess, excess, scales)


class Stepper:
    """Solves step after step, and keeps a nonlinear system's Jacobian while the iteration converges quickly.

    Its entries in the march's `state`:

        origin      each component's initial mean
        peak        each field's largest size so far
        point       the step length that the Jacobian is for, and the states and the time at which it is taken
        fresh       the iterations that the first step with that Jacobian took
        iterations  those of all the steps so far
    """

    def __init__(self, march: TimeProblem, solver: Solver, state: State) -> None:
        self.march = march
        self.solver = solver
        self._state = state
        self._tangent: Tangent | None = None  # at the state's point

    def begin(self, values: np.ndarray) -> None:
        """Fill the state's entries from the initial values (N,)."""
        dofs = self.march.system.dofs
        zeros = np.zeros(len(dofs.fields))
        origin = dofs.means(values)
        peak = Sizes(dofs, origin, zeros, zeros).scales(values[None])
        self._state.update(origin=origin, peak=peak, point=None, fresh=0, iterations=0)

    def solve(
        self, stages: Stages, start: np.ndarray, guess: np.ndarray, tol: float
    ) -> tuple[Attempt, Root | None]:
        """Solve a step with the last Jacobian if that is for this length and serves, or with a new one."""
        state = self._state
        equations = self.march.equations
        tols = np.full(len(state["peak"]), tol)
        while True:
            is_reused = bool(state["point"]) and abs(state["point"][0] / stages.length - 1) < 1e-6
            if not (is_reused or equations.fixed_tangent):
                middle = stages.scheme.table(stages.length, [0.5])[:3, 0] @ np.r_[start, guess]
                state["point"] = stages.length, middle, stages.start + stages.length / 2
                self._tangent = None
            if self._tangent is None:
                with self.march.problem.clock.phase("assembly"):
                    self._tangent = equations.fixed_tangent or equations.tangent(*state["point"][1:])
            attempt = self.attempt(stages, self._tangent, guess, tols)
            root = attempt.solve(equations, start)
            if root:
                state["iterations"] += root.iterations
                if not is_reused:
                    state["fresh"] = root.iterations
            if not root or root.iterations >= state["fresh"] + STALE_ITERATIONS:
                state["point"] = None
            if root or not is_reused:
                return attempt, root

    def attempt(self, stages: Stages, tangent: Tangent, guess: np.ndarray, tols: np.ndarray) -> Attempt:
        inverse = StageInverse(stages, tangent, self.solver)
        noise = self.march.system.dofs.rms(inverse.noise(guess[-1]))
        return Attempt(inverse, guess, self.sizes(noise), tols)

    def sizes(self, noise: np.ndarray) -> Sizes:
        """The fields' scales as the march has found them so far, with this `noise` from rounding."""
        return Sizes(self.march.system.dofs, self._state["origin"], FADED * self._state["peak"], noise)


def extrapolated(
    stages: Stages, values: np.ndarray, trend: tuple[float, float, np.ndarray] | None
) -> np.ndarray:
    """A guess (s, N) of the levels of a step that starts at `values`.

    The `trend` is the start, the length and the levels of the last step that was solved. Beyond that one's
    end, its Legendre series is cut at the smallest term.
    """
    constant = np.tile(values, (stages.scheme.stages, 1))
    if trend is None:
        return constant
    last_start, last_length, last_levels = trend
    knots = stages.scheme.knots
    at = (stages.ends - last_start) / last_length
    if at[-1] <= 1 + 1e-9:
        return lagrange(knots, at)[0] @ last_levels
    modes = np.linalg.solve(legvander(2 * knots - 1, len(at)), last_levels)[1:]
    terms = legvander(2 * at - 1, len(at))[:, 1:] - 1
    sizes = np.linalg.norm(modes, axis=1) * terms[-1]
    kept = 1 + np.maximum(sizes, np.r_[sizes[1:], 0]).argmin()  # as every other term may vanish
    return constant + terms[:, :kept] @ modes[:kept]
