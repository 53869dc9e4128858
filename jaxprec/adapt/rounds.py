"""What every way of refining shares: its settings, its solves, and the errors of time and of the shape."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Generator
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from jaxprec import fem
from jaxprec.adapt import advice, chords, degrees, estimate, narrow
from jaxprec.adapt.degrees import Marching, Solved
from jaxprec.adapt.layout import Layout
from jaxprec.core import Iterate, Problem, State, Stop, finish, interim
from jaxprec.core.iterate import ratio
from jaxprec.direct import Direct, Iterated
from jaxprec.errors import JaxprecError
from jaxprec.fem.restate import refined
from jaxprec.functions import Raised
from jaxprec.linalg import Preconditioning
from jaxprec.linalg.cheapest import CHEAPEST
from jaxprec.mesh.refined import RefinedMesh
from jaxprec.system import System
from jaxprec.typing import PyTree

Outcome = tuple[Iterate, Stop, str | None]
"""The answer, why the rounds ended, and what limits them if that is not the mesh or the time step."""

EPS = np.finfo(float).eps

Solving = Generator[Iterate, None, Solved]


@dataclass(frozen=True)
class Settings:
    """Work is counted in the entries of the element matrices or the stencils, in a march for each level.

    Attributes:
        tol: the user's, or None.
        steps: the most rounds, if the user has named them.
        preconditioner: for the system as it is stated.
        march: if the system depends on time.
        refines: whether the mesh or the grid may be refined.
        resolves: whether the mesh is first refined where the data are too narrow for it.
        aim: the tolerance if the user gave none.
        margin: the factor by which the estimate must be below the tolerance.
        most: the degrees that are added at most, in 1D and otherwise.
        budget: the work of a solve, if the user gave no tolerance. A degree is tried if its work is below
            this times the cube of the factor by which the last one cut the error,
        ceiling: and below this.
        keeps_steps: whether a march with no scheme takes the fixed steps of format 3.
        guess: (1, N) where Newton's method starts on a steady system, if not at its initial values.
        first: the solution of a march as it is stated, if that is at hand.
    """

    tol: float | None = None
    steps: int | None = None
    preconditioner: Preconditioning = CHEAPEST
    march: Marching | None = None
    _: KW_ONLY
    refines: bool = False
    resolves: bool = False
    aim: float = 1e-6
    margin: float = 1.5
    most: tuple[int, int] = (15, 9)
    budget: float = 1e5
    ceiling: float = 3e7
    keeps_steps: bool = False
    guess: np.ndarray | None = field(default=None, compare=False)
    first: Solved | None = field(default=None, compare=False)

    @property
    def target(self) -> float:
        """The error that it aims at."""
        return self.tol if self.tol is not None else (self.march and self.march.tol) or self.aim

    @property
    def direct(self) -> Direct:
        """The method for the system as it is stated."""
        return Direct() if self.preconditioner is CHEAPEST else Iterated(preconditioner=self.preconditioner)

    def steps_of(self, expected: float) -> PyTree:
        """The march for a solve whose own error is `expected`. By default its steps stay well below that."""
        march: PyTree = self.march
        if march.tol or march.scheme or self.keeps_steps:
            return march
        return replace(march, tol=float(max(min(expected / 30, 1e-4), self.target / 3, 1e-12)))


class Shape(NamedTuple):
    """The solutions on straight and on rounded cells, each field's distance, and the mesh's error then."""

    straight: Solved
    rounded: Solved
    errors: np.ndarray
    noise: float


class Rounds(ABC):
    """A resumed run goes through its rounds again, and finds its marches as far as they had come.

    Attributes:
        first: the solution of the system as it is stated.
        lower: the last but one, and
        last: the last.
        errors: each field's in the last, from its mesh alone.
        by_cell: their distribution over the last one's cells, as terms of a sum.
        sharpness: the factor by which a solve's algebraic error is kept below the mesh's.
    """

    first: Solved
    lower: Solved
    last: Solved
    sharpness = 100.0

    def __init__(self, settings: Settings, problem: Problem, state: State) -> None:
        self.settings, self.problem, self.state = settings, problem, state
        self.system = problem.system
        self.errors: np.ndarray | None = None
        self.by_cell: np.ndarray | None = None
        self.shape: Shape | None = None
        self.count = 0
        self._solves = 0

    @abstractmethod
    def run(self) -> Generator[Iterate, None, Outcome]:
        """It yields the answer of each round but the last."""

    def begin(self) -> Generator[Iterate, None, None]:
        settings = self.settings
        if settings.march is None:
            guess = self.system.guess() if settings.guess is None else settings.guess
            first = yield from degrees.solved_from_guess(
                self.problem, settings.direct, guess, self._own_state()
            )
        else:
            first = settings.first or (yield from self._marched(self.problem, settings.direct, 1.0))
        self.first = self.lower = self.last = first

    def solved(self, base: System, extra: int, near: Solved, expected: float) -> Solving:
        """A system with `extra` degrees, from a `near` solution. `expected` is about its error."""
        with self.problem.clock.phase("assembly"):
            problem = degrees.restated(self.problem, base.raised(extra) if extra else base)
        if self.settings.march is None:
            tol = max(min(expected, self.settings.target) / self.sharpness, estimate.ROUNDING)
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
            return narrow.hidden_loads(self.resolved, self._start_time)

    @cached_property
    def resolved(self) -> System:
        """The system on a mesh whose cells are bisected where its data are too narrow for them."""
        return self.resolving.refined if self.settings.resolves else self.system

    @cached_property
    def resolving(self) -> Layout:
        with self.problem.clock.phase("refining"):
            return narrow.resolved(self.system, self._start_time, at_vertices=not self.settings.refines)

    @property
    def _start_time(self) -> float:
        return self.settings.march.times[0] if self.settings.march else 0.0

    @property
    def of_time(self) -> np.ndarray:
        """Each field's error from the time steps."""
        if self.settings.march is None or self.last.pieces:
            return np.full(len(self.system.dofs.fields), self.last.report.get("time_error") or 0.0)
        return self._of_fixed_steps

    @property
    def of_shape(self) -> np.ndarray:
        """Each field's error from straight cells on a curved boundary."""
        return self.shape.errors if self.shape else np.zeros(len(self.system.dofs.fields))

    @cached_property
    def of_rounding(self) -> np.ndarray:
        """Each field's error from rounding, if its variation is real but tiny beside its offset."""
        first, dofs = self.first, self.system.dofs
        norms, spreads = dofs.rms(first.snapshots), dofs.spreads(first.snapshots)
        is_tiny = spreads < 1e-6 * norms
        if not is_tiny.any():
            return np.zeros(len(norms))
        noise = 100 * EPS * norms
        if first.inverse:
            signs = np.random.default_rng(0).choice([-EPS, EPS], self.system.size)
            noise = dofs.rms(first.inverse.solve(signs * (abs(first.inverse.matrix) @ abs(first.values[0]))))
        return ratio(np.where(is_tiny & (spreads > 100 * noise), 30 * EPS * norms, 0), spreads)

    def measure_shape(self) -> None:
        """After a round, solve on rounded cells too, if straight ones seem to stand for a curved boundary.

        A difference below the mesh's own error may be spurious, and is measured again when it comes to count.
        """
        assert self.errors is not None
        shape, extra, error = self.shape, self.last.extra, float(self.errors.max())
        is_in_doubt = shape and extra > shape.straight.extra and error < shape.errors.max() < shape.noise
        if self._rounded is None or not (shape is None or is_in_doubt):
            return
        try:
            straight = self.last
            if straight.stated is not self.system:
                straight = finish(self.solved(self.system, extra, straight, 3e-4))
            rounded = finish(self.solved(refined(self.system, self._rounded), extra, straight, 3e-4))
        except JaxprecError:  # as where the rounding breaks a periodic side
            self._rounded = None
            return
        self.shape = Shape(straight, rounded, straight.distance(rounded), error)

    @cached_property
    def _rounded(self) -> RefinedMesh | None:
        interpolant = self.system.interpolant
        return chords.rounded(interpolant.mesh) if isinstance(interpolant, fem.Interpolant) else None

    @property
    def floor(self) -> float:
        """The error from the mesh below which nothing is gained, as others remain."""
        settings = self.settings
        are_steps_given = settings.march and settings.steps_of(1.0) is settings.march
        remaining = np.hypot(self.of_shape, self.of_time * bool(are_steps_given) + 3 * self.of_rounding).max()
        return max(float(remaining) / 3, estimate.ROUNDING)

    def verdict(self, errors: np.ndarray) -> Stop | None:
        """Why the rounds should end with these `errors` from the mesh, or None."""
        settings = self.settings
        if self._total(errors, settings.margin).max() <= settings.target:
            return "tolerance"
        if errors.max() <= self.floor:
            return "stalled"
        return "steps" if settings.steps is not None and self.count >= settings.steps else None

    def answer(self, solved: Solved) -> Iterate:
        """As the user sees it, with the values at the system's own unknowns."""
        dofs, interpolant = self.system.dofs, solved.stated.interpolant
        assert interpolant is not None and solved.system.interpolant is not None
        errors = None if self.errors is None else self._total(self.errors)
        by_cell = None
        if self.by_cell is not None and self.errors is not None:
            by_cell = self.errors.max() * np.sqrt(ratio(self.by_cell, self.by_cell.sum()))
        values = solved.on(self.system, np.r_[solved.snapshots, solved.values[-1:]])
        distance = ratio(dofs.rms(values[:-1] - self.first.snapshots), dofs.spreads(values[:-1])).max()
        iterate = Iterate(
            values[-1:],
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
            time_error=float(self.of_time.max()) if self.settings.march else None,
            geometry_error=None if errors is None else float(self.of_shape.max()) or None,
        )

    def limit(self, answer: Iterate) -> str:
        """Advice on the largest part of an `answer`'s error."""
        report = answer.report
        if report["error"] is None:
            return "The error was not estimated, as one degree more would be too large. A tol= asks for it."
        if self.of_rounding.max() > report["error"] / 2:
            return advice.OFFSET
        if (report["geometry_error"] or 0) > report["error"] / 2:
            return advice.CHORDS
        if (report["time_error"] or 0) > report["error"] / 2:
            return advice.TIME_STEP
        assert self.last.system.interpolant is not None and self.by_cell is not None
        return advice.where_to_refine(self.last.system.interpolant, self.by_cell, self.settings.refines)

    def adequate(self) -> System:
        """The smallest system so far whose solution meets the tolerance, or else the last."""
        last = self.last
        for solved in self.first, self.lower:
            if self.errors is not None and solved.mesh is last.mesh:
                change = last.snapshots - solved.on(last.system, solved.snapshots)
                if (last.norm.relative(change, last.snapshots) + self.errors).max() <= self.settings.target:
                    return solved.system
        return last.system

    def _total(self, errors: np.ndarray, margin: float = 1.0) -> np.ndarray:
        return np.hypot(margin * np.hypot(errors, self.of_shape), self.of_time + self.of_rounding)

    def _own_state(self) -> State:
        self._solves += 1
        return self.state.child(f"solve {self._solves}")

    def _marched(self, problem: Problem, direct: Direct, expected: float) -> Solving:
        march, state = self.settings.steps_of(expected), self._own_state()
        if "begun" in self.state and not state:
            state.update(degrees.begun(self.state["begun"], problem.system, march.times[0]))
        return (yield from degrees.marched(problem, march, direct, state))

    @cached_property
    def _of_fixed_steps(self) -> np.ndarray:
        """By a march of half the step: the error is twice the change at first order, 4/3 at second."""
        march: PyTree = self.settings.march
        first, problem = self.first, degrees.restated(self.problem, self.system)
        times = np.interp(np.arange(2 * len(march.times) - 1) / 2, np.arange(len(march.times)), march.times)
        with problem.clock.phase("estimating"):
            finer = finish(degrees.marched(problem, replace(march, times=times), Direct(), State()))
        change = replace(first, values=finer.values[::2]).snapshots - first.snapshots
        return 1.5 * first.norm.relative(change, first.snapshots)
