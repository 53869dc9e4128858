"""Values at the unknowns as a function of the point: what a classical solve finds."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxprec import files
from jaxprec.errors import InputError
from jaxprec.functions.function import FieldFunction, Loader, Places, shifted
from jaxprec.functions.interpolant import Interpolant, Stencils
from jaxprec.linalg.matrices import is_traced
from jaxprec.mapping import in_chunks
from jaxprec.mesh import Mesh
from jaxprec.typing import Arrays, Header, Numbers

POINTS_AT_ONCE = 2**11  # whose arrays stay in the cache


class Levels(FieldFunction):
    """A function that evaluates all the levels that a point needs at once. A subclass needs `at_levels`."""

    @abstractmethod
    def at_levels(self, points: Numbers, levels: Numbers, shift: Numbers | float) -> Numbers: ...

    def __call__(self, points: Numbers, shift: Numbers | float = 0.0) -> Numbers:
        return self.at_levels(points, np.full((len(points), 1), self.levels - 1), shift)[:, 0]

    def between(self, points: Numbers, step: Numbers, share: Numbers, shift: Numbers) -> Numbers:
        pair = self.at_levels(points, step[:, None] + np.arange(2), shift)
        return pair[:, 0] + share[:, None] * (pair[:, 1] - pair[:, 0])


class OnMesh(Levels):
    """A function that is piecewise polynomial on a mesh, and so can be the modes of a family."""

    @property
    @abstractmethod
    def mesh(self) -> Mesh: ...

    @property
    @abstractmethod
    def raised_by(self) -> int:
        """By how much the function's degree exceeds that of the system that was solved."""

    @abstractmethod
    def on(self, mesh: Mesh) -> Self:
        """The function with the `mesh` that it was made on, where a file holds only a moved copy of that."""


@dataclass(frozen=True, eq=False)
class Interpolated(Levels):
    """What `Direct` finds: values (levels, N), extended as their discretisation does.

    Plain points give NumPy's float64, and must lie in the domain. A traced point outside it gives NaN.
    """

    kind = "interpolated"
    values: np.ndarray
    interpolant: Interpolant | None
    extra: int = field(default=0, kw_only=True)  # the degrees that the values have beyond the interpolant's

    @property
    def levels(self) -> int:  # type: ignore[override]
        return len(self.values)

    @property
    def size(self) -> int:
        return 0

    def runs_on_host(self, points: Numbers) -> bool:
        return not is_traced(points)

    def at_levels(self, points: Numbers, levels: Numbers, shift: Numbers | float) -> Numbers:
        if is_traced(points):
            return self._traced(points + shift, levels)
        jets = self._jets(np.asarray(points, float), np.asarray(levels), is_traced(shift))
        return shifted(jets, shift) if is_traced(shift) else jets[..., 0]

    def jets(self, points: np.ndarray, levels: np.ndarray, places: Places | None = None) -> np.ndarray:
        jets = places and self.final.jets_by_cell(self.values[levels], places)
        if jets is not None:
            return jets
        return self._jets(points, np.broadcast_to(levels, (len(points), len(levels))), True, places)

    def level(self, k: int) -> Self:
        return replace(self, values=self.values[k][None])

    @classmethod
    def stack(cls, segments: Sequence[Self]) -> Self:
        return replace(segments[-1], values=np.concatenate([segment.values for segment in segments]))

    def at_dofs(self, points: np.ndarray, node: np.ndarray, component: np.ndarray) -> np.ndarray:
        return self.values

    def to_arrays(self) -> tuple[Header, Arrays]:
        return {}, {"values": self.values}

    @classmethod
    def from_arrays(cls, header: Header, arrays: Arrays, loader: Loader) -> Interpolated:
        return cls(arrays["values"], loader.interpolant)

    @property
    def final(self) -> Interpolant:
        """The interpolant of the values."""
        if self.interpolant is None:
            raise InputError(
                "A direct solution of a bare matrix has no elements to interpolate with. Use .values."
            )
        return self.interpolant.raised(self.extra)

    def _traced(self, points: Numbers, levels: Numbers) -> jax.Array:
        """`at_levels` in JAX."""
        components = self.final.components
        means = np.bincount(components, self.values[-1]) / np.bincount(components)  # for float32's sake
        deviations = self.values - means[components]

        def at(points: Numbers, levels: Numbers) -> jax.Array:
            stencils, is_inside = self.final.traced_stencils(points)
            return (gathered(deviations, levels, stencils) + means) * self._outside(is_inside)[:, None, None]

        return in_chunks(at, points, levels)

    def _outside(self, is_inside: jax.Array) -> jax.Array:
        """The factor of each traced point's values, which makes them NaN outside the domain."""
        return jnp.where(is_inside, 1.0, np.nan)

    def _located(self, points: np.ndarray) -> tuple[np.ndarray, Places | None]:
        return points, self.final.locate(points)

    def _jets(
        self, points: np.ndarray, levels: np.ndarray, has_slopes: bool, places: Places | None = None
    ) -> np.ndarray:
        """At each point's own `levels` (n, l), the value and any gradient, (n, l, components, 1 + d)."""
        stencils_at = self.final.jet_stencils if has_slopes else self.final.stencils
        if places is None:
            points, places = self._located(points)
        parts = []
        for start in range(0, len(points) or 1, POINTS_AT_ONCE):
            rows = slice(start, start + POINTS_AT_ONCE)
            stencils = stencils_at(points[rows], places and Places(places.cells[rows], places.xi[rows]))
            parts.append(np.stack([self._combined(levels[rows], *stencil) for stencil in stencils], axis=2))
        return np.concatenate(parts)

    def _combined(self, levels: np.ndarray, unknowns: np.ndarray, shares: np.ndarray) -> np.ndarray:
        """The sums (n, l, 1 + d) of the values at each point's `levels` (n, l) and `unknowns` (n, k)."""
        size = self.values.shape[1]
        shares = np.atleast_3d(shares)
        sums = [
            np.einsum("nk,nkj->nj", self._flat_values.take(unknowns + size * level[:, None]), shares)
            for level in levels.T
        ]
        return np.stack(sums, axis=1)

    @cached_property
    def _flat_values(self) -> np.ndarray:
        return self.values.ravel()


@dataclass(frozen=True, eq=False)
class Raised(Interpolated, OnMesh):
    """What `Auto` finds with no network: values at the nodes of a higher degree than the system's.

    Like a network it gives JAX arrays in the caller's precision, and some value at any point.

    Attributes:
        values: (levels, N) at the nodes of `interpolant.raised(extra)`.
        interpolant: the system's, or its counterpart on a finer mesh.
        extra: the degrees, or the pairs of a grid's accuracy, that were added.
        errors: each cell's part in the estimated error, whose squares add up.
    """

    kind = "raised"
    errors: np.ndarray | None = None

    @property
    def size(self) -> int:
        return self.values.size

    @property
    def mesh(self) -> Mesh:
        return self.final.mesh

    @property
    def raised_by(self) -> int:
        return self.extra

    def on(self, mesh: Mesh) -> Self:
        return replace(self, interpolant=replace(self.interpolant, mesh=mesh))  # type: ignore[type-var]

    def runs_on_host(self, points: Numbers) -> bool:
        return False

    def at_levels(self, points: Numbers, levels: Numbers, shift: Numbers | float) -> jax.Array:
        return jnp.asarray(super().at_levels(points, levels, shift))

    def at_dofs(self, points: np.ndarray, node: np.ndarray, component: np.ndarray) -> np.ndarray:
        """The values (levels, N). The system's own unknowns need no search, so a crack's sides stay apart."""
        assert self.interpolant is not None
        if len(node) == len(self.interpolant.coarse.components):
            return self.values @ self.final.transfer(self.interpolant.coarse).T
        return self.on_host(points)[node, :, component].T

    def at_places(self, points: np.ndarray, levels: np.ndarray, places: Places) -> np.ndarray:
        """`at_levels` on the host, for points whose places are known."""
        return self._jets(points, levels, False, places)[..., 0]

    def on_host(self, points: np.ndarray) -> np.ndarray:
        """The values (n, levels, components), in NumPy's float64."""
        levels = np.broadcast_to(np.arange(self.levels), (len(points), self.levels))
        return self._jets(points, levels, False)[..., 0]

    def to_arrays(self) -> tuple[Header, Arrays]:
        assert self.interpolant is not None
        arrays = {"values": self.values} | files.prefixed("refinement", self.interpolant.refinement())
        if self.errors is not None:
            arrays["errors"] = self.errors
        return {"extra": self.extra}, arrays

    @classmethod
    def from_arrays(cls, header: Header, arrays: Arrays, loader: Loader) -> Raised:
        refinement = files.unprefixed("refinement", arrays)
        interpolant = loader.interpolant.refined(refinement) if refinement else loader.interpolant
        return Raised(arrays["values"], interpolant, arrays.get("errors"), extra=header.get("extra", 0))

    def _outside(self, is_inside: jax.Array) -> jax.Array:
        return jnp.ones(len(is_inside))

    def _located(self, points: np.ndarray) -> tuple[np.ndarray, Places | None]:
        return self.final.drawn_in(points)

    def _jets(
        self, points: np.ndarray, levels: np.ndarray, has_slopes: bool, places: Places | None = None
    ) -> np.ndarray:
        is_finite = np.isfinite(points).all(axis=1)
        jets = super()._jets(np.where(is_finite[:, None], points, 0), levels, has_slopes, places)
        jets[~is_finite] = np.nan
        return jets


@dataclass(frozen=True, eq=False)
class Differentiable(Interpolated):
    """Nodal values that may be traced, on a mesh that may move. It gives JAX's arrays.

    Attributes:
        nodes: (m, nodes, d) the cells' nodes, if they have moved.
        points: (N, d) the unknowns' coordinates, if they have moved.
    """

    values: Any
    nodes: Any = None
    points: Any = None

    @property
    def unbatched(self) -> Numbers:
        """The values (levels, N), or an error if `vmap` has made a batch of them."""
        if jnp.ndim(self.values) != 2:
            raise InputError(
                "This is a batch of results. Read each inside the function that you map, or as "
                "jax.vmap(lambda u: u(points))(batch)."
            )
        return self.values

    def runs_on_host(self, points: Numbers) -> bool:
        return False

    def at_levels(self, points: Numbers, levels: Numbers, shift: Numbers | float) -> jax.Array:
        interpolant = self.final
        if not is_traced(points) and not np.isfinite(points).all():
            raise InputError("The points must be finite.")
        if is_traced(points) or self.nodes is not None:
            stencils, is_inside = interpolant.traced_stencils(points + shift, self.nodes)
            return gathered(self.unbatched, levels, stencils) * self._outside(is_inside)[:, None, None]
        if not is_traced(shift):
            return gathered(self.unbatched, levels, interpolant.stencils(np.asarray(points)))
        jets = gathered(self.unbatched, levels, interpolant.jet_stencils(np.asarray(points), None))
        return jets[..., 0] + (jets[..., 1:] * shift).sum(axis=-1)


FieldFunction.kinds["gridded"] = Raised  # the kind's name in format 3, where it was on a grid and not raised


@jax.jit
def gathered(values: jax.Array, levels: jax.Array, stencils: Stencils) -> jax.Array:
    """The sums (n, l, components, ...) over the `stencils`, at the `levels` (n, l) of each point."""

    def summed(unknowns: Numbers, shares: Numbers) -> jax.Array:
        terms = values[levels[..., None], unknowns[:, None]]
        return (jnp.expand_dims(terms, range(3, shares.ndim + 1)) * shares[:, None]).sum(axis=2)

    return jnp.stack([summed(*stencil) for stencil in stencils], axis=2)
