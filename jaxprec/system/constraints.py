"""Dirichlet, pinned and periodic conditions (appendix B.2), for any discretisation.

A constrained unknown stays in the system, so that it is fitted too. Its equation becomes
`u_i - value = 0`, or `u_i - u_j = 0` for the periodic image i of j, whose own equation is added to j's.
Columns are left alone. Sides that are turned or scaled are tied by a projection T of the unknowns, with which
the equations F become Tᵀ F + (I − T) u.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any, NamedTuple, Protocol, runtime_checkable

import jax
import numpy as np
from jax.experimental.sparse import BCOO
from scipy.sparse import coo_array, csr_array, eye_array
from scipy.sparse.csgraph import connected_components

from jaxprec.errors import InputError
from jaxprec.kernels import array_module, is_tracing, scattered
from jaxprec.lazy import Lazy
from jaxprec.mesh import Where
from jaxprec.system.data import Place
from jaxprec.system.field import STAYS_REAL, F, Field, Lacking, Value, Values
from jaxprec.system.given import Given
from jaxprec.system.periodic import Periodic, projection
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

    @property
    def outside(self) -> np.ndarray:
        """The one node that the cells outside the field's region share, (1,), or none."""

    def places(self, nodes: np.ndarray) -> Place: ...


class Entries(NamedTuple):
    """Those of a sparse matrix."""

    rows: Any
    columns: Any
    values: Any

    def added(self, total: Numbers, x: Numbers) -> Any:
        """`total` plus the matrix times `x`."""
        return scattered(total, self.rows, self.values * x[self.columns])


class Pattern(NamedTuple):
    """Where the Jacobian's entries are stored."""

    slot_of: np.ndarray  # the stored entry that receives each contribution; their number for none
    constant: np.ndarray  # (nnz + 1,) the entries of the constraints' own rows
    indices: Any  # (nnz, 2), sorted and distinct


Couplings = Callable[[], Sequence[np.ndarray]]
"""Gives the rows and the columns of the Jacobian's contributions, in shapes that broadcast together."""


class Twist(NamedTuple):
    """What the projection T of turned or scaled sides does to the equations."""

    gaps: Entries  # I − T
    folds: Entries  # Tᵀ − I, on the rows that are not fixed
    moves: Entries  # the same on the Jacobian's stored entries
    slots: Any  # of the gaps' entries among those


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
    pattern: Lazy[Pattern]  # which a process that assembles only its share never needs
    twist: Twist | None = None

    @property
    def slot_of(self) -> np.ndarray:
        return self.pattern.value.slot_of

    @property
    def indices(self) -> Any:
        return self.pattern.value.indices

    @classmethod
    def build(
        cls, fields: Sequence[Field], spaces: Sequence[Space], couplings: Couplings, example: Values
    ) -> Constraints:
        """The unknowns are numbered as in `DofMap.of`."""
        starts = np.cumsum([0, *(f.size * len(s.points) for f, s in zip(fields, spaces, strict=True))])
        size = int(starts[-1])
        unknowns = {
            field.name: start + np.arange(len(space.points) * field.size).reshape(-1, field.size)
            for field, space, start in zip(fields, spaces, starts, strict=False)
        }
        prescribed, outside, pairs, twisted = [], [], [np.empty((0, 2), int)], []
        for field, space, numbers in zip(fields, spaces, unknowns.values(), strict=True):
            prescribed += [
                _prescribe(field, *item, space, numbers, size, example) for item in _conditions(field, space)
            ]
            if isinstance(space, Located) and len(space.outside):
                outside.append(_prescribe(field, space.outside, 0.0, space, numbers, size, example))
            pairs += _floating(field, space, unknowns)
            periodic = list(map(Periodic.of, field.tied_sides))
            for sides in periodic:
                ends = [numbers[nodes] for nodes in _pair(space, sides)]
                if all(own.is_plain for own in periodic):
                    pairs.append(np.stack(ends, axis=-1).reshape(-1, 2))
                else:
                    twisted.append((ends[0], ends[1], _matrix(field, sides, space.points.shape[1])))
        prescribed += outside

        fixed = np.zeros(size + 1, bool)
        for condition in reversed(prescribed):
            condition.unknowns[fixed[condition.unknowns]] = size
            fixed[condition.unknowns] = True
        fixed = fixed[:size]
        original = _representatives(np.concatenate(pairs), fixed)
        images = np.flatnonzero((original != np.arange(size)) & ~fixed)
        row_of = np.where(fixed[original], size, original)
        originals = original[images]
        pattern = Lazy(partial(_constrained_pattern, row_of, images, originals, couplings, None))
        plain = cls(prescribed, row_of, images, originals, pattern)
        if not twisted:
            return plain
        T = eye_array(size, format="csr")
        for first, second, matrix in twisted:
            T = projection(first, second, matrix, fixed) @ T
        return plain.twisted(T)

    def twisted(self, T: csr_array) -> Constraints:
        """With the unknowns also held to u = T u."""
        size, stored = len(self.row_of), len(self.indices)
        gaps = coo_array(eye_array(size) - T)
        gaps.eliminate_zeros()
        if np.isin(gaps.coords, [self.images, self.originals]).any():
            raise InputError("A floating part touches a periodic side that is turned or scaled.")
        is_free = self.row_of[gaps.col] < size
        folds = Entries(gaps.col[is_free], gaps.row[is_free], -gaps.data[is_free])
        moved = csr_array((1 + np.arange(stored), tuple(self.indices.T)), (size, size))[folds.columns].tocoo()
        added = np.r_[folds.rows[moved.row], gaps.row], np.r_[moved.col, gaps.col]
        indices, slots = _pattern(self.indices.T, *added, size)
        kept, targets, own = np.split(slots, [stored, stored + moved.nnz])
        kept = np.append(kept, [len(indices)])
        constant = np.zeros(len(indices) + 1, np.int8)
        constant[kept] = self.pattern.value.constant
        moves = Entries(targets, kept[moved.data - 1], folds.values[moved.row])
        twist = Twist(Entries(gaps.row, gaps.col, gaps.data), folds, moves, own)
        slot_of = kept[self.slot_of].astype(np.uint32)
        return replace(self, pattern=Lazy.of(Pattern(slot_of, constant, indices)), twist=twist)

    @property
    def projection(self) -> csr_array:
        """T, on the host."""
        identity = eye_array(len(self.row_of), format="csr")
        if self.twist is None:
            return identity
        rows, columns, values = self.twist.gaps
        return identity - csr_array((values, (rows, columns)), identity.shape)

    def coupled(self, couplings: Couplings, is_kept: np.ndarray | None = None) -> Constraints:
        """The same constraints, for other contributions. Those to rows (N,) that are not kept are dropped."""
        pattern = partial(_constrained_pattern, self.row_of, self.images, self.originals, couplings, is_kept)
        return replace(self, pattern=Lazy(pattern))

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
        if self.twist:
            total = self.twist.gaps.added(self.twist.folds.added(total, total), u)
        return total[:size]

    def own_entries(self, inputs: ResidualArgs) -> Numbers:
        """The Jacobian's stored entries, before any contribution."""
        return array_module().asarray(inputs.new_derivative, float) * self.pattern.value.constant

    def matrix(self, inputs: ResidualArgs, data: Any) -> BCOO:
        """The constrained Jacobian, from its `own_entries` with the contributions added."""
        if self.twist:
            data = self.twist.moves.added(data, data)
            data = scattered(data, self.twist.slots, inputs.new_derivative * self.twist.gaps.values)
        shape = (len(self.row_of),) * 2
        parts = (data[:-1], self.indices) if is_tracing() else jax.device_put((data[:-1], self.indices))
        return BCOO(parts, shape=shape, indices_sorted=True, unique_indices=True)


def _constrained_pattern(
    row_of: np.ndarray,
    images: np.ndarray,
    originals: np.ndarray,
    couplings: Couplings,
    is_kept: np.ndarray | None,
) -> Pattern:
    size, (rows, columns) = len(row_of), couplings()
    held = np.flatnonzero(row_of != np.arange(size))
    own = np.array([np.r_[held, images], np.r_[held, originals]])
    if is_kept is not None:
        row_of = np.where(np.append(is_kept, False)[row_of], row_of, size)
    indices, slots = _pattern(own, row_of.astype(np.int32)[rows], columns, size)
    constant = np.zeros(len(indices) + 1, np.int8)
    constant[slots[: own.shape[1]]] = np.repeat([1, -1], [len(held), len(images)])
    slot_of = slots[own.shape[1] :].view(np.uint32)  # so that JAX looks for no negative ones
    return Pattern(slot_of, constant, indices)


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
            i, j = (part[k : k + step].astype(np.int32).ravel() for part in (rows, columns))
            j[i == size] = 0  # or SciPy may search that long row from its start for each
            yield i, j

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
    conditions = [(_nodes(field, space, where), value) for where, value in field.dirichlet.items()]
    for given, value in field.pins:
        point = np.atleast_1d(np.asarray(given, float))
        points = space.points if isinstance(value, Given) else _unmoved(space)  # as in `as_given`
        low, high = points.min(axis=0), points.max(axis=0)
        if point.shape != low.shape or not (abs(2 * point - low - high) <= 1.02 * (high - low)).all():
            raise InputError(
                f"Field {field.name!r} is pinned at {point}, but the domain spans {low} to {high}."
            )
        distances = np.linalg.norm(points - point, axis=1)
        distances[space.outside if isinstance(space, Located) else []] = np.inf
        conditions.append((distances.argmin(keepdims=True), value))
    return conditions


def _nodes(field: Field, space: Space, where: Where) -> np.ndarray:
    nodes = space.nodes(where)
    if not len(nodes):
        raise InputError(
            f"Field {field.name!r} has no node on {where!r}. Either that part misses the field's region, or "
            "the degree is 0: then impose the value by a term, on={part: form}."
        )
    return nodes


def _floating(field: Field, space: Space, unknowns: dict[str, np.ndarray]) -> list[np.ndarray]:
    """The pairs (k, 2) of each of a field's floating unknowns, and the number that it equals."""
    pairs = []
    for where, name in field.floating:
        if name not in unknowns or unknowns[name].shape[1] != field.size:
            raise InputError(
                f"Field {field.name!r} equals the Number {name!r} on {where!r}, so that must be among the "
                "system's fields, and have the same shape."
            )
        ends = np.broadcast_arrays(unknowns[field.name][_nodes(field, space, where)], unknowns[name][:1])
        pairs.append(np.stack(ends, axis=-1).reshape(-1, 2))
    return pairs


def _matrix(field: Field, sides: Periodic, dim: int) -> np.ndarray:
    if np.iscomplexobj(sides.factor) and not field.are_parts:
        raise Lacking("complex", f"Field {field.name!r} has a complex periodic factor. {STAYS_REAL}")
    return sides.matrix(field.size, dim, field.are_parts)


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


def _pair(space: Space, sides: Periodic) -> tuple[np.ndarray, np.ndarray]:
    """The nodes of two boundaries, in matching order."""
    other = space.nodes(sides.second)
    return sides.matched(_unmoved(space), space.nodes(sides.first), other), other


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
