"""Turns any accepted matrix into one checked form, on the host."""

from typing import TypeAlias

import jax
import numpy as np
import scipy.sparse as sp
from jax.experimental.sparse import BCOO, BCSR

from jaxprec.errors import InputError
from jaxprec.linalg.partition import SplitMatrix, whole

MatrixLike: TypeAlias = sp.sparray | sp.spmatrix | BCOO | BCSR | np.ndarray | jax.Array
"""A matrix in any of SciPy's or JAX's sparse formats, or in full."""


def to_scipy(A: MatrixLike, *, may_be_complex: bool = False) -> sp.csr_array:
    """A CSR copy, in double precision, of a square SciPy, BCOO or dense matrix.

    Rows are sorted, repeated entries summed and BCOO padding stripped. Stored zeros stay.
    """
    if is_traced(A):
        raise InputError(
            "the matrix is traced, but it is analysed on the host: build this object outside jit, vmap and "
            "grad, and pass it in as an argument"
        )
    if isinstance(A, SplitMatrix):
        A = whole(A)
    if isinstance(A, BCSR):
        A = A.to_bcoo()
    if not (sp.issparse(A) or isinstance(A, BCOO)):
        A = np.asarray(A)
    n = check_square(A, may_be_complex)
    dtype = _double(A)
    if isinstance(A, BCOO) and _is_in_rows(A):
        rows, columns = np.asarray(A.indices).T
        starts = np.searchsorted(rows.copy(), np.arange(n + 1, dtype=rows.dtype)).astype(columns.dtype)
        A = sp.csr_array((np.array(A.data, dtype), columns.copy(), starts), A.shape)
    elif isinstance(A, BCOO):
        rows, columns, values = stored_entries(A)
        A = sp.coo_array((values[rows < n], (rows[rows < n], columns[rows < n])), A.shape)
    elif isinstance(A, np.ndarray):
        A = A.astype(dtype)
    elif getattr(A, "format", None) in ("csr", "csc"):
        A = _checked_copy(A)
    else:
        A = A.astype(dtype)  # before repeated entries are summed, which could overflow an integer
    matrix = sp.csr_array(A)
    matrix.sum_duplicates()
    if max(n, matrix.nnz) >= 2**31:
        raise InputError(f"the matrix has {matrix.nnz} entries; 32-bit indices allow fewer than 2**31")
    matrix.indices = matrix.indices.astype(np.int32, copy=False)
    matrix.indptr = matrix.indptr.astype(np.int32, copy=False)
    if not np.isfinite(matrix.data).all():
        entry = np.argmin(np.isfinite(matrix.data))
        where = f"row {entry_rows(matrix)[entry]}, column {matrix.indices[entry]}"
        raise InputError(f"the matrix holds {'NaN' if np.isnan(matrix.data[entry]) else 'inf'} in {where}")
    return matrix


def check_square(A: MatrixLike, may_be_complex: bool = False) -> int:
    """The order of `A`, which must be a square matrix."""
    if np.iscomplexobj(A) and not may_be_complex:
        raise InputError(f"the matrix is complex ({A.dtype}), which only ilu, triangular and spsolve take")
    if not (jax.numpy.issubdtype(A.dtype, np.number) or A.dtype == bool):
        raise InputError(f"expected a SciPy sparse matrix, a BCOO or an array of numbers, not of {A.dtype}")
    if len(A.shape) != 2 or A.shape[0] != A.shape[1] or A.shape[0] == 0:
        raise InputError(f"the matrix must be square and not empty, but its shape is {A.shape}")
    return int(A.shape[0])


def is_traced(tree: object) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def entry_rows(A: sp.csr_array) -> np.ndarray:
    """The row of each stored entry."""
    return np.repeat(np.arange(A.shape[0], dtype=np.int32), np.diff(A.indptr))


def _double(A: MatrixLike) -> type:
    return np.complex128 if np.iscomplexobj(A) else np.float64


def _is_in_rows(A: BCOO) -> bool:
    """Whether A's entries come row after row, with no padding, as our assemblers store them."""
    indices = np.asarray(A.indices)
    if A.n_batch or A.n_dense or not indices.size or indices.dtype != np.int32:
        return False
    is_in_range = indices.min() >= 0 and indices.max() < A.shape[0]
    return bool(is_in_range and (indices[1:, 0] >= indices[:-1, 0]).all())


def _checked_copy(A: sp.sparray) -> sp.sparray:
    """A copy of a compressed matrix with its indices checked, since SciPy's compiled routines trust them."""
    try:
        copy = type(A)((A.data.astype(_double(A)), A.indices.copy(), A.indptr.copy()), shape=A.shape)
        copy.check_format()
    except ValueError as error:
        raise InputError(f"the matrix's indices are malformed: {error}") from error
    return copy


def stored_entries(A: MatrixLike) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The rows, columns and values of a matrix that `to_scipy` accepts, in the order it stores them.

    BCOO padding stays, with the row and column n.
    """
    if isinstance(A, BCSR):
        A = A.to_bcoo()
    if not isinstance(A, BCOO):
        A = sp.coo_array(A if sp.issparse(A) else np.asarray(A, _double(A)))
        return A.row, A.col, A.data.astype(_double(A))
    if A.n_batch or A.n_dense:
        with jax.enable_x64(True):
            A = A.update_layout(n_batch=0, n_dense=0)
    n = A.shape[0]
    indices = np.asarray(A.indices).astype(np.int64)
    indices[indices < 0] += n  # as BCOO.todense reads them
    indices[((indices < 0) | (indices >= n)).any(axis=1)] = n
    return indices[:, 0], indices[:, 1], np.asarray(A.data).astype(_double(A))
