"""What a method solves: the equations of n consecutive time steps. A steady system is a window of one.

The unknown is U, of shape (n, N). Step k's equations involve U[k] and the few levels before it, the earliest
of which are the window's `history`. Everything here runs on the host, in float64.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp

from jaxprec import linalg
from jaxprec.system.dofmap import DofMap
from jaxprec.system.residual import checked, finite, jacobian_at, residual_at
from jaxprec.system.schemes import Rule
from jaxprec.system.system import System
from jaxprec.tracing import depends_on_input


@dataclass(frozen=True, eq=False)
class Operator:
    """A step's Jacobians: `matrix` for the new level, and `lags` for the earlier ones, oldest first."""

    matrix: sp.csr_array
    lags: Sequence[sp.csr_array] = ()
    made: dict[Any, Any] = field(default_factory=dict)  # its factors and the like, which go when it goes

    def behind(self, levels: Any) -> Any:
        return sum(lag @ level for lag, level in zip(self.lags, levels, strict=True))


Solver = Callable[[Operator, np.ndarray], np.ndarray]
"""Applies the inverse of an operator's matrix, or of its preconditioner."""


@dataclass(frozen=True, eq=False)
class Linear:
    """Step k reads `operators[k]` applied to its levels = `rhs[k]`."""

    unknowns: DofMap
    history: np.ndarray
    operators: Sequence[Operator]
    rhs: np.ndarray

    def residuals(self, values: np.ndarray) -> np.ndarray:
        steps = zip(self.operators, _levels(self.history, values), strict=True)
        return np.stack([op.matrix @ levels[-1] + op.behind(levels[:-1]) for op, levels in steps]) - self.rhs

    def tangent(self, values: np.ndarray) -> Linear:
        return self

    def through(self, values: np.ndarray, residuals: np.ndarray) -> Linear:
        """The equations with these operators that have the given residuals at `values`."""
        return replace(self, rhs=self.rhs + self.residuals(values) - residuals)


@dataclass(frozen=True)
class Sweep:
    """The inverse of a window's block-triangular matrix, with `solve` for the blocks on its diagonal."""

    linear: Linear
    solve: Solver

    def __call__(self, residuals: np.ndarray, drift: np.ndarray | None = None) -> np.ndarray:
        """The errors that leave these residuals, by forward substitution. `drift` is the history's error."""
        history = self.linear.history
        errors = list(np.zeros_like(history) if drift is None else drift)
        for k, (operator, residual) in enumerate(zip(self.linear.operators, residuals, strict=True)):
            errors.append(self.solve(operator, residual - operator.behind(errors[k:])))
        return np.stack(errors[len(history) :])

    def noise(self, values: np.ndarray) -> np.ndarray:
        """A sample (N,) of the rounding error in a solution of this size."""
        last, signs = self.linear.operators[-1], np.random.default_rng(0).choice([-1, 1], values.shape[1])
        return np.finfo(float).eps * self.solve(last, signs * (abs(last.matrix) @ abs(values[-1])))

    def gauge(self, values: np.ndarray) -> Callable[[np.ndarray], float]:
        """Measures a change of `values` beyond rounding, relative to the field that it changes most."""
        fields = self.linear.unknowns.field_of_unknown

        def sizes(x: np.ndarray) -> np.ndarray:
            return np.sqrt(np.bincount(fields, np.mean(np.atleast_2d(x) ** 2, axis=0)))

        floor, whole = 100 * sizes(self.noise(values)), sizes(values)
        return lambda change: float(
            np.max((sizes(change) - floor).clip(0) / (whole + sizes(change) + 1e-300))
        )


@dataclass(frozen=True, eq=False)
class Nonlinear:
    stepper: Stepper
    history: np.ndarray
    rules: Sequence[Rule]

    @property
    def unknowns(self) -> DofMap:
        return self.stepper.system.dofs

    @cached_property
    def linear_part(self) -> Linear:
        """The tangent at zero, whose factors serve Eq. 90."""
        return self.stepper.linear_part(self.history, self.rules)

    def residuals(self, values: np.ndarray) -> np.ndarray:
        steps = zip(self.rules, _levels(self.history, values), strict=True)
        return np.stack([residual_at(self.stepper.system.linearise, r.inputs(levels)) for r, levels in steps])

    def tangent(self, values: np.ndarray) -> Linear:
        """The equations of a Newton step from `values` (Eq. 88)."""
        steps = zip(self.rules, _levels(self.history, values), strict=True)
        operators, residuals = zip(*(self.stepper.linearise(*step) for step in steps), strict=True)
        return Linear(self.unknowns, self.history, operators, 0 * values).through(values, np.stack(residuals))


Window = Linear | Nonlinear


class Stepper:
    """Makes a system's windows. While the matrices stay the same it hands out the same `Operator`."""

    def __init__(self, system: System) -> None:
        self.system = system
        self._last: tuple[Rule, Operator] | None = None
        self._varies: bool | None = None

    def window(self, history: np.ndarray, rules: Sequence[Rule]) -> Window:
        return self.linear_part(history, rules) if self.system.is_linear else Nonlinear(self, history, rules)

    def steady(self) -> Window:
        self.system._tangent()  # refuses a system that depends on time
        return self.window(np.empty((0, self.system.size)), [Rule.steady()])

    def linear_part(self, history: np.ndarray, rules: Sequence[Rule]) -> Linear:
        system = self.system
        if not system.is_time_dependent:
            return Linear(system.dofs, history, [Operator(linalg.to_scipy(system.matrix))], system.rhs[None])
        zero = np.zeros((len(history) + 1, system.size))
        operators, residuals = zip(*(self._at_zero(rule, zero) for rule in rules), strict=True)
        return Linear(system.dofs, history, operators, -np.stack(residuals))

    def linearise(self, rule: Rule, levels: np.ndarray) -> tuple[Operator, np.ndarray]:
        """A step's Jacobians and its residual."""
        function, unknowns = self.system.linearise, self.system.dofs
        residual, matrix = checked(function, rule.inputs(levels), unknowns)
        lags = [jacobian_at(function, rule.inputs(levels, k))[1] for k in range(len(levels) - 1)]
        return Operator(linalg.to_scipy(matrix), list(map(linalg.to_scipy, lags))), residual

    def _at_zero(self, rule: Rule, zero: np.ndarray) -> tuple[Operator, np.ndarray]:
        function, inputs = self.system.linearise, rule.inputs(zero)
        if self._varies is None:
            self._varies = depends_on_input(
                lambda t: jacobian_at(function, replace(inputs, time=t))[1].data, inputs.time
            )
        last = self._last[1] if self._last and np.array_equal(self._last[0].table, rule.table) else None
        if last and not self._varies:
            return last, finite(residual_at(function, inputs), inputs, self.system.dofs)
        operator, residual = self.linearise(rule, zero)
        if last and not any(
            (a != b).nnz for a, b in zip(*([o.matrix, *o.lags] for o in (operator, last)), strict=True)
        ):
            operator = last
        self._last = rule, operator
        return operator, residual


def _levels(history: np.ndarray, values: np.ndarray) -> list[np.ndarray]:
    """For each step, the levels that it involves."""
    levels = np.concatenate([history, values])
    return [levels[k : k + len(history) + 1] for k in range(len(values))]
