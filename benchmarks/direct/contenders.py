"""Each solver, with its analysis done. What is left to time is factoring new values, and one solve."""

import ctypes
from collections.abc import Callable, Iterator
from functools import partial

import jax
import numpy as np
import scipy.sparse as sp
from jax.experimental.sparse import BCOO
from scipy.sparse.linalg import splu

import jaxprec as jp
from benchmarks.triangular import mkl
from jaxprec.linalg import ordering

Solve = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""From the values, in the order of the CSR matrix, and b, to x."""


def jaxprec(A: sp.csr_array, is_definite: bool) -> Iterator[Solve]:
    indices = BCOO.from_scipy_sparse(A).indices
    solve = jax.jit(lambda indices, values, b: jp.spsolve(BCOO((values, indices), shape=A.shape), b))
    yield lambda values, b: np.asarray(solve(indices, values, b))


def pardiso(A: sp.csr_array, is_definite: bool) -> Iterator[Solve]:
    """Cholesky or LU, by its classical and its two-level algorithm, on one thread and on all."""
    library = mkl.library(as_intel=True)
    if library is None:
        return
    cores = library.MKL_Get_Max_Threads()
    for threads, is_two_level in {(1, False), (cores, False), (cores, True)}:
        solver = _Pardiso(library, A, is_definite, threads, is_two_level)
        yield solver.solve
        solver.run(-1)
    library.MKL_Set_Num_Threads(cores)


class _Pardiso:
    def __init__(
        self, library: ctypes.CDLL, A: sp.csr_array, is_definite: bool, threads: int, is_two_level: bool
    ) -> None:
        self.library, self.kind = library, 2 if is_definite else 11
        self.part = sp.triu(_numbered(A), format="csr") if is_definite else _numbered(A)
        self.handle, self.settings = np.zeros(64, np.int64), np.zeros(64, np.int32)
        self.settings[[0, 1, 9, 23, 34]] = 1, 2, 13, is_two_level, 1  # METIS, and indices from 0
        if not A.diagonal().all():
            self.settings[[10, 12]] = 1  # scaling and weighted matching
        self.values = A.data[self.part.data - 1]
        self.b, self.x = np.zeros((2, A.shape[0]))
        library.MKL_Set_Num_Threads(threads)
        self.run(11)

    def solve(self, values: np.ndarray, b: np.ndarray) -> np.ndarray:
        self.b = b
        self.values = values
        self.run(23)
        return self.x

    def run(self, phase: int) -> None:
        one, zero, error = (np.array([k], np.int32) for k in (1, 0, 0))
        kind, phases, n = (np.array([k], np.int32) for k in (self.kind, phase, len(self.b)))
        matrix = self.values, self.part.indptr, self.part.indices
        arguments = self.handle, one, one, kind, phases, n, *matrix, zero, one, self.settings, zero
        self.library.pardiso(*map(mkl.pointer, (*arguments, self.b, self.x, error)))
        if error[0]:
            raise RuntimeError(f"PARDISO's phase {phase} gave the error {error[0]}")


def cholmod(A: sp.csr_array, is_definite: bool) -> Iterator[Solve]:
    """With supernodes in METIS's order, on one thread and on all, and for a small matrix also without."""
    from sksparse.cholmod import CholeskyFactor
    from threadpoolctl import threadpool_limits

    def solve(factor: CholeskyFactor, matrix: sp.csc_array, values: np.ndarray, b: np.ndarray) -> np.ndarray:
        matrix.data = values
        factor.factorize(matrix)
        return factor.solve(b)

    if not is_definite:
        return
    matrix = A.T
    factor = CholeskyFactor(matrix, supernodal_mode="supernodal", order="metis")
    for threads in 1, None:
        with threadpool_limits(threads):
            yield partial(solve, factor, matrix)
    if A.nnz < 3e5:
        yield partial(solve, CholeskyFactor(matrix, supernodal_mode="simplicial", order="best"), matrix)


def klujax(A: sp.csr_array, is_definite: bool) -> Iterator[Solve]:
    """With the pivots of a first factorisation kept. Its fused call would sort the entries each time."""
    import klujax as klu

    rows, columns = map(jax.device_put, A.tocoo().coords)
    symbolic = klu.analyze(rows, columns, A.shape[0])
    numeric = klu.factor(rows, columns, A.data, symbolic)

    def solve(values: np.ndarray, b: np.ndarray) -> np.ndarray:
        factors = jax.block_until_ready(klu.refactor(rows, columns, values, numeric, symbolic))
        return np.asarray(klu.solve_with_numeric(factors, b, symbolic))

    yield solve


def superlu(A: sp.csr_array, is_definite: bool) -> Iterator[Solve]:
    """On a matrix that METIS has ordered, with diagonal pivots. A saddle point takes its own COLAMD."""
    graph = (A + A.T != 0).astype(np.int8)
    graph.setdiag(0)
    graph.eliminate_zeros()
    options = {"diag_pivot_thresh": 0, "options": {"SymmetricMode": True}}
    rows = columns = ordering.nested_dissection(graph, np.ones(A.shape[0]))
    if not A.diagonal().all():
        options, columns = {}, np.argsort(splu(A.tocsc()).perm_c)
    ordered = _numbered(A)[rows][:, columns].tocsc()

    def solve(values: np.ndarray, b: np.ndarray) -> np.ndarray:
        matrix = sp.csc_array((values[ordered.data - 1], ordered.indices, ordered.indptr), A.shape)
        x = np.empty_like(b)
        x[columns] = splu(matrix, permc_spec="NATURAL", **options).solve(b[rows])
        return x

    yield solve


def stored(solve: Solve, A: sp.csr_array, values: np.ndarray) -> np.ndarray:
    """The values as that solver takes them, which is not timed."""
    owner = getattr(solve, "__self__", None)
    return values[owner.part.data - 1] if isinstance(owner, _Pardiso) else values


def _numbered(A: sp.csr_array) -> sp.csr_array:
    return sp.csr_array((np.arange(1, A.nnz + 1), A.indices, A.indptr), A.shape)


CONTENDERS = {
    "jaxprec": jaxprec,
    "PARDISO": pardiso,
    "CHOLMOD": cholmod,
    "klujax": klujax,
    "SuperLU": superlu,
}
