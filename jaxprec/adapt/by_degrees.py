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

WIDEST = 3  # the pairs of orders that a grid's accuracy gains, if the grid may be refined
FACTORED = 3  # the factor by which work counts more if it must be factored
ASSEMBLED = 2  # and that if a march must assemble at every stage
LEVELS = 30  # of a march, beyond which they count against the one degree more that gives an estimate


class ByDegrees(Rounds):
    """The changes from each round to the next give the estimate."""

    def run(self) -> Generator[Iterate, None, Outcome]:
        yield from self.begin()
        if self.resolved is not self.system:
            self.last = yield from self.solved(self.resolved, 0, self.first, 1.0)
        stopped, limit = yield from self._raise()
        if self._is_grid and self.count:
            stopped, limit = yield from self._halve(stopped, limit)
        if stopped == "tolerance" and len(self.hidden_loads):
            assert self.resolved.interpolant is not None
            stopped, limit = (
                "stalled",
                advice.hidden(self.resolved.interpolant.mesh.points[self.hidden_loads[0]]),
            )
        return self.answer(self.last), stopped, limit

    @property
    def _is_grid(self) -> bool:
        return isinstance(self.system.discretisation, fdm.Discretisation)

    def _raise(self) -> Generator[Iterate, None, tuple[Stop, str | None]]:
        changes: list[np.ndarray] = []
        while True:
            stopped = self.verdict(estimate.remaining(changes)) if changes else None
            if stopped or self.settings.steps == 0 or not self._is_affordable(changes):
                return stopped or "stalled", advice.STEPS if stopped == "steps" else None
            yield self.answer(self.last)
            expected = changes[-1].max() * _rate(changes) ** 2 if changes else 1.0
            try:
                solved = yield from self.solved(self.resolved, len(changes) + 1, self.last, expected)
                size, by_cell = self._change(solved)
                earlier = np.max(changes[-2:]) if changes else 1.0
                if not size.max() <= 10 * max(earlier, self.settings.target, 1e3 * estimate.ROUNDING):
                    self.errors = self.errors if changes else size
                    raise DivergenceError(
                        f"It changed the solution by {size.max():.1e}, which is no convergence."
                    )
            except JaxprecError as error:
                return "stalled", f"One degree more could not be solved: {error}"
            changes.append(size)
            self.lower, self.last = self.last, solved
            self.errors, self.by_cell = estimate.remaining(changes), by_cell
            self.count += 1
            self.measure_shape()

    def _halve(self, stopped: Stop, limit: str | None) -> Generator[Iterate, None, tuple[Stop, str | None]]:
        """Stencils of any accuracy sample rough data alike, so only a finer grid shows what they miss."""
        settings = self.settings
        changes: list[np.ndarray] = []
        is_cheap = settings.march is None and self.system.dofs.dim < 3  # to factor, and factored once
        most = settings.ceiling * (10 if is_cheap else 1)
        while settings.tol is not None or self._work(0) * 2**self.system.dofs.dim <= most:
            base, last = halved(self.last.stated), self.last
            try:
                with self.problem.clock.phase("estimating"):
                    near = last
                    if settings.march is None:  # whose narrow stencils precondition the wide ones
                        near = finish(self.solved(base, 0, last, settings.target))
                    finer = finish(
                        self.solved(base, last.extra, near, max(3 * self.of_time.max(), settings.target))
                    )
            except JaxprecError as error:
                return "stalled", f"A finer grid could not be solved: {error}"
            size, by_cell = self._change(finer)
            changes.append(size)
            rate = estimate.contraction(changes) if changes[1:] else 1 / 3
            self.errors = size / (1 - rate)
            verdict = self.verdict(self.errors)
            is_stalled = len(changes) > 4 and size.max() > changes[-4].max() / 2
            if verdict or is_stalled or not settings.refines:
                return verdict or "stalled", advice.STEPS if verdict == "steps" else limit
            self.lower = self.last = finer
            self.errors, self.by_cell, limit = self.errors * rate, by_cell, None
            self.count += 1
            yield self.answer(finer)
        return stopped, limit

    def _change(self, solved: Solved) -> tuple[np.ndarray, np.ndarray]:
        """Each field's from the last solution, and about the energy of the largest in each cell."""
        before = self.last.on(solved.system, self.last.snapshots)
        change = solved.snapshots - before
        size = solved.norm.relative(change, before if self.count else solved.snapshots)
        change = change / (abs(change).max() or 1)
        interpolant = solved.system.interpolant
        assert interpolant is not None
        components = np.flatnonzero(self.system.dofs.field_of_component == size.argmax()).tolist()
        squares = sum(change[:, interpolant.cell_unknowns(k)].var(axis=-1).sum(axis=0) for k in components)
        lengths = np.ptp(interpolant.mesh.geometry, axis=1).max(axis=1)
        return size, squares * lengths ** (interpolant.mesh.dim - 2)

    def _work(self, extra: int) -> float:
        system = self.last.stated
        assert system.discretisation is not None
        return system.discretisation.work(system.interpolant, extra) * len(self.last.values)

    def _is_affordable(self, changes: list[np.ndarray]) -> bool:
        """Memory is checked as a degree is assembled. The first is always tried, as it gives the estimate."""
        settings = self.settings
        most = WIDEST if self._is_grid and settings.refines else settings.most[self.system.dofs.dim > 1]
        if len(changes) >= most:
            return False
        if settings.tol is not None:
            return True
        work = self._work(len(changes) + 1)
        if not changes:
            return work / min(len(self.last.values), LEVELS) <= 10 * settings.ceiling
        assert self.system.discretisation is not None
        if settings.march and (self.system.discretisation.reads_time or not self.system.is_linear):
            work *= ASSEMBLED
        elif not (settings.march or self.last.is_iterated):
            work *= FACTORED
        return work <= min(settings.ceiling, settings.budget / max(min(_rate(changes), 0.5), 1e-3) ** 3)


def _rate(changes: list[np.ndarray]) -> float:
    """The factor by which the next degree is expected to cut the worst field's error."""
    worst = estimate.remaining(changes).argmax()
    return float(estimate.contraction(changes)[worst] if changes[1:] else changes[0][worst] ** 0.5)
