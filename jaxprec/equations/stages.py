"""The equations of one Runge-Kutta step, and the inverse of their Jacobian.

`levels` are (2 + s, N): the rate and the values at the step's start, and then the s unknown levels.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache, partial

import numpy as np
import scipy.sparse as sp

from jaxprec.equations.linear import Jacobians, Solver, rounding_error
from jaxprec.equations.runge_kutta import RungeKutta
from jaxprec.equations.schemes import just_before
from jaxprec.linalg.partition import SplitMatrix, local_rows
from jaxprec.system import ResidualArgs, System
from jaxprec.system.residual import finite

LENGTHS_KEPT = 3  # the step lengths whose factors are kept


@dataclass(frozen=True)
class Stages:
    """The stages of one step of a `scheme`, from the time `start` to `start + length`."""

    scheme: RungeKutta
    start: float
    length: float

    @cached_property
    def table(self) -> np.ndarray:
        """The weights of the levels in u, u_t and u_tt at the nodes, (3, s, 2 + s)."""
        return self.scheme.table(self.length, self.scheme.nodes)[:3]

    @property
    def times(self) -> np.ndarray:
        """The times at which the equations hold, (s,)."""
        return self.start + self.length * self.scheme.nodes

    @property
    def ends(self) -> np.ndarray:
        """The times of the unknown levels, at which the constraints hold, (s,)."""
        return self.start + self.length * self.scheme.knots[1:]

    @property
    def last_rate(self) -> np.ndarray:
        """The weights (2 + s,) of the levels in the rate at the step's end."""
        return self.scheme.table(self.length, [1.0])[3, 0]


class Semidiscrete:
    """A system's equations at any states and times, on the host.

    Attributes:
        orders: how many of u, u_t and u_tt the equations take.
        reads_time: whether the data depend on time.
        fixed_tangent: the tangent, if the system is linear and its matrices are constant. Otherwise None.
    """

    def __init__(self, system: System, time: float) -> None:
        """What does not depend on time is evaluated at `time`."""
        assert system.discretisation is not None
        self.system = system
        self.orders = 1 + max(system.evolution.orders)
        self.reads_time = system.discretisation.reads_time
        self._time = time
        self._zeros = np.zeros((3, system.size))
        self._load = lru_cache(32)(partial(_residual_at_zero, system, self._zeros))
        is_fixed = system.is_linear and system.has_fixed_tangent
        self.fixed_tangent = self.tangent(self._zeros, time) if is_fixed else None

    def residuals(
        self, states: np.ndarray, new: np.ndarray, times: np.ndarray, ends: np.ndarray
    ) -> np.ndarray:
        """The residuals (n, N) of `states` (3, n, N) at `times`, with the constraints on `new` at `ends`."""
        tangent = self.fixed_tangent
        if tangent is None:
            rows = zip(states.swapaxes(0, 1), new, times, ends, strict=True)
            return np.stack([self.system.host_residual(_inputs(*row)) for row in rows])
        if not self.reads_time:
            times = ends = np.full(len(new), self._time)
        loads = np.stack(list(map(self._load, times.tolist(), ends.tolist())))
        products = zip((tangent.constraints, *tangent.matrices), (new, *states), strict=False)
        return loads + sum((matrix @ x.T).T for matrix, x in products)

    def stage_residuals(self, stages: Stages, levels: np.ndarray) -> np.ndarray:
        """The residuals (s, N) of one step's equations."""
        return self.residuals(stages.table @ levels, levels[2:], stages.times, stages.ends)

    def tangent(self, states: np.ndarray, time: float) -> Tangent:
        """The tangent at the `states` (3, N), which are u, u_t and u_tt."""

        def derivative(variable: int) -> sp.csr_array:
            inputs = _inputs(states, states[0], time, time, np.eye(4)[variable])
            return self.system.host_tangent(inputs)[1]

        matrices = [derivative(order) for order in range(self.orders)]
        constraints = derivative(3)
        local_rows(constraints).eliminate_zeros()
        return Tangent(matrices, constraints)


def _residual_at_zero(system: System, zeros: np.ndarray, time: float, end: float) -> np.ndarray:
    inputs = _inputs(zeros, zeros[0], time, end)
    return finite(system.host_residual(inputs), inputs, system.dofs)


@dataclass(frozen=True, eq=False)
class Tangent:
    """The derivatives of the equations in u, u_t and u_tt, and those of the constraints in u."""

    matrices: Sequence[sp.csr_array]
    constraints: sp.csr_array
    _shifted: dict[float, dict[complex, Shifted]] = field(default_factory=dict)

    @property
    def is_constraint(self) -> np.ndarray:
        """For each row, whether it is a constraint."""
        return np.diff(local_rows(self.constraints).indptr) > 0

    def shifted(self, shift: complex, length: float) -> Shifted:
        """K + λC + λ²M, for λ = `shift` / `length`."""
        length = float(f"{length:.9e}")  # steps that differ by rounding share factors
        by_shift = self._shifted.pop(length, {})
        self._shifted[length] = by_shift  # last, as the most recently used
        if len(self._shifted) > LENGTHS_KEPT:
            del self._shifted[next(iter(self._shifted))]
        if shift not in by_shift:
            rate = (shift if shift.imag else shift.real) / length
            terms = (A * rate**k for k, A in enumerate(self.matrices))
            by_shift[shift] = Shifted.of(sum(terms, self.constraints))
        return by_shift[shift]


@dataclass(frozen=True)
class Shifted:
    """A real or complex matrix, in the form that a real solver takes.

    Attributes:
        row: the real matrix. A complex entry becomes a 2 × 2 block.
        phases: of a complex matrix, the factors of its rows that first make its diagonal real.
    """

    row: Jacobians
    phases: np.ndarray | None = None

    @classmethod
    def of(cls, matrix: sp.csr_array) -> Shifted:
        if not np.iscomplexobj(local_rows(matrix)):
            return cls(Jacobians(matrix))
        phases = np.exp(-1j * np.angle(matrix.diagonal()))
        A = sp.diags_array(phases) @ local_rows(matrix)
        doubled = sp.kron(A.real, np.eye(2)) + sp.kron(A.imag, np.array([[0.0, -1], [1, 0]]))
        if isinstance(matrix, SplitMatrix):
            return cls(Jacobians(SplitMatrix(doubled.tocsr(), matrix.partition.doubled())), phases)
        return cls(Jacobians(doubled.tocsr()), phases)

    def solve(self, solver: Solver, b: np.ndarray) -> np.ndarray:
        if self.phases is None:
            return solver(self.row, b.real)
        interleaved = solver(self.row, (self.phases * b).view(float))
        return np.ascontiguousarray(interleaved).view(complex)


@dataclass(frozen=True)
class StageInverse:
    """The inverse of a step's Jacobian. With one `tangent` for all, its stages decouple (Butcher, 1976)."""

    stages: Stages
    tangent: Tangent
    solver: Solver

    def __call__(self, residuals: np.ndarray) -> np.ndarray:
        """The errors (s, N) of the levels that leave these residuals."""
        shifts, vectors = self.stages.scheme.eigensystem
        to_nodes = self.stages.table[0, :, 2:]
        at_nodes = np.where(self.tangent.is_constraint, to_nodes @ residuals, residuals)
        decoupled = np.linalg.inv(vectors) @ at_nodes
        half = len(shifts) // 2  # the first are the conjugates of the last, so those count twice
        errors = []
        for shift, b in zip(shifts[half:], decoupled[half:], strict=True):
            error = self.tangent.shifted(shift, self.stages.length).solve(self.solver, b)
            errors.append(2 * error if shift.imag else error)
        return (np.linalg.solve(to_nodes, vectors[:, half:]) @ np.stack(errors)).real

    @property
    def shift(self) -> float:
        """The real eigenvalue, or the real part of the one nearest to being so."""
        return float(self.stages.scheme.eigensystem[0].real.max())

    @property
    def real(self) -> Jacobians:
        """The matrix of the real `shift`, whose factors also turn residuals into errors."""
        return self.tangent.shifted(complex(self.shift), self.stages.length).row

    def noise(self, values: np.ndarray) -> np.ndarray:
        """A sample (N,) of the rounding error in a level of this size."""
        return rounding_error(self.solver, self.real, values)


def _inputs(
    states: np.ndarray, new: np.ndarray, time: float, end: float, derivatives: np.ndarray | None = None
) -> ResidualArgs:
    """The residual's arguments. `derivatives` are those of u, u_t, u_tt and `new` in the variable, (4,)."""
    if derivatives is None:
        derivatives = np.zeros(4)
    *of_states, of_new = map(np.array, derivatives)
    times = just_before(np.array([time, end], float))
    return ResidualArgs(tuple(states), tuple(of_states), times[0, ...], new, times[1, ...], of_new)
