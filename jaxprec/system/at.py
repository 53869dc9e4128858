"""`At`: the point, the time and the args at which a form or a given value is evaluated."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import jax.numpy as jnp

from jaxprec.errors import InputError
from jaxprec.system.missing import MissingFeature
from jaxprec.typing import PyTree

Values = dict[str, PyTree]
"""The system's args as compiled code takes them: functions of the point, and pytrees of arrays and data."""

REGIONS = "regions: "  # the prefix of the args that the library adds to tell regions apart


class Named(Values):
    """The args as a user's function sees them: a missing name raises an error that lists the known ones."""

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
        """The point as each adjacent cell sees it: `[plus, minus]` between two cells, and else `[self]`."""
        return [self] if self._minus is None else [self.plus, self._minus]

    def with_args(self, args: Values) -> "At":
        """This point with other args, on both sides if it has two."""
        return replace(self, _args=args, _minus=self._minus and self._minus.with_args(args))

    def by_region(self, values: Mapping[Any, Any]) -> jax.Array:
        """The one of `values` whose key names the point's region. The key `...` stands for all others."""
        key = regions_key(tuple(values))
        if key not in self._args:
            raise MissingFeature(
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
            raise MissingFeature("metric", "at.metric and at.h_along exist only in a weak form.")
        return self._metric

    def h_along(self, direction: PyTree) -> jax.Array:
        """The size of the cell along `direction`, (d,): |b| / √(b G b). Along a zero vector it is `h`."""
        b = jnp.asarray(direction, float)
        if b.shape != self.x.shape:
            raise InputError(f"at.h_along takes a direction of shape {self.x.shape}, not {b.shape}.")
        is_zero = ~b.any()
        largest = jnp.where(is_zero, 1, abs(b).max())
        b = jnp.where(is_zero, 1, b / largest)  # so that derivatives stay finite
        return jnp.where(is_zero, self.h, jnp.sqrt((b * b).sum() / (self.metric * b * b[:, None]).sum()))

    @property
    def normal(self) -> jax.Array:
        """The unit normal, (d,): outward, or as docs/meshes.md#normals-inside-the-mesh describes."""
        if self._normal is None:
            raise InputError("at.normal exists only in a boundary term, given with on={boundary: term}.")
        return self._normal

    def split_time(self) -> "At":
        """A point of a space-time mesh as a point in space, with its last coordinate as the time."""
        normal = None if self._normal is None else self._normal[:-1]
        metric = None if self._metric is None else self._metric[:-1, :-1]
        minus = self._minus and self._minus.split_time()
        return At(self.x[:-1], self.x[-1], normal, self._h, self._args, metric, minus)


def regions_key(names: tuple[Any, ...]) -> str:
    """The name of the arg that tells each cell which of these regions it is in."""
    return REGIONS + str(list(names))
