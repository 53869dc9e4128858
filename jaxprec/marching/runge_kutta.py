"""A march by Runge-Kutta steps, whose lengths a tolerance chooses or the user's times fix."""

from __future__ import annotations

from collections.abc import Generator
from dataclasses import asdict, dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from jaxprec import memory
from jaxprec.core.iterate import Iterate
from jaxprec.core.problem import Problem, State
from jaxprec.equations import Solver
from jaxprec.equations.runge_kutta import RadauIIA, RungeKutta
from jaxprec.equations.stages import Semidiscrete, StageInverse, Stages, Tangent
from jaxprec.errors import DivergenceError
from jaxprec.functions import Interpolated, Pieces, Stack
from jaxprec.functions.pieces import lagrange
from jaxprec.marching.step_control import DEEPEST, Ladder, defect_errors, extrapolated
from jaxprec.marching.stepper import Attempt, Sizes
from jaxprec.nonlinear.chord import Root

INSTANT = 2.0**-36  # of the span: the implicit Euler step that makes the initial values consistent
FADED = 0.01  # of a field's largest size, below which its error is no longer relative
SLOWER = 3  # iterations more than with a fresh Jacobian, after which it is taken anew
FORCED = 12  # steps in a row at the deepest rung, after which the solution has no continuation


@dataclass(frozen=True)
class RungeKuttaMarch:
    """A classical march. With no `tol`, the steps end at the `times`."""

    problem: Problem
    scheme: RungeKutta
    times: np.ndarray
    tol: float | None

    @cached_property
    def equations(self) -> Semidiscrete:
        with self.problem.clock.phase("assembly"):
            return Semidiscrete(self.problem.system, float(self.times[0]))

    def run(self, solver: Solver, state: State) -> Generator[Iterate, None, Iterate]:
        """The state holds the `breaks`, the `segments` of levels and the last of the `rates`."""
        run = Run(self, solver, state)
        while not run.is_done:
            with self.problem.clock.phase("solving"):
                if not state:
                    run.begin()
                run.step()
            yield run.answer()
        return run.answer()


@dataclass
class Run:
    """A march in progress."""

    march: RungeKuttaMarch
    solver: Solver
    state: State
    tangent: Tangent | None = None  # at the state's `point`

    def __post_init__(self) -> None:
        self.scheme, self.times, self.tol = self.march.scheme, self.march.times, self.march.tol
        self.equations, self.system = self.march.equations, self.march.problem.system
        self.has_rate = np.array(self.system.evolution.orders) > 0

    @property
    def is_done(self) -> bool:
        return bool(self.state) and self.state["breaks"][-1] >= self.times[-1]

    def continue_from(self, levels: np.ndarray) -> None:
        """Put other values (s, N) in the place of the last step's."""
        *earlier, last = self.state["segments"]
        self.state["segments"] = (*earlier, self._function(levels))
        start, end = self.state["breaks"][-2:]
        change = Stages(self.scheme, start, end - start).last_rate[2:] @ (levels - last.values)
        self.state["rates"] = (self._function(self.state["rates"][-1].values + change),)

    def begin(self) -> None:
        """Initial values may miss the boundary values, or have a divergence. An instant's step mends that."""
        dofs, start = self.system.dofs, float(self.times[0])
        given = self.system.start(start)
        nothing = np.zeros(len(dofs.fields))
        level = given[1]
        origin = dofs.means(given[1])
        self.state.update(origin=origin, peak=Sizes(dofs, origin, nothing, nothing).scales(given[1:]))
        stages = Stages(RadauIIA(1), start, INSTANT * np.ptp(self.times))
        tols = np.where(self.has_rate, (self.tol or 1e-8) / 100, np.inf)
        if self.has_rate.any():
            tangent = self.equations.fixed or self.equations.tangent(np.r_[given[::-1], 0 * given[:1]], start)
            solved = self._attempt(stages, tangent, given[1:], tols).solve(self.equations, given)
            if solved:
                level = np.where(self.has_rate[dofs.field_of_unknown], solved.values[0], given[1])
        self.state.update(breaks=(start,), segments=(self._function([given[1], level]),))
        self.state.update(rates=(self._function(given[:1]),), ladder=asdict(Ladder()), trend=None, point=None)
        self.state.update(fresh=0, forced=0, iterations=0, squares=np.zeros((1, len(nothing))), drift=nothing)

    def step(self) -> None:
        state = self.state
        ladder = Ladder(**state["ladder"])
        start = np.stack([state[name][-1].values[-1] for name in ("rates", "segments")])
        while True:
            stages = self._stages(ladder)
            is_forced = self.tol is None or ladder.rung == DEEPEST
            attempt, solved = self._solve(stages, ladder, start)
            if solved is None:
                excess = 2.0
                if is_forced:
                    raise self._divergence(stages)
            else:
                state["trend"] = stages.start, stages.length, self._extended(start[1], solved.values)
                errors = self._errors(attempt, np.r_[start[:1], state["trend"][2]], solved)
                excess = ladder.excess(self.scheme, float(errors.max()), self.tol) if self.tol else 0.0
                if ladder.rung < DEEPEST:  # a step too long still tells how large a field is about to be
                    state["peak"] = np.maximum(
                        state["peak"], attempt.sizes.scales(solved.values) * (errors < 1)
                    )
                if excess <= 1 or is_forced:
                    break
            ladder = ladder.after_rejection(self.scheme, excess)
        state["forced"] = (state["forced"] + 1) * (excess > 1)
        if state["forced"] > FORCED:
            raise self._divergence(stages)
        self._accept(attempt, start, solved, errors * (excess <= 1))
        if self.tol:
            ladder = ladder.after_step(self.scheme, excess)
            state["ladder"] = asdict(ladder)
        is_last = ladder.is_done if self.tol else len(state["breaks"]) == len(self.times) - 1
        state["breaks"] += (float(self.times[-1] if is_last else stages.ends[-1]),)

    def answer(self) -> Iterate:
        state, now = self.state, self.state["breaks"][-1]
        inside = np.sqrt(state["squares"][0] / (now - self.times[0]))
        return Iterate(
            state["trend"][2][-1:],
            Stack(state["segments"]),
            steps=state["iterations"],
            residual=0.0,
            times=np.r_[self.times[self.times < now], now],
            pieces=Pieces(np.array(state["breaks"]), self.scheme.knots),
        ).reporting(
            time_steps=len(state["breaks"]) - 1,
            time_error=float(np.max(inside / 2 + state["drift"] / 2)),
        )

    def _solve(self, stages: Stages, ladder: Ladder, start: np.ndarray) -> tuple[Attempt, Root | None]:
        """With the last Jacobian if that was for this length and still served, and else with a new one."""
        state, fixed = self.state, self.equations.fixed
        guess = extrapolated(stages, start[1], state["trend"])
        tols = np.full(len(state["peak"]), self.tol * min(3e-3, 0.3 / ladder.steps) if self.tol else 1e-11)
        while True:
            is_old = bool(state["point"]) and abs(state["point"][0] / stages.length - 1) < 1e-9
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

    def _errors(self, attempt: Attempt, levels: np.ndarray, solved: Root) -> np.ndarray:
        """Each field's relative error in the step."""
        with np.errstate(all="ignore"):
            errors = defect_errors(self.equations, attempt.inverse, levels, self.times)
            return np.nan_to_num(attempt.sizes.relative(errors, solved.values), nan=np.inf)

    def _accept(self, attempt: Attempt, start: np.ndarray, solved: Root, errors: np.ndarray) -> None:
        state, stages = self.state, attempt.stages
        if len(state["segments"]) == 1 and not self.has_rate.all():
            given, first = state["segments"][0].values[0], state["trend"][2][0]
            is_bare = np.isin(self.system.dofs.field_of_unknown, self.system.evolution.without_initial())
            state["segments"] = (self._function([np.where(is_bare, first, given), first]),)
        state["segments"] += (self._function(solved.values),)
        if self.equations.orders > 2:
            state["rates"] = (self._function([stages.last_rate @ np.r_[start, solved.values]]),)
        size = 16 * solved.values.size * len(state["segments"])
        remedy = "Loosen tol, or march in parts, each with start= the one before."
        memory.require(size, f"The solution up to t = {stages.start:g}", remedy)
        state["squares"] = state["squares"] + stages.length * np.square(errors)
        state["drift"] = state["drift"] + list(map(self.scheme.drift, errors.clip(max=1)))

    def _function(self, levels: ArrayLike) -> Interpolated:
        return Interpolated(np.asarray(levels), self.system.interpolant)

    def _extended(self, start: np.ndarray, values: np.ndarray) -> np.ndarray:
        """A step's start and its levels. A field with no time derivative, as a pressure, starts afresh."""
        afresh = lagrange(self.scheme.knots[1:], np.zeros(1))[0] @ values
        return np.r_[np.where(self.has_rate[self.system.dofs.field_of_unknown], start, afresh), values]

    def _stages(self, ladder: Ladder) -> Stages:
        breaks = self.state["breaks"]
        length = np.ptp(self.times) / 2**ladder.rung if self.tol else self.times[len(breaks)] - breaks[-1]
        return Stages(self.scheme, breaks[-1], float(length))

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
