"""Rounds that raise the degree one at a time, or a grid's accuracy, and that then halve the grid."""

from collections.abc import Generator

import numpy as np

from jaxprec import fdm
from jaxprec.adapt import advice, estimate
from jaxprec.adapt.degrees import Solved
from jaxprec.adapt.rounds import Outcome, Rounds
from jaxprec.core import Iterate, Stop, finish
from jaxprec.errors import DivergenceError, JaxprecError
from jaxprec.fdm.assembly import halved
from jaxprec.system import System

MOST_WIDENINGS = 3  # of a grid's stencils, each by two orders, if the grid may be halved instead
FACTORING_COST = 3  # the factor by which work counts more if the matrix must be factored
ASSEMBLY_COST = 2  # the factor by which it counts more if a march must assemble at every stage
FREE_LEVELS = 30  # of a march, beyond which they count against the one degree more that gives an estimate

Phase = Generator[Iterate, None, tuple[Stop, str | None]]
"""Some rounds. They return why they ended, and perhaps advice on what limits them."""


class ByDegrees(Rounds):
    """Refines uniformly, and estimates the error from the solution's changes from round to round."""

    def run(self) -> Generator[Iterate, None, Outcome]:
        yield from self.solve_as_stated()
        system = self.resolved_system
        if system is not self.system:
            self.last = yield from self.solved(system, 0, self.first, 1.0)
        stopped, limit = yield from self._raise_degree()
        if self._is_grid and self.count:
            stopped, limit = yield from self._halve_grid(stopped, limit)
        if stopped == "tolerance" and len(self.hidden_loads):
            assert system.interpolant is not None
            stopped = "stalled"
            limit = advice.hidden_load(system.interpolant.mesh.points[self.hidden_loads[0]])
        return self.answer(self.last), stopped, limit

    @property
    def _is_grid(self) -> bool:
        return isinstance(self.system.discretisation, fdm.Discretisation)

    def _raise_degree(self) -> Phase:
        changes: list[np.ndarray] = []  # each field's, for each added degree
        while True:
            stopped = self.verdict(estimate.remaining_error(changes)) if changes else None
            if stopped:
                return stopped, advice.STEPS if stopped == "steps" else None
            if self.settings.steps == 0 or not self._is_affordable(changes):
                return "stalled", None
            yield self.answer(self.last)
            expected = changes[-1].max() * _expected_rate(changes) ** 2 if changes else 1.0
            try:
                solved = yield from self.solved(self.resolved_system, len(changes) + 1, self.last, expected)
                change, by_cell = self._change(solved)
                self._require_convergence(change, changes)
            except JaxprecError as error:
                return "stalled", f"One degree more could not be solved: {error}"
            changes.append(change)
            self.lower = self.last
            self.last = solved
            self.errors = estimate.remaining_error(changes)
            self.by_cell = by_cell
            self.count += 1
            self.measure_geometry()

    def _require_convergence(self, change: np.ndarray, earlier: list[np.ndarray]) -> None:
        """Raise if a degree's `change` far exceeds the `earlier` ones. With none, it becomes the estimate."""
        recent = np.max(earlier[-2:]) if earlier else 1.0
        if change.max() <= 10 * max(recent, self.settings.target, 1e3 * estimate.ROUNDING):
            return
        if not earlier:
            self.errors = change
        raise DivergenceError(f"It changed the solution by {change.max():.1e}, which is no convergence.")

    def _halve_grid(self, stopped: Stop, limit: str | None) -> Phase:
        """Stencils of any accuracy sample rough data alike, so only a finer grid shows what they miss.

        If there is no work to spare for one, `stopped` and `limit` stand.
        """
        settings = self.settings
        dim = self.system.dofs.dim
        changes: list[np.ndarray] = []
        is_cheap = settings.march is None and dim < 3  # to factor, and factored once
        most_work = settings.ceiling * (10 if is_cheap else 1)
        while settings.tol is not None or self._work(0) * 2**dim <= most_work:
            base = halved(self.last.stated)
            try:
                with self.problem.clock.phase("estimating"):
                    finer = self._solved_on_grid(base)
            except JaxprecError as error:
                return "stalled", f"A finer grid could not be solved: {error}"
            change, by_cell = self._change(finer)
            changes.append(change)
            rate = estimate.contraction(changes) if len(changes) > 1 else 1 / 3
            self.errors = change / (1 - rate)  # of the coarser grid
            verdict = self.verdict(self.errors)
            is_stalled = len(changes) > 4 and change.max() > changes[-4].max() / 2
            if verdict or is_stalled or not settings.refines:
                return verdict or "stalled", advice.STEPS if verdict == "steps" else limit
            self.lower = self.last = finer
            self.errors = self.errors * rate
            self.by_cell = by_cell
            self.count += 1
            limit = None
            yield self.answer(finer)
        return stopped, limit

    def _solved_on_grid(self, base: System) -> Solved:
        """The solution on another grid, at the last one's accuracy."""
        target = self.settings.target
        near = self.last
        if self.settings.march is None:  # the narrow stencils precondition the wide ones
            near = finish(self.solved(base, 0, near, target))
        expected = max(3 * self.time_errors.max(), target)
        return finish(self.solved(base, self.last.extra, near, expected))

    def _change(self, solved: Solved) -> tuple[np.ndarray, np.ndarray]:
        """Each field's relative change from the last solution, and about the largest one's energy by cell."""
        before = self.last.on(solved.system, self.last.snapshots)
        change = solved.snapshots - before
        by_field = solved.norm.relative(change, before if self.count else solved.snapshots)
        change = change / (abs(change).max() or 1)
        interpolant = solved.system.interpolant
        assert interpolant is not None
        components = np.flatnonzero(self.system.dofs.field_of_component == by_field.argmax()).tolist()
        variances = sum(change[:, interpolant.cell_unknowns(k)].var(axis=-1).sum(axis=0) for k in components)
        lengths = np.ptp(interpolant.mesh.geometry, axis=1).max(axis=1)
        return by_field, variances * lengths ** (interpolant.mesh.dim - 2)

    def _work(self, extra: int) -> float:
        """The work of a solve on the last mesh with `extra` degrees."""
        system = self.last.stated
        assert system.discretisation is not None
        return system.discretisation.entry_count(system.interpolant, extra) * len(self.last.values)

    @property
    def _most_extra(self) -> int:
        settings = self.settings
        if self._is_grid and settings.refines:
            return MOST_WIDENINGS
        return settings.most_extra if self.system.dofs.dim == 1 else settings.most_extra_uniform

    def _is_affordable(self, changes: list[np.ndarray]) -> bool:
        """Whether one degree more is worth its work. Its memory is checked later, as it is assembled.

        The first added degree is allowed far more, as it gives the estimate.
        """
        settings = self.settings
        if len(changes) >= self._most_extra:
            return False
        if settings.tol is not None:
            return True
        work = self._work(len(changes) + 1)
        if not changes:
            return work / min(len(self.last.values), FREE_LEVELS) <= 10 * settings.ceiling
        assert self.system.discretisation is not None
        if settings.march and (self.system.discretisation.reads_time or not self.system.is_linear):
            work *= ASSEMBLY_COST
        elif not (settings.march or self.last.is_iterated):
            work *= FACTORING_COST
        rate = max(min(_expected_rate(changes), 0.5), 1e-3)
        return work <= min(settings.ceiling, settings.budget / rate**3)


def _expected_rate(changes: list[np.ndarray]) -> float:
    """The factor by which the next degree is expected to cut the worst field's error."""
    worst = estimate.remaining_error(changes).argmax()
    if len(changes) == 1:
        return float(changes[0][worst] ** 0.5)
    return float(estimate.contraction(changes)[worst])
