"""One sparse triangle, differentiable in its entries."""

import dataclasses
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse as sp
from jax.typing import ArrayLike, DTypeLike

from jaxprec.errors import InputError, SingularError
from jaxprec.linalg import backends, pairs
from jaxprec.linalg.arrays import check_pivots, on_device, precision, rounded
from jaxprec.linalg.complex_valued import ComplexFactored, complex_type
from jaxprec.linalg.factored import Factored
from jaxprec.linalg.factors import Factors, Plan, SymbolicPlan, numbered
from jaxprec.linalg.matrices import MatrixLike, entry_rows, is_traced, stored_entries, to_scipy
from jaxprec.linalg.preconditioner import Preconditioner, pack_statistics
from jaxprec.linalg.transforms import coordinate_product, linear, operand, varying_alike


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Triangular(Factored):
    """A sparse triangular matrix. Change its entries only through `with_values`."""

    values: jax.Array  # in the order that the caller's matrix stored them
    row: jax.Array  # each value's row; n for one that is ignored
    column: jax.Array
    number: jax.Array  # the number of the entry that each value adds to, from 1; 0 for one that is ignored
    diagonal: jax.Array  # (n,) the numbers of the diagonal entries
    is_beyond: jax.Array  # whether each value is on the other side, and must stay zero
    symbolic: tuple[SymbolicPlan, SymbolicPlan]
    entries: int = dataclasses.field(metadata={"static": True})
    unit_diagonal: bool = dataclasses.field(metadata={"static": True})

    def solve(self, b: ArrayLike) -> jax.Array:
        return _solve(self, operand(b, self.shape[0]))

    @property
    def T(self) -> Self:
        return dataclasses.replace(super().T, row=self.column, column=self.row, symbolic=self.symbolic[::-1])

    def update(self, A: MatrixLike) -> Self:
        raise InputError("a triangle takes new entries through T.with_values(values)")

    def with_values(self, values: ArrayLike) -> Self:
        """The same pattern with other `values`, in which `solve` is differentiable. It can be traced.

        Args:
            values: of the shape and in the order of `self.values`. Traced values cannot be refused: a zero
                on the diagonal, or a nonzero on the other side, then gives inf or NaN.

        Returns:
            A new triangle. This one is unchanged.
        """
        values = jnp.asarray(values)
        if values.shape != self.values.shape or jnp.iscomplexobj(values):
            raise InputError(
                f"expected {len(self.values)} real values, in the order of T.values, "
                f"not {values.dtype} of shape {values.shape}"
            )
        if not is_traced((self, values)):
            self._check_values(np.asarray(values))
        values = values.astype(jax.dtypes.canonicalize_dtype(self.values.dtype))
        values = values + jnp.where((self.is_beyond & (values != 0)).any(), np.nan, 0).astype(values.dtype)
        forward, backward = _fill(self, jax.lax.stop_gradient(values))
        return dataclasses.replace(self, values=values, forward=forward, backward=backward)

    def _check_values(self, values: np.ndarray) -> None:
        number = np.asarray(self.number)
        is_used = number > 0
        is_bad = is_used & ~np.isfinite(values)
        if is_bad.any():
            raise InputError(f"value {np.argmax(is_bad)} is NaN or inf")
        if values[np.asarray(self.is_beyond)].any():
            raise InputError("a value is not zero where the matrix stored a zero on the other side")
        if not self.unit_diagonal:
            entries = np.bincount(number[is_used], values[is_used], 1 + self.entries)
            _check_diagonal(entries[np.asarray(self.diagonal)])


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class ComplexTriangular(ComplexFactored):
    """As `Triangular`, with complex values."""

    unit: Triangular
    values: jax.Array
    row: jax.Array  # each value's row, as it was given; n in padding
    column: jax.Array
    unit_diagonal: bool = dataclasses.field(metadata={"static": True})

    @classmethod
    def of(
        cls,
        matrix: sp.csr_array,
        where: np.ndarray,
        values: np.ndarray,
        lower: bool,
        unit_diagonal: bool,
        backend: str,
        dtype: np.dtype,
    ) -> Self:
        """The triangle `matrix`, which the caller stored as `values` (m,) at the places `where` (m, 2)."""
        n = matrix.shape[0]
        row, column = where.T
        pivots = np.ones(n) if unit_diagonal else matrix.diagonal()
        values = np.where(row < n, values, 0)
        ratios = np.where(row == column, 0, values / pivots[column.clip(max=n - 1)])
        coordinates = pairs.coordinates(where * (row < n)[:, None])  # padding adds zeros to the first block
        real = sp.coo_array((pairs.blocks(ratios), coordinates.T), (2 * n, 2 * n))
        unit = triangular(real, lower, unit_diagonal=True, backend=backend, dtype=dtype)
        assert isinstance(unit, Triangular)
        pivots = rounded(pivots, complex_type(dtype))
        values = rounded(values, complex_type(dtype))
        given = on_device({"values": values, "row": row.astype(np.int32), "column": column.astype(np.int32)})
        statistics = pack_statistics(matrix.nnz)
        return cls(statistics, unit, on_device(pivots), False, **given, unit_diagonal=bool(unit_diagonal))

    def update(self, A: MatrixLike) -> Preconditioner:
        return self.unit.update(A)

    def with_values(self, values: ArrayLike) -> Self:
        """As `Triangular.with_values`."""
        values = jnp.asarray(values, jax.dtypes.canonicalize_dtype(self.values.dtype))
        if values.shape != self.values.shape:
            raise InputError(
                f"expected {len(self.values)} values, in the order of T.values, not {values.shape}"
            )
        is_diagonal = self.row == self.column
        pivots = self.pivots
        if not self.unit_diagonal:
            pivots = jax.ops.segment_sum(jnp.where(is_diagonal, values, 0), self.row, len(pivots))
        if not is_traced(pivots):
            _check_diagonal(np.asarray(pivots))
        ratios = jnp.where(is_diagonal, 0, values) / pivots[self.column]
        unit = self.unit.with_values(pairs.blocks(ratios))
        return dataclasses.replace(self, values=values, unit=unit, pivots=pivots)


@jax.jit
def _solve(T: Triangular, b: jax.Array) -> jax.Array:
    T, b = varying_alike((T, b))

    def multiply(x: jax.Array) -> jax.Array:
        product = coordinate_product(T.row, T.column, T.values, x)
        return x + product if T.unit_diagonal else product

    return linear(T.forward, T.backward, b, multiply)


@jax.jit
def _fill(T: Triangular, values: jax.Array) -> list[Plan]:
    """The forward and backward plans of T with these `values`."""
    entries = jax.ops.segment_sum(values, T.number, 1 + T.entries).at[0].set(0)
    coefficients = (-entries).at[T.diagonal].set(1 if T.unit_diagonal else 1 / entries[T.diagonal])
    return [plan.filled(coefficients) for plan in T.symbolic]


def triangular(
    L: MatrixLike,
    lower: bool = True,
    *,
    unit_diagonal: bool = False,
    backend: str = "auto",
    dtype: DTypeLike | None = None,
) -> Triangular | ComplexTriangular:
    """A sparse triangle T, whose `T.solve(b)` and `T.with_values(v)` work under jit, vmap, grad and jvp.

    Args:
        L: a square SciPy, BCOO or dense matrix, real or complex. `T.values` is its `data`, in the same order,
            for CSR, CSC, COO and BCOO; for any other kind it is the `data` of SciPy's COO form.
        lower: whether L is lower or upper triangular. A nonzero on the other side is an error.
        unit_diagonal: whether to take the diagonal as ones, whatever is stored there.
        backend: "auto", "cpu", "cuda", "xla" or "dense".
        dtype: the precision the entries are stored in; JAX's default float if None.

    Returns:
        A `Preconditioner` with `values` and `with_values`. `T.solve(b)` takes (n,) or (n, k).

    Raises:
        SingularError: if the diagonal has a zero.

    Example:
        >>> T = triangular(np.array([[2.0, 0.0], [1.0, 4.0]]))
        >>> jax.grad(lambda v: T.with_values(v).solve(np.array([2.0, 1.0]))[0])(T.values).tolist()[0]
        -0.5
    """
    module = backends.choose(backend)
    matrix = to_scipy(L, may_be_complex=True)
    dtype = precision(dtype, np.iscomplexobj(matrix))
    _check_triangular(matrix, lower)
    if not unit_diagonal:
        _check_diagonal(matrix.diagonal())
        check_pivots(matrix.diagonal(), dtype)

    row, column, values = stored_entries(L)
    if np.iscomplexobj(matrix):
        entries = np.stack([row, column], axis=1)
        return ComplexTriangular.of(matrix, entries, values, lower, unit_diagonal, backend, dtype)

    n = matrix.shape[0]
    depth = row - column if lower else column - row  # how far inside the triangle each value is
    is_stored = row < n  # and not padding
    used = is_stored & (depth > 0 if unit_diagonal else depth >= 0)
    unit_rows = np.arange(n if unit_diagonal else 0)
    where = np.append(row[used], unit_rows), np.append(column[used], unit_rows)
    matrix = sp.csr_array((np.append(values[used], np.ones(len(unit_rows))), where), matrix.shape)
    keys = entry_rows(matrix) * np.int64(n) + matrix.indices
    number = np.where(used, 1 + np.searchsorted(keys, row * np.int64(n) + column), 0)

    factors = Factors.of_triangle(matrix, bool(lower))
    forward, backward = module.solves(factors, dtype)
    arrays = {
        "values": rounded(np.where(is_stored, values, 0), dtype),
        "row": np.where(used, row, n).astype(np.int32),
        "column": np.where(used, column, n).astype(np.int32),
        "number": number.astype(np.int32),
        "diagonal": numbered(matrix).diagonal().astype(np.int32),
        "is_beyond": is_stored & (depth < 0),
    }
    return Triangular(
        pack_statistics(matrix.nnz),
        forward,
        backward,
        **on_device(arrays),
        symbolic=module.symbolic(factors),
        entries=matrix.nnz,
        unit_diagonal=bool(unit_diagonal),
    )


def _check_triangular(matrix: sp.csr_array, lower: bool) -> None:
    rows, columns = entry_rows(matrix), matrix.indices
    is_beyond = rows < columns if lower else rows > columns
    is_wrong = is_beyond & (matrix.data != 0)
    if is_wrong.any():
        entry = np.argmax(is_wrong)
        raise InputError(
            f"the matrix is not {'lower' if lower else 'upper'} triangular: it has an entry in row "
            f"{rows[entry]}, column {columns[entry]}"
        )


def _check_diagonal(diagonal: np.ndarray) -> None:
    if not diagonal.all():
        raise SingularError(f"the triangle is singular: row {np.argmin(diagonal != 0)} has a zero diagonal")
