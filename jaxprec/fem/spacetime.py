"""A problem stated in x and t, restated as a steady one on a mesh whose last coordinate is t."""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxprec.errors import InputError
from jaxprec.fem.field import Field
from jaxprec.fem.form import Form, WeakForm
from jaxprec.fem.integrand import Integrand, Jet
from jaxprec.kernels import kernel
from jaxprec.system.field import evaluated
from jaxprec.system.source import Source


def field(given: Field) -> Field:
    """The field in space and time. Its initial value becomes a Dirichlet value, over which the others win."""
    if callable(given.initial_rate) or given.initial_rate != 0 or given.pins:
        raise InputError(
            f"Field {given.name!r} has initial_rate= or pin=, which need March, not a space-time mesh."
        )
    if given.support.sharing == "none":
        raise InputError(
            f"Field {given.name!r} is discontinuous, and on a space-time mesh the normal has no part in time "
            "to upwind it with. Use March."
        )
    if given.support.sharing == "all":
        return given
    if isinstance(given.initial, Source):
        raise InputError(
            f"Field {given.name!r} has a Solution as initial=, which needs March. On a space-time mesh it is "
            "a Dirichlet value: write `lambda at: sol(at.x)[0]`."
        )
    initial = {} if given.initial is None else {"initial": given.initial}
    values = initial | dict(given.dirichlet)
    return replace(given, initial=None, dirichlet={where: _value(value) for where, value in values.items()})


def form(given: WeakForm) -> WeakForm:
    """The form in space and time. `given` sees the last coordinate as `at.t`, and its derivative as `dt`."""
    return lambda u, v, at: given(tuple(map(_split_time, u)), tuple(map(_split_time, v)), at.split_time())


def _value(given: Any) -> Any:
    """A Dirichlet value, which sees the last coordinate as `at.t` if it is a function."""
    if not callable(given):
        return given
    return lambda at: evaluated(given, at.split_time())


def _split_time(jet: Jet) -> Jet:
    second = None if jet.second is None else jet.second[..., :-1, :-1]
    return Jet(jet.val, jet.grad[..., :-1], (jet.grad[..., -1],), second)


def refuse_waves(main: Form, x: np.ndarray, is_final_stated: bool) -> None:
    """Refuse a wave equation whose u_tt is stated as a term in u.dt * v.dt. The form is probed at x.

    By parts, that term holds u_t at zero at the last time, and leaves it free at the first. That is a sound
    condition only if time enters as space does.
    """
    _, tests, _ = main.frozen.reads
    if is_final_stated or not any(test.grad for test in tests):
        return
    stiffnesses = jax.device_get(_stiffnesses(main.integrand, x))
    for given, (in_space, in_time) in zip(main.fields, stiffnesses, strict=True):
        is_wave = (in_space * in_time < 0) | ((in_space == 0) & (in_time < 0))
        if is_wave.any() and "final" not in given.dirichlet:
            raise InputError(
                f"For field {given.name!r}, the term in u.dt * v.dt sets u_t = 0 at the final time and not "
                "at the first. Use u.dtt and March, or a second field for u_t. If that condition is meant, "
                'say so: on={"final": lambda u, v, at: 0 * v.val.sum()}.'
            )


@kernel
def _stiffnesses(integrand: Integrand, x: Any) -> list[tuple[jax.Array, jax.Array]]:
    """For each field, each component's coefficients of its second derivatives in space and in time."""
    tangent = jax.jacfwd(lambda z: integrand.flux([z], replace(integrand.at, x=x)))(integrand.zeros)
    diagonals = [jnp.einsum("icic->ic", row[k]) for k, row in enumerate(tangent)]
    return [(diagonal[1 : len(x)].sum(axis=0), diagonal[len(x)]) for diagonal in diagonals]
