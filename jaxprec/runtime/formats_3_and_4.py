"""Resuming a checkpoint of format 3 or 4, whose fingerprint and state are of the methods of its release."""

from dataclasses import make_dataclass, replace

import numpy as np

from jaxprec import fdm
from jaxprec.adapt.refine import Refine
from jaxprec.core import Method, State
from jaxprec.neural.objective import WithObjective
from jaxprec.neural.trainer import Trainer
from jaxprec.parametric.sparse_grid import SparseGrid
from jaxprec.system import System
from jaxprec.typing import PyTree


def as_written(method: Method, system: System) -> object:
    """A stand-in with the fingerprint of the method that those releases ran for the same call of `solve`."""
    if isinstance(method, WithObjective):
        inner = as_written(method.inner, system)
        return _stand_in("WithObjective", inner=inner, objective=method.objective)
    if isinstance(method, Trainer):
        return _stand_in("Auto", budget=(method.aim, method.most))
    if not isinstance(method, Refine | SparseGrid):
        return method
    refine = method.method if isinstance(method, SparseGrid) else method
    name = "GridCorrection" if isinstance(system.discretisation, fdm.Discretisation) else "DefectCorrection"
    correction = _stand_in(name, tol=refine.tol, steps=refine.steps, preconditioner=refine.preconditioner)
    march: PyTree = refine.march
    if march is not None:
        march = replace(march)
        object.__setattr__(march, "inner", correction)  # which is no Method, so March would refuse it
    if isinstance(method, SparseGrid):
        return _stand_in("ReducedBasis", correction=correction, march=march)
    return march or correction


def migrated(state: State, method: Method) -> State:
    """The state for today's `method`.

    Of a classical run, a finished result stays and a march goes on. Any other that is unfinished, such as a
    family, starts again.
    """
    _update_runge_kutta(state)
    if isinstance(method, Refine) and method.march is not None:
        march = state.get("networks", state)
        has_steps = march.get("done") or "breaks" in march
        return State(begun=march) if has_steps else State()
    if isinstance(method, Refine | SparseGrid) and "done" not in state:
        return State()
    return state


def _update_runge_kutta(state: State) -> None:
    """Rewrite the state of each Runge-Kutta march within `state`.

    The stored one has a position in its step control, and the integral of the errors' squares in the place of
    the largest error.
    """
    for child in state.values():
        if isinstance(child, State):
            _update_runge_kutta(child)
    if "ladder" in state:
        del state["ladder"]["position"]
        span = np.ptp(state["breaks"]) or 1
        state["largest"] = np.sqrt(state.pop("squares")[0] / span)


def _stand_in(name: str, **settings: object) -> object:
    """An instance of a new dataclass with this name and these fields."""
    return make_dataclass(name, list(settings))(**settings)
