"""Rounds whose tolerance is for one number, by the dual-weighted residual."""

from collections.abc import Callable

import numpy as np

from jaxprec.adapt.by_cells import ByCells, Estimate
from jaxprec.adapt.degrees import Solved
from jaxprec.adapt.hp import History
from jaxprec.adapt.layout import Layout
from jaxprec.adapt.rounds import Settings
from jaxprec.core import Iterate, Problem, State, Stop
from jaxprec.functions import Raised

Goal = Callable[[Raised, np.ndarray], tuple[np.ndarray, np.ndarray]]
"""From a solution and other nodal values (N,), to the goal at both (2,) and its gradient at the first."""

ROUNDING = 1e-13


class ByGoal(ByCells):
    """The answer is the solution of the lower degree, as the higher one gives its error sharply."""

    sharpness = 1e4  # as a goal converges twice as fast as a norm

    def __init__(self, settings: Settings, problem: Problem, state: State, goal: Goal) -> None:
        super().__init__(settings, problem, state)
        self._goal = goal
        self._value = self._error = np.nan
        self._of_shape = 0.0

    def estimated(
        self, layout: Layout, history: History, suspects: np.ndarray, lower: Solved, upper: Solved
    ) -> Estimate:
        """The terms of the change have their signs. Those of what is left beyond it may cancel less well."""
        before = lower.on(upper.system, lower.snapshots)
        changes = upper.snapshots - before
        (better, value), gradient = self._goal(upper.function, before[0])
        scale = abs(better) or 1
        terms = self.terms(layout, history, suspects, lower, upper, changes, gradient[None] / scale, power=1)
        terms, worst = self.doubted(terms)
        change = (better - value) / scale
        self.errors = upper.norm.relative(changes, upper.snapshots)
        self._value = float(value)
        self._error = float(abs(change + terms.changes @ terms.tails()))
        error = abs(change) + terms.sizes @ terms.tails()
        cautious = abs(change) + terms.sizes @ worst.tails(is_cautious=True)
        return Estimate(terms, float(error), float(cautious))

    def verdict_on(self, cautious: float) -> Stop | None:
        settings = self.settings
        assert self.errors is not None
        if settings.margin * (cautious + self._of_shape) <= settings.target:
            return "tolerance"
        if cautious <= self.floor or self.errors.max() < 10 * ROUNDING:
            return "stalled"
        return "steps" if settings.steps is not None and self.count >= settings.steps else None

    def best(self) -> Iterate:
        if self.errors is None:
            return self.answer(self.first).reporting(goal_error=None)
        return self.answer(self.lower).reporting(
            goal=self._value, goal_error=self._error + self._of_shape, geometry_error=self._of_shape or None
        )

    @property
    def floor(self) -> float:
        return max(self._of_shape / 3, ROUNDING)

    def measure_shape(self) -> None:
        before = self.shape
        super().measure_shape()
        if self.shape and self.shape is not before:
            straight, rounded = (self._goal(own.function, own.values[0])[0][0] for own in self.shape[:2])
            self._of_shape = float(abs(straight - rounded) / (abs(rounded) or 1))
