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

WIDE = 1200  # unknowns in a cut, below which factoring takes a second or two
COSTLY = 1500  # times A's entries: the cube of a cut for which factoring costs twice what multigrid does


def multigrid_if_cheaper(A: sp.csr_array, points: np.ndarray, components: np.ndarray) -> AMG | None:
    """If factors would cost more, as in a bulky solid, or not fit, and if a short trial of it converges."""
    if A.shape[0] < 10 * WIDE or (points.shape[1] < 3 and 200 * A.nnz < memory.limit()):
        return None
    width = memory.cut_width(A)
    is_costly = points.shape[1] == 3 and width > WIDE and width**3 > COSTLY * A.nnz
    if not is_costly and memory.factor_bytes(A, width) < memory.limit() / 2:
        return None
    try:
        with np.errstate(all="ignore"):
            P = amg(A, points=points, components=components)
            return P if krylov.converges(lambda x: solve_on_host(P, A @ x), A.shape[0]) else None
    except (InputError, SingularError, np.linalg.LinAlgError):
        if memory.factor_bytes(A, width) > memory.limit() / 2:
            raise
        return None  # factors know better whether it is singular
