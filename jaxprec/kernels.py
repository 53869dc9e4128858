"""Code that runs in two ways: traced as a whole, or from the host, through kernels of a fixed length.

A kernel's program then depends on no mesh, and is compiled once. It runs on the CPU, even beside a GPU.
"""

from collections.abc import Callable
from functools import lru_cache, wraps
from operator import itemgetter
from typing import Any, ParamSpec, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import get_opaque_trace_state

from jaxprec.devices import cpu_scope
from jaxprec.mapping import pointwise
from jaxprec.typing import Numbers, PyTree

P = ParamSpec("P")
T = TypeVar("T")

PROGRAMS = 24  # the most compiled programs, for different forms, that one kernel keeps
POINTS = 2**12  # the points in one call of a kernel
BOUNDARY_POINTS = 2**9  # the points in one call on a boundary, which has fewer

FAST_COMPILATION: dict[str, Any] = {
    "xla_backend_optimization_level": 1,
    "xla_cpu_parallel_codegen_split_count": 2,
}
"""`compiler_options` that halve a CPU's time to compile. JAX refuses them inside another transformation."""
if jax.__version_info__ < (0, 11):
    FAST_COMPILATION["xla_cpu_use_fusion_emitters"] = False

with jax.ensure_compile_time_eval():
    _UNTRACED = get_opaque_trace_state()


def is_tracing() -> bool:
    """Whether the caller runs under jit, vmap, grad or another of JAX's transformations."""
    return get_opaque_trace_state() != _UNTRACED


def array_module() -> Any:
    """The module for work on indices: `jax.numpy` under a transformation, and otherwise NumPy."""
    return jnp if is_tracing() else np


def kernel(function: Callable[P, T]) -> Callable[P, T]:
    """`jax.jit` for a function of pytrees that may hold a user's form. It keeps only the latest programs.

    A plain `jit` would keep every form of a sweep alive, with its megabytes of compiled code. Under a
    transformation, the function is traced into the caller's program.
    """

    @lru_cache(PROGRAMS)
    def compiled(structure: Any) -> Callable[..., T]:
        # It takes only the leaves, or JAX's own caches would keep the structure, and the form in it, alive.
        def flat(leaves: list[jax.Array]) -> T:
            arguments, named = jax.tree.unflatten(structure, leaves)
            return function(*arguments, **named)

        flat.__name__ = function.__name__
        return jax.jit(flat, compiler_options=FAST_COMPILATION)

    @wraps(function)
    def call(*arguments: P.args, **named: P.kwargs) -> T:
        if is_tracing():
            return function(*arguments, **named)
        leaves, structure = jax.tree.flatten((arguments, named))
        # These are the settings of a solve, so that one program serves both inside and outside it.
        with jax.default_matmul_precision("highest"), cpu_scope():
            return compiled(structure)(leaves)

    return call


def over_rows(function: Callable[..., T], rows: PyTree, length: int) -> T:
    """`vmap(function)(*rows)`, where `function` is a pytree. The host maps `length` rows at a time."""
    if is_tracing():
        return pointwise(function, *rows)
    count = len(jax.tree.leaves(rows)[0])
    pieces = []
    for start in range(0, count, length):
        padded = np.arange(start, start + length).clip(max=count - 1)  # the last row pads the last chunk
        chosen = slice(start, start + length) if start + length <= count else padded
        chunk = jax.tree.map(itemgetter(chosen), on_host(rows))
        pieces.append(_mapped(function, chunk))
    return jax.tree.map(lambda *parts: np.concatenate(parts)[:count], *pieces)


def scatter_add(total: Any, places: Numbers, terms: Numbers) -> Any:
    """Add the `terms` to `total` at the indices `places`. On the host, `total` itself is changed."""
    if is_tracing():
        return jnp.asarray(total).at[places].add(jnp.reshape(terms, places.shape).astype(total.dtype))
    np.add.at(total, places.ravel(), np.asarray(terms).ravel())
    return total


@kernel
def _mapped(function: Callable[..., T], rows: PyTree) -> T:
    return pointwise(function, *rows)


def on_host(tree: T) -> T:
    """A pytree with NumPy's arrays for its leaves."""
    return jax.tree.map(np.asarray, tree)
