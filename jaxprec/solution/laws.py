"""A user's function of `(u, at)`, evaluated from a solution's values and derivatives."""

from collections.abc import Callable
from operator import itemgetter

import jax
import jax.numpy as jnp
import numpy as np

from jaxprec.errors import InputError
from jaxprec.fem.integrand import Jet
from jaxprec.frozen import Frozen, checked_indices
from jaxprec.kernels import POINTS, is_tracing, over_rows
from jaxprec.mapping import pointwise
from jaxprec.solution.batches import Batch
from jaxprec.solution.contents import Contents
from jaxprec.system import At, args_at
from jaxprec.typing import PyTree

Law = Callable[[PyTree, At], PyTree]


def require_function(law: object) -> None:
    """Refuse a `law` that cannot be called."""
    if not callable(law):
        raise InputError(f"Expected a function (u, at), such as `lambda u, at: u.val`, not {law!r}.")


def over_points(solution: Contents, law: Law, space: int) -> Callable[..., PyTree]:
    """`law` as a function of the jets, the points (n, D), and any normals, cell sizes and places.

    The first `space` of the D coordinates are those of space, and another is the time. A jet (components,
    ...) holds the value, the derivatives in space and any in time.
    """
    at_point = _at_point(solution, law, space)

    def evaluate(*rows: PyTree) -> PyTree:
        with checked_indices():
            return pointwise(at_point, *rows)

    return evaluate


def on_batches(solution: Contents, law: Law) -> Callable[[Batch, np.ndarray, np.ndarray], PyTree]:
    """From a batch, its points with any time, and the jets there to `law`'s values.

    They are in NumPy's float64, or under a transformation in JAX.
    """
    traced = jax.jit(over_points(solution, law, solution.space))
    frozen: Frozen | None = None  # so that another call with the same law, on any mesh, compiles nothing

    def evaluate(batch: Batch, x: np.ndarray, jets: np.ndarray) -> PyTree:
        nonlocal frozen
        rows = jets, x, batch.normals, batch.h, batch.places
        if is_tracing():
            return traced(*rows)
        with jax.enable_x64(True):
            if frozen is None:
                first = jax.tree.map(itemgetter(0), rows)
                frozen = Frozen(_at_point(solution, law, solution.space), *first)
            return over_rows(frozen, rows, 2 * POINTS)

    return evaluate


def _at_point(solution: Contents, law: Law, space: int) -> Callable[..., PyTree]:
    """`over_points` for one point."""
    require_function(law)
    args = solution.given | solution.args
    sizes = list(solution.dofs.fields.values())
    ends = np.cumsum(sizes)
    parts = [end - 1 if size == 1 else slice(end - size, end) for end, size in zip(ends, sizes, strict=True)]

    def at_point(
        jet: jax.Array, x: jax.Array, normal: PyTree = None, h: PyTree = None, place: PyTree = None
    ) -> PyTree:
        u = [Jet(jet[k, 0], jet[k, 1 : 1 + space], tuple(jet[k, 1 + space :].T)) for k in parts]
        normal = None if normal is None else normal[:space]
        at = At(x[:space], x[space:].sum(), normal, h, args_at(args, x[: solution.dofs.dim], place))
        result = law(tuple(u) if len(u) > 1 else u[0], at)
        if result is None:
            raise InputError("The function of (u, at) returned None.")
        return jax.tree.map(jnp.asarray, result)

    return at_point
