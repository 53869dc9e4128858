"""Running a method on the ordinary PINN's loss."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

import jax
import numpy as np

from jaxprec.core import Iterate, Method, Problem, State, Steps, as_method, mapped
from jaxprec.core.method import Chain, nested
from jaxprec.equations import LinearEquations
from jaxprec.errors import InputError
from jaxprec.functions import SpaceTime
from jaxprec.linalg import Preconditioning
from jaxprec.methods.auto import Auto
from jaxprec.methods.march import WINDOWED, March, evolution_of
from jaxprec.neural.collocation.objective import Collocation, CollocationLoss, Pool
from jaxprec.neural.gauss_newton import GaussNewton
from jaxprec.neural.nets import Model
from jaxprec.neural.objectives.scaling import needed_scaling, new_model, through_time
from jaxprec.neural.train import Train
from jaxprec.typing import Header

DEFAULT_METHOD = Train(5000)
SCALING_STEPS = 16  # the implicit Euler steps from which a march's network takes its scale


@dataclass(frozen=True, eq=False)
class ByCollocation(Method):
    """Runs `inner` on a collocation loss. P serves once, to find the size of each field.

    Attributes:
        inner: `Train`, `GaussNewton`, a list of them, or `JointTrain`.
        settings: the user's `Collocation`.
        times: of a march, which one network of space and time then spans. Otherwise None.
    """

    inner: Method
    settings: Collocation
    times: np.ndarray | None

    @classmethod
    def of(cls, method: Method, settings: Collocation, problem: Problem) -> ByCollocation:
        """What the user's `method` stands for, or an error if it would ignore the objective."""
        system = problem.system
        times = None
        if system.discretisation is None:
            raise InputError(
                "Collocation needs the forms of fem.system or fdm.system. A bare matrix has none."
            )
        if problem.context.devices or system.discretisation.is_incremental:
            raise InputError("Collocation runs on one device, and has no earlier step for a form's `old`.")
        if isinstance(method, March):
            _require_no_steps(method, problem)
            times = method.times
            method = as_method(method.inner or Auto())
        elif system.is_time_dependent and not system.inferred:
            system.require_steady()
        if method == Auto():
            method = DEFAULT_METHOD
        for part in nested(method):
            is_joint_train = getattr(part, "warmup", None) is not None  # whose class is in a higher layer
            if not (isinstance(part, Train | GaussNewton | Chain) or is_joint_train):
                raise InputError(
                    f"Collocation takes Train, GaussNewton or JointTrain, and not {type(part).__name__}: its "
                    "loss is nonlinear already, and says nothing of the error that a tol is for."
                )
        return cls(method, settings, times)

    def run(self, problem: Problem, iterate: Iterate, state: State) -> Steps:
        span = None if self.times is None else (float(self.times[0]), float(self.times[-1]))
        pool = Pool.of(self.settings, problem, span)
        problem = replace(problem, builder=partial(self._build, pool))
        if span:
            problem = problem.on(LinearEquations.interpolating(problem.system, iterate.values))
        return mapped(self._as_march, self.inner.run(problem, iterate, state))

    def assess(self, problem: Problem, iterate: Iterate, carried: Header) -> tuple[Iterate, Header]:
        return iterate, carried

    def _build(
        self, pool: Pool, problem: Problem, iterate: Iterate, choice: Preconditioning
    ) -> tuple[CollocationLoss, Iterate]:
        """The collocation loss on the points of a `pool`. With that given, this is an `ObjectiveBuilder`."""
        model = iterate.field or self._new_model(problem, iterate, choice)
        assert isinstance(model, Model)
        with problem.clock.phase("compiling"):
            return CollocationLoss.of(pool, model, problem.system.args), iterate

    def _new_model(self, problem: Problem, iterate: Iterate, choice: Preconditioning) -> Model:
        system = problem.system
        nodes = system.points, system.components
        if self.times is not None:
            times = np.linspace(self.times[0], self.times[-1], SCALING_STEPS + 1)
            scheme = "euler" if max(system.evolution.orders) < 2 else "three-level"
            problem = problem.on(March(times, scheme=scheme).whole(system))
            iterate = Iterate(np.tile(system.start(times[0])[-1], (SCALING_STEPS, 1)))
            nodes = through_time(system.dofs, times)
        return new_model(problem, *nodes, needed_scaling(problem, iterate, choice)[0])

    def _as_march(self, iterate: Iterate) -> Iterate:
        """The iterate with its network as a function of space and time, if there are `times`."""
        if self.times is None or iterate.field is None:
            return iterate
        function = SpaceTime(jax.device_get(iterate.field), self.times)
        return replace(iterate, field=function, times=self.times)


def _require_no_steps(march: March, problem: Problem) -> None:
    """Refuse a steady system, and the settings that only a march by steps can heed."""
    evolution_of(problem.system)
    given = [name for name in (*WINDOWED, "scheme", "tol") if getattr(march, name) is not None]
    if given or problem.ansatz:
        name = given[0] if given else "ansatz"
        raise InputError(
            f"Collocation trains one network of space and time, with no steps: it has no {name}=."
        )
