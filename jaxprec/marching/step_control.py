"""Choosing the lengths of Runge-Kutta steps: the error of one, and the ladder that they stay on."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.polynomial.legendre import legvander

from jaxprec.equations.runge_kutta import RungeKutta
from jaxprec.equations.stages import Semidiscrete, StageInverse, Stages
from jaxprec.functions.pieces import lagrange
from jaxprec.marching.scan import Scan

FIRST, HIGHEST, DEEPEST = 4, 2, 100  # rungs
LEAP = 3  # the most rungs from one step to the next
EDGE = 0.3  # the weight of a residual at a step's very start or end, where a smooth one is largest


def defect_errors(
    equations: Semidiscrete, inverse: StageInverse, levels: np.ndarray, scan: Scan | None
) -> np.ndarray:
    """The errors (n, N) at some times in a step, from the residual of its polynomial between the nodes.

    As in Hairer and Wanner's embedded formula, the real factors turn a residual into an error, which holds
    for stiff components too. The residual at the nodes is not the time step's, and so is taken off. The
    `scan` adds the times at which the data do something unseen, and as a last row the error that they leave
    at the step's end: only if they are rough do the defects not cancel.
    """
    stages, scheme = inverse.stages, inverse.stages.scheme
    gaps = np.unique(np.r_[0, scheme.nodes, 1])
    checks = (gaps[1:] + gaps[:-1]) / 2
    weights = np.ones(len(checks))
    if scan:
        edges = np.array([1e-6] if scheme.damps else [1e-6, 1])
        probes = scan.probes(stages.start, stages.length, scheme.nodes, np.r_[checks, edges])
        checks = np.r_[checks, probes, edges]
        weights = np.where((checks < gaps[1] / 2) | (checks > (1 + scheme.nodes[-1]) / 2), EDGE, 1)
    at = np.r_[scheme.nodes, checks]
    u, slope, curvature, rate = scheme.table(stages.length, at)
    states = np.stack([u, slope, curvature + inverse.shift / stages.length * (slope - rate)]) @ levels
    times = stages.start + stages.length * at
    at_nodes, at_checks = np.split(equations.residuals(states, states[0], times, times), [scheme.stages])
    defects = weights[:, None] * (at_checks - lagrange(scheme.nodes, checks)[0] @ at_nodes)
    if scan:
        rule = np.r_[scheme.nodes, checks[: len(gaps) - 1]]
        shares = np.linalg.solve(legvander(2 * rule - 1, len(rule) - 1).T, np.eye(len(rule))[0])
        lasting = inverse.shift * shares[scheme.stages :] @ defects[: len(gaps) - 1]
        defects = np.r_[defects, lasting[None]]
    return inverse.solver(inverse.real, defects.T).T


def lasting_share(inverse: StageInverse, error: np.ndarray, remaining: float) -> float:
    """The share of an `error` (N,) inside a step that stays, if the equations do not damp it in time.

    A weak ripple that the step does not resolve has a small error, and yet the scheme wipes it out. Its
    frequency shows in how much of it an implicit step keeps.
    """
    stages, matrices = inverse.stages, inverse.tangent.matrices
    if not stages.scheme.damps or len(matrices) != 2:
        return 0.0
    free = error * ~inverse.tangent.is_held
    stiffness, inertia = (free @ (matrix @ free) for matrix in matrices)
    if not abs(stiffness) * remaining < abs(inertia):
        return 0.0
    kept = inverse.solver(inverse.real, inverse.shift / stages.length * (matrices[1] @ free))
    phase = inverse.shift * np.sqrt(max(inertia / (kept @ (matrices[1] @ kept)) - 1, 0))
    inside = np.clip(stages.scheme.inside * phase ** (stages.scheme.stages + 1), 1e-30, 1)
    return min(stages.scheme.drift(inside) / inside, 1.0)


def carried(
    equations: Semidiscrete, inverse: StageInverse, levels: np.ndarray, errors: np.ndarray
) -> np.ndarray:
    """What a step makes of `errors` (2, N) in its first two `levels`, with what its iteration has left."""
    stages = inverse.stages
    changes = errors[[0, *[1] * (len(levels) - 1)]]
    changes[2:] -= inverse(equations.of_stages(stages, levels + changes))
    return np.stack([stages.last_rate @ changes * (equations.orders > 2), changes[-1]])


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

    So few lengths occur, each is factored once, and the last step ends on the last time. Only a jump in the
    data cuts a step short.

    Attributes:
        rung: of the next step.
        count: the steps so far.
        wait: how many more to take before a longer one is tried.
        patience: the last wait, which doubles if that fails too.
    """

    rung: int = FIRST
    count: int = 0
    wait: int = 0
    patience: int = 1

    @property
    def steps(self) -> int:
        """About how many steps' errors will add up with this one's."""
        return min(2**self.rung, 100 + 10 * self.count)

    def excess(self, scheme: RungeKutta, error: float, tol: float) -> float:
        """How much too large a step's error is, by itself or by what it leaves for the later steps."""
        carried = self.steps * scheme.drift(min(error, 1.0)) / tol
        return max(error / tol, carried ** ((scheme.stages + 1) / (scheme.order + 1)))

    def after_rejection(self, scheme: RungeKutta, excess: float, share: float) -> Ladder:
        """`share` is the rejected step's of the span."""
        rung = max(self.rung, math.floor(1e-6 - math.log2(share)))
        rungs = math.ceil(math.log2(min(excess, 1e30)) / (scheme.stages + 1))
        patience = self.patience if self.wait else min(2 * self.patience, 32)
        return replace(self, rung=min(rung + min(rungs, LEAP), DEEPEST), wait=patience, patience=patience)

    def after_step(self, scheme: RungeKutta, excess: float, position: float) -> Ladder:
        """`position` is the share of the span that is done."""
        rungs = min(math.floor(-math.log2(excess + 1e-30) / (scheme.stages + 1)), LEAP) * (not self.wait)
        taken = position * 2.0**self.rung
        if abs(taken - round(taken)) < 1e-6:
            rungs = max(k for k in range(max(rungs, 0) + 1) if round(taken) % 2**k == 0)
        return Ladder(
            rung=max(self.rung - max(rungs, 0), HIGHEST),
            count=self.count + 1,
            wait=max(self.wait - 1, 0),
            patience=max(self.patience - (not self.wait), 1),
        )
