"""The System: a square discrete residual, its sparse Jacobian, and its unknowns."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any, ClassVar, Protocol, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.sparse import BCOO
from jax.tree_util import Partial
from numpy.typing import ArrayLike

from jaxprec import linalg
from jaxprec.errors import InputError
from jaxprec.system.unknowns import Unknowns


class Interpolant(Protocol):
    """How a discretisation extends the unknowns' values to any point. It runs on the host, in float64."""

    kind: ClassVar[str]
    """Its name in stored solutions."""

    def __call__(self, values: np.ndarray, points: np.ndarray) -> np.ndarray:
        """Values (N,) and points (n, d) to (n, components)."""

    def to_arrays(self) -> dict[str, np.ndarray]: ...

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self: ...


@dataclass(frozen=True, eq=False)
class System:
    """The discrete equations F(u) = 0. `fem.system`, `fdm.system` and `System.from_matrix` build one.

    Attributes:
        linearise: the pure function u -> (F(u), its Jacobian as a BCOO), as a pytree.
        unknowns: the coordinates and the component of each unknown.
        is_linear: whether F(u) = A u - b.
        interpolant: what `Direct()` evaluates its solution with.
        matrix: A, the Jacobian at zero, in float64.
        rhs: b = -F(0), in float64.
        seconds: the time that assembly took.
    """

    linearise: Partial
    unknowns: Unknowns
    is_linear: bool
    interpolant: Interpolant | None
    matrix: BCOO
    rhs: np.ndarray
    seconds: float = field(default=0.0)

    @classmethod
    def assemble(
        cls,
        linearise: Partial,
        unknowns: Unknowns,
        *,
        is_linear: bool,
        interpolant: Interpolant,
        started: float,
    ) -> System:
        """For assemblers, inside `jax.enable_x64`: linearise at zero, and refuse what is not finite."""
        residual, matrix = _linearise(linearise, np.zeros(len(unknowns)))
        if isinstance(residual, jax.core.Tracer):
            raise InputError("A System cannot be built under jit, grad or vmap. Use `assemble` for that.")
        rhs, rows = -np.asarray(residual), np.asarray(matrix.indices)[:, 0]
        for bad, cause in (
            (rows[~np.isfinite(matrix.data)], "A coefficient"),
            (np.flatnonzero(~np.isfinite(rhs)), "A source or boundary value"),
        ):
            if len(bad):
                raise InputError(
                    f"{cause} is NaN or infinite in {len(np.unique(bad))} equations, first in that of "
                    f"{unknowns.describe(bad[0])}."
                )
        return cls(linearise, unknowns, is_linear, interpolant, matrix, rhs, perf_counter() - started)

    @classmethod
    def from_matrix(
        cls, A: Any, b: ArrayLike, points: ArrayLike, components: ArrayLike | None = None
    ) -> System:
        """The system A u = b, assembled by any other package.

        Args:
            A: (N, N), SciPy sparse or BCOO.
            b: (N,).
            points: (N, d), the coordinates of each unknown.
            components: (N,) integers from 0, needed when several unknowns share a point. Each is a field.
        """
        started = perf_counter()
        coo = linalg.to_scipy(A).tocoo()
        size = coo.shape[0]
        rhs, x = _real("b", b), _real("points", points)
        if rhs.shape != (size,):
            raise InputError(f"b has shape {rhs.shape}, but A has shape {coo.shape}: b must be ({size},).")
        if x.ndim not in (1, 2) or len(x) != size:
            raise InputError(f"points has shape {x.shape}; it needs one row for each unknown, ({size}, d).")
        unknowns = _unknowns(x.reshape(size, -1), components)
        with jax.enable_x64(True):
            indices = np.stack(coo.coords, axis=1).astype(np.int32)
            matrix = BCOO((coo.data, indices), shape=coo.shape, unique_indices=True)
        linearise = Partial(_affine, coo.data, indices, rhs)
        return cls(linearise, unknowns, True, None, matrix, rhs, perf_counter() - started)

    @property
    def size(self) -> int:
        return len(self.unknowns)

    @property
    def points(self) -> np.ndarray:
        """The coordinates of each unknown, (N, d)."""
        return self.unknowns.points

    @property
    def components(self) -> np.ndarray:
        """Which component each unknown is, counting over the fields in order, (N,)."""
        return self.unknowns.components

    def residual(self, u: ArrayLike) -> jax.Array:
        """F(u) for `u` of shape (N,), in the caller's precision. Works under JAX's transformations."""
        return _residual(self.linearise, self._state(u))

    def jacobian(self, u: ArrayLike) -> BCOO:
        """The Jacobian of F at `u`, in the caller's precision. Works under JAX's transformations."""
        return _linearise(self.linearise, self._state(u))[1]

    def _state(self, u: ArrayLike) -> jax.Array:
        state = jnp.asarray(u, dtype=float)
        if state.shape != (self.size,):
            raise InputError(f"u has shape {state.shape}, but the system has ({self.size},) unknowns.")
        return state

    def __repr__(self) -> str:
        return (
            f"System({'linear' if self.is_linear else 'nonlinear'}, {self.size} unknowns in "
            f"{self.unknowns.dim}D, {self.matrix.nse} entries, fields {', '.join(self.unknowns.fields)})"
        )


@jax.jit
def _linearise(linearise: Partial, u: jax.Array) -> tuple[jax.Array, BCOO]:
    return linearise(u)


@jax.jit
def _residual(linearise: Partial, u: jax.Array) -> jax.Array:
    return linearise(u)[0]  # the compiler drops the Jacobian


def _affine(data: jax.Array, indices: jax.Array, b: jax.Array, u: jax.Array) -> tuple[jax.Array, BCOO]:
    matrix = BCOO((data, indices), shape=(len(b), len(b)), unique_indices=True)
    return matrix @ u - b, matrix


def _real(name: str, values: ArrayLike) -> np.ndarray:
    array = np.asarray(values)
    if array.dtype.kind not in "fiu":
        raise InputError(f"{name} must hold real numbers, not {array.dtype}.")
    if not np.isfinite(array).all():
        raise InputError(
            f"{name} is NaN or infinite at index {np.argwhere(~np.isfinite(array))[0].tolist()}."
        )
    return array.astype(float)


def _unknowns(points: np.ndarray, components: ArrayLike | None) -> Unknowns:
    given = np.zeros(len(points), int) if components is None else np.asarray(components)
    if given.shape != (len(points),) or given.dtype.kind not in "iu":
        raise InputError(f"components must be ({len(points)},) integers, not {given.shape} of {given.dtype}.")
    used = np.unique(given)
    if (used != np.arange(len(used))).any():
        raise InputError(f"components must count from 0 without gaps, but it holds {used}.")
    names = ["u"] if len(used) == 1 else [f"u{k}" for k in used]
    unknowns = Unknowns(points, given.astype(int), dict.fromkeys(names, 1))
    keys = unknowns.sites[1] * len(used) + unknowns.components
    order = np.argsort(keys, kind="stable")
    if len(repeats := np.flatnonzero(np.diff(keys[order]) == 0)):
        i, j = order[repeats[0] : repeats[0] + 2]
        raise InputError(
            f"Unknowns {i} and {j} are both component {given[i]} at the repeated coordinates {points[i]}. A "
            "network has one value per point and component: tell them apart with components=."
        )
    return unknowns
