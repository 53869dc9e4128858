"""The inverse of a system's Jacobian and of its transpose, on the host in float64."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
import scipy.sparse as sp

from jaxprec.errors import DivergenceError
from jaxprec.linalg import cheapest, exact, krylov
from jaxprec.linalg.multigrid import Builder
from jaxprec.linalg.operators import OnHost, Operator
from jaxprec.system import Constraints, DofMap

TOLERANCE = 1e-11
SLOW, HOPELESS = 2, 3  # times a new cycle's iterations: an old one is replaced after this solve, or at once


class Pattern:
    """What all of a system's Jacobians share, with the latest factors or cycle, for the next to build on."""

    def __init__(self, constraints: Constraints, dofs: DofMap) -> None:
        self.dofs, (self.rows, self.columns) = dofs, np.asarray(constraints.indices).T.copy()
        self.starts = np.searchsorted(self.rows, np.arange(len(dofs) + 1)).astype(np.int32)
        self._is_costly: bool | None = None
        self._latest: exact.LU | None = None
        self.cycle: Cycle | None = None

    def inverse(self, entries: np.ndarray) -> Inverse:
        A = sp.csr_array((entries.astype(float), self.columns, self.starts), (len(self.dofs),) * 2)
        if self._is_costly is None:
            self._is_costly = cheapest.factors_are_costly(A, self.dofs.dim)
        return Inverse(self, A, self.cycle if self.cycle and self.cycle.suits(A) else self.made(A))

    def made(self, A: sp.csr_array) -> Cycle | exact.LU:
        self.cycle = None
        if self._is_costly:
            with suppress(*cheapest.UNSUITED):
                builder = Builder(OnHost())
                self.cycle = Cycle(
                    builder.whole(exact.factorable(A), self.dofs.points, self.dofs.components), A
                )
        return self.cycle or self.factored(A)

    def factored(self, A: sp.csr_array) -> exact.LU:
        self._latest, self.cycle = (self._latest and self._latest.refactored(A)) or exact.lu(A), None
        return self._latest


@dataclass
class Cycle:
    """Multigrid for `matrix`. Scaled to their diagonals, it also serves matrices with other coefficients."""

    operator: Operator
    matrix: sp.csr_array
    iterations: float = 0.0  # the most that a column has taken with its own matrix

    def suits(self, A: sp.csr_array) -> bool:
        """Whether no strong coupling has all but vanished or appeared. An iteration could overlook that."""
        old, new = (
            abs(M.data) / (abs(M.diagonal()) + 1e-300).repeat(np.diff(M.indptr)) for M in (self.matrix, A)
        )
        larger = np.maximum(old, new)
        return not ((larger > 0.02) & (np.minimum(old, new) < 1e-4 * larger)).any()

    def solve(self, A: sp.csr_array, b: np.ndarray, transposed: bool) -> tuple[np.ndarray, bool]:
        """With whether it still serves."""
        scale, count, is_own = np.sqrt(abs(self.matrix.diagonal() / A.diagonal())), 0, A is self.matrix
        scale[~np.isfinite(scale)], budget = 1, max(self.iterations, 10) * b.shape[1]

        def cycle(b: np.ndarray) -> np.ndarray:
            nonlocal count
            if (count := count + 1) > HOPELESS * budget and not is_own:
                raise DivergenceError
            return scale * cast(Any, self.operator[transposed]).apply(scale * b)

        x = krylov.checked(A.T if transposed else A, cycle, b, TOLERANCE)
        self.iterations = max(self.iterations, is_own * count / b.shape[1])
        return x, is_own or count <= SLOW * budget


@dataclass
class Inverse:
    """By a Krylov iteration with a multigrid cycle for as long as that converges, and else by factors."""

    pattern: Pattern
    matrix: sp.csr_array
    made: Cycle | exact.LU

    @property
    def size(self) -> int:
        """About how many numbers it stores."""
        return 5 * self.matrix.nnz if isinstance(self.made, Cycle) else self.made.nnz

    def solve(self, b: np.ndarray, transposed: bool) -> np.ndarray:
        """For b of shape (N, k). A column that is not finite gives one that is not."""
        while isinstance(made := self.made, Cycle):
            with suppress(DivergenceError):
                x, serves = made.solve(self.matrix, b, transposed)
                self.pattern.cycle = made if serves else None
                return x
            self.made = (self.pattern.factored if made.matrix is self.matrix else self.pattern.made)(
                self.matrix
            )
        solve = made.factors.solve_transposed if transposed else made.factors.solve
        x = solve(b)
        return x + solve(b - (self.matrix.T if transposed else self.matrix) @ x)
