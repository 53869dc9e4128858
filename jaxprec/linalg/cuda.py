"""The CUDA backend: the products of `stages`, all run by one launch of native/products.h."""

import dataclasses
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse as sp

from jaxprec import native
from jaxprec.linalg import stages
from jaxprec.linalg.arrays import capacity, joined, on_device, rounded
from jaxprec.linalg.factors import Factors, Plan

PLATFORM = "gpu"
WARP = 32  # lanes
DEPTH = 4  # the entries that a lane reads at once, as in products.h
TILE = 4  # the columns that a lane takes, if there is more than one, as in cuda.cu


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Products:
    """Sparse products on a work array that starts as b[gather] and then zeros. The result is work[scatter].

    Row r adds value[e] * work[column[e]], for e from start[r] to start[r + 1], to work[target[r]]. Bundle i
    is the rows from bundle[i] to bundle[i + 1], which share a warp. Product p is the bundles from bounds[p]
    to bounds[p + 1], and the first empty one ends the list. No row of a product touches what another writes,
    so they need neither atomics nor an order.
    """

    slots: int = dataclasses.field(metadata={"static": True})  # the rows of the work array
    gather: jax.Array
    scatter: jax.Array
    bounds: jax.Array
    bundle: jax.Array
    target: jax.Array
    start: jax.Array
    column: jax.Array
    value: jax.Array
    stages: tuple[jax.Array, ...] = ()  # of each triangle's rows, for an update
    backend: ClassVar[str] = "cuda"

    @property
    def n(self) -> int:
        return len(self.scatter)

    def apply(self, b: jax.Array) -> jax.Array:
        indices = self.gather, self.scatter, self.bounds, self.bundle, self.target, self.start, self.column
        value = jnp.asarray(self.value, b.dtype)
        k = b.shape[1]
        work = self.slots, k if k == 1 else k + -k % TILE
        return native.call("jaxprec_products", PLATFORM, *indices, value, b, rows=self.n, work=work)

    def filled(self, coefficients: jax.Array) -> Self:
        return dataclasses.replace(self, value=coefficients[self.value])


def products(A: sp.csr_array, dtype: np.dtype) -> tuple[Plan, ...]:
    """The plans of A and of its transpose."""
    return product(A, dtype), product(A.T.tocsr(), dtype)


def product(A: sp.csr_array, dtype: np.dtype) -> Products:
    """The work array holds x, and then A x."""
    rows, columns = A.shape
    results = columns + np.arange(rows)
    way = [_bundled(A, np.arange(rows), np.zeros(rows, int), columns)]
    return _packed(way, np.arange(columns), results, rows + columns, 1, dtype)


def solves(factors: Factors, dtype: np.dtype) -> tuple[Products, ...]:
    """The plans of P⁻¹ and of its transpose."""
    return _plans(stages.merged(factors, dtype), factors, dtype)


def refilled(plans: Sequence[Products], factors: Factors, dtype: np.dtype) -> tuple[Products, ...]:
    """`solves`, given the plans of factors on the same pattern, whose stages it tries first."""
    return _plans(stages.merged(factors, dtype, jax.device_get(plans[0].stages)), factors, dtype)


def symbolic(factors: Factors) -> tuple[Products, ...]:
    """Plans for one triangle that are `filled` later."""
    return _plans([stages.symbolic(factors)], factors, np.dtype(np.int32))


class _Rows(NamedTuple):
    matrix: sp.csr_array  # the rows in the order they run; its columns are rows of the work array
    target: np.ndarray
    sizes: np.ndarray  # of each bundle, in rows
    counts: np.ndarray  # of each product's bundles


def _bundled(matrix: sp.csr_array, rows: np.ndarray, product: np.ndarray, offset: int) -> _Rows:
    """Some `rows`, each of a `product`, in bundles of similar length. Row r's target is `offset` + r.

    A long row gets a whole warp, and comes first. Short ones share a warp, with up to DEPTH entries a lane.
    """
    lengths = np.diff(matrix.indptr)[rows]
    sharing = WARP >> np.searchsorted(DEPTH * 2 ** np.arange(5), lengths)
    kind = product.astype(int) * (WARP + 1) + sharing
    order = np.argsort(kind, kind="stable")
    kind = kind[order]
    place = np.arange(len(rows)) - np.searchsorted(kind, kind)
    first = np.flatnonzero(place % sharing[order] == 0)
    counts = np.bincount(product[order[first]])
    rows = rows[order]
    return _Rows(matrix[rows], offset + rows, np.diff(first, append=len(rows)), counts[counts > 0])


def _plans(chain: list[stages.Stages], factors: Factors, dtype: np.dtype) -> tuple[Products, ...]:
    chains = chain, [triangle.T for triangle in chain[::-1]]
    with ThreadPoolExecutor() as pool:
        pending = [pool.map(_rows, way, range(len(way))) for way in chains]
    ways = list(map(list, pending))
    first = len(chain) * factors.n  # of the result's rows in the work array
    count = max(sum(len(rows.counts) for rows in way) for way in ways)
    kept = on_device(tuple(triangle.stage for triangle in chain), PLATFORM)
    return tuple(
        dataclasses.replace(_packed(way, gather, first + scatter, 2 * first, count, dtype), stages=kept)
        for way, (gather, scatter) in zip(ways, factors.orders(), strict=True)
    )


def _rows(triangle: stages.Stages, part: int) -> _Rows:
    """Each stage's two products, for a right-hand side in `part` of the work array and x in the next."""
    n = len(triangle.stage)
    matrix = sp.vstack([triangle.coupling.tocsr(), triangle.inverse.tocsr()], format="csr")
    column = matrix.indices + part * n
    column[: triangle.coupling.nnz] += n
    matrix = sp.csr_array((matrix.data, column, matrix.indptr), (2 * n, (part + 2) * n))
    rows = np.flatnonzero(np.diff(matrix.indptr))
    product = 2 * triangle.stage[rows % n] + rows // n
    return _bundled(matrix, rows, product, part * n)


def _packed(
    way: list[_Rows], gather: np.ndarray, scatter: np.ndarray, rows: int, products: int, dtype: np.dtype
) -> Products:
    """A plan with room for so many `rows` and `products`, so that it has the shapes of its transpose."""
    entries = capacity(sum(part.matrix.nnz for part in way))
    bounds = np.cumsum(np.concatenate([[0], *(part.counts for part in way)]))
    bundle = np.cumsum(np.concatenate([[0], *(part.sizes for part in way)]))
    start = np.cumsum(np.concatenate([[0], *(np.diff(part.matrix.indptr) for part in way)]))
    arrays = (
        gather.astype(np.uint32),
        scatter.astype(np.uint32),
        joined([bounds], capacity(2 + products, 1024), np.uint32),
        joined([bundle], rows + 1, np.uint32),
        joined([part.target for part in way], rows, np.uint32),
        joined([start], rows + 1, np.uint32),
        joined([part.matrix.indices for part in way], entries, np.uint32),
        joined([rounded(part.matrix.data, dtype) for part in way], entries),
    )
    return Products(int(scatter.max()) + 1, *on_device(arrays, PLATFORM))
