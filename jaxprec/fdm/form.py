"""A user's equation or boundary condition, as a function of the derivatives that it asks for."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxprec.errors import InputError
from jaxprec.frozen import Frozen, by_content
from jaxprec.system import At, Field
from jaxprec.system.data import args_at, read_args
from jaxprec.system.field import Values
from jaxprec.tracing import depends_on_input, switches_on_input

HIGHEST_ORDER = 4

StrongForm = Callable[[Any, At], Any]
"""(u, at) to the residual at one node. u is a `Jet`, or a tuple of them if the fields came as a list."""

Term = tuple[int, tuple[int, ...], int]
"""A field's place in the list, and how often it is differentiated along each axis and in time."""


@dataclass(frozen=True)
class Jet:
    """A field and its derivatives at one node. Each has the field's shape, and `grad` one more axis."""

    _dim: int
    _derivative: Callable[[tuple[int, ...], int], jax.Array]

    def d(self, *axes: int) -> jax.Array:
        """The derivative along each of `axes` in turn: `d(0, 0, 1)` is ∂³/∂x²∂y."""
        if len(axes) > HIGHEST_ORDER or not all(axis in range(self._dim) for axis in axes):
            raise InputError(
                f"d({', '.join(map(repr, axes))}) is no derivative on this grid. List up to {HIGHEST_ORDER} "
                f"axes from {list(range(self._dim))}: d(0, 0) is the second derivative along x."
            )
        return self._derivative(tuple(axes.count(axis) for axis in range(self._dim)), 0)

    @property
    def val(self) -> jax.Array:
        return self.d()

    @property
    def dt(self) -> jax.Array:
        return self._derivative((0,) * self._dim, 1)

    @property
    def dtt(self) -> jax.Array:
        return self._derivative((0,) * self._dim, 2)

    @property
    def grad(self) -> jax.Array:
        """`grad[i, j]` is the derivative of component i along x_j."""
        return jnp.stack([self.d(axis) for axis in range(self._dim)], axis=-1)

    @property
    def laplacian(self) -> jax.Array:
        return jnp.stack([self.d(axis, axis) for axis in range(self._dim)]).sum(axis=0)


@dataclass(frozen=True, eq=False)
class Form:
    """Maps z, the values of its `terms` one after another, to the residuals of all components."""

    function: StrongForm
    fields: tuple[Field, ...]
    several: bool
    dim: int
    on_boundary: bool
    label: str
    example: Values  # of what `at.args` holds

    def at_node(self, z: jax.Array, at: At, args: Values) -> jax.Array:
        """The residuals, with the system's `args` taken at the node."""
        return self.frozen(z, replace(at, _args=args_at(self.read_args(args), at.x)))

    def read_args(self, args: Values) -> Values:
        return read_args(args, self.frozen.reads[1].args, f"{self.label} on a grid")

    @property
    def terms(self) -> list[Term]:
        """The derivatives that the function asks for."""
        return self._survey[0]

    @property
    def stated(self) -> np.ndarray:
        """Over all fields' components, whether the function gives a residual and not None."""
        return self._survey[1]

    @property
    def size(self) -> int:
        """The length of z."""
        return sum(self._sizes)

    @cached_property
    def pattern(self) -> np.ndarray:
        """Where d residual / d z can be nonzero, (components, size). It is found field by term."""
        values = [np.ones(size) for size in self._sizes]

        def residual(field: int, values: list[jax.Array], at: At) -> jax.Array:
            return self._evaluate(dict(zip(self.terms, values, strict=True)).__getitem__, at)[0][field]

        blocks = np.ones((len(self.fields), len(self.terms)), bool)
        for field in range(len(self.fields)) if self.several else ():
            blocks[field] = Frozen(partial(residual, field), values, self._at()).reads[0]
        return blocks.repeat([f.size for f in self.fields], axis=0).repeat(self._sizes, axis=1)

    def is_linear(self) -> bool:
        return _is_linear(self.frozen)

    def has_fixed_tangent(self) -> bool:
        return not self.depends_on_time() or _has_fixed_tangent(self.frozen)

    def depends_on_time(self) -> bool:
        return self.frozen.reads[1].t

    def time_orders(self) -> list[int]:
        """The highest time derivative of each field that the form uses."""
        return [
            max((n for k, _, n in self.terms if k == field), default=0) for field in range(len(self.fields))
        ]

    @cached_property
    def frozen(self) -> Frozen:
        """From z and the `At` to the residuals, as the function was when it was first asked."""

        def residuals(z: jax.Array, at: At) -> jax.Array:
            given = dict(zip(self.terms, jax.lax.split(z, self._sizes), strict=True))
            return jnp.concatenate(self._evaluate(given.__getitem__, at)[0])

        return Frozen(residuals, np.ones(self.size), self._at())

    @property
    def _sizes(self) -> list[int]:
        return [self.fields[k].size for k, *_ in self.terms]

    @cached_property
    def _survey(self) -> tuple[list[Term], np.ndarray]:
        """Trace the function once, to note what it asks for and what it returns."""
        if not callable(self.function):
            raise InputError(f"{self.label} must be a function (u, at), not {self.function!r}.")
        asked: set[Term] = set()
        stated: list[bool] = []

        def look_up(term: Term) -> jax.Array:
            asked.add(term)
            return jnp.zeros(self.fields[term[0]].size)

        jax.eval_shape(lambda at: stated.extend(self._evaluate(look_up, at)[1]), self._at())
        if not asked:
            raise InputError(f"{self.label} does not involve u. Return a residual, such as `u.d(0) - g`.")
        return sorted(asked), np.array(stated)

    def _evaluate(self, look_up: Callable[[Term], jax.Array], at: At) -> tuple[list[jax.Array], list[bool]]:
        def derivative(k: int, orders: tuple[int, ...], in_time: int) -> jax.Array:
            return look_up((k, orders, in_time)).reshape(self.fields[k].shape)

        jets = tuple(Jet(self.dim, partial(derivative, k)) for k in range(len(self.fields)))
        results = self.function(jets, at) if self.several else [self.function(jets[0], at)]
        if not isinstance(results, tuple | list) or len(results) != len(jets):
            raise InputError(
                f"{self.label} must return a tuple of {len(jets)} residuals, one for each field."
            )
        residuals, stated = zip(*map(self._residual, self.fields, results), strict=True)
        return list(residuals), np.concatenate(stated).tolist()

    def _residual(self, field: Field, result: Any) -> tuple[jax.Array, np.ndarray]:
        """One field's checked, flat residual, and which of its components are stated."""
        stated = np.full(field.size, result is not None)
        if result is None:
            result = jnp.zeros(field.shape)
        elif isinstance(result, tuple | list) and field.shape == (len(result),):
            stated[:] = [part is not None for part in result]
            result = [0.0 if part is None else part for part in result]
        if not (stated.all() or self.on_boundary):
            raise InputError(f"{self.label} returned None for field {field.name!r}, which needs a residual.")
        if (
            isinstance(result, tuple | list)
            and len(shapes := set(map(jnp.shape, map(jnp.asarray, result)))) > 1
        ):
            raise InputError(f"{self.label} returned parts of shapes {shapes} for field {field.name!r}.")
        array = jnp.asarray(result)
        if jnp.iscomplexobj(array) or (array.shape != field.shape and not array.size == field.size == 1):
            raise InputError(
                f"{self.label} must return a real residual of shape {field.shape} for field {field.name!r}, "
                f"but it returned {array.dtype} of shape {array.shape}."
            )
        return array.ravel().astype(float), stated

    def _at(self) -> At:
        ones: Any = np.ones(self.dim)
        return At(ones, ones[0], ones if self.on_boundary else None, _args=self.example)


@by_content
def _is_linear(function: Frozen) -> bool:
    z, at = function.example
    bends = depends_on_input(lambda own: jax.jacfwd(function)(own, at), z)
    return not (bends or switches_on_input(lambda own: function(own, at), z))


@by_content
def _has_fixed_tangent(function: Frozen) -> bool:
    z, at = function.example
    return not depends_on_input(lambda t: jax.jacfwd(function)(z, replace(at, t=t)), at.t)
