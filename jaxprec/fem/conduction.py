"""Heat conduction."""

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from jaxprec.errors import InputError
from jaxprec.fem.coefficient import Coefficient, check_coefficient, coefficient_at
from jaxprec.system import At


@dataclass(frozen=True, eq=False)
class Conduction:
    """What `heat` returns: a weak form that knows its flux."""

    conductivity: Coefficient
    capacity: Coefficient | None
    source: Coefficient | None

    def __call__(self, u: Any, v: Any, at: At) -> jax.Array:
        total = -self.flux(u, at) @ v.grad
        if self.capacity is not None:
            total += coefficient_at("capacity", self.capacity, at) * u.dt * v.val
        if self.source is not None:
            total -= coefficient_at("source", self.source, at) * v.val
        return total

    def flux(self, u: Any, at: At) -> jax.Array:
        """The heat flux −k∇u, (d,)."""
        if isinstance(u, tuple) or u.val.shape:
            raise InputError("Heat conduction needs one scalar field, the temperature, and not in a list.")
        dim = len(u.grad)
        k = coefficient_at("conductivity", self.conductivity, at, (), (dim, dim))
        return -(k @ u.grad if k.ndim else k * u.grad)


def heat(
    conductivity: Coefficient, *, capacity: Coefficient | None = None, source: Coefficient | None = None
) -> Conduction:
    """The weak form of c u_t − ∇·(k∇u) = f. A boundary with no condition is insulated.

    Each coefficient is a constant, a function of `at`, or the name of one of the system's args. The form's
    `flux(u, at)` is −k∇u, for `sol.flux` and `sol.integrate`.

    Args:
        conductivity: k, a number or a tensor (d, d).
        capacity: c, the density times the specific heat. Without it the problem is steady.
        source: f, the heat released in a unit of volume and time.

    Example:
        >>> steel = heat(35.0, capacity=7200 * 440.5)
    """
    check_coefficient("conductivity", conductivity, _is_definite, "positive, or a positive definite matrix")
    check_coefficient("capacity", capacity, lambda c: c > 0, "positive, or None for a steady problem")
    check_coefficient("source", source, np.isfinite, "finite")
    return Conduction(conductivity, capacity, source)


def _is_definite(k: np.ndarray) -> bool:
    k = np.atleast_2d(k)
    return k.shape == (len(k), len(k)) and bool(np.linalg.eigvalsh(k + k.T).min() > 0)
