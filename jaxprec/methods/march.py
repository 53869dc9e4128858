"""Algorithms 2 and 3: through time, a window of steps after another."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from numbers import Real

import jax
import numpy as np

from jaxprec import memory
from jaxprec.core import Iterate, Method, Methods, Problem, State, Steps, as_method, interim
from jaxprec.direct import Direct, has_direct
from jaxprec.equations import SCHEMES, Assembler, Equations, ForwardSubstitution, Scheme, first_history
from jaxprec.equations.runge_kutta import GaussLegendre, RadauIIA, RungeKutta
from jaxprec.equations.schemes import INCREMENTAL
from jaxprec.errors import DivergenceError, InputError
from jaxprec.functions import FieldFunction, Interpolated, Stack
from jaxprec.marching import networks
from jaxprec.marching.runge_kutta import RungeKuttaMarch
from jaxprec.mesh.extrude import as_times
from jaxprec.methods.auto import Auto
from jaxprec.system import System
from jaxprec.system.evolution import Evolution
from jaxprec.typing import Header, PyTree

AIM = 7e-4  # the distance that a network is trained to, if the user names none
EARLIER = 4  # the levels that a method is shown, to extrapolate from
RESCUED = 1e-4  # the tolerance of Direct()'s steps, where fixed ones would miss some of the data
WINDOWED = "first", "window", "causality", "coupled", "remesh"
RUNGE_KUTTA: dict[PyTree, type[RungeKutta]] = {"radau": RadauIIA, "gauss": GaussLegendre}

NO_STAGES = "Invert needs steps that are known in advance. Give March no tol=, and a multistep scheme."
ONLY_EULER = (
    "A form that reads `old` takes one implicit Euler step to each time. Give March no tol= and no scheme=."
)
OFF = (
    "The network is {:.1e} off the discrete march, which is more than was asked for. Use a larger one, "
    "dtype=float64, or jp.LocalMLPs()."
)
DRIFTED = (
    "The march has drifted from the discrete solution, by an estimated {:.0%}. Train each window further, or "
    "use long windows with coupled=True, as waves need."
)


@dataclass(frozen=True, eq=False)
class March(Method):
    """Solve a time-dependent system from `times[0]`, where its initial values hold, to `times[-1]`.

    With `tol`, or with the default `inner` and no `scheme`, it takes Runge-Kutta steps of its own choosing.
    So does `Direct()` with no `scheme`, if the data jump or have a pulse between two of the `times`. It is
    then as accurate between `times` as at them.

    An MLP goes through windows of steps. Each has one network per step, which share all but the last layer,
    and starts from the window before. With `window=1` this is Algorithm 2, and otherwise Algorithm 3.

    Attributes:
        times: increasing, evenly spaced or not. The steps end there, unless it chooses them.
        inner: the method for each window, or a list. By default `Auto()`, which raises the degree.
            With `net=`, or any setting below but `scheme` and `tol`, a network is trained, by
            `Auto(7e-4, steps=2000)`.
        first: the method for the first window, which starts cold. By default `inner`.
        scheme: "euler", "crank-nicolson" or "bdf2", the default; for equations with `u.dtt`, "three-level"
            or "newmark", the default; or a `Scheme` of your own. Of high order, and the defaults with `tol`,
            are "radau" and for `u.dtt` "gauss", or `RadauIIA(stages)` and `GaussLegendre(stages)`.
        window: the number of steps that are trained together. By default 1, unless `inner` is an `Auto` and
            the network is not `LocalMLPs`.
        causality: ε in the steps' weights, w_k ∝ exp(−ε Σ_{j<k} L_j). By default 1.
        coupled: whether to precondition each window as a whole, so that the loss is its accumulated error and
            not each step's own. By default only if `inner` is an `Auto` or takes minibatches.
        remesh: called with the time at which each window after the first starts. It may return a System with
            the same fields on another mesh, to which the networks carry the state.
        tol: the relative L2 error that the time steps may leave in each field.

    Example:
        >>> sol = jp.solve(heat, jp.March(np.linspace(0, 1, 11), tol=1e-6))
    """

    handles = "time"
    times: np.ndarray
    inner: Methods | None = None
    _: KW_ONLY
    first: Methods | None = None
    scheme: str | Scheme | RungeKutta | None = None
    window: int | None = None
    causality: float | None = None
    coupled: bool | None = None
    remesh: Callable[[float], System | None] | None = None
    tol: float | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "times", as_times(self.times))
        for methods in (self.inner, self.first):
            if methods is not None:
                as_method(methods, "March")
        names = *SCHEMES, *RUNGE_KUTTA
        if not isinstance(self.scheme, Scheme | RungeKutta) and self.scheme not in (None, *names):
            raise InputError(f"There is no time scheme {self.scheme!r}; choose from {', '.join(names)}.")
        if self.tol is not None and not (isinstance(self.tol, Real) and 1e-12 <= self.tol < 1):
            raise InputError(f"tol must be a relative error, from 1e-12 to below 1, not {self.tol!r}.")
        if self.has_stages and (self.scheme in SCHEMES or isinstance(self.scheme, Scheme)):
            raise InputError(
                f"The scheme {self.scheme!r} takes fixed steps. With tol=, choose " + " or ".join(RUNGE_KUTTA)
            )
        given = self._window_settings
        if self.has_stages and given:
            raise InputError(f"{given[0]}= is for windows of fixed steps, and Runge-Kutta steps have none.")
        if not (self.window is None or (isinstance(self.window, int | np.integer) and self.window > 0)):
            raise InputError(f"window must be a positive whole number of steps, not {self.window!r}.")
        if not 0 <= (self.causality or 0) < np.inf:
            raise InputError(f"causality must be 0 or more, not {self.causality!r}.")

    @property
    def has_stages(self) -> bool:
        """Whether the march takes Runge-Kutta steps."""
        return self.tol is not None or isinstance(self.scheme, RungeKutta) or self.scheme in RUNGE_KUTTA

    @property
    def _window_settings(self) -> list[str]:
        """The names of the settings for windows that the user gave."""
        return [name for name in WINDOWED if getattr(self, name) is not None]

    def run(self, problem: Problem, iterate: Iterate, state: State) -> Steps:
        if not self.has_stages:
            if isinstance(self.inner, Direct) and self._misses_data(problem):
                return replace(self, tol=RESCUED).run(problem, iterate, state)
            return self._by_windows(problem, iterate, state)
        problem = replace(problem, start_time=float(self.times[0]))
        march = RungeKuttaMarch(problem, self._runge_kutta(problem.system), self.times, self.tol)
        inner = as_method(self.inner or Auto(self.tol).trainer(AIM, 500))
        if isinstance(inner, Direct):
            return self._classical(march, inner, state)
        if has_direct(inner):
            raise InputError("Runge-Kutta steps have Newton's method built in. Give March Direct() alone.")
        if self.is_one_window(problem):
            return self._as_one_window(march, state)
        return self._trained(march, inner, state)

    def is_one_window(self, problem: Problem) -> bool:
        """Whether one network of space and time is trained, as `Auto` does by default with `LocalMLPs`."""
        if problem.net is None or not isinstance(self.inner, Auto | None):
            return False
        from jaxprec.neural.nets import LocalMLPs  # Flax is imported only by those who need it

        system = problem.system
        is_multistep = self.scheme is not None and not self.has_stages
        has_fixed_steps = self._window_settings or is_multistep or _is_incremental(system)
        is_plain = not (system.inferred or system.ranges or problem.ansatz)
        return isinstance(problem.net, LocalMLPs) and is_plain and not has_fixed_steps

    def _as_one_window(self, march: RungeKuttaMarch, state: State) -> Steps:
        from jaxprec.neural.whole_march import WholeMarch

        auto = self.inner or Auto(self.tol)
        assert isinstance(auto, Auto)
        trainer = auto.trainer(AIM)
        method = trainer.second_order(march.problem)
        assert method is not None
        solver = ForwardSubstitution.refining(trainer.solver(march.problem), 1e-3)
        answer = yield from WholeMarch(replace(march, aim=self.tol or method.tol), method, solver).run(state)
        return trainer.with_verdict(answer)

    def _misses_data(self, problem: Problem) -> bool:
        """Whether steps that the user has not insisted on would pass over a jump or a pulse."""
        has_fixed_steps = self.scheme or self._window_settings or _is_incremental(problem.system)
        if has_fixed_steps or problem.context.defaults < 5:
            return False
        march = RungeKuttaMarch(problem, self._runge_kutta(problem.system), self.times, None)
        return march.scan is not None and not march.scan.is_resolved_by(march.equations, self.times)

    @staticmethod
    def _classical(march: RungeKuttaMarch, direct: Direct, state: State) -> Steps:
        answer = yield from march.run(direct.solver(march.problem), state)
        answer = replace(answer, stopped="direct", steps=0, residual=None)
        return answer.reporting(**march.problem.factors.report)

    def _trained(self, march: RungeKuttaMarch, inner: Method, state: State) -> Steps:
        answer = yield from networks.trained(march, inner, state)
        tol = getattr(inner, "tol", None) or self.tol
        if answer.report["error"] > (tol or 0.1):
            missed = OFF.format(answer.report["error"])
            return replace(answer, warnings=(missed,), failure=missed if tol and self.inner is None else None)
        return answer

    def _by_windows(self, problem: Problem, iterate: Iterate, state: State) -> Steps:
        """March by windows of fixed steps.

        The `state` describes the end of the steps that are `done`. Its children belong to the next window.
        """
        system = problem.system
        times = self.times
        inner = as_method(self.inner or Auto().trainer(AIM, 2000))
        if has_direct(inner):
            memory.require(
                16 * len(times) * system.size, "A direct solution at every time", "Take fewer steps."
            )
        steps = list(self.multistep(system).steps(times))
        history = self._history(system)
        most, coupled = inner.preferred_window(problem)
        length = self.window or _even_length(len(steps), most)
        causality = 1.0 if self.causality is None else self.causality
        problem = replace(
            problem,
            start_time=float(times[0]),
            time_steps=len(steps),
            causality=causality,
            coupled=coupled if self.coupled is None else self.coupled,
        )
        assembler = Assembler(system, history[-1])
        if not state:
            state.update(done=0, history=history, iterate=iterate, segments=(), carried={}, first=None)
        for start in range(0, len(steps), length):
            history = state["history"]
            carried = state["carried"]
            if start > state["done"] or (start == state["done"] and state["iterate"].stopped == "diverged"):
                break
            other = self.remesh(float(times[start])) if start and self.remesh else None
            if other is not None and other is not system:
                if start == state["done"]:
                    history = _carry(state["segments"], system, other, len(history))
                    carried = {name: part for name, part in carried.items() if name != "history"}
                system = other
                assembler = Assembler(system, system.start(times[0])[-1])
            if start == state["done"]:
                with problem.clock.phase("assembly"):
                    slab = assembler.slab(history, steps[start : start + length])
                window = problem.on(slab, earlier=_latest(state["segments"][1:], max(len(history), EARLIER)))
                yield from interim(self._advance(window, inner, carried, system is problem.system, state))
                yield self._answer(system, state)
        answer = self._answer(system, state)
        error = answer.report.get("error") or 0
        if error > 0.1 and answer.stopped != "diverged":
            return replace(answer, warnings=(*answer.warnings, DRIFTED.format(error)))
        return answer

    def _advance(
        self, window: Problem, inner: Method, carried: Header, is_first_mesh: bool, state: State
    ) -> Steps:
        """Solve one window, and move the state on to the next."""
        slab = window.equations
        done = state["done"]
        last = state["iterate"]
        method = as_method(self.first) if self.first and not done else inner
        values = np.tile(slab.history[-1], (len(slab.steps), 1))
        guess = last.unmeasured(values=values, field=last.field and last.field.level(-1))
        try:
            iterate = yield from method.run(window, guess, state.child("inner"))
        except DivergenceError as error:
            raise DivergenceError(f"In the steps from t = {self.times[done]:g}: {error}") from None
        iterate, carried = method.assess(window, iterate, carried)
        if iterate.stopped != "diverged" and last.stopped == "unconverged":
            iterate = replace(iterate, stopped="unconverged")
        elif iterate.stopped in ("tolerance", "stalled"):  # which speak of this window, not of the march
            iterate = replace(iterate, stopped="steps")
        iterate = replace(iterate, field=jax.device_get(iterate.field))
        segments: PyTree = (*(state["segments"] or [None]), iterate.field)
        opening = None if done else iterate
        if done == 1 and is_first_mesh and window.system.evolution.without_initial():  # now they have a slope
            opening = replace(state["first"], values=np.r_[last.values, iterate.values], steps=iterate.steps)
        if opening is not None:
            initial = yield from self._initial_level(window, inner, opening, state.child("initial"))
            segments = initial.field, *segments[1:]
            iterate = replace(iterate, steps=initial.steps)
        if isinstance(segments[-2], Interpolated) != isinstance(segments[-1], Interpolated):
            raise InputError("A march is solved by Direct() or by other methods, not by both.")
        state.advance(
            done=done + len(slab.steps),
            history=np.concatenate([slab.history, iterate.values])[-len(slab.history) :],
            iterate=iterate,
            segments=segments,
            carried=carried,
            first=None if done else iterate,
        )
        return iterate

    def _answer(self, system: System, state: State) -> Iterate:
        times = self.times[: state["done"] + 1]
        return state["iterate"].unmeasured(field=Stack(state["segments"]), times=times, system=system)

    def whole(self, system: System) -> Equations:
        """All the steps as one slab."""
        history = self._history(system)
        return Assembler(system, history[-1]).slab(history, list(self.multistep(system).steps(self.times)))

    def completed(self, problem: Problem, inner: Method, iterate: Iterate, state: State) -> Steps:
        """The march that an iterate on the `whole` slab stands for."""
        initial = yield from interim(self._initial_level(problem, inner, iterate, state))
        assert initial.field and iterate.field
        function = Stack((initial.field, jax.device_get(iterate.field)))
        return replace(iterate, field=function, times=self.times, steps=initial.steps)

    def _initial_level(self, problem: Problem, inner: Method, first: Iterate, state: State) -> Steps:
        """The initial values as a level like the others, so that the solution can be stored without them.

        A field that has none is extrapolated from the first two steps.
        """
        system = problem.system
        later = first.values
        times = self.times
        slope = (later[1] - later[0]) / (times[2] - times[1]) if len(later) > 1 else 0
        bare = np.isin(system.dofs.field_of_unknown, system.evolution.without_initial())
        values = np.where(bare, later[0] - slope * (times[1] - times[0]), self._history(system)[-1])
        initial = yield from inner.initial_level(problem, values[None], first, state)
        return replace(initial, field=jax.device_get(initial.field))

    def _history(self, system: System) -> np.ndarray:
        depth = self.multistep(system).depth
        return first_history(system.start(self.times[0]), depth)

    def _runge_kutta(self, system: System) -> RungeKutta:
        if _is_incremental(system):
            raise InputError(ONLY_EULER)
        orders = evolution_of(system).orders
        scheme = self.scheme
        if not isinstance(scheme, RungeKutta):
            name = str(scheme or ("gauss" if min(orders) == 2 else "radau"))
            scheme = RUNGE_KUTTA[name](5 if (self.tol or 1) > 3e-7 else 7)
        if not scheme.damps and min(orders) == 0:
            raise InputError(
                f"Field {system.evolution.fields[orders.index(0)].name!r} has no time derivative, "
                'so this scheme would let its errors pile up. Choose scheme="radau".'
            )
        return scheme

    def multistep(self, system: System) -> Scheme:
        """The march's scheme of fixed steps, or an error if that does not suit the system."""
        if _is_incremental(system):
            if self.has_stages or self.scheme not in (None, "euler", INCREMENTAL):
                raise InputError(ONLY_EULER)
            return INCREMENTAL
        if self.has_stages:
            raise InputError(NO_STAGES)
        assert not isinstance(self.scheme, RungeKutta)
        evolution = evolution_of(system)
        order = max(*evolution.orders, 1)
        name = self.scheme or ("bdf2" if order == 1 else "newmark")
        scheme = SCHEMES[name] if isinstance(name, str) else name
        fitting = [key for key, other in SCHEMES.items() if other.derivatives == order]
        if scheme.derivatives != order:
            raise InputError(
                f"The equations are of order {order} in time, which takes {fitting}, not {name!r}."
            )
        bare = evolution.without_initial()
        if scheme.averages and bare:
            raise InputError(
                f"The scheme {name!r} averages over time levels, so field {evolution.fields[bare[0]].name!r} "
                f"needs initial= too. Or choose {[key for key in fitting if not SCHEMES[key].averages]}."
            )
        return scheme


def evolution_of(system: System) -> Evolution:
    """How the system depends on time, or an error if it does not."""
    if not system.is_time_dependent:
        raise InputError("March needs a system that uses u.dt, u.dtt or at.t, on a mesh in space alone.")
    return system.evolution


def _is_incremental(system: System) -> bool:
    return system.discretisation is not None and system.discretisation.is_incremental


def _even_length(count: int, most: int) -> int:
    """The length of the fewest windows of up to `most` steps that share `count` steps about evenly."""
    windows = math.ceil(count / most)
    return math.ceil(count / windows)


def _latest(segments: Sequence[FieldFunction], depth: int) -> tuple[FieldFunction | None, ...]:
    """The last `depth` levels, with None for any that are missing."""
    levels = [part.level(k) for part in segments[-depth:] for k in range(part.levels)[-depth:]]
    return (*[None] * depth, *levels)[-depth:]


def _carry(segments: Sequence[FieldFunction], old: System, new: object, depth: int) -> np.ndarray:
    """The last levels' values at the unknowns of another system."""
    if not isinstance(new, System) or not new.is_time_dependent or new.dofs.fields != old.dofs.fields:
        raise InputError(
            f"remesh must return None or a time-dependent System with the same fields, not {new!r}."
        )
    if isinstance(segments[-1], Interpolated):
        raise InputError("remesh needs a network to carry the state to the new mesh, and Direct() has none.")
    rows = [level.at_dofs(*new.dofs.nodes, new.components)[0] for level in _latest(segments, depth) if level]
    return np.stack([*[0 * rows[0]] * depth, *rows][-depth:])
