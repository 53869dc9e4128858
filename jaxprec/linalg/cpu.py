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
from jaxprec.linalg.arrays import capacity, joined, on_device, rounded, to_overwrite, untouched
from jaxprec.linalg.factors import Factors, coefficients, inverse_order

TASK, VALUE_BEGIN = 8, 3  # the words of a task, and which of them that is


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
        joined([A.indices], size, np.uint32),
        joined([rounded(A.data, dtype)], size),
    )
    return Rows(*on_device(arrays, "cpu"))


def products(A: sp.csr_array, dtype: np.dtype) -> tuple[Rows, ...]:
    """The plans of A and of its transpose."""
    return product(A, dtype), product(A.T.tocsr(), dtype)


def solves(factors: Factors, dtype: np.dtype) -> tuple[Sweeps, ...]:
    """The plans of P⁻¹ and of its transpose."""
    L, *others = factors.triangles
    return refilled(_laid_out(factors, bool(others and (L.diagonal() == 1).all())), factors, dtype)


def symbolic(factors: Factors) -> tuple[Sweeps, ...]:
    """Plans for one triangle that are `filled` later."""
    return _laid_out(factors, False)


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
    n, entries, count = factors.n, sum(T.nnz for T in factors.triangles), len(factors.triangles)
    capacity(entries)  # which refuses too many
    room = 2 * (4 * entries + 60 * count * n) + capacity(0)  # twice the worst case, to pad in
    ways = [[untouched(size, np.uint32) for size in (room // 4, room, room)] for _ in range(2)]
    patterns = [[np.ascontiguousarray(a, np.int32) for a in (T.indptr, T.indices)] for T in factors.triangles]
    given = [
        [*(a.ctypes.data for a in pattern), T.format == "csr", lower, is_first_unit and t == 0]
        for t, (pattern, T, lower) in enumerate(zip(patterns, factors.triangles, factors.lower, strict=True))
    ]
    streams = np.array([a.ctypes.data for way in ways for a in way], np.intp)
    place, lengths = np.empty(n, np.int32), np.empty((2, 3), np.int64)
    native.routine("jaxprec_lay_out", n, count, np.array(given, np.intp), streams, place, lengths)
    size, most = capacity(lengths[:, 1:].max()), capacity(lengths[:, 0].max() + 1, 512)
    rows, columns = (order[inverse_order(place)] for order in (factors.rows, factors.columns))
    plans = []
    for (tasks, index, source), (first, last) in zip(ways, [(rows, columns), (columns, rows)], strict=True):
        orders = np.array([first, last, inverse_order(last)], np.uint32)
        arrays = orders, tasks[: TASK * most].reshape(most, TASK), index[:size], source[:size]
        placed = on_device(arrays, "cpu")
        plans.append(Sweeps(*(*placed, placed[-1])))  # the sources stand in for the values
    return tuple(plans)
