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

CHEAPEST = partial(ilu)  # `ilu`, unless `multigrid_if_cheaper` finds one

UNSUITED = InputError, SingularError, np.linalg.LinAlgError
WIDE = 1200  # unknowns in a cut, below which factoring takes a fraction of a second
COSTLY = 5000  # times A's entries: the cube of a cut for which factoring costs about what multigrid does
ANALYSED = 4  # how many times faster factoring is where the pattern is known, and the memory at hand


def factors_are_costly(A: sp.csr_array, dim: int, is_repeated: bool = False) -> bool:
    """Whether they would cost more than multigrid, as in a bulky solid, or would hardly fit."""
    if A.shape[0] < 5 * WIDE or (dim < 3 and 200 * A.nnz < memory.limit()):
        return False
    width = memory.cut_width(A)
    is_bulky = dim == 3 and width > WIDE and width**3 > COSTLY * (ANALYSED if is_repeated else 1) * A.nnz
    return is_bulky or memory.factor_bytes(A, width) > memory.limit() / 2


def multigrid_if_cheaper(A: sp.csr_array, points: np.ndarray, components: np.ndarray) -> AMG | None:
    """If factors fit, it must pass a short trial, and they are left to judge whether A is singular."""
    if not factors_are_costly(A, points.shape[1]):
        return None
    try:
        with np.errstate(all="ignore"):
            P = amg(A, points=points, components=components)
            is_good = krylov.converges(lambda x: solve_on_host(P, A @ x), A.shape[0])
    except UNSUITED:
        if cannot_factor(A):
            raise
        return None
    return P if is_good or cannot_factor(A) else None


def cannot_factor(A: sp.csr_array) -> bool:
    return memory.factor_bytes(A, memory.cut_width(A)) > memory.limit()
