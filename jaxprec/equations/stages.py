"""The equations of one Runge-Kutta step, and the inverse of their Jacobian.

`levels` are (2 + s, N): the rate and the values at the step's start, and then the s unknown levels.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache

import numpy as np
import scipy.sparse as sp

from jaxprec.equations.linear import Jacobians, Solver
from jaxprec.equations.runge_kutta import RungeKutta
from jaxprec.equations.schemes import just_before
from jaxprec.linalg.partition import SplitMatrix, local_rows
from jaxprec.system import ResidualArgs, System
from jaxprec.system.residual import finite

LENGTHS_KEPT = 3  # the step lengths whose factors are kept


@dataclass(frozen=True)
class Stages:
    """One step."""

    scheme: RungeKutta
    start: float
    length: float

    @cached_property
    def table(self) -> np.ndarray:
        """From the levels to u, u_t and u_tt at the nodes, (3, s, 2 + s)."""
        return self.scheme.table(self.length, self.scheme.nodes)[:3]

    @property
    def times(self) -> np.ndarray:
        """At which the equations hold."""
        return self.start + self.length * self.scheme.nodes

    @property
    def ends(self) -> np.ndarray:
        """Of the unknown levels, at which the constraints hold."""
        return self.start + self.length * self.scheme.knots[1:]

    @property
    def last_rate(self) -> np.ndarray:
        """From the levels to the rate at the step's end."""
        return self.scheme.table(self.length, [1.0])[3, 0]


class Semidiscrete:
    """A system's equations at any states and times, on the host."""

    def __init__(self, system: System, time: float) -> None:
        self.system, self.orders = system, 1 + max(system.evolution.orders)
        assert system.discretisation is not None
        self.reads_time = system.discretisation.reads_time
        self._zeros, self._time = np.zeros((3, system.size)), time
        self._load = lru_cache(32)(self._at_zero)
        is_fixed = system.is_linear and system.has_fixed_tangent
        self.fixed = self.tangent(self._zeros, time) if is_fixed else None

    def residuals(
        self, states: np.ndarray, new: np.ndarray, times: np.ndarray, ends: np.ndarray
    ) -> np.ndarray:
        """(n, N), from the `states` (3, n, N) at `times`, and the values that are constrained at `ends`."""
        if self.fixed is None:
            rows = zip(states.swapaxes(0, 1), new, times, ends, strict=True)
            return np.stack([self.system.host_residual(_inputs(*row)) for row in rows])
        times, ends = (times, ends) if self.reads_time else np.full((2, len(new)), self._time)
        loads = np.stack(list(map(self._load, times.tolist(), ends.tolist())))
        parts = zip((self.fixed.constraints, *self.fixed.matrices), (new, *states), strict=False)
        return loads + sum((matrix @ x.T).T for matrix, x in parts)

    def of_stages(self, stages: Stages, levels: np.ndarray) -> np.ndarray:
        """(s, N)."""
        return self.residuals(stages.table @ levels, levels[2:], stages.times, stages.ends)

    def tangent(self, states: np.ndarray, time: float) -> Tangent:
        """At u, u_t and u_tt, (3, N)."""
        *matrices, constraints = (
            self.system.host_tangent(_inputs(states, states[0], time, time, unit))[1]
            for unit in np.eye(4)[[*range(self.orders), 3]]
        )
        local_rows(constraints).eliminate_zeros()
        return Tangent(matrices, constraints)

    def _at_zero(self, time: float, end: float) -> np.ndarray:
        inputs = _inputs(self._zeros, self._zeros[0], time, end)
        return finite(self.system.host_residual(inputs), inputs, self.system.dofs)


@dataclass(frozen=True, eq=False)
class Tangent:
    """The derivatives of the equations in u, u_t and u_tt, and those of the constraints in u."""

    matrices: Sequence[sp.csr_array]
    constraints: sp.csr_array
    _shifted: dict[float, dict[complex, Shifted]] = field(default_factory=dict)

    @property
    def is_held(self) -> np.ndarray:
        """Which rows are constraints."""
        return np.diff(local_rows(self.constraints).indptr) > 0

    def shifted(self, shift: complex, length: float) -> Shifted:
        """K + λC + λ²M, for λ = `shift` / `length`."""
        length = float(f"{length:.9e}")  # steps that differ by rounding share factors
        self._shifted[length] = kept = self._shifted.pop(length, {})
        if len(self._shifted) > LENGTHS_KEPT:
            del self._shifted[next(iter(self._shifted))]
        if shift not in kept:
            rate = (shift if shift.imag else shift.real) / length
            kept[shift] = Shifted.of(
                sum((A * rate**k for k, A in enumerate(self.matrices)), self.constraints)
            )
        return kept[shift]


@dataclass(frozen=True)
class Shifted:
    """A matrix for a real solver. A complex one has its rows `turned` to a real diagonal, and is doubled."""

    row: Jacobians
    turned: np.ndarray | None = None

    @classmethod
    def of(cls, matrix: sp.csr_array) -> Shifted:
        if not np.iscomplexobj(local_rows(matrix)):
            return cls(Jacobians(matrix))
        turned = np.exp(-1j * np.angle(matrix.diagonal()))
        A = sp.diags_array(turned) @ local_rows(matrix)
        doubled = sp.kron(A.real, np.eye(2)) + sp.kron(A.imag, np.array([[0.0, -1], [1, 0]]))
        if isinstance(matrix, SplitMatrix):
            return cls(Jacobians(SplitMatrix(doubled.tocsr(), matrix.partition.doubled())), turned)
        return cls(Jacobians(doubled.tocsr()), turned)

    def solve(self, solver: Solver, b: np.ndarray) -> np.ndarray:
        if self.turned is None:
            return solver(self.row, b.real)
        return np.ascontiguousarray(solver(self.row, (self.turned * b).view(float))).view(complex)


@dataclass(frozen=True)
class StageInverse:
    """The inverse of a step's Jacobian. With one `tangent` for all, its stages decouple (Butcher, 1976)."""

    stages: Stages
    tangent: Tangent
    solver: Solver

    def __call__(self, residuals: np.ndarray) -> np.ndarray:
        """The errors (s, N) of the levels that leave these residuals."""
        (shifts, vectors), to_nodes = self.stages.scheme.eigensystem, self.stages.table[0, :, 2:]
        parts = np.linalg.inv(vectors) @ np.where(self.tangent.is_held, to_nodes @ residuals, residuals)
        half = len(shifts) // 2  # the first are the conjugates of the last
        errors = [
            (1 + bool(shift.imag)) * self.tangent.shifted(shift, self.stages.length).solve(self.solver, b)
            for shift, b in zip(shifts[half:], parts[half:], strict=True)
        ]
        return (np.linalg.solve(to_nodes, vectors[:, half:]) @ np.stack(errors)).real

    @property
    def shift(self) -> float:
        """The real eigenvalue, or the real part of the one nearest to being so."""
        return float(self.stages.scheme.eigensystem[0].real.max())

    @property
    def real(self) -> Jacobians:
        return self.tangent.shifted(complex(self.shift), self.stages.length).row

    def noise(self, values: np.ndarray) -> np.ndarray:
        """A sample (N,) of the rounding error in a level of this size."""
        signs = np.random.default_rng(0).choice([-1, 1], len(values))
        return np.finfo(float).eps * self.solver(self.real, signs * (abs(self.real.matrix) @ abs(values)))


def _inputs(
    states: np.ndarray, new: np.ndarray, time: float, end: float, derivatives: np.ndarray | None = None
) -> ResidualArgs:
    *slopes, slope = map(np.array, np.zeros(4) if derivatives is None else derivatives)
    times = just_before(np.array([time, end], float))
    return ResidualArgs(tuple(states), tuple(slopes), times[0, ...], new, times[1, ...], slope)
