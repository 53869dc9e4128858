"""Telling a checkpoint's run from another: by settings, and by what functions compute on fixed inputs."""

from dataclasses import fields, is_dataclass
from functools import lru_cache, partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx

from jaxprec.core import Problem
from jaxprec.errors import InputError
from jaxprec.linalg import Preconditioner, solve_on_host
from jaxprec.neural.nets import LocalMLPs
from jaxprec.neural.nets.variables import by_name
from jaxprec.neural.optimisers import initial_state
from jaxprec.runtime import digest
from jaxprec.system import ResidualArgs, System
from jaxprec.system.args import current
from jaxprec.typing import Header, PyTree

PROBE_STEPS = 20_000  # of an optimiser, so that its schedule shows

Summary = list[str | list[float]]
"""Strings, which must match exactly, and pairs of a number and how far another machine's may be from it."""


def of(method: object, problem: Problem) -> dict[str, Summary]:
    """A run's fingerprint: a summary of each of its parts, under the name that a `refusal` gives it."""
    return {
        "method": _summary([method, np.dtype(problem.context.dtype).name]),
        "system, network or seed": _summary([problem.context.seed, problem.net, _behaviour(problem.system)]),
    }


def digests(method: object, problem: Problem) -> Header:
    """Hashes of a run's traces and code, which show edits that the fingerprint's fixed inputs miss."""
    return {
        "environment": digest.environment(),
        "system": digest.of_system(problem.system),
        "network, ansatz or function in its method": digest.of_functions(method, problem),
        "constants": digest.constants(problem.system),
    }


def difference(stored: dict[str, Summary], current: dict[str, Summary]) -> str | None:
    """The name of the first part in which two fingerprints differ, or None."""
    for name, summary in current.items():
        if len(stored[name]) != len(summary) or not all(map(_agree, stored[name], summary)):
            return name
    return None


def digest_difference(stored: Header | None, current: Header) -> str | None:
    """The name of the first of the `digests` that differs, or None.

    An upgrade of a library changes the traces, so after one only the numbers in them are compared.
    """
    if stored is None:
        return None
    if stored["environment"] != current["environment"]:
        return None if stored["constants"] == current["constants"] else "system"
    return next((name for name in current if stored[name] != current[name]), None)


def refusal(folder: Path, what: str) -> InputError:
    """The error for a checkpoint whose run differs from this one in `what`."""
    return InputError(
        f"The checkpoint in {folder} belongs to a run with another {what}. Name another folder, or delete "
        "this one to start afresh."
    )


def _agree(stored: str | list[float], current: str | list[float]) -> bool:
    if isinstance(stored, str) or isinstance(current, str):
        return stored == current
    number, tolerance = current
    return abs(stored[0] - number) <= tolerance


def _behaviour(system: System) -> list[object]:
    """A system's unknowns and args, its initial values, and its residual at some states and times."""
    times = [0.0, *np.geomspace(1e-6, 1e6, 25)] if system.is_time_dependent else [0.0]
    random = np.random.default_rng(0).uniform(0.5, 1, (3, system.size))
    one = np.ones(())
    inputs = [
        ResidualArgs(tuple(states), (one,) * 3, t * one, states[0], t * one, one)
        for states in (random, 0 * random)
        for t in times
    ]
    if system.is_linear and not system.is_time_dependent:  # for which the run compiles no residual
        matrix, rhs = system.host_equations()
        residuals = [matrix @ random[0], rhs]
    else:
        residuals = list(map(system.host_residual, inputs))
    args = {name: arg for name, arg in system.args.items() if not callable(arg)}
    return [
        system.points,
        system.components,
        args,
        system.evolution.start(system.dofs, 0.0, current(system.args)),
        residuals,
    ]


def _summary(value: object, rounding: float = 1e-9) -> Summary:
    """A value's summary, whose numbers may be off by a relative `rounding`.

    Settings that stand at their defaults are left out, so that a method can gain new ones.
    """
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
        changed = {name: given for name, given, default in settings if _summary(given) != _summary(default)}
        value = [type(value).__name__, changed]
    if isinstance(value, dict | list | tuple):
        items = value.items() if isinstance(value, dict) else value
        return [entry for item in items for entry in _summary(item)]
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
    """An optimiser's updates for fixed gradients. It is a pair of closures, so its settings show only so."""
    update = optax.with_extra_args_support(optimizer).update
    w = jnp.array([[1.0, -2.0], [0.5, 3.0]])

    def step(memory: PyTree, k: jax.Array) -> tuple[PyTree, jax.Array]:
        g = 0.3 + jnp.sin(k * w)
        change, memory = update(g, memory, w, value=jnp.vdot(g, w), grad=g, value_fn=partial(jnp.vdot, g))
        return memory, change

    _, changes = jax.lax.scan(step, initial_state(optimizer, w), jnp.arange(PROBE_STEPS))
    return np.asarray(changes)
