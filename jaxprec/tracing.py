"""Questions about a user's functions that tracing can answer. Nothing is compiled or run."""

from collections.abc import Callable, Sequence
from functools import lru_cache, wraps
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, jaxpr_as_fun, subjaxprs

T = TypeVar("T")

LAPACK = {"cholesky", "eig", "eigh", "geqrf", "lu", "qr", "schur", "svd", "triangular_solve"}
SWITCHES = ("sign", "floor", "ceil", "round", "rem", "stop_gradient")  # not linear, but of constant slope


def parts_of(traced: Any) -> tuple[Jaxpr, list[Any]]:
    """A trace's program and its constants. From JAX 0.12 on, a trace is itself a program."""
    program = traced if isinstance(traced, Jaxpr) else traced.jaxpr
    return program, list(getattr(traced, "consts", ()))


def program_of(function: Callable[..., Any], *example: Any) -> Jaxpr:
    """The trace of `function` on the `example` arguments, without its constants."""
    return parts_of(jax.make_jaxpr(function)(*example))[0]


def evaluated(program: Jaxpr, constants: Sequence[Any], inputs: Sequence[Any]) -> list[jax.Array]:
    """The outputs of a traced program for these `inputs`."""
    return jaxpr_as_fun(ClosedJaxpr(program, constants))(*inputs)


def by_shapes(question: Callable[[Any], T]) -> Callable[[Any], T]:
    """A `question` about a pytree's structure and shapes, which remembers its latest answers."""

    @lru_cache(16)
    def answers(*key: Any) -> list[T]:
        return []

    @wraps(question)
    def ask(tree: Any) -> T:
        leaves, structure = jax.tree.flatten(tree)
        known = answers(structure, *map(jax.typeof, leaves))
        if not known:
            known.append(question(tree))
        return known[0]

    return ask


def depends_on_input(function: Callable[[Any], Any], example: Any) -> bool:
    """Whether any path leads from `function`'s input to its output.

    A residual is linear exactly when its Jacobian does not depend on the state. `vmap` tracks that
    dependence: it can return an output without a batch axis only if the batched input never reaches it.
    """
    traced = jax.jit(function)
    jax.eval_shape(traced, example)  # the function's own errors surface here, outside the `try`
    batch = jax.tree.map(lambda x: jax.ShapeDtypeStruct((2, *jnp.shape(x)), jnp.result_type(x)), example)
    try:
        jax.eval_shape(jax.vmap(traced, out_axes=None), batch)
    except ValueError:
        return True
    return False


def last_used(function: Callable[[Any], Any], example: Any) -> int:
    """The index of the leaf of `example` that `function` reads last, or 0 if it reads none."""
    program = program_of(function, example)
    indices = {id(variable): k for k, variable in enumerate(program.invars)}
    last = 0
    for equation in program.eqns:
        for variable in equation.invars:
            last = indices.get(id(variable), last)
    return last


def switches_on_input(function: Callable[[Any], Any], example: Any) -> bool:
    """Whether the input reaches an operation that has no slope, such as a comparison.

    Such a function is not linear, although its derivative may be constant.
    """
    program = program_of(function, example)
    return _reaches_switch(program, [True] * len(program.invars))


def _reaches_switch(program: Any, is_varying: list[bool]) -> bool:
    """Whether any of the program's varying inputs reaches a switch, here or in a nested program."""
    varying = {id(variable) for variable, flag in zip(program.invars, is_varying, strict=True) if flag}
    for equation in program.eqns:
        flags = [id(variable) in varying for variable in equation.invars]
        if not any(flags):
            continue
        is_discrete = not all(jnp.issubdtype(v.aval.dtype, jnp.inexact) for v in equation.outvars)
        if is_discrete or equation.primitive.name in SWITCHES:
            return True
        nested = [parts_of(p)[0] for p in jax.tree.leaves(equation.params) if hasattr(p, "eqns")]
        for inner in nested:
            skipped = len(flags) - len(inner.invars)  # a nested program takes the last operands
            if skipped >= 0 and _reaches_switch(inner, flags[skipped:]):
                return True
        varying.update(map(id, equation.outvars))
    return False


def fresh_views(tree: T) -> T:
    """The tree with a new view of each NumPy array.

    While a trace holds a NumPy array, JAX takes that very object to have the trace's precision.
    """
    return jax.tree.map(lambda x: x.view() if isinstance(x, np.ndarray) else x, tree)


def calls_lapack(function: Callable[..., object], *example: object) -> bool:
    """Whether `function` factors a matrix, as `jnp.linalg.inv` and `eigh` do."""

    def search(program: Jaxpr) -> bool:
        return any(e.primitive.name in LAPACK for e in program.eqns) or any(map(search, subjaxprs(program)))

    return search(program_of(function, *example))
