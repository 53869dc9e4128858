"""A march by Runge-Kutta steps, whose lengths a tolerance chooses or the user's times fix."""

from __future__ import annotations

from collections.abc import Generator
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Generic

import numpy as np

from jaxprec import memory
from jaxprec.core.iterate import Iterate, ratio
from jaxprec.core.problem import Problem, State
from jaxprec.core.step_control import DEEPEST, Ladder, defect_errors, extrapolated
from jaxprec.core.stepper import Attempt, L, Sizes, Solved, Stepper
from jaxprec.equations import Solver
from jaxprec.equations.runge_kutta import RadauIIA, RungeKutta
from jaxprec.equations.stages import Semidiscrete, StageInverse, Stages, Tangent
from jaxprec.errors import DivergenceError
from jaxprec.functions import Pieces, Stack
from jaxprec.functions.pieces import lagrange

INSTANT = 2.0**-36  # of the span: the implicit Euler step that makes the initial values consistent
FADED = 0.01  # of a field's largest size, below which its error is no longer relative
SLOWER = 3  # iterations more than with a fresh Jacobian, after which it is taken anew
FORCED = 12  # steps in a row at the deepest rung, after which the solution has no continuation
INHERITED = 3  # times the relative error of the rates, which a field with no rate may have
KICK = 30  # times its misfit: the most of a step's error that may be put down to that
RETRIES = 4  # of a step that cannot be shortened


@dataclass(frozen=True)
class RungeKuttaMarch:
    """What `March` asks of its inner method. With no `tol`, the steps end at the `times`."""

    problem: Problem
    scheme: RungeKutta
    times: np.ndarray
    tol: float | None

    @cached_property
    def equations(self) -> Semidiscrete:
        with self.problem.clock.phase("assembly"):
            return Semidiscrete(self.problem.system, float(self.times[0]))

    def run(self, stepper: Stepper[L], solver: Solver, state: State) -> Generator[Iterate, None, Iterate]:
        """The state holds the `breaks`, the `segments` of levels and the `rates` at the steps' starts."""
        run = _Run(self, stepper, solver, state)
        while not state or state["breaks"][-1] < self.times[-1]:
            with self.problem.clock.phase("training" if stepper.has_patches else "solving"):
                if not state:
                    run.begin()
                run.step()
            yield run.answer()
        return run.answer()

    def steps(self, state: State) -> list[Stages]:
        breaks = state["breaks"]
        return [Stages(self.scheme, *pair) for pair in zip(breaks, np.diff(breaks).tolist(), strict=False)]


@dataclass
class _Run(Generic[L]):
    march: RungeKuttaMarch
    stepper: Stepper[L]
    solver: Solver
    state: State
    tangent: Tangent | None = None  # at the state's `point`

    def __post_init__(self) -> None:
        self.scheme, self.times, self.tol = self.march.scheme, self.march.times, self.march.tol
        self.equations, self.system = self.march.equations, self.march.problem.system
        self.has_rate = np.array(self.system.evolution.orders) > 0

    def begin(self) -> None:
        """Initial values may miss the boundary values, or have a divergence. An instant's step mends that."""
        dofs, stepper, start = self.system.dofs, self.stepper, float(self.times[0])
        given, nothing = self.system.start(start), np.zeros(len(dofs.fields))
        rate, level = past = [stepper.fitted(row) for row in given]
        origin = dofs.means(given[1])
        self.state.update(origin=origin, peak=Sizes(dofs, origin, nothing, nothing).scales(given[1:]))
        stages = Stages(RadauIIA(1), start, INSTANT * np.ptp(self.times))
        tols = np.where(self.has_rate, (self.tol or 1e-8) / 100, np.inf)
        for failures in range(0, RETRIES + 1, 2) if self.has_rate.any() else ():
            tangent = self.equations.fixed or self.equations.tangent(np.r_[given[::-1], 0 * given[:1]], start)
            if solved := stepper.solve(self._attempt(stages, tangent, given[1:], tols, failures), past):
                values = np.where(self.has_rate[dofs.field_of_unknown], solved.values[0], given[1])
                level = solved.levels[0] if self.has_rate.all() else stepper.fitted(values)
                break
        self.state.update(
            breaks=(start,), segments=(stepper.function([past[1], level]),), rates=(stepper.function([rate]),)
        )
        self.state.update(ladder=asdict(Ladder()), trend=None, point=None, fresh=0, forced=0, iterations=0)
        self.state.update(squares=np.zeros((2, len(nothing))), drift=nothing, apart=0 * given, kick=1.0)

    def step(self) -> None:
        state, stepper, ladder, failures = self.state, self.stepper, Ladder(**self.state["ladder"]), 0
        past = [stepper.levels(state[name][-1])[-1] for name in ("rates", "segments")]
        start, before = stepper.values(past), np.inf
        while True:
            stages, is_forced = self._stages(ladder), self.tol is None or ladder.rung == DEEPEST
            attempt, solved = self._solve(stages, ladder, past, start, failures)
            if solved is None:
                failures, excess = failures + 1, 2.0
                if is_forced and failures > RETRIES:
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
                if errors.max() > before / 2:  # a shorter step has not helped
                    state["kick"] = min(3 * state["kick"], KICK)
                before = errors.max()
            ladder = ladder.after_rejection(self.scheme, excess)
        state["forced"] = (state["forced"] + 1) * (excess > 1)
        if state["forced"] > FORCED:
            raise self._divergence(stages)
        self._accept(attempt, start, solved, errors * (excess <= 1))
        if self.tol:
            state["ladder"] = asdict(ladder := ladder.after_step(self.scheme, excess))
        is_last = ladder.is_done if self.tol else len(state["breaks"]) == len(self.times) - 1
        state["breaks"] += (float(self.times[-1] if is_last else stages.ends[-1]),)

    def answer(self) -> Iterate:
        state, now = self.state, self.state["breaks"][-1]
        inside, apart = np.sqrt(state["squares"] / (now - self.times[0]))
        return Iterate(
            state["trend"][2][-1:],
            Stack(state["segments"]),
            steps=state["iterations"],
            residual=state["residual"],
            times=np.r_[self.times[self.times < now], now],
            pieces=Pieces(np.array(state["breaks"]), self.scheme.knots),
        ).reporting(
            time_steps=len(state["breaks"]) - 1,
            time_error=float(np.max(inside / 2 + state["drift"] / 2)),
            distance=float(ratio(apart, state["peak"]).max()),
        )

    def _solve(
        self, stages: Stages, ladder: Ladder, past: list[L], start: np.ndarray, failures: int
    ) -> tuple[Attempt, Solved[L] | None]:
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
            solved = self.stepper.solve(
                attempt := self._attempt(stages, self.tangent, guess, tols, failures), past
            )
            if solved:
                state["iterations"] += solved.iterations
                state["fresh"] = state["fresh"] if is_old else solved.iterations
            if not solved or solved.iterations >= state["fresh"] + SLOWER:
                state["point"] = None
            if solved or not is_old:
                return attempt, solved

    def _attempt(
        self, stages: Stages, tangent: Tangent, guess: np.ndarray, tols: np.ndarray, failures: int
    ) -> Attempt:
        inverse, dofs = StageInverse(stages, tangent, self.solver), self.system.dofs
        sizes = Sizes(
            dofs, self.state["origin"], FADED * self.state["peak"], dofs.rms(inverse.noise(guess[-1]))
        )
        return Attempt(inverse, guess, sizes, tols, failures)

    def _errors(self, attempt: Attempt, levels: np.ndarray, solved: Solved[L]) -> np.ndarray:
        """Each field's, relative. What the levels cannot represent, no shorter step would mend.

        A misfit is also an error in the rates, which a shorter step makes larger. A pressure inherits that.
        """
        sizes, share = attempt.sizes, attempt.stages.length / np.ptp(self.times)
        with np.errstate(all="ignore"):
            errors = defect_errors(self.equations, attempt.inverse, levels, self.times)
            errors = sizes.relative(errors - self.state["kick"] * solved.misfit, solved.values)
            change = np.maximum(sizes.dofs.rms(levels[2:] - levels[1]), share * sizes.scales(solved.values))
            inherited = INHERITED * ratio(solved.misfit, change)[self.has_rate].max(initial=0)
        return np.nan_to_num((errors - inherited * ~self.has_rate).clip(0), nan=np.inf)

    def _accept(self, attempt: Attempt, start: np.ndarray, solved: Solved[L], errors: np.ndarray) -> None:
        state, stepper, stages, dofs = self.state, self.stepper, attempt.stages, self.system.dofs
        if len(state["segments"]) == 1 and not self.has_rate.all():
            given, first = stepper.values(stepper.levels(state["segments"][0]))[0], state["trend"][2][0]
            is_bare = np.isin(dofs.field_of_unknown, self.system.evolution.without_initial())
            state["segments"] = (
                stepper.function([*map(stepper.fitted, (np.where(is_bare, first, given), first))]),
            )
        state["segments"] += (stepper.function(solved.levels),)
        if solved.rate is not None:
            state["rates"] += (stepper.function([solved.rate]),)
        if stepper.has_patches:  # the mesh's own solution goes along, by a Newton step
            apart = np.r_[state["apart"], np.tile(state["apart"][1], (self.scheme.stages, 1))]
            apart[2:] += attempt.inverse(
                self.equations.of_stages(stages, np.r_[start, solved.values] - apart)
            )
            state["apart"] = np.stack([stages.last_rate @ apart, apart[-1]])
        else:
            size = 16 * solved.values.size * len(state["segments"])
            remedy = "Loosen tol, or march in parts, each with start= the one before."
            memory.require(size, f"The solution up to t = {stages.start:g}", remedy)
        state["squares"] = state["squares"] + stages.length * np.square([errors, dofs.rms(state["apart"][1])])
        state["drift"] = state["drift"] + list(map(self.scheme.drift, errors.clip(max=1)))
        state["residual"] = float(
            ratio(*map(np.linalg.norm, (solved.values - solved.following, solved.values)))
        )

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
