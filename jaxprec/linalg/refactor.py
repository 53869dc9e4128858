"""LU factors of a new matrix on the pattern and in the order of earlier ones."""

import dataclasses

import numpy as np
import scipy.sparse as sp

from jaxprec import native
from jaxprec.devices import cores
from jaxprec.linalg import multifrontal
from jaxprec.linalg.factors import Factors, inverse_order
from jaxprec.linalg.saddle import HostLU
from jaxprec.typing import Numbers

FILLED = 3  # a pattern with this many times the matrix's entries may be nearly that of the complete factors


@dataclasses.dataclass(frozen=True)
class Pattern:
    """Where L and U have entries, in compressed columns, and the orders of `Factors`. All are int32.

    A column of L starts with its diagonal, and one of U ends with it.
    """

    starts: tuple[Numbers, ...]
    indices: tuple[Numbers, ...]
    rows: Numbers
    columns: Numbers

    @classmethod
    def of(cls, superlu: HostLU) -> "Pattern":
        L, U = superlu.L, superlu.U
        diagonal = np.arange(len(superlu.perm_c))
        if (L.indices[L.indptr[:-1]] != diagonal).any() or (U.indices[U.indptr[1:] - 1] != diagonal).any():
            L, U = L.sorted_indices(), U.sorted_indices()
        orders = (inverse_order(order).astype(np.int32) for order in (superlu.perm_r, superlu.perm_c))
        indices = tuple(T.indices[: T.nnz].astype(np.int32, copy=False) for T in (L, U))
        return cls((L.indptr.astype(np.int32), U.indptr.astype(np.int32)), indices, *orders)


@dataclasses.dataclass(frozen=True)
class Refactored:
    """L and U in float64, on the host. A zero pivot has left inf or NaN in them."""

    pattern: Pattern
    values: tuple[np.ndarray, ...]

    @classmethod
    def of(cls, pattern: Pattern, A: sp.csr_array) -> "Refactored | None":
        """The factors of A on a `pattern`, or None without the native kernel.

        A pattern with much of the fill takes its entries from the complete factors, which is faster and more
        accurate than to drop the others on the way.
        """
        if not native.has_routines():
            return None
        self = cls(pattern, tuple(np.empty(len(indices)) for indices in pattern.indices))
        is_truncated = self.nnz > FILLED * A.nnz and self._truncate(A)
        if not is_truncated:
            self._eliminate(A)
        return self

    def _truncate(self, A: sp.csr_array) -> bool:
        """Fill in the values from the complete factors. False if those are too large, or lack a pivot."""
        orders = self.pattern.rows, self.pattern.columns
        multifrontal.library()  # which tells the kernel how much memory it may take
        return bool(self._call("jaxprec_truncate", *native.compressed(A), *orders, cores()))

    def _eliminate(self, A: sp.csr_array) -> None:
        """Fill in the values by incomplete elimination."""
        orders = self.pattern.columns, inverse_order(np.asarray(self.pattern.rows))
        self._call("jaxprec_refactor", *native.compressed(A.tocsc()), *orders)

    @property
    def nnz(self) -> int:
        return sum(map(len, self.values))

    @property
    def pivots(self) -> np.ndarray:
        return self.values[1][np.asarray(self.pattern.starts[1])[1:] - 1]

    @property
    def factors(self) -> Factors:
        pattern = self.pattern
        n = len(pattern.rows)
        arrays = zip(self.values, pattern.indices, pattern.starts, strict=True)
        triangles = tuple(sp.csc_array(of_triangle, shape=(n, n)) for of_triangle in arrays)
        return Factors(triangles, (True, False), np.asarray(pattern.rows), np.asarray(pattern.columns))

    def solve(self, b: np.ndarray, transposed: bool = False) -> np.ndarray:
        rows, columns = self.pattern.rows, self.pattern.columns
        first, last = (columns, rows) if transposed else (rows, columns)
        vectors = np.ascontiguousarray(b[first].T, np.float64)
        for vector in np.atleast_2d(vectors):
            self._call("jaxprec_substitute", transposed, vector)
        x = np.empty(b.shape)
        x[last] = vectors.T
        return x

    def _call(self, name: str, *arguments: int | Numbers) -> int:
        """Call a native routine that takes the order and the arrays of L and U first."""
        L, U = zip(self.pattern.starts, self.pattern.indices, self.values, strict=True)
        return native.routine(name, len(self.pattern.rows), *L, *U, *arguments)
