"""A weak form at one point, as a function of its fields' values and derivatives.

For each field these are an array z of shape (width, components): the value, the derivative along each axis,
and if the form reads them the d² second derivatives. The form is linear in the test function's z, so its
derivative with respect to that is a flux g(z), of the same shapes.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxprec.errors import InputError
from jaxprec.frozen import Frozen, by_content
from jaxprec.system import At
from jaxprec.system.missing import MissingFeature
from jaxprec.tracing import calls_lapack, depends_on_input, switches_on_input
from jaxprec.typing import Numbers

Z = Sequence[Numbers]
"""The z, or the flux, of each field."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Jet:
    """A field or a test function at one point. `grad[i, j]` is the derivative of component i along x_j."""

    val: jax.Array
    grad: jax.Array
    rates: tuple[jax.Array, ...] = ()  # `dt` and `dtt`
    second: jax.Array | None = None  # `hess`, in the forms that read it
    rate_grad: jax.Array | None = None  # the gradient of `dt`
    previous: tuple[jax.Array, jax.Array] | None = None  # the value and the gradient after the last step

    @property
    def rate(self) -> Jet:
        """The derivative in time as a jet of its own, with `val` and `grad`."""
        if self.rate_grad is None:
            raise InputError(
                "u.rate exists only in the form of a march. On a space-time mesh, add a field for u.dt."
            )
        return Jet(self.dt, self.rate_grad)

    @property
    def old(self) -> Jet:
        """The field after the last step that was accepted, with `val` and `grad`."""
        if self.previous is None:
            raise InputError("u.old exists only in the form of a march, on a mesh in space alone.")
        return Jet(*self.previous)

    def d(self, *axes: int) -> jax.Array:
        """The derivative along each of `axes` in turn: `d(0, 1)` is ∂²/∂x∂y."""
        if len(axes) > 2:
            raise InputError(
                f"On a mesh derivatives go to the second order, and d{axes} is of order {len(axes)}. Add a "
                "field for a second derivative, or use fdm.system on a grid."
            )
        if len(axes) == 2:
            return self.hess[(..., *axes)]
        return (self.grad if axes else self.val)[(..., *axes)]

    @property
    def hess(self) -> jax.Array:
        """The second derivatives in space, inside the cell: `hess[..., j, k]` is along x_j and x_k."""
        if self.second is None:
            raise MissingFeature("hess", "u.hess and u.laplacian exist only in a weak form.")
        return self.second

    @property
    def laplacian(self) -> jax.Array:
        """The trace of `hess`, in the field's shape."""
        return jnp.trace(self.hess, axis1=-2, axis2=-1)

    @property
    def dt(self) -> jax.Array:
        """The derivative in time."""
        if not self.rates:
            raise InputError("A test function has a time derivative only on a mesh from `Mesh.extrude`.")
        return self.rates[0]

    @property
    def dtt(self) -> jax.Array:
        """The second derivative in time."""
        if len(self.rates) < 2:
            raise InputError(
                "Only a field that is marched has dtt. On a space-time mesh, add a field for u.dt."
            )
        return self.rates[1]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Integrand:
    """A traced weak form as a function of z.

    Its methods take `states`: the z of the fields, and then those of any time derivatives.

    Attributes:
        function: from the fields' jets, the test functions' jets and the `At` to the integrand.
    """

    function: Frozen

    def __call__(self, states: Sequence[Z], test: Z, at: At) -> jax.Array:
        padded = [*states, *[self.zeros] * (3 - len(states))]
        return self.function(self.jets(*padded), self.jets(test), at).astype(float)

    @property
    def zeros(self) -> list[np.ndarray]:
        """A z of zeros."""
        return [np.zeros((_width(jet), jet.val.size)) for jet in self.function.example[0]]

    @property
    def at(self) -> At:
        """The example `At` that the form was traced with."""
        return self.function.example[2]

    @property
    def time_orders(self) -> list[int]:
        """The highest time derivative of each field that the form uses. `u.old` takes the place of u_tt."""
        return [
            2 if jet.rates[1] or any(jet.previous) else int(jet.rates[0] or jet.rate_grad)
            for jet in self.function.reads[0]
        ]

    @property
    def reads(self) -> At:
        """An `At` of flags: whether the form depends on each attribute, on either side of a facet."""
        return jax.tree.map(lambda *flags: any(flags), *self.function.reads[2].sides)

    def jets(self, z: Z, *rates: Z) -> list[Jet]:
        """Each field's jet, from its z and from those of u_t and of u_tt or the last step's values."""
        jets = []
        for k, example in enumerate(self.function.example[0]):
            jet = _jet(jnp.asarray(z[k]), example)
            if rates:
                rate, second = (_jet(jnp.asarray(state[k]), example) for state in rates)
                previous = second.val, second.grad
                jet = replace(jet, rates=(rate.val, second.val), rate_grad=rate.grad, previous=previous)
            jets.append(jet)
        return jets

    def flux(self, states: Sequence[Z], at: At) -> Z:
        """The form's derivative in the test functions' z."""
        return jax.grad(self, argnums=1)(states, self.zeros, at)

    @by_content
    def calls_lapack(self) -> bool:
        return calls_lapack(self.function, *self.function.example)

    @by_content
    def is_linear(self) -> bool:
        """Whether the form is affine in the fields and their time derivatives."""
        if self.function.powers_of(0).high <= 1:
            return True
        jets, tests, at = self.function.example

        def value(u: Sequence[Jet]) -> jax.Array:
            return self.function(u, tests, at)

        return not (switches_on_input(value, jets) or depends_on_input(_derivative(value, jets), jets))

    @by_content
    def is_linear_in_test(self) -> bool:
        jets, tests, at = self.function.example
        return not depends_on_input(_derivative(lambda v: self.function(jets, v, at), tests), tests)

    @by_content
    def has_fixed_tangent(self) -> bool:
        """Whether the form's derivative in the fields is the same at all times."""
        jets, tests, at = self.function.example

        def tangent(t: jax.Array) -> jax.Array:
            return _derivative(lambda u: self.function(u, tests, replace(at, t=t)), jets)(jets)

        return not (self.reads.t and depends_on_input(tangent, at.t))


def _jet(z: jax.Array, example: Jet) -> Jet:
    """One field's z as a jet in the shapes of the `example`."""
    dim = example.grad.shape[-1]
    hess = None if example.second is None else z[1 + dim :].T.reshape(example.second.shape)
    return Jet(z[0].reshape(example.val.shape), z[1 : 1 + dim].T.reshape(example.grad.shape), second=hess)


def _width(jet: Jet) -> int:
    """The number of rows of a jet's z."""
    dim = jet.grad.shape[-1]
    return 1 + dim + (0 if jet.second is None else dim**2)


def _derivative(function: Callable[[Any], jax.Array], direction: Any) -> Callable[[Any], jax.Array]:
    """The directional derivative of a function."""
    return lambda x: jax.jvp(function, (x,), (direction,))[1]
