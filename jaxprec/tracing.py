"""Questions about a user's functions that tracing can answer. Nothing is compiled or run."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, jaxpr_as_fun, subjaxprs

T = TypeVar("T")

LAPACK = {"cholesky", "eig", "eigh", "geqrf", "lu", "qr", "schur", "svd", "triangular_solve"}
FLAT = ("sign", "floor", "ceil", "round", "rem", "stop_gradient")


def parts_of(traced: Any) -> tuple[Jaxpr, list[Any]]:
    """A trace's program and its constants. From JAX 0.12 on, a trace is itself a program."""
    program = traced if isinstance(traced, Jaxpr) else traced.jaxpr
    return program, list(getattr(traced, "consts", ()))


def program_of(function: Callable[..., Any], *example: Any) -> Jaxpr:
    return parts_of(jax.make_jaxpr(function)(*example))[0]


def evaluated(program: Jaxpr, constants: Sequence[Any], inputs: Sequence[Any]) -> list[jax.Array]:
    return jaxpr_as_fun(ClosedJaxpr(program, constants))(*inputs)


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
    """The place, among `example`'s leaves, of the one that `function` reads last."""
    program = program_of(function, example)
    places = {id(variable): k for k, variable in enumerate(program.invars)}
    reads = [places[id(v)] for equation in program.eqns for v in equation.invars if id(v) in places]
    return reads[-1] if reads else 0


def switches_on_input(function: Callable[[Any], Any], example: Any) -> bool:
    """Whether the input reaches an operation that has no slope, such as a comparison.

    Such a function is not linear, although its derivative may be constant.
    """

    def search(program: Any, given: list[bool]) -> bool:
        reached = {id(variable) for variable, flag in zip(program.invars, given, strict=True) if flag}
        for equation in program.eqns:
            if not any(flags := [id(variable) in reached for variable in equation.invars]):
                continue
            inner: list[Any] = [
                parts_of(p)[0] for p in jax.tree.leaves(equation.params) if hasattr(p, "eqns")
            ]
            if (
                equation.primitive.name in FLAT
                or not all(jnp.issubdtype(v.aval.dtype, jnp.inexact) for v in equation.outvars)
                or any(
                    search(p, flags[len(flags) - len(p.invars) :])
                    for p in inner
                    if len(p.invars) <= len(flags)
                )
            ):
                return True
            reached.update(map(id, equation.outvars))
        return False

    program = program_of(function, example)
    return search(program, [True] * len(program.invars))


def unshared(tree: T) -> T:
    """With a new view of each NumPy array. JAX takes one that a trace holds to have its precision."""
    return jax.tree.map(lambda x: x.view() if isinstance(x, np.ndarray) else x, tree)


def calls_lapack(function: Callable[..., object], *example: object) -> bool:
    """Whether `function` factors a matrix, as `jnp.linalg.inv` and `eigh` do."""

    def search(program: Jaxpr) -> bool:
        return any(e.primitive.name in LAPACK for e in program.eqns) or any(map(search, subjaxprs(program)))

    return search(program_of(function, *example))
