"""From a System and some time steps to their equations."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from jaxprec.equations.linear import Equations, Jacobians, LinearEquations
from jaxprec.equations.schemes import Step
from jaxprec.linalg.partition import are_equal
from jaxprec.system import System
from jaxprec.system.residual import finite


@dataclass(frozen=True, eq=False)
class NonlinearEquations(Equations):
    """Equations that are assembled anew at each evaluation. Continuation subtracts an `offset` from them."""

    assembler: Assembler
    offset: np.ndarray | float = 0.0

    @cached_property
    def linear_part(self) -> LinearEquations:
        return self.assembler.linear_part(self.history, self.steps)

    def residuals(self, values: np.ndarray) -> np.ndarray:
        steps = zip(self.steps, self.levels(values), strict=True)
        rows = [self.system.host_residual(step.inputs(levels)) for step, levels in steps]
        return np.stack(rows) - self.offset

    def linearise(self, values: np.ndarray) -> LinearEquations:
        steps = zip(self.steps, self.levels(values), strict=True)
        by_step = [self.assembler.linearise(step, levels) for step, levels in steps]
        jacobians, residuals = zip(*by_step, strict=True)
        tangent = LinearEquations(self.system, self.history, self.steps, jacobians, 0 * values, values)
        return tangent.through(values, np.stack(residuals) - self.offset)


class Assembler:
    """Makes a system's slabs. While the matrices stay the same it hands out the same `Jacobians`.

    A nonlinear march has its linear part taken at zero, or for a component whose `initial` values (N,) lie
    far from zero, as a temperature in kelvin does, at their mean.
    """

    def __init__(self, system: System, initial: np.ndarray | None = None) -> None:
        self.system = system
        self._origin = np.zeros(system.size)
        self._last: tuple[Step, Jacobians, np.ndarray] | None = None
        if initial is not None and not system.is_linear:
            self._origin = system.dofs.offsets(initial, system.dofs.spreads(initial))

    def slab(self, history: np.ndarray, steps: Sequence[Step]) -> Equations:
        """The equations of some `steps`, which follow the levels in `history`."""
        if self.system.is_linear:
            return self.linear_part(history, steps)
        return NonlinearEquations(self.system, history, steps, self)

    def steady(self) -> Equations:
        self.system.require_steady()
        return self.slab(np.empty((0, self.system.size)), [Step.steady()])

    def linear_part(self, history: np.ndarray, steps: Sequence[Step]) -> LinearEquations:
        """A slab's equations, linearised at the origin if they are not linear."""
        system = self.system
        if not system.is_time_dependent:
            matrix, rhs = system.host_equations()
            return LinearEquations(system, history, steps, [Jacobians(matrix)], rhs[None])
        levels = np.tile(self._origin, (len(history) + 1, 1))
        by_step = [self._at_origin(step, levels) for step in steps]
        rows, residuals = zip(*by_step, strict=True)
        offsets = [row.apply(levels[:-1], levels[-1]) for row in rows] if levels.any() else 0
        return LinearEquations(system, history, steps, rows, offsets - np.stack(residuals))

    def linearise(self, step: Step, levels: np.ndarray) -> tuple[Jacobians, np.ndarray]:
        """A step's Jacobians and its residual."""
        residual, matrix = self.system.host_tangent(step.inputs(levels))
        earlier = [self.system.host_tangent(step.inputs(levels, k))[1] for k in range(len(levels) - 1)]
        return Jacobians(matrix, earlier), residual

    def _at_origin(self, step: Step, levels: np.ndarray) -> tuple[Jacobians, np.ndarray]:
        """As `linearise`, but with the last step's `Jacobians` if the matrices are the same."""
        inputs = step.inputs(levels)
        last = self._last[1] if self._last and np.array_equal(self._last[0].table, step.table) else None
        if last and self._last and not self._reads_time:
            return last, self._last[2]
        if last and self.system.has_fixed_tangent:
            return last, finite(self.system.host_residual(inputs), inputs, self.system.dofs)
        row, residual = self.linearise(step, levels)
        if last and all(map(are_equal, [row.matrix, *row.earlier], [last.matrix, *last.earlier])):
            row = last
        self._last = step, row, residual
        return row, residual

    @cached_property
    def _reads_time(self) -> bool:
        return self.system.discretisation is None or self.system.discretisation.reads_time
