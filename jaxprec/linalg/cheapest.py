"""The choice between factors and multigrid."""

from functools import partial

import numpy as np
import scipy.sparse as sp

from jaxprec import memory
from jaxprec.errors import InputError, SingularError
from jaxprec.linalg import krylov
from jaxprec.linalg.incomplete import ilu
from jaxprec.linalg.multigrid import AMG, amg
from jaxprec.linalg.preconditioner import solve_on_host

CHEAPEST = partial(ilu)  # as a method's `preconditioner`: `ilu`, unless multigrid or a split solve is cheaper

MULTIGRID_FAILURES = InputError, SingularError, np.linalg.LinAlgError  # of a set-up that does not suit A
WIDE = 1200  # unknowns in a separator, below which factoring takes a fraction of a second
COSTLY = 5000  # factors cost about what multigrid does if a separator's cube is this many times A's entries
REPEAT_SPEEDUP = 4  # of a factorisation whose pattern is known, and whose memory is at hand


def factors_are_costly(A: sp.csr_array, points: np.ndarray, is_repeated: bool = False) -> bool:
    """Whether A's factors would cost more than multigrid, as in a bulky solid, or would hardly fit."""
    dim = points.shape[1]
    if A.shape[0] < 5 * WIDE or (dim < 3 and 200 * A.nnz < memory.limit()):
        return False
    width = memory.cut_width(A)
    cubes = _cubes(points) if dim == 3 else 1
    speedup = REPEAT_SPEEDUP if is_repeated else 1
    is_bulky = dim == 3 and width > WIDE and cubes * width**3 > COSTLY * speedup * A.nnz
    return is_bulky or memory.factor_bytes(A, width * cubes**0.5) > memory.limit() / 2


def _cubes(points: np.ndarray) -> float:
    """What factoring a bar costs, in cubes of its cross-section. Each further one has two more cut faces."""
    _, breadth, length = np.sort(np.ptp(points, axis=0))
    return float(3 * length / (breadth or length) - 2)


def multigrid_if_cheaper(A: sp.csr_array, points: np.ndarray, components: np.ndarray) -> AMG | None:
    """A multigrid preconditioner if factors would be costly, or else None.

    Where factors fit in memory, multigrid must pass a short trial, and they judge whether A is singular.
    """
    if not factors_are_costly(A, points):
        return None
    try:
        with np.errstate(all="ignore"):
            P = amg(A, points=points, components=components)
            converges = krylov.converges(lambda x: solve_on_host(P, A @ x), A.shape[0])
    except MULTIGRID_FAILURES:
        if cannot_factor(A):
            raise
        return None
    return P if converges or cannot_factor(A) else None


def cannot_factor(A: sp.csr_array) -> bool:
    """Whether A's factors would exceed the memory."""
    return memory.factor_bytes(A, memory.cut_width(A)) > memory.limit()
