"""The paper's loss, for a training loop that is not ours."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxprec import linalg
from jaxprec.errors import InputError
from jaxprec.implicit.host import Host
from jaxprec.implicit.model import Model, Parts, placed
from jaxprec.linalg import Preconditioner, Preconditioning
from jaxprec.system import Args, ResidualArgs, System
from jaxprec.system.field import Values


def preconditioned_loss(
    system: System, preconditioner: Preconditioning = linalg.ilu
) -> Callable[..., jax.Array]:
    """The mean square of P⁻¹F(values, args), as a pure function for jit, vmap and grad.

    It is near the mean square distance from the discrete solution, for args near those that P was made at.
    So give the system typical ones. A batch under `vmap` shares P, through one many-column solve.

    Args:
        system: a steady one, from `fem.system` or `fdm.system`. P is made of its `matrix`.
        preconditioner: as for `Train`. None gives the plain residual.

    Returns:
        `loss(values, args=None)`, in the caller's precision. `values` (N,) are at `system.points`, and `args`
        replaces some of the system's, as for `differentiable`.

    Example:
        >>> loss = jp.preconditioned_loss(system)
        >>> mean = jax.vmap(lambda k: loss(model(k), {"k": k}))(batch).mean()
    """
    model = Model(system, "jp.preconditioned_loss")
    if model.system.is_time_dependent or model.system is not system:
        raise InputError("jp.preconditioned_loss takes a steady, real system. Make time an axis of the mesh.")
    host = Host(system)
    with jax.enable_x64(True):
        made = linalg.as_factory(preconditioner).build(linalg.to_scipy(system.matrix))
    by_precision: dict[np.dtype, Preconditioner] = {}

    @jax.jit
    def mean_square(P: Preconditioner, parts: Parts, changes: Values, values: jax.Array) -> jax.Array:
        discretisation, args, _ = model.at(parts, changes, host)
        residual = discretisation.residual(replace(ResidualArgs.steady(values), args=args))
        return jnp.mean(P.solve(residual) ** 2)

    def loss(values: ArrayLike, args: Args | None = None) -> jax.Array:
        if (values := jnp.asarray(values, float)).shape != (system.size,):
            raise InputError(
                f"Expected values of shape ({system.size},), not {values.shape}. Map a batch with vmap."
            )
        if values.dtype not in by_precision:
            by_precision[values.dtype] = placed(made)
        with host.raising():
            return mean_square(by_precision[values.dtype], model.parts, model.checked(args), values)

    return loss
