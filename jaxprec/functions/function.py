"""The protocol of a solution's representation, and the registry by which it is stored."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxprec import files
from jaxprec.errors import InputError
from jaxprec.linalg.matrices import is_traced
from jaxprec.typing import Arrays, Header, Numbers, PyTree

if TYPE_CHECKING:
    from flax import nnx


class Places(NamedTuple):
    """Where points lie in a mesh. On a facet, this chooses the side from which a function is taken."""

    cells: np.ndarray  # (n,)
    xi: np.ndarray  # (n, d) in the reference cell


class Recovered:
    """A function of space that an inverse problem has found. It ignores a time in a further column."""


def shifted(jets: np.ndarray, shift: Numbers | float) -> jax.Array:
    """The values of `jets` (..., 1 + d) at a `shift` of zero, with their derivative in it."""
    values = jax.device_put(jets[..., 0])
    return values + (jax.device_put(jets[..., 1:]) * shift).sum(axis=-1) if is_traced(shift) else values


def differentiated(function: Callable[[Numbers, Numbers], Numbers], points: np.ndarray) -> np.ndarray:
    """The values and derivatives (n, components, 1 + d) of a function of points (n, d) and their shift."""

    def values_twice(shift: Numbers) -> tuple[Numbers, Numbers]:
        values = function(points, shift)
        return values, values

    gradients, values = jax.jacfwd(values_twice, has_aux=True)(np.zeros(points.shape[1]))
    return np.dstack([np.asarray(values, float), np.asarray(gradients, float)])


class FieldFunction(ABC):
    """All of a solution's components as one function of the point, at one time level or at several.

    A subclass needs `kind`, `size`, `__call__`, `to_arrays` and `from_arrays`. A Solution can then evaluate,
    differentiate, march and save it. One that holds several `levels` also needs `level`.

    Attributes:
        kind: its name in stored files. Defining the subclass registers it.
        is_traceable: whether it works under jit, vmap and grad.
    """

    kind: ClassVar[str]
    kinds: ClassVar[dict[str, type[FieldFunction]]] = {}
    is_traceable: ClassVar[bool] = True
    levels: int = 1

    def __init_subclass__(cls) -> None:
        if "kind" in vars(cls):
            cls.kinds[cls.kind] = cls

    @property
    @abstractmethod
    def size(self) -> int:
        """The number of trained weights, or of coefficients."""

    @abstractmethod
    def __call__(self, points: Numbers, shift: Numbers | float = 0.0) -> Numbers:
        """One level's values (n, components) at `points + shift`, for points (n, d) in the problem's units.

        `shift`, (d,), is zero, and there to differentiate by. Add it after scaling the points, which may be
        NumPy's float64 and far from the origin.
        """

    @abstractmethod
    def to_arrays(self) -> tuple[Header, Arrays]:
        """The function's settings, as plain JSON values, and its arrays by name."""

    @classmethod
    @abstractmethod
    def from_arrays(cls, header: Header, arrays: Arrays, loader: Loader) -> FieldFunction:
        """The inverse of `to_arrays`."""

    @property
    def net(self) -> nnx.Module | None:
        """A copy of the function's network, if it has one."""
        return None

    def level(self, k: int) -> FieldFunction:
        """The function of one time level. A negative `k` counts from the last."""
        return self

    @classmethod
    def stack(cls, segments: Sequence[Self]) -> FieldFunction:
        """The levels of consecutive functions of this kind as one. Override it to share what they share."""
        return Stack(tuple(segments))

    def between(self, points: Numbers, step: Numbers, share: Numbers, shift: PyTree) -> Numbers:
        """The values (n, components) at points that each lie a `share` (n,) of the way through a `step`."""
        needed = range(self.levels) if is_traced(step) else np.union1d(step, step + 1).tolist()
        weights = {k: jnp.where(step == k, 1 - share, 0) + jnp.where(step == k - 1, share, 0) for k in needed}
        return jnp.asarray(sum(w[:, None] * self.level(k)(points, shift) for k, w in weights.items()))

    def at_levels(self, points: Numbers, levels: Numbers, shift: Numbers | float) -> Numbers:
        """The values (n, l, components) of each point's own `levels` (n, l), in a march."""
        step = levels.clip(max=self.levels - 2).ravel()
        values = self.between(points.repeat(levels.shape[1], 0), step, levels.ravel() - step, shift)
        return values.reshape(*levels.shape, values.shape[-1])

    def runs_on_host(self, points: Numbers) -> bool:
        """Whether these points give NumPy's float64, and must be finite."""
        return not self.is_traceable

    def at_parameters(self, points: Numbers, parameters: Numbers, shift: Numbers) -> Numbers:
        """The values of a family's function, whose last coordinates are the same for all the points."""
        whole = jnp.c_[points, jnp.tile(parameters, (len(points), 1))]
        return self(whole, jnp.append(shift, 0 * parameters))

    def at_dofs(self, points: np.ndarray, node: np.ndarray, component: np.ndarray) -> np.ndarray:
        """Each level's value at N unknowns, (levels, N), where unknown i sits at `points[node[i]]`."""
        return np.stack([np.asarray(self.level(k)(points))[node, component] for k in range(self.levels)])

    def jets(self, points: np.ndarray, levels: np.ndarray, places: Places | None = None) -> np.ndarray:
        """The values and gradients of some `levels` (l,) on the host, (n, l, components, 1 + d)."""
        return np.stack([differentiated(self.level(k), points) for k in levels.tolist()], axis=1)

    def stored(self) -> tuple[Header, Arrays]:
        """The result of `to_arrays` with the `kind` in its header, as `Loader.load` takes it."""
        header, arrays = self.to_arrays()
        return header | {"kind": self.kind}, arrays


@dataclass
class Loader:
    """What a stored function may need beside its own arrays.

    Attributes:
        path: the file, for messages.
        net: the user's own network, whose structure no file holds.
        interpolant: of the system's discretisation.
        ansatz: the user's function around the network, which no file holds either.
        cache: for what the many functions of one file can share.
    """

    path: Path
    net: nnx.Module | None = None
    interpolant: PyTree = None
    ansatz: Callable[[jax.Array, jax.Array], jax.Array] | None = None
    cache: dict[str, PyTree] = field(default_factory=dict)

    def load(self, header: Header, arrays: Arrays) -> FieldFunction:
        """The function whose `stored` gave this header and these arrays."""
        kind = header["kind"]
        if kind not in FieldFunction.kinds:
            raise InputError(f"{self.path} holds a function of kind {kind!r}. Import its class first.")
        return FieldFunction.kinds[kind].from_arrays(header, arrays, self)


@dataclass(frozen=True, eq=False)
class Stack(FieldFunction):
    """The levels of any functions, one after another."""

    kind = "stack"
    segments: tuple[FieldFunction, ...]

    @property
    def levels(self) -> int:  # type: ignore[override]
        return sum(segment.levels for segment in self.segments)

    @property
    def size(self) -> int:
        return sum(segment.size for segment in self.segments)

    def __call__(self, points: Numbers, shift: Numbers | float = 0.0) -> Numbers:
        return self.level(-1)(points, shift)

    def level(self, k: int) -> FieldFunction:
        k %= self.levels
        ends = np.cumsum([segment.levels for segment in self.segments])
        which = int(np.searchsorted(ends, k, side="right"))
        return self.segments[which].level(int(k - ends[which]) + self.segments[which].levels)

    def jets(self, points: np.ndarray, levels: np.ndarray, places: Places | None = None) -> np.ndarray:
        return np.hstack([self.level(k).jets(points, np.zeros(1, int), places) for k in levels.tolist()])

    def to_arrays(self) -> tuple[Header, Arrays]:
        headers, parts = zip(*(segment.stored() for segment in self.segments), strict=True)
        arrays: dict[str, np.ndarray] = {}
        for k, part in enumerate(parts):
            arrays |= files.prefixed(str(k), part)
        return {"segments": headers}, arrays

    @classmethod
    def from_arrays(cls, header: Header, arrays: Arrays, loader: Loader) -> Stack:
        headers = enumerate(header["segments"])
        return cls(tuple(loader.load(segment, files.unprefixed(str(k), arrays)) for k, segment in headers))


def stacked(function: FieldFunction) -> FieldFunction:
    """The `function`, in its segments' own compact form if it is a `Stack` of segments of one kind."""
    if isinstance(function, Stack) and len({segment.kind for segment in function.segments}) == 1:
        return function.segments[0].stack(function.segments)
    return function
