"""Algorithms 2 and 3: through time, a window of steps after another."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import KW_ONLY, dataclass, replace
from itertools import islice
from typing import Any

import jax
import numpy as np
import scipy.sparse as sp

from jaxprec import memory
from jaxprec.errors import DivergenceError, InputError
from jaxprec.mesh.extrude import as_times
from jaxprec.methods.auto import Auto
from jaxprec.methods.direct import Direct
from jaxprec.methods.drift import Drift
from jaxprec.methods.run import Methods, Run, State, advance, phases
from jaxprec.nets import Model
from jaxprec.system import System
from jaxprec.system.schemes import SCHEMES, Rule, Scheme
from jaxprec.system.window import Linear, Operator, Stepper, Window

Piece = Model | np.ndarray
"""Some consecutive time levels: their networks, or after a direct solve their values (n, N)."""


@dataclass(frozen=True)
class Progress:
    """A march so far. `state` is that of its last window, with the error estimate of the whole."""

    pieces: list[Piece]
    count: int  # of the pieces, as their list goes on growing
    times: np.ndarray
    system: System
    state: State


@dataclass(frozen=True, eq=False)
class March:
    """Solve a time-dependent system from `times[0]`, where its initial values hold, to `times[-1]`.

    Each window of steps has one network per step, and they share all but the last layer. It starts from the
    weights of the window before. With `window=1` this is Algorithm 2, and otherwise Algorithm 3.

    Attributes:
        times: increasing, evenly spaced or not.
        inner: the method for each window, or a list. By default `Auto(7e-4, steps=2000)`.
        first: the method for the first window, which starts cold. By default `inner`.
        scheme: "euler", "crank-nicolson" or "bdf2", the default; for equations with `u.dtt`, "three-level"
            or "newmark", the default.
        window: the number of steps that are trained together. By default 1, unless `inner` is an `Auto`.
        causality: ε in the steps' weights, w_k ∝ exp(−ε Σ_{j<k} L_j).
        coupled: whether to precondition each window as a whole, so that the loss is its accumulated error and
            not each step's own. By default only if `inner` is an `Auto`.
        remesh: called with the time at which each window after the first starts. It may return a System with
            the same fields on another mesh, to which the networks carry the state.
    """

    times: Any
    inner: Methods | None = None
    _: KW_ONLY
    first: Methods | None = None
    scheme: str | None = None
    window: int | None = None
    causality: float = 1.0
    coupled: bool | None = None
    remesh: Callable[[float], System | None] | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "times", as_times(self.times))
        for methods in (self.inner, self.first):
            if methods is not None:
                phases(methods)
        if self.scheme not in (None, *SCHEMES):
            raise InputError(f"There is no time scheme {self.scheme!r}; choose from {', '.join(SCHEMES)}.")
        if not (self.window is None or (isinstance(self.window, int | np.integer) and self.window > 0)):
            raise InputError(f"window must be a positive whole number of steps, not {self.window!r}.")
        if not 0 <= self.causality < np.inf:
            raise InputError(f"causality must be 0 or more, not {self.causality!r}.")

    def run(self, system: System, run: Run) -> Iterator[Progress]:
        """The progress after each window."""
        times, inner = self.times, self.inner or Auto(7e-4, steps=2000)
        coupled = isinstance(inner, Auto) if self.coupled is None else self.coupled
        run = replace(run, causality=self.causality, coupled=coupled)
        stepper, rules, length = Stepper(system), self.rules(system), self._length(system)
        history = self._history(system)
        drift, state = Drift(), State(history[-1:])
        pieces: list[Piece] = []
        if isinstance(inner, Direct):
            memory.require(
                16 * len(times) * system.size, "A direct solution at every time", "Take fewer steps."
            )
        for done in range(0, len(times) - 1, length):
            if done and self.remesh and (other := self.remesh(float(times[done]))) not in (None, system):
                history, system = _carry(pieces, system, other, len(history)), other
                stepper = Stepper(system)
                run.kept.sweep, drift = None, replace(drift, errors=None)
            with run.clock.phase("assembly"):
                window = stepper.window(history, steps := list(islice(rules, length)))
            model = state.model and state.model.repeated(len(steps))
            state = replace(
                state, values=np.tile(history[-1], (len(steps), 1)), model=model, loss=np.inf, bound=None
            )
            try:
                state = advance(inner if done else self.first or inner, window, state, run)
            except DivergenceError as error:
                raise DivergenceError(f"In the steps from t = {times[done]:g}: {error}") from None
            if state.stopped in ("tolerance", "stalled"):  # which speak of this window, not of the march
                state = replace(state, stopped="steps")
            if state.model and state.sweep and state.stopped != "diverged":
                state = drift.follow(window, state)
            if not done:
                opening = system, history[-1], state
                initial = _initial_level(*opening, times, inner, run)
                pieces, state = [_piece(initial)], replace(state, steps=initial.steps)
            elif done == 1 and opening[0] is system and system.evolution.without_initial():
                two = replace(opening[2], values=np.r_[opening[2].values, state.values], steps=state.steps)
                initial = _initial_level(*opening[:2], two, times, inner, run)  # now it has a slope
                pieces[0], state = _piece(initial), replace(state, steps=initial.steps)
            pieces.append(_piece(state))
            if isinstance(pieces[-2], Model) != isinstance(pieces[-1], Model):
                raise InputError("A march is solved by networks throughout or by Direct(), not by both.")
            history = np.concatenate([history, state.values])[-len(history) :]
            yield Progress(pieces, len(pieces), times[: done + len(steps) + 1], system, state)
            if state.stopped == "diverged":
                return

    def rules(self, system: System) -> Iterator[Rule]:
        return self._scheme(system).rules(self.times)

    def whole(self, system: System) -> Window:
        """All the steps as one window."""
        return Stepper(system).window(self._history(system), list(self.rules(system)))

    def completed(self, system: System, state: State, inner: Methods, run: Run) -> Progress:
        """The march that a state on the `whole` window stands for."""
        initial = _initial_level(system, self._history(system)[-1], state, self.times, inner, run)
        return Progress(
            [_piece(initial), _piece(state)], 2, self.times, system, replace(state, steps=initial.steps)
        )

    def _history(self, system: System) -> np.ndarray:
        return system.start(self.times[0])[-self._scheme(system).depth :]

    def _length(self, system: System) -> int:
        if self.window or not isinstance(self.inner, Auto | None):
            return self.window or 1
        steps, most = len(self.times) - 1, 32 if system.is_linear else 8
        return -(-steps // -(-steps // most))

    def _scheme(self, system: System) -> Scheme:
        evolution = system.evolution
        if not system.is_time_dependent:
            raise InputError("March needs a system that uses u.dt, u.dtt or at.t, on a mesh in space alone.")
        order = max(*evolution.orders, 1)
        name = self.scheme or ("bdf2" if order == 1 else "newmark")
        fitting = [key for key, scheme in SCHEMES.items() if scheme.derivatives == order]
        if name not in fitting:
            raise InputError(
                f"The equations are of order {order} in time, which takes {fitting}, not {name!r}."
            )
        if SCHEMES[name].averages and (bare := evolution.without_initial()):
            raise InputError(
                f"The scheme {name!r} averages over time levels, so field {evolution.fields[bare[0]].name!r} "
                f"needs initial= too. Or choose {[key for key in fitting if not SCHEMES[key].averages]}."
            )
        return SCHEMES[name]


def _piece(state: State) -> Piece:
    return state.values if state.model is None else jax.device_get(state.model)


def _initial_level(
    system: System, values: np.ndarray, first: State, times: np.ndarray, inner: Methods, run: Run
) -> State:
    """The initial values as a level like the others, so that the solution can be stored without them.

    A field that has none is extrapolated from the first two steps.
    """
    unknowns, later = system.dofs, first.values
    slope = (later[1] - later[0]) / (times[2] - times[1]) if len(later) > 1 else 0
    bare = np.isin(unknowns.field_of_unknown, system.evolution.without_initial())
    values = np.where(bare, later[0] - slope * (times[1] - times[0]), values)[None]
    if first.model is None:
        return replace(first, values=values)
    window = Linear(unknowns, values[:0], [Operator(sp.eye_array(len(unknowns), format="csr"))], values)
    return advance(inner, window, replace(first, values=values, model=first.model.level(0), loss=np.inf), run)


def _carry(pieces: list[Piece], old: System, new: Any, depth: int) -> np.ndarray:
    """The last levels' values at the unknowns of another system."""
    if not isinstance(new, System) or not new.is_time_dependent or new.dofs.fields != old.dofs.fields:
        raise InputError(
            f"remesh must return None or a time-dependent System with the same fields, not {new!r}."
        )
    models = [p.level(k) for p in pieces[-depth:] if isinstance(p, Model) for k in range(p.levels)][-depth:]
    if not models:
        raise InputError("remesh needs a network to carry the state to the new mesh, and Direct() has none.")
    return np.stack([np.asarray(model(new.points))[np.arange(new.size), new.components] for model in models])
