"""What a method is given: the problem, the run's context, and a state of its own."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jax.typing import DTypeLike

from jaxprec.core.clock import Clock
from jaxprec.core.factors import Factors
from jaxprec.core.iterate import Iterate
from jaxprec.devices import Devices
from jaxprec.equations import Assembler, Equations
from jaxprec.functions import FieldFunction
from jaxprec.linalg import Preconditioning
from jaxprec.system import DofMap, System
from jaxprec.typing import Ansatz, Numbers, PyTree

if TYPE_CHECKING:
    from flax import nnx

DEFAULTS = 5  # the version of what `solve` and `Auto` choose by themselves


class State(dict[str, PyTree]):
    """How far a method has come, which is all that a checkpoint holds. It is empty at the start.

    Its values are numbers, strings, None, arrays, `Iterate`s, `FieldFunction`s, and lists, tuples and dicts
    of them. Replace a value rather than change it in place.
    """

    def child(self, name: str) -> State:
        """The state of a method that this one runs."""
        return self.setdefault(name, State())

    def advance(self, **entries: PyTree) -> None:
        """Move on to the next iteration: forget everything, children too, and keep `entries`."""
        self.clear()
        self.update(entries)

    def snapshot(self) -> State:
        """A copy of the state and of its children, which the method's further progress leaves alone."""
        entries = {key: value.snapshot() if type(value) is State else value for key, value in self.items()}
        return State(entries)


class Objective(ABC):
    """A sum of squares over some weights. It is a pytree, so one compiled step serves every window.

    A subclass needs `params`, `residuals` and `measure`, and `jax.tree_util.register_dataclass`.
    """

    @property
    @abstractmethod
    def params(self) -> PyTree:
        """The weights at the start."""

    @abstractmethod
    def residuals(self, params: PyTree) -> jax.Array:
        """The vector (m,) whose squares sum to the loss, in pure JAX."""

    @abstractmethod
    def measure(self, params: PyTree, dofs: DofMap, start: Iterate) -> Iterate:
        """`start` with the values, the field, the loss and the errors of these weights, on the host."""

    def __call__(self, params: PyTree) -> jax.Array:
        """The loss, in the weights' precision."""
        return jnp.sum(self.residuals(params) ** 2).astype(jax.tree.leaves(params)[0].dtype)

    def frozen_at(self, params: PyTree) -> Callable[[PyTree], jax.Array]:
        """`residuals` for a step from `params`, with whatever passes no gradient held at its value there."""
        return self.residuals

    @property
    def importance(self) -> np.ndarray | None:
        """Each residual's share of the loss, (m,), if `jacobian` can take a sample of them. Else None."""
        return None

    def jacobian(self, params: PyTree, sample: tuple[Numbers, Numbers] | None = None) -> jax.Array:
        """The dense Jacobian (m, weights), or a `sample`: which rows, and a factor for each."""
        theta, unravel = ravel_pytree(params)
        return jax.jacfwd(lambda t: self.frozen_at(params)(unravel(t)))(theta).astype(theta.dtype)

    def at_step(self, step: int) -> Objective:
        """The objective for the steps from this one on, if it draws new points as it goes."""
        return self

    def resumed(self, stored: FieldFunction) -> Objective:
        """The objective as it was when a checkpoint's fit began from the function `stored`."""
        return self


ObjectiveBuilder = Callable[["Problem", Iterate, Preconditioning], tuple[Objective, Iterate]]
"""From a problem, an iterate and a choice of P to the objective, and the iterate `preconditioned` with P."""


@dataclass(frozen=True)
class Context:
    """What is the same for all the methods of one call of `solve`.

    Attributes:
        clock: `with clock.phase(name):` charges time to a phase of the Report.
        seed: for networks and for sampling.
        dtype: the networks' precision.
        devices: the devices that share the work, or () for the default one.
        defaults: the version of the defaults that the run began with. Up to 2, `Auto` trains an MLP. Up to
            3, it does so by SOAP, `seed` leaves the user's MLP alone, and a network has one head. Up to
            4, a march with no scheme takes fixed steps.
        callback_every: the steps between two calls of the callback, if the user has named them.
        cache: for what a method would rather not make again in the next window. It is not stored.
        recall: fills the state of each fit in turn, while a checkpoint of an old format is migrated.
    """

    clock: Clock
    seed: int = 0
    dtype: DTypeLike = np.float32
    devices: Devices = ()
    defaults: int = DEFAULTS
    callback_every: int | None = None
    cache: dict[object, PyTree] = field(default_factory=dict)
    recall: Callable[[Problem, Objective, Iterate, str, State], None] | None = None


@dataclass(frozen=True)
class Problem:
    """What a method is to solve. A method that nests another hands it a changed copy.

    Attributes:
        system: with its `dofs`, its `args` and the `discretisation` that the assembler built.
        context: the settings of the run.
        factors: the cache of P and of other factorisations.
        builder: makes the objective that `Train` and `GaussNewton` minimise. None in a classical run.
        net: the user's network, or None.
        slab: the equations to solve, or None for the system's steady ones.
        earlier: in a march, the functions of the latest levels, which end with those of `equations.history`.
            None stands for the system's initial values, or its initial rate before them.
        start_time: the first time of a march.
        time_steps: the number of steps in a march.
        causality: ε in the weights of a window's steps.
        coupled: whether a window is preconditioned as a whole.
        ansatz: the user's function around the network, or None.
    """

    system: System
    context: Context
    factors: Factors
    builder: ObjectiveBuilder | None = None
    net: nnx.Module | None = None
    slab: Equations | None = None
    earlier: tuple[FieldFunction | None, ...] = ()
    start_time: float = 0.0
    time_steps: int = 1
    causality: float = 0.0
    coupled: bool = False
    ansatz: Ansatz | None = None

    @cached_property
    def equations(self) -> Equations:
        """The steady system, a window of a march, a Newton step or a family's members."""
        with self.clock.phase("assembly"):
            return self.slab or Assembler(self.system).steady()

    @property
    def clock(self) -> Clock:
        return self.context.clock

    def on(self, equations: Equations, **changes: PyTree) -> Problem:
        """The problem with other equations."""
        return replace(self, system=equations.system, slab=equations, **changes)

    def objective(self, iterate: Iterate, preconditioner: Preconditioning) -> tuple[Objective, Iterate]:
        """The loss to minimise from `iterate`, and the iterate with its preconditioner."""
        assert self.builder is not None
        return self.builder(self, iterate, preconditioner)
