"""A problem stated in x and t, restated as a steady one on a mesh whose last coordinate is t."""

from dataclasses import replace
from typing import Any

from jaxprec.errors import InputError
from jaxprec.fem.form import WeakForm
from jaxprec.fem.integrand import Jet
from jaxprec.fem.space import Field
from jaxprec.system.source import Source


def field(given: Field) -> Field:
    """The initial value becomes a Dirichlet condition, over which the field's own win."""
    if callable(given.initial_rate) or given.initial_rate != 0 or given.pins:
        raise InputError(
            f"Field {given.name!r} has initial_rate= or pin=, which need March, not a space-time mesh."
        )
    if isinstance(given.initial, Source):
        raise InputError(
            f"Field {given.name!r} has a Solution as initial=, which needs March. On a space-time mesh it is "
            "a Dirichlet value: unless it is from Direct(), write `lambda at: sol(at.x)[0]`."
        )
    values = ({} if given.initial is None else {"initial": given.initial}) | dict(given.dirichlet)
    return replace(given, initial=None, dirichlet={where: _value(value) for where, value in values.items()})


def form(given: WeakForm) -> WeakForm:
    return lambda u, v, at: given(_jet(u), _jet(v), at.split_time())


def _value(given: Any) -> Any:
    return (lambda at: given(at.split_time())) if callable(given) else given


def _jet(jet: Any) -> Any:
    if isinstance(jet, tuple):
        return tuple(map(_jet, jet))
    second = None if jet.second is None else jet.second[..., :-1, :-1]
    return Jet(jet.val, jet.grad[..., :-1], (jet.grad[..., -1],), second)
