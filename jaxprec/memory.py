"""Refusing what cannot fit in memory, before any of it is allocated."""

import numpy as np
import psutil
import scipy.sparse as sp
from scipy.sparse.csgraph import dijkstra

from jaxprec.errors import TooLargeError

UNITS = 2**30


def require(size: float, what: str, remedy: str) -> None:
    """`size` is a low estimate in bytes, so that what is refused would surely have failed."""
    if size > (total := psutil.virtual_memory().total):
        raise TooLargeError(
            f"{what} would need about {size / UNITS:.3g} GiB of memory, and this machine has "
            f"{total / UNITS:.3g} GiB. {remedy}"
        )


def require_factors(A: sp.csr_array) -> None:
    """For a complete or nearly complete LU.

    The widest level of a breadth-first search is about the size w of a cut through the mesh. Factors in a
    good order have 4 w² entries or more, and in two dimensions several times that.
    """
    if 12 * 4 * A.shape[0] ** 2 <= psutil.virtual_memory().total:
        return
    levels = dijkstra(abs(A), directed=False, indices=0, unweighted=True)
    if (
        np.diff(A.indptr).max() < 1000 > A.count_nonzero(axis=0).max()
    ):  # one dense line makes every level wide
        entries = A.nnz + 4 * float(np.bincount(levels[np.isfinite(levels)].astype(int)).max()) ** 2
        remedy = "Use a coarser mesh, or drop more: jp.ilu(A, drop_tol=1e-2), jp.Direct(drop_tol=1e-2)."
        require(12 * entries, f"Factoring {A.shape[0]} unknowns, with {entries:.0e} entries or more,", remedy)
