"""Takes the measurements: the machine, each case's set-up, and every contender's checked solve."""

import contextlib
import ctypes
import functools
import itertools
import platform
import re
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jax
import numpy as np
import scipy
import scipy.sparse as sp

import jaxprec as jp
from benchmarks.triangular import contenders, mkl
from benchmarks.triangular.contenders import Contender, Problem
from benchmarks.triangular.factors import Case
from jaxprec import native
from jaxprec.devices import cores
from jaxprec.linalg.cpu import Sweeps

CORES = cores()
TOLERANCE = {"float32": 3e-3, "float64": 1e-10}  # of the difference from SuperLU; the flow is ill-conditioned


def machine(as_intel: bool) -> dict[str, Any]:
    info = Path("/proc/cpuinfo").read_text() if Path("/proc/cpuinfo").exists() else ""
    fields = [re.search(rf"^{key}\s*: (.*)", info, re.M) for key in ("model name", "cpu family", "model")]
    processor = (
        "{} (family {}, model {})".format(*(f[1] for f in fields)) if all(fields) else platform.machine()
    )
    result = {"processor": processor, "cores": CORES, "jax": jax.__version__, "scipy": scipy.__version__}
    if jax.default_backend() == "gpu":
        source, copy = jax.numpy.ones(2**27), jax.jit(lambda x: x + 1)
        seconds = fastest({"copy": Contender(lambda: copy(source).block_until_ready())})["copy"]
        return result | {"gpu": jax.devices()[0].device_kind, "bytes_per_second": 2 * source.nbytes / seconds}
    sources, targets = np.ones((2, CORES, 2**26 // CORES))
    with ThreadPoolExecutor(CORES) as pool:
        seconds = fastest({"copy": Contender(lambda: list(pool.map(np.copyto, targets, sources)))})["copy"]
    return result | {
        "instructions": {16: "portable", 32: "AVX2", 64: "AVX-512"}[
            native.library("cpu").jaxprec_vector_bytes(0)
        ],
        "mkl": mkl.version(library) if (library := mkl.library(as_intel)) else None,
        "bytes_per_second": 2 * sources.nbytes / seconds,
    }


def case(case: Case, columns: list[int], as_intel: bool, huge: bool) -> dict[str, Any]:
    A, result = sp.csc_array(case.matrix()), {}
    columns = [k for k in columns if huge or k * A.shape[0] < 1e8]
    for dtype in (np.float32, np.float64):
        superlu, set_up = timed(functools.partial(case.factor, A.astype(dtype)))
        record = {"unknowns": A.shape[0], "drop_tol": case.drop_tol, "held_out": case.held_out}
        record, built = record | {"set_up": {"spilu": set_up}, "rows": []}, {}
        for backend in ("cuda" if jax.default_backend() == "gpu" else "cpu", "xla"):
            make = functools.partial(jp.ilu, superlu, backend=backend, dtype=dtype)
            built[backend], record["set_up"][backend] = timed(make)
        record["entries"] = built["xla"].nnz
        record["bytes"] = streamed(next(iter(built.values())).forward)
        for transposed in (False, True):
            problem = Problem(superlu, transposed)
            record["rows"] += rows(
                problem, {k: P.T if transposed else P for k, P in built.items()}, columns, as_intel
            )
        result[np.dtype(dtype).name] = record
    return result


def streamed(plan: Any) -> int:
    """The bytes of indices and values that a native solve reads."""
    if isinstance(plan, Sweeps):
        _, _, words, values, *_ = np.asarray(plan.tasks).max(axis=0).tolist()
        return 4 * (words + 2 * plan.n) + values * plan.value.itemsize
    return 8 * (int(plan.bundle.max()) + plan.n) + int(plan.start.max()) * (4 + plan.value.itemsize)


def rows(problem: Problem, built: dict[str, Any], columns: list[int], as_intel: bool) -> list[dict[str, Any]]:
    """One row for each number of columns."""
    result: list[dict[str, Any]] = []
    for k in columns:
        b = np.random.default_rng(k).random((problem.superlu.shape[0], k), problem.triangles[0].dtype)
        field, check = entrants(problem, built, b, as_intel), Checker(problem, b)
        if result and result[-1]["columns"] == 16:
            field = {
                name: make for name, make in field.items() if not outclassed(name, result[-1]["seconds"])
            }
        seconds, analysis = {}, {}
        for names in [list(field)] if b.nbytes < 2**27 else [[name] for name in field]:  # to bound the memory
            ready = {name: field[name]() for name in names}
            seconds |= fastest(ready, check)
            analysis |= {name: c.analysis for name, c in ready.items() if c.analysis is not None}
            del ready
        record = {"seconds": seconds, "error": check.worst, "analysis": analysis}
        result.append({"transposed": problem.transposed, "columns": k} | record)
    return result


def outclassed(name: str, seconds: dict[str, float]) -> bool:
    """Whether, going by its time at 16 columns, a peer is not worth the wait at 256.

    MKL's best variant stays, and so does its best loop of trsv, which slows down least as b leaves the cache.
    """
    if name == "superlu":
        rivals = [time for other, time in seconds.items() if other.startswith("mkl")]
        return seconds[name] > max(0.1, 2 * min(rivals, default=np.inf))
    pattern = "mkl/.*V" if name.endswith("V") else "mkl/.*"
    rivals = [time for other, time in seconds.items() if re.fullmatch(pattern, other)]
    return name.startswith("mkl") and seconds[name] > min(rivals)


def entrants(
    problem: Problem, built: dict[str, Any], b: np.ndarray, as_intel: bool
) -> dict[str, Callable[[], Contender]]:
    """Names are "contender" or "contender/variant"."""
    (n, k), on_device = b.shape, jax.device_put(b)
    field = {}
    if "cuda" in built:
        field["cuda"] = (contenders.ours, built["cuda"], on_device)
        field["cuda_loop"] = (contenders.ours_in_a_loop, built["cuda"], on_device)
        for order in "CF"[:k]:
            field[f"cusparse/{order}"] = (contenders.with_cusparse, problem, b, order)
            field[f"cusparse_loop/{order}"] = (contenders.with_cusparse, problem, b, order, contenders.QUEUED)
        if n <= 20_000:
            field["dense"] = (contenders.dense_product, built["cuda"], on_device)
    else:
        field["cpu"] = (contenders.ours, built["cpu"], on_device)
        field["cpu1"] = (contenders.ours, built["cpu"], on_device, 1)
        field["superlu"] = (contenders.superlu, problem, b)
        if library := mkl.library(as_intel):
            for threads, order in itertools.product(sorted({1, CORES}), "V" if k == 1 else "CFV"):
                field[f"mkl/{threads}{order}"] = (contenders.with_mkl, problem, b, library, threads, order)
        if k < 256:  # these would double the length of the run
            field["scipy"] = (contenders.scipy_at_its_best, problem, b)
        if k == 1:
            field["scipy_as_is"] = (contenders.scipy_as_is, problem, b)
    if k < 256:
        field["xla"] = (contenders.ours, built["xla"], on_device)
    return {name: functools.partial(*call) for name, call in field.items()}


class Checker:
    """Compares a random combination of an answer's columns with SuperLU's solution for that combination."""

    def __init__(self, problem: Problem, b: np.ndarray) -> None:
        self.weights = np.random.default_rng(0).choice([-1, 1], b.shape[1]).astype(b.dtype)
        self.weights[0] = 3  # so that what the columns have in common does not cancel
        self.expected = problem.solve(np.einsum("ij,j->i", b, self.weights))
        self.order, self.worst = problem.orders[1], 0.0

    def __call__(self, name: str, x: np.ndarray, permuted: bool) -> None:
        expected = self.expected[self.order] if permuted else self.expected
        error = np.abs(np.einsum("ij,j->i", x, self.weights) - expected).max() / np.abs(expected).max()
        if not error <= TOLERANCE[expected.dtype.name]:
            raise ArithmeticError(f"{name} differs from SuperLU by {error:.1e}")
        self.worst = max(self.worst, float(error))


def fastest(field: dict[str, Contender], check: Checker | None = None) -> dict[str, float]:
    """Each one's shortest time. They take turns, for 8 rounds or 0.2 s each, so that noise hits all alike."""
    times: dict[str, list[float]] = {name: [] for name in field}
    for turn in range(8):
        for name, contender in field.items():
            spent = sum(times[name])
            while sum(times[name]) < min(spent + 0.003, 0.2):
                start = time.perf_counter()
                answer = contender.run()
                times[name].append(time.perf_counter() - start)
            if check and turn == 0:
                check(name, contender.as_array(answer), contender.permuted)
    return {name: min(seconds) / field[name].solves for name, seconds in times.items()}


def timed(make: Callable[[], Any]) -> tuple[Any, dict[str, float | None]]:
    """The result, the best time of three tries or of one slow one, and the first try's peak memory."""
    with contextlib.suppress(OSError, AttributeError):
        ctypes.CDLL(None).malloc_trim(0)  # or freed memory would be reused unseen
        Path("/proc/self/clear_refs").write_text("5")  # resets this process's peak resident size
    before, times, peak = resident("VmRSS"), [], None
    while len(times) < 3 and sum(times) < 0.3:
        start = time.perf_counter()
        result = jax.block_until_ready(make())
        times.append(time.perf_counter() - start)
        peak = peak or resident("VmHWM")
    return result, {"seconds": min(times), "peak_bytes": before and peak and peak - before}


def resident(field: str) -> int | None:
    status = Path("/proc/self/status")
    found = re.search(rf"{field}:\s*(\d+) kB", status.read_text()) if status.exists() else None
    return 1024 * int(found[1]) if found else None
