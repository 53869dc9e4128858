"""How a system depends on time, and where it starts."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np

from jaxprec.errors import InputError
from jaxprec.linalg.matrices import is_traced
from jaxprec.system.constraints import Constraints
from jaxprec.system.dofmap import DofMap
from jaxprec.system.field import At, Field, Value, Values, args_at
from jaxprec.tracing import frozen
from jaxprec.typing import Numbers

Start = Callable[[Values, np.ndarray, float], Numbers]
"""From the args, nodes (n, d) and a time to a field's values there, flat."""


class Form(Protocol):
    """What an assembler can tell about one of the user's forms."""

    @property
    def fields(self) -> Sequence[Field]: ...

    @property
    def names(self) -> Sequence[str]: ...

    def is_linear(self) -> bool: ...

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
                    "initial=, a number or a function of `at`."
                )
        starts = tuple(
            tuple(_start(f, v, dim, forms[0].names) for v in (f.initial_rate, f.initial)) for f in fields
        )
        return cls(tuple(fields), tuple(orders), _is_evolving(forms, constraints, any(orders)), starts)

    def start(self, dofs: DofMap, time: float, args: Values) -> Numbers:
        """The initial rates and values, (2, N), differentiable in `args`. Those not given are zero."""
        parts = [
            [sample(args, dofs.points[dofs.field_of_unknown == k][:: field.size], time) for sample in pair]
            for k, (field, pair) in enumerate(zip(self.fields, self.starts, strict=True))
        ]
        xp: Any = jnp if is_traced(parts) else np
        return xp.hstack(list(map(xp.stack, parts))) if parts else np.zeros((2, len(dofs)))

    def without_initial(self) -> list[int]:
        """The fields that have no initial value, such as a pressure."""
        return [k for k, field in enumerate(self.fields) if field.initial is None]


def refuse_time(forms: Sequence[Form], constraints: Constraints) -> None:
    if _is_evolving(forms, constraints, any(any(form.time_orders()) for form in forms)):
        raise InputError("`assemble` takes steady problems, and this one uses u.dt, u.dtt or at.t.")


def _is_evolving(forms: Sequence[Form], constraints: Constraints, has_rates: bool) -> bool:
    return (
        has_rates
        or constraints.depend_on_time(forms[0].names)
        or any(form.depends_on_time() for form in forms)
    )


def _start(field: Field, value: Value | None, dim: int, names: Sequence[str]) -> Start:
    if value is None or isinstance(value, float):
        return lambda args, points, time: np.full(len(points) * field.size, value or 0.0)
    example = dict.fromkeys(names, 1.0), np.zeros(dim), 0.0
    function = frozen(lambda args, x, t: field.evaluate(value, At(x, t, _args=args))[0], *example)
    return jax.jit(
        lambda args, points, t: jax.vmap(lambda x: function(args_at(args, x), x, t))(points).ravel()
    )
