"""The default for a system with a mesh: polynomial patches, driven by their own preconditioned residual."""

from __future__ import annotations

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar

import numpy as np

from jaxprec import fem
from jaxprec.core import Iterate, Method, Problem, State, Steps, interim
from jaxprec.core.iterate import ratio, statistics
from jaxprec.core.runge_kutta import RungeKuttaMarch
from jaxprec.equations import ForwardSubstitution, Jacobians, Solver, Step, first_history
from jaxprec.errors import NEWTON_REMEDY, DivergenceError, InputError, JaxprecError, SingularError
from jaxprec.functions import FieldFunction, stacked
from jaxprec.linalg import Preconditioning, krylov
from jaxprec.local import advice, estimate
from jaxprec.local.blend import Weights
from jaxprec.local.collocation import Collocation
from jaxprec.local.function import LocalFunction
from jaxprec.local.patches import SMALL_MESH, Style
from jaxprec.local.sweeps import Sweep, Sweeper, Sweeps, round_off
from jaxprec.local.variational import Variational
from jaxprec.methods import carried
from jaxprec.methods.steppers import PatchStepper, is_wave
from jaxprec.nets.local import Heads
from jaxprec.system import System
from jaxprec.typing import Header

TOL = 5e-4  # that a solve is said to have reached, if it was given none
SHARE = 0.05  # of the elements' error, that a patch may miss by. A tolerance that is not met halves it
WORSE = 1.2  # an error of this many times the elements' own is not accepted
WEAK = 0.1  # the error of P above which each sweep iterates with it
STALE = 6  # a nonlinear time step that takes more sweeps has the next one factor its Jacobian again,
MOVED = 0.2  # and so does one that is this many spreads from where the Jacobian was taken
ENOUGH = 6e-3  # of the error of a time step's extrapolated start, which is about that of the step itself
EXTRAPOLATED = 4  # the most levels that it is extrapolated from
PROMISED = 10  # times a march's tol, within which its error ends unless the mesh is the limit

Prepared = Variational | Collocation


@dataclass(frozen=True)
class DefectCorrection(Method):
    """What `Auto` is for a system from `fem`, with its `tol`, `steps` and `preconditioner`."""

    margin: ClassVar[float] = 1.5  # by which the estimate must be below the tolerance
    tol: float | None
    steps: int | None
    preconditioner: Preconditioning

    def run(self, problem: Problem, iterate: Iterate, state: State) -> Steps:
        """Its state is the result alone, as a step is soon taken again."""
        if "done" not in state:
            solve = self._steady if problem.equations.is_steady else self._time_step
            state["done"] = yield from solve(problem, iterate)
            yield state["done"]
        return state["done"]

    def assess(self, problem: Problem, iterate: Iterate, carried: Header) -> tuple[Iterate, Header]:
        """The nodal estimate is the distance from the discrete solution."""
        if problem.equations.is_steady:
            return iterate, carried
        if iterate.inverse is None:  # after a checkpoint
            iterate = self._preconditioned(problem, iterate, self.invert(problem, iterate.values[0]))
        iterate, carried = super().assess(problem, iterate, carried)
        return iterate.reporting(distance=iterate.report["error"], error=None, errors=None), carried

    def assess_march(self, problem: Problem, steps: Sequence[Step], answer: Iterate) -> Iterate:
        assert answer.field is not None and answer.times is not None
        variational, function = _variational(problem, answer.times[0]), stacked(answer.field)
        assert isinstance(function, LocalFunction)
        depth = steps[0].table.shape[1] - 1
        levels = [
            *starting_levels(problem, variational, answer.times[0], depth),
            *map(variational.covers.weights, function.heads[1:]),
        ]
        floors = rounding(problem, answer)
        with problem.clock.phase("estimating"):
            found = or_none(estimate.marched, variational, steps, levels, answer.times, floors)
        answer = self.judged(variational, answer, found)
        return answer if self.tol is not None else replace(answer, stopped="steps")

    def by_stages(self, march: RungeKuttaMarch, state: State) -> Steps:
        problem, stepper = march.problem, self._stepper(march.problem)
        answer = yield from march.run(stepper, self._stage_solver(problem), state.child("networks"))
        answer = answer.reporting(**problem.context.cache.get("reported", {}))
        with problem.clock.phase("estimating"):
            marched = carried.Marched.of(march, stepper, state["networks"])
            found = or_none(carried.on_mesh, self._prepared(problem), marched, rounding(problem, answer))
        return self._judged_stages(march, answer, found)

    def _stepper(self, problem: Problem) -> PatchStepper:
        if self.steps is not None:
            raise InputError("Auto takes no steps= in a Runge-Kutta march, whose sweeps must converge.")
        prepared = self._prepared(problem)
        style = Style.RICH if problem.system.size <= SMALL_MESH else Style.STANDARD
        return PatchStepper(prepared, partial(_fitted, prepared), SHARE, style)

    def _stage_solver(self, problem: Problem) -> Solver:
        """P⁻¹, iterated with if it is weak."""
        solve = self.solver(problem)

        def inverse(row: Jacobians, b: np.ndarray) -> np.ndarray:
            P = problem.factors.preconditioner(self.preconditioner, row)
            problem.context.cache["reported"] = statistics(P)
            if P.error is not None and P.error <= WEAK:
                return solve(row, b)
            return krylov.solve(lambda x: solve(row, row.matrix @ x), solve(row, b), 1e-6)

        return inverse

    def _judged_stages(
        self, march: RungeKuttaMarch, answer: Iterate, found: estimate.Estimate | None
    ) -> Iterate:
        """With the time steps' error added."""
        of_time = answer.report["time_error"]
        found = found and replace(found, errors=np.hypot(found.errors, of_time), of_time=of_time)
        answer = self.judged_with(self._prepared(march.problem), answer, found, march.tol)
        return (answer if self.tol or march.tol else replace(answer, stopped="steps")).reporting(
            time_error=of_time
        )

    def judged_with(
        self, variational: Prepared, iterate: Iterate, found: estimate.Estimate | None, tol: float | None
    ) -> Iterate:
        """`judged`, by a march's `tol` if it has none of its own. That is missed at ten times itself."""
        judge, slack = (self, 1) if self.tol or not tol else (replace(self, tol=tol), PROMISED)
        return judge.judged(variational, iterate, found, slack=slack)

    def initial_level(self, problem: Problem, values: np.ndarray, first: Iterate, state: State) -> Steps:
        yield from ()
        variational = self._prepared(problem)
        return replace(first, field=variational.covers.function(_fitted(variational, values[0])))

    def _prepared(self, problem: Problem) -> Prepared:
        return _variational(problem, problem.start_time)

    def _steady(self, problem: Problem, iterate: Iterate) -> Steps:
        """Another style is tried if the elements would do better, or if more features could meet `tol`."""
        variational, dofs = _variational(problem, 0.0), problem.system.dofs
        sweeper = self.sweeper(problem, variational, [], self.invert(problem, iterate.values[0]))
        with problem.clock.phase("training"):
            target, tried = sweeper.approach(iterate.values[0]), list[tuple[float, Iterate]]()
        while True:
            sweeps = sweeper.settle(target, SHARE / 2 if sweeper.style == Style.RICH else SHARE)
            sweep, iterate = yield from self._watched(problem, variational, sweeper, sweeps, iterate)
            iterate, found = self.estimated(problem, variational, sweeper, sweep, iterate)
            scales = sweeper.scales(sweep.values)
            is_worse = found is not None and found.excess > WORSE and sweeper.style != Style.CELLS
            tried.append((np.inf if is_worse or not found else found.errors.max(), iterate))
            is_fittable = found and ratio(dofs.rms(sweep.correction), scales).max() > 0.3 * found.errors.max()
            if is_worse and sweeper.left > 0:
                sweeper.style = sweeper.style.more_careful
            elif self.tol is not None and iterate.stopped == "stalled" and is_fittable and not sweeper.style:
                sweeper.style = Style.RICH
            else:
                return replace(min(tried[::-1], key=lambda pair: pair[0])[1], steps=iterate.steps)

    def estimated(
        self, problem: Problem, variational: Variational, sweeper: Sweeper, sweep: Sweep, iterate: Iterate
    ) -> tuple[Iterate, estimate.Estimate | None]:
        """A steady iterate, `judged`, and with its distance from the discrete solution."""
        inverse, floors = sweeper.inverse, sweeper.floors(sweep.values)
        with problem.clock.phase("estimating"):
            miss = inverse.iterated(1e-3, rough=True)(problem.equations.residuals(sweep.values[None]))[0]
            coarse, discrete = partial(inverse.solve, inverse.equations.jacobians[0]), sweep.values - miss
            found = or_none(estimate.steady, variational, sweep.function, discrete, coarse, floors)
        return self.judged(variational, iterate, found, sweeper.left <= 0).reporting(
            distance=float(ratio(problem.system.dofs.rms(miss), sweeper.scales(sweep.values)).max()),
            bound=float(1.1 * ratio(np.linalg.norm(miss), np.linalg.norm(discrete))),
        ), found

    def _time_step(self, problem: Problem, iterate: Iterate) -> Steps:
        equations, cache, start = problem.equations, problem.context.cache, problem.start_time
        variational, depth = self._prepared(problem), len(equations.history)
        done = [variational.covers.weights(_heads(level)) for level in problem.earlier if level]
        history = [*starting_levels(problem, variational, start, depth), *done][-depth:]
        recent = [variational.covers.at_nodes(level)[0] for level in done] or [equations.history[-1]]
        target, enough = _extrapolated(recent), ENOUGH * (len(done) >= EXTRAPOLATED)
        key = "inverse", equations.steps[0].table[:, -1].tobytes()
        if (inverse := None if equations.is_linear else cache.pop(key, None)) is None:
            inverse = self.invert(problem, equations.history[-1])
        sweeper = self.sweeper(problem, variational, history, inverse)
        sweeper.style = max((p.style for p in history[-1] if p.style != Style.CELLS), default=Style.STANDARD)
        if is_wave(problem.system):
            sweeper.style = variational.covers.for_waves(target, 100 * sweeper.floors(target), sweeper.style)

        def sweeps() -> Sweeps:
            if done:
                sweep = yield from sweeper.refine(list(history[-1]), target, SHARE, enough=enough)
                if sweep.is_converged or (sweeper.left <= 0 and np.isfinite(sweep.change).all()):
                    return sweep
                sweeper.inverse = sweeper.invert(equations.history[-1])
            return (yield from sweeper.settle(sweeper.approach(equations.history[-1]), SHARE))

        _, after = yield from interim(self._watched(problem, variational, sweeper, sweeps(), iterate))
        if (point := sweeper.inverse.equations.point) is not None and after.steps - iterate.steps <= STALE:
            dofs = equations.dofs
            if (dofs.rms(after.values - point) <= MOVED * sweeper.scales(after.values[0])).all():
                cache[key] = sweeper.inverse
        return replace(after, stopped="steps")

    def sweeper(
        self,
        problem: Problem,
        variational: Prepared,
        history: list[Weights],
        inverse: ForwardSubstitution,
    ) -> Sweeper:
        equations, left = problem.equations, self.steps or 10**6

        def own(function: Weights) -> np.ndarray:
            return variational.residual(equations.steps[0], [*history, function])

        return Sweeper(variational.covers, equations, own, partial(self.invert, problem), inverse, left)

    def _watched(
        self, problem: Problem, variational: Prepared, sweeper: Sweeper, sweeps: Sweeps, start: Iterate
    ) -> Generator[Iterate, None, tuple[Sweep, Iterate]]:
        """The sweeps as iterates, on the clock."""
        left = sweeper.left

        def iterate(sweep: Sweep) -> Iterate:
            return self.measured(problem, variational, sweeper, sweep, start.steps + left - sweeper.left)

        while True:
            try:
                with problem.clock.phase("training"):
                    sweep = next(sweeps)
            except StopIteration as stop:
                return stop.value, iterate(stop.value)
            yield iterate(sweep)

    def measured(
        self, problem: Problem, variational: Prepared, sweeper: Sweeper, sweep: Sweep, steps: int
    ) -> Iterate:
        dofs = problem.system.dofs
        loss = float(np.mean(ratio(dofs.rms(sweep.correction), dofs.spreads(sweep.values)) ** 2))
        own = Iterate(sweep.values[None], variational.covers.function(sweep.function), steps=steps, loss=loss)
        return self._preconditioned(problem, own.measured(dofs, sweep.correction), sweeper.inverse)

    def invert(self, problem: Problem, values: np.ndarray) -> ForwardSubstitution:
        with problem.clock.phase("assembly"):
            equations = problem.equations
            is_start = equations.is_steady and np.array_equal(values, problem.system.guess()[0])
            tangent = equations.linear_part if is_start else equations.linearise(values[None])
        try:
            P = problem.factors.preconditioner(self.preconditioner, tangent.jacobians[0])
        except SingularError as cause:
            if equations.is_linear:
                raise
            if is_start or not equations.is_steady:
                start = "where Newton's method starts, which Field(initial=...) can change"
                raise SingularError(
                    f"The Jacobian is singular {start}. If it is so everywhere: {cause}"
                ) from cause
            raise DivergenceError(f"Newton's method met a singular Jacobian. {NEWTON_REMEDY}") from cause
        inverse = ForwardSubstitution(tangent, self.solver(problem))
        return inverse if P.error is not None and P.error <= WEAK else inverse.iterated(1e-6)

    def _preconditioned(self, problem: Problem, iterate: Iterate, inverse: ForwardSubstitution) -> Iterate:
        P = problem.factors.preconditioner(self.preconditioner, inverse.equations.jacobians[0])
        return iterate.preconditioned(P, inverse, is_accurate=True)

    def judged(
        self,
        variational: Prepared,
        iterate: Iterate,
        found: estimate.Estimate | None,
        is_spent: bool = False,
        slack: float = 1.0,
    ) -> Iterate:
        """With the estimate in its report, why it stopped, and a warning if it misses the user's `tol`."""
        tol, dofs = TOL if self.tol is None else slack * self.tol, variational.system.dofs
        is_met = found is not None and self.margin * found.errors.max() <= tol
        iterate = iterate.with_errors(dofs, found.errors if found else None).reporting(
            time_error=found and found.of_time,
            advice=advice.on(variational.covers.covers[0].space.mesh, found, is_met),
        )
        is_wanted = self.tol is not None or (found is not None and found.errors.max() > advice.ALARMING)
        warnings = (advice.warning(iterate.report, self.tol),) if is_wanted and not is_met else ()
        return replace(
            iterate, stopped="tolerance" if is_met else "steps" if is_spent else "stalled", warnings=warnings
        )


def is_supported(system: System) -> bool:
    return isinstance(system.discretisation, fem.Discretisation)


def or_none(
    function: Callable[..., estimate.Estimate | None], *arguments: object
) -> estimate.Estimate | None:
    """An estimate that fails must not cost the user a finished run."""
    try:
        with np.errstate(all="ignore"):
            found = function(*arguments)
    except (JaxprecError, RuntimeError, np.linalg.LinAlgError):
        return None
    return found if found and np.isfinite(found.errors).all() else None


def _variational(problem: Problem, time: float) -> Variational:
    cache = problem.context.cache
    if "variational" not in cache:
        cache["variational"] = Variational(problem.system, [time], problem.context.devices)
    return cache["variational"]


def starting_levels(problem: Problem, variational: Prepared, time: float, depth: int) -> list[Weights]:
    """The patches of the levels that a march starts from."""
    cache = problem.context.cache
    if "history" not in cache:
        rows = first_history(problem.system.start(time), depth)
        cache["history"] = [_fitted(variational, row) for row in rows]
    return cache["history"]


def rounding(problem: Problem, answer: Iterate) -> np.ndarray:
    return round_off(problem.system.dofs, answer.values, np.finfo(float).eps * answer.values)


def _fitted(variational: Prepared, values: np.ndarray, style: Style = Style.STANDARD) -> Weights:
    floors = round_off(variational.system.dofs, values, np.finfo(float).eps * values)
    return variational.covers.fit(variational.covers.adapted(values, SHARE, 100 * floors, style), values)


def _heads(level: FieldFunction) -> Heads:
    assert isinstance(level, LocalFunction)
    return level.heads[0]


def _extrapolated(levels: list[np.ndarray]) -> np.ndarray:
    """Newton's backward formula for even steps, for as long as its terms shrink."""
    total, differences, last = levels[-1], np.diff(levels, axis=0), np.inf
    while len(differences) and (size := float(np.linalg.norm(differences[-1]))) < last:
        total, differences, last = total + differences[-1], np.diff(differences, axis=0), size
    return total
