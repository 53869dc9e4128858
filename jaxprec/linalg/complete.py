"""The exact factorisation on the host."""

import dataclasses

import numpy as np
import scipy.sparse as sp

from jaxprec import memory, native
from jaxprec.errors import InputError, SingularError
from jaxprec.linalg import exact, singular
from jaxprec.linalg.matrices import MatrixLike, to_scipy
from jaxprec.linalg.multifrontal import Multifrontal
from jaxprec.typing import Numbers

KEPT_ZEROS = 0.2  # up to this share of stored zeros stay, so that successive matrices have one pattern


@dataclasses.dataclass(frozen=True)
class LU:
    """A matrix and its exact factors, in float64: our own, or without the native library SuperLU's."""

    matrix: sp.csr_array
    factors: Multifrontal | exact.ScaledFactors

    @property
    def nnz(self) -> int:
        return self.factors.nnz

    def solve(self, b: Numbers, transposed: bool = False) -> np.ndarray:
        """A⁻¹b or A⁻ᵀb for b of shape (n,) or (n, k), with iterative refinement."""
        b = np.asarray(b)
        n = self.matrix.shape[0]
        if b.ndim not in (1, 2) or len(b) != n or np.iscomplexobj(b):
            raise InputError(f"expected a real array of shape ({n},) or ({n}, k), not {b.dtype} {b.shape}")
        if isinstance(self.factors, Multifrontal):
            return self.factors.solve(b, transposed, refine=True)
        x = self.factors.solve(b, transposed)
        A = self.matrix.T if transposed else self.matrix
        return x + self.factors.solve(b - A @ x, transposed)


def lu(A: MatrixLike) -> LU:
    """The exact factorisation of a square matrix. Raises `SingularError` if it has no inverse."""
    if not native.has_routines():
        matrix = exact.factorable(A)
        return LU(matrix, exact.exact_factors(matrix))
    is_rounded = singular.input_eps(A) > singular.EPS  # which would hide a null vector from the factors
    matrix = exact.factorable(A) if is_rounded else to_scipy(A)
    if np.count_nonzero(matrix.data) < (1 - KEPT_ZEROS) * matrix.nnz:
        matrix.eliminate_zeros()
    memory.require_factors(matrix)
    try:
        return LU(matrix, Multifrontal(matrix))
    except SingularError:
        exact.factorable(matrix)  # which may know the cause better
        raise
