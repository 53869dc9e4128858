"""The named numbers and functions that a problem's forms and values read from `at.args`."""

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from numbers import Real
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jax.typing import ArrayLike

from jaxprec.errors import InputError
from jaxprec.functions import Interpolant
from jaxprec.mesh import SpaceTimeMesh
from jaxprec.nets import MLP, Coefficient
from jaxprec.system.field import Value, Values
from jaxprec.tracing import frozen
from jaxprec.typing import PyTree

SLACK = 1e-6  # of a range, by which a value may lie outside it: float32 rounds that far


@dataclass(frozen=True)
class Range:
    """A parameter of a family, anywhere from `low` to `high`. With `log` it is sampled by its logarithm.

    Example:
        >>> family = jp.solve(system.at(k=jp.Range(0.5, 4, log=True)))
    """

    low: float
    high: float
    _: KW_ONLY
    log: bool = False

    def __post_init__(self) -> None:
        if not (_is_number(self.low) and _is_number(self.high) and self.low < self.high):
            raise InputError(
                f"A Range needs two finite numbers, low < high, not {self.low!r} and {self.high!r}."
            )
        if self.log and self.low <= 0:
            raise InputError(f"A Range with log=True must be positive, but it starts at {self.low}.")
        for end in ("low", "high"):
            object.__setattr__(self, end, float(getattr(self, end)))

    def value(self, place: PyTree) -> PyTree:
        """From [-1, 1] to the range."""
        share = (place + 1) / 2
        return (
            self.low * (self.high / self.low) ** share
            if self.log
            else self.low + (self.high - self.low) * share
        )

    def normalised(self, name: str, value: PyTree) -> PyTree:
        """From the range to [-1, 1]. A traced value outside it gives NaN."""
        xp: Any = jnp if isinstance(value, jax.core.Tracer) else np
        if np.shape(value) != () or not jnp.isrealobj(value):
            raise InputError(f"{name} must be one real number, not {value!r}. Use jax.vmap for several.")
        with np.errstate(all="ignore"):
            low, high, x = (xp.log(x) if self.log else x for x in (self.low, self.high, value))
        place = (2 * x - low - high) / (high - low)
        inside = abs(place) <= 1 + SLACK
        if xp is np and not inside:
            raise InputError(f"{name}={value} is outside the family's range, {self.low:g} to {self.high:g}.")
        return xp.where(inside, place, np.nan)


@dataclass(frozen=True, eq=False)
class Unknown:
    """A number to recover from observations.

    Attributes:
        guess: where the search starts. It also gives the number's size, which is 1 if the guess is 0.
        positive: whether to search its logarithm.

    Example:
        >>> sol = jp.solve(system.at(k=jp.Unknown(1.0, positive=True)), jp.Invert(observations))
    """

    guess: float
    _: KW_ONLY
    positive: bool = False

    def __post_init__(self) -> None:
        if not _is_number(self.guess) or (self.positive and self.guess <= 0):
            kind = "positive" if self.positive else "finite"
            raise InputError(f"An unknown's guess must be one {kind} number, not {self.guess!r}.")


@dataclass(frozen=True, eq=False, kw_only=True)
class UnknownField(Unknown):
    """A scalar function of space to recover from observations, as a network.

    Attributes:
        known: its values on parts of the boundary, as in a Field's `dirichlet`.
        net: an MLP with one output. By default a wide layer of sines, up to four waves across the domain.

    Example:
        >>> k = jp.UnknownField(1.0, positive=True, known={"boundary": 1.0})
        >>> sol = jp.solve(system.at(k=k), jp.Invert(observations))
    """

    known: Mapping[Any, Value] = field(default_factory=dict)
    net: MLP | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.known, Mapping):
            raise InputError(f'known={self.known!r} must map boundaries to values, like {{"boundary": 1.0}}.')
        if not (self.net is None or type(self.net) is MLP):
            raise InputError(f"An unknown field's network must be a jp.MLP, not {self.net!r}.")


Arg = float | Callable[[jax.Array], ArrayLike] | Range | Unknown
Args = Mapping[str, Arg]
"""By name: a number, a function of the point (d,), a `Range`, an `Unknown` or an `UnknownField`."""


def checked_args(args: Args | None) -> dict[str, Arg]:
    if not isinstance(args, Mapping | None):
        raise InputError(f'args={args!r} must map names to values, like {{"k": jp.Range(1, 2)}}.')
    for name, arg in (args or {}).items():
        if not (
            isinstance(name, str) and (_is_number(arg) or callable(arg) or isinstance(arg, Range | Unknown))
        ):
            raise InputError(
                f"args has {name!r}: {arg!r}. It takes names, each with a finite number, a function of the "
                "point, a Range, an Unknown or an UnknownField."
            )
    return dict(args or {})


def in_space(args: Args, interpolant: Interpolant | None) -> dict[str, Arg]:
    """Each function checked, and kept from the time if that is the domain's last coordinate."""

    def placed(name: str, function: PyTree) -> Arg:
        assert interpolant is not None
        space = interpolant.mesh.dim - isinstance(interpolant.mesh, SpaceTimeMesh)
        needs = f"The arg {name!r} must map the point x, of shape ({space},), to one number"
        try:
            shape = jax.eval_shape(lambda x: jnp.asarray(function(x)), np.zeros(space)).shape
        except (AttributeError, TypeError) as error:
            raise InputError(f"{needs}, but it failed on such a point: {error}") from error
        if np.prod(shape) != 1:
            raise InputError(f"{needs}, but it returned shape {shape}.")
        if jax.tree.leaves(function) == [function]:  # a pytree's arrays stay arguments of compiled code
            given = function
            function = frozen(lambda x: jnp.asarray(given(x), float), np.zeros(space))
        return function if space == interpolant.mesh.dim else lambda x: function(x[:space])

    return {
        name: placed(name, arg) if callable(arg) and not isinstance(arg, Coefficient) else arg
        for name, arg in args.items()
    }


def current(args: Args) -> Values:
    """A pytree of numbers and functions. An unknown stands at its guess, and a range at its middle."""

    def value(arg: PyTree) -> PyTree:
        if callable(arg):
            return Partial(arg) if jax.tree.leaves(arg) == [arg] else arg
        return np.float64(arg.value(0) if isinstance(arg, Range) else getattr(arg, "guess", arg))

    return {name: value(arg) for name, arg in args.items()}


def _is_number(value: PyTree) -> bool:
    is_real = isinstance(value, Real) or (np.shape(value) == () and isinstance(value, np.ndarray | jax.Array))
    return is_real and bool(np.isfinite(value))
