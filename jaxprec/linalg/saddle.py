"""An order in which a saddle-point matrix needs no row exchanges, which would multiply the fill."""

import dataclasses
from functools import cached_property
from typing import TypeAlias

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import SuperLU

from jaxprec.linalg.factors import inverse_order
from jaxprec.linalg.matrices import entry_rows
from jaxprec.linalg.ordering import minimum_degree


def zero_diagonal(A: sp.sparray) -> np.ndarray:
    """Which diagonal entries vanish but for rounding, as those of pure transport do."""
    return abs(A.diagonal()) <= 1e-13 * (abs(A) @ np.ones(A.shape[0]))


def constraints(A: sp.sparray) -> np.ndarray:
    """Which rows have a zero diagonal, and hold some unknown whose own diagonal is not zero."""
    is_zero = zero_diagonal(A)
    return is_zero & (abs(A) @ ~is_zero > 0)


def delayed_order(A: sp.sparray) -> np.ndarray:
    """Minimum degree, but a constraint waits until half of its unknowns have filled in its diagonal."""
    is_constraint = constraints(A)
    places = inverse_order(minimum_degree(A)).astype(float)
    B = sp.csr_array(A)[is_constraint][:, ~is_constraint]
    of_unknowns = places[~is_constraint][B.indices]
    sorted_by_row = of_unknowns[np.lexsort([of_unknowns, entry_rows(B)])]
    medians = sorted_by_row[B.indptr[:-1] + np.diff(B.indptr) // 2]
    places[is_constraint] = np.maximum(places[is_constraint], medians + 0.5)
    return np.argsort(places, kind="stable")


@dataclasses.dataclass(frozen=True)
class Reordered:
    """SuperLU's factors of A[order][:, order], with its interface for A itself."""

    superlu: "HostLU"
    order: np.ndarray

    @property
    def L(self) -> sp.csc_array:
        return self.superlu.L

    @property
    def U(self) -> sp.csc_array:
        return self.superlu.U

    @property
    def nnz(self) -> int:
        return self.superlu.nnz

    @property
    def perm_r(self) -> np.ndarray:
        return self.superlu.perm_r[self._places]

    @property
    def perm_c(self) -> np.ndarray:
        return self.superlu.perm_c[self._places]

    def solve(self, b: np.ndarray, trans: str = "N") -> np.ndarray:
        return self.superlu.solve(b[self.order], trans)[self._places]

    @cached_property
    def _places(self) -> np.ndarray:
        return inverse_order(self.order)


HostLU: TypeAlias = SuperLU | Reordered
