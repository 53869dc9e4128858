"""A network's error against the PDE's solution, from classical solutions of rising degree."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial

import jax
import numpy as np

from jaxprec.adapt import advice, degrees
from jaxprec.adapt.estimate import Norm, random_sample
from jaxprec.adapt.refine import Refine, is_divisible
from jaxprec.core import Clock, Iterate, Problem, State
from jaxprec.errors import JaxprecError
from jaxprec.functions import SpaceTime
from jaxprec.methods import March
from jaxprec.solution import Report, Solution
from jaxprec.system import System
from jaxprec.system.at import Values
from jaxprec.system.ranges import values_at

POINTS = 2**13  # the fewest at which a network is compared with its reference
MEMBERS = 3  # of a family, at which its network is compared
LARGE_ERROR = 0.3  # which is not worth knowing more exactly


class NetworkErrorEstimator:
    """Adds the error against the PDE to a network's report, which has that against the discrete solution.

    Attributes:
        warnings: the message, if the network misses its tolerance.
        failure: that message, unless the user has fixed what limits the accuracy.
    """

    def __init__(
        self, problem: Problem, march: March | None, as_solution: Callable[[Iterate, System], Solution]
    ) -> None:
        self._system = problem.system
        self._clock = Clock({})
        self._new_reference = partial(Reference, problem, march, self._clock, as_solution)
        self._references: dict[int, Reference] = {}  # by member. Only a family has several
        self._tol = np.inf
        self.warnings: tuple[str, ...] = ()
        self.failure: str | None = None

    def use(self, answer: Iterate, tol: float) -> None:
        """Take a classical `answer` that is at hand as the reference, and hold the network to `tol`."""
        self._references[0] = self._new_reference(self._system)
        self._references[0].end_with(answer)
        self._tol = tol

    def report(self, network: Solution) -> Report:
        """The network's report with its errors. A run cut short gets none, nor an unfinished inversion."""
        report = network.report
        system = self._system
        if system.discretisation is None:
            return replace(report, against="discrete")
        report = replace(report, distance=report.error, error=None, errors=None)
        if report.stopped in ("diverged", "interrupted") or (system.inferred and report.stopped == "running"):
            return report

        by_member = []
        for member, args in enumerate(self._args_of_members(network)):
            with self._clock.phase("estimating"), jax.enable_x64(True):
                reference = self._reference(member, args, network)
                member_errors = reference.errors(network.at(**args) if system.ranges else network)
            if member_errors is None:
                return self._without_estimate(report, reference.failure)
            by_member.append(member_errors)
        errors = np.max(by_member, axis=0)

        if report.stopped != "running":
            if errors.max() > self._tol and (report.distance or 0) <= self._tol:
                report = self._with_miss(report, errors.max())
            spent = sum(seconds for name, seconds in self._clock.read().items() if name != "set-up")
            report = replace(report, seconds=report.seconds | {"estimating": spent})
        return replace(
            report,
            error=float(errors.max()),
            errors=dict(zip(network.fields, errors.tolist(), strict=True)),
            geometry_error=self._references[0].geometry_error,
        )

    def _args_of_members(self, network: Solution) -> list[Values]:
        """The args of some of a family's members, or else once those that an inversion has recovered."""
        system = self._system
        if not system.ranges:
            return [{name: network.args[name] for name in system.inferred}]
        diagonal = np.linspace([-0.9] * len(system.ranges), 0.9, MEMBERS)
        places = np.random.default_rng(0).permuted(diagonal, axis=0)
        return [values_at(system.ranges, place) for place in places]

    def _reference(self, member: int, args: Values, network: Solution) -> Reference:
        if member not in self._references:
            system = self._system
            needs_guess = not (system.ranges or system.is_linear or system.is_time_dependent)
            guess = network.level_values if needs_guess else None
            self._references[member] = self._new_reference(system.at(**args) if args else system, guess)
        return self._references[member]

    def _without_estimate(self, report: Report, reason: str) -> Report:
        if self._tol < np.inf and report.stopped == "tolerance":
            report = replace(report, stopped="stalled")
        note = f"The error was not estimated, as {reason}."
        return replace(report, advice=f"{report.advice or ''} {note}".strip())

    def _with_miss(self, report: Report, error: float) -> Report:
        """The report of a network that is near the discrete solution and yet misses the tolerance."""
        limit = self._references[0].advice or "Give Auto a smaller tol=."
        message = advice.warning(error, self._tol, limit)
        self.warnings = (message,)
        self.failure = None if limit in advice.FIXED_BY_USER else message
        return replace(report, stopped="stalled", advice=limit)


class Reference:
    """A classical solution to compare a network with. No network learns from it.

    Its degree rises until its own error is at most half of its distance from the network.

    Attributes:
        failure: the reason, if `errors` gives no estimate.
    """

    def __init__(
        self,
        problem: Problem,
        march: March | None,
        clock: Clock,
        as_solution: Callable[[Iterate, System], Solution],
        system: System,
        guess: np.ndarray | None = None,
    ) -> None:
        """A steady nonlinear system starts from the `guess`, and so finds the network's solution."""
        self._system = system
        self._as_solution = as_solution
        problem = replace(problem, context=replace(problem.context, clock=clock))
        swept = problem.context.cache.get("swept")
        first = degrees.Solved.of(system, swept) if swept else None
        finer = march and March(march.times, tol=march.tol and max(march.tol / 3, 1e-12))
        method = Refine(march=finer, aim=1e-9, ceiling=3e6, guess=guess, first=first)
        method = replace(method, resolves=is_divisible(system))
        self._steps = method.run(degrees.restated(problem, system), Iterate(np.zeros(0)), State())
        self._solution: Solution | None = None
        self._is_final = False
        self.failure = "one degree more would be too large"

    @property
    def advice(self) -> str | None:
        return self._solution.report.advice if self._solution else None

    @property
    def geometry_error(self) -> float | None:
        return self._solution.report.geometry_error if self._solution else None

    def end_with(self, answer: Iterate) -> None:
        """Take this `answer` as the reference, and solve no more."""
        self._solution = self._as_solution(answer, self._system)
        self._is_final = True

    def errors(self, network: Solution) -> np.ndarray | None:
        """Each field's relative L2 error in the network, or None if the reference has no estimate."""
        x, norm = self._sample
        if network.times is not None:
            x = np.c_[x, _random_times(network, len(x))]
        with jax.enable_x64(True):
            network_values = np.asarray(network(x)).reshape(1, -1)
            while True:
                errors = None
                if self._solution and self._solution.report.errors:
                    values = np.asarray(self._solution(x)).reshape(1, -1)
                    reference_errors = np.array(list(self._solution.report.errors.values()))
                    distances = norm.relative(network_values - values, values)
                    errors = np.hypot(distances, reference_errors)
                    if reference_errors.max() <= distances.max() / 2 or distances.max() > LARGE_ERROR:
                        return errors
                if self._is_final:
                    return errors
                self._improve()

    def _improve(self) -> None:
        """Run the classical solve on to its next answer that has an estimate, or to its end."""
        try:
            iterate = self._next_iterate()
            while not (iterate.report.get("errors") or self._is_final):
                iterate = self._next_iterate()
            self._solution = self._as_solution(iterate, self._system)
        except JaxprecError as error:
            self._is_final = True
            self.failure = f"the classical solve failed: {error}"

    def _next_iterate(self) -> Iterate:
        try:
            return next(self._steps)
        except StopIteration as stop:
            self._is_final = True
            return stop.value

    @cached_property
    def _sample(self) -> tuple[np.ndarray, Norm]:
        nodes = self._system.size // self._system.dofs.outputs
        return random_sample(self._system, max(POINTS, nodes))


def _random_times(network: Solution, count: int) -> np.ndarray:
    """Times at which to compare a march. Multistep steps are compared at their levels alone."""
    times = network.times
    assert times is not None
    rng = np.random.default_rng(0)
    if network.pieces or isinstance(network.function, SpaceTime):
        return rng.uniform(times[0], times[-1], count)
    return rng.choice(times[1:], count)
