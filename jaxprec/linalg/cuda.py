"""The CUDA backend: the products of `stages`, all run by one launch of native/products.h."""

import dataclasses
from concurrent.futures import ThreadPoolExecutor
from typing import ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse as sp

from jaxprec import native
from jaxprec.linalg import stages, xla
from jaxprec.linalg.arrays import capacity, joined, on_device, rounded
from jaxprec.linalg.factors import Factors, Plan

PLATFORM = "gpu"


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Products:
    """Sparse products on a work array that starts as b[gather] and then zeros. The result is work[scatter].

    Row r adds value[e] * work[column[e]], for e from start[r] to start[r + 1], to work[target[r]]. Product p
    is the rows from bounds[p] to bounds[p + 1], and the first empty one ends the list. No row of a product
    touches what another writes, so they need neither atomics nor an order.
    """

    parts: int = dataclasses.field(metadata={"static": True})  # of the work array, n rows each
    gather: jax.Array
    scatter: jax.Array
    bounds: jax.Array
    target: jax.Array
    start: jax.Array
    column: jax.Array
    value: jax.Array
    backend: ClassVar[str] = "cuda"

    @property
    def n(self) -> int:
        return len(self.gather)

    def apply(self, b: jax.Array) -> jax.Array:
        indices = self.gather, self.scatter, self.bounds, self.target, self.start, self.column
        value = jnp.asarray(self.value, b.dtype)
        return native.call("jaxprec_products", PLATFORM, *indices, value, b, work=self.parts * self.n)

    def filled(self, coefficients: jax.Array) -> Self:
        return dataclasses.replace(self, value=coefficients[self.value])


def products(A: sp.csr_array, dtype: np.dtype) -> tuple[Plan, ...]:
    """The plans of A and of its transpose. The kernel takes only square ones."""
    if A.shape[0] != A.shape[1]:
        return xla.products(A, dtype)
    n, order = A.shape[0], np.arange(A.shape[0])
    ways = [[_Rows(matrix, n + order, np.array([n]))] for matrix in (A, A.T.tocsr())]
    return _packed(ways, [(order, order)] * 2, dtype)


def solves(factors: Factors, dtype: np.dtype) -> tuple[Products, ...]:
    """The plans of P⁻¹ and of its transpose."""
    return _plans(stages.merged(factors, dtype), factors, dtype)


def symbolic(factors: Factors) -> tuple[Products, ...]:
    """Plans for one triangle that are `filled` later."""
    return _plans([stages.symbolic(factors)], factors, np.dtype(np.int32))


class _Rows(NamedTuple):
    matrix: sp.csr_array  # the rows in the order they run; its columns are rows of the work array
    target: np.ndarray
    counts: np.ndarray  # of rows in each product


def _plans(chain: list[stages.Stages], factors: Factors, dtype: np.dtype) -> tuple[Products, ...]:
    chains = chain, [triangle.T for triangle in chain[::-1]]
    with ThreadPoolExecutor() as pool:
        ways = [pool.map(_rows, way, range(len(way))) for way in chains]
    return _packed(list(map(list, ways)), factors.orders(), dtype)


def _rows(triangle: stages.Stages, part: int) -> _Rows:
    """Each stage's two products, for a right-hand side in `part` of the work array and x in the next."""
    n = len(triangle.stage)
    matrix = sp.vstack([triangle.coupling.tocsr(), triangle.inverse.tocsr()], format="csr")
    column = matrix.indices + part * n
    column[: triangle.coupling.nnz] += n
    matrix = sp.csr_array((matrix.data, column, matrix.indptr), (2 * n, (part + 2) * n))
    rows = np.flatnonzero(np.diff(matrix.indptr))
    product = 2 * triangle.stage[rows % n] + rows // n
    rows, counts = rows[np.argsort(product, kind="stable")], np.bincount(product)
    return _Rows(matrix[rows], part * n + rows, counts[counts > 0])


def _packed(
    ways: list[list[_Rows]], orders: list[tuple[np.ndarray, np.ndarray]], dtype: np.dtype
) -> tuple[Products, ...]:
    """One plan for each list, all of the same shapes."""
    n, parts = len(orders[0][0]), len(ways[0]) + 1
    count = capacity(2 + max(sum(len(rows.counts) for rows in way) for way in ways), 1024)
    entries = capacity(sum(rows.matrix.nnz for rows in ways[0]))
    plans = []
    for way, (gather, scatter) in zip(ways, orders, strict=True):
        bounds = np.cumsum(np.concatenate([[0], *(rows.counts for rows in way)]))
        start = np.cumsum(np.concatenate([[0], *(np.diff(rows.matrix.indptr) for rows in way)]))
        arrays = (
            gather.astype(np.uint32),
            (scatter + (parts - 1) * n).astype(np.uint32),
            joined([bounds], count, np.uint32),
            joined([rows.target for rows in way], 2 * len(way) * n, np.uint32),
            joined([start], 2 * len(way) * n + 1, np.uint32),
            joined([rows.matrix.indices for rows in way], entries, np.uint32),
            joined([rounded(rows.matrix.data, dtype) for rows in way], entries),
        )
        plans.append(Products(parts, *on_device(arrays, PLATFORM)))
    return tuple(plans)
