"""Where an assembler evaluates its equations, and the compiled calls that do so."""

from __future__ import annotations

from contextlib import nullcontext
from dataclasses import dataclass, field, replace

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.sparse import BCOO
from jax.tree_util import Partial

from jaxprec.errors import InputError
from jaxprec.kernels import is_tracing
from jaxprec.mapping import cpu_scope
from jaxprec.system.dofmap import DofMap
from jaxprec.system.field import Values
from jaxprec.typing import Numbers, PyTree

AT_ZERO = (
    " The equations were taken at u = 0. If they are nonlinear and break down there, as a norm or a power of "
    "u does, start elsewhere with Field(initial=...)."
)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class ResidualArgs:
    """The arguments of F(u, u_t, u_tt, t), and what its Jacobian is taken with respect to."""

    states: tuple[Numbers, ...]  # u, u_t and u_tt, each (N,)
    derivatives: tuple[Numbers, ...]  # of each in the Jacobian's variable. Empty if no Jacobian is wanted
    time: PyTree
    new: Numbers  # (N,) the level on which the constraints hold,
    end: Numbers  # its time,
    new_derivative: Numbers  # and its derivative with respect to the Jacobian's variable
    args: Values = field(default_factory=dict)  # numbers, and functions of the point

    @classmethod
    def steady(cls, u: Numbers) -> ResidualArgs:
        zero, one = np.zeros((), u.dtype), np.ones((), u.dtype)
        rest = (jnp if isinstance(u, jax.core.Tracer) else np).zeros(u.shape, u.dtype)
        return cls((u, rest, rest), (one, zero, zero), zero, u, zero, one)

    def at_end(self) -> ResidualArgs:
        """For an equation with no time derivative, which then holds at each level as the constraints do."""
        derivatives = (self.new_derivative,) if self.derivatives else ()
        return replace(self, states=(self.new,), derivatives=derivatives, time=self.end)


def with_args(equations: Partial, args: Values, inputs: ResidualArgs) -> tuple[jax.Array, BCOO]:
    return equations(replace(inputs, args=args))


def jacobian_at(linearise: Partial, inputs: ResidualArgs) -> tuple[Numbers, BCOO]:
    """From the host, kernel by kernel, unless the caller is being traced."""
    with nullcontext() if is_tracing() else cpu_scope():
        return linearise(inputs)


def residual_at(linearise: Partial, inputs: ResidualArgs) -> PyTree:
    return jacobian_at(linearise, replace(inputs, derivatives=()))[0]


def checked(linearise: Partial, inputs: ResidualArgs, dofs: DofMap) -> tuple[np.ndarray, BCOO]:
    """The residual and the Jacobian, refused unless they are finite."""
    residual, matrix = jacobian_at(linearise, inputs)
    if isinstance(residual, jax.core.Tracer):
        raise InputError("A System cannot be built under jit, grad or vmap. Use `assemble` for that.")
    refuse_infinite(
        "A coefficient", np.asarray(matrix.indices)[~np.isfinite(np.asarray(matrix.data)), 0], inputs, dofs
    )
    return finite(residual, inputs, dofs), matrix


def finite(residual: Numbers, inputs: ResidualArgs, dofs: DofMap) -> np.ndarray:
    refuse_infinite("A source or boundary value", np.flatnonzero(~np.isfinite(residual)), inputs, dofs)
    return np.asarray(residual)


def refuse_infinite(cause: str, rows: np.ndarray, inputs: ResidualArgs, dofs: DofMap) -> None:
    if len(rows):
        when = f", in the step to t = {inputs.end:g}" if inputs.end else ""
        raise InputError(
            f"{cause} is NaN or infinite in {len(np.unique(rows))} equations, first in that of "
            f"{dofs.describe(rows[0])}{when}.{'' if np.any(inputs.new) else AT_ZERO}"
        )
