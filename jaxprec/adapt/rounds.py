"""What every way of refining shares: its solves, its answer, and the errors that no finer mesh removes."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Generator
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from jaxprec import fem
from jaxprec.adapt import advice, degrees, estimate, narrow
from jaxprec.adapt.chords import Rounding
from jaxprec.adapt.degrees import Solved, Solving
from jaxprec.adapt.layout import Layout
from jaxprec.adapt.settings import Settings
from jaxprec.core import Iterate, Problem, State, Stop, finish, interim
from jaxprec.core.iterate import ratio
from jaxprec.direct import Direct
from jaxprec.errors import JaxprecError
from jaxprec.fem.restate import refined
from jaxprec.functions import Raised
from jaxprec.system import System
from jaxprec.typing import PyTree

Outcome = tuple[Iterate, Stop, str | None]
"""The answer, why the rounds ended, and advice on what limits them, unless that is left to `Rounds.limit`."""

EPS = np.finfo(float).eps
NOISE_OVER_BOUND = 30  # the less the cells move, the more alike are the errors of the two solves


class GeometryEstimate(NamedTuple):
    """The error from cells that only approach a curved boundary, as one pair of solves has measured it.

    Attributes:
        given: the solution on the user's cells.
        rounded: the solution on those cells with rounder edges.
        errors: each field's relative distance between the two.
        noise: how much of the `errors` may be due to the mesh's own error at the time.
    """

    given: Solved
    rounded: Solved
    errors: np.ndarray
    noise: float


class Rounds(ABC):
    """A sequence of ever more accurate solves of one system, with an estimate of the last one's error.

    A resumed run goes through its rounds again, and finds its marches as far as they had come.

    Attributes:
        first: the solution of the system as it is stated.
        lower: the solution before the last.
        last: the latest solution.
        errors: each field's relative error in `last`, from its mesh and its degree alone.
        by_cell: the distribution of that error over the cells of `last`, as terms of a sum.
        geometry: the latest measurement of the error from the cells' shape, if there is one.
        count: the rounds so far.
        solver_margin: the factor by which a solve's algebraic error is kept below the mesh's.
    """

    first: Solved
    lower: Solved
    last: Solved
    solver_margin = 100.0

    def __init__(self, settings: Settings, problem: Problem, state: State) -> None:
        self.settings = settings
        self.problem = problem
        self.state = state
        self.system = problem.system
        self.errors: np.ndarray | None = None
        self.by_cell: np.ndarray | None = None
        self.geometry: GeometryEstimate | None = None
        self.count = 0
        self._solves = 0

    @abstractmethod
    def run(self) -> Generator[Iterate, None, Outcome]:
        """Go through the rounds, and yield the answer of each but the last."""

    def solve_as_stated(self) -> Generator[Iterate, None, None]:
        """Find the `first` solution."""
        settings = self.settings
        if settings.march is None:
            guess = self.system.guess() if settings.guess is None else settings.guess
            state = self._next_state()
            first = yield from degrees.solved_from_guess(self.problem, settings.direct, guess, state)
        elif settings.first is None:
            first = yield from self._marched(self.problem, settings.direct, 1.0)
        else:
            first = settings.first
        self.first = self.lower = self.last = first

    def solved(self, base: System, extra: int, near: Solved, expected: float) -> Solving:
        """Solve `base` with `extra` degrees, from a `near` solution. `expected` is about the new error."""
        with self.problem.clock.phase("assembly"):
            problem = degrees.restated(self.problem, self.settings.raised(base, extra) if extra else base)
        if self.settings.march is None:
            tol = max(min(expected, self.settings.target) / self.solver_margin, estimate.ROUNDING)
            solved = degrees.solved_from_near(problem, near, tol)
        else:
            solved = yield from interim(self._marched(problem, Direct(), expected))
        return replace(solved, base=base, extra=extra)

    @cached_property
    def hidden_loads(self) -> np.ndarray:
        """The vertices at which the quadrature misses a load."""
        if not isinstance(self.system.discretisation, fem.Discretisation):
            return np.zeros(0, int)
        with self.problem.clock.phase("estimating"):
            return narrow.hidden_loads(self.resolved_system, self._start_time)

    @cached_property
    def resolved_system(self) -> System:
        """The system on the `resolved_layout`, if the settings allow that."""
        return self.resolved_layout.refined if self.settings.resolves else self.system

    @cached_property
    def resolved_layout(self) -> Layout:
        """The system's cells, bisected where its data are too narrow for them."""
        with self.problem.clock.phase("refining"):
            return narrow.resolved(self.system, self._start_time, at_vertices=not self.settings.refines)

    @property
    def time_errors(self) -> np.ndarray:
        """Each field's error from the time steps."""
        if self.settings.march is None or self.last.pieces:
            return np.full(len(self.system.dofs.fields), self.last.report.get("time_error") or 0.0)
        return self._fixed_step_errors

    @property
    def geometry_errors(self) -> np.ndarray:
        """Each field's error from cells that only approach a curved boundary."""
        return self.geometry.errors if self.geometry else np.zeros(len(self.system.dofs.fields))

    @cached_property
    def rounding_errors(self) -> np.ndarray:
        """Each field's error from rounding, if its variation is real but tiny beside its offset."""
        first = self.first
        dofs = self.system.dofs
        norms = dofs.rms(first.snapshots)
        spreads = dofs.spreads(first.snapshots)
        is_tiny = spreads < 1e-6 * norms
        if not is_tiny.any():
            return np.zeros(len(norms))
        noise = 100 * EPS * norms
        if first.inverse:
            roundings = np.random.default_rng(0).choice([-EPS, EPS], self.system.size)
            residual = roundings * (abs(first.inverse.matrix) @ abs(first.values[0]))
            noise = dofs.rms(first.inverse.solve(residual))
        is_real = spreads > 100 * noise
        return ratio(np.where(is_tiny & is_real, 30 * EPS * norms, 0), spreads)

    def measure_geometry(self) -> None:
        """After a round, solve on rounded cells too, if the user's only approach a curved boundary.

        A difference below its `noise` may be spurious, and is measured again when it comes to count.
        """
        assert self.errors is not None
        error = float(self.errors.max())
        if self._rounding is None or self.hides(self._rounding):
            return
        given = self.lower if _has_curved_elements(self.lower) else self.last  # as `lower` costs far less
        extra = given.extra
        if self.geometry:
            is_in_doubt = error < self.geometry.errors.max() < self.geometry.noise
            if not (is_in_doubt and extra > self.geometry.given.extra):
                return
        try:
            if given.stated is not self.system:
                given = finish(self.solved(self.system, extra, given, 3e-4))
            rounded = finish(self.solved(refined(self.system, self._rounding.mesh), extra, given, 3e-4))
        except JaxprecError:  # as where the rounding breaks a periodic side
            self._rounding = None
            return
        noise = error * min(1, NOISE_OVER_BOUND * self._rounding.bound)
        self.geometry = GeometryEstimate(given, rounded, given.distance(rounded), noise)

    def hides(self, rounding: Rounding) -> bool:
        """Whether the `rounding`'s bound is below the mesh's error, and far below the target."""
        assert self.errors is not None
        return bool(rounding.bound < min(self.errors.max(), self.settings.target / 10))

    @property
    def floor(self) -> float:
        """The error from the mesh below which nothing is gained, as other errors remain."""
        settings = self.settings
        are_steps_given = settings.march is not None and settings.march_for(1.0) is settings.march
        others = self.time_errors * are_steps_given + 3 * self.rounding_errors
        remaining = np.hypot(self.geometry_errors, others).max()
        return max(float(remaining) / 3, estimate.ROUNDING)

    @property
    def is_out_of_rounds(self) -> bool:
        return self.settings.steps is not None and self.count >= self.settings.steps

    def verdict(self, errors: np.ndarray) -> Stop | None:
        """Why the rounds should end with these `errors` from the mesh, or None."""
        if self._total(errors, self.settings.margin).max() <= self.settings.target:
            return "tolerance"
        if errors.max() <= self.floor:
            return "stalled"
        return "steps" if self.is_out_of_rounds else None

    def answer(self, solved: Solved) -> Iterate:
        """A solution as the user sees it: with its report, and its values at the system's own unknowns."""
        dofs = self.system.dofs
        interpolant = solved.stated.interpolant
        assert interpolant is not None and solved.system.interpolant is not None
        errors = None if self.errors is None else self._total(self.errors)
        by_cell = None
        if self.by_cell is not None and self.errors is not None:
            by_cell = self.errors.max() * np.sqrt(ratio(self.by_cell, self.by_cell.sum()))
        values = solved.on(self.system, np.r_[solved.snapshots, solved.values[-1:]])
        snapshots, last_level = values[:-1], values[-1:]
        distance = ratio(dofs.rms(snapshots - self.first.snapshots), dofs.spreads(snapshots)).max()
        iterate = Iterate(
            last_level,
            Raised(solved.values, interpolant, extra=solved.extra, errors=by_cell),
            steps=self.count,
            residual=None if errors is None else float(errors.max()),
            report=solved.report,
            times=solved.times,
            pieces=solved.pieces,
        )
        return iterate.with_errors(dofs, errors).reporting(
            degrees=dict(zip(dofs.fields, solved.system.interpolant.degrees, strict=True)),
            cells=len(interpolant.mesh.cells),
            distance=float(np.nan_to_num(distance, posinf=0)),
            time_error=float(self.time_errors.max()) if self.settings.march else None,
            geometry_error=None if errors is None else float(self.geometry_errors.max()) or None,
        )

    def limit(self, answer: Iterate) -> str:
        """Advice on the largest part of an `answer`'s error."""
        report = answer.report
        if report["error"] is None:
            return advice.NO_ESTIMATE
        half = report["error"] / 2
        if self.rounding_errors.max() > half:
            return advice.OFFSET
        if (report["geometry_error"] or 0) > (report.get("goal_error") or report["error"]) / 2:
            return advice.CHORDS
        if (report["time_error"] or 0) > half:
            return advice.TIME_STEP
        assert self.last.system.interpolant is not None and self.by_cell is not None
        return advice.where_to_refine(self.last.system.interpolant, self.by_cell, self.settings.refines)

    def smallest_adequate(self) -> System:
        """The smallest system so far whose solution meets the tolerance, or else the last."""
        last = self.last
        for solved in self.first, self.lower:
            if self.errors is not None and solved.mesh is last.mesh:
                errors = last.norm.relative(last.change_from(solved), last.snapshots) + self.errors
                if errors.max() <= self.settings.target:
                    return solved.system
        return last.system

    @property
    def _start_time(self) -> float:
        return self.settings.march.times[0] if self.settings.march else 0.0

    @cached_property
    def _rounding(self) -> Rounding | None:
        interpolant = self.system.interpolant
        is_wanted = self.settings.rounds_cells and isinstance(interpolant, fem.Interpolant)
        return Rounding.of(interpolant.mesh) if interpolant and is_wanted else None

    def _total(self, errors: np.ndarray, margin: float = 1.0) -> np.ndarray:
        """Each field's error from all causes, given its `errors` from the mesh."""
        in_space = margin * np.hypot(errors, self.geometry_errors)
        return np.hypot(in_space, self.time_errors + self.rounding_errors)

    def _next_state(self) -> State:
        """The state of the next solve."""
        self._solves += 1
        return self.state.child(f"solve {self._solves}")

    def _marched(self, problem: Problem, direct: Direct, expected: float) -> Solving:
        march = self.settings.march_for(expected)
        state = self._next_state()
        if "begun" in self.state and not state:  # by a run whose checkpoint is of format 3 or 4
            state.update(degrees.nodal_march_state(self.state["begun"], problem.system, march.times[0]))
        return (yield from degrees.marched(problem, march, direct, state))

    @cached_property
    def _fixed_step_errors(self) -> np.ndarray:
        """Each field's error from multistep steps, by a march of half the step.

        The error is twice the change at first order and 4/3 of it at second, so 1.5 serves for both.
        """
        march: PyTree = self.settings.march
        first = self.first
        problem = degrees.restated(self.problem, self.system)
        count = len(march.times)
        times = np.interp(np.arange(2 * count - 1) / 2, np.arange(count), march.times)
        with problem.clock.phase("estimating"):
            finer = finish(degrees.marched(problem, replace(march, times=times), Direct(), State()))
        change = replace(first, values=finer.values[::2]).snapshots - first.snapshots
        return 1.5 * first.norm.relative(change, first.snapshots)


def _has_curved_elements(solved: Solved) -> bool:
    """Whether a solution is on quadratic cells, and not on their chords."""
    interpolant = solved.system.interpolant
    return isinstance(interpolant, fem.Interpolant) and interpolant.cells.degree > 1
