"""The XLA backend, for any device: the products of `stages`, as gathers and scatters on one array.

On a CPU it is plain substitution instead, in a loop that is small enough for XLA to compile as a whole.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse as sp

from jaxprec.devices import default_platform
from jaxprec.linalg import stages
from jaxprec.linalg.allocation import capacity, lazy_zeros
from jaxprec.linalg.arrays import on_device, rounded
from jaxprec.linalg.factors import Factors, with_data
from jaxprec.linalg.levels import ranges

WIDTH = 8  # entries in a segment
PANEL = 64  # bytes of columns. XLA compiles a loop as a whole if a pass touches less than 1 KiB.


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

    @property
    def is_serial(self) -> bool:
        return self.target.shape[1] == 1

    def add(self, run: int, y: jax.Array, x: jax.Array | None = None) -> jax.Array:
        """y with one run of chunks added to it in turn. They read x, or else y as it then is."""
        arrays = self.target, self.column, jnp.asarray(self.value, y.dtype)

        def add_chunk(c: jax.Array, y: jax.Array) -> jax.Array:
            target, column, value = (_item(a, c) for a in arrays)
            known = y if x is None else x
            total = _sum([v[:, None] * _rows(known, j) for v, j in zip(value.T, column.T, strict=True)])
            return y.at[target].add(total, mode="drop", wrap_negative_indices=False)

        def add_segment(c: jax.Array, state: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
            y = _stored(*state)  # a pass late, or XLA would first copy each row that the sum reads
            (target,), (column,), (value,) = (_item(a, c) for a in arrays)
            known = y if x is None else x
            total = _sum([value[j] * _item(known, column[j]) for j in range(WIDTH)])
            return y, _item(y, target) + total, target

        first, last = self.bounds[run], self.bounds[run + 1]
        if not self.is_serial:
            return jax.lax.fori_loop(first, last, add_chunk, y)
        return _stored(*jax.lax.fori_loop(first, last, add_segment, (y, y[0], 0 * first)))

    def by_panels(self, apply: Callable[[jax.Array], jax.Array], b: jax.Array) -> jax.Array:
        """`apply(b)`, on no more columns at a time than `add` runs fast with."""
        k = b.shape[1]
        count = -(-k * b.dtype.itemsize // PANEL)
        if not self.is_serial or count == 1:
            return apply(b)
        panels = jnp.pad(b, ((0, 0), (0, -k % count))).reshape(len(b), count, -1)
        x = jax.lax.map(apply, panels.swapaxes(0, 1)).swapaxes(0, 1)
        return x.reshape(len(x), -1)[:, :k]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Staged:
    """A solve with some triangles: triangle t multiplies the rows by scale[t], then adds run t of the chunks.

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
        return self.chunks.by_panels(self._solve, b)

    def _solve(self, b: jax.Array) -> jax.Array:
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
    """The product with a sparse matrix of n rows."""

    chunks: Chunks
    n: int = dataclasses.field(metadata={"static": True})
    backend: ClassVar[str] = "xla"

    def apply(self, b: jax.Array) -> jax.Array:
        return self.chunks.by_panels(self._multiply, b)

    def _multiply(self, x: jax.Array) -> jax.Array:
        return self.chunks.add(0, jnp.zeros_like(x, shape=(self.n, x.shape[1])), x)


_item = functools.partial(jax.lax.dynamic_index_in_dim, keepdims=False, allow_negative_indices=False)
_stored = functools.partial(jax.lax.dynamic_update_index_in_dim, axis=0, allow_negative_indices=False)


def _sum(terms: list[jax.Array]) -> jax.Array:
    """The sum of the `terms`, taken in pairs so that few additions wait for one another."""
    half = len(terms) // 2
    return _sum(terms[:half]) + _sum(terms[half:]) if half else terms[0]


def _rows(x: jax.Array, rows: jax.Array) -> jax.Array:
    return x.at[rows].get(mode="promise_in_bounds", wrap_negative_indices=False)


def product(A: sp.csr_array, dtype: np.dtype) -> Product:
    return products(A, dtype)[0]


def products(A: sp.csr_array, dtype: np.dtype) -> tuple[Product, ...]:
    """The plans of A and of its transpose."""
    directions = [[_Run(M, np.arange(M.shape[0]), np.zeros(M.shape[0], int))] for M in (A, A.T.tocsr())]
    forward, backward = _chunks(directions, A.shape, dtype)
    return Product(forward, A.shape[0]), Product(backward, A.shape[1])


def solves(factors: Factors, dtype: np.dtype) -> tuple[Staged, ...]:
    """The plans of P⁻¹ and of its transpose."""
    triangles = stages.serial(factors) if is_serial() else stages.merged(factors, dtype)
    return _plans(triangles, factors, dtype)


def symbolic(factors: Factors) -> tuple[Staged, ...]:
    """Plans for one triangle that are `filled` later."""
    return _plans([stages.symbolic(factors, is_serial())], factors, np.dtype(np.int32))


def is_serial() -> bool:
    """Whether new plans take one segment at a time."""
    return default_platform() == "cpu"


class _Run(NamedTuple):
    """Some sparse products that one loop runs, before they are cut into chunks."""

    matrix: sp.csr_array  # its row r adds to r % n, for a result of n rows
    rows: np.ndarray  # in the order they run
    product: np.ndarray  # the product that each of those rows belongs to, ascending


class _Segments(NamedTuple):
    """How a run's rows are cut into segments."""

    first: np.ndarray  # each row's first segment
    counts: np.ndarray  # each row's number of segments
    chunks: int  # how many they fill


def _plans(triangles: list[stages.Stages], factors: Factors, dtype: np.dtype) -> tuple[Staged, ...]:
    """The plans of the solve with these `triangles` in turn, and of its transpose."""
    chains = stages.both_ways(triangles)
    directions = [[_in_place(triangle) for triangle in chain] for chain in chains]
    scales = [rounded(np.array([T.inverse.diagonal() for T in chain]), dtype) for chain in chains]
    parts = zip(factors.orders(), scales, _chunks(directions, (factors.n, factors.n), dtype), strict=True)
    return tuple(
        Staged(*on_device((gather, scatter, scale, chunks))) for (gather, scatter), scale, chunks in parts
    )


def _in_place(triangle: stages.Stages) -> _Run:
    """Each stage's coupling, then its inverse without the diagonal, for rows scaled to a unit diagonal."""
    n = len(triangle.stage)
    matrix = triangle.coupling.tocsr()
    inverse = triangle.inverse.tocsr()
    if np.issubdtype(matrix.dtype, np.floating):  # numbered entries are scaled when they are filled in
        scale = inverse.diagonal()
        matrix = with_data(matrix, matrix.data * scale.repeat(np.diff(matrix.indptr)))
        inverse = with_data(inverse, inverse.data / scale[inverse.indices])
    if inverse.nnz > n:
        matrix = sp.vstack([matrix, inverse - sp.diags_array(inverse.diagonal())], format="csr")
    # A row of the inverse must read the rows it depends on before they change, so it comes before them.
    rows = np.flatnonzero(np.diff(matrix.indptr))[:: -1 if triangle.lower else 1]
    product = 2 * triangle.stage[rows % n] + rows // n
    order = np.argsort(product, kind="stable")
    return _Run(matrix, rows[order], product[order])


def _chunk_size(runs: list[_Run]) -> int:
    """How many segments a chunk has. Each pass of the loop costs much, but a product pads its last chunk."""
    if is_serial():
        return 1
    segments = sum(run.matrix.nnz // WIDTH + len(run.rows) for run in runs)
    products = sum(np.count_nonzero(np.diff(run.product, prepend=-1)) for run in runs)
    size = max(512, capacity(segments) // 64)
    while size > 2 and size * products > 2 * segments + 2**16:
        size = max(size // 8, 2)
    return size


def _chunks(directions: list[list[_Run]], heights: tuple[int, ...], dtype: np.dtype) -> list[Chunks]:
    """One `Chunks` for each list of runs and its result's number of rows, all of the same shapes."""
    size = _chunk_size(directions[0])
    cuts = [[_cut(run, size) for run in runs] for runs in directions]
    most_chunks = max(sum(segments.chunks for segments in cut) for cut in cuts)
    shape = capacity(most_chunks, max(32, 2**13 // size)), size
    return [_packed(*direction, shape, dtype) for direction in zip(directions, cuts, heights, strict=True)]


def _packed(
    runs: list[_Run], cut: list[_Segments], n: int, shape: tuple[int, int], dtype: np.dtype
) -> Chunks:
    """The `runs`, for a result of n rows, in an array of segments whose `shape` is (chunks, size).

    Padding has the value 0, and a segment of nothing else the target n.
    """
    count, size = shape
    bounds = np.cumsum([0] + [segments.chunks for segments in cut], dtype=np.uint32)
    target = lazy_zeros(count * size, np.uint32)
    column = lazy_zeros(count * size * WIDTH, np.uint32)
    value = lazy_zeros(count * size * WIDTH, dtype)
    target[: bounds[-1] * size] = n
    for run, segments, first_chunk in zip(runs, cut, bounds[:-1].tolist(), strict=True):
        first = first_chunk * size + segments.first
        target[ranges(first, segments.counts)] = (run.rows % n).repeat(segments.counts)
        row_starts = np.zeros(run.matrix.shape[0], int)
        row_starts[run.rows] = WIDTH * first
        places = ranges(row_starts, np.diff(run.matrix.indptr))
        column[places] = run.matrix.indices.astype(np.uint32)
        value[places] = rounded(run.matrix.data, dtype)
    arrays = bounds, target.reshape(shape), column.reshape(*shape, WIDTH), value.reshape(*shape, WIDTH)
    return Chunks(*on_device(arrays))


def _cut(run: _Run, size: int) -> _Segments:
    """The segments of a run, in chunks of `size`. Each product starts a new chunk."""
    counts = -(-np.diff(run.matrix.indptr)[run.rows] // WIDTH)
    padding = -np.bincount(run.product, counts).astype(int) % size
    first = np.cumsum(counts) - counts + (np.cumsum(padding) - padding)[run.product]
    return _Segments(first, counts, int(counts.sum() + padding.sum()) // size)
