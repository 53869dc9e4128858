"""Tells a singular matrix from one that is only ill-conditioned or badly scaled."""

import numpy as np
import scipy.sparse as sp
from scipy.sparse import csgraph

from jaxprec import native
from jaxprec.errors import SingularError
from jaxprec.linalg.matrices import MatrixLike
from jaxprec.linalg.quality import HostSolve, length

EPS = float(np.finfo(np.float64).eps)
REMEDY = (
    "Pin a value or add a Dirichlet condition: a pure Neumann problem, or the pressure of an enclosed flow, "
    "is determined only up to a constant."
)


def input_eps(A: MatrixLike) -> float:
    """The rounding unit of the entries as the caller gave them."""
    return float(np.finfo(np.float32).eps) if getattr(A, "dtype", None) in (np.float32, np.complex64) else EPS


def check_no_empty_lines(A: sp.csr_array) -> None:
    """Refuse a matrix with a row or a column of zeros."""
    magnitudes = abs(A)
    ones = np.ones(A.shape[0])
    for line, sums, meaning in (
        ("row", magnitudes @ ones, "that equation holds no unknown"),
        ("column", ones @ magnitudes, "that unknown is in no equation"),
    ):
        empty = np.flatnonzero(sums == 0)
        if empty.size:
            others = f" (and {empty.size - 1} more)" if empty.size > 1 else ""
            raise SingularError(f"the matrix is singular: {line} {empty[0]}{others} is empty, so {meaning}")


def check_structure(A: sp.csr_array, eps: float) -> None:
    """Refuse the singular matrices that can be recognised without factoring. `A` stores no zeros."""
    check_no_empty_lines(A)
    constraints = A.diagonal() == 0
    magnitudes = abs(A)
    _, part = csgraph.connected_components(magnitudes, directed=False)
    constant_field = np.ones(A.shape[0])
    constant_pressure = constraints.astype(float)
    for candidate in constant_field, constant_pressure:
        holds = np.abs(A @ candidate) > 2 * eps * (magnitudes @ candidate)
        free = (np.bincount(part, holds) == 0)[part] & (candidate > 0)
        if free.any():
            raise _undetermined(free & (part == part[np.argmax(free)]))
    row = _first_unmatched(magnitudes) if constraints.any() else A.shape[0]
    if row < A.shape[0]:
        raise SingularError(
            f"the matrix is singular: row {row} is one of a set of equations that hold fewer unknowns than "
            "there are equations"
        )


def _first_unmatched(A: sp.csr_array) -> int:
    """The first row that cannot have a column of its own, or n."""
    if native.has_routines():  # on some matrices SciPy's search does not end
        starts, columns, _ = native.compressed(A)
        return native.routine("jaxprec_unmatched", A.shape[0], starts, columns, np.ones(A.nnz))
    unmatched = csgraph.maximum_bipartite_matching(A, perm_type="column") < 0
    return int(np.argmax(np.append(unmatched, True)))


def check_factors(A: sp.csr_array, solve: HostSolve, solve_transposed: HostSolve) -> None:
    """Refuse A if its exact factors show it to be within rounding of a singular matrix.

    Inverse iteration finds the vectors z and y that A and Aᵀ shrink most. Changing each entry by the
    fraction |yᵀAz| / |y|ᵀ|A||z| then makes A singular, however its rows and columns are scaled.
    """
    magnitudes = abs(A)
    signs = np.random.default_rng(0).standard_normal(A.shape[0])
    z = y = np.ones(A.shape[0])
    with np.errstate(all="ignore"):
        for _ in range(2):
            y = solve_transposed(signs * (np.abs(y / np.abs(y).max()) @ magnitudes))
            load = np.sign(y).conj() * (magnitudes @ np.abs(z / np.abs(z).max()))
            z = solve(load)
            signs = np.sign(z).conj()
        distance = abs(y @ load) / (np.abs(y) @ (magnitudes @ np.abs(z)))
    if not distance > 2 * EPS:
        raise _undetermined(~(np.abs(z) < 1e-3 * np.abs(z).max()))


def looks_singular(A: sp.csr_array, solve: HostSolve) -> bool:
    """Whether x ← x − P⁻¹Ax stalls on a near null vector, which only exact factors can judge."""
    x = np.random.default_rng(0).standard_normal(A.shape[0])
    magnitudes = abs(A)
    with np.errstate(all="ignore"):
        x = solve(x * (magnitudes @ np.abs(x)))
        for _ in range(3):
            x /= length(x)
            step = solve(A @ x)
            x -= step
            if length(x) < 1e-3:  # a null vector would have dominated the first x, and stayed
                return False
        return bool(length(step) < 1e-3)


def _undetermined(free: np.ndarray) -> SingularError:
    """The error for a null vector that moves the `free` unknowns."""
    return SingularError(
        f"the matrix is singular: {free.sum()} of its {free.size} unknowns, the first in row "
        f"{np.argmax(free)}, can change together without changing any equation. {REMEDY}"
    )
