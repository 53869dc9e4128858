"""Resuming a checkpoint of format 3, whose fingerprint names the methods of its release."""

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
    """What the same call ran then."""
    if isinstance(method, WithObjective):
        return _named("WithObjective", inner=as_written(method.inner, system), objective=method.objective)
    if isinstance(method, Trainer):
        return _named("Auto", budget=(method.aim, method.most))
    if not isinstance(method, Refine | SparseGrid):
        return method
    own = method.method if isinstance(method, SparseGrid) else method
    name = "GridCorrection" if isinstance(system.discretisation, fdm.Discretisation) else "DefectCorrection"
    correction = _named(name, tol=own.tol, steps=own.steps, preconditioner=own.preconditioner)
    march: PyTree = own.march
    if march is not None:
        march = replace(march)
        object.__setattr__(march, "inner", correction)  # which is no method any more
    if isinstance(method, SparseGrid):
        return _named("ReducedBasis", correction=correction, march=march)
    return march or correction


def migrated(state: State, method: Method) -> State:
    """A result of the polynomial patches stays, and a march goes on. An unfinished family starts again."""
    if isinstance(method, Refine) and method.march is not None:
        march = state.get("networks", state)
        return State(begun=march) if march.get("done") or "breaks" in march else State()
    if isinstance(method, Refine | SparseGrid) and "done" not in state:
        return State()
    return state


def with_new_steps(state: State) -> State:
    """A Runge-Kutta march had its place on the ladder, and the mean square of its errors for the largest."""
    for part in state.values():
        if isinstance(part, State):
            with_new_steps(part)
    if "ladder" in state:
        del state["ladder"]["position"]
        state["largest"] = np.sqrt(state.pop("squares")[0] / (np.ptp(state["breaks"]) or 1))
    return state


def _named(name: str, **settings: object) -> object:
    return make_dataclass(name, list(settings))(**settings)
