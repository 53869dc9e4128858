"""Choosing the lengths of Runge-Kutta steps: the error of one, and the ladder that they stay on."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.polynomial.legendre import legvander

from jaxprec.equations.runge_kutta import RungeKutta
from jaxprec.equations.stages import Semidiscrete, StageInverse, Stages
from jaxprec.functions.pieces import lagrange

DEEPEST = 40  # rung, whose steps are taken whatever their error: they straddle a jump in the data
FIRST, HIGHEST = 4, 2  # rungs
LEAP = 3  # the most rungs from one step to the next


def defect_errors(
    equations: Semidiscrete, inverse: StageInverse, levels: np.ndarray, times: np.ndarray
) -> np.ndarray:
    """Each field's largest error in a step, from the residual of its polynomial between the nodes.

    As in Hairer and Wanner's embedded formula, the real factors turn a residual into an error, which holds
    for stiff components too. The residual at the nodes is not the time step's, and so is taken off. Data are
    also looked at at each of the user's `times`, so that no pulse that those resolve is stepped over.
    """
    stages, scheme, dofs = inverse.stages, inverse.stages.scheme, equations.system.dofs

    def residuals(at: np.ndarray) -> np.ndarray:
        u, slope, curvature, rate = scheme.table(stages.length, at)
        states = np.stack([u, slope, curvature + inverse.shift / stages.length * (slope - rate)]) @ levels
        return equations.residuals(states, states[0], *[stages.start + stages.length * at] * 2)

    gaps, kept = np.unique(np.r_[0, scheme.nodes, 1]), (times - stages.start) / stages.length
    groups, kept = [(gaps[1:] + gaps[:-1]) / 2], kept[(kept > 0) & (kept < 1)]
    if equations.reads_time and len(kept) > scheme.stages:
        groups += np.array_split(kept, len(kept) // scheme.stages)
    at_nodes, errors = residuals(scheme.nodes), []
    for at in groups:
        for defect in residuals(at) - lagrange(scheme.nodes, at)[0] @ at_nodes:
            errors.append(dofs.rms(inverse.solver(inverse.real, defect)))
    return np.max(errors, axis=0)


def extrapolated(
    stages: Stages, start: np.ndarray, trend: tuple[float, float, np.ndarray] | None
) -> np.ndarray:
    """A guess of a step's levels, from the start, the length and the levels of the last that was solved.

    Beyond that one's end, its Legendre series is cut at the smallest term.
    """
    guess, knots = np.tile(start, (stages.scheme.stages, 1)), stages.scheme.knots
    if trend is None:
        return guess
    if (at := (stages.ends - trend[0]) / trend[1])[-1] <= 1 + 1e-9:
        return lagrange(knots, at)[0] @ trend[2]
    modes = np.linalg.solve(legvander(2 * knots - 1, len(at)), trend[2])[1:]
    terms = legvander(2 * at - 1, len(at))[:, 1:] - 1
    sizes = np.linalg.norm(modes, axis=1) * terms[-1]
    kept = 1 + np.maximum(sizes, np.r_[sizes[1:], 0]).argmin()  # as every other term may vanish
    return guess + terms[:, :kept] @ modes[:kept]


@dataclass(frozen=True)
class Ladder:
    """A step is the whole span over 2^`rung`, and starts at a multiple of its length.

    So few lengths occur, each is factored once, and the last step ends on the last time.

    Attributes:
        position: how far the march has come, in steps of the deepest rung.
        rung: of the next step.
        count: the steps so far.
        wait: how many more to take before a longer one is tried.
        patience: the last wait, which doubles if that fails too.
    """

    position: int = 0
    rung: int = FIRST
    count: int = 0
    wait: int = 0
    patience: int = 1

    @property
    def is_done(self) -> bool:
        return self.position == 2**DEEPEST

    @property
    def steps(self) -> int:
        """About how many steps' errors will add up with this one's."""
        return min(2**self.rung, 100 + 10 * self.count)

    def excess(self, scheme: RungeKutta, error: float, tol: float) -> float:
        """How much too large a step's error is, by itself or by what it leaves for the later steps."""
        carried = self.steps * scheme.drift(min(error, 1.0)) / tol
        return max(error / tol, carried ** ((scheme.stages + 1) / (scheme.order + 1)))

    def after_rejection(self, scheme: RungeKutta, excess: float) -> Ladder:
        rungs = math.ceil(math.log2(min(excess, 1e30)) / (scheme.stages + 1))
        patience = self.patience if self.wait else min(2 * self.patience, 32)
        return replace(
            self, rung=min(self.rung + min(rungs, LEAP), DEEPEST), wait=patience, patience=patience
        )

    def after_step(self, scheme: RungeKutta, excess: float) -> Ladder:
        position = self.position + 2 ** (DEEPEST - self.rung)
        aligned = DEEPEST - ((position & -position).bit_length() - 1)
        rungs = min(math.floor(-math.log2(excess + 1e-30) / (scheme.stages + 1)), LEAP)
        rung = self.rung if self.wait or rungs < 1 else max(self.rung - rungs, aligned, HIGHEST)
        return Ladder(
            position, rung, self.count + 1, max(self.wait - 1, 0), max(self.patience - (not self.wait), 1)
        )
