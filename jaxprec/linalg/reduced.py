"""A matrix without its Dirichlet and periodic rows, as multigrid and the Schwarz method take it."""

from __future__ import annotations

import dataclasses

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import reverse_cuthill_mckee


@dataclasses.dataclass(frozen=True)
class Reduced:
    """A⁻¹ = `direct` + `prolongation` `matrix`⁻¹ `restriction`, with Dirichlet and periodic rows eliminated.

    The `free` unknowns are in reverse Cuthill-McKee order, which keeps neighbours together in memory.
    """

    free: np.ndarray
    matrix: sp.csr_array
    direct: sp.csr_array
    prolongation: sp.csr_array
    restriction: sp.csr_array

    @classmethod
    def of(cls, A: sp.csr_array) -> Reduced:
        """Eliminates each row of at most two entries that is tied to no other such row."""
        diagonal = A.diagonal()
        is_short = (np.diff(A.indptr) <= 2) & (diagonal != 0)
        is_held = is_short & (A.astype(bool) @ is_short.astype(np.int8) == 1)
        order = reverse_cuthill_mckee(A, symmetric_mode=True)
        free = order[~is_held[order]]
        direct = sp.diags_array(is_held / np.where(is_held, diagonal, 1), format="csr")
        direct.eliminate_zeros()
        identity = sp.eye_array(len(diagonal), format="csr")
        selection = identity[free]
        free_rows = A[free]
        prolongation = (identity - direct @ A) @ selection.T.tocsr()
        matrix = free_rows @ prolongation
        matrix.sort_indices()
        return cls(free, matrix, direct, prolongation, selection - free_rows @ direct)
