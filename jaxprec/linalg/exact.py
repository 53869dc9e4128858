"""SuperLU's factors on the host: for an ILU, and as the exact ones where the native library is missing."""

import dataclasses
import re
from collections.abc import Callable
from functools import partial

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import SuperLU, splu

from jaxprec import memory
from jaxprec.errors import SingularError, TooLargeError
from jaxprec.linalg import saddle, singular
from jaxprec.linalg.matrices import MatrixLike, entry_rows, to_scipy
from jaxprec.linalg.refactor import Pattern

DELAYED = "delayed"  # as a `permc_spec`, the order of `saddle.delayed_order`
PIVOTING = {"permc_spec": "COLAMD", "diag_pivot_thresh": 1.0}  # for where diagonal pivots prove unstable
# Relaxed supernodes follow the elimination tree of AᵀA, which does not suit minimum degree on A + Aᵀ.
SUPERNODES = {"relax": 1, "panel_size": 4}


@dataclasses.dataclass(frozen=True)
class ScaledFactors:
    """Exact or incomplete factors of diag(rows) A diag(columns)."""

    superlu: saddle.HostLU
    rows: np.ndarray
    columns: np.ndarray

    @property
    def nnz(self) -> int:
        return int(self.superlu.nnz)

    @property
    def pattern(self) -> Pattern:
        return Pattern.of(self.superlu)

    @property
    def has_positive_pivots(self) -> bool | None:
        return has_positive_pivots(self.superlu)

    def solve(self, b: np.ndarray, transposed: bool = False) -> np.ndarray:
        first, last = (self.columns, self.rows) if transposed else (self.rows, self.columns)
        x = self.superlu.solve((b.T * first).T, "T" if transposed else "N")
        return (x.T * last).T


def has_positive_pivots(superlu: saddle.HostLU) -> bool | None:
    """Whether all the pivots are positive, or None if they are not on the diagonal."""
    if (superlu.perm_r != superlu.perm_c).any():
        return None
    return bool((superlu.U.diagonal() > 0).all())


def factorable(A: MatrixLike, may_be_complex: bool = False) -> sp.csr_array:
    """`to_scipy(A)` without stored zeros, once it has passed the cheap tests for singularity."""
    matrix = to_scipy(A, may_be_complex=may_be_complex)
    matrix.eliminate_zeros()
    singular.check_structure(matrix, singular.input_eps(A))
    return matrix


def exact_factors(A: sp.csr_array) -> ScaledFactors:
    """SuperLU's complete factors, with diagonal pivots if those prove stable. Raises if A is singular."""
    memory.require_factors(A)
    rows, columns = equilibration(A)
    matrix = scaled(A, rows, columns).tocsc()
    ordering = diagonal_ordering(A)
    superlu = _with_diagonal_pivots(matrix, ordering) if ordering else None
    if superlu is None:
        superlu = factor(splu, matrix, **PIVOTING, **SUPERNODES)
    singular.check_factors(matrix, superlu.solve, partial(superlu.solve, trans="T"))
    return ScaledFactors(superlu, rows, columns)


def _with_diagonal_pivots(A: sp.csc_array, ordering: str) -> saddle.HostLU | None:
    """Factors of the equilibrated A, or None if they lack a pivot or leave a large backward error."""
    try:
        superlu = factor(splu, A, permc_spec=ordering, diag_pivot_thresh=1e-6, **SUPERNODES)
    except SingularError:
        return None
    b = A @ np.random.default_rng(0).standard_normal(A.shape[0])
    x = superlu.solve(b)
    is_stable = np.abs(A @ x - b).max() <= 1e-11 * (abs(A) @ np.abs(x)).max()
    return superlu if is_stable else None


def factor(routine: Callable[..., SuperLU], matrix: sp.csc_array, **options: object) -> saddle.HostLU:
    """Call SciPy's `splu` or `spilu`, and tell a zero pivot from a failed allocation, which they do not."""
    if options.get("permc_spec") == DELAYED:
        order = saddle.delayed_order(matrix)
        superlu = factor(routine, matrix[order][:, order], **options | {"permc_spec": "NATURAL"})
        return saddle.Reordered(superlu, order)
    try:
        return routine(matrix, **options)
    except (RuntimeError, MemoryError, SystemError) as error:  # the last if its count of bytes overflows
        if isinstance(error, RuntimeError) and not re.search("alloc|memory", str(error), re.IGNORECASE):
            message = f"the matrix is singular: its rows are linearly dependent. {singular.REMEDY}"
            raise SingularError(message) from error
        raise TooLargeError(
            f"SuperLU ran out of memory, or of 32-bit indices, while factoring {matrix.shape[0]} unknowns. "
            + memory.SMALLER_FACTORS
        ) from error


def diagonal_ordering(A: sp.csr_array) -> str | None:
    """The `permc_spec` with which the pivots can stay on the diagonal, if any. Row exchanges add much fill.

    Minimum degree reaches rows with a zero diagonal only after it has filled in, if they are clearly the
    longer ones, as in Taylor-Hood flows of a low degree. Otherwise they must be made to wait.
    """
    is_zero = saddle.zero_diagonal(A)
    if is_zero.mean() >= 0.5:
        return None
    lengths = np.diff(A.indptr)
    if is_zero.mean() < 0.01 or lengths[is_zero].mean() > 1.2 * lengths[~is_zero].mean():
        return "MMD_AT_PLUS_A"
    return DELAYED if saddle.constraints(A)[is_zero].all() else None


def equilibration(A: sp.csr_array) -> tuple[np.ndarray, np.ndarray]:
    """Powers of two that level the rows and then the columns, where they span more than three decades.

    With zeros on the diagonal the rows are always levelled. A flow's continuity rows are ten times smaller
    than the others, and an ILU that drops their entries gets the pressure's level badly wrong.
    """

    def levelling(lines: np.ndarray, magnitudes: np.ndarray, span: float) -> np.ndarray:
        largest = np.zeros(A.shape[0])
        np.maximum.at(largest, lines, magnitudes)
        reference = largest if largest.max() > span * largest.min() else np.full_like(largest, largest.max())
        return np.exp2(-np.round(np.log2(reference)))

    row_of = entry_rows(A)
    rows = levelling(row_of, np.abs(A.data), 1e3 if A.diagonal().all() else 1)
    return rows, levelling(A.indices, np.abs(A.data) * rows[row_of], 1e3)


def scaled(A: sp.csr_array, rows: np.ndarray, columns: np.ndarray) -> sp.csr_array:
    """diag(rows) A diag(columns), sharing A's indices."""
    data = A.data * np.repeat(rows, np.diff(A.indptr)) * columns[A.indices]
    return sp.csr_array((data, A.indices, A.indptr), A.shape)
