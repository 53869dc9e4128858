"""Times refactoring and solving, and prints how many times faster `jp.spsolve` is than each peer."""

import argparse
import os
import time
from collections.abc import Callable
from functools import partial

# Threads that spin on after one contender's turn would slow down the next.
os.environ.setdefault("KMP_BLOCKTIME", "2")
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "22")

import jax
import numpy as np
import scipy.sparse as sp

from benchmarks.direct.contenders import CONTENDERS, Solve, stored
from benchmarks.triangular import factors

MATRICES: dict[str, Callable[[], sp.sparray]] = {
    "poisson2d-10k": partial(factors.poisson, 100, 2),
    "poisson2d-100k": partial(factors.poisson, 316, 2),
    "poisson2d-1m": partial(factors.poisson, 1000, 2),
    "convection2d-10k": partial(factors.convection, 100, 2),
    "convection2d-250k": partial(factors.convection, 500, 2),
    "oseen2d-20k": partial(factors.oseen, 80),
    "poisson3d-10k": partial(factors.poisson, 22, 3),
    "poisson3d-100k": partial(factors.poisson, 46, 3),
    "convection3d-30k": partial(factors.convection, 31, 3),
}
HELD_OUT: dict[str, Callable[[], sp.sparray]] = {
    "mesh2d-100k": partial(factors.mesh, 316),
    "elasticity2d-45k": partial(factors.elasticity, 150),
    "mesh3d-20k": partial(factors.tetrahedra, 27),
}
TOO_SLOW = {("poisson3d-100k", "klujax")}


def seconds(solve: Solve, A: sp.csr_array) -> float:
    """The shortest of the calls that fit in a second, after a first. Each has values that are new."""
    rng, times = np.random.default_rng(), []
    b = A @ rng.standard_normal(A.shape[0])
    while sum(times[1:]) < 1:
        scale = rng.uniform(1, 2)
        values = stored(solve, A, scale * A.data)
        started = time.perf_counter()
        x = solve(values, b)
        times.append(time.perf_counter() - started)
        if not abs(scale * (A @ x) - b).max() < 1e-8 * abs(b).max():
            return np.inf
    return min(times)


def main() -> None:
    matrices = MATRICES | HELD_OUT
    parser = argparse.ArgumentParser(prog="python -m benchmarks.direct", description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=matrices, default=list(matrices))
    parser.add_argument("--peers", nargs="*", choices=list(CONTENDERS)[1:], default=list(CONTENDERS)[1:])
    options = parser.parse_args()
    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    print("| Matrix | First call, s | Later, ms |", " | ".join(options.peers), "|")
    print("|---" * (3 + len(options.peers)) + "|")
    ratios = []
    for name in options.cases:
        A = sp.csr_array(matrices[name]())
        A.eliminate_zeros()
        A.sum_duplicates()
        A.indptr, A.indices = A.indptr.astype(np.int32), A.indices.astype(np.int32)
        is_definite = abs(A - A.T).max() < 1e-12 and A.diagonal().all()
        (ours,) = CONTENDERS["jaxprec"](A, is_definite)
        started = time.perf_counter()
        ours(A.data, np.ones(A.shape[0]))
        first = time.perf_counter() - started
        later = seconds(ours, A)
        solvers = (
            () if (name, peer) in TOO_SLOW else CONTENDERS[peer](A, is_definite) for peer in options.peers
        )
        theirs = ([seconds(solve, A) for solve in variants] for variants in solvers)
        ratios.append([min(times, default=np.nan) / later for times in theirs])
        _row(name + " (not tuned on)" * (name in HELD_OUT), f"{first:.2f}", f"{1e3 * later:.3g}", ratios[-1])
    _row("Geometric mean", "", "", np.exp(np.ma.masked_invalid(np.log(ratios)).mean(axis=0).filled(np.nan)))


def _row(name: str, first: str, later: str, ratios: list[float]) -> None:
    cells = ("" if np.isnan(ratio) else "wrong" if np.isinf(ratio) else f"{ratio:.3g}" for ratio in ratios)
    print("|", " | ".join([name, first, later, *cells]), "|", flush=True)


if __name__ == "__main__":
    main()
