"""The inverse of a system's Jacobian and of its transpose, on the host in float64."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Protocol

import numpy as np
import scipy.sparse as sp

from jaxprec.linalg import exact
from jaxprec.system import Constraints, DofMap


class Inverse(Protocol):
    @property
    def size(self) -> int:
        """About how many numbers it stores."""

    def solve(self, b: np.ndarray, transposed: bool) -> np.ndarray:
        """For b of shape (N, k). A column that is not finite gives one that is not."""


class Pattern:
    """What all of a system's Jacobians share."""

    def __init__(self, constraints: Constraints, dofs: DofMap) -> None:
        self.dofs, (self.rows, self.columns) = dofs, np.asarray(constraints.indices).T
        self.starts = np.searchsorted(self.rows, np.arange(len(dofs) + 1)).astype(np.int32)

    def inverse(self, entries: np.ndarray) -> Inverse:
        A = sp.csr_array((entries, self.columns, self.starts), (len(self.dofs),) * 2)
        return Factored(exact.lu(A))


@dataclass(frozen=True)
class Factored:
    lu: exact.LU

    @property
    def size(self) -> int:
        return self.lu.nnz

    def solve(self, b: np.ndarray, transposed: bool) -> np.ndarray:
        A, factors = self.lu.matrix, self.lu.factors
        A, solve = (A.T, factors.solve_transposed) if transposed else (A, factors.solve)
        x = solve(b)
        return x + solve(b - A @ x)
