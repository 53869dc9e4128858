"""A user's equation or boundary condition, as a function of the derivatives that it asks for."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxprec.errors import InputError
from jaxprec.frozen import Frozen, by_content
from jaxprec.system import At, Field
from jaxprec.system.at import Values
from jaxprec.system.point_args import args_at, read_args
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
        return reduce(jax.lax.add, (self.d(axis, axis) for axis in range(self._dim)))


@dataclass(frozen=True, eq=False)
class Form:
    """An equation or a condition as a map from z, the values of its `terms` in turn, to all the residuals.

    Attributes:
        function: the user's.
        several: whether the fields came as a list, so that `function` takes and returns tuples.
        on_boundary: whether it is a boundary condition, which has a normal and may return None.
        label: what messages call it.
        example: ones, in the shapes of what `at.args` holds.
    """

    function: StrongForm
    fields: tuple[Field, ...]
    several: bool
    dim: int
    on_boundary: bool
    label: str
    example: Values

    def at_node(self, z: jax.Array, at: At, args: Values) -> jax.Array:
        """The residuals, with the system's `args` taken at the node."""
        return self.frozen(z, replace(at, _args=args_at(self.read_args(args), at.x)))

    def read_args(self, args: Values) -> Values:
        """The args, with ones in place of the functions and the mesh data that the form does not read."""
        return read_args(args, self.frozen.reads[1].args, f"{self.label} on a grid")

    @property
    def terms(self) -> list[Term]:
        """The derivatives that the function asks for."""
        return self._terms_and_stated[0]

    @property
    def stated(self) -> np.ndarray:
        """Over all fields' components, whether the function gives a residual and not None."""
        return self._terms_and_stated[1]

    @property
    def size(self) -> int:
        """The length of z."""
        return sum(self._sizes)

    @cached_property
    def pattern(self) -> np.ndarray:
        """Where d residual / d z can be nonzero, (components, size), in blocks of one field by one term."""
        ones = [np.ones(size) for size in self._sizes]

        def residual(field: int, values: list[jax.Array], at: At) -> jax.Array:
            return self._residuals(values, at)[field]

        blocks = np.ones((len(self.fields), len(self.terms)), bool)
        if self.several:
            for field in range(len(self.fields)):
                blocks[field] = Frozen(partial(residual, field), ones, self._example_at()).reads[0]
        return blocks.repeat([f.size for f in self.fields], axis=0).repeat(self._sizes, axis=1)

    def is_linear(self) -> bool:
        return _is_linear(self.frozen)

    def has_fixed_tangent(self) -> bool:
        return not self.depends_on_time() or _has_fixed_tangent(self.frozen)

    def depends_on_time(self) -> bool:
        return self.frozen.reads[1].t

    def time_orders(self) -> list[int]:
        """The highest time derivative of each field that the form uses."""
        highest = [0] * len(self.fields)
        for k, _, in_time in self.terms:
            highest[k] = max(highest[k], in_time)
        return highest

    @cached_property
    def frozen(self) -> Frozen:
        """The traced map from z and the `At` to the residuals, as the function was at the first access."""

        def residuals(z: jax.Array, at: At) -> jax.Array:
            return jnp.concatenate(self._residuals(jax.lax.split(z, self._sizes), at))

        return Frozen(residuals, np.ones(self.size), self._example_at())

    @property
    def _sizes(self) -> list[int]:
        """The length of each term in z."""
        return [self.fields[k].size for k, *_ in self.terms]

    @cached_property
    def _terms_and_stated(self) -> tuple[list[Term], np.ndarray]:
        """Trace the function once, to note what it asks for and what it returns."""
        if not callable(self.function):
            raise InputError(f"{self.label} must be a function (u, at), not {self.function!r}.")
        asked: set[Term] = set()
        stated: list[bool] = []

        def look_up(term: Term) -> jax.Array:
            asked.add(term)
            return jnp.zeros(self.fields[term[0]].size)

        jax.eval_shape(lambda at: stated.extend(self._evaluate(look_up, at)[1]), self._example_at())
        if not asked:
            raise InputError(f"{self.label} does not involve u. Return a residual, such as `u.d(0) - g`.")
        return sorted(asked), np.array(stated)

    def _residuals(self, values: Sequence[jax.Array], at: At) -> list[jax.Array]:
        """Each field's flat residual, given the value of each of the `terms`."""
        by_term = dict(zip(self.terms, values, strict=True))
        return self._evaluate(by_term.__getitem__, at)[0]

    def _evaluate(self, look_up: Callable[[Term], jax.Array], at: At) -> tuple[list[jax.Array], list[bool]]:
        """Each field's flat residual, and whether each component is stated. `look_up` gives the terms."""

        def derivative(k: int, orders: tuple[int, ...], in_time: int) -> jax.Array:
            return look_up((k, orders, in_time)).reshape(self.fields[k].shape)

        jets = tuple(Jet(self.dim, partial(derivative, k)) for k in range(len(self.fields)))
        results = self.function(jets, at) if self.several else [self.function(jets[0], at)]
        if not isinstance(results, tuple | list) or len(results) != len(jets):
            raise InputError(
                f"{self.label} must return a tuple of {len(jets)} residuals, one for each field."
            )
        residuals, stated = zip(*map(self._checked, self.fields, results), strict=True)
        return list(residuals), np.concatenate(stated).tolist()

    def _checked(self, field: Field, result: Any) -> tuple[jax.Array, np.ndarray]:
        """One field's checked, flat residual, and which of its components are stated."""
        result, stated = field.zero_filled(result)
        if not (stated.all() or self.on_boundary):
            raise InputError(f"{self.label} returned None for field {field.name!r}, which needs a residual.")
        if result is None:
            result = jnp.zeros(field.shape)
        elif isinstance(result, tuple | list):
            shapes = {jnp.asarray(part).shape for part in result}
            if len(shapes) > 1:
                raise InputError(f"{self.label} returned parts of shapes {shapes} for field {field.name!r}.")
        array = jnp.asarray(result)
        if jnp.iscomplexobj(array) or (array.shape != field.shape and not array.size == field.size == 1):
            raise InputError(
                f"{self.label} must return a real residual of shape {field.shape} for field {field.name!r}, "
                f"but it returned {array.dtype} of shape {array.shape}."
            )
        return array.ravel().astype(float), stated

    def _example_at(self) -> At:
        ones: Any = np.ones(self.dim)
        return At(ones, ones[0], ones if self.on_boundary else None, _args=self.example)


@by_content
def _is_linear(function: Frozen) -> bool:
    z, at = function.example
    has_curvature = depends_on_input(lambda z: jax.jacfwd(function)(z, at), z)
    return not (has_curvature or switches_on_input(lambda z: function(z, at), z))


@by_content
def _has_fixed_tangent(function: Frozen) -> bool:
    z, at = function.example
    return not depends_on_input(lambda t: jax.jacfwd(function)(z, replace(at, t=t)), at.t)
