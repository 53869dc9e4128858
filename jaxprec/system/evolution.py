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
from jaxprec.system.at import Values
from jaxprec.system.constraints import Constraints
from jaxprec.system.dofmap import DofMap
from jaxprec.system.field import Field, Value
from jaxprec.system.given import Given
from jaxprec.system.point_args import places_of
from jaxprec.system.source import Source
from jaxprec.typing import Numbers

Start = Callable[..., Numbers]
"""`(args, nodes, time, moved=None)` to a field's flat initial values or rates at its nodes (n, d).

`moved` is where `geometry=` has put the nodes.
"""


class Form(Protocol):
    """What an assembler can tell about one of the user's forms."""

    @property
    def fields(self) -> Sequence[Field]: ...

    @property
    def example(self) -> Values: ...

    @property
    def frozen(self) -> Frozen:
        """The traced form, whose last argument is the `At`."""

    def is_linear(self) -> bool: ...

    def has_fixed_tangent(self) -> bool: ...

    def depends_on_time(self) -> bool: ...

    def time_orders(self) -> list[int]: ...


@dataclass(frozen=True)
class Evolution:
    """The fields' orders in time, and their initial values.

    Attributes:
        orders: the highest time derivative of each field.
        is_evolving: whether the system has a time derivative, or reads the time.
        starts: for each field, its initial rate and its initial value.
    """

    fields: tuple[Field, ...] = ()
    orders: tuple[int, ...] = ()
    is_evolving: bool = False
    starts: tuple[tuple[Start, ...], ...] = ()

    @classmethod
    def of(cls, forms: Sequence[Form], constraints: Constraints, dim: int) -> Evolution:
        fields = forms[0].fields
        orders = np.max([form.time_orders() for form in forms], axis=0).tolist()
        for field, order in zip(fields, orders, strict=True):
            if order and field.initial is None:
                raise InputError(
                    f"Field {field.name!r} has a time derivative but no initial value. Give the Field "
                    "initial=: a number, a function of `at` or a Solution. solve(start=) replaces it."
                )
        starts = tuple(_starts(f, n, dim, forms[0].example) for f, n in zip(fields, orders, strict=True))
        return cls(tuple(fields), tuple(orders), _is_evolving(forms, constraints), starts)

    def start(self, dofs: DofMap, time: float, args: Values, moved: Sequence[Numbers] = ()) -> Numbers:
        """The initial rates and values, (2, N), with zeros where the user gave none.

        They are differentiable in `args`, and in where each field's nodes have `moved`.
        """
        if not self.fields:
            return np.zeros((2, len(dofs)))
        by_field = []
        for k, (field, pair) in enumerate(zip(self.fields, self.starts, strict=True)):
            points = dofs.points[dofs.field_of_unknown == k][:: field.size]
            moved_points = moved[k] if moved else None
            by_field.append([start(args, points, time, moved_points) for start in pair])
        xp: Any = jnp if is_traced(by_field) else np
        return xp.hstack(list(map(xp.stack, by_field)))

    def starting_from(self, source: Source) -> Evolution:
        """The evolution with its initial values from a solution, and their rates if the solution has any."""
        starts = []
        for field, order, (rate, _) in zip(self.fields, self.orders, self.starts, strict=True):
            name = source.matching(field.name, field.size, "start=", by_name=True)
            if order > 1 and source.has_rate:
                rate = _from_solution(source, name, is_rate=True)
            starts.append((rate, _from_solution(source, name, is_rate=False)))
        fields = tuple(replace(field, initial=source) for field in self.fields)
        return replace(self, fields=fields, starts=tuple(starts))

    def without_initial(self) -> list[int]:
        """The fields that have no initial value, such as a pressure."""
        return [k for k, field in enumerate(self.fields) if field.initial is None]


def refuse_time(forms: Sequence[Form], constraints: Constraints) -> None:
    if _is_evolving(forms, constraints):
        raise InputError("`assemble` takes steady problems, and this one uses u.dt, u.dtt or at.t.")


def _is_evolving(forms: Sequence[Form], constraints: Constraints) -> bool:
    has_rates = any(any(form.time_orders()) for form in forms)
    return has_rates or constraints.depend_on_time() or any(form.depends_on_time() for form in forms)


def _starts(field: Field, order: int, dim: int, example: Values) -> tuple[Start, Start]:
    """A field's initial rate and value. A march that gives the value gives the rate too, by default."""
    value, rate = field.initial, field.initial_rate
    is_default_rate = isinstance(rate, float) and not rate
    if order > 1 and is_default_rate and isinstance(value, Source) and value.has_rate:
        rate = value
    return _start(field, rate, dim, example, is_rate=True), _start(field, value, dim, example, is_rate=False)


def _start(field: Field, value: Value | None, dim: int, example: Values, is_rate: bool) -> Start:
    if isinstance(value, Source):
        argument = "initial_rate=" if is_rate else "initial="
        name = value.matching(field.name, field.size, argument, by_name=False)
        return _from_solution(value, name, is_rate and value.has_rate)
    return _GivenStart(Given.of(field, 0.0 if value is None else value, dim, example))


def _from_solution(source: Source, name: str, is_rate: bool) -> Start:
    """The `Start` that takes the last values, or rates, of a solution's field."""
    cache: dict[bytes, np.ndarray] = {}  # a run asks again and again, at one or two sets of nodes

    def sample(args: Values, points: np.ndarray, time: float, moved: Numbers | None = None) -> np.ndarray:
        key = points.tobytes()
        if key not in cache:
            cache[key] = source.final(name, points, is_rate).ravel()
        return cache[key]

    return sample


@dataclass(frozen=True, eq=False)
class _GivenStart:
    """The `Start` of a number or a function."""

    given: Given

    def __call__(
        self, args: Values, points: np.ndarray, time: Numbers, moved: Numbers | None = None
    ) -> Numbers:
        x = points if moved is None else moved
        return self.given.at(args, x, time, places_of(args, points), "An initial value").ravel()
