"""Measures how close a preconditioner is to its matrix."""

from collections.abc import Callable

import numpy as np
import scipy.sparse as sp

HostSolve = Callable[[np.ndarray], np.ndarray]


def smooth_vector(A: sp.csr_array, solve: HostSolve) -> np.ndarray:
    """A unit vector rich in A's lowest modes, which an incomplete factorisation gets most wrong.

    It is the response to a uniform load, so it needs no coordinates and no particular numbering.
    """
    x = solve(abs(A) @ np.ones(A.shape[0]))
    x = x / np.abs(x).max()
    return x / np.linalg.norm(x)


def smooth_error(A: sp.csr_array, solve: HostSolve) -> float:
    """‖P⁻¹Ax − x‖ / ‖x‖ on a smooth x; infinite if the solve overflows."""
    with np.errstate(all="ignore"):
        x = smooth_vector(A, solve)
        error = float(np.linalg.norm(solve(A @ x) - x))
    return error if np.isfinite(error) else np.inf
