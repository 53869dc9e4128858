"""Incompressible flow."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxprec.errors import InputError
from jaxprec.fem.coefficient import Coefficient, check_coefficient, coefficient_at
from jaxprec.system import At


@dataclass(frozen=True, eq=False)
class Flow:
    """What `navier_stokes` returns: a weak form that knows its stress."""

    viscosity: Coefficient
    force: Coefficient | None
    steady: bool
    stabilised: bool

    def __call__(self, fields: Any, tests: Any, at: At) -> jax.Array:
        u, p = _checked(fields, at)
        v, q = tests
        nu = self._viscosity(at)
        inertia = (0 if self.steady else u.dt) + u.grad @ u.val
        if self.force is not None:
            inertia -= coefficient_at("force", self.force, at, at.x.shape, (), (1,))
        galerkin = inertia @ v.val + nu * jnp.vdot(v.grad, u.grad) - p.val * jnp.trace(v.grad)
        galerkin += q.val * jnp.trace(u.grad)
        if not self.stabilised:
            return galerkin
        tau = (4 * u.val @ u.val / at.h**2 + (12 * nu / at.h**2) ** 2) ** -0.5
        return galerkin + tau * (inertia + p.grad) @ (v.grad @ u.val + q.grad)

    def stress(self, fields: Any, at: At) -> jax.Array:
        """The stress tensor over the density, ν (∇u + ∇uᵀ) − p I, (d, d)."""
        u, p = _checked(fields, at)
        return self._viscosity(at) * (u.grad + u.grad.T) - p.val * jnp.eye(len(at.x))

    def _viscosity(self, at: At) -> jax.Array:
        return coefficient_at("viscosity", self.viscosity, at, (), (1,)).reshape(())


def navier_stokes(
    viscosity: Coefficient, force: Coefficient | None = None, *, steady: bool = True, stabilised: bool = False
) -> Flow:
    """The weak form of u_t + (u·∇)u + ∇p − ν Δu = f and ∇·u = 0, for the fields [velocity, pressure].

    Where the velocity has no Dirichlet value the outlet is free, ν ∂u/∂n = p n. If it has one everywhere,
    pin the pressure. Each coefficient is a constant, a function of `at`, or the name of one of the system's
    args. The form's `stress(fields, at)` is for `sol.flux` and `sol.integrate`.

    Args:
        viscosity: the kinematic viscosity ν.
        force: f, (d,).
        steady: whether to leave u_t out.
        stabilised: False suits Taylor-Hood elements, a velocity of one degree more than the pressure.
            True adds the SUPG and PSPG terms that degree 1 for both needs.
    """
    check_coefficient("viscosity", viscosity, lambda nu: nu > 0, "positive")
    check_coefficient("force", force, np.isfinite, "finite")
    return Flow(viscosity, force, steady, stabilised)


def _checked(fields: Any, at: At) -> tuple[Any, Any]:
    if not isinstance(fields, tuple) or [f.val.shape for f in fields] != [at.x.shape, ()]:
        raise InputError(
            f"A flow needs two fields: a velocity of shape {at.x.shape}, then a scalar pressure."
        )
    return fields
