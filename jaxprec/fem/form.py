"""A user's weak form, as a function of one flat vector of values and gradients."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxprec.errors import InputError
from jaxprec.fem.space import Field
from jaxprec.system import At, depends_on_input


@dataclass(frozen=True)
class Jet:
    """A field or a test function at one point. `grad[i, j]` is the derivative of component i along x_j."""

    val: jax.Array
    grad: jax.Array


WeakForm = Callable[[Any, Any, At], Any]
"""(u, v, at) to the integrand. u and v are `Jet`s, or tuples of them if the fields came as a list."""


@dataclass(frozen=True, eq=False)
class Form:
    function: WeakForm
    fields: tuple[Field, ...]
    several: bool
    dim: int
    on_facets: bool
    label: str

    @property
    def size(self) -> int:
        """The length of z: for each field, its value and then its derivative along each axis."""
        return (1 + self.dim) * sum(f.size for f in self.fields)

    def __call__(self, z: jax.Array, test: jax.Array, at: At) -> jax.Array:
        value = self.function(self._jets(z), self._jets(test), at)
        if value is None or jnp.size(value := jnp.asarray(value)) != 1 or jnp.iscomplexobj(value):
            got = "None" if value is None else f"{value.dtype} of shape {value.shape}"
            raise InputError(
                f"{self.label} must return one real number for one point, but it returned {got}. Contract "
                "vectors with `@` and matrices with `jnp.vdot`."
            )
        return value.reshape(()).astype(z.dtype)

    def flux(self, z: jax.Array, at: At) -> jax.Array:
        return jax.grad(self, argnums=1)(z, jnp.zeros_like(z), at)

    def tangent(self, z: jax.Array, at: At) -> jax.Array:
        return jax.jacfwd(self.flux)(z, at)

    def is_linear(self) -> bool:
        return not depends_on_input(
            lambda z: self.tangent(z, self._at(jnp.ones(self.dim))), np.ones(self.size)
        )

    def check_linear_in_test(self, points: np.ndarray) -> None:
        """Differentiation would silently drop a term without v, or with v twice. Look for one at `points`."""

        def untested(x: jax.Array) -> jax.Array:
            return self(jnp.linspace(1, 2, self.size), jnp.zeros(self.size), self._at(x))

        def slope(test: jax.Array) -> jax.Array:
            return jax.grad(self, argnums=1)(jnp.ones(self.size), test, self._at(jnp.ones(self.dim)))

        stray = np.asarray(jax.jit(jax.vmap(untested))(points))
        if np.nan_to_num(stray).any() or depends_on_input(slope, np.ones(self.size)):
            raise InputError(
                f"{self.label} is not linear in the test function. Each term needs v.val or v.grad as a "
                "factor exactly once: a source f enters as `- f * v.val`."
            )

    def _at(self, x: jax.Array) -> At:
        return At(x, jnp.ones(self.dim) if self.on_facets else None)

    def _jets(self, z: jax.Array) -> Jet | tuple[Jet, ...]:
        parts = jnp.split(z, np.cumsum([(1 + self.dim) * f.size for f in self.fields[:-1]], dtype=int))
        stacks = [part.reshape(1 + self.dim, *f.shape) for f, part in zip(self.fields, parts, strict=True)]
        jets = tuple(Jet(stack[0], jnp.moveaxis(stack[1:], 0, -1)) for stack in stacks)
        return jets if self.several else jets[0]
