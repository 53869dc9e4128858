"""What methods share: the state that they advance, and the run that they are part of."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol, TypeVar

import numpy as np
from flax import nnx
from jax.typing import DTypeLike

from jaxprec.errors import InputError
from jaxprec.linalg import Preconditioner
from jaxprec.mapping import Devices
from jaxprec.methods.clock import Clock
from jaxprec.methods.journal import Journal
from jaxprec.nets import Model
from jaxprec.system.window import Operator, Sweep, Window

Stop = Literal["running", "tolerance", "stalled", "steps", "diverged", "interrupted", "direct"]

T = TypeVar("T")


@dataclass(frozen=True)
class State:
    """The answer so far. `model` is None before any training, and after a direct solve."""

    values: np.ndarray  # (n, N), a row for each step of the window
    model: Model | None = None
    stopped: Stop = "running"
    steps: int = 0
    loss: float = np.inf  # until the window has been measured
    error: float | None = None  # ‖P⁻¹F(u)‖ / ‖u‖
    preconditioner: Preconditioner | None = None
    bound: float | None = None  # on the distance to the discrete solution, relative to that
    unseen: float | None = None  # of a family, the error of members that it was not trained on
    args: dict[str, Any] = field(default_factory=dict)  # what an inverse problem has recovered
    is_tight: bool = False  # whether P is close enough to the Jacobian for `error` to be the error
    sweep: Sweep | None = None  # with the factors that were used last


@dataclass
class Kept:
    """What methods carry from one window to the next."""

    best: State | None = None  # on the latest equations, for a run that is interrupted
    has_new_equations: bool = False
    drop_tol: float | None = None  # to which an ILU has had to be tightened
    fits_in_memory: bool = False  # whether a training step has been found to
    has_affine_head: bool | None = None
    basis: Any = None  # `Refit`'s features and their factors
    sweep: tuple[Any, Sweep] | None = None  # a direct solve's last factors, and the shapes that they fit


@dataclass
class Run:
    """The settings and the bookkeeping of one call of `solve`."""

    net: nnx.Module | None
    seed: int
    dtype: DTypeLike
    journal: Journal
    observe: Callable[[State], None]
    causality: float = 0.0
    coupled: bool = False
    devices: Devices = ()
    share: Callable[..., Preconditioner] | None = None  # of a family, from a maker and the joint matrix to P
    kept: Kept = field(default_factory=Kept)

    @classmethod
    def unwatched(cls) -> Run:
        """For a classical solve that is part of something else."""
        return cls(None, 0, np.float32, Journal(Clock({})), lambda state: None)

    @property
    def clock(self) -> Clock:
        return self.journal.clock

    def note(self, state: State) -> None:
        """Remember the best state on the present equations, for a run that is interrupted."""
        kept = self.kept
        if kept.has_new_equations or kept.best is None or state.loss < kept.best.loss:
            kept.best, kept.has_new_equations = state, False

    def once(self, key: object, operator: Operator, make: Callable[[Any], T]) -> T:
        """`make(operator.matrix)`, which is reused under `key` for as long as the operator lives."""
        if key not in operator.made:
            with self.clock.phase("factoring"):
                operator.made[key] = make(operator.matrix)
        return operator.made[key]


class Method(Protocol):
    def advance(self, window: Window, state: State, run: Run) -> State: ...


Methods = Method | Sequence[Method]


def phases(methods: Any) -> list[Method]:
    """One method or several, checked, as a list."""
    listed = list(methods) if isinstance(methods, list | tuple) else [methods]
    if not listed or any(isinstance(m, type) or not hasattr(m, "advance") for m in listed):
        raise InputError(
            f"Expected a method such as jp.Train(1000) or jp.Direct(), or a list, not {methods!r}. A March "
            "goes to solve alone, with the other methods inside it."
        )
    return listed


def advance(methods: Methods, window: Window, state: State, run: Run) -> State:
    """Run one method, or several in turn until one diverges."""
    for method in phases(methods):
        state = method.advance(window, state, run)
        if state.stopped == "diverged":
            break
    return state


def relative(change: np.ndarray, values: np.ndarray) -> float:
    """‖change‖ / ‖values‖, and zero if nothing changes."""
    with np.errstate(all="ignore"):
        distance = np.linalg.norm(change)
        return float(distance and distance / np.linalg.norm(values))
