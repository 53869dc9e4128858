"""A complex problem, restated as a real one in which each component is a real and an imaginary part."""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxprec.fem.field import Field
from jaxprec.fem.form import WeakForm
from jaxprec.fem.integrand import Jet
from jaxprec.system import At
from jaxprec.system.complex_valued import Paired, joined
from jaxprec.system.source import Source


def field(given: Field) -> Field:
    def value(own: Any) -> Any:
        def parts(at: At) -> tuple[jax.Array | None, ...]:
            numbers, free = given.evaluate(own, at, complex)
            return tuple(None if free[k] else x for k, z in enumerate(numbers) for x in (z.real, z.imag))

        is_zero = own is None or (isinstance(own, float) and not own)
        return own if is_zero else Paired(own) if isinstance(own, Source) else parts

    return replace(
        given,
        shape=(2 * given.size,),
        are_parts=True,
        dirichlet={where: value(own) for where, own in given.dirichlet.items()},
        pin=[(np.atleast_1d(point), value(own)) for point, own in given.pins] or None,
        initial=value(given.initial),
        initial_rate=value(given.initial_rate),
    )


def form(given: WeakForm, fields: tuple[Field, ...]) -> WeakForm:
    """The real part of the form tests the real parts, and likewise the imaginary. `given` gets a real v."""

    def shaped(jets: Any, part: Any) -> Any:
        def own(f: Field, jet: Jet) -> Jet:
            return jax.tree.map(lambda x: part(x).reshape(f.shape + x.shape[1:]), jet)

        return tuple(map(own, fields, jets))

    def real_form(u: Any, v: Any, at: At) -> Any:
        u = shaped(u, lambda x: joined(x, 0))
        first, second = (given(u, shaped(v, lambda x, k=k: x[k::2]), at) for k in range(2))
        return None if first is None else jnp.real(jnp.asarray(first)) + jnp.imag(jnp.asarray(second))

    return real_form
