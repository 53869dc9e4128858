"""Each contender's solve with both triangles, prepared so that a call does nothing else."""

import dataclasses
import functools
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import SuperLU, spsolve_triangular

import jaxprec as jp
from benchmarks.triangular import cusparse, mkl
from jaxprec import native

QUEUED = 16  # solves on a GPU between two waits, as in a training or Krylov loop


@dataclasses.dataclass(frozen=True)
class Problem:
    """P⁻¹b or its transpose. For the peers that know only triangles, x[last] = U⁻¹ L⁻¹ b[first]."""

    superlu: SuperLU
    transposed: bool

    @functools.cached_property
    def triangles(self) -> list[sp.csr_array]:
        L, U = self.superlu.L, self.superlu.U
        return [sp.csr_array(T).sorted_indices() for T in ((U.T, L.T) if self.transposed else (L, U))]

    @functools.cached_property
    def orders(self) -> list[np.ndarray]:
        return [np.argsort(self.superlu.perm_r), np.argsort(self.superlu.perm_c)][
            :: -1 if self.transposed else 1
        ]

    def solve(self, b: np.ndarray) -> np.ndarray:
        return self.superlu.solve(b, "T" if self.transposed else "N")


@dataclasses.dataclass(frozen=True)
class Contender:
    """`run` returns x. A `permuted` one is spared both permutations: it gets b[first] and returns x[last]."""

    run: Callable[[], Any]
    permuted: bool = False
    analysis: float | None = None  # seconds
    as_array: Callable[[Any], np.ndarray] = np.asarray
    solves: int = 1  # in one run


@functools.partial(jax.jit, donate_argnums=2, keep_unused=True)
def _solve_into(P: jp.Preconditioner, b: jax.Array, out: jax.Array) -> jax.Array:
    return P.solve(b)


def ours(P: jp.Preconditioner, b: jax.Array, threads: int = 0) -> Contender:
    """One jitted call, dispatch and permutations included. Like MKL it reuses its output array."""
    x = jnp.copy(b)
    solve = _solve_into.lower(P, b, x).compile()
    limit = native.library("cpu").jaxprec_most_threads if P.backend == "cpu" else lambda threads: None

    def run() -> jax.Array:
        nonlocal x
        limit(threads)
        x = solve(P, b, x).block_until_ready()
        return x

    return Contender(run)


@jax.jit
def _solve_often(P: jp.Preconditioner, b: jax.Array) -> jax.Array:
    def again(_: int, x: jax.Array) -> jax.Array:
        return P.solve(jax.lax.optimization_barrier((b, x))[0])  # which XLA cannot move out of the loop

    return jax.lax.fori_loop(0, QUEUED, again, b)


def ours_in_a_loop(P: jp.Preconditioner, b: jax.Array) -> Contender:
    solve = _solve_often.lower(P, b).compile()
    return Contender(lambda: solve(P, b).block_until_ready(), solves=QUEUED)


def superlu(problem: Problem, b: np.ndarray) -> Contender:
    """Sixteen columns at a time, which stay in cache where 256 would not."""
    blocks = [np.asfortranarray(b[:, first : first + 16]) for first in range(0, b.shape[1], 16)]
    return Contender(lambda: [problem.solve(block) for block in blocks], as_array=np.hstack)


def scipy_as_is(problem: Problem, b: np.ndarray) -> Contender:
    """`spsolve_triangular` as it is usually called."""
    (L, U), b = (T.tocsc() for T in problem.triangles), np.asfortranarray(b[problem.orders[0]])
    return Contender(lambda: spsolve_triangular(U, spsolve_triangular(L, b), lower=False), permuted=True)


def scipy_at_its_best(problem: Problem, b: np.ndarray) -> Contender:
    """`spsolve_triangular` on columns scaled to unit diagonals beforehand, with leave to overwrite."""
    (L, U), b = problem.triangles, np.asfortranarray(b[problem.orders[0]])
    middle = L.diagonal()
    last = (middle * U.diagonal())[:, None]
    L, U = L @ sp.diags_array(1 / middle), sp.diags_array(middle) @ U @ sp.diags_array(1 / last[:, 0])
    L, U = (T.tocsc().sorted_indices() for T in (L, U))
    solve = functools.partial(spsolve_triangular, overwrite_A=True, unit_diagonal=True)
    return Contender(lambda: solve(U, solve(L, b), lower=False, overwrite_b=True) / last, permuted=True)


def with_mkl(problem: Problem, b: np.ndarray, library: Any, threads: int, order: str) -> Contender:
    """trsm on b in `order` "C" or "F"; or for "V", trsv on one column after another."""
    b = np.asarray(b[problem.orders[0]], order=order.replace("V", "F"))
    x = b.copy("K")
    blocks = list(zip(b.T, x.T, strict=True)) if order == "V" else [(b, x)]
    y, k = blocks[0][0].copy("K"), b.shape[1] // len(blocks)
    library.MKL_Set_Num_Threads(threads)
    (L, U), start = problem.triangles, time.perf_counter()
    lower, upper = mkl.Triangle(library, L, True, k, order), mkl.Triangle(library, U, False, k, order)
    analysis = time.perf_counter() - start
    calls = [call for given, found in blocks for call in (lower.solver(given, y), upper.solver(y, found))]

    def run() -> np.ndarray:
        library.MKL_Set_Num_Threads(threads)
        for call in calls:
            if status := call():
                raise RuntimeError(f"MKL's solve returned status {status}")
        return x

    return Contender(run, permuted=True, analysis=analysis)


def with_cusparse(problem: Problem, b: np.ndarray, order: str, solves: int = 1) -> Contender:
    b = b[problem.orders[0]]
    b, y, x = (jax.device_put(np.array(b if order == "C" else b.T, order="C")) for _ in range(3))
    (L, U), start = problem.triangles, time.perf_counter()
    down, up = cusparse.Solve(L, True, b, y, order), cusparse.Solve(U, False, y, x, order)
    cusparse.wait()
    analysis = time.perf_counter() - start

    def as_array(_: Any) -> np.ndarray:
        fresh = np.asarray(jnp.copy(x))  # JAX does not know that x has changed, and may have it cached
        return fresh if order == "C" else fresh.T

    def run() -> None:
        for _ in range(solves):
            down()
            up()
        cusparse.wait()

    return Contender(run, True, analysis, as_array, solves)


def dense_product(P: jp.Preconditioner, b: jax.Array) -> Contender:
    """The product with P⁻¹, formed in full beforehand."""
    inverse = P.solve(jnp.eye(len(b), dtype=b.dtype))
    multiply = jax.jit(functools.partial(jnp.matmul, precision="highest")).lower(inverse, b).compile()
    return Contender(lambda: multiply(inverse, b).block_until_ready())
