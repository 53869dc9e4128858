"""A user's function, fixed by tracing it once, and compared with others by that trace."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from functools import cached_property, lru_cache, wraps
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal
from jax.interpreters.partial_eval import dce_jaxpr

from jaxprec import powers
from jaxprec.errors import InputError
from jaxprec.shared_settings import Shared
from jaxprec.tracing import evaluated, parts_of
from jaxprec.typing import PyTree

S = TypeVar("S")
T = TypeVar("T")


@jax.tree_util.register_static
class Frozen:
    """A traced function of pytrees of arrays. Later changes to the variables it closes over have no effect.

    Two `Frozen` functions are equal if their traces are, so code that was compiled for one serves the other.

    A trace holds only for the types that it was made with. The original function is called instead in the
    other precision, for fractions in place of integers, and for complex numbers in place of real ones.
    """

    def __init__(self, function: Callable[..., PyTree], *example: PyTree) -> None:
        # While a trace holds the user's own NumPy array, JAX takes that array to have the trace's precision.
        # So keep copies, and trace a fresh function, whose trace JAX will not cache.
        with checked_indices(), jax.default_matmul_precision("highest"):  # which the trace keeps
            traced, result = jax.make_jaxpr(lambda *inputs: function(*inputs), return_shape=True)(*example)
        program, constants = parts_of(traced)
        self.constants = [np.array(c) if isinstance(c, np.ndarray) else c for c in constants]
        self.program = parts_of(ClosedJaxpr(program, self.constants))[0]  # from JAX 0.12 on, it holds them
        self._types: list[Any] = [variable.aval for variable in self.program.invars]
        self._function = function
        self._precision = jnp.result_type(float)
        self._structure = jax.tree.structure(example)
        self._result = jax.tree.structure(result)
        self._content = self._structure, self._result, _content(self.constants), _statements(self.program)
        self._hash = hash(self._content)

    def __call__(self, *arguments: PyTree) -> PyTree:
        if not self._fits(arguments):
            with jax.default_matmul_precision("highest"):
                return self._function(*arguments)
        results = evaluated(self.program, self.constants, self.cast(jax.tree.leaves(arguments)))
        return jax.tree.unflatten(self._result, results)

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Frozen) and self._content == other._content)

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def example(self) -> PyTree:
        """Arguments of the traced shapes and types, filled with ones."""
        leaves = [np.ones(aval.shape, aval.dtype) for aval in self._types]
        return jax.tree.unflatten(self._structure, leaves)

    @cached_property
    def reads(self) -> PyTree:
        """Whether the result depends on each leaf of the arguments, as a pytree of their structure."""
        _, is_used = dce_jaxpr(self.program, [True])
        return jax.tree.unflatten(self._structure, is_used)

    def powers_of(self, position: int) -> powers.Powers:
        """Bounds on the powers in which the argument at this `position` enters the result."""
        input_powers: list[powers.Powers] = []
        for k, argument in enumerate(self.example):
            power = powers.LINEAR if k == position else powers.CONSTANT
            input_powers += [power] * len(jax.tree.leaves(argument))
        return powers.powers(self.program, input_powers)[0]

    @property
    def holds_tracers(self) -> bool:
        """Whether the function closes over tracers, which must not be kept in a cache."""
        return any(isinstance(c, jax.core.Tracer) for c in self.constants)

    def cast(self, leaves: list[Any]) -> list[jax.Array]:
        """The arguments' `leaves`, in the types of the `program`'s inputs."""
        return [jnp.asarray(x, aval.dtype) for x, aval in zip(leaves, self._types, strict=True)]

    def promoted(self, *arguments: PyTree) -> Frozen:
        """This function, traced again if the types of the `arguments` do not fit its trace."""
        if self._fits(arguments):
            return self
        pairs = zip(jax.tree.leaves(arguments), self._types, strict=True)
        leaves = [np.ones(aval.shape, jnp.result_type(x, aval.dtype)) for x, aval in pairs]
        return Frozen(self._function, *jax.tree.unflatten(self._structure, leaves))

    def _fits(self, arguments: PyTree) -> bool:
        pairs = zip(jax.tree.leaves(arguments), self._types, strict=True)
        is_castable = all(np.can_cast(getattr(x, "dtype", type(x)), a.dtype, "same_kind") for x, a in pairs)
        return is_castable and jnp.result_type(float) == self._precision


def by_content(method: Callable[[S], T]) -> Callable[[S], T]:
    """Cache a method of a pytree of `Frozen` functions. Objects with equal traces share the result."""
    remembered = lru_cache(16)(method)

    @wraps(method)
    def call(self: S) -> T:
        functions = jax.tree.leaves(self, lambda node: isinstance(node, Frozen))
        if any(function.holds_tracers for function in functions):
            return method(self)
        return remembered(self)

    return call


@contextmanager
def checked_indices() -> Iterator[None]:
    """Refuse `at.x[2]` in two dimensions, which JAX would read as `at.x[1]`."""
    try:
        with _CHECKING:
            yield
    except IndexError as error:
        raise InputError(
            f"A function of the point indexes beyond the end of an array: {error}. at.x and the last axis of "
            "grad have one entry for each dimension of space, counted from 0; time is at.t."
        ) from error


@contextmanager
def _checking() -> Iterator[None]:
    before = jax.config.values["jax_check_static_indices"]
    jax.config.update("jax_check_static_indices", True)
    try:
        yield
    finally:
        jax.config.update("jax_check_static_indices", before)


_CHECKING = Shared(_checking)


def _content(part: Any) -> Hashable:
    """A program, or one of its parameters, as nested tuples. What cannot be compared equals nothing else."""
    if isinstance(part, ClosedJaxpr | Jaxpr):
        program, constants = parts_of(part)
        return _content(constants), _statements(program)
    if isinstance(part, list | tuple):
        return tuple(map(_content, part))
    if isinstance(part, jax.core.Tracer):
        return object()
    if isinstance(part, jax.Array) and jnp.issubdtype(part.dtype, jax.dtypes.prng_key):
        return part.dtype, _content(jax.random.key_data(part))
    if isinstance(part, np.ndarray | np.generic | jax.Array | float | complex):
        array = np.asarray(part)
        return array.shape, array.dtype, hashlib.blake2b(array.tobytes()).digest()
    return part if isinstance(part, Hashable) else object()


def _statements(program: Jaxpr) -> Hashable:
    """A program's inputs, equations and outputs, with its variables numbered in order of appearance."""
    numbers: dict[object, int] = {}

    def operand(variable: Any) -> Hashable:
        if isinstance(variable, Literal):
            return variable.aval, _content(np.asarray(variable.val))
        return variable.aval, numbers.setdefault(variable, len(numbers))

    def statement(equation: Any) -> Hashable:
        parameters = _content(list(equation.params.items()))
        return equation.primitive, parameters, *map(operand, [*equation.invars, *equation.outvars])

    inputs = tuple(map(operand, [*program.constvars, *program.invars]))
    equations = tuple(map(statement, program.eqns))
    outputs = tuple(map(operand, program.outvars))
    return inputs, equations, outputs
