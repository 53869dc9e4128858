"""The native CPU backend. native/format.h describes its storage."""

import dataclasses
from typing import ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse as sp

from jaxprec import native
from jaxprec.linalg.arrays import capacity, joined, on_device, rounded, untouched
from jaxprec.linalg.factors import Compressed, Factors, coefficients, numbered, with_data

MOST_TASKS = 80  # of a triangle: 64 of full weight, and a remainder in each phase


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Sweeps:
    """Substitution through one or more triangles, between two permutations."""

    gather: jax.Array
    scatter: jax.Array
    tasks: jax.Array
    index: jax.Array
    value: jax.Array
    backend: ClassVar[str] = "cpu"

    @property
    def n(self) -> int:
        return len(self.gather)

    def apply(self, b: jax.Array) -> jax.Array:
        indices = self.gather, self.scatter, self.tasks, self.index
        return native.call("jaxprec_sweeps", "cpu", *indices, jnp.asarray(self.value, b.dtype), b)

    def filled(self, coefficients: jax.Array) -> Self:
        return dataclasses.replace(self, value=coefficients[self.value])


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Rows:
    """The product with a matrix in compressed rows."""

    start: jax.Array
    column: jax.Array
    value: jax.Array
    backend: ClassVar[str] = "cpu"

    @property
    def n(self) -> int:
        return len(self.start) - 1

    def apply(self, b: jax.Array) -> jax.Array:
        value = jnp.asarray(self.value, b.dtype)
        return native.call("jaxprec_multiply", "cpu", self.start, self.column, value, b)


def products(A: sp.csr_array, dtype: np.dtype) -> tuple[Rows, ...]:
    """The plans of A and of its transpose."""
    size = capacity(A.nnz)
    arrays = [
        (
            M.indptr.astype(np.uint32),
            joined([M.indices], size, np.uint32),
            joined([rounded(M.data, dtype)], size),
        )
        for M in (A, A.T.tocsr())
    ]
    return tuple(Rows(*fields) for fields in on_device(arrays, "cpu"))


def solves(factors: Factors, dtype: np.dtype) -> tuple[Sweeps, ...]:
    """The plans of P⁻¹ and of its transpose."""
    return _plans(factors, [with_data(T, rounded(coefficients(T), dtype)) for T in factors.triangles])


def symbolic(factors: Factors) -> tuple[Sweeps, ...]:
    """Plans for one triangle that are `filled` later."""
    return _plans(factors, [numbered(*factors.triangles)])


class _Schedule(NamedTuple):
    """An order in which to solve the rows, cut into tasks. Tasks of the same phase are independent."""

    order: np.ndarray
    ends: np.ndarray
    phases: np.ndarray

    def reversed(self) -> "_Schedule":
        ends = len(self.order) - np.append(0, self.ends[:-1])[::-1]
        return _Schedule(self.order[::-1].copy(), ends.astype(np.int32), -self.phases[::-1])


def _plans(factors: Factors, triangles: list[Compressed]) -> tuple[Sweeps, ...]:
    forward: list[tuple[sp.csr_array, _Schedule]] = []
    backward: list[tuple[sp.csr_array, _Schedule]] = []
    for T, lower in zip(triangles, factors.lower, strict=True):
        L = T if lower else T.T
        schedule = _schedule(by_row := L.tocsr())
        down, up = (by_row, schedule), (L.T.tocsr(), schedule.reversed())
        forward.append(down if lower else up)
        backward.insert(0, up if lower else down)
    ways = _streams(forward), _streams(backward)
    size = capacity(max(length for *_, length in ways))
    return tuple(
        Sweeps(*on_device((gather, scatter, tasks, index[:size], value[:size]), "cpu"))
        for (gather, scatter), (tasks, index, value, _) in zip(factors.orders(np.uint32), ways, strict=True)
    )


def _schedule(L: sp.csr_array) -> _Schedule:
    order, ends, phases = (np.empty(size, np.int32) for size in (L.shape[0], MOST_TASKS, MOST_TASKS))
    count = _call("jaxprec_partition", L, order, ends, phases)
    return _Schedule(order, ends[:count], phases[:count])


def _streams(sweeps: list[tuple[sp.csr_array, _Schedule]]) -> tuple[np.ndarray, np.ndarray, np.ndarray, int]:
    """The table of tasks, the two streams, and the length that the longer of them uses."""
    room = 2 * sum(4 * T.nnz + 16 * T.shape[0] for T, _ in sweeps) + capacity(
        0
    )  # twice the worst case, to pad in
    index, value = untouched(room, np.uint32), untouched(room, sweeps[0][0].dtype)
    tasks = np.zeros((MOST_TASKS * len(sweeps), 4), np.uint32)
    written, done = np.zeros((len(tasks) + 1, 2), np.int64), 0
    for T, (order, ends, phases) in sweeps:
        _call(
            "jaxprec_lay_out",
            T,
            T.data,
            T.data.itemsize,
            order,
            len(ends),
            ends,
            index,
            value,
            written[done:],
        )
        tasks[done : done + len(ends), 3] = done + np.searchsorted(phases, phases)
        done += len(ends)
    tasks[:done, :3] = np.column_stack([written[:done, 0], written[1 : done + 1, 0], written[:done, 1]])
    return tasks, index, value, int(written.max())


def _call(name: str, T: sp.csr_array, *arguments: int | np.ndarray) -> int:
    """Call a routine of layout.cc on the pattern of T, and on integers and contiguous arrays."""
    pattern = T.shape[0], np.ascontiguousarray(T.indptr, np.int32), np.ascontiguousarray(T.indices, np.int32)
    return native.routine(name, *pattern, *arguments)
