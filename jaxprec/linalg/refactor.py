"""LU factors of a new matrix on the pattern and in the order of earlier ones."""

import dataclasses
from functools import partial

import numpy as np
import scipy.sparse as sp

from jaxprec import native
from jaxprec.linalg import multifrontal
from jaxprec.linalg.factors import Factors, inverse_order
from jaxprec.linalg.saddle import HostLU
from jaxprec.mapping import cores
from jaxprec.typing import Numbers

FILLED = 3  # times the matrix's entries, from which a pattern may be nearly complete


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
        L, U, diagonal = superlu.L, superlu.U, np.arange(len(superlu.perm_c))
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
        """None without the native kernel.

        A pattern with much of the fill takes its entries from the complete factors, which is faster and more
        accurate than to drop the others on the way.
        """
        if not native.has_routines():
            return None
        self = cls(pattern, tuple(np.empty(len(indices)) for indices in pattern.indices))
        if not (self.nnz > FILLED * A.nnz and self._truncate(A)):
            self._eliminate(A)
        return self

    def _truncate(self, A: sp.csr_array) -> bool:
        orders = self.pattern.rows, self.pattern.columns
        multifrontal.library()  # which tells the kernel how much memory it may take
        return bool(self._call("jaxprec_truncate", *native.compressed(A), *orders, cores()))

    def _eliminate(self, A: sp.csr_array) -> None:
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
        p = self.pattern
        triangle = partial(sp.csc_array, shape=(len(p.rows),) * 2)
        triangles = tuple(map(triangle, zip(self.values, p.indices, p.starts, strict=True)))
        return Factors(triangles, (True, False), np.asarray(p.rows), np.asarray(p.columns))

    def solve(self, b: np.ndarray, transposed: bool = False) -> np.ndarray:
        first, last = (self.pattern.rows, self.pattern.columns)[:: -1 if transposed else 1]
        columns, x = np.ascontiguousarray(b[first].T, np.float64), np.empty(b.shape)
        for column in np.atleast_2d(columns):
            self._call("jaxprec_substitute", transposed, column)
        x[last] = columns.T
        return x

    def _call(self, name: str, *arguments: int | Numbers) -> int:
        p = self.pattern
        L, U = zip(p.starts, p.indices, self.values, strict=True)
        return native.routine(name, len(p.rows), *L, *U, *arguments)
