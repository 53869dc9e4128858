"""Preconditioning a high degree by the solver of a lower one."""

from functools import cache, partial

import numpy as np
import scipy.sparse as sp
from pyamg.relaxation.relaxation import gauss_seidel

from jaxprec.linalg.solver import Cycle, Inverse
from jaxprec.system import System

LARGE = {1: np.inf, 2: 1e6, 3: 1e5}  # by dimension, the entries from which a cycle is cheaper than factors
ITERATIONS = 60  # that a cycle is allowed, or ten times as many in a large solid


def cycle(A: sp.csr_array, fine: System, coarse: System, inverse: Inverse) -> Cycle | None:
    """A rough inverse of the `fine` system's matrix, or None where factoring is likely to be better.

    Elements take a Gauss-Seidel sweep before and after the coarse solve, and so need a positive diagonal. A
    grid has the same nodes at any accuracy, and takes the coarse solve alone.
    """
    if fine.size == coarse.size and fine.dofs.dim > 1 and A.nnz > LARGE[3]:
        return Cycle(inverse.rough, partial(inverse.rough, transposed=True), ITERATIONS)
    if A.nnz < LARGE[fine.dofs.dim] or not (A.diagonal() > 0).all():
        return None
    assert fine.interpolant and coarse.interpolant and fine.discretisation and coarse.discretisation
    prolongation = coarse.interpolant.transfer(fine.interpolant)
    is_free = fine.discretisation.constraints.row_of == np.arange(fine.size)
    coarse_rows = coarse.discretisation.constraints.row_of

    transposed = cache(lambda: A.T.tocsr())

    def solve(b: np.ndarray) -> np.ndarray:
        x = np.zeros_like(b)
        gauss_seidel(A, x, b, sweep="forward")
        restricted = (is_free * (b - A @ x)) @ prolongation
        x += prolongation @ inverse.rough(np.bincount(coarse_rows, restricted, coarse.size + 1)[:-1])
        gauss_seidel(A, x, b, sweep="backward")
        return x

    def solve_transposed(b: np.ndarray) -> np.ndarray:
        x = np.zeros_like(b)
        gauss_seidel(transposed(), x, b, sweep="forward")
        solved = inverse.rough((b - transposed() @ x) @ prolongation, transposed=True)
        x += is_free * (prolongation @ np.append(solved, 0)[coarse_rows])
        gauss_seidel(transposed(), x, b, sweep="backward")
        return x

    is_large_solid = fine.dofs.dim == 3 and A.shape[0] > 20_000
    return Cycle(solve, solve_transposed, 10 * ITERATIONS if is_large_solid else ITERATIONS)
