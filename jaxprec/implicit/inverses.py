"""The inverse of a system's Jacobian and of its transpose, on the host in float64."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp

from jaxprec.errors import DivergenceError
from jaxprec.linalg import cheapest, exact, krylov
from jaxprec.linalg.multigrid import Builder
from jaxprec.linalg.operators import OnHost, Operator
from jaxprec.system import Constraints, DofMap

TOLERANCE = 1e-11


class Pattern:
    """What all of a system's Jacobians share, with the latest factors, whose order the next ones take."""

    def __init__(self, constraints: Constraints, dofs: DofMap) -> None:
        self.dofs, (self.rows, self.columns) = dofs, np.asarray(constraints.indices).T.copy()
        self.starts = np.searchsorted(self.rows, np.arange(len(dofs) + 1)).astype(np.int32)
        self._is_costly: bool | None = None
        self._latest: exact.LU | None = None

    def inverse(self, entries: np.ndarray) -> Inverse:
        A = sp.csr_array((entries.astype(float), self.columns, self.starts), (len(self.dofs),) * 2)
        if self._is_costly is None:
            self._is_costly = cheapest.factors_are_costly(A, self.dofs.dim)
        if self._is_costly:
            with suppress(*cheapest.UNSUITED):
                cycle = Builder(OnHost()).whole(exact.factorable(A), self.dofs.points, self.dofs.components)
                return Inverse(self, A, cycle)
        return Inverse(self, A, self.factored(A))

    def factored(self, A: sp.csr_array) -> exact.LU:
        self._latest = (self._latest and self._latest.refactored(A)) or exact.lu(A)
        return self._latest


@dataclass
class Inverse:
    """By a Krylov iteration with a multigrid cycle for as long as that converges, and else by factors."""

    pattern: Pattern
    matrix: sp.csr_array
    made: Operator | exact.LU

    @property
    def size(self) -> int:
        """About how many numbers it stores."""
        return 5 * self.matrix.nnz if isinstance(self.made, Operator) else self.made.nnz

    def solve(self, b: np.ndarray, transposed: bool) -> np.ndarray:
        """For b of shape (N, k). A column that is not finite gives one that is not."""
        A = self.matrix.T if transposed else self.matrix
        if isinstance(self.made, Operator):
            cycle: Any = self.made[transposed].apply
            with suppress(DivergenceError):
                return krylov.checked(A, cycle, b, TOLERANCE)
            self.made = self.pattern.factored(self.matrix)
        solve = self.made.factors.solve_transposed if transposed else self.made.factors.solve
        x = solve(b)
        return x + solve(b - A @ x)
