"""One sparse triangle."""

from typing import Any

import jax
import numpy as np
import scipy.sparse as sp

from jaxprec.errors import InputError, SingularError
from jaxprec.linalg import backends
from jaxprec.linalg.arrays import precision
from jaxprec.linalg.factored import Factored
from jaxprec.linalg.matrices import to_scipy
from jaxprec.linalg.preconditioner import pack_facts


@jax.tree_util.register_dataclass
class Triangular(Factored):
    """A sparse triangular matrix."""


def triangular(
    L: Any, lower: bool = True, *, unit_diagonal: bool = False, backend: str = "auto"
) -> Triangular:
    """A sparse triangle whose `solve(b)` works under jit, vmap, grad and jvp."""
    L = to_scipy(L)
    if (sp.triu(L, 1) if lower else sp.tril(L, -1)).count_nonzero():
        raise InputError(f"the matrix is not {'lower' if lower else 'upper'} triangular")
    if unit_diagonal:
        L = L + sp.diags_array(1 - L.diagonal())
    if not L.diagonal().all():
        raise SingularError(
            f"the triangle is singular: row {np.argmin(L.diagonal() != 0)} has a zero diagonal"
        )
    order = np.arange(L.shape[0])
    plans = backends.prepare(backends.choose(backend), [L], order, order, precision())
    return Triangular(pack_facts(L.nnz), *plans)
