"""Where an assembler evaluates its equations, and the compiled calls that do so."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.sparse import BCOO
from jax.tree_util import Partial

from jaxprec.errors import InputError
from jaxprec.system.unknowns import Unknowns
from jaxprec.tracing import forgetful_jit

AT_ZERO = (
    " The equations were taken at u = 0. If they are nonlinear and break down there, as a norm or a power of "
    "u does, start elsewhere with Field(initial=...)."
)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Stage:
    """The arguments of F(u, u_t, u_tt, t), and what its Jacobian is taken with respect to."""

    states: tuple[Any, ...]  # u, u_t and u_tt, each (N,)
    slopes: tuple[Any, ...]  # the derivative of each with respect to the Jacobian's variable
    time: Any
    new: Any  # (N,) the level on which the constraints hold,
    end: Any  # its time,
    own: Any  # and its derivative with respect to the Jacobian's variable
    args: dict[str, Any] = field(default_factory=dict)  # numbers, and functions of the point

    @classmethod
    def steady(cls, u: Any) -> Stage:
        zero, one = np.zeros((), u.dtype), np.ones((), u.dtype)
        rest = (jnp if isinstance(u, jax.core.Tracer) else np).zeros(u.shape, u.dtype)
        return cls((u, rest, rest), (one, zero, zero), zero, u, zero, one)

    def at_end(self) -> Stage:
        """For an equation with no time derivative, which then holds at each level as the constraints do."""
        return replace(self, states=(self.new,), slopes=(self.own,), time=self.end)


def with_args(equations: Partial, args: dict[str, Any], stage: Stage) -> tuple[jax.Array, BCOO]:
    return equations(replace(stage, args=args))


@forgetful_jit
def jacobian_at(linearise: Partial, stage: Stage) -> tuple[jax.Array, BCOO]:
    return linearise(stage)


@forgetful_jit
def residual_at(linearise: Partial, stage: Stage) -> jax.Array:
    return linearise(stage)[0]  # the compiler drops the Jacobian


def checked(linearise: Partial, stage: Stage, unknowns: Unknowns) -> tuple[np.ndarray, BCOO]:
    """The residual and the Jacobian, refused unless they are finite."""
    residual, matrix = jacobian_at(linearise, stage)
    if isinstance(residual, jax.core.Tracer):
        raise InputError("A System cannot be built under jit, grad or vmap. Use `assemble` for that.")
    refuse_infinite(
        "A coefficient", np.asarray(matrix.indices)[~np.isfinite(matrix.data), 0], stage, unknowns
    )
    return finite(residual, stage, unknowns), matrix


def finite(residual: Any, stage: Stage, unknowns: Unknowns) -> np.ndarray:
    refuse_infinite("A source or boundary value", np.flatnonzero(~np.isfinite(residual)), stage, unknowns)
    return np.asarray(residual)


def refuse_infinite(cause: str, rows: np.ndarray, stage: Stage, unknowns: Unknowns) -> None:
    if len(rows):
        when = f", in the step to t = {stage.end:g}" if stage.end else ""
        raise InputError(
            f"{cause} is NaN or infinite in {len(np.unique(rows))} equations, first in that of "
            f"{unknowns.describe(rows[0])}{when}.{'' if np.any(stage.new) else AT_ZERO}"
        )
