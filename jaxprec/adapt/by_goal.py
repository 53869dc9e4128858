"""Rounds whose tolerance is for one number, by the dual-weighted residual."""

from collections.abc import Callable

import numpy as np

from jaxprec.adapt.by_cells import ByCells, Estimate, Round, cell_errors
from jaxprec.adapt.chords import Rounding
from jaxprec.adapt.degrees import Solved
from jaxprec.adapt.settings import Settings
from jaxprec.core import Iterate, Problem, State, Stop
from jaxprec.functions import Raised

Goal = Callable[[Raised, np.ndarray], tuple[np.ndarray, np.ndarray]]
"""From a solution and other nodal values (N,), to the goal at both (2,) and its gradient at the first."""

ROUNDING = 1e-13  # a goal's relative error, below which refining gains nothing


class ByGoal(ByCells):
    """hp-refinement to a tolerance in a goal.

    The answer is the solution of the lower degree, as the higher one gives its error sharply.
    """

    solver_margin = 1e4  # as a goal converges twice as fast as a norm

    def __init__(self, settings: Settings, problem: Problem, state: State, goal: Goal) -> None:
        super().__init__(settings, problem, state)
        self._goal = goal
        self._value = np.nan
        self._error = np.nan
        self._geometry_error = 0.0

    def estimated(self, current: Round, lower: Solved, upper: Solved) -> Estimate:
        """The goal's relative error in the `lower` solution.

        The reported error lets the cells' signed terms cancel. The one that the rounds go by does so only in
        the change between the two degrees, as what is left beyond that may cancel less well.
        """
        lower_values = lower.on(upper.system, lower.snapshots)
        changes = upper.snapshots - lower_values
        (upper_goal, lower_goal), gradient = self._goal(upper.function, lower_values[0])
        scale = abs(upper_goal) or 1
        cells = cell_errors(current, lower, upper, changes, gradient[None] / scale, power=1)
        likely, worst = self.calibrated(cells)
        change = (upper_goal - lower_goal) / scale
        self.errors = upper.norm.relative(changes, upper.snapshots)
        self._value = float(lower_goal)
        self._error = float(abs(change + likely.changes @ likely.tails()))
        error = abs(change) + likely.magnitudes @ likely.tails()
        cautious = abs(change) + likely.magnitudes @ worst.tails(is_cautious=True)
        return Estimate(likely, float(error), float(cautious))

    def verdict_on(self, cautious: float) -> Stop | None:
        assert self.errors is not None
        if self.settings.margin * (cautious + self._geometry_error) <= self.settings.target:
            return "tolerance"
        if cautious <= self.floor or self.errors.max() < 10 * ROUNDING:
            return "stalled"
        return "steps" if self.is_out_of_rounds else None

    def best(self) -> Iterate:
        if self.errors is None:
            return self.answer(self.first).reporting(goal_error=None)
        return self.answer(self.lower).reporting(
            goal=self._value,
            goal_error=self._error + self._geometry_error,
            geometry_error=self._geometry_error or None,
        )

    @property
    def floor(self) -> float:
        return max(self._geometry_error / 3, ROUNDING)

    def hides(self, rounding: Rounding) -> bool:
        """Never, as a goal can be far more accurate than the fields are."""
        return False

    def measure_geometry(self) -> None:
        before = self.geometry
        super().measure_geometry()
        if self.geometry and self.geometry is not before:
            given = self._goal_of(self.geometry.given)
            rounded = self._goal_of(self.geometry.rounded)
            self._geometry_error = float(abs(given - rounded) / (abs(rounded) or 1))

    def _goal_of(self, solved: Solved) -> float:
        goals, _ = self._goal(solved.function, solved.values[0])
        return goals[0]
