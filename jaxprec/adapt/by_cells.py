"""Rounds that solve at two degrees, estimate by cell, and choose the next mesh and degree."""

from __future__ import annotations

from collections.abc import Generator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from jaxprec.adapt import advice, hp, indicators
from jaxprec.adapt.cell_errors import CellErrors
from jaxprec.adapt.degrees import Solved
from jaxprec.adapt.layout import RATIO, Layout
from jaxprec.adapt.rounds import Outcome, Rounds
from jaxprec.adapt.settings import Settings
from jaxprec.adapt.singularities import Singularities, VertexHistory
from jaxprec.core import Iterate, Problem, State, Stop
from jaxprec.equations.stages import Semidiscrete
from jaxprec.errors import JaxprecError
from jaxprec.linalg.partition import whole
from jaxprec.linalg.saddle import zero_diagonal
from jaxprec.linalg.solver import Inverse, LinearSolver
from jaxprec.typing import PyTree

SMALL_WORK = 1e5  # below which a round costs no more than its overhead
UNRESOLVED_ERROR = 0.03  # above which no prediction goes far
OSCILLATING_ERROR = 0.2  # above which the errors by cell may say nothing
LAYER_SLOPE = 10  # the least slope of a boundary layer, in the field's sizes for each cell
TRANSPORT_ZEROS = 0.7  # the fraction of zeros on the diagonal, above which uneven cells reflect waves
ADJOINT_TIMES = 4  # at which a march's error is traced to its cells


@dataclass(frozen=True, eq=False)
class Round:
    """What a round solves on, and what is known before it does.

    Attributes:
        layout: the mesh.
        degree: the higher of the round's two degrees.
        history: of the layout's vertices.
        suspects: vertices with a hidden load, which have yet to get layers.
        expected: about the error that the round will leave.
    """

    layout: Layout
    degree: int
    history: VertexHistory
    suspects: np.ndarray
    expected: float


class Estimate(NamedTuple):
    """A round's errors by cell, the error that the tolerance is for, and that error at its worst."""

    cells: CellErrors
    error: float
    cautious: float


@dataclass
class Progress:
    """The last round that halved the error: that error, its work, and the count of idle rounds since."""

    error: float = np.inf
    work: float = 0.0
    idle: int = 0

    def record(self, error: float, work: float) -> None:
        self.idle += 1
        if error < self.error / 2:
            self.error = error
            self.work = work
            self.idle = 0

    def has_stalled(self, work: float) -> bool:
        """Whether many rounds have been idle, or a few and the last one's `work` has grown large."""
        return self.idle > 7 or (self.idle > 2 and work > max(30 * self.work, 300 * SMALL_WORK))


class ByCells(Rounds):
    """hp-refinement to a tolerance in the fields' norm. The answer is the solution of the higher degree.

    Attributes:
        layout: the mesh of the last round.
        rough_factor: by which the errors of rough cells have proved larger than they seemed, or NaN.
    """

    def __init__(
        self, settings: Settings, problem: Problem, state: State, start: Layout | None = None
    ) -> None:
        """The rounds only add to a layout that they `start` from. It counts as the `resolved_layout`."""
        super().__init__(settings, problem, state)
        assert self.system.interpolant is not None
        self._start = start and replace(start, system=self.system)
        if self._start:
            self.resolved_layout = self._start
        self.layout = self.resolved_layout if settings.resolves and start is None else Layout.of(self.system)
        self.rough_factor = np.nan
        self._stated_degree = max(self.system.interpolant.degrees)
        self._last_raw_error = np.nan  # the last round's estimate, with no `rough_factor`
        self._progress = Progress()
        self._has_tried_layers = False
        self._coarser: tuple[Round, float] | None = None  # the last round before refining, and its error
        self._before: tuple[Round, float] | None = None  # the round before the last, and its cautious error

    def run(self) -> Generator[Iterate, None, Outcome]:
        yield from self.solve_as_stated()
        current = self._first_round()
        while True:
            try:
                lower, upper = yield from self._solve_pair(current)
            except JaxprecError as cause:
                return self.best(), "stalled", f"A further round could not be solved: {cause}"
            with self.problem.clock.phase("estimating"):
                estimate = self.estimated(current, lower, upper)
            self.layout = current.layout
            self.lower, self.last = lower, upper
            self.by_cell = estimate.cells.errors()
            self.count += 1
            self.measure_geometry()

            stopped = None if len(current.suspects) else self.verdict_on(estimate.cautious)
            if stopped:
                return self.best(), stopped, advice.STEPS if stopped == "steps" else None
            work = self._work(current.layout, current.degree)
            self._progress.record(estimate.error, work)
            if self._progress.has_stalled(work):
                return self.best(), "stalled", None
            yield self.best()
            with self.problem.clock.phase("refining"):
                following = yield from self._next_round(current, estimate)
            self._before = current, estimate.cautious
            current = following

    def estimated(self, current: Round, lower: Solved, upper: Solved) -> Estimate:
        """The error that the `upper` solution is left with. This also sets each field's `errors`."""
        norm = upper.norm
        changes = upper.change_from(lower)
        by_field = norm.relative(changes, upper.snapshots)
        largest = np.argsort(np.abs(changes) @ norm.volumes)[-ADJOINT_TIMES:]
        changes = changes[largest]
        sizes = norm.sizes(upper.snapshots)
        sizes = np.where(sizes > 0, sizes, 1)[upper.system.dofs.field_of_unknown]
        functionals = changes / sizes * norm.weights / sizes  # times a change, its squared relative norm
        cells = cell_errors(current, lower, upper, changes, functionals, power=2)
        cells = replace(cells, changes=cells.changes * (by_field @ by_field) / (cells.magnitudes.sum() or 1))
        self._measure_rough_factor(cells, upper)
        likely, worst = self.calibrated(cells)
        fractions = by_field / (np.linalg.norm(by_field) or 1)
        self.errors = fractions * np.sqrt(likely.errors().sum())
        cautious = fractions.max() * np.sqrt(worst.errors(is_cautious=True).sum())
        return Estimate(likely, float(self.errors.max()), float(cautious))

    def verdict_on(self, cautious: float) -> Stop | None:
        """Why the rounds should end, given the last one's error at its worst, or None."""
        assert self.errors is not None
        return self.verdict(self.errors * cautious / (self.errors.max() or 1))

    def best(self) -> Iterate:
        """The answer so far."""
        return self.answer(self.last)

    def calibrated(self, cells: CellErrors) -> tuple[CellErrors, CellErrors]:
        """The errors with the likely `rough_factor`, and with the worst. They differ until it is measured."""
        if np.isnan(self.rough_factor):
            return cells, replace(cells, rough_factor=cells.degree)
        cells = replace(cells, rough_factor=self.rough_factor)
        return cells, cells

    def _measure_rough_factor(self, cells: CellErrors, upper: Solved) -> None:
        """If a round has cut the error well, its distance from the last one is that one's true error."""
        error = float(np.sqrt(cells.errors().sum()))
        if cells.rough_fraction > 0.01 and error < self._last_raw_error / 2:
            distance = np.linalg.norm(upper.distance(self.last))
            self.rough_factor = float(np.clip(distance / (self._last_raw_error - error / 2), 0.5, 10))
        self._last_raw_error = error

    def _solve_pair(self, current: Round) -> Generator[Iterate, None, tuple[Solved, Solved]]:
        """The solutions with one degree less than the round's, and with the round's.

        A steady solid is solved at every lower degree too, as each preconditions the next.
        """
        with self.problem.clock.phase("refining"):
            base = current.layout.refined
        extra = current.degree - self._stated_degree
        is_steady_solid = self.system.dofs.dim == 3 and self.settings.march is None
        lowest = 0 if is_steady_solid else max(extra - 1, 0)
        lower = upper = self.last
        if upper.stated is base and upper.extra < extra:  # the degrees up to that one are solved already
            lowest = max(lowest, upper.extra + 1)
        for added in range(lowest, extra + 1):
            lower = upper
            upper = yield from self.solved(base, added, lower, current.expected)
        return lower, upper

    def _first_round(self) -> Round:
        """The first round has the highest useful degree that costs next to nothing."""
        layout = self._start or self.layout
        degrees = range(self._ideal_degree + 1)
        cheap = [degree for degree in degrees if self._work(layout, degree) < SMALL_WORK]
        degree = max([2, self._stated_degree + 1, *cheap])
        suspects = self.hidden_loads[self.hidden_loads < len(layout.depths)]
        return Round(layout, degree, VertexHistory.empty(layout), suspects, expected=1e-3)

    def _next_round(self, current: Round, estimate: Estimate) -> Generator[Iterate, None, Round]:
        cells, error, cautious = estimate
        needed = max(self.settings.target / self.settings.margin, self.floor)
        wanted = min(needed, error) / 2
        gain = self._largest_gain(error)
        following = replace(current, expected=max(wanted, error / gain))

        if not self._has_tried_layers and self._oscillates(cells):
            self._has_tried_layers = True
            layered = yield from self._with_boundary_layers(current.layout)
            if layered:
                return replace(following, layout=layered, history=VertexHistory.empty(layered))
        raised = self._with_higher_degree_only(following, error)
        if raised:
            self._coarser = None
            return raised
        if self._error_at_next_degree(current, cautious) < needed / 2:
            # This round's solution then serves as the lower degree, so the next needs only one solve.
            return replace(following, degree=current.degree + 1)

        target = cells.errors().sum() * (wanted / error) ** cells.power
        degree = self._next_degree(cells, target)
        if cells.degree < min(degree, 4):  # a prediction from so low a degree would refine far too much
            return replace(following, degree=degree)
        self._coarser = current, error
        layout, history = hp.layout_for(cells, target, gain**cells.power, degree)
        if self._start:
            count = len(self._start.depths)
            layout.depths[:count] = np.minimum(layout.depths[:count], self._start.depths)
        return Round(layout, degree, history, current.suspects[:0], following.expected)

    def _with_higher_degree_only(self, current: Round, error: float) -> Round | None:
        """The round with one degree more, if a finer mesh would do harm. Otherwise None.

        In pure transport, uneven cells reflect waves undamped. An enclosed flow's pin takes the net inflow
        that interpolated boundary values leave. Small cells make that sink the sharper, while a higher degree
        removes it, so such a flow goes back to the coarser mesh.
        """
        if current.degree >= self._stated_degree + self.settings.most_extra_uniform:
            return None
        raised = replace(current, degree=current.degree + 1, suspects=current.suspects[:0])
        if self._coarser:
            coarser, coarser_error = self._coarser
            if error > coarser_error and self._has_pinned_pressure():
                return replace(raised, layout=coarser.layout, history=coarser.history)
        return raised if _zero_diagonal(self.last).mean() > TRANSPORT_ZEROS else None

    def _error_at_next_degree(self, current: Round, error: float) -> float:
        """What is left of the `error` if the next degree gains as the last did, or inf if none is known."""
        if self._before is None or len(current.suspects) or current.degree >= self._highest_degree:
            return np.inf
        before, error_before = self._before
        is_comparable = before.layout is current.layout and before.degree == current.degree - 1
        return error**2 / error_before if is_comparable else np.inf

    def _largest_gain(self, error: float) -> int:
        """The largest factor by which one round may set out to cut this error."""
        if self.system.dofs.dim == 3:
            return 10
        return 30 if error > UNRESOLVED_ERROR else 3000

    @property
    def _ideal_degree(self) -> int:
        """The degree that reaches the tolerance at about the least cost, if the mesh is free."""
        digits = -np.log10(max(self.settings.target, 1e-12))
        degrees_per_digit = (1, 0.8, 0.65)[self.system.dofs.dim - 1]
        return round(2 + digits * degrees_per_digit)

    @property
    def _highest_degree(self) -> int:
        return self._stated_degree + self.settings.most_extra

    def _next_degree(self, cells: CellErrors, target: float) -> int:
        if cells.degree == 2:
            degree = 3
        else:
            must_rise = self._progress.idle > 1
            degree = max(hp.degree_for(cells, target, self._ideal_degree), cells.degree + must_rise)
        return min(degree, self._highest_degree)

    def _work(self, layout: Layout, degree: int) -> float:
        system = layout.refined
        assert system.discretisation is not None
        return system.discretisation.entry_count(system.interpolant, max(degree - self._stated_degree, 0))

    def _has_pinned_pressure(self) -> bool:
        fields = self.last.system.dofs.field_of_unknown[_zero_diagonal(self.last)]
        return any(self.system.evolution.fields[k].pins for k in np.unique(fields))

    def _oscillates(self, cells: CellErrors) -> bool:
        """Whether the last solution oscillates everywhere, and has a transport that could be the cause."""
        last = self.last
        if cells.singularities.is_isotropic or np.median(cells.singularities.rates) <= 0.5:
            return False
        if last.norm.relative(last.change_from(self.lower), last.snapshots).max() <= OSCILLATING_ERROR:
            return False
        assert last.system.discretisation is not None
        is_free = last.system.discretisation.constraints.row_of == np.arange(last.system.size)
        A = whole(_inverse(last).matrix)[is_free][:, is_free]
        return bool(abs(A - A.T).max() > 0.1 * abs(A).max())

    def _with_boundary_layers(self, layout: Layout) -> Generator[Iterate, None, Layout | None]:
        """The layout with layers where a trial with layers all round is steep, or None if it is nowhere.

        An unresolved layer at an outflow makes every cell oscillate, so the errors by cell cannot find it.
        """
        trial_depths = np.where(layout.is_on_boundary, layout.sizes * RATIO**hp.TRIAL_LAYERS, np.inf)
        trial, _ = layout.adapted(trial_depths)
        extra = max(3 - self._stated_degree, 0)
        try:
            solved = yield from self.solved(trial.refined, extra, self.last, UNRESOLVED_ERROR)
        except JaxprecError:
            return None
        count = len(layout.depths)
        slopes = indicators.slopes(solved.system, solved.snapshots, solved.norm.sizes(solved.snapshots))
        is_steep = layout.with_gaps_closed(slopes[:count] * layout.sizes > LAYER_SLOPE)
        depths = np.where(is_steep, trial.depths[:count], np.inf)
        return layout.adapted(depths)[0] if np.isfinite(depths).sum() > 1 else None


def cell_errors(
    current: Round, lower: Solved, upper: Solved, changes: np.ndarray, functionals: np.ndarray, power: int
) -> CellErrors:
    """Each cell's part in Σ functional · change, and how smooth the `upper` solution is there."""
    system = upper.system
    assert system.interpolant is not None and system.discretisation is not None
    terms, quadrature_terms = indicators.contributions(
        system, lower.system, _inverse(upper), changes, functionals, upper.values[0]
    )
    data_rates = abs(quadrature_terms) / (abs(terms) + 0.1 * abs(terms).mean() + 1e-300)
    surpluses, rates = indicators.decay(system, upper.snapshots, upper.norm.sizes(upper.snapshots))
    forms: PyTree = system.discretisation.forms
    singularities = Singularities(
        layout=current.layout,
        degree=max(system.interpolant.degrees),
        surpluses=surpluses,
        rates=rates,
        suspects=current.suspects,
        is_isotropic=any(form.reads_size for form in forms),
    )
    return CellErrors(singularities, terms, power, data_rates, current.history)


def _zero_diagonal(solved: Solved) -> np.ndarray:
    """Which of a steady system's equations do not involve their own unknown, (N,)."""
    if solved.inverse is None:
        return np.zeros(solved.system.size, bool)
    return zero_diagonal(solved.inverse.matrix)


def _inverse(solved: Solved) -> Inverse:
    """The Jacobian's inverse. A march takes that of an implicit step across a quarter of its span."""
    if solved.inverse:
        return solved.inverse
    assert solved.times is not None
    system = solved.system
    time = float(solved.times.mean())
    states = np.r_[solved.snapshots.mean(axis=0, keepdims=True), np.zeros((2, system.size))]
    tangent = Semidiscrete(system, time).tangent(states, time)
    matrix = whole(tangent.shifted(1, np.ptp(solved.times) / 4).row.matrix)
    return LinearSolver(system.points, system.components).inverse(matrix)
