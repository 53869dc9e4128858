"""SuperLU's factors on the host, and the exact solve made of them."""

import contextlib
import dataclasses
import re
from collections.abc import Callable
from typing import Any, Generic, TypeVar

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import SuperLU, splu

from jaxprec import memory
from jaxprec.errors import InputError, SingularError, TooLargeError
from jaxprec.linalg import singular
from jaxprec.linalg.matrices import MatrixLike, entry_rows, to_scipy
from jaxprec.linalg.quality import HostSolve
from jaxprec.linalg.refactor import Pattern, Refactored
from jaxprec.typing import Numbers

# Tried in turn. Minimum degree with diagonal pivots has about half the fill of SuperLU's defaults on
# discretised PDEs; partial pivoting is for the matrices on which that proves unstable.
SETTINGS: tuple[dict[str, object], ...] = (
    {"permc_spec": "MMD_AT_PLUS_A", "diag_pivot_thresh": 1e-6},
    {"permc_spec": "COLAMD", "diag_pivot_thresh": 1.0},
)
# Relaxed supernodes follow the elimination tree of AᵀA, which does not suit minimum degree on A + Aᵀ.
SUPERNODES = {"relax": 1, "panel_size": 4}


@dataclasses.dataclass(frozen=True)
class ScaledFactors:
    """Exact or incomplete factors of diag(rows) A diag(columns)."""

    superlu: SuperLU
    rows: np.ndarray
    columns: np.ndarray

    @property
    def nnz(self) -> int:
        return int(self.superlu.nnz)

    @property
    def pattern(self) -> Pattern:
        return Pattern.of(self.superlu)

    def solve(self, b: np.ndarray) -> np.ndarray:
        return (self.superlu.solve((b.T * self.rows).T).T * self.columns).T

    def solve_transposed(self, b: np.ndarray) -> np.ndarray:
        return (self.superlu.solve((b.T * self.columns).T, "T").T * self.rows).T


@dataclasses.dataclass(frozen=True)
class Regularised:
    """Factors of a matrix whose zero diagonal was made slightly nonzero, with a step of refinement.

    A saddle-point matrix is then quasi-definite, and needs no row exchanges in any order (Vanderbei 1995).
    At a high degree those would multiply the fill.
    """

    matrix: sp.csr_array
    factors: ScaledFactors

    @classmethod
    def of(cls, A: sp.csr_array) -> "Regularised | None":
        """None unless they recover a given solution, as they do not if A is singular."""
        rows, columns = equilibration(A)
        matrix = scaled(A, rows, columns)
        diagonal = matrix.diagonal()
        schur = matrix.multiply(matrix.T) @ (1 / np.where(diagonal == 0, np.inf, diagonal))
        if not (schur + abs(diagonal)).all():
            return None
        memory.require_factors(A)
        matrix = matrix - sp.diags_array(1e-9 * schur * (diagonal == 0))
        with contextlib.suppress(SingularError), np.errstate(all="ignore"):
            superlu = factor(splu, matrix.tocsc(), **SETTINGS[0] | {"diag_pivot_thresh": 0.0}, **SUPERNODES)
            factors = cls(A, ScaledFactors(superlu, rows, columns))
            given = np.random.default_rng(0).standard_normal(len(rows))
            if abs(factors.solve(A @ (columns * given)) / columns - given).max() < 1e-6:
                return factors
        return None

    @property
    def nnz(self) -> int:
        return self.factors.nnz

    def solve(self, b: np.ndarray) -> np.ndarray:
        x = self.factors.solve(b)
        return x + self.factors.solve(b - self.matrix @ x)

    def solve_transposed(self, b: np.ndarray) -> np.ndarray:
        x = self.factors.solve_transposed(b)
        return x + self.factors.solve_transposed(b - self.matrix.T @ x)


Host = TypeVar("Host", ScaledFactors, Refactored, Regularised)


@dataclasses.dataclass(frozen=True)
class LU(Generic[Host]):
    """An exact factorisation, in float64 on the host."""

    matrix: sp.csr_array
    factors: Host

    @property
    def nnz(self) -> int:
        return self.factors.nnz

    def solve(self, b: Numbers, transposed: bool = False) -> np.ndarray:
        """A⁻¹b or A⁻ᵀb for b of shape (n,) or (n, k), with one step of iterative refinement."""
        b, n = np.asarray(b), self.matrix.shape[0]
        if b.ndim not in (1, 2) or len(b) != n or np.iscomplexobj(b):
            raise InputError(f"expected a real array of shape ({n},) or ({n}, k), not {b.dtype} {b.shape}")
        solve = self.factors.solve_transposed if transposed else self.factors.solve
        x = solve(b)
        return x + solve(b - (self.matrix.T if transposed else self.matrix) @ x)

    def refactored(self, A: sp.csr_array) -> "LU[Any] | None":
        """The factors of A with these pivots and on this pattern, if they are as exact as new ones."""
        A = to_scipy(A)
        factors = None if isinstance(self.factors, Regularised) else Refactored.of(self.factors.pattern, A)
        if factors is None:
            return None
        try:
            singular.check_factors(A, factors.solve, factors.solve_transposed)
        except SingularError:  # which a fresh factorisation may clear it of, and else explains better
            return None
        rows, columns = equilibration(A)
        is_exact = _is_exact(scaled(A, rows, columns), lambda b: factors.solve(b / rows) / columns)
        return LU(A, factors) if is_exact else None


def lu(A: MatrixLike) -> LU[Any]:
    """The exact factorisation of a square matrix. Raises `SingularError` if it has no inverse."""
    matrix = factorable(A)
    regularised = None if suits_diagonal_pivots(matrix) else Regularised.of(matrix)
    return LU(matrix, regularised) if regularised else LU(matrix, exact_factors(matrix))


def factorable(A: MatrixLike) -> sp.csr_array:
    """`to_scipy(A)` without stored zeros, once it has passed the cheap tests for singularity."""
    matrix = to_scipy(A)
    matrix.eliminate_zeros()
    singular.check_structure(matrix, singular.input_eps(A))
    return matrix


def exact_factors(A: sp.csr_array) -> ScaledFactors:
    memory.require_factors(A)
    rows, columns = equilibration(A)
    matrix = scaled(A, rows, columns).tocsc()
    for settings in SETTINGS if suits_diagonal_pivots(A) else SETTINGS[1:]:
        try:
            superlu = factor(splu, matrix, **settings, **SUPERNODES)
        except SingularError:
            if settings is SETTINGS[-1]:
                raise
            continue
        if _is_exact(matrix, superlu.solve):
            break
    singular.check_factors(matrix, superlu.solve, lambda b: superlu.solve(b, "T"))
    return ScaledFactors(superlu, rows, columns)


def _is_exact(A: sp.sparray, solve: HostSolve) -> bool:
    """Whether a solve with the levelled matrix A has a small backward error."""
    x = solve(probe := A @ np.random.default_rng(0).standard_normal(A.shape[0]))
    return bool(np.abs(A @ x - probe).max() <= 1e-11 * (abs(A) @ np.abs(x)).max())


def factor(routine: Callable[..., SuperLU], matrix: sp.csc_array, **options: object) -> SuperLU:
    """SciPy's `splu` or `spilu`, which raise one type both for a zero pivot and for a failed allocation."""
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


def zero_diagonal(A: sp.csr_array) -> np.ndarray:
    """Which diagonal entries vanish but for rounding, as those of pure transport do."""
    return abs(A.diagonal()) <= 1e-13 * (abs(A) @ np.ones(A.shape[0]))


def suits_diagonal_pivots(A: sp.csr_array) -> bool:
    """Whether minimum degree will reach the rows with a zero diagonal only after it has filled in.

    It does if they are clearly the longer rows, as in Taylor-Hood flows. On a staggered grid they are the
    shorter and come first, and the row exchanges that they force multiply the fill.
    """
    lengths, zero = np.diff(A.indptr), zero_diagonal(A)
    return bool(
        zero.mean() < 0.01 or (zero.mean() < 0.5 and lengths[zero].mean() > 1.2 * lengths[~zero].mean())
    )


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
