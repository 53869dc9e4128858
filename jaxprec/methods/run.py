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
from jaxprec.methods.clock import Clock
from jaxprec.nets import Model
from jaxprec.system import System

Stop = Literal["running", "tolerance", "stalled", "steps", "diverged", "direct"]

T = TypeVar("T")


@dataclass(frozen=True)
class State:
    """The answer so far. `model` is None before any training, and after a direct solve."""

    values: np.ndarray
    model: Model | None = None
    stopped: Stop = "running"
    steps: int = 0
    loss: float = np.inf
    error: float | None = None  # ‖P⁻¹F(u)‖ / ‖u‖
    preconditioner: Preconditioner | None = None
    is_tight: bool = False  # whether P is close enough to A for `error` to be the error


@dataclass
class Run:
    """The settings and the bookkeeping of one call of `solve`."""

    net: nnx.Module | None
    seed: int
    dtype: DTypeLike
    clock: Clock
    observe: Callable[[State], None]
    _made: dict[Any, tuple[Any, Any]] = field(default_factory=dict)

    def once(self, key: object, system: System, make: Callable[[Any], T]) -> T:
        """`make(system.matrix)`, reused under `key` for as long as the matrix stays the same object."""
        if key not in self._made or self._made[key][0] is not system.matrix:
            with self.clock.phase("factoring"):
                self._made[key] = system.matrix, make(system.matrix)
        return self._made[key][1]


class Method(Protocol):
    def advance(self, system: System, state: State, run: Run) -> State: ...


Methods = Method | Sequence[Method]


def advance(methods: Methods, system: System, state: State, run: Run) -> State:
    """Run one method, or several in turn until one diverges."""
    phases = methods if isinstance(methods, list | tuple) else [methods]
    if not phases or any(isinstance(m, type) or not hasattr(m, "advance") for m in phases):
        raise InputError(
            f"Expected a method such as jp.Train(1000) or jp.Direct(), or a list, not {methods!r}."
        )
    for method in phases:
        state = method.advance(system, state, run)
        if state.stopped == "diverged":
            break
    return state
