"""Linear elasticity."""

from dataclasses import dataclass
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np

from jaxprec.errors import InputError
from jaxprec.fem.coefficient import Coefficient, check_coefficient, coefficient_at
from jaxprec.system import At

Plane = Literal["stress", "strain"]


@dataclass(frozen=True, eq=False)
class Solid:
    """What `elasticity` returns: a weak form that knows its stress."""

    young: Coefficient
    poisson: Coefficient
    plane: Plane | None
    force: Coefficient | None
    density: Coefficient | None

    def __call__(self, u: Any, v: Any, at: At) -> jax.Array:
        total = jnp.vdot(v.grad, self.stress(u, at))
        if self.density is not None:
            total += coefficient_at("density", self.density, at) * u.dtt @ v.val
        if self.force is not None:
            total -= coefficient_at("force", self.force, at, v.val.shape) @ v.val
        return total

    def stress(self, u: Any, at: At) -> jax.Array:
        """The stress tensor, (d, d)."""
        return self._stress_in_3d(u, at)[: len(u.val), : len(u.val)]

    def von_mises(self, u: Any, at: At) -> jax.Array:
        """The equivalent stress. In plane strain it includes σ_zz."""
        stress = self._stress_in_3d(u, at)
        return jnp.sqrt(1.5) * jnp.linalg.norm(stress - jnp.trace(stress) / 3 * jnp.eye(3))

    def _stress_in_3d(self, u: Any, at: At) -> jax.Array:
        """The stress (3, 3) by Hooke's law, also for a problem in a plane."""
        dim = len(at.x)
        if dim == 1 or isinstance(u, tuple) or u.val.shape != (dim,):
            raise InputError(
                "Elasticity needs a mesh in 2D or 3D and one field, not in a list: the displacement, with "
                "shape=(2,) or (3,) to match."
            )
        if dim == 2 and self.plane is None:
            raise InputError(
                'Elasticity in 2D needs plane="stress", for a thin plate, or plane="strain", for a long body.'
            )
        if dim == 3 and self.plane is not None:
            raise InputError(f"plane={self.plane!r} is for a mesh in 2D. Leave it out in 3D.")
        young = coefficient_at("Young's modulus", self.young, at)
        nu = coefficient_at("Poisson's ratio", self.poisson, at)
        strain = jnp.pad((u.grad + u.grad.T) / 2, (0, 3 - dim))
        if self.plane == "stress":
            volumetric = np.diag([1, 1, 0]) / (1 - nu)
        else:
            volumetric = np.eye(3, dtype=int) / (1 - 2 * nu)
        return young / (1 + nu) * (strain + nu * jnp.trace(strain) * volumetric)


def elasticity(
    young: Coefficient,
    poisson: Coefficient,
    *,
    plane: Plane | None = None,
    force: Coefficient | None = None,
    density: Coefficient | None = None,
) -> Solid:
    """The weak form of ρ u_tt − ∇·σ = f, for an isotropic solid. A boundary with no condition is free.

    Each coefficient is a constant, a function of `at`, or the name of one of the system's args. The form's
    `stress(u, at)` and `von_mises(u, at)` are for `sol.flux` and `sol.integrate`.

    Args:
        young: Young's modulus.
        poisson: Poisson's ratio.
        plane: in 2D, "stress" for a thin plate or "strain" for a long body. Forces are per unit thickness.
        force: f, the force on a unit of volume, (d,).
        density: ρ. It adds inertia, for a march, and no weight: that is a `force`.

    Example:
        >>> steel = elasticity(210e9, 0.3, plane="stress", force=(0, -7850 * 9.81))
    """
    if plane not in (None, "stress", "strain"):
        raise InputError(f'plane must be "stress" or "strain", or None in 3D, not {plane!r}.')
    check_coefficient("Young's modulus", young, lambda e: e > 0, "positive")
    check_coefficient("Poisson's ratio", poisson, lambda nu: (nu > -1) & (nu <= 0.5), "between -1 and 0.5")
    if plane != "stress":
        remedy = "below 0.5 (an incompressible solid needs a form with a pressure field)"
        check_coefficient("Poisson's ratio", poisson, lambda nu: nu < 0.5, remedy)
    check_coefficient("force", force, np.isfinite, "finite")
    check_coefficient("density", density, lambda rho: rho > 0, "positive, or None for a static problem")
    return Solid(young, poisson, plane, force, density)
