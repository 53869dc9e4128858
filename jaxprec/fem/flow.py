"""Incompressible flow."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp

from jaxprec.errors import InputError
from jaxprec.fem.form import WeakForm
from jaxprec.system import At


def navier_stokes(
    viscosity: float | Callable[[At], Any],
    force: Callable[[At], Any] | None = None,
    *,
    steady: bool = True,
    stabilised: bool = False,
) -> WeakForm:
    """The weak form of u_t + (u·∇)u + ∇p − ν Δu = f and ∇·u = 0, for the fields [velocity, pressure].

    Where the velocity has no Dirichlet value the outlet is free, ν ∂u/∂n = p n. If it has one everywhere,
    pin the pressure.

    Args:
        viscosity: the kinematic viscosity ν, or a function of `at` that gives it.
        force: f as a function of `at`, returning (d,).
        steady: whether to leave u_t out.
        stabilised: False suits Taylor-Hood elements, a velocity of degree 2 with a pressure of degree 1.
            True adds the SUPG and PSPG terms that degree 1 for both needs.
    """
    if isinstance(viscosity, int | float) and not viscosity > 0:
        raise InputError(f"The viscosity must be positive, not {viscosity}.")

    def form(fields: Any, tests: Any, at: At) -> Any:
        if not isinstance(fields, tuple) or [f.val.shape for f in fields] != [at.x.shape, ()]:
            raise InputError(
                f"A flow needs two fields: a velocity of shape {at.x.shape}, then a scalar pressure."
            )
        (u, p), (v, q) = fields, tests
        nu = viscosity(at) if callable(viscosity) else viscosity
        inertia = (0 if steady else u.dt) + u.grad @ u.val - (0 if force is None else jnp.asarray(force(at)))
        galerkin = inertia @ v.val + nu * jnp.vdot(u.grad, v.grad) - p.val * jnp.trace(v.grad)
        galerkin += q.val * jnp.trace(u.grad)
        if not stabilised:
            return galerkin
        tau = (4 * u.val @ u.val / at.h**2 + (12 * nu / at.h**2) ** 2) ** -0.5
        return galerkin + tau * (inertia + p.grad) @ (v.grad @ u.val + q.grad)

    return form
