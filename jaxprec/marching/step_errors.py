"""The error of one Runge-Kutta step, and what the errors of all the steps add up to.

`levels` are (2 + s, N): the rates and the values at a step's start, and then its s solved levels.
"""

from __future__ import annotations

import numpy as np
from numpy.polynomial.legendre import legvander

from jaxprec.core import State
from jaxprec.equations.stages import Semidiscrete, StageInverse
from jaxprec.functions.pieces import lagrange
from jaxprec.marching.scan import Scan
from jaxprec.marching.stepper import FADED, Attempt
from jaxprec.marching.time_problem import TimeProblem

EDGE_WEIGHT = 0.3  # of a residual at a step's very start or end, where a smooth one is largest
AMPLIFICATION = 3  # of the steps' errors beyond their sum, from which the equations count as amplifying them


def local_errors(march: TimeProblem, attempt: Attempt, levels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each field's relative error in a step, and the error (N,) at the time where that is largest.

    An error is relative to the field where that is least, except in a wave, which passes through zero.
    """
    dofs = march.system.dofs
    solved = levels[2:]
    references = solved[:, None] if march.scheme.damps else solved[None]
    with np.errstate(all="ignore"):
        errors = defect_errors(march.equations, attempt.inverse, levels, march.scan)
        norms = np.array([dofs.rms(error) for error in errors])
        relative = np.max([attempt.sizes.relative(norms, values) for values in references], axis=0)
        if march.scan:
            relative[-1] /= FADED  # this error lasts, while the field may fade
    relative = np.nan_to_num(relative, nan=np.inf)
    return relative.max(axis=0), errors[relative.max(axis=1).argmax()]


def defect_errors(
    equations: Semidiscrete, inverse: StageInverse, levels: np.ndarray, scan: Scan | None
) -> np.ndarray:
    """The errors (n, N) at some times in a step, from the residual of its polynomial between the nodes.

    As in Hairer and Wanner's embedded formula, the real factors turn a residual into an error, which holds
    for stiff components too. The residual at the nodes is not the time step's, and so is taken off. The
    `scan` adds the times at which the data do something unseen, and as a last row the error that they leave
    at the step's end: only if they are rough do the defects not cancel.
    """
    stages = inverse.stages
    scheme = stages.scheme
    bounds = np.unique(np.r_[0, scheme.nodes, 1])
    checks = midpoints = (bounds[1:] + bounds[:-1]) / 2
    weights = np.ones(len(checks))
    if scan:
        edges = np.array([1e-6] if scheme.damps else [1e-6, 1])
        probes = scan.probes(stages.start, stages.length, scheme.nodes, np.r_[midpoints, edges])
        checks = np.r_[midpoints, probes, edges]
        is_at_edge = (checks < bounds[1] / 2) | (checks > (1 + scheme.nodes[-1]) / 2)
        weights = np.where(is_at_edge, EDGE_WEIGHT, 1)

    at = np.r_[scheme.nodes, checks]
    u, slope, curvature, rate = scheme.table(stages.length, at)
    states = np.stack([u, slope, curvature + inverse.shift / stages.length * (slope - rate)]) @ levels
    times = stages.start + stages.length * at
    at_nodes, at_checks = np.split(equations.residuals(states, states[0], times, times), [scheme.stages])
    defects = weights[:, None] * (at_checks - lagrange(scheme.nodes, checks)[0] @ at_nodes)

    if scan:  # the defects' integral, by the quadrature rule on the nodes, where they vanish, and between
        rule = np.r_[scheme.nodes, midpoints]
        quadrature = np.linalg.solve(legvander(2 * rule - 1, len(rule) - 1).T, np.eye(len(rule))[0])
        lasting = inverse.shift * quadrature[scheme.stages :] @ defects[: len(midpoints)]
        defects = np.r_[defects, lasting[None]]
    return inverse.solver(inverse.real, defects.T).T


class GlobalError:
    """The error that a march's steps have left so far. All its parts are relative.

    Its entries in the march's `state`:

        largest       each field's largest error inside a step
        drift         each field's sum of the errors at the steps' ends
        lost          the sum of the ripples that the steps have wiped out
        carried       (2, N) the steps' errors in the rates and the values, taken through the equations
        sum           the sum of those errors' sizes as they were made
        is_amplified  whether they have grown well beyond that sum
    """

    def __init__(self, march: TimeProblem, state: State) -> None:
        self._march = march
        self._state = state

    @property
    def estimate(self) -> float:
        """The error in the worst field, unless it `is_amplified`."""
        state = self._state
        return float(np.max(state["largest"] / 2 + np.maximum(state["drift"] / 2, self.lost)))

    @property
    def lost(self) -> float:
        return self._state.get("lost", 0.0)

    @property
    def is_amplified(self) -> bool:
        return self._state.get("is_amplified", False)

    def begin(self) -> None:
        zeros = np.zeros(len(self._march.has_rate))
        self._state.update(largest=zeros, drift=zeros)

    def add(self, errors: np.ndarray) -> None:
        """Count each field's error inside a step."""
        self._state["largest"] = np.maximum(self._state["largest"], errors)
        self.add_drift(np.array([self._march.scheme.drift(error) for error in errors.clip(max=1)]))

    def add_drift(self, errors: np.ndarray) -> None:
        """Count each field's error at a step's end."""
        self._state["drift"] = self._state["drift"] + errors

    def add_lost_ripples(self, attempt: Attempt, error: np.ndarray, size: float) -> None:
        """Count what lasts of an `error` (N,) inside a step, whose relative `size` is given."""
        remaining = self._march.times[-1] - attempt.stages.start
        self._state["lost"] = self.lost + _lasting_fraction(attempt.inverse, error, remaining) * size

    def propagate(self, attempt: Attempt, levels: np.ndarray, error: np.ndarray, tol: float) -> None:
        """Take the earlier steps' errors through a step, see whether they have grown, and add its `error`."""
        if self.is_amplified:
            return
        state = self._state
        march = self._march

        def size(error: np.ndarray) -> float:
            by_field = attempt.sizes.relative(march.system.dofs.rms(error), levels[2:])
            return float((by_field * march.has_rate).max())

        earlier = state.get("carried", 0 * levels[:2])
        with np.errstate(all="ignore"):
            carried = _through_step(march.equations, attempt.inverse, levels, earlier)
        state["sum"] = state.get("sum", 0.0) + size(error)
        state["is_amplified"] = not size(carried[1]) <= max(AMPLIFICATION * state["sum"], tol)
        state["carried"] = carried + np.outer([0, 1], error)


def _through_step(
    equations: Semidiscrete, inverse: StageInverse, levels: np.ndarray, errors: np.ndarray
) -> np.ndarray:
    """What a step makes of `errors` (2, N) in its first two `levels`, with what its iteration has left."""
    stages = inverse.stages
    changes = np.r_[errors, np.tile(errors[1], (len(levels) - 2, 1))]
    changes[2:] -= inverse(equations.stage_residuals(stages, levels + changes))
    return np.stack([stages.last_rate @ changes * (equations.orders > 2), changes[-1]])


def _lasting_fraction(inverse: StageInverse, error: np.ndarray, remaining: float) -> float:
    """The fraction of an `error` (N,) inside a step that stays, if the equations do not damp it in time.

    A weak ripple that the step does not resolve has a small error, and yet the scheme wipes it out. Its
    frequency shows in how much of it an implicit step keeps.
    """
    stages = inverse.stages
    scheme = stages.scheme
    if not scheme.damps or len(inverse.tangent.matrices) != 2:
        return 0.0
    K, M = inverse.tangent.matrices
    free = error * ~inverse.tangent.is_constraint
    stiffness = free @ (K @ free)
    inertia = free @ (M @ free)
    if not abs(stiffness) * remaining < abs(inertia):
        return 0.0
    kept = inverse.solver(inverse.real, inverse.shift / stages.length * (M @ free))
    phase = inverse.shift * np.sqrt(max(inertia / (kept @ (M @ kept)) - 1, 0))
    inside = np.clip(scheme.error_constant * phase ** (scheme.stages + 1), 1e-30, 1)
    return min(scheme.drift(inside) / inside, 1.0)
