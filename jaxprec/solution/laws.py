"""A user's function of `(u, at)`, evaluated from a solution's values and derivatives."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from jaxprec.errors import InputError
from jaxprec.fem.form import Jet
from jaxprec.mapping import pointwise
from jaxprec.solution.contents import Contents
from jaxprec.system import At, args_at
from jaxprec.tracing import checked_indices
from jaxprec.typing import Numbers, PyTree

Law = Callable[[PyTree, At], PyTree]


def over_points(solution: Contents, law: Law, space: int) -> Callable[..., PyTree]:
    """`law` as a function of the jets (n, components, 1 + D), the points (n, D), and any normals and sizes.

    The first `space` of the D coordinates are those of space, and another is the time.
    """
    if not callable(law):
        raise InputError(f"Expected a function (u, at), such as `lambda u, at: u.val`, not {law!r}.")
    sizes = list(solution.dofs.fields.values())
    parts = [
        end - 1 if n == 1 else slice(end - n, end) for end, n in zip(np.cumsum(sizes), sizes, strict=True)
    ]

    def at_point(jet: jax.Array, x: jax.Array, normal: jax.Array | None, h: jax.Array | None) -> PyTree:
        u = [Jet(jet[k, 0], jet[k, 1 : 1 + space], tuple(jet[k, 1 + space :].T)) for k in parts]
        at = At(x[:space], x[space:].sum(), normal, h, args_at(solution.args, x[:space]))
        if (result := law(tuple(u) if u[1:] else u[0], at)) is None:
            raise InputError("The function of (u, at) returned None.")
        return jax.tree.map(jnp.asarray, result)

    def evaluate(
        jets: Numbers, x: Numbers, normals: Numbers | None = None, h: Numbers | None = None
    ) -> PyTree:
        with checked_indices():
            return pointwise(at_point, jets, x, None if normals is None else normals[:, :space], h)

    return evaluate
