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
from jaxprec.linalg.allocation import capacity, concatenated
from jaxprec.linalg.arrays import on_device, rounded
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
    stages: tuple[jax.Array, ...] = ()  # the stage of each triangle's rows, which an update tries first
    backend: ClassVar[str] = "cuda"

    @property
    def n(self) -> int:
        return len(self.scatter)

    def apply(self, b: jax.Array) -> jax.Array:
        indices = self.gather, self.scatter, self.bounds, self.bundle, self.target, self.start, self.column
        value = jnp.asarray(self.value, b.dtype)
        k = b.shape[1]
        work_columns = 1 if k == 1 else k + -k % TILE
        work = self.slots, work_columns
        return native.call("jaxprec_products", PLATFORM, *indices, value, b, rows=self.n, work=work)

    def filled(self, coefficients: jax.Array) -> Self:
        return dataclasses.replace(self, value=coefficients[self.value])


def products(A: sp.csr_array, dtype: np.dtype) -> tuple[Plan, ...]:
    """The plans of A and of its transpose."""
    return product(A, dtype), product(A.T.tocsr(), dtype)


def product(A: sp.csr_array, dtype: np.dtype) -> Products:
    """The plan of A. Its work array holds x, and then A x."""
    rows, columns = A.shape
    results = columns + np.arange(rows)
    bundles = _bundled(A, np.arange(rows), np.zeros(rows, int), columns)
    return _packed([bundles], np.arange(columns), results, rows + columns, 1, dtype)


def solves(factors: Factors, dtype: np.dtype) -> tuple[Products, ...]:
    """The plans of P⁻¹ and of its transpose."""
    return _plans(stages.merged(factors, dtype), factors, dtype)


def refilled(plans: Sequence[Products], factors: Factors, dtype: np.dtype) -> tuple[Products, ...]:
    """`solves`, given the plans of factors on the same pattern, whose stages it tries first."""
    return _plans(stages.merged(factors, dtype, jax.device_get(plans[0].stages)), factors, dtype)


def symbolic(factors: Factors) -> tuple[Products, ...]:
    """Plans for one triangle that are `filled` later."""
    return _plans([stages.symbolic(factors)], factors, np.dtype(np.int32))


class _Bundles(NamedTuple):
    """The rows of some products, grouped into bundles that each share a warp."""

    matrix: sp.csr_array  # the rows in the order they run; its columns are rows of the work array
    target: np.ndarray  # the row of the work array that each adds to
    sizes: np.ndarray  # how many rows each bundle has
    counts: np.ndarray  # how many bundles each product has


def _bundled(matrix: sp.csr_array, rows: np.ndarray, product: np.ndarray, offset: int) -> _Bundles:
    """Some `rows`, each of a `product`, in bundles of similar length. Row r's target is `offset` + r.

    A long row gets a whole warp, and comes first. Short ones share a warp, with up to DEPTH entries a lane.
    """
    lengths = np.diff(matrix.indptr)[rows]
    rows_per_warp = WARP >> np.searchsorted(DEPTH * 2 ** np.arange(5), lengths)
    kind = product.astype(int) * (WARP + 1) + rows_per_warp
    order = np.argsort(kind, kind="stable")
    kind = kind[order]
    place_in_kind = np.arange(len(rows)) - np.searchsorted(kind, kind)
    first = np.flatnonzero(place_in_kind % rows_per_warp[order] == 0)
    counts = np.bincount(product[order[first]])
    rows = rows[order]
    return _Bundles(matrix[rows], offset + rows, np.diff(first, append=len(rows)), counts[counts > 0])


def _plans(triangles: list[stages.Stages], factors: Factors, dtype: np.dtype) -> tuple[Products, ...]:
    """The plans of the solve with these `triangles` in turn, and of its transpose."""
    with ThreadPoolExecutor() as pool:
        pending = [
            pool.map(_stage_bundles, chain, range(len(chain))) for chain in stages.both_ways(triangles)
        ]
    directions = [list(results) for results in pending]
    result_start = len(triangles) * factors.n  # in the work array
    product_count = max(sum(len(bundles.counts) for bundles in direction) for direction in directions)
    row_stages = on_device(tuple(triangle.stage for triangle in triangles), PLATFORM)
    plans = []
    for direction, (gather, scatter) in zip(directions, factors.orders(), strict=True):
        plan = _packed(direction, gather, result_start + scatter, 2 * result_start, product_count, dtype)
        plans.append(dataclasses.replace(plan, stages=row_stages))
    return tuple(plans)


def _stage_bundles(triangle: stages.Stages, part: int) -> _Bundles:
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
    parts: list[_Bundles], gather: np.ndarray, scatter: np.ndarray, rows: int, products: int, dtype: np.dtype
) -> Products:
    """A plan with room for so many `rows` and `products`, so that it has the shapes of its transpose."""
    entries = capacity(sum(part.matrix.nnz for part in parts))
    bounds = _starts([part.counts for part in parts])
    bundle = _starts([part.sizes for part in parts])
    start = _starts([np.diff(part.matrix.indptr) for part in parts])
    arrays = (
        gather.astype(np.uint32),
        scatter.astype(np.uint32),
        concatenated([bounds], capacity(2 + products, 1024), np.uint32),
        concatenated([bundle], rows + 1, np.uint32),
        concatenated([part.target for part in parts], rows, np.uint32),
        concatenated([start], rows + 1, np.uint32),
        concatenated([part.matrix.indices for part in parts], entries, np.uint32),
        concatenated([rounded(part.matrix.data, dtype) for part in parts], entries),
    )
    return Products(int(scatter.max()) + 1, *on_device(arrays, PLATFORM))


def _starts(lengths: list[np.ndarray]) -> np.ndarray:
    """Where items of these lengths start if they lie end to end, and where the last one ends."""
    return np.cumsum(np.concatenate([[0], *lengths]))
