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
LIBRARIES = "jax", "jaxprec", "flax", "optax", "numpy"  # whose functions are known by their names alone
LARGE = 100  # entries, from which an array is hashed and not listed


def environment() -> str:
    """The versions of Python and of the libraries on which a digest depends."""
    return f"{platform.python_version_tuple()[:2]} {jax.__version__} {version('flax')} {version('jaxprec')}"


def of_system(system: System) -> str:
    """The digest of a system's traced functions, its indices, its data and its mesh."""
    return _hashed(_system_parts(system))


def of_functions(method: object, problem: Problem) -> str:
    """The digest of the network's code and settings, the ansatz, and the functions in a method's settings."""
    return _hashed([problem.net, problem.ansatz, list(_functions(method))])


def constants(system: System) -> list[float]:
    """The numbers written in a system's functions. Small whole ones are left out, as JAX adds its own."""
    numbers = {token for token in _tokens(_programs(system), set()) if isinstance(token, float)}
    return sorted(x for x in numbers if np.isfinite(x) and abs(x) > 1e-14 and (abs(x) > 4 or x % 0.5))


def _hashed(value: object) -> str:
    tokens = list(_tokens(value, set()))
    return hashlib.sha256(repr(tokens).encode()).hexdigest()


def _programs(system: System) -> list[object]:
    """A system's traced functions: its forms, boundary and initial values, geometry and callable args."""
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


def _system_parts(system: System) -> list[object]:
    if system.discretisation is None or system.interpolant is None:
        return [system.matrix.data, system.matrix.indices, system.rhs]
    mesh = system.interpolant.mesh
    leaves = jax.tree.leaves(system.discretisation, lambda node: isinstance(node, Lazy))
    given = [leaf for leaf in leaves if not isinstance(leaf, Lazy)]  # from which the others follow
    indices = [leaf for leaf in given if np.result_type(leaf).kind in "iub"]
    data = [arg for name, arg in system.args.items() if not callable(arg) and name not in system.inferred]
    return [_programs(system), indices, data, mesh.geometry, mesh.is_polygon]


def _functions(setting: Any) -> Iterator[object]:
    """The plain functions in a setting, and in the settings of the methods that it holds."""
    if isinstance(setting, Method) and is_dataclass(setting):
        yield from _functions(_compared_fields(setting))
    elif isinstance(setting, list | tuple) and not isinstance(setting, optax.GradientTransformation):
        for item in setting:
            yield from _functions(item)
    elif isinstance(setting, FunctionType | partial):
        yield setting


def _compared_fields(instance: Any) -> list[Any]:
    return [getattr(instance, f.name) for f in fields(instance) if f.compare]


def _tokens(value: Any, enclosing: set[int]) -> Iterator[object]:
    """A value, flattened to strings and numbers. An object that cannot be looked into gives only its type.

    `enclosing` has the ids of the objects that the value lies in, which are skipped if it refers to them.
    """
    if isinstance(value, PLAIN):
        yield str(value)
    elif isinstance(value, NUMBERS):
        yield from _array_tokens(np.asarray(value))
    elif id(value) not in enclosing:
        yield type(value).__name__
        for child in _children(value):
            yield from _tokens(child, enclosing | {id(value)})


def _children(value: Any) -> list[Any]:
    """The parts of an object that decide what it computes."""
    if isinstance(value, list | tuple):
        return list(value)
    if isinstance(value, Mapping):
        return list(value.items())
    if isinstance(value, Frozen):
        return [value.program, value.constants]
    if isinstance(value, ClosedJaxpr | Jaxpr):
        return _jaxpr_children(*parts_of(value))
    if isinstance(value, partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, CodeType):
        return [value.co_code.hex(), value.co_names, value.co_consts]
    if isinstance(value, FunctionType):
        return _function_children(value)
    if isinstance(value, nnx.Module):
        settings = {name: setting for name, setting in vars(value).items() if not name.startswith("_")}
        return [getattr(type(value), "__call__", None), settings]  # noqa: B004
    if isinstance(value, MeshData):
        return [value.values]
    if is_dataclass(value) and not isinstance(value, type):
        return _compared_fields(value)
    name = getattr(value, "__name__", None)
    return [name] if isinstance(name, str) else []


def _function_children(function: FunctionType) -> list[Any]:
    """A library function's name. A user's function's code, and the numbers and functions it refers to."""
    package = (function.__module__ or "").partition(".")[0]
    if package in LIBRARIES:
        return [function.__qualname__]
    code = function.__code__
    referred = [function.__globals__.get(name) for name in code.co_names]
    referred += [cell.cell_contents for cell in function.__closure__ or ()]
    referred += function.__defaults__ or ()
    return [code, [value for value in referred if isinstance(value, PLAIN | NUMBERS | FunctionType)]]


def _jaxpr_children(program: Jaxpr, constants: list[Any]) -> list[Any]:
    """A trace's constants, inputs, equations and outputs, with its variables numbered as they appear."""
    numbers: dict[object, int] = {}

    def operand(variable: Any) -> object:
        if isinstance(variable, Literal):
            return [np.asarray(variable.val)]
        return numbers.setdefault(variable, len(numbers))

    def settings(equation: Any) -> list[object]:
        kinds = PLAIN | NUMBERS | tuple | ClosedJaxpr | Jaxpr
        params = sorted(equation.params.items())
        return [(key, value) for key, value in params if key != "name" and isinstance(value, kinds)]

    inputs = list(map(operand, [*program.constvars, *program.invars]))
    equations = []
    for equation in program.eqns:
        operands = map(operand, [*equation.invars, *equation.outvars])
        equations.append([equation.primitive.name, settings(equation), *operands])
    outputs = list(map(operand, program.outvars))
    return [constants, inputs, equations, outputs]


def _array_tokens(array: np.ndarray) -> Iterator[object]:
    """An array's shape and entries. Floats are rounded, as another processor's last digits may differ."""
    if array.dtype.kind == "c":
        array = np.stack([array.real, array.imag])
    if array.dtype.kind == "f":
        largest = abs(array[np.isfinite(array)]).max(initial=0)
        array = np.where(abs(array) < 1e-15 * largest, 0, array).astype(float)
        fraction, exponent = np.frexp(array)
        bits = 40 if array.size < LARGE else 28
        array = np.ldexp(np.round(np.ldexp(fraction, bits)), exponent - bits) + 0.0  # the sum makes -0 into 0
    yield array.shape
    if array.size < LARGE:
        yield from array.ravel().tolist()
    else:
        yield hashlib.sha256(array.tobytes()).hexdigest()
