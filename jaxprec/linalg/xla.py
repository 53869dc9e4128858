"""The XLA backend, for any device: the products of `stages`, as gathers and scatters on one array."""

import dataclasses
import functools
from typing import ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse as sp

from jaxprec.linalg import stages
from jaxprec.linalg.arrays import capacity, default_platform, joined, on_device, rounded
from jaxprec.linalg.factors import Factors, with_data

WIDTH = 8  # entries in a segment


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Chunks:
    """Sparse products, with their rows cut into segments and the segments stacked in chunks.

    Segment s of chunk c adds value[c, s] @ x[column[c, s]] to row target[c, s]. Run t is the chunks
    from bounds[t] to bounds[t + 1], so the compiled code depends on no count of stages or entries.
    """

    bounds: jax.Array
    target: jax.Array
    column: jax.Array
    value: jax.Array

    def add(self, run: int, y: jax.Array, x: jax.Array | None = None) -> jax.Array:
        """y with one run of chunks added to it in turn. They read x, or else y as it then is."""
        arrays = self.target, self.column, jnp.asarray(self.value, y.dtype)

        def add_chunk(c: jax.Array, y: jax.Array) -> jax.Array:
            target, column, value = (
                jax.lax.dynamic_index_in_dim(a, c, keepdims=False, allow_negative_indices=False)
                for a in arrays
            )
            terms = (
                v[:, None] * _rows(y if x is None else x, j) for v, j in zip(value.T, column.T, strict=True)
            )
            return y.at[target].add(
                functools.reduce(jnp.add, terms), mode="drop", wrap_negative_indices=False
            )

        return jax.lax.fori_loop(self.bounds[run], self.bounds[run + 1], add_chunk, y)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Staged:
    """Triangle t multiplies the rows by scale[t], then adds run t of the chunks.

    The scaling gives it a unit diagonal, so it works in place and a row that waits for nothing is free.
    """

    gather: jax.Array
    scatter: jax.Array
    scale: jax.Array
    chunks: Chunks
    backend: ClassVar[str] = "xla"

    @property
    def n(self) -> int:
        return len(self.gather)

    def apply(self, b: jax.Array) -> jax.Array:
        x = _rows(b, self.gather)
        for t, scale in enumerate(jnp.asarray(self.scale, b.dtype)):
            x = self.chunks.add(t, scale[:, None] * x)
        return _rows(x, self.scatter)

    def filled(self, coefficients: jax.Array) -> Self:
        scale = coefficients[self.scale]
        value = coefficients[self.chunks.value] * scale[0, self.chunks.target, None]
        return dataclasses.replace(self, scale=scale, chunks=dataclasses.replace(self.chunks, value=value))


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Product:
    chunks: Chunks
    n: int = dataclasses.field(metadata={"static": True})
    backend: ClassVar[str] = "xla"

    def apply(self, b: jax.Array) -> jax.Array:
        return self.chunks.add(0, jnp.zeros_like(b), b)


def _rows(x: jax.Array, rows: jax.Array) -> jax.Array:
    return x.at[rows].get(mode="promise_in_bounds", wrap_negative_indices=False)


def products(A: sp.csr_array, dtype: np.dtype) -> tuple[Product, ...]:
    """The plans of A and of its transpose."""
    n = A.shape[0]
    ways = [_Products(matrix, np.arange(n), np.zeros(n, int)) for matrix in (A, A.T.tocsr())]
    return tuple(Product(chunks, n) for chunks in _chunks([[way] for way in ways], dtype))


def solves(factors: Factors, dtype: np.dtype) -> tuple[Staged, ...]:
    """The plans of P⁻¹ and of its transpose."""
    return _plans(stages.merged(factors, dtype), factors, dtype)


def symbolic(factors: Factors) -> tuple[Staged, ...]:
    """Plans for one triangle that are `filled` later."""
    return _plans([stages.unmerged(factors)], factors, np.dtype(np.int32))


class _Products(NamedTuple):
    matrix: sp.csr_array  # the rows in the order they run
    target: np.ndarray
    product: np.ndarray  # of each row, ascending


def _plans(chain: list[stages.Stages], factors: Factors, dtype: np.dtype) -> tuple[Staged, ...]:
    chains = chain, [triangle.T for triangle in chain[::-1]]
    ways = [[_in_place(triangle) for triangle in way] for way in chains]
    scales = [rounded(np.array([triangle.inverse.diagonal() for triangle in way]), dtype) for way in chains]
    parts = zip(factors.orders(), scales, _chunks(ways, dtype), strict=True)
    return tuple(
        Staged(*on_device((gather, scatter, scale, chunks))) for (gather, scatter), scale, chunks in parts
    )


def _in_place(triangle: stages.Stages) -> _Products:
    """Each stage's coupling, then its inverse without the diagonal, for rows scaled to a unit diagonal."""
    n, coupling, inverse = len(triangle.stage), triangle.coupling.tocsr(), triangle.inverse.tocsr()
    if np.issubdtype(coupling.dtype, np.floating):  # numbered entries are scaled when they are filled in
        scale = inverse.diagonal()
        coupling = with_data(coupling, coupling.data * scale.repeat(np.diff(coupling.indptr)))
        inverse = with_data(inverse, inverse.data / scale[inverse.indices])
    inverse = inverse - sp.diags_array(inverse.diagonal(), dtype=inverse.dtype)
    matrix = sp.vstack([coupling, inverse], format="csr")
    # A row of the inverse must read the rows it depends on before they change, so it comes before them.
    rows = np.flatnonzero(np.diff(matrix.indptr))[:: -1 if triangle.lower else 1]
    product = 2 * triangle.stage[rows % n] + rows // n
    rows = rows[np.argsort(product, kind="stable")]
    return _Products(matrix[rows], rows % n, np.sort(product))


def _chunks(ways: list[list[_Products]], dtype: np.dtype) -> list[Chunks]:
    """One `Chunks` for each list of runs, all of the same shapes."""
    segments = sum(run.matrix.nnz // WIDTH + len(run.target) for run in ways[0])
    products = sum(len(np.unique(run.product)) for run in ways[0])
    # A pass of the loop has a fixed cost, far higher on an accelerator; but a product pads its last chunk.
    size = 512 if default_platform() == "cpu" else max(512, capacity(segments) // 64)
    while size > 1 and size * products > 2 * segments + 2**16:
        size = max(size // 8, 1)
    tables = [[_cut(run, size, dtype) for run in way] for way in ways]
    count = capacity(max(sum(len(target) for target, _, _ in table) for table in tables), 32)
    result = []
    for table in tables:
        bounds = np.cumsum([0] + [len(target) for target, _, _ in table], dtype=np.int32)
        target, column, value = (joined(parts, count) for parts in zip(*table, strict=True))
        result.append(Chunks(*on_device((bounds, target, column, value))))
    return result


def _cut(run: _Products, size: int, dtype: np.dtype) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """`target`, `column` and `value`. Padding has the value 0, and a segment of nothing else the target n."""
    matrix, lengths = run.matrix, np.diff(run.matrix.indptr)
    counts = -(-lengths // WIDTH)
    padding = -np.bincount(run.product, counts).astype(int) % size
    first = np.cumsum(counts) - counts + (np.cumsum(padding) - padding)[run.product]  # each row's segment
    total = counts.sum() + padding.sum()
    target = np.full(total, matrix.shape[1], np.int32)
    target[_ranges(first, counts)] = run.target.repeat(counts)
    column, value = np.zeros(WIDTH * total, np.int32), np.zeros(WIDTH * total, dtype)
    place = _ranges(WIDTH * first, lengths)
    column[place], value[place] = matrix.indices, rounded(matrix.data, dtype)
    return target.reshape(-1, size), column.reshape(-1, size, WIDTH), value.reshape(-1, size, WIDTH)


def _ranges(first: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The ranges from first[i] of lengths[i], end to end."""
    return np.arange(lengths.sum()) + (first - np.cumsum(lengths) + lengths).repeat(lengths)
