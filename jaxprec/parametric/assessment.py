"""The error of a finished family: its estimate for any member, its verdict, and what limits it."""

from dataclasses import dataclass, replace
from functools import partial

import jax
import numpy as np

from jaxprec.adapt.advice import ALARMING, NO_ESTIMATE
from jaxprec.adapt.refine import Refine
from jaxprec.core import Iterate
from jaxprec.functions import Raised
from jaxprec.parametric.checks import regression
from jaxprec.parametric.expansion import Estimate, Expansion
from jaxprec.parametric.members import Check, Members, largest_sizes, worst_of
from jaxprec.system.at import Values
from jaxprec.system.ranges import RandomField, values_at

MISSED = 3  # times the goal, by which the worst check may miss

VARIED = (
    "The solution varies too quickly with the parameters, or has a kink in them. Narrow or split their "
    "ranges, or sample one that spans decades with log=True."
)
COARSE = "The mesh limits the accuracy of some members. Refine it, or narrow the ranges."
TRUNCATED = (
    "What a RandomField's expansion leaves out limits the accuracy. Raise its terms=, or for a rough medium "
    "train a neural operator with jp.preconditioned_loss."
)


@dataclass(frozen=True)
class Assessment:
    """Holds a family's function against its checks.

    Attributes:
        method: the method for one member, on the family's mesh.
        members: the solver of the members that the function goes through.
        checks: other members, with the estimates of their own errors.
        goal: for the relative error of the interpolation.
        mesh_advice: what limited the accuracy of the members that chose the mesh, if anything did.
        chose_mesh: whether the family was free to refine the user's mesh.
    """

    method: Refine
    members: Members
    checks: list[Check]
    goal: float
    mesh_advice: str | None
    chose_mesh: bool

    def of(self, function: Expansion, miss: float) -> tuple[Iterate, Expansion]:
        """The worst check's run with the family's verdict, and the `function` with its estimate.

        `miss` is the largest error of the interpolation at a check, in units of the goal.
        """
        largest = largest_sizes(self.checks)
        dofs = self.members.problem.system.dofs
        runs = [check.run.with_errors(dofs, _errors(function, largest, check)) for check in self.checks]
        worst = worst_of(runs)
        if worst.report["error"] is None:
            return self._with_verdict(worst, self.mesh_advice or NO_ESTIMATE, miss), function
        places = np.array([check.mu for check in self.checks])
        errors = np.array([list(run.report["errors"].values()) for run in runs])
        logarithms = np.log(errors.clip(1e-16))
        finer = replace(self.members, method=self.method, extra=self.members.extra + 1)
        measured = partial(_measured, function, largest, finer)
        estimate = Estimate(regression(places, logarithms), places, logarithms, measured)
        advice = self._advice(function, self.checks[errors.max(axis=1).argmax()], errors.max(), miss)
        return self._with_verdict(worst, advice, miss), replace(function, errors=estimate)

    def _advice(self, function: Expansion, check: Check, error: float, miss: float) -> str:
        """What limits the accuracy, from the worst `check` and the function's `error` there."""
        if self._is_truncated(function, check, error):
            return TRUNCATED
        if miss > 2 * MISSED and check.run.report["error"] < error / 2:
            return VARIED
        return self.mesh_advice or COARSE

    def _is_truncated(self, function: Expansion, check: Check, error: float) -> bool:
        """Whether most of a check's `error` goes if its random fields are cut to their expansions."""
        ranges = self.members.problem.system.ranges
        if not any(isinstance(parameter, RandomField) for parameter in ranges.values()):
            return False
        truncated = check.members.assessed(values_at(ranges, check.mu))
        errors = _errors(function, largest_sizes(self.checks), truncated)
        return errors is not None and errors.max() < error / 2

    def _with_verdict(self, worst: Iterate, advice: str, miss: float) -> Iterate:
        """The `worst` check with the family's verdict.

        A missed `tol` is a failure where the family's own choices have caused it. With no `tol`, so is a
        `miss` that is alarming beside the family's size, and not only beside a member that has faded.
        """
        is_own_fault = advice is VARIED or (advice is COARSE and self.chose_mesh)
        method = replace(self.method, aim=MISSED * self.method.aim, refines=is_own_fault)
        worst = method.with_verdict(worst, advice, "tolerance")
        if advice is VARIED and worst.warnings and miss * self.goal > ALARMING:
            return replace(worst, warnings=(), failure=worst.warnings[0])
        return worst


def _errors(function: Expansion, largest: np.ndarray, check: Check) -> np.ndarray | None:
    """Each field's error in the family's `function` at a check."""
    modes = function.modes
    assert isinstance(modes, Raised)
    return check.errors_of(np.asarray(function.factors(check.mu)) @ modes.values, modes.extra, largest)


def _measured(function: Expansion, largest: np.ndarray, members: Members, args: Values) -> np.ndarray | None:
    """Each field's error in one member of the family's `function`, against its solve by `members`."""
    with jax.enable_x64(True):
        return _errors(function, largest, members.assessed(args))
