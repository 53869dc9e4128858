"""A network's error against the PDE's solution, from classical solutions of rising degree."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import jax
import numpy as np

from jaxprec.adapt import advice, degrees
from jaxprec.adapt.estimate import Norm, sampled
from jaxprec.adapt.refine import Refine
from jaxprec.core import Clock, Iterate, Problem, State
from jaxprec.errors import JaxprecError
from jaxprec.functions import SpaceTime
from jaxprec.methods import March
from jaxprec.solution import Report, Solution
from jaxprec.system import System
from jaxprec.system.field import Values
from jaxprec.system.ranges import values_at

POINTS = 2**13  # at least, at which a network is judged
HOPELESS = 0.3  # an error that is not worth knowing more exactly


class Judge:
    """Turns a network's report, whose error is its distance from the discrete solution, into the user's.

    Attributes:
        members: those of a family that are judged.
        warnings: that a tolerance is missed, and
        failure: the same, unless the user has fixed what limits the accuracy.
    """

    members = 3

    def __init__(
        self, problem: Problem, march: March | None, as_solution: Callable[[Iterate, System], Solution]
    ) -> None:
        self._system = problem.system
        self._clock = Clock({})
        self._new = partial(Reference, problem, march, self._clock, as_solution)
        self._references: dict[int, Reference] = {}
        self._tol = np.inf
        self.warnings: tuple[str, ...] = ()
        self.failure: str | None = None

    def use(self, answer: Iterate, tol: float) -> None:
        """Judge by a classical `answer` that is at hand, and hold the network to a tolerance."""
        self._references[0] = self._new(self._system)
        self._references[0].end_with(answer)
        self._tol = tol

    def report(self, network: Solution) -> Report:
        """A run that was cut short is not judged, and nor is an inversion before its end."""
        report, system = network.report, self._system
        if system.discretisation is None:
            return replace(report, against="discrete")
        report = replace(report, distance=report.error, error=None, errors=None)
        if report.stopped in ("diverged", "interrupted") or (system.inferred and report.stopped == "running"):
            return report
        found: list[Any] = []
        for k, args in enumerate(self._args(network)):
            with self._clock.phase("estimating"), jax.enable_x64(True):
                if k not in self._references:
                    guess = (
                        None
                        if system.ranges or system.is_linear or system.is_time_dependent
                        else network.level_values
                    )
                    self._references[k] = self._new(system.at(**args) if args else system, guess)
                found.append(self._references[k].errors(network.at(**args) if system.ranges else network))
            if found[-1] is None:
                report = (
                    replace(report, stopped="stalled")
                    if self._tol < np.inf and report.stopped == "tolerance"
                    else report
                )
                unknown = f"The error was not estimated, as {self._references[k].failure}."
                return replace(report, advice=f"{report.advice or ''} {unknown}".strip())
        errors = np.max(found, axis=0)
        if errors.max() > self._tol and report.stopped != "running" and (report.distance or 0) <= self._tol:
            limit = self._references[0].advice or "Give Auto a smaller tol=."
            self.warnings = (advice.warning(errors.max(), self._tol, limit),)
            self.failure = None if limit in (advice.CHORDS, advice.TIME_STEP) else self.warnings[0]
            report = replace(report, stopped="stalled", advice=limit)
        report = replace(report, geometry_error=self._references[0].geometry_error)
        if report.stopped != "running":
            spent = sum(seconds for name, seconds in self._clock.read().items() if name != "set-up")
            report = replace(report, seconds=report.seconds | {"estimating": spent})
        return replace(
            report, error=float(errors.max()), errors=dict(zip(network.fields, errors.tolist(), strict=True))
        )

    def _args(self, network: Solution) -> list[Values]:
        system = self._system
        if not system.ranges:
            return [{name: network.args[name] for name in system.inferred}]
        places = np.random.default_rng(0).permuted(
            np.linspace([-0.9] * len(system.ranges), 0.9, self.members), axis=0
        )
        return [values_at(system.ranges, place) for place in places]


class Reference:
    """It only judges: no network learns from it. Its degree rises until it is the better by a factor of two.

    Attributes:
        failure: why there is no estimate, if so.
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
        self._system, self._as_solution = system, as_solution
        problem = replace(problem, context=replace(problem.context, clock=clock))
        swept = problem.context.cache.get("swept")
        first = degrees.Solved.of(system, swept) if swept else None
        finer = march and March(march.times, tol=march.tol and max(march.tol / 3, 1e-12))
        method = Refine(march=finer, aim=1e-9, ceiling=3e6, guess=guess, first=first)
        method = replace(method, resolves=replace(method, refines=True).divides(system))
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
        self._solution, self._is_final = self._as_solution(answer, self._system), True

    def errors(self, network: Solution) -> np.ndarray | None:
        """Each field's relative L2 error. A march of multistep steps is judged at its levels."""
        x, norm = self._sample
        if network.times is not None:
            rng, times = np.random.default_rng(0), network.times
            is_unbroken = network.pieces or isinstance(network.function, SpaceTime)
            t = rng.uniform(times[0], times[-1], len(x)) if is_unbroken else rng.choice(times[1:], len(x))
            x = np.c_[x, t]
        with jax.enable_x64(True):
            found = np.asarray(network(x)).reshape(1, -1)
            while True:
                errors = None
                if self._solution and self._solution.report.errors:
                    values = np.asarray(self._solution(x)).reshape(1, -1)
                    own = np.array(list(self._solution.report.errors.values()))
                    measured = norm.relative(found - values, values)
                    errors = np.hypot(measured, own)
                    if own.max() <= measured.max() / 2 or measured.max() > HOPELESS:
                        return errors
                if self._is_final:
                    return errors
                self._improve()

    def _improve(self) -> None:
        try:
            iterate = next(
                own for own in iter(self._next, None) if own.report.get("errors") or self._is_final
            )
            self._solution = self._as_solution(iterate, self._system)
        except JaxprecError as error:
            self._is_final, self.failure = True, f"the classical solve failed: {error}"

    def _next(self) -> Iterate:
        try:
            return next(self._steps)
        except StopIteration as stop:
            self._is_final = True
            return stop.value

    @cached_property
    def _sample(self) -> tuple[np.ndarray, Norm]:
        return sampled(self._system, max(POINTS, self._system.size // self._system.dofs.outputs))
