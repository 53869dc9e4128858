"""One pass through time by Runge-Kutta steps, each of which is tried until its error is small enough.

A step's `start` is (2, N): the rates and the values there. The pass keeps all its progress in a `State`:

    breaks      the times at which the steps so far start, and that at which the last ends
    segments    the levels: first the initial values as given and as made consistent, then each step's
    rates       the rates at the last break
    trend       the start, the length and the levels of the step that was solved last, even if rejected
    ladder      the fields of the `Ladder`, which chooses the next length
    forced      how many steps in a row have been taken although they missed the tolerance
    noise       each field's largest rounding error

`Stepper` and `GlobalError` keep entries of their own in the same state.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import ArrayLike

from jaxprec import memory
from jaxprec.core import Iterate, State, Steps
from jaxprec.equations import Solver
from jaxprec.equations.stages import Stages
from jaxprec.errors import DivergenceError
from jaxprec.functions import Interpolated, Pieces, Stack
from jaxprec.functions.pieces import lagrange
from jaxprec.marching import initial
from jaxprec.marching.step_control import DEEPEST, Ladder
from jaxprec.marching.step_errors import GlobalError, local_errors
from jaxprec.marching.stepper import Attempt, Stepper, extrapolated
from jaxprec.marching.time_problem import TimeProblem

SHORTEST = 2.0**-44  # step, relative to the time. It is taken whatever its error, as it straddles a jump
MOST_FORCED = 12  # of the shortest steps in a row, after which the solution has no continuation
LEAST_GROWTH = 1e-8  # of what the data could do: the size that a field which starts at zero is taken to reach


class _Step(NamedTuple):
    """A step that has been solved, and that is to be taken.

    Attributes:
        attempt: with the step's stages and its Jacobian's inverse.
        levels: (s, N) the solution.
        end: the time at which the step ends.
        errors: each field's relative error in the step.
        worst: (N,) the error at the time where it is largest.
        excess: the factor by which the errors are too large. Above 1, the step is forced.
        is_shortest: whether no shorter step could be tried.
    """

    attempt: Attempt
    levels: np.ndarray
    end: float
    errors: np.ndarray
    worst: np.ndarray
    excess: float
    is_shortest: bool


@dataclass
class Run:
    """A march in progress.

    Attributes:
        march: what is to be solved.
        solver: for the stages' linear systems.
        state: how far the march has come.
        ends: the times at which the steps end, if there is no `tol`.
        tol: the relative error in each field for which the steps are chosen, or None.
        network: from times (n,) to the values (n, N) at which the iteration for a step's levels starts.
    """

    march: TimeProblem
    solver: Solver
    state: State
    ends: np.ndarray
    tol: float | None
    network: Callable[[np.ndarray], np.ndarray] | None = None

    def __post_init__(self) -> None:
        self.scheme = self.march.scheme
        self.times = self.march.times
        self.system = self.march.system
        self.scan = self.march.scan
        self.stepper = Stepper(self.march, self.solver, self.state)
        self.global_error = GlobalError(self.march, self.state)

    @property
    def is_done(self) -> bool:
        return bool(self.state) and self._now >= self.times[-1]

    def completed(self) -> Steps:
        """Take the remaining steps, and yield the answer after each."""
        while not self.is_done:
            with self.march.problem.clock.phase("solving"):
                if not self.state:
                    self.begin()
                self.step()
            yield self.answer()
        return self.answer()

    def begin(self) -> None:
        """Fill the empty state from the initial values."""
        time = float(self.times[0])
        start = self.system.start(time)
        rates, values = start
        self.stepper.begin(values)
        self.global_error.begin()
        consistent = initial.consistent_values(self.stepper, start, time, self.tol)
        self.state.update(
            breaks=(time,),
            segments=(self._function([values, consistent]),),
            rates=(self._function(rates[None]),),
            trend=None,
            ladder=asdict(Ladder()),
            forced=0,
        )
        peak = self.state["peak"]
        if self.tol and self.scan and not peak.all():
            reach = initial.largest_response(self.stepper, start)
            self.state["peak"] = np.where(peak, peak, LEAST_GROWTH * reach)

    def step(self) -> None:
        """Take one step."""
        state = self.state
        time = self._now
        start = np.stack([state["rates"][-1].values[-1], state["segments"][-1].values[-1]])
        has_jumped = self._solution_may_jump
        if has_jumped:
            time += self._shortest
            start[1] = initial.consistent_values(self.stepper, start, time, self.tol)

        step, ladder = self._acceptable_step(Ladder(**state["ladder"]), time, start)
        stages = step.attempt.stages
        state["forced"] = state["forced"] + 1 if step.excess > 1 else 0
        if state["forced"] > MOST_FORCED:
            raise self._divergence(stages)

        new_start = state["trend"][2][0]
        if has_jumped:  # an instant's step, which leads to the new start
            self._append([new_start] * self.scheme.stages, stages.start)
        if len(state["segments"]) == 1 and not self.march.has_rate.all():
            self._complete_initial_values(new_start)
        self._accept(step, start)
        self._count_errors(step, start)

        is_whole = stages.length > 0.99 * ladder.length(self.march.span)
        if self.tol and is_whole:
            position = (step.end - self.times[0]) / self.march.span
            ladder = ladder.after_step(self.scheme, step.excess, position)
        state["ladder"] = asdict(ladder)

    def continue_from(self, levels: np.ndarray) -> None:
        """Put other values (s, N) in the place of the last step's."""
        *earlier, last = self.state["segments"]
        self.state["segments"] = (*earlier, self._function(levels))
        start, end = self.state["breaks"][-2:]
        change = Stages(self.scheme, start, end - start).last_rate[2:] @ (levels - last.values)
        self.state["rates"] = (self._function(self.state["rates"][-1].values + change),)

    def answer(self) -> Iterate:
        """The march so far."""
        state = self.state
        iterate = Iterate(
            state["segments"][-1].values[-1:],
            Stack(state["segments"]),
            steps=state["iterations"],
            residual=0.0,
            times=np.r_[self.times[self.times < self._now], self._now],
            pieces=self._pieces,
        )
        return iterate.reporting(time_steps=len(state["breaks"]) - 1, time_error=self.global_error.estimate)

    def distance(self, coarser: Iterate) -> float:
        """The largest relative distance from a march of longer steps, amid each of those and at the end."""
        assert coarser.pieces is not None and isinstance(coarser.field, Stack)
        dofs = self.system.dofs
        breaks = coarser.pieces.breaks
        is_instant = np.diff(breaks) <= 1e-9 * abs(breaks[1:])
        times = np.r_[(breaks[1:] + breaks[:-1])[~is_instant] / 2, breaks[-1]]
        fine = _values_at(times, self._pieces, self.state["segments"])
        coarse = _values_at(times, coarser.pieces, cast(Any, coarser.field.segments))
        sizes = self.stepper.sizes(noise=0 * self.state["peak"])
        return max(float(sizes.relative(dofs.rms(a - b), a).max()) for a, b in zip(fine, coarse, strict=True))

    @property
    def _now(self) -> float:
        return self.state["breaks"][-1]

    @property
    def _pieces(self) -> Pieces:
        return Pieces(np.array(self.state["breaks"]), self.scheme.knots)

    @property
    def _shortest(self) -> float:
        return SHORTEST * max(abs(self._now), abs(self.times[0]))

    @property
    def _solution_may_jump(self) -> bool:
        """Whether the data jump now, and a pressure or a boundary value could jump with them."""
        assert self.system.discretisation is not None
        can_jump = not self.march.has_rate.all() or self.system.discretisation.constraints.depend_on_time()
        return bool(can_jump and self.march.data_jump_at(self._now))

    def _acceptable_step(self, ladder: Ladder, time: float, start: np.ndarray) -> tuple[_Step, Ladder]:
        """Try ever shorter steps from `time`, until one meets the tolerance or none can be shorter."""
        while True:
            stages, end = self._next_stages(ladder, time)
            is_shortest = stages.length <= self._shortest or ladder.rung == DEEPEST
            is_forced = self.tol is None or is_shortest
            attempt, levels = self._solve(stages, ladder, start)
            if levels is None:
                if is_forced:
                    raise self._divergence(stages)
                excess = 2.0
            else:
                with_start = self._with_start(start[1], levels)
                self.state["trend"] = stages.start, stages.length, with_start
                errors, worst = self._errors(attempt, np.r_[start[:1], with_start])
                excess = ladder.excess(self.scheme, float(errors.max()), self.tol) if self.tol else 0.0
                if not is_shortest:  # a step too long still tells how large a field is about to be
                    sizes = attempt.sizes.scales(levels)
                    self.state["peak"] = np.maximum(self.state["peak"], sizes * (errors < 1))
                if excess <= 1 or is_forced:
                    return _Step(attempt, levels, end, errors, worst, excess, is_shortest), ladder
            ladder = ladder.after_rejection(self.scheme, excess, stages.length / self.march.span)

    def _next_stages(self, ladder: Ladder, time: float) -> tuple[Stages, float]:
        """The step to try from `time`, and its end."""
        if self.tol:
            length = ladder.length(self.march.span)
            end = self.times[-1] if time + 1.01 * length > self.times[-1] else time + length
        else:
            following = self.ends[:-1].searchsorted(time + self._shortest / 2, side="right")
            end = self.ends[following]
        end = float(self.scan.first_jump(time, end) if self.scan else end)
        return Stages(self.scheme, time, end - time), end

    def _solve(self, stages: Stages, ladder: Ladder, start: np.ndarray) -> tuple[Attempt, np.ndarray | None]:
        """The last attempt at a step, and its levels (s, N), or None if no guess converges."""
        tol = self.tol or self.march.aim
        steps = ladder.steps if self.tol else len(self.ends)
        iteration_tol = tol * min(3e-3, 0.3 / steps) if tol else 1e-11
        for guess in self._guesses(stages, start[1]):
            attempt, root = self.stepper.solve(stages, start, guess, iteration_tol)
            if root:
                return attempt, root.values
        return attempt, None

    def _guesses(self, stages: Stages, values: np.ndarray) -> Iterator[np.ndarray]:
        """Guesses of a step's levels from its first `values`: the network's, and then an extrapolation."""
        if self.network:
            predicted = self.network(np.r_[stages.start, stages.ends])
            yield predicted[1:] + (values - predicted[0])  # with the network's last error carried on
        yield extrapolated(stages, values, self.state["trend"])

    def _with_start(self, values: np.ndarray, levels: np.ndarray) -> np.ndarray:
        """A step's first `values` and its `levels`. A field with no time derivative is extrapolated back."""
        from_levels = lagrange(self.scheme.knots[1:], np.zeros(1))[0] @ levels
        has_rate = self.march.has_rate[self.system.dofs.field_of_unknown]
        return np.r_[np.where(has_rate, values, from_levels), levels]

    def _errors(self, attempt: Attempt, levels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if self.network:  # whose steps an earlier pass has chosen and checked
            dofs = self.system.dofs
            return np.zeros(len(dofs.fields)), np.zeros(len(dofs))
        return local_errors(self.march, attempt, levels)

    def _complete_initial_values(self, first_start: np.ndarray) -> None:
        """Give a field with no initial value, such as a pressure, that at which the first step starts."""
        given = self.state["segments"][0].values[0]
        is_missing = np.isin(self.system.dofs.field_of_unknown, self.system.evolution.without_initial())
        self.state["segments"] = (self._function([np.where(is_missing, first_start, given), first_start]),)

    def _accept(self, step: _Step, start: np.ndarray) -> None:
        state = self.state
        stages = step.attempt.stages
        self._append(step.levels, step.end)
        if self.march.equations.orders > 2:
            state["rates"] = (self._function([stages.last_rate @ np.r_[start, step.levels]]),)
        state["noise"] = np.maximum(state.get("noise", 0), step.attempt.sizes.noise)
        size = 16 * step.levels.size * len(state["segments"])
        remedy = "Loosen tol, or march in parts, each with start= the one before."
        memory.require(size, f"The solution up to t = {stages.start:g}", remedy)

    def _count_errors(self, step: _Step, start: np.ndarray) -> None:
        attempt = step.attempt
        is_regular = step.excess <= 1 and not step.is_shortest
        self.global_error.add(step.errors * is_regular)
        if self.march.data_jump_at(step.end):  # whose time is known only to its last digits
            change = attempt.sizes.relative(self.system.dofs.rms(step.levels[-1] - start[1]), step.levels)
            error = self.march.has_rate * change * SHORTEST / 16 * abs(step.end) / attempt.stages.length
            self.global_error.add_drift(error)
        if self.tol and not step.is_shortest:
            self.global_error.propagate(attempt, np.r_[start, step.levels], step.worst, self.tol)
            self.global_error.add_lost_ripples(attempt, step.worst, float(step.errors.max()))

    def _append(self, levels: ArrayLike, end: float) -> None:
        self.state["segments"] += (self._function(levels),)
        self.state["breaks"] += (end,)

    def _function(self, levels: ArrayLike) -> Interpolated:
        return Interpolated(np.asarray(levels), self.system.interpolant)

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


def _values_at(times: np.ndarray, pieces: Pieces, segments: tuple[Interpolated, ...]) -> np.ndarray:
    """A march's values (n, 1, N) at some times."""
    levels = np.concatenate([segment.values for segment in segments])
    return pieces.combined(levels, times)[:, None]
