"""Questions about a user's functions that tracing can answer. Nothing is compiled or run."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache, wraps
from typing import Any, ParamSpec, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, jaxpr_as_fun, subjaxprs

from jaxprec.errors import InputError

P = ParamSpec("P")
T = TypeVar("T")

PROGRAMS = 8  # compiled for different forms, that one function keeps
LAPACK = {"cholesky", "eig", "eigh", "geqrf", "lu", "qr", "schur", "svd", "triangular_solve"}
FLAT = ("sign", "floor", "ceil", "round", "rem", "stop_gradient")

QUICKLY: dict[str, Any] = {"xla_backend_optimization_level": 1}
"""`compiler_options` that halve a CPU's time to compile. JAX refuses them inside another transformation."""
if jax.__version_info__ < (0, 11):
    QUICKLY["xla_cpu_use_fusion_emitters"] = False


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
    program = jax.make_jaxpr(function)(example).jaxpr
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
                getattr(p, "jaxpr", p) for p in jax.tree.leaves(equation.params) if hasattr(p, "eqns")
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

    program = jax.make_jaxpr(function)(example).jaxpr
    return search(program, [True] * len(program.invars))


def frozen(function: Callable[..., jax.Array], *example: Any) -> Callable[..., jax.Array]:
    """`function` as it is now, whatever later becomes of the variables that it closes over.

    A trace holds for one precision, so in the other the function itself is called. So it is for fractions in
    place of integers, and for complex numbers in place of real ones.
    """
    # While a trace holds the user's own NumPy array, JAX takes that array to have the trace's precision.
    # So keep copies, and trace a fresh function, whose trace JAX will not cache.
    with checked_indices():
        traced, precision = jax.make_jaxpr(lambda *x: function(*x))(*example), jnp.result_type(float)
    program = ClosedJaxpr(
        traced.jaxpr, [np.array(c) if isinstance(c, np.ndarray) else c for c in traced.consts]
    )

    def call(*arguments: Any) -> jax.Array:
        pairs = list(zip(jax.tree.leaves(arguments), (a.dtype for a in program.in_avals), strict=True))
        fits = all(np.can_cast(jnp.result_type(x), dtype, "same_kind") for x, dtype in pairs)
        if jnp.result_type(float) != precision or not fits:
            return function(*arguments)
        return jaxpr_as_fun(program)(*(jnp.asarray(x, dtype) for x, dtype in pairs))[0]

    return call


def unshared(tree: T) -> T:
    """With a new view of each NumPy array. JAX takes one that a trace holds to have its precision."""
    return jax.tree.map(lambda x: x.view() if isinstance(x, np.ndarray) else x, tree)


def calls_lapack(function: Callable[..., object], *example: object) -> bool:
    """Whether `function` factors a matrix, as `jnp.linalg.inv` and `eigh` do."""

    def search(program: Jaxpr) -> bool:
        return any(e.primitive.name in LAPACK for e in program.eqns) or any(map(search, subjaxprs(program)))

    return search(jax.make_jaxpr(function)(*example).jaxpr)


@contextmanager
def checked_indices() -> Iterator[None]:
    """Refuse `at.x[2]` in two dimensions, which JAX would read as `at.x[1]`."""
    before = jax.config.values["jax_check_static_indices"]
    jax.config.update("jax_check_static_indices", True)
    try:
        yield
    except IndexError as error:
        raise InputError(
            f"A function of the point indexes beyond the end of an array: {error}. at.x and the last axis of "
            "grad have one entry for each dimension of space, counted from 0; time is at.t."
        ) from error
    finally:
        jax.config.update("jax_check_static_indices", before)


def forgetful_jit(function: Callable[P, T]) -> Callable[P, T]:
    """`jax.jit` for a function of pytrees that hold a user's form. It keeps only the latest programs.

    A plain `jit` would keep every form of a sweep alive, with its megabytes of compiled code.
    """

    @lru_cache(PROGRAMS)
    def compiled(structure: Any) -> Callable[..., T]:
        def flat(leaves: list[jax.Array]) -> T:  # or JAX's own caches would keep the structure
            arguments, named = jax.tree.unflatten(structure, leaves)
            return function(*arguments, **named)

        return jax.jit(flat)

    @wraps(function)
    def call(*arguments: P.args, **named: P.kwargs) -> T:
        leaves, structure = jax.tree.flatten((arguments, named))
        return compiled(structure)(leaves)

    return call
