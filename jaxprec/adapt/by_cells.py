"""Rounds that solve at two degrees, estimate by cell, and choose the next mesh and degree."""

from __future__ import annotations

from collections.abc import Generator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from jaxprec.adapt import advice, indicators
from jaxprec.adapt.degrees import Solved
from jaxprec.adapt.hp import TRIAL, History, Terms
from jaxprec.adapt.layout import RATIO, Layout
from jaxprec.adapt.rounds import Outcome, Rounds, Settings
from jaxprec.core import Iterate, Problem, State, Stop
from jaxprec.equations.stages import Semidiscrete
from jaxprec.errors import JaxprecError
from jaxprec.linalg.partition import whole
from jaxprec.linalg.saddle import zero_diagonal
from jaxprec.linalg.solver import Inverse, LinearSolver
from jaxprec.typing import PyTree

SMALL = 1e5  # the work below which a round costs no more than its overhead
UNRESOLVED = 0.03  # an error above which no prediction goes far
LOST = 0.2  # and one above which the errors by cell may say nothing
STEEP = 10  # a boundary layer's slope, in the field's sizes for each cell
TRANSPORT = 0.7  # the share of zeros on the diagonal, above which uneven cells reflect waves undamped
ADJOINTS = 4  # the times at which a march's error is traced to its cells


class Estimate(NamedTuple):
    """A round's terms by cell, the error that the tolerance is for, and that error at its worst."""

    terms: Terms
    error: float
    cautious: float


@dataclass
class Progress:
    """The last round that halved the error: that error, its work, and the rounds since."""

    error: float = np.inf
    work: float = 0.0
    idle: int = 0

    def has_stalled(self, error: float, work: float) -> bool:
        """Count one more round."""
        self.idle += 1
        if error < self.error / 2:
            self.error, self.work, self.idle = error, work, 0
        return self.idle > 7 or (self.idle > 2 and work > max(30 * self.work, 300 * SMALL))


class ByCells(Rounds):
    """The tolerance is for the fields' norm, and the answer is the solution of the higher degree.

    Attributes:
        layout: that of the last round.
        doubt: the factor by which the errors of rough cells have proved larger than they seemed, or NaN.
    """

    def __init__(
        self, settings: Settings, problem: Problem, state: State, start: Layout | None = None
    ) -> None:
        """The rounds only add to a layout that they `start` from."""
        super().__init__(settings, problem, state)
        assert self.system.interpolant is not None
        self.layout = self.resolving if settings.resolves and start is None else Layout.of(self.system)
        self.doubt = np.nan
        self._stated_degree = max(self.system.interpolant.degrees)
        self._start = start and replace(start, system=self.system)
        self._undoubted = np.nan  # the last round's error, before any doubt

    def run(self) -> Generator[Iterate, None, Outcome]:
        yield from self.begin()
        layout, degree = self._start or self.layout, self._opening()
        history = History.empty(len(layout.depths))
        suspects = self.hidden_loads
        suspects = suspects[suspects < len(layout.depths)]
        progress = Progress()
        aim = 1e-3
        may_guess = True
        before: tuple[Layout, History, float] | None = None  # the last refinement of the mesh
        while True:
            try:
                lower, upper = yield from self._pair(layout, degree - self._stated_degree, aim)
            except JaxprecError as cause:
                return self.best(), "stalled", f"A further round could not be solved: {cause}"
            with self.problem.clock.phase("estimating"):
                terms, error, cautious = self.estimated(layout, history, suspects, lower, upper)
            self.layout, self.lower, self.last = layout, lower, upper
            self.by_cell = terms.errors()
            self.count += 1
            self.measure_shape()
            stopped = None if len(suspects) else self.verdict_on(cautious)
            if stopped or progress.has_stalled(error, self._work(layout, degree)):
                return self.best(), stopped or "stalled", advice.STEPS if stopped == "steps" else None
            yield self.best()

            with self.problem.clock.phase("refining"):
                final = min(max(self.settings.target / self.settings.margin, self.floor), error) / 2
                gain = 10 if self.system.dofs.dim == 3 else 30 if error > UNRESOLVED else 3000
                aim = max(final, error / gain)
                if may_guess and self._is_lost(terms):
                    may_guess = False
                    layered = yield from self._with_boundary_layers(layout)
                    if layered:
                        layout, history = layered, History.empty(len(layered.depths))
                        continue
                # An enclosed flow's pin takes the net inflow that interpolated boundary values leave. Small
                # cells make that sink the sharper, while a higher degree removes it.
                has_backfired = before and error > before[2] and self._has_pinned_pressure(upper)
                may_rise = degree < self._stated_degree + self.settings.most[1]
                if may_rise and (has_backfired or _zero_diagonal(upper).mean() > TRANSPORT):
                    layout, history = before[:2] if before and has_backfired else (layout, history)
                    degree, suspects, before = degree + 1, suspects[:0], None
                    continue
                total = terms.errors().sum() * (final / error) ** terms.power
                degree = self._next_degree(terms, total, must_rise=progress.idle > 1)
                if terms.degree < min(degree, 4):
                    continue  # as a prediction from so low a degree would refine far too much
                before = layout, history, error
                layout, history = terms.refined(total, gain**terms.power, degree)
                suspects = suspects[:0]
                if self._start:
                    kept = np.s_[: len(self._start.depths)]
                    layout.depths[kept] = np.minimum(layout.depths[kept], self._start.depths)

    def estimated(
        self, layout: Layout, history: History, suspects: np.ndarray, lower: Solved, upper: Solved
    ) -> Estimate:
        """The errors that the `upper` solution is left with. It also sets each field's."""
        changes = upper.snapshots - lower.on(upper.system, lower.snapshots)
        norm = upper.norm
        by_field = norm.relative(changes, upper.snapshots)
        changes = changes[np.argsort(np.abs(changes) @ norm.volumes)[-ADJOINTS:]]
        sizes = norm.sizes(upper.snapshots)
        sizes = np.where(sizes > 0, sizes, 1)[upper.system.dofs.field_of_unknown]
        functionals = changes / sizes * norm.weights / sizes
        terms = self.terms(layout, history, suspects, lower, upper, changes, functionals, power=2)
        terms = replace(terms, changes=terms.changes * (by_field @ by_field) / (terms.sizes.sum() or 1))
        self._measure_doubt(terms, upper)
        terms, worst = self.doubted(terms)
        shares = by_field / (np.linalg.norm(by_field) or 1)
        self.errors = shares * np.sqrt(terms.errors().sum())
        cautious = shares.max() * np.sqrt(worst.errors(is_cautious=True).sum())
        return Estimate(terms, float(self.errors.max()), float(cautious))

    def verdict_on(self, cautious: float) -> Stop | None:
        """Why the rounds should end, given the last one's error at its worst, or None."""
        assert self.errors is not None
        return self.verdict(self.errors * cautious / (self.errors.max() or 1))

    def best(self) -> Iterate:
        """The answer so far."""
        return self.answer(self.last)

    def terms(
        self,
        layout: Layout,
        history: History,
        suspects: np.ndarray,
        lower: Solved,
        upper: Solved,
        changes: np.ndarray,
        functionals: np.ndarray,
        power: int,
    ) -> Terms:
        """Each cell's part in Σ functional · change, and how smooth the solution is there."""
        system = upper.system
        assert system.interpolant is not None and system.discretisation is not None
        shares, of_data = indicators.contributions(
            system, lower.system, _inverse(upper), changes, functionals, upper.values[0]
        )
        surpluses, rates = indicators.decay(system, upper.snapshots, upper.norm.sizes(upper.snapshots))
        forms: PyTree = system.discretisation.forms
        return Terms(
            layout=layout,
            degree=max(system.interpolant.degrees),
            changes=shares,
            power=power,
            surpluses=surpluses,
            rates=rates,
            data_rates=abs(of_data) / (abs(shares) + 0.1 * abs(shares).mean() + 1e-300),
            history=history,
            suspects=suspects,
            is_isotropic=any(form.reads_size for form in forms),
        )

    def doubted(self, terms: Terms) -> tuple[Terms, Terms]:
        """The terms with the doubt that is likely, and with the worst. They differ until it is measured."""
        if np.isnan(self.doubt):
            return terms, replace(terms, doubt=terms.degree)
        terms = replace(terms, doubt=self.doubt)
        return terms, terms

    @property
    def _ideal(self) -> int:
        """The degree that reaches the tolerance at about the least cost, if the mesh is free."""
        digits = -np.log10(max(self.settings.target, 1e-12))
        return round(2 + digits * (1, 0.8, 0.65)[self.system.dofs.dim - 1])

    def _opening(self) -> int:
        """The first round's degree."""
        layout = self._start or self.layout
        cheap = [degree for degree in range(self._ideal + 1) if self._work(layout, degree) < SMALL]
        return max([2, self._stated_degree + 1, *cheap])

    def _next_degree(self, terms: Terms, total: float, must_rise: bool) -> int:
        degree = (
            3 if terms.degree == 2 else max(terms.degree_for(total, self._ideal), terms.degree + must_rise)
        )
        return min(degree, self._stated_degree + self.settings.most[0])

    def _work(self, layout: Layout, degree: int) -> float:
        system = layout.refined
        assert system.discretisation is not None
        return system.discretisation.work(system.interpolant, max(degree - self._stated_degree, 0))

    def _pair(
        self, layout: Layout, extra: int, aim: float
    ) -> Generator[Iterate, None, tuple[Solved, Solved]]:
        """The solutions with `extra` degrees and with one less.

        In a solid every lower degree is solved too, as each preconditions the next.
        """
        with self.problem.clock.phase("refining"):
            base = layout.refined
        lower = upper = self.last
        is_same = upper.stated is base and upper.extra < extra
        is_ladder = self.system.dofs.dim == 3 and self.settings.march is None
        start = max(upper.extra + 1 if is_same else 0, 0 if is_ladder else extra - 1)
        for added in range(start, extra + 1):
            lower = upper
            upper = yield from self.solved(base, added, lower, aim)
        return lower, upper

    def _has_pinned_pressure(self, solved: Solved) -> bool:
        fields = solved.system.dofs.field_of_unknown[_zero_diagonal(solved)]
        return any(self.system.evolution.fields[k].pins for k in np.unique(fields))

    def _is_lost(self, terms: Terms) -> bool:
        """Whether the last solution oscillates everywhere, and has a transport that could be the cause."""
        upper, lower = self.last, self.lower
        if terms.is_isotropic or np.median(terms.rates) <= 0.5:
            return False
        changes = upper.snapshots - lower.on(upper.system, lower.snapshots)
        if upper.norm.relative(changes, upper.snapshots).max() <= LOST:
            return False
        assert upper.system.discretisation is not None
        is_free = upper.system.discretisation.constraints.row_of == np.arange(upper.system.size)
        A = whole(_inverse(upper).matrix)[is_free][:, is_free]
        return bool(abs(A - A.T).max() > 0.1 * abs(A).max())

    def _with_boundary_layers(self, layout: Layout) -> Generator[Iterate, None, Layout | None]:
        """A layer at an outflow makes every cell oscillate. Try layers all round, and keep the steep."""
        trial, _ = layout.changed(np.where(layout.is_outer, layout.sizes * RATIO**TRIAL, np.inf))
        try:
            solved = yield from self.solved(
                trial.refined, max(3 - self._stated_degree, 0), self.last, UNRESOLVED
            )
        except JaxprecError:
            return None
        slopes = indicators.slopes(solved.system, solved.snapshots, solved.norm.sizes(solved.snapshots))
        is_steep = layout.with_gaps_closed(slopes[: len(layout.depths)] * layout.sizes > STEEP)
        depths = np.where(is_steep, trial.depths[: len(is_steep)], np.inf)
        return layout.changed(depths)[0] if np.isfinite(depths).sum() > 1 else None

    def _measure_doubt(self, terms: Terms, upper: Solved) -> None:
        """If a round has cut the error well, its distance from the last one is that one's true error."""
        error = float(np.sqrt(terms.errors().sum()))
        if terms.rough_share > 0.01 and error < self._undoubted / 2:
            distance = np.linalg.norm(upper.distance(self.last))
            self.doubt = float(np.clip(distance / (self._undoubted - error / 2), 0.5, 10))
        self._undoubted = error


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
    system, time = solved.system, float(solved.times.mean())
    states = np.r_[solved.snapshots.mean(axis=0, keepdims=True), np.zeros((2, system.size))]
    tangent = Semidiscrete(system, time).tangent(states, time)
    matrix = whole(tangent.shifted(1, np.ptp(solved.times) / 4).row.matrix)
    return LinearSolver(system.points, system.components).inverse(matrix)
