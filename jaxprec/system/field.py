"""An unknown field as the user states it, with its boundary and initial conditions."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from jaxprec.errors import InputError
from jaxprec.mesh import Where
from jaxprec.system.at import At
from jaxprec.system.missing import STAYS_REAL, MissingFeature
from jaxprec.system.periodic import Periodic
from jaxprec.system.source import Source
from jaxprec.typing import PyTree

Value = Any | Callable[[At], Any]
"""A number, an array of the field's shape, or a function of `at` that returns one."""

Pin = tuple[ArrayLike, Value]
Sides = tuple[Where, Where] | Periodic


@dataclass(frozen=True, eq=False)
class Field:
    """An unknown function and the conditions that constrain its values.

    Attributes:
        name: unique among a system's fields.
        shape: () for a scalar, (k,) for a vector.
        dirichlet: the value on each part of the boundary. Where parts overlap, the later wins. In a
            vector's value, None leaves that component free: `(0.0, None)`.
        pin: `(point, value)` fixes the node nearest to `point`, for fields known only up to a constant.
            A list of such pairs fixes several.
        periodic: pairs of boundaries, each a translate of the other, on which the field is the same.
            A `Periodic` in place of a pair turns or scales it.
        initial: the value at the first time. In a steady nonlinear problem, where Newton's method starts.
            It may be a `PerNode`, or a `Solution`, whose field of this name, or only field, gives it.
        initial_rate: the time derivative at the first time, for an equation with `u.dtt`.
    """

    name: str
    _: KW_ONLY
    shape: tuple[int, ...] = ()
    dirichlet: Mapping[Any, Value] = field(default_factory=dict)  # by `Where`
    pin: Pin | Sequence[Pin] | None = None
    periodic: Sequence[Sides] = ()
    initial: Value | None = None
    initial_rate: Value = 0.0
    floating: tuple[tuple[Where, str], ...] = field(default=(), repr=False)  # parts that equal a `Number`
    are_parts: bool = field(default=False, repr=False)  # whether real and imaginary parts alternate

    def __post_init__(self) -> None:
        def require(holds: bool, argument: str, example: str) -> None:
            if not holds:
                given = getattr(self, argument)
                raise InputError(f"Field {self.name!r} has {argument}={given!r}; write it like {example}.")

        is_shape = isinstance(self.shape, tuple) and all(isinstance(k, int) and k > 0 for k in self.shape)
        require(is_shape, "shape", "() or (2,)")
        require(isinstance(self.periodic, Sequence), "periodic", '[("left", "right")]')
        require(isinstance(self.dirichlet, Mapping), "dirichlet", '{"boundary": 0.0}')
        are_pins = all(map(_is_pair, self.pins))
        require(are_pins, "pin", "((0.0, 0.0), 1.0), a point and a value, or a list of such")
        are_sides = all(_is_pair(sides) or isinstance(sides, Periodic) for sides in self.periodic)
        require(are_sides, "periodic", '[("left", "right")]')

    @property
    def tied_sides(self) -> Sequence[Sides]:
        """The periodic sides whose unknowns constraints tie together."""
        return self.periodic

    @property
    def pins(self) -> list[Pin]:
        """`pin`, as a list."""
        given: PyTree = self.pin
        if not isinstance(given, tuple | list):
            return [] if given is None else [given]
        if not _is_pair(given):
            return list(given)
        # Two pins in one dimension, [(0, 1), (1, 2)], look like a point and a vector.
        is_nested = _is_pair(given[0]) and any(isinstance(x, tuple | list) or np.ndim(x) for x in given[0])
        is_several = is_nested or (all(map(_is_pair, given)) and self.shape != (2,))
        return list(given) if is_several else [(given[0], given[1])]

    @property
    def size(self) -> int:
        """The number of components."""
        return math.prod(self.shape)

    def evaluate(self, value: Value, at: At, dtype: type = float) -> tuple[jax.Array, np.ndarray]:
        """A value given for this field, checked and flat (size,), and which of its components are None."""
        given, is_stated = self.zero_filled(evaluated(value, at))
        array = None if given is None else jnp.asarray(given)
        if array is None or array.shape not in ((), self.shape):
            got = "None" if array is None else f"shape {array.shape}"
            raise InputError(
                f"Field {self.name!r} has shape {self.shape}, but a value given for it has {got}."
            )
        if jnp.iscomplexobj(array) and dtype is float:
            raise MissingFeature("complex", f"A value given for field {self.name!r} is complex. {STAYS_REAL}")
        return jnp.broadcast_to(array, self.shape).ravel().astype(dtype), ~is_stated

    def zero_filled(self, given: Any) -> tuple[Any, np.ndarray]:
        """A user's vector with zeros for its Nones, and whether each of the components (size,) is stated.

        Anything but a list of components is returned as it is. A lone None states no component.
        """
        if isinstance(given, tuple | list) and self.shape == (len(given),):
            is_stated = np.array([part is not None for part in given])
            return [0.0 if part is None else part for part in given], is_stated
        return given, np.full(self.size, given is not None)


def evaluated(value: Value, at: At) -> Any:
    """A constant, a function of `at` or a `Solution`, at a point."""
    if isinstance(value, Source):
        return value.at_point(at.x, at.t)
    return value(at) if callable(value) else value


def _is_pair(item: object) -> bool:
    return isinstance(item, tuple | list) and len(item) == 2


F = TypeVar("F", bound=Field)


def as_fields(fields: F | Sequence[F], kind: type[F]) -> tuple[F, ...]:
    """One field or several, checked, as a tuple."""
    given = tuple(fields) if isinstance(fields, tuple | list) else (fields,)
    checked = tuple(f for f in given if isinstance(f, kind))
    if not checked or len(checked) < len(given):
        raise InputError(f"Expected a Field from the same module, or a list of them, not {fields!r}.")
    if len({f.name for f in checked}) < len(checked):
        raise InputError(f"The fields need different names, not {[f.name for f in checked]}.")
    return checked
