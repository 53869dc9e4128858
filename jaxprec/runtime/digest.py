"""A hash of all that a run's functions compute and of all its numbers, which is the same in every process.

Traces and bytecode change with the libraries, so it tells runs apart only within one `environment`.
"""

import hashlib
import platform
from collections.abc import Iterator, Mapping
from dataclasses import fields, is_dataclass
from functools import partial
from importlib.metadata import version
from types import CodeType, FunctionType
from typing import Any

import jax
import numpy as np
import optax
from flax import nnx
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal

from jaxprec.core import Method, Problem
from jaxprec.frozen import Frozen
from jaxprec.lazy import Lazy
from jaxprec.system import System
from jaxprec.system.data import MeshData
from jaxprec.tracing import parts_of

PLAIN = bool | int | str | np.integer | np.bool_ | np.dtype | None
NUMBERS = float | complex | np.inexact | np.ndarray | jax.Array


def environment() -> str:
    return f"{platform.python_version_tuple()[:2]} {jax.__version__} {version('flax')} {version('jaxprec')}"


def of_system(system: System) -> str:
    return _hashed(_parts(system))


def of_functions(method: object, problem: Problem) -> str:
    """Of the network's code and settings, the ansatz, and the functions among a method's settings."""
    return _hashed([problem.net, problem.ansatz, list(_functions(method))])


def constants(system: System) -> list[float]:
    """The numbers written in a system's functions. Small whole ones are left out, as JAX adds its own."""
    found = {word for word in _words(_programs(system), set()) if isinstance(word, float)}
    return sorted(x for x in found if np.isfinite(x) and abs(x) > 1e-14 and (abs(x) > 4 or x % 0.5))


def _hashed(value: object) -> str:
    return hashlib.sha256(repr(list(_words(value, set()))).encode()).hexdigest()


def _programs(system: System) -> list[object]:
    """Its forms, its given values, its geometry and the args that are functions."""
    if system.discretisation is None:
        return []
    example = np.zeros(system.dofs.dim)
    args: Any = system.args
    return [
        [form.frozen for form in system.discretisation.forms],
        [condition.value for condition in system.discretisation.constraints.prescribed],
        [[getattr(start, "given", None) for start in pair] for pair in system.evolution.starts],
        getattr(system.geometry, "function", None),
        [Frozen(arg, example) for name, arg in args.items() if callable(arg) and name not in system.inferred],
    ]


def _parts(system: System) -> list[object]:
    if system.discretisation is None or system.interpolant is None:
        return [system.matrix.data, system.matrix.indices, system.rhs]
    mesh = system.interpolant.mesh
    leaves = jax.tree.leaves(system.discretisation, lambda node: isinstance(node, Lazy))
    given = [leaf for leaf in leaves if not isinstance(leaf, Lazy)]  # from which the others follow
    indices = [leaf for leaf in given if np.result_type(leaf).kind in "iub"]
    data = [arg for name, arg in system.args.items() if not callable(arg) and name not in system.inferred]
    return [_programs(system), indices, data, mesh.geometry, mesh.is_polygon]


def _functions(setting: Any) -> Iterator[object]:
    if isinstance(setting, Method) and is_dataclass(setting):
        yield from _functions([getattr(setting, own.name) for own in fields(setting) if own.compare])
    elif isinstance(setting, list | tuple) and not isinstance(setting, optax.GradientTransformation):
        for item in setting:
            yield from _functions(item)
    elif isinstance(setting, FunctionType | partial):
        yield setting


def _words(value: Any, seen: set[int]) -> Iterator[object]:
    """What cannot be looked into stands as its type. What it lies in, which is `seen`, is skipped."""
    if isinstance(value, PLAIN):
        yield str(value)
    elif isinstance(value, NUMBERS):
        yield from _numbers(np.asarray(value))
    elif id(value) not in seen:
        yield type(value).__name__
        for part in _members(value):
            yield from _words(part, seen | {id(value)})


def _members(value: Any) -> list[Any]:
    if isinstance(value, list | tuple):
        return list(value)
    if isinstance(value, Mapping):
        return list(value.items())
    if isinstance(value, Frozen):
        return [value.program, value.constants]
    if isinstance(value, ClosedJaxpr | Jaxpr):
        return _statements(*parts_of(value))
    if isinstance(value, partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, CodeType):
        return [value.co_code.hex(), value.co_names, value.co_consts]
    if isinstance(value, FunctionType):
        return _of_function(value)
    if isinstance(value, nnx.Module):
        settings = {name: own for name, own in vars(value).items() if not name.startswith("_")}
        return [getattr(type(value), "__call__", None), settings]  # noqa: B004
    if isinstance(value, MeshData):
        return [value.values]
    if is_dataclass(value) and not isinstance(value, type):
        return [getattr(value, own.name) for own in fields(value) if own.compare]
    return [name] if isinstance(name := getattr(value, "__name__", None), str) else []


def _of_function(function: FunctionType) -> list[Any]:
    """A library's by its name. A user's by its code, and the numbers and functions that it refers to."""
    if (function.__module__ or "").partition(".")[0] in ("jax", "jaxprec", "flax", "optax", "numpy"):
        return [function.__qualname__]
    code = function.__code__
    referred = [function.__globals__.get(name) for name in code.co_names]
    referred += [cell.cell_contents for cell in function.__closure__ or ()]
    referred += function.__defaults__ or ()
    return [code, [own for own in referred if isinstance(own, PLAIN | NUMBERS | FunctionType)]]


def _statements(program: Jaxpr, given: list[Any]) -> list[Any]:
    numbers: dict[object, int] = {}

    def operand(variable: Any) -> object:
        return (
            [np.asarray(variable.val)]
            if isinstance(variable, Literal)
            else numbers.setdefault(variable, len(numbers))
        )

    def settings(equation: Any) -> list[object]:
        kinds = PLAIN | NUMBERS | tuple | ClosedJaxpr | Jaxpr
        return [
            item
            for item in sorted(equation.params.items())
            if item[0] != "name" and isinstance(item[1], kinds)
        ]

    inputs = list(map(operand, [*program.constvars, *program.invars]))
    equations = [
        [e.primitive.name, settings(e), *map(operand, [*e.invars, *e.outvars])] for e in program.eqns
    ]
    return [given, inputs, equations, list(map(operand, program.outvars))]


def _numbers(array: np.ndarray) -> Iterator[object]:
    """Rounded, as another processor may have computed them with other last digits."""
    if array.dtype.kind == "c":
        array = np.stack([array.real, array.imag])
    if array.dtype.kind == "f":
        largest = abs(array[np.isfinite(array)]).max(initial=0)
        fraction, exponent = np.frexp(np.where(abs(array) < 1e-15 * largest, 0, array).astype(float))
        bits = 40 if array.size < 100 else 28
        array = np.ldexp(np.round(np.ldexp(fraction, bits)), exponent - bits) + 0.0
    yield array.shape
    yield from array.ravel().tolist() if array.size < 100 else [hashlib.sha256(array.tobytes()).hexdigest()]
