"""A sparse matrix that is the sum of each process's part."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse as sp

from jaxprec.processes import Processes
from jaxprec.typing import Numbers


@dataclass(frozen=True)
class SharedMatrix:
    """It multiplies vectors that all the processes hold."""

    part: sp.csr_array
    processes: Processes

    def __matmul__(self, x: np.ndarray) -> np.ndarray:
        return self.processes.sum(self.part @ x)

    @staticmethod
    def combined(factors: Numbers, matrices: Sequence[SharedMatrix]) -> SharedMatrix:
        """Further factors are of matrices that are zero."""
        return replace(matrices[0], part=sum(f * A.part for f, A in zip(factors, matrices, strict=False)))

    def projected(self, Z: sp.sparray) -> SharedMatrix:
        """Zᵀ A Z."""
        return replace(self, part=Z.T.tocsr() @ self.part @ Z.tocsr())

    def whole(self) -> sp.csr_array:
        return self.processes.sum(self.part)

    def by_rows(self) -> tuple[SharedMatrix, np.ndarray]:
        """The same with each row in the first process that has any of it, and which rows are this one's."""
        if self.processes.count == 1:
            return self, np.ones(self.part.shape[0], bool)
        is_own = (
            np.argmax(self.processes.each(lambda: np.diff(self.part.indptr) > 0), axis=0)
            == self.processes.rank
        )
        kept, sent = (sp.diags_array(1.0 * rows).tocsr() for rows in (is_own, ~is_own))
        return replace(self, part=kept @ self.part + kept @ self.processes.sum(sent @ self.part)), is_own
