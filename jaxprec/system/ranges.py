"""The args that a family varies: a number in a range, or a field that the user's sampler draws."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from copy import copy
from dataclasses import KW_ONLY, InitVar, dataclass, field
from numbers import Integral, Real
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxprec.errors import InputError
from jaxprec.linalg.matrices import is_traced
from jaxprec.mesh import Mesh
from jaxprec.system.data import MeshData, PerCell, PerNode
from jaxprec.typing import Arrays, Numbers, PyTree

SLACK = 1e-6  # of a range, by which a value may lie outside it: float32 rounds that far
DRAWS = 1000  # of a random field, from which it is expanded
HELD_OUT = 32  # of those draws, which are kept to check a family with
NEGLIGIBLE = 1e-5  # of a random field's deviation, which its expansion may leave out
BEYOND = 1.6  # times the largest coefficient and remainder among the draws, up to which a family reaches


class Parameter(ABC):
    """A family's parameter, whose values are mapped to coordinates μ in [-1, 1]^size."""

    @property
    @abstractmethod
    def deviations(self) -> np.ndarray:
        """The standard deviation of each coordinate, (size,). It is infinite for a uniform one."""

    @property
    def size(self) -> int:
        return len(self.deviations)

    @abstractmethod
    def at(self, mu: Numbers) -> PyTree:
        """The value at the coordinates `mu` (size,)."""

    @abstractmethod
    def normalised(self, name: str, value: PyTree) -> PyTree:
        """The coordinates of a value. One outside the family is an error, or if it is traced gives NaN."""

    @abstractmethod
    def draws(self, random: np.random.Generator, count: int) -> list[PyTree]:
        """Values to check a family at."""

    def checked(self, name: str, value: PyTree) -> PyTree:
        """The value as a form takes it, or an error if it lies outside the family."""
        self.normalised(name, value)
        return value

    def excess(self, value: PyTree) -> PyTree:
        """How much more the coordinates leave out of this value than of the `draws`: a factor, from 1."""
        return 1.0


@dataclass(frozen=True)
class Range(Parameter):
    """A parameter of a family, anywhere from `low` to `high`. With `log` it is sampled by its logarithm.

    Example:
        >>> family = jp.solve(system.at(k=jp.Range(0.5, 4, log=True)))
    """

    low: float
    high: float
    _: KW_ONLY
    log: bool = False

    def __post_init__(self) -> None:
        if not (is_number(self.low) and is_number(self.high) and self.low < self.high):
            raise InputError(
                f"A Range needs two finite numbers, low < high, not {self.low!r} and {self.high!r}."
            )
        if self.log and self.low <= 0:
            raise InputError(f"A Range with log=True must be positive, but it starts at {self.low}.")
        for end in ("low", "high"):
            object.__setattr__(self, end, float(getattr(self, end)))

    def value(self, mu: PyTree) -> PyTree:
        """From [-1, 1] to the range."""
        share = (mu + 1) / 2
        if self.log:
            return self.low * (self.high / self.low) ** share
        return self.low + (self.high - self.low) * share

    @property
    def deviations(self) -> np.ndarray:
        return np.full(1, np.inf)

    def at(self, mu: Numbers) -> PyTree:
        return self.value(mu[0]) if is_traced(mu) else float(self.value(mu[0]))

    def draws(self, random: np.random.Generator, count: int) -> list[PyTree]:
        """Stratified values that crowd towards the ends, where a polynomial is worst."""
        angles = np.pi * (random.permutation(count) + random.random(count)) / count
        return self.value(-np.cos(angles)).tolist()

    def normalised(self, name: str, value: PyTree) -> PyTree:
        xp: Any = jnp if isinstance(value, jax.core.Tracer) else np
        is_numeric = isinstance(value, Real | np.ndarray | jax.Array)
        if not is_numeric or np.shape(value) != () or not jnp.isrealobj(value):
            raise InputError(f"{name} must be one real number, not {value!r}. Use jax.vmap for several.")
        with np.errstate(all="ignore"):
            low, high, x = (xp.log(x) if self.log else x for x in (self.low, self.high, value))
        mu = (2 * x - low - high) / (high - low)
        inside = abs(mu) <= 1 + SLACK
        if xp is np and not inside:
            raise InputError(f"{name}={value} is outside the family's range, {self.low:g} to {self.high:g}.")
        return mu * xp.where(inside, 1, np.nan)  # so that a gradient is NaN too


@dataclass(eq=False, repr=False)
class RandomField(Parameter):
    """A function that a family varies, such as a material's conductivity, known by a way to draw it.

    The family's parameters are the leading terms of its Karhunen-Loève expansion, found from 1000 draws.

    Attributes:
        sampler: from a NumPy `Generator` to one `PerCell` or `PerNode`.
        log: whether to expand its logarithm, which keeps it positive.
        terms: the most that are kept.

    Example:
        >>> x = np.linspace(0, 1, 11)
        >>> jp.RandomField(lambda rng: jp.PerNode(np.exp(rng.normal() + rng.normal() * x)), log=True)
        RandomField(2 terms, log=True)
    """

    sampler: InitVar[Callable[[np.random.Generator], MeshData]]
    _: KW_ONLY
    log: bool = False
    terms: int = 32
    arrays: Arrays = field(init=False)
    mesh: Mesh | None = field(init=False, default=None, compare=False)

    def __post_init__(self, sampler: Callable[[np.random.Generator], MeshData]) -> None:
        if not (isinstance(self.terms, Integral) and 0 < self.terms <= 100):
            raise InputError(f"A RandomField keeps from 1 to 100 terms, not {self.terms!r}.")
        is_nodal, draws = _drawn(sampler, self.log)
        rows = (np.log(draws) if self.log else draws).reshape(len(draws), -1)
        mean = rows.mean(axis=0)
        changes = rows[HELD_OUT:] - mean
        squares, vectors = (x[..., ::-1] for x in np.linalg.eigh(changes @ changes.T))
        if not np.ptp(rows, axis=0).any():
            raise InputError("The sampler always returns the same. Draw from the Generator that it is given.")
        count = min(self.terms, np.count_nonzero(np.cumsum(squares[::-1]) > NEGLIGIBLE**2 * squares.sum()))
        modes = np.linalg.qr(changes.T @ vectors[:, :count])[0].T
        coefficients = (rows - mean) @ modes.T
        reach = BEYOND * abs(coefficients).max(axis=0)
        remainders = np.linalg.norm(rows - mean - coefficients @ modes, axis=1)
        left_out = BEYOND * remainders.max() + 1e-4 * (reach[0] + np.linalg.norm(mean))
        self.arrays = {
            "is_nodal": np.array(is_nodal),
            "mean": mean.reshape(draws.shape[1:]),
            "modes": modes,
            "reach": reach,
            "deviations": coefficients.std(axis=0) / reach,
            "left_out": left_out,
            "usual": np.maximum(remainders[:HELD_OUT].mean(), left_out / 5),  # well above rounding
            "held_out": draws[:HELD_OUT].copy(),
        }

    @classmethod
    def restored(cls, settings: Mapping[str, Any], arrays: Arrays, mesh: Mesh | None) -> RandomField:
        """The field that a file holds, which has no sampler."""
        restored = object.__new__(cls)
        vars(restored).update(settings, arrays=arrays, mesh=mesh)
        return restored

    def on(self, mesh: Mesh, name: str) -> RandomField:
        """A copy that is bound to `mesh`, or an error if the draws do not fit the mesh."""
        self._data(self.arrays["mean"]).on(mesh, name)
        bound = copy(self)
        bound.mesh = mesh
        return bound

    @property
    def deviations(self) -> np.ndarray:
        return self.arrays["deviations"]

    def at(self, mu: Numbers) -> MeshData:
        mean, modes, reach = (self.arrays[name].copy() for name in ("mean", "modes", "reach"))
        values = mean + ((mu * reach)[:, None] * modes).sum(axis=0).reshape(mean.shape)
        xp: Any = jnp if is_traced(mu) else np
        return self._data(xp.exp(values) if self.log else values)

    def normalised(self, name: str, value: PyTree) -> PyTree:
        xp: Any = jnp if is_traced(value) else np
        values = xp.asarray(self._values(name, value))
        shape = self.arrays["mean"].shape
        if values.shape != shape or not jnp.isrealobj(values):
            raise InputError(f"{name} must be real, of shape {shape}, not {values.dtype} of {values.shape}.")
        mu, remainder = self._projected(values)
        inside = (abs(mu).max() <= 1 + SLACK) & (remainder <= float(self.arrays["left_out"]))
        if xp is np and not inside:
            raise InputError(
                f"{name} is unlike anything that its sampler drew, so the family does not hold it."
            )
        return mu * xp.where(inside, 1, np.nan)

    def draws(self, random: np.random.Generator, count: int) -> list[PyTree]:
        return list(map(self._data, random.permutation(self.arrays["held_out"])[:count]))

    def checked(self, name: str, value: PyTree) -> MeshData:
        values = super().checked(name, self._values(name, value))
        return self._data(values if is_traced(values) else np.array(values, float))

    def excess(self, value: PyTree) -> PyTree:
        return (self._projected(value.values)[1] / float(self.arrays["usual"])).clip(1)

    def _projected(self, values: Numbers) -> tuple[PyTree, PyTree]:
        """The coordinates of a field's `values`, and the norm of what the expansion leaves out of them."""
        mean, modes, reach = (self.arrays[name].copy() for name in ("mean", "modes", "reach"))
        xp: Any = jnp if is_traced(values) else np
        with np.errstate(all="ignore"):
            change = ((xp.log(values) if self.log else values) - mean).ravel()
            mu = (modes * change).sum(axis=1) / reach
            return mu, xp.linalg.norm(change - ((mu * reach)[:, None] * modes).sum(axis=0))

    def _values(self, name: str, value: PyTree) -> PyTree:
        kind = PerNode if self.arrays["is_nodal"] else PerCell
        if isinstance(value, MeshData) and not isinstance(value, kind):
            raise InputError(f"{name} is drawn as a {kind.__name__}, not as a {type(value).__name__}.")
        return value.values if isinstance(value, kind) else value

    def _data(self, values: Numbers) -> MeshData:
        data = (PerNode if self.arrays["is_nodal"] else PerCell)(values)
        return data.on(self.mesh, "") if self.mesh else data

    def __repr__(self) -> str:
        return f"RandomField({self.size} terms{', log=True' * self.log})"


def values_at(parameters: Mapping[str, Parameter], mu: Numbers) -> dict[str, PyTree]:
    """Each parameter's value by name, from `mu`, which has the coordinates of all, end to end."""
    ends = np.cumsum([parameter.size for parameter in parameters.values()])
    pairs = zip(parameters.items(), ends.tolist(), strict=True)
    return {name: parameter.at(mu[end - parameter.size : end]) for (name, parameter), end in pairs}


def coordinates_of(parameters: Mapping[str, Parameter], values: Mapping[str, PyTree]) -> Numbers:
    """The coordinates μ of the parameters' `values`: the inverse of `values_at`."""
    parts = [parameter.normalised(name, values[name]) for name, parameter in parameters.items()]
    return (jnp if is_traced(parts) else np).hstack(parts)


def deviations_of(parameters: Mapping[str, Parameter]) -> np.ndarray:
    """The `deviations` of all the parameters, end to end."""
    return np.hstack([parameter.deviations for parameter in parameters.values()])


def is_number(value: PyTree) -> bool:
    """Whether `value` is one finite real number, and not traced."""
    is_array = isinstance(value, np.ndarray | jax.Array) and not isinstance(value, jax.core.Tracer)
    is_real = isinstance(value, Real) or (is_array and value.shape == () and np.isrealobj(value))
    return is_real and bool(np.isfinite(float(value)))


def _drawn(sampler: Callable[[np.random.Generator], MeshData], log: bool) -> tuple[bool, np.ndarray]:
    """Whether the draws are `PerNode`s, and their values."""
    random = np.random.default_rng(0)
    draws = [sampler(random) for _ in range(DRAWS)] if callable(sampler) else []
    if {type(draw) for draw in draws} not in ({PerCell}, {PerNode}):
        raise InputError(
            "A RandomField takes a function from a NumPy Generator to a PerCell or a PerNode, such as "
            "lambda rng: jp.PerCell(rng.uniform(1, 2, 4)[block_of_cell])."
        )
    if len({np.shape(draw.values) for draw in draws}) > 1:
        raise InputError("The sampler's draws must all have the same shape.")
    values = np.array([draw.values for draw in draws])
    are_finite = values.ndim >= 2 and np.isrealobj(values) and np.isfinite(values).all()
    if not are_finite or (log and values.min() <= 0):
        raise InputError(f"The sampler must draw arrays of {'positive' if log else 'finite'} real numbers.")
    return isinstance(draws[0], PerNode), values.astype(float)
