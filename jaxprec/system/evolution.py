"""How a system depends on time, and where it starts."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import jax
import numpy as np

from jaxprec.errors import InputError
from jaxprec.system.constraints import Constraints
from jaxprec.system.field import At, Field, Value
from jaxprec.system.unknowns import Unknowns
from jaxprec.tracing import frozen

Start = Callable[[np.ndarray, float], Any]
"""From nodes (n, d) and a time to a field's values there, flat."""


class Form(Protocol):
    """What an assembler can tell about one of the user's forms."""

    @property
    def fields(self) -> Sequence[Field]: ...

    def is_linear(self) -> bool: ...

    def depends_on_time(self) -> bool: ...

    def time_orders(self) -> list[int]: ...


@dataclass(frozen=True)
class Evolution:
    fields: tuple[Field, ...] = ()
    orders: tuple[int, ...] = ()  # the highest time derivative of each field
    is_evolving: bool = False
    starts: tuple[tuple[Start, Start], ...] = ()  # of each field, the initial rate and value

    @classmethod
    def of(cls, forms: Sequence[Form], constraints: Constraints, dim: int) -> Evolution:
        fields, orders = forms[0].fields, np.max([form.time_orders() for form in forms], axis=0).tolist()
        for field, order in zip(fields, orders, strict=True):
            if order and field.initial is None:
                raise InputError(
                    f"Field {field.name!r} has a time derivative but no initial value. Give the Field "
                    "initial=, a number or a function of `at`."
                )
        starts = tuple((_start(f, f.initial_rate, dim), _start(f, f.initial, dim)) for f in fields)
        return cls(tuple(fields), tuple(orders), _is_evolving(forms, constraints, any(orders)), starts)

    def start(self, unknowns: Unknowns, time: float) -> np.ndarray:
        """The initial rates and values, (2, N). A field with no initial value starts at zero."""
        start = np.zeros((2, len(unknowns)))
        for k, field in enumerate(self.fields):
            own = unknowns.field_of_unknown == k
            points = unknowns.points[own][:: field.size]
            for row, name, sample in zip(start, ("initial_rate", "initial"), self.starts[k], strict=True):
                row[own] = sample(points, time)
                if len(bad := np.flatnonzero(~np.isfinite(row))):
                    raise InputError(f"{name}= is NaN or infinite for {unknowns.describe(bad[0])}.")
        return start

    def without_initial(self) -> list[int]:
        """The fields that have no initial value, such as a pressure."""
        return [k for k, field in enumerate(self.fields) if field.initial is None]


def refuse_time(forms: Sequence[Form], constraints: Constraints) -> None:
    if _is_evolving(forms, constraints, any(any(form.time_orders()) for form in forms)):
        raise InputError("`assemble` takes steady problems, and this one uses u.dt, u.dtt or at.t.")


def _is_evolving(forms: Sequence[Form], constraints: Constraints, has_rates: bool) -> bool:
    return has_rates or constraints.depend_on_time() or any(form.depends_on_time() for form in forms)


def _start(field: Field, value: Value | None, dim: int) -> Start:
    if value is None or isinstance(value, float):
        return lambda points, time: value or 0.0
    function = frozen(lambda x, t: field.evaluate(value, At(x, t))[0], np.zeros(dim), 0.0)
    return lambda points, time: np.ravel(jax.jit(jax.vmap(function, (0, None)))(points, time))
