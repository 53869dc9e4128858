"""A march by Runge-Kutta steps, whose lengths a tolerance chooses or the user's times fix."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike

from jaxprec import memory
from jaxprec.core import Iterate, Problem, State, Steps, interim
from jaxprec.equations import Solver
from jaxprec.equations.runge_kutta import RadauIIA, RungeKutta
from jaxprec.equations.stages import Semidiscrete, StageInverse, Stages, Tangent
from jaxprec.errors import DivergenceError, SingularError
from jaxprec.functions import Interpolated, Pieces, Stack
from jaxprec.functions.pieces import lagrange
from jaxprec.marching.scan import Scan
from jaxprec.marching.signals import Signals
from jaxprec.marching.step_control import DEEPEST, Ladder, carried, defect_errors, extrapolated, lasting_share
from jaxprec.marching.stepper import Attempt, Sizes
from jaxprec.nonlinear.chord import Root

SHORTEST = 2.0**-44  # of the time: a step that is taken whatever its error, as it straddles a jump
FADED = 0.01  # of a field's largest size, below which its error is no longer relative
TRACE = 1e-8  # of what the data can do: a size that a field which starts from zero is taken to reach
SLOWER = 3  # iterations more than with a fresh Jacobian, after which it is taken anew
FORCED = 12  # of the shortest steps in a row, after which the solution has no continuation
GROWTH = 3  # of the steps' errors beyond their sum, from which the equations count as amplifying them
HALVINGS = 5  # of all the steps, at most
ROUNDED = 1e-7  # an error below which rounding is to blame, if shorter steps do not lower it

AT_ROUNDING = "The equations amplify rounding errors to {:.1e}, so no steps can meet tol={:g}."
AMPLIFIED = (
    "The equations amplify small errors, and shorter steps no longer help: their error is {:.1e}, which "
    "misses tol={:g}. The solution may be chaotic over this span."
)


@dataclass(frozen=True)
class RungeKuttaMarch:
    """A classical march. With no `tol`, the steps end at the `times`, and where the data jump.

    Steps that are not chosen for a `tol` are solved to rounding, or well within an `aim`.
    """

    problem: Problem
    scheme: RungeKutta
    times: np.ndarray
    tol: float | None
    aim: float | None = None

    @cached_property
    def equations(self) -> Semidiscrete:
        with self.problem.clock.phase("assembly"):
            return Semidiscrete(self.problem.system, float(self.times[0]))

    @cached_property
    def scan(self) -> Scan | None:
        return Scan(Signals.of(self.problem.system), self.times) if self.equations.reads_time else None

    def run(self, solver: Solver, state: State) -> Steps:
        """Where the equations amplify the steps' errors, or the steps lose ripples, all are halved."""
        answer = yield from Run(self, solver, state, self.times, self.tol).completed()
        has_ripples = self.tol and state.get("lost", 0) > self.tol / 2
        if not (self.tol and (has_ripples or state.get("is_amplified"))):
            return answer
        # What a halving gains, at first and at least. Ripples of different lengths add up as squares.
        expected, slowest, power = (1.6, 1.3, 2) if has_ripples else (8.0, 2.0, 1)
        change = np.inf
        for count in range(HALVINGS):
            assert answer.pieces is not None
            breaks = answer.pieces.breaks
            ends = np.sort(np.r_[breaks, (breaks[1:] + breaks[:-1]) / 2])
            run = Run(self, solver, state.child(f"halved {count}"), ends, None)
            finer = yield from interim(run.completed())
            before, change = change, run.distance(answer)
            gain = min(before / change, 2.0**self.scheme.stages) if count else expected
            error = change / (max(gain, slowest) ** power - 1) ** (1 / power) if change < 0.1 else change
            answer = finer.reporting(time_error=max(error, finer.report["time_error"]))
            if error <= self.tol * 0.5 ** (1 / power) or (gain < slowest and count > 1):
                break
        return judged(answer, self.tol)


def judged(answer: Iterate, tol: float | None) -> Iterate:
    """With a failure if its steps miss `tol`. Where only rounding is left, that draws a warning instead."""
    error = answer.report.get("time_error")
    if not (tol and error and error > 1.5 * tol):
        return answer
    if error < ROUNDED:
        return replace(answer, warnings=(*answer.warnings, AT_ROUNDING.format(error, tol)))
    return replace(answer, failure=answer.failure or AMPLIFIED.format(error, tol))


@dataclass
class Run:
    """A march in progress. Its state holds the `breaks`, the `segments` of levels and the last `rates`.

    Attributes:
        ends: of the steps, unless they are chosen for a
        tol: in each field.
        tangent: at the state's `point`.
        network: from times (n,) to the values (n, N) at which the iteration for a step's levels starts.
    """

    march: RungeKuttaMarch
    solver: Solver
    state: State
    ends: np.ndarray
    tol: float | None
    tangent: Tangent | None = None
    network: Callable[[np.ndarray], np.ndarray] | None = None

    def __post_init__(self) -> None:
        self.scheme, self.times, self.scan = self.march.scheme, self.march.times, self.march.scan
        self.equations, self.system = self.march.equations, self.march.problem.system
        self.span = float(np.ptp(self.times))
        self.has_rate = np.array(self.system.evolution.orders) > 0

    @property
    def is_done(self) -> bool:
        return bool(self.state) and self.state["breaks"][-1] >= self.times[-1]

    def completed(self) -> Steps:
        while not self.is_done:
            with self.march.problem.clock.phase("solving"):
                if not self.state:
                    self.begin()
                self.step()
            yield self.answer()
        return self.answer()

    def continue_from(self, levels: np.ndarray) -> None:
        """Put other values (s, N) in the place of the last step's."""
        *earlier, last = self.state["segments"]
        self.state["segments"] = (*earlier, self._function(levels))
        start, end = self.state["breaks"][-2:]
        change = Stages(self.scheme, start, end - start).last_rate[2:] @ (levels - last.values)
        self.state["rates"] = (self._function(self.state["rates"][-1].values + change),)

    def begin(self) -> None:
        dofs, start = self.system.dofs, float(self.times[0])
        given = self.system.start(start)
        nothing = np.zeros(len(dofs.fields))
        origin = dofs.means(given[1])
        self.state.update(origin=origin, peak=Sizes(dofs, origin, nothing, nothing).scales(given[1:]))
        self.state.update(
            breaks=(start,), segments=(self._function([given[1], self._settled(given, start)]),)
        )
        self.state.update(rates=(self._function(given[:1]),), ladder=asdict(Ladder()), trend=None, point=None)
        self.state.update(fresh=0, forced=0, iterations=0, largest=nothing, drift=nothing)
        if self.tol and self.scan and not self.state["peak"].all():
            self.state["peak"] = np.where(
                self.state["peak"], self.state["peak"], TRACE * self._foreseen(given)
            )

    def step(self) -> None:
        state = self.state
        ladder = Ladder(**state["ladder"])
        start = np.stack([state[name][-1].values[-1] for name in ("rates", "segments")])
        has_jumped = self._has_jumped
        if has_jumped:
            start[1] = self._settled(start, state["breaks"][-1] + self._shortest)
        while True:
            stages, end = self._stages(ladder, state["breaks"][-1] + has_jumped * self._shortest)
            is_short = stages.length <= self._shortest or ladder.rung == DEEPEST
            is_forced = self.tol is None or is_short
            for guess in self._guesses(stages, start[1]):
                attempt, solved = self._solve(stages, ladder, start, guess)
                if solved:
                    break
            if solved is None:
                excess = 2.0
                if is_forced:
                    raise self._divergence(stages)
            else:
                state["trend"] = stages.start, stages.length, self._extended(start[1], solved.values)
                errors, worst = self._errors(attempt, np.r_[start[:1], state["trend"][2]], solved)
                excess = ladder.excess(self.scheme, float(errors.max()), self.tol) if self.tol else 0.0
                if not is_short:  # a step too long still tells how large a field is about to be
                    sizes = attempt.sizes.scales(solved.values)
                    state["peak"] = np.maximum(state["peak"], sizes * (errors < 1))
                if excess <= 1 or is_forced:
                    break
            ladder = ladder.after_rejection(self.scheme, excess, stages.length / self.span)
        state["forced"] = (state["forced"] + 1) * (excess > 1)
        if state["forced"] > FORCED:
            raise self._divergence(stages)
        if has_jumped:  # an instant's step, which leads to the new start
            state["segments"] += (self._function(state["trend"][2][[0] * self.scheme.stages]),)
            state["breaks"] += (stages.start,)
        self._accept(attempt, start, solved, errors * (excess <= 1 and not is_short), end)
        if self.tol and not is_short:
            self._carry(attempt, np.r_[start, solved.values], worst)
            share = lasting_share(attempt.inverse, worst, self.times[-1] - stages.start)
            state["lost"] = state.get("lost", 0.0) + share * float(errors.max())
        if self.tol and stages.length > 0.99 * self.span / 2**ladder.rung:
            ladder = ladder.after_step(self.scheme, excess, (end - self.times[0]) / self.span)
        state["ladder"] = asdict(ladder)

    def answer(self) -> Iterate:
        state, now = self.state, self.state["breaks"][-1]
        return Iterate(
            state["segments"][-1].values[-1:],
            Stack(state["segments"]),
            steps=state["iterations"],
            residual=0.0,
            times=np.r_[self.times[self.times < now], now],
            pieces=Pieces(np.array(state["breaks"]), self.scheme.knots),
        ).reporting(
            time_steps=len(state["breaks"]) - 1,
            time_error=float(
                np.max(state["largest"] / 2 + np.maximum(state["drift"] / 2, state.get("lost", 0)))
            ),
        )

    def distance(self, coarser: Iterate) -> float:
        """The largest relative one from a march of longer steps, amid any of those."""
        assert coarser.pieces is not None and isinstance(coarser.field, Stack)
        breaks, dofs = coarser.pieces.breaks, self.system.dofs
        times = np.r_[(breaks[1:] + breaks[:-1])[np.diff(breaks) > 1e-9 * abs(breaks[1:])] / 2, breaks[-1]]
        own, other = (
            pieces.combined(np.concatenate([part.values for part in segments]), times)[:, None]
            for pieces, segments in [
                (Pieces(np.array(self.state["breaks"]), self.scheme.knots), self.state["segments"]),
                (coarser.pieces, cast(Any, coarser.field.segments)),
            ]
        )
        peak = self.state["peak"]
        sizes = Sizes(dofs, self.state["origin"], FADED * peak, 0 * peak)
        return max(float(sizes.relative(dofs.rms(a - b), a).max()) for a, b in zip(own, other, strict=True))

    @property
    def _shortest(self) -> float:
        return SHORTEST * max(abs(self.state["breaks"][-1]), abs(self.times[0]))

    @property
    def _has_jumped(self) -> bool:
        """Whether the solution itself may jump here, as a pressure or a boundary value does with the data."""
        assert self.system.discretisation is not None
        may_jump = not self.has_rate.all() or self.system.discretisation.constraints.depend_on_time()
        return bool(may_jump and self.scan and self.scan.jumps_at(self.state["breaks"][-1]))

    def _foreseen(self, start: np.ndarray) -> np.ndarray:
        """For each field, about the most that the data could move it from the `start` in the whole span."""
        stages = Stages(self.scheme, float(self.times[0]), self.span)
        tangent = self.equations.fixed or self.equations.tangent(
            np.r_[start[::-1], 0 * start[:1]], stages.start
        )
        levels = start[[0, *[1] * (1 + self.scheme.stages)]]
        with np.errstate(all="ignore"), suppress(SingularError):
            errors = defect_errors(
                self.equations, StageInverse(stages, tangent, self.solver), levels, self.scan
            )
            return np.nan_to_num(np.max([self.system.dofs.rms(error) for error in errors], axis=0), posinf=0)
        return np.zeros(len(self.has_rate))

    def _settled(self, start: np.ndarray, time: float) -> np.ndarray:
        """Values may miss the boundary values, or have a divergence. An instant's implicit step mends that.

        The instant is shortened for as long as that makes a difference.
        """
        dofs, level = self.system.dofs, start[1]
        if not self.has_rate.any():
            return level
        tols = np.where(self.has_rate, (self.tol or 1e-8) / 100, np.inf)
        tangent = self.equations.fixed or self.equations.tangent(np.r_[start[::-1], 0 * start[:1]], time)
        for length in self.span * 2.0 ** -np.arange(36, DEEPEST, 16):
            attempt = self._attempt(Stages(RadauIIA(1), time, length), tangent, start[1:], tols)
            solved = attempt.solve(self.equations, start)
            if solved is None:
                continue
            before, level = level, np.where(self.has_rate[dofs.field_of_unknown], solved.values[0], start[1])
            if (attempt.sizes.relative(dofs.rms((level - before)[None]), level[None]) <= tols).all():
                break
        return level

    def _guesses(self, stages: Stages, start: np.ndarray) -> Iterator[np.ndarray]:
        """The network's values with its last error carried on, if there is one, and then an extrapolation."""
        if self.network:
            values = self.network(np.r_[stages.start, stages.ends])
            yield values[1:] + (start - values[0])
        yield extrapolated(stages, start, self.state["trend"])

    def _solve(
        self, stages: Stages, ladder: Ladder, start: np.ndarray, guess: np.ndarray
    ) -> tuple[Attempt, Root | None]:
        """With the last Jacobian if that was for this length and still served, and else with a new one."""
        state, fixed = self.state, self.equations.fixed
        tol, steps = (self.tol, ladder.steps) if self.tol else (self.march.aim, len(self.ends))
        tols = np.full(len(state["peak"]), tol * min(3e-3, 0.3 / steps) if tol else 1e-11)
        while True:
            is_old = bool(state["point"]) and abs(state["point"][0] / stages.length - 1) < 1e-6
            if not (is_old or fixed):
                middle = self.scheme.table(stages.length, [0.5])[:3, 0] @ np.r_[start, guess]
                state["point"], self.tangent = (stages.length, middle, stages.start + stages.length / 2), None
            if self.tangent is None:
                with self.march.problem.clock.phase("assembly"):
                    self.tangent = fixed or self.equations.tangent(*state["point"][1:])
            attempt = self._attempt(stages, self.tangent, guess, tols)
            solved = attempt.solve(self.equations, start)
            if solved:
                state["iterations"] += solved.iterations
                state["fresh"] = state["fresh"] if is_old else solved.iterations
            if not solved or solved.iterations >= state["fresh"] + SLOWER:
                state["point"] = None
            if solved or not is_old:
                return attempt, solved

    def _attempt(self, stages: Stages, tangent: Tangent, guess: np.ndarray, tols: np.ndarray) -> Attempt:
        inverse, dofs = StageInverse(stages, tangent, self.solver), self.system.dofs
        sizes = Sizes(
            dofs, self.state["origin"], FADED * self.state["peak"], dofs.rms(inverse.noise(guess[-1]))
        )
        return Attempt(inverse, guess, sizes, tols)

    def _errors(self, attempt: Attempt, levels: np.ndarray, solved: Root) -> tuple[np.ndarray, np.ndarray]:
        """Each field's relative error in the step, and the error (N,) where that is largest.

        It is relative to the field where that is least, except in a wave, which passes through zero.
        """
        dofs = self.system.dofs
        if self.network:  # whose steps have been judged before
            return np.zeros(len(dofs.fields)), np.zeros(len(dofs))
        parts = solved.values[:, None] if self.scheme.damps else solved.values[None]
        with np.errstate(all="ignore"):
            errors = defect_errors(self.equations, attempt.inverse, levels, self.scan)
            sizes = np.array([dofs.rms(error) for error in errors])
            sizes = np.max([attempt.sizes.relative(sizes, part) for part in parts], axis=0)
            sizes[-1] /= FADED if self.scan else 1  # this error lasts, while the field may fade
        sizes = np.nan_to_num(sizes, nan=np.inf)
        return sizes.max(axis=0), errors[sizes.max(axis=1).argmax()]

    def _carry(self, attempt: Attempt, levels: np.ndarray, error: np.ndarray) -> None:
        """Take the earlier steps' errors through this one, and see whether they have grown."""
        state, dofs = self.state, self.system.dofs
        if state.get("is_amplified"):
            return

        def size(error: np.ndarray) -> float:
            return float((attempt.sizes.relative(dofs.rms(error), levels[2:]) * self.has_rate).max())

        with np.errstate(all="ignore"):
            errors = carried(self.equations, attempt.inverse, levels, state.get("carried", 0 * levels[:2]))
        state["sum"] = state.get("sum", 0.0) + size(error)
        state["is_amplified"] = not size(errors[1]) <= max(GROWTH * state["sum"], self.tol or 0.0)
        state["carried"] = errors + np.outer([0, 1], error)

    def _accept(
        self, attempt: Attempt, start: np.ndarray, solved: Root, errors: np.ndarray, end: float
    ) -> None:
        state, stages = self.state, attempt.stages
        if len(state["segments"]) == 1 and not self.has_rate.all():
            given, first = state["segments"][0].values[0], state["trend"][2][0]
            is_bare = np.isin(self.system.dofs.field_of_unknown, self.system.evolution.without_initial())
            state["segments"] = (self._function([np.where(is_bare, first, given), first]),)
        state["segments"] += (self._function(solved.values),)
        state["breaks"] += (end,)
        if self.equations.orders > 2:
            state["rates"] = (self._function([stages.last_rate @ np.r_[start, solved.values]]),)
        size = 16 * solved.values.size * len(state["segments"])
        remedy = "Loosen tol, or march in parts, each with start= the one before."
        memory.require(size, f"The solution up to t = {stages.start:g}", remedy)
        state["largest"] = np.maximum(state["largest"], errors)
        state["noise"] = np.maximum(state.get("noise", 0), attempt.sizes.noise)
        state["drift"] = state["drift"] + list(map(self.scheme.drift, errors.clip(max=1)))
        if self.scan and self.scan.jumps_at(end):  # whose time is known only to its last digits
            change = attempt.sizes.relative(self.system.dofs.rms(solved.values[-1] - start[1]), solved.values)
            state["drift"] = (
                state["drift"] + self.has_rate * change * SHORTEST / 16 * abs(end) / stages.length
            )

    def _function(self, levels: ArrayLike) -> Interpolated:
        return Interpolated(np.asarray(levels), self.system.interpolant)

    def _extended(self, start: np.ndarray, values: np.ndarray) -> np.ndarray:
        """A step's start and its levels. A field with no time derivative, as a pressure, starts afresh."""
        afresh = lagrange(self.scheme.knots[1:], np.zeros(1))[0] @ values
        return np.r_[np.where(self.has_rate[self.system.dofs.field_of_unknown], start, afresh), values]

    def _stages(self, ladder: Ladder, start: float) -> tuple[Stages, float]:
        """The next step, and its end."""
        if self.tol:
            length = self.span / 2**ladder.rung
            end = self.times[-1] if start + 1.01 * length > self.times[-1] else start + length
        else:
            following = self.ends[:-1].searchsorted(start + self._shortest / 2, side="right")
            end = self.ends[following]
        end = float(self.scan.first_jump(start, end) if self.scan else end)
        return Stages(self.scheme, start, end - start), end

    def _divergence(self, stages: Stages) -> DivergenceError:
        if self.tol is None:
            return DivergenceError(
                f"Newton's method did not converge in the step from t = {stages.start:g}. Take shorter "
                "steps, or let March(times, tol=) choose them."
            )
        return DivergenceError(
            f"At t = {stages.start:g} the steps have shrunk to {stages.length:.0e}, and still miss the "
            "tolerance. The solution blows up there, or the equations have none."
        )
