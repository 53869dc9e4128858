"""Dirichlet, pinned and periodic conditions (appendix B.2), for any discretisation.

A constrained unknown stays in the system, so that it is fitted too. Its equation becomes
`u_i - value = 0`, or `u_i - u_j = 0` for the periodic image i of j, whose own equation is added to j's.
Columns are left alone.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, Protocol, runtime_checkable

import jax
import numpy as np
from jax.experimental.sparse import BCOO
from scipy.sparse import coo_array, csr_array
from scipy.sparse.csgraph import connected_components

from jaxprec.errors import InputError
from jaxprec.kernels import array_module, is_tracing, scattered
from jaxprec.mesh import Where
from jaxprec.mesh.inherit import matched
from jaxprec.system.data import Place
from jaxprec.system.field import F, Field, Value, Values
from jaxprec.system.given import Given
from jaxprec.system.residual import ResidualArgs
from jaxprec.typing import Numbers, PyTree

ENTRIES_AT_ONCE = 2**24


class Space(Protocol):
    """The nodes that carry one field."""

    @property
    def points(self) -> np.ndarray: ...

    def nodes(self, where: Where) -> np.ndarray: ...


@runtime_checkable
class Located(Protocol):
    """A `Space` whose nodes lie in cells, which `geometry=` may have moved."""

    @property
    def unmoved(self) -> np.ndarray: ...

    def places(self, nodes: np.ndarray) -> Place: ...


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Prescribed:
    """One Dirichlet or pinned value, and the unknowns that take it."""

    points: PyTree  # (k, d), traced if `geometry=` moves them
    unknowns: np.ndarray  # (k, size); N where the component is free or a later condition wins
    value: Given
    places: Place | None = None  # of the points in a mesh, which saves searching it for a `PerNode`

    def at(self, inputs: ResidualArgs) -> Any:
        return self.value.at(inputs.args, self.points, inputs.end, self.places, "A Dirichlet value")


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Constraints:
    """Turns an assembler's scattered contributions into the constrained residual and Jacobian.

    `build` does the index work on the host. The other methods run there too, or under JAX's transformations.
    The sums that they take and give have a last entry for what is to be dropped.
    """

    prescribed: list[Prescribed]
    row_of: np.ndarray  # (N,) the row that receives each unknown's equation; N for none
    images: np.ndarray  # (t,) periodic images, and
    originals: np.ndarray  # (t,) the unknowns that they equal
    slot_of: np.ndarray  # the stored entry that receives each contribution; their number for none
    constant: np.ndarray  # (nnz + 1,) the entries of the constraints' own rows
    indices: Any  # (nnz, 2), sorted and distinct

    @classmethod
    def build(
        cls,
        fields: Sequence[Field],
        spaces: Sequence[Space],
        rows: np.ndarray,
        columns: np.ndarray,
        example: Values,
    ) -> Constraints:
        """`rows` and `columns` broadcast to the places of the Jacobian's contributions, as in `DofMap.of`."""
        starts = np.cumsum([0, *(f.size * len(s.points) for f, s in zip(fields, spaces, strict=True))])
        size = int(starts[-1])
        prescribed, pairs = [], [np.empty((0, 2), int)]
        for field, space, start in zip(fields, spaces, starts, strict=False):
            numbers = start + np.arange(len(space.points) * field.size).reshape(-1, field.size)
            prescribed += [
                _prescribe(field, *item, space, numbers, size, example) for item in _conditions(field, space)
            ]
            for sides in field.periodic:
                pairs.append(np.stack([numbers[n].ravel() for n in _pair(space, *sides)], axis=1))

        fixed = np.zeros(size + 1, bool)
        for condition in reversed(prescribed):
            condition.unknowns[fixed[condition.unknowns]] = size
            fixed[condition.unknowns] = True
        fixed = fixed[:size]
        original = _representatives(np.concatenate(pairs), fixed)
        images = np.flatnonzero((original != np.arange(size)) & ~fixed)
        row_of = np.where(fixed[original], size, original)
        return cls(prescribed, row_of, images, original[images], *[np.zeros(0)] * 3).coupled(rows, columns)

    def coupled(self, rows: np.ndarray, columns: np.ndarray) -> Constraints:
        """The same constraints, for contributions to the Jacobian at other places."""
        size = len(self.row_of)
        held = np.flatnonzero(self.row_of != np.arange(size))
        own = np.array([np.r_[held, self.images], np.r_[held, self.originals]])
        indices, slots = _pattern(own, self.row_of.astype(np.int32)[rows], columns, size)
        constant = np.zeros(len(indices) + 1, np.int8)
        constant[slots[: own.shape[1]]] = np.repeat([1, -1], [len(held), len(self.images)])
        slot_of = slots[own.shape[1] :].view(np.uint32)  # so that JAX looks for no negative ones
        return replace(self, slot_of=slot_of, constant=constant, indices=indices)

    def as_given(self, fields: Sequence[F]) -> list[F]:
        """The fields with their Dirichlet values as they were built, and with pins at their nodes."""
        held = iter(self.prescribed)
        return [
            replace(
                field,
                dirichlet={where: next(held).value for where in field.dirichlet},
                pin=[(tuple(own.points[0]), own.value) for own in islice(held, len(field.pins))] or None,
            )
            for field in fields
        ]

    def depend_on_time(self) -> bool:
        return any(condition.value.depends_on_time for condition in self.prescribed)

    def residual(self, inputs: ResidualArgs, free: Numbers) -> Any:
        """The constrained residual (N,), from the `free` one."""
        xp, size = array_module(), len(self.row_of)
        u = xp.asarray(inputs.new)
        total = scattered(xp.zeros(size + 1, free.dtype), self.row_of, free[:size])
        total = scattered(total, self.images, u[self.images] - u[self.originals])
        for condition in self.prescribed:
            misses = u[condition.unknowns.clip(max=size - 1)] - condition.at(inputs)
            total = scattered(total, condition.unknowns, misses)
        return total[:size]

    def own_entries(self, inputs: ResidualArgs) -> Numbers:
        """The Jacobian's stored entries, before any contribution."""
        return array_module().asarray(inputs.new_derivative, float) * self.constant

    def matrix(self, data: Any) -> BCOO:
        shape = (len(self.row_of),) * 2
        parts = (data[:-1], self.indices) if is_tracing() else jax.device_put((data[:-1], self.indices))
        return BCOO(parts, shape=shape, indices_sorted=True, unique_indices=True)


def _pattern(
    own: np.ndarray, rows: np.ndarray, columns: np.ndarray, size: int
) -> tuple[np.ndarray, np.ndarray]:
    """The sorted, distinct entries (nnz, 2), and the place there of each of `own` (2, k) and of the others.

    That is nnz for row `size`. The others are taken in chunks, as they are many times the distinct ones.
    """
    rows, columns = np.broadcast_arrays(rows, columns)
    step = 1 + ENTRIES_AT_ONCE * len(rows) // max(rows.size, 1)

    def chunks() -> Iterator[tuple[np.ndarray, ...]]:
        yield tuple(own.astype(np.int32))
        for k in range(0, len(rows), step):
            yield tuple(part[k : k + step].astype(np.int32).ravel() for part in (rows, columns))

    matrix = csr_array((size + 1, size), dtype=bool)
    for entries in chunks():
        matrix += csr_array((np.ones(len(entries[0]), bool), entries), shape=matrix.shape)
    matrix.data = np.arange(matrix.nnz, dtype=np.int32).clip(max=matrix.indptr[size])
    slots, start = np.empty(own.shape[1] + rows.size, np.int32), 0
    for entries in chunks():
        if count := len(entries[0]):
            slots[start : (start := start + count)] = matrix[entries]
    return np.stack(matrix.tocoo(copy=False).coords, axis=1, dtype=np.int32)[: matrix.indptr[size]], slots


def _unmoved(space: Space) -> np.ndarray:
    """The nodes, where the user's pins and periodic sides take them to be."""
    return space.unmoved if isinstance(space, Located) else space.points


def _conditions(field: Field, space: Space) -> list[tuple[np.ndarray, Value]]:
    """The nodes and the value of each of a field's Dirichlet conditions, and then of its pins."""
    conditions = [(space.nodes(where), value) for where, value in field.dirichlet.items()]
    for given, value in field.pins:
        point = np.atleast_1d(np.asarray(given, float))
        points = space.points if isinstance(value, Given) else _unmoved(space)  # as in `as_given`
        low, high = points.min(axis=0), points.max(axis=0)
        if point.shape != low.shape or not (abs(2 * point - low - high) <= 1.02 * (high - low)).all():
            raise InputError(
                f"Field {field.name!r} is pinned at {point}, but the domain spans {low} to {high}."
            )
        conditions.append((np.linalg.norm(points - point, axis=1).argmin(keepdims=True), value))
    return conditions


def _prescribe(
    field: Field,
    nodes: np.ndarray,
    value: Value,
    space: Space,
    numbers: np.ndarray,
    nowhere: int,
    example: Values,
) -> Prescribed:
    given = Given.of(field, value, space.points.shape[1], example)
    unknowns = np.where(given.free, nowhere, numbers[nodes])
    places = space.places(nodes) if example and isinstance(space, Located) else None
    return Prescribed(space.points[nodes], unknowns, given, places)


def _pair(space: Space, first: Where, second: Where) -> tuple[np.ndarray, np.ndarray]:
    """The nodes of two boundaries, in matching order."""
    one, other = space.nodes(first), space.nodes(second)
    match = matched(_unmoved(space), one, other)
    if match is None:
        raise InputError(
            f"The periodic boundaries {first!r} ({len(one)} nodes) and {second!r} ({len(other)} nodes) are "
            "not translates of each other. In gmsh, mesh them alike with `Periodic Curve` or `Periodic "
            "Surface`."
        )
    return one[match], other


def _representatives(pairs: np.ndarray, fixed: np.ndarray) -> np.ndarray:
    """For each unknown, the one that stands for all it is paired with: a fixed one if there is any."""
    size = len(fixed)
    if not len(pairs):
        return np.arange(size)
    graph = coo_array((np.ones(len(pairs)), tuple(pairs.T)), shape=(size, size))
    _, group = connected_components(graph, directed=False)
    order = np.argsort(~fixed, kind="stable")
    _, first = np.unique(group[order], return_index=True)
    return order[first][group]
