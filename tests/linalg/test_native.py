"""The native kernels: every instruction set, threads, damaged arrays, and what happens without them."""

import contextlib
import dataclasses
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import numpy as np
import pytest
import scipy.sparse as sp
from scipy.sparse.linalg import spilu, spsolve_triangular

import jaxprec as jp
from jaxprec import linalg, native
from jaxprec.linalg import backends
from jaxprec.linalg.cpu import Sweeps
from jaxprec.native import build


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("vector_bytes", [16, 32, 64])
def test_every_instruction_set_and_panel_width(vector_bytes, dtype, cpu, x64, random_triangle, assert_close):
    if cpu.jaxprec_vector_bytes(vector_bytes) != vector_bytes:
        pytest.skip(f"this processor has no vectors of {vector_bytes} bytes")
    for seed, k in enumerate([1, 3, 8, 16, 21, 100]):
        L, b = random_triangle(seed, 150), np.random.default_rng(seed).standard_normal((150, k), dtype)
        P = jp.ilu(L.T @ L, 0, backend="cpu", dtype=dtype)
        assert_close(P.solve(b), spsolve_triangular(L, spsolve_triangular(L.T, b, lower=False)), 2000)
        assert_close(linalg.sparse(L, backend="cpu", dtype=dtype) @ b, L @ b)


def large_triangle(seed):
    """A triangle with what small ones lack: a dense top, columns over 16 bits away, and a row that long."""
    rng = np.random.default_rng(seed)
    n, top = [(900, 900), (4000, 600), (90_000, 300), (140_000, 1)][seed % 4]
    rows = rng.integers(1, n, 2 * n)
    reach = np.where(rng.random(2 * n) < rng.choice([1e-3, 0.2]), n, 40)
    columns = (rows - 1 - rng.integers(0, reach)).clip(0)
    i, j = np.nonzero(np.tril(rng.random((top, top)) < rng.uniform(0.3, 1), -1))
    last = np.flatnonzero(rng.random(n - 1) < 0.6)
    where = np.r_[rows, i + n - top, 0 * last + n - 1], np.r_[columns, j + n - top, last]
    L = sp.csr_array((rng.standard_normal(len(where[0])), where), (n, n))
    return L + sp.diags_array((1 + abs(L).sum(axis=1)) * rng.choice([-1, 1], n))


@pytest.mark.parametrize("seed", range(4))
def test_large_random_triangles_match_superlu(seed, cpu, x64, assert_close):
    L, lower = large_triangle(seed), seed % 3 > 0
    T = jp.triangular(L if lower else L.T, lower, backend="cpu")
    for k in (1, (3, 8, 17, 32)[seed]):
        b = np.random.default_rng(k).standard_normal((L.shape[0], k))
        assert_close((T if lower else T.T).solve(b), spsolve_triangular(L, b))
        assert_close((T.T if lower else T).solve(b), spsolve_triangular(L.T, b, lower=False), 2000)


def test_a_library_from_other_sources_is_to_be_rebuilt(cpu, monkeypatch):
    monkeypatch.setattr(native, "FORMAT", native.FORMAT + 1)
    with pytest.raises(jp.BackendError, match=r"other sources.*jaxprec\.native\.build cpu"):
        native.library.__wrapped__("cpu")


def test_threads_give_the_same_bits_every_time(cpu, laplacian, assert_close):
    """The solves are large enough to be shared among threads, and are called from several at once."""
    factors = spilu(laplacian(150), 1e-4, drop_rule="basic", permc_spec="MMD_AT_PLUS_A", relax=1)
    P = jp.ilu(factors, backend="cpu")
    assert len(np.unique(P.forward.tasks[:, 0])) > 8  # phases
    for Q, k, transposed in [(P, 1, "N"), (P.T, 5, "T"), (P, 96, "N")]:
        b = np.random.default_rng(k).standard_normal((22500, k), np.float32)
        first = np.asarray(Q.solve(b))
        assert_close(first, factors.solve(b, transposed), 1000)
        with ThreadPoolExecutor(3) as pool:
            assert all(np.array_equal(x, first) for x in pool.map(Q.solve, [b] * 12))


def test_tasks_of_one_phase_are_independent(cpu, laplacian, x64):
    """Whatever the number of cores: reversing the tasks within each phase must change nothing."""
    P, b = jp.ilu(laplacian(100), 1e-4, backend="cpu"), np.arange(10_000.0)
    for Q in (P, P.T):
        tasks = np.array(Q.forward.tasks)
        used = tasks[tasks[:, 0] > 0]
        order = np.lexsort((-np.arange(len(used)), used[:, 0]))
        assert (order != np.arange(len(used))).sum() > 4
        tasks[: len(used)] = used[order]
        reordered = dataclasses.replace(Q, forward=dataclasses.replace(Q.forward, tasks=tasks))
        np.testing.assert_array_equal(reordered.solve(b), Q.solve(b))


@pytest.mark.parametrize("backend", ["cpu", "cuda"], indirect=True)
def test_damaged_indices_stay_in_bounds(backend, random_matrix, assert_close):
    """A wrong answer or an error is allowed, a crash is not. The sanitisers see the silent accesses."""
    A = random_matrix(0)
    b = np.ones((60, 9), np.float32)
    rng = np.random.default_rng(0)

    def damage(leaf):
        if leaf.dtype != np.uint32 or rng.random() < 0.5:
            return leaf
        noise = rng.integers(0, rng.choice([8, 2000, 2**32]), leaf.shape, np.uint32)
        return np.where(rng.random(leaf.shape) < 0.1, noise, leaf)

    P, S = jp.ilu(A, 0, backend=backend), linalg.sparse(A, backend=backend)
    for _ in range(30 if backend == "cuda" else 100):  # the emulator starts a thread for each lane
        for x in (b, b[:, 0]):
            with contextlib.suppress(jax.errors.JaxRuntimeError, ValueError):
                np.asarray(jax.tree.map(damage, S) @ x)
                np.asarray(jax.tree.map(damage, P).solve(x))
    assert_close(P.solve(S @ b), b)
    name = "orders" if backend == "cpu" else "gather"
    with pytest.raises((jax.errors.JaxRuntimeError, ValueError), match="does not fit"):
        np.asarray(dataclasses.replace(P.forward, **{name: getattr(P.forward, name)[..., :5]}).apply(b))


@pytest.fixture
def first_use():
    backends.automatic.cache_clear()
    yield
    backends.automatic.cache_clear()


def test_auto_takes_the_native_kernel_even_first_used_under_jit(cpu, first_use, recwarn):
    assert jax.jit(lambda b: jp.triangular(np.eye(2) * 4).solve(b))(np.ones(2))[0] == 0.25
    assert jp.ilu(np.eye(2)).backend == "cpu" and not recwarn


@pytest.mark.skipif(jax.default_backend() != "gpu", reason="needs a GPU")
def test_auto_takes_the_cuda_kernel_and_runs_in_a_graph(first_use, laplacian, assert_close):
    factors, b = spilu(laplacian(50), 1e-3), np.ones(2500, np.float32)
    P = jp.ilu(factors)
    options = {"xla_gpu_graph_min_graph_size": 1}
    twice = jax.jit(lambda P, b: P.solve(P.solve(b) + b), compiler_options=options)
    assert P.backend == "cuda"
    for scale in (1, 2, 3):
        assert_close(twice(P, scale * b), scale * factors.solve(factors.solve(b) + b))


def test_auto_rejects_a_kernel_that_is_wrong(cpu, first_use, monkeypatch, recwarn):
    monkeypatch.setattr(Sweeps, "apply", lambda self, b: b)
    assert [jp.ilu(np.eye(2)).backend for _ in range(2)] == ["xla", "xla"]
    (warning,) = recwarn
    assert "wrong answer" in str(warning.message)
    assert jp.ilu(np.eye(2), backend="cpu").backend == "cpu"


@pytest.mark.skipif(jax.default_backend() == "gpu", reason="needs a machine with no GPU")
def test_cuda_by_name_does_not_fall_back():
    with pytest.raises(jp.BackendError, match="NVIDIA GPU"):
        jp.ilu(np.eye(2), backend="cuda")


def test_on_windows_no_compiler_is_asked_for(monkeypatch):
    monkeypatch.setattr("platform.system", lambda: "Windows")
    with pytest.raises(jp.BackendError, match=r"no cpu kernel for Windows.*WSL$"):
        native.library.__wrapped__("cpu")


def test_a_kernel_that_xla_has_outgrown_is_to_be_rebuilt(cpu, monkeypatch):
    def refuse(*_, **__):
        raise jax.errors.JaxRuntimeError("the handler's API version is too old")

    monkeypatch.setattr(jax.ffi, "register_ffi_target", refuse)
    with pytest.raises(jp.BackendError, match=r"too old.*jaxprec\.native\.build cpu"):
        native.library.__wrapped__("cpu")


def test_the_nvcc_that_pip_installs_is_found(tmp_path, monkeypatch):
    nvcc = tmp_path / "nvidia/cu13/bin/nvcc"
    nvcc.parent.mkdir(parents=True)
    nvcc.touch(0o755)
    monkeypatch.setattr(sys, "path", [str(tmp_path), *sys.path])
    monkeypatch.delenv("JAXPREC_CUDA", raising=False)
    monkeypatch.setenv("PATH", "")
    monkeypatch.setenv("CUDA_HOME", str(tmp_path))
    assert build.nvcc() == str(nvcc) and build.wanted() == ["cpu", "cuda"]


def test_without_the_kernels_it_runs_on_xla_and_says_so_once(tmp_path, quick_subprocesses):
    shutil.copytree(
        Path(jp.__file__).parent, tmp_path / "jaxprec", ignore=shutil.ignore_patterns("*.so", "*.npz")
    )
    script = """
import sys, warnings, numpy as np, jaxprec as jp
warnings.simplefilter("always")
for make in (jp.ilu, jp.triangular):
    P = make(np.eye(2) * 4)
    print(P.backend, P.solve(np.ones(2))[0])
try:
    jp.ilu(np.eye(2), backend="cpu")
except jp.BackendError:
    print("refused", "flax" in sys.modules or "meshio" in sys.modules)
"""
    environment = os.environ | {"JAX_PLATFORMS": "cpu"}
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert done.stdout.split() == ["xla", "0.25", "xla", "0.25", "refused", "False"], done.stderr
    assert done.stderr.count("without its cpu kernel") == 1
