"""What a differentiable solve returns."""

from __future__ import annotations

from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from jaxprec.errors import InputError
from jaxprec.implicit import integrals
from jaxprec.implicit.sampling import Sampler
from jaxprec.mesh import Where
from jaxprec.solution.laws import Law
from jaxprec.system.complex_valued import joined
from jaxprec.system.field import Values
from jaxprec.typing import Points, PyTree


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """The discrete solution at some args, as a pytree. All that it gives is differentiable in them.

    Example:
        >>> u = jp.differentiable(system)({"k": 2.0})
        >>> u.values, u([[0.5, 0.5]]), u.integrate(lambda u, at: u.grad @ at.normal, on="right")
    """

    _values: jax.Array
    _changes: Values  # the args that are not the system's own
    _sampler: Sampler = field(metadata={"static": True})

    @property
    def values(self) -> jax.Array:
        """The value of each unknown in the matrix's order, (N,), or after a march (len(times), N)."""
        return self._joined(self._values, -1)

    @property
    def times(self) -> np.ndarray | None:
        """Those that a march has kept, or None."""
        return self._sampler.times

    @property
    def points(self) -> jax.Array:
        """(N, d) the coordinates of each unknown, where any `geometry=` has moved it."""
        self._require_one()
        points = self._sampler.points(self._changes)
        return points[::2] if self._sampler.dofs.are_parts else points

    @property
    def components(self) -> np.ndarray:
        """(N,) which column of `u(points)` each unknown is a value of."""
        dofs = self._sampler.dofs
        return dofs.components[::2] // 2 if dofs.are_parts else dofs.components

    def __call__(self, points: Points) -> jax.Array:
        """Points (n, d) to values (n, components), or one point (d,) to (components,).

        After a march, time is one more column, the last. With `geometry=` the points are those of the moved
        domain. A point outside it is an error, or gives NaN if it is traced or the domain moves.
        """
        return self._jets(points, False)[..., 0]

    def grad(self, points: Points) -> jax.Array:
        """The derivatives (n, components, d) at points (n, d). After a march, time is the last."""
        return self._jets(points, True)[..., 1:]

    def integrate(
        self,
        integrand: Law,
        on: Where | None = None,
        *,
        time: ArrayLike | None = None,
        during: tuple[float, float] | bool | None = None,
        quadrature: int | None = None,
    ) -> PyTree:
        """The integral of `integrand(u, at)`, with the arguments of `Solution.integrate`, in JAX.

        After a march it has a leading axis over the times, unless one `time` or `during` is given.
        """
        self._require_one()
        values, changes = self._values, self._changes
        return integrals.integrate(self._sampler, values, changes, integrand, on, time, during, quadrature)

    def _jets(self, points: Points, has_slopes: bool) -> jax.Array:
        self._require_one()
        return self._joined(self._sampler.jets(self._values, self._changes, points, has_slopes), -2)

    def _joined(self, x: jax.Array, axis: int) -> jax.Array:
        return joined(x, axis) if self._sampler.dofs.are_parts else x

    def _require_one(self) -> None:
        if jnp.ndim(self._values) != 1 + (self.times is not None):
            raise InputError(
                f"This is a batch of results, with values of shape {jnp.shape(self._values)}. Read each "
                "inside the function that you map, or as jax.vmap(lambda u: u(points))(batch)."
            )

    def __repr__(self) -> str:
        shape = getattr(self._values, "shape", "unknown")
        return f"Result(of {', '.join(self._sampler.dofs.fields)}, with values of shape {shape})"
