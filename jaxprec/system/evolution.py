"""How a system depends on time, and where it starts."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import jax.numpy as jnp
import numpy as np

from jaxprec.errors import InputError
from jaxprec.frozen import Frozen
from jaxprec.linalg.matrices import is_traced
from jaxprec.system.constraints import Constraints
from jaxprec.system.data import places
from jaxprec.system.dofmap import DofMap
from jaxprec.system.field import Field, Value, Values
from jaxprec.system.given import Given
from jaxprec.system.source import Source
from jaxprec.typing import Numbers

Start = Callable[..., Numbers]
"""From the args, nodes (n, d), a time and optionally where those nodes have moved, to a field's values."""


class Form(Protocol):
    """What an assembler can tell about one of the user's forms."""

    @property
    def fields(self) -> Sequence[Field]: ...

    @property
    def example(self) -> Values: ...

    @property
    def frozen(self) -> Frozen:
        """The function, whose last argument is the `At`."""

    def is_linear(self) -> bool: ...

    def has_fixed_tangent(self) -> bool: ...

    def depends_on_time(self) -> bool: ...

    def time_orders(self) -> list[int]: ...


@dataclass(frozen=True)
class Evolution:
    fields: tuple[Field, ...] = ()
    orders: tuple[int, ...] = ()  # the highest time derivative of each field
    is_evolving: bool = False
    starts: tuple[tuple[Start, ...], ...] = ()  # of each field, the initial rate and value

    @classmethod
    def of(cls, forms: Sequence[Form], constraints: Constraints, dim: int) -> Evolution:
        fields, orders = forms[0].fields, np.max([form.time_orders() for form in forms], axis=0).tolist()
        for field, order in zip(fields, orders, strict=True):
            if order and field.initial is None:
                raise InputError(
                    f"Field {field.name!r} has a time derivative but no initial value. Give the Field "
                    "initial=: a number, a function of `at` or a Solution. solve(start=) replaces it."
                )
        starts = tuple(_starts(f, n, dim, forms[0].example) for f, n in zip(fields, orders, strict=True))
        return cls(tuple(fields), tuple(orders), _is_evolving(forms, constraints, any(orders)), starts)

    def start(self, dofs: DofMap, time: float, args: Values, moved: Sequence[Numbers] = ()) -> Numbers:
        """The initial rates and values, (2, N). Those not given are zero.

        They are differentiable in `args`, and in where each field's nodes have `moved`.
        """
        parts = []
        for k, (field, pair) in enumerate(zip(self.fields, self.starts, strict=True)):
            points = dofs.points[dofs.field_of_unknown == k][:: field.size]
            parts.append([sample(args, points, time, moved[k] if moved else None) for sample in pair])
        xp: Any = jnp if is_traced(parts) else np
        return xp.hstack(list(map(xp.stack, parts))) if parts else np.zeros((2, len(dofs)))

    def starting_from(self, source: Source) -> Evolution:
        """With each field's initial values from a solution, and their rates if that has any."""
        starts = []
        for field, order, (rate, _) in zip(self.fields, self.orders, self.starts, strict=True):
            name = source.matching(field.name, field.size, "start=", by_name=True)
            rate = _sampled(source, name, True) if order > 1 and source.has_rate else rate
            starts.append((rate, _sampled(source, name, False)))
        fields = tuple(replace(field, initial=source) for field in self.fields)
        return replace(self, fields=fields, starts=tuple(starts))

    def without_initial(self) -> list[int]:
        """The fields that have no initial value, such as a pressure."""
        return [k for k, field in enumerate(self.fields) if field.initial is None]


def refuse_time(forms: Sequence[Form], constraints: Constraints) -> None:
    if _is_evolving(forms, constraints, any(any(form.time_orders()) for form in forms)):
        raise InputError("`assemble` takes steady problems, and this one uses u.dt, u.dtt or at.t.")


def _is_evolving(forms: Sequence[Form], constraints: Constraints, has_rates: bool) -> bool:
    return has_rates or constraints.depend_on_time() or any(form.depends_on_time() for form in forms)


def _starts(field: Field, order: int, dim: int, example: Values) -> tuple[Start, Start]:
    """A march that gives the initial values gives their rate too, unless the field has its own."""
    value, rate = field.initial, field.initial_rate
    if order > 1 and isinstance(value, Source) and value.has_rate and isinstance(rate, float) and not rate:
        rate = value
    return _start(field, rate, dim, example, True), _start(field, value, dim, example, False)


def _sampled(source: Source, name: str, is_rate: bool) -> Start:
    known: dict[bytes, np.ndarray] = {}  # a run asks again and again, at one or two sets of nodes

    def sample(args: Values, points: np.ndarray, time: float, moved: Numbers | None = None) -> np.ndarray:
        if (key := points.tobytes()) not in known:
            known[key] = source.final(name, points, is_rate).ravel()
        return known[key]

    return sample


def _start(field: Field, value: Value | None, dim: int, example: Values, is_rate: bool) -> Start:
    if isinstance(value, Source):
        name = value.matching(
            field.name, field.size, "initial_rate=" if is_rate else "initial=", by_name=False
        )
        return _sampled(value, name, is_rate and value.has_rate)
    return _Stated(Given.of(field, 0.0 if value is None else value, dim, example))


@dataclass(frozen=True, eq=False)
class _Stated:
    """The `Start` of a number or a function."""

    given: Given

    def __call__(
        self, args: Values, points: np.ndarray, time: Numbers, moved: Numbers | None = None
    ) -> Numbers:
        where = points if moved is None else moved
        return self.given.at(args, where, time, places(args, points), "An initial value").ravel()
