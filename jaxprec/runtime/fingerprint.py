"""Telling a checkpoint's run from another: by settings, and by what functions compute on fixed inputs."""

from dataclasses import fields, is_dataclass
from functools import lru_cache, partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx

from jaxprec.core import Problem
from jaxprec.linalg import Preconditioner, solve_on_host
from jaxprec.neural.nets import LocalMLPs
from jaxprec.neural.nets.variables import by_name
from jaxprec.neural.optimisers import first_memory
from jaxprec.runtime import digest
from jaxprec.system import ResidualArgs, System
from jaxprec.system.args import current
from jaxprec.typing import Header, PyTree

PROBE_STEPS = 20_000  # of an optimiser, so that its schedule shows

Summary = list[str | list[float]]
"""Words, and numbers that each come with the rounding by which another machine's may differ."""


def of(method: object, problem: Problem) -> dict[str, Summary]:
    """A summary of each thing that a refusal can name."""
    return {
        "method": _summary([method, np.dtype(problem.context.dtype).name]),
        "system, network or seed": _summary([problem.context.seed, problem.net, _behaviour(problem.system)]),
    }


def digests(method: object, problem: Problem) -> Header:
    """What tells edits apart that no probe reaches."""
    return {
        "environment": digest.environment(),
        "system": digest.of_system(problem.system),
        "network, ansatz or function in its method": digest.of_functions(method, problem),
        "constants": digest.constants(problem.system),
    }


def edited(stored: Header | None, found: Header) -> str | None:
    """What differs. After an upgrade the traces do, and only the numbers in them are compared."""
    if stored is None:
        return None
    if stored["environment"] != found["environment"]:
        return None if stored["constants"] == found["constants"] else "system"
    return next((what for what in found if stored[what] != found[what]), None)


def difference(stored: dict[str, Summary], found: dict[str, Summary]) -> str | None:
    def agree(a: str | list[float], b: str | list[float]) -> bool:
        return a == b if isinstance(a, str) or isinstance(b, str) else abs(a[0] - b[0]) <= b[1]

    for what, summary in found.items():
        if len(stored[what]) != len(summary) or not all(map(agree, stored[what], summary)):
            return what
    return None


def _behaviour(system: System) -> list[object]:
    """Its unknowns and args, its initial values, and its residual at some states and times."""
    times = [0.0, *np.geomspace(1e-6, 1e6, 25)] if system.is_time_dependent else [0.0]
    random, one = np.random.default_rng(0).uniform(0.5, 1, (3, system.size)), np.ones(())
    inputs = [
        ResidualArgs(tuple(states), (one,) * 3, t * one, states[0], t * one, one)
        for states in (random, 0 * random)
        for t in times
    ]
    if system.is_linear and not system.is_time_dependent:  # for which the run compiles no residual
        matrix, rhs = system.host_equations()
        residuals = [matrix @ random[0], rhs]
    else:
        residuals = [system.host_residual(own) for own in inputs]
    args = {name: arg for name, arg in system.args.items() if not callable(arg)}
    return [
        system.points,
        system.components,
        args,
        system.evolution.start(system.dofs, 0.0, current(system.args)),
        residuals,
    ]


def _summary(value: object, rounding: float = 1e-9) -> Summary:
    """Settings that stand at their defaults are left out, so that a method can gain new ones."""
    if isinstance(value, optax.GradientTransformation):
        return _summary(_probe(value), 1e-5)
    if isinstance(value, Preconditioner):
        return _summary(solve_on_host(value, np.ones(value.shape[0])), 1e-5)
    if isinstance(value, LocalMLPs):
        value = [value.settings, by_name(nnx.state(value))]
    elif isinstance(value, nnx.Module):
        value = by_name(nnx.state(value))
    elif isinstance(value, partial):
        value = [value.func, value.args, value.keywords]
    elif is_dataclass(value) and not isinstance(value, type):
        settings = [(f.name, getattr(value, f.name), f.default) for f in fields(value) if f.compare]
        changed = {name: own for name, own, default in settings if _summary(own) != _summary(default)}
        value = [type(value).__name__, changed]
    if isinstance(value, dict | list | tuple):
        items = value.items() if isinstance(value, dict) else value
        return [word for item in items for word in _summary(item)]
    if isinstance(value, np.ndarray) and np.iscomplexobj(value):
        return _summary([value.real, value.imag])
    if isinstance(value, np.ndarray | jax.Array | float | np.floating):
        x = np.nan_to_num(np.asarray(value, float).ravel(), posinf=0, neginf=0)
        weights = np.random.default_rng(0).uniform(1, 2, x.size) / max(x.size, 1)
        size = float(weights @ abs(x))
        return [str(x.size), [size, rounding * size], [float(weights @ x), rounding * size]]
    if isinstance(value, int | np.integer | str | None):
        return [str(value)]
    return [getattr(value, "__name__", type(value).__name__)]


@lru_cache(maxsize=8)
def _probe(optimizer: optax.GradientTransformation) -> np.ndarray:
    """An optimiser is a pair of closures, so its settings show only in what it does to given gradients."""
    update, w = optax.with_extra_args_support(optimizer).update, jnp.array([[1.0, -2.0], [0.5, 3.0]])

    def step(memory: PyTree, k: jax.Array) -> tuple[PyTree, jax.Array]:
        g = 0.3 + jnp.sin(k * w)
        change, memory = update(g, memory, w, value=jnp.vdot(g, w), grad=g, value_fn=partial(jnp.vdot, g))
        return memory, change

    return np.asarray(jax.lax.scan(step, first_memory(optimizer, w), jnp.arange(PROBE_STEPS))[1])
