"""A complex problem, restated as a real one in which each component is a real and an imaginary part."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxprec.fem.field import Field
from jaxprec.fem.form import WeakForm
from jaxprec.fem.integrand import Jet
from jaxprec.system import At
from jaxprec.system.complex_valued import Paired, joined
from jaxprec.system.field import Value
from jaxprec.system.source import Source


def field(given: Field) -> Field:
    """The real field of twice the components, with the real and imaginary parts of the given values."""
    real_value = partial(_real_value, given)
    return replace(
        given,
        shape=(2 * given.size,),
        are_parts=True,
        dirichlet={where: real_value(value) for where, value in given.dirichlet.items()},
        pin=[(np.atleast_1d(point), real_value(value)) for point, value in given.pins] or None,
        initial=real_value(given.initial),
        initial_rate=real_value(given.initial_rate),
    )


def form(given: WeakForm, fields: tuple[Field, ...]) -> WeakForm:
    """The real form of the complex `fields`' parts. The `given` form gets a complex u and a real v.

    Its real part is tested with the real parts' test functions, and its imaginary part with the others.
    """

    def mapped(function: Callable[[Any], Any], jets: Sequence[Jet]) -> tuple[Jet, ...]:
        """The jets with `function` applied to each array, in the complex fields' shapes."""

        def of_field(complex_field: Field, jet: Jet) -> Jet:
            return jax.tree.map(lambda x: function(x).reshape(complex_field.shape + x.shape[1:]), jet)

        return tuple(map(of_field, fields, jets))

    def real_form(u: Any, v: Any, at: At) -> Any:
        u = mapped(lambda x: joined(x, 0), u)
        first = given(u, mapped(lambda x: x[0::2], v), at)
        second = given(u, mapped(lambda x: x[1::2], v), at)
        return None if first is None else jnp.real(jnp.asarray(first)) + jnp.imag(jnp.asarray(second))

    return real_form


def _real_value(complex_field: Field, value: Value) -> Value:
    """A value given for a complex field, as one for its alternating real and imaginary parts."""
    if value is None or (isinstance(value, float) and not value):
        return value
    if isinstance(value, Source):
        return Paired(value)

    def parts(at: At) -> tuple[jax.Array | None, ...]:
        numbers, is_free = complex_field.evaluate(value, at, complex)
        alternating: list[jax.Array | None] = []
        for k, number in enumerate(numbers):
            pair = number.real, number.imag
            alternating += (None, None) if is_free[k] else pair
        return tuple(alternating)

    return parts
