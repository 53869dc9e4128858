"""One network for every value of a system's parameters."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial

import numpy as np

from jaxprec import linalg
from jaxprec.errors import DivergenceError, InputError
from jaxprec.linalg.shared import shared
from jaxprec.methods.auto import Auto
from jaxprec.methods.direct import Direct
from jaxprec.methods.krylov import iterating
from jaxprec.methods.preconditioning import solver
from jaxprec.methods.run import Methods, Run, State, phases, relative
from jaxprec.methods.sites import Sites
from jaxprec.nets import MLP, Separable
from jaxprec.system import System, members
from jaxprec.system.window import Stepper, Sweep, Window

NO_MARCH = "A family cannot be marched. State it on a space-time mesh, mesh.extrude(times)."

Solve = Callable[[Methods, Window, State, Run], State]


@dataclass(frozen=True)
class Family:
    """Train on the residuals of some members of a family at once. None of them is solved beforehand.

    The network takes the point and then the parameters. The report's error is measured on other members.

    Attributes:
        inner: the method for the members' joint system, or a list. By default `Auto(7e-4, steps=6500)`.
        members: how many to train on. By default 16 for one parameter, and three times as many for each
            further one, up to 256.
        factorisations: the most that they share. Similar members take the factors of their mean.
    """

    inner: Methods | None = None
    _: KW_ONLY
    members: int | None = None
    factorisations: int = 4

    def __post_init__(self) -> None:
        if self.inner is not None and _has_direct(self.inner):
            raise InputError("Direct() solves one member of a family. Choose it with system.at(name=value).")
        for name, count, least in (("members", self.members, 2), ("factorisations", self.factorisations, 1)):
            if not (count is None or (isinstance(count, int | np.integer) and count >= least)):
                raise InputError(f"A family needs a whole number of {name}, {least} or more, not {count!r}.")

    def count(self, system: System) -> int:
        return self.members or min(256, 16 * 3 ** (len(system.ranges) - 1))

    def run(self, system: System, run: Run, solve: Solve) -> State:
        if not system.ranges:
            raise InputError(
                'A family needs parameters. Give the system, for instance, args={"k": jp.Range(1, 2)}.'
            )
        if system.is_time_dependent:
            raise InputError(NO_MARCH)
        count = self.count(system)
        places = members.sample(len(system.ranges), count, run.seed)
        with run.clock.phase("assembly"):
            whole, guess = members.stacked(system, places)
        net = _network(system, run.seed) if run.net is None else run.net
        run = replace(run, net=net, share=partial(shared, count, self.factorisations))
        state = solve(self.inner or Auto(7e-4, steps=6500), Stepper(whole).steady(), State(guess), run)
        if state.stopped == "diverged":
            return state
        with run.clock.phase("checking"):
            others = np.random.default_rng(run.seed).uniform(-1, 1, places.shape)
            return replace(state, unseen=_error(members.stacked(system, others)[0], count, state, run))


def _has_direct(methods: Methods) -> bool:
    return any(
        isinstance(m, Direct) or (hasattr(m, "inner") and _has_direct(m.inner)) for m in phases(methods)
    )


def _network(system: System, seed: int) -> Separable:
    unknowns, rank = system.dofs, 32
    first = MLP(unknowns.dim, rank * unknowns.outputs, width=48, depth=4, seed=seed)
    return Separable(first, MLP(len(system.ranges), rank, depth=2, frequency=0.7, seed=seed + 1))


def _error(whole: System, count: int, state: State, run: Run) -> float | None:
    """The network's largest relative distance from a member's discrete solution, to first order."""
    assert state.model is not None
    values = np.asarray(Sites.of(whole.dofs, state.model, ()).values(state.model, state.model.params))
    window = Stepper(whole).steady()
    sweep = Sweep(window.tangent(values), iterating(solver(linalg.ilu, run)))
    try:
        errors = sweep(window.residuals(values))
    except DivergenceError:
        return None
    return max(map(relative, errors.reshape(count, -1), values.reshape(count, -1)))
