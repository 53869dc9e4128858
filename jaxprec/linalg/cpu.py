"""The native CPU backend. native/format.h describes its storage."""

import dataclasses
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse as sp

from jaxprec import native
from jaxprec.linalg.allocation import capacity, concatenated, lazy_zeros, to_overwrite
from jaxprec.linalg.arrays import on_device, rounded
from jaxprec.linalg.factors import Factors, coefficients, inverse_order

TASK_WORDS = 8  # in a `Task` of format.h
VALUE_BEGIN = 3  # the place of `value_begin` among them


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Sweeps:
    """Substitution through one or more triangles, between two permutations."""

    orders: jax.Array  # (3, n): each row's place in b and in x, and the inverse of the latter
    tasks: jax.Array
    index: jax.Array
    source: jax.Array  # the number of the entry that each value is
    value: jax.Array
    backend: ClassVar[str] = "cpu"

    @property
    def n(self) -> int:
        return self.orders.shape[1]

    def apply(self, b: jax.Array) -> jax.Array:
        indices = self.orders, self.tasks, self.index
        return native.call("jaxprec_sweeps", "cpu", *indices, jnp.asarray(self.value, b.dtype), b)

    def filled(self, coefficients: jax.Array) -> Self:
        return dataclasses.replace(self, value=coefficients[self.source])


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
        return native.call("jaxprec_multiply", "cpu", self.start, self.column, value, b, rows=self.n)


def product(A: sp.csr_array, dtype: np.dtype) -> Rows:
    size = capacity(A.nnz)
    arrays = (
        A.indptr.astype(np.uint32),
        concatenated([A.indices], size, np.uint32),
        concatenated([rounded(A.data, dtype)], size),
    )
    return Rows(*on_device(arrays, "cpu"))


def products(A: sp.csr_array, dtype: np.dtype) -> tuple[Rows, ...]:
    """The plans of A and of its transpose."""
    return product(A, dtype), product(A.T.tocsr(), dtype)


def solves(factors: Factors, dtype: np.dtype) -> tuple[Sweeps, ...]:
    """The plans of P⁻¹ and of its transpose."""
    first, *others = factors.triangles
    is_first_unit = bool(others and (first.diagonal() == 1).all())
    return refilled(_laid_out(factors, is_first_unit), factors, dtype)


def symbolic(factors: Factors) -> tuple[Sweeps, ...]:
    """Plans for one triangle that are `filled` later."""
    return _laid_out(factors, is_first_unit=False)


def refilled(plans: Sequence[Sweeps], factors: Factors, dtype: np.dtype) -> tuple[Sweeps, ...]:
    """`solves`, given the plans of factors on the same pattern."""
    entries = coefficients(factors.triangles, dtype)

    def gathered(plan: Sweeps) -> np.ndarray:
        length = int(np.asarray(plan.tasks)[:, VALUE_BEGIN].max())
        value = to_overwrite(len(plan.source), dtype, length)
        native.routine("jaxprec_gather", length, dtype.itemsize, entries, plan.source, value)
        return value

    with ThreadPoolExecutor() as pool:
        values = on_device(list(pool.map(gathered, plans)), "cpu")
    return tuple(dataclasses.replace(plan, value=value) for plan, value in zip(plans, values, strict=True))


def _laid_out(factors: Factors, is_first_unit: bool) -> tuple[Sweeps, ...]:
    """The plans of P⁻¹ and of its transpose, with the `source` standing in for the values.

    native/layout.cc describes the arguments of `jaxprec_lay_out`.
    """
    n = factors.n
    count = len(factors.triangles)
    entries = sum(T.nnz for T in factors.triangles)
    capacity(entries)  # which refuses too many
    room = 2 * (4 * entries + 60 * count * n) + capacity(0)  # twice the worst case, to pad in
    streams = [[lazy_zeros(size, np.uint32) for size in (room // 4, room, room)] for _ in range(2)]
    addresses = np.array([stream.ctypes.data for direction in streams for stream in direction], np.intp)
    compressed = [native.compressed(T) for T in factors.triangles]  # which must outlive the call
    descriptions = np.empty((count, 5), np.intp)
    for t, (starts, indices, _) in enumerate(compressed):
        by_rows = factors.triangles[t].format == "csr"
        is_unit = is_first_unit and t == 0
        descriptions[t] = starts.ctypes.data, indices.ctypes.data, by_rows, factors.lower[t], is_unit
    place = np.empty(n, np.int32)
    lengths = np.empty((2, 3), np.int64)  # of each direction's tasks, indices and values
    native.routine("jaxprec_lay_out", n, count, descriptions, addresses, place, lengths)

    size = capacity(lengths[:, 1:].max())
    task_count = capacity(lengths[:, 0].max() + 1, 512)
    order = inverse_order(place)
    rows, columns = factors.rows[order], factors.columns[order]

    def plan(direction: list[np.ndarray], in_b: np.ndarray, in_x: np.ndarray) -> Sweeps:
        tasks, index, source = direction
        orders = np.array([in_b, in_x, inverse_order(in_x)], np.uint32)
        tasks = tasks[: TASK_WORDS * task_count].reshape(task_count, TASK_WORDS)
        placed = on_device((orders, tasks, index[:size], source[:size]), "cpu")
        return Sweeps(*(*placed, placed[-1]))

    return plan(streams[0], rows, columns), plan(streams[1], columns, rows)
