"""The arguments of a system's residual, evaluating it and its Jacobian, and checking that they are finite."""

from __future__ import annotations

from contextlib import nullcontext
from dataclasses import dataclass, field, replace

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.sparse import BCOO
from jax.tree_util import Partial

from jaxprec.devices import cpu_scope
from jaxprec.errors import InputError
from jaxprec.kernels import is_tracing
from jaxprec.system.at import Values
from jaxprec.system.dofmap import DofMap
from jaxprec.typing import Numbers, PyTree

AT_ZERO = (
    " The equations were taken at u = 0. If they are nonlinear and break down there, as a norm or a power of "
    "u does, start elsewhere with Field(initial=...)."
)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class ResidualArgs:
    """The arguments of F(u, u_t, u_tt, t), and what its Jacobian is taken with respect to.

    A time scheme may evaluate the equations between time levels, but the constraints hold at the new level.

    Attributes:
        states: u, u_t and u_tt, each (N,).
        derivatives: that of each state in the Jacobian's variable, a scalar. Empty if no Jacobian is wanted.
        time: t.
        new: (N,) the new level.
        end: the time of the new level.
        new_derivative: the derivative of the new level in the Jacobian's variable.
        args: the system's args, as numbers and functions of the point.
    """

    states: tuple[Numbers, ...]
    derivatives: tuple[Numbers, ...]
    time: PyTree
    new: Numbers
    end: Numbers
    new_derivative: Numbers
    args: Values = field(default_factory=dict)

    @classmethod
    def steady(cls, u: Numbers) -> ResidualArgs:
        """The arguments of a steady F(u), with its Jacobian in u."""
        zero = np.zeros((), u.dtype)
        one = np.ones((), u.dtype)
        no_rate = (jnp if isinstance(u, jax.core.Tracer) else np).zeros(u.shape, u.dtype)
        return cls((u, no_rate, no_rate), (one, zero, zero), time=zero, new=u, end=zero, new_derivative=one)

    def up_to_order(self, order: int) -> ResidualArgs:
        """These arguments without the time derivatives of u above `order`."""
        states = self.states[: 1 + order]
        return replace(self, states=states, derivatives=self.derivatives[: len(states)])

    def at_end(self) -> ResidualArgs:
        """The arguments for an equation with no time derivative, which holds at the new level."""
        derivatives = (self.new_derivative,) if self.derivatives else ()
        return replace(self, states=(self.new,), derivatives=derivatives, time=self.end)


def with_args(equations: Partial, args: Values, inputs: ResidualArgs) -> tuple[jax.Array, BCOO]:
    """A system's `function`, evaluated with these `args`."""
    return equations(replace(inputs, args=args))


def tangent_at(linearise: Partial, inputs: ResidualArgs) -> tuple[Numbers, BCOO]:
    """The residual and its Jacobian. Unless the caller is being traced, the kernels run on the CPU."""
    with nullcontext() if is_tracing() else cpu_scope():
        return linearise(inputs)


def residual_at(linearise: Partial, inputs: ResidualArgs) -> PyTree:
    """The residual alone, (N,)."""
    return tangent_at(linearise, replace(inputs, derivatives=()))[0]


def finite_tangent(linearise: Partial, inputs: ResidualArgs, dofs: DofMap) -> tuple[np.ndarray, BCOO]:
    """The residual and its Jacobian, refused unless they are finite."""
    residual, matrix = tangent_at(linearise, inputs)
    if isinstance(residual, jax.core.Tracer):
        raise InputError("A System cannot be built under jit, grad or vmap. Use `assemble` for that.")
    refuse_infinite("A coefficient", infinite_rows(matrix), inputs, dofs)
    return finite(residual, inputs, dofs), matrix


def finite(residual: Numbers, inputs: ResidualArgs, dofs: DofMap) -> np.ndarray:
    """The residual on the host, refused unless it is finite."""
    refuse_infinite("A source or boundary value", np.flatnonzero(~np.isfinite(residual)), inputs, dofs)
    return np.asarray(residual)


def infinite_rows(matrix: BCOO) -> np.ndarray:
    """The row of each entry that is NaN or infinite."""
    return np.asarray(matrix.indices)[~np.isfinite(np.asarray(matrix.data)), 0]


def refuse_infinite(cause: str, rows: np.ndarray, inputs: ResidualArgs, dofs: DofMap) -> None:
    """If some `rows` are NaN or infinite, raise an error that blames `cause` and names the first."""
    if len(rows):
        when = f", in the step to t = {inputs.end:g}" if inputs.end else ""
        advice = "" if np.any(inputs.new) else AT_ZERO
        raise InputError(
            f"{cause} is NaN or infinite in {len(np.unique(rows))} equations, first in that of "
            f"{dofs.describe(rows[0])}{when}.{advice}"
        )
