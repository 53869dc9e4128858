"""What the user states: the unknown fields, their conditions, and the place where a function is evaluated."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from jaxprec.errors import InputError
from jaxprec.mesh import Where
from jaxprec.system.periodic import Periodic
from jaxprec.system.source import Source
from jaxprec.typing import PyTree

Values = dict[str, PyTree]
"""The system's args as compiled code takes them: functions of the point, and pytrees of arrays and data."""

REGIONS = "regions: "  # how the names of the args begin that the library adds, to tell regions apart

STAYS_REAL = (
    "Only fem.system takes complex problems, and one that it built as real stays so: give it a complex "
    "number where one will be."
)


class Lacking(InputError):
    """`Lacking(what, message)`: a function needs something that a problem gets only once it asks.

    `what` is a word, or the tuple of the regions that it tells apart.
    """

    @property
    def what(self) -> Any:
        return self.args[0]

    def __str__(self) -> str:
        return self.args[1]


class Named(Values):
    """Args that name the known ones when asked for another."""

    def __missing__(self, name: str) -> jax.Array:
        raise InputError(
            f"at.args has no {name!r}, only {list(self)}. It holds the system's args=, or in a flux the "
            "solution's."
        )


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class At:
    """The one point `x`, of shape (d,), and the time `t` at which a form or a given value is evaluated."""

    x: jax.Array
    t: jax.Array
    _normal: jax.Array | None = None
    _h: jax.Array | None = None
    _args: Values = field(default_factory=dict)
    _metric: jax.Array | None = None
    _minus: "At | None" = None  # between two cells, the point as the second sees it

    @property
    def plus(self) -> "At":
        """Between two cells, the point in the one that the normal leaves."""
        return replace(self, _minus=None)

    @property
    def minus(self) -> "At":
        """Between two cells, the point in the one that the normal enters. The normal stays the same."""
        if self._minus is None:
            raise InputError("at.minus exists only in a term between cells, given with between=.")
        return replace(self._minus, t=self.t)

    @property
    def sides(self) -> list["At"]:
        """The point in its cell, or in each of two."""
        return [self] if self._minus is None else [self.plus, self._minus]

    def with_args(self, args: Values) -> "At":
        """The same point with other args, on both sides if it has two."""
        return replace(self, _args=args, _minus=self._minus and self._minus.with_args(args))

    def by_region(self, values: Mapping[Any, Any]) -> jax.Array:
        """The one of `values` whose key names the point's region. The key `...` stands for all others."""
        key = regions_key(tuple(values))
        if key not in self._args:
            raise Lacking(
                tuple(values),
                f"Values for the regions {list(values)} exist only in the forms of a mesh, and in the fluxes "
                "of a solution whose forms have used these regions.",
            )
        table = list(map(jnp.asarray, values.values()))
        if len({entry.shape for entry in table}) > 1:
            raise InputError(f"The values for the regions {list(values)} must have one shape.")
        return jnp.stack(table)[self._args[key]]

    def inside(self, region: str | int) -> jax.Array:
        """Whether the point lies in a region."""
        return self.by_region({region: True, ...: False})

    @property
    def args(self) -> Mapping[str, PyTree]:
        """The system's `args` by name. A function, a `PerCell` or a `PerNode` is taken at `x`."""
        return Named(self._args)

    @property
    def has_normal(self) -> bool:
        return self._normal is not None

    @property
    def has_metric(self) -> bool:
        return self._metric is not None

    @property
    def h(self) -> jax.Array:
        """The size of the cell, |det J|^(1/d): the side of a square, or the short one of half a square.

        Between two cells it is that of the smaller.
        """
        if self._h is None:
            raise InputError("at.h exists only in a weak form.")
        return self._h if self._minus is None else jnp.minimum(self._h, self._minus.h)

    @property
    def metric(self) -> jax.Array:
        """The cell's metric tensor G, (d, d): its edges e have e G e = 1. In a box it is diag(1 / hᵢ²)."""
        if self._metric is None:
            raise Lacking("metric", "at.metric and at.h_along exist only in a weak form.")
        return self._metric

    def h_along(self, direction: PyTree) -> jax.Array:
        """The size of the cell along `direction`, (d,): |b| / √(b G b). Along a zero vector it is `h`."""
        b = jnp.asarray(direction, float)
        if b.shape != self.x.shape:
            raise InputError(f"at.h_along takes a direction of shape {self.x.shape}, not {b.shape}.")
        is_zero = ~b.any()
        b = jnp.where(is_zero, 1, b / jnp.where(is_zero, 1, abs(b).max()))  # so that derivatives stay finite
        return jnp.where(is_zero, self.h, jnp.sqrt((b * b).sum() / (self.metric * b * b[:, None]).sum()))

    @property
    def normal(self) -> jax.Array:
        """The unit normal, (d,): outward, or as docs/meshes.md#normals-inside-the-mesh describes."""
        if self._normal is None:
            raise InputError("at.normal exists only in a boundary term, given with on={boundary: term}.")
        return self._normal

    def split_time(self) -> "At":
        """On a space-time mesh: the same place, with its last coordinate as the time."""
        normal = None if self._normal is None else self._normal[:-1]
        metric = None if self._metric is None else self._metric[:-1, :-1]
        minus = self._minus and self._minus.split_time()
        return At(self.x[:-1], self.x[-1], normal, self._h, self._args, metric, minus)


def regions_key(names: tuple[Any, ...]) -> str:
    """The name of the arg that tells each cell which of these regions it is in."""
    return REGIONS + str(list(names))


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
    floating: tuple[tuple[Where, str], ...] = field(default=(), repr=False)  # where it equals a `Number`
    are_parts: bool = field(default=False, repr=False)  # whether real and imaginary parts alternate

    def __post_init__(self) -> None:
        def require(holds: bool, argument: str, example: str) -> None:
            if not holds:
                given = getattr(self, argument)
                raise InputError(f"Field {self.name!r} has {argument}={given!r}; write it like {example}.")

        sizes = isinstance(self.shape, tuple) and all(isinstance(k, int) and k > 0 for k in self.shape)
        require(sizes, "shape", "() or (2,)")
        require(isinstance(self.periodic, Sequence), "periodic", '[("left", "right")]')
        require(isinstance(self.dirichlet, Mapping), "dirichlet", '{"boundary": 0.0}')
        require(
            all(map(_is_pair, self.pins)), "pin", "((0.0, 0.0), 1.0), a point and a value, or a list of such"
        )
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
        given: Any = evaluated(value, at)
        free = np.zeros(self.size, bool)
        if isinstance(given, tuple | list) and self.shape == (len(given),):
            free[:] = [part is None for part in given]
            given = [0.0 if part is None else part for part in given]
        if given is None or jnp.shape(array := jnp.asarray(given)) not in ((), self.shape):
            got = "None" if given is None else f"shape {array.shape}"
            raise InputError(
                f"Field {self.name!r} has shape {self.shape}, but a value given for it has {got}."
            )
        if jnp.iscomplexobj(array) and dtype is float:
            raise Lacking("complex", f"A value given for field {self.name!r} is complex. {STAYS_REAL}")
        return jnp.broadcast_to(array, self.shape).ravel().astype(dtype), free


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
    several = tuple(fields) if isinstance(fields, tuple | list) else (fields,)
    checked = tuple(f for f in several if isinstance(f, kind))
    if not checked or len(checked) < len(several):
        raise InputError(f"Expected a Field from the same module, or a list of them, not {fields!r}.")
    if len({f.name for f in checked}) < len(checked):
        raise InputError(f"The fields need different names, not {[f.name for f in checked]}.")
    return checked
