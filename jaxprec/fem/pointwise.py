"""The form's own kernel: its flux, and the flux's derivative, at each quadrature point."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp

from jaxprec.fem.integrand import Integrand, Z
from jaxprec.fem.points import Points, matmul
from jaxprec.kernels import kernel
from jaxprec.system import At
from jaxprec.system.point_args import PointArgs
from jaxprec.typing import Numbers, PyTree


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Pointwise:
    """A form, with what all the points of an integral share.

    Its methods take one point, and as `data` that point's row of the mesh data, for each adjacent cell.

    Attributes:
        derivatives: that of each state in the Jacobian's variable. Empty for no Jacobian.
        metric: (d, d) of the reference cell.
        scale: the factor of `at.h`.
    """

    integrand: Integrand
    time: Any
    derivatives: tuple[Numbers, ...]
    args: PointArgs
    metric: Numbers
    scale: Numbers

    def __call__(self, point: Points, states: list[Z], data: PyTree) -> tuple[Z, Sequence[Z] | None]:
        """In ξ, the weighted flux of the `states`, and for each field its derivative in each field's z."""
        at = self.at(point, data)
        states = list(map(point.all_pushed, states))
        if not self.derivatives:
            return point.all_pulled(self.integrand.flux(states, at)), None

        def perturbed_flux(change: Z) -> tuple[Z, Z]:
            """The flux twice: to be differentiated, and as the auxiliary value."""
            change = point.all_pushed(change)
            perturbed = []
            for state, derivative in zip(states, self.derivatives, strict=True):
                perturbed.append([z + derivative * dz for z, dz in zip(state, change, strict=True)])
            flux = point.all_pulled(self.integrand.flux(perturbed, at))
            return flux, flux

        tangent, flux = jax.jacfwd(perturbed_flux, has_aux=True)(self.integrand.zeros)
        return flux, tangent

    def at(self, point: Points, data: PyTree) -> At:
        """The form's `at`. Between two cells it lies just inside each, so that coefficients may jump."""
        if point.minus is None:
            return self._in_cell(point, point.x, point.normal, data[0])
        normal: Any = point.normal
        size = point.volume ** (1 / len(point.x))
        depth = jax.lax.stop_gradient(1e-10 * size + 16 * jnp.finfo(size.dtype).eps * abs(point.x).max())
        plus = self._in_cell(point, point.x - depth * normal, normal, data[0])
        minus = self._in_cell(point.minus, point.minus.x + depth * normal, normal, data[1])
        return replace(plus, _minus=minus)

    def _in_cell(self, point: Points, x: jax.Array, normal: jax.Array | None, data: PyTree) -> At:
        h = point.volume ** (1 / len(x)) * self.scale
        metric = None
        if self.integrand.at.has_metric:
            metric = matmul(point.inverse, matmul(self.metric, point.inverse.T)) / self.scale**2
        return At(x, self.time, normal, h, self.args.at(x, data), metric)


@kernel
def fluxes(form: Pointwise, points: Points, states: list[Z], data: PyTree) -> tuple[Z, Sequence[Z] | None]:
    """`form` at many points, over which the other arguments have a first axis."""
    return jax.vmap(form)(points, states, data)
