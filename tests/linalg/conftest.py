import ctypes
import os
import shutil
import subprocess
from pathlib import Path

import jax
import numpy as np
import pytest
import scipy.sparse as sp

from jaxprec import native
from jaxprec.linalg import backends, cuda

COMPILER = os.environ.get("CXX", "c++").split()


@pytest.fixture(scope="session")
def compile_cuda(tmp_path_factory):
    """Compiles a source of cuda_on_cpu/, which includes cuda.cu, for the CPU."""
    if not shutil.which(COMPILER[0]):
        pytest.skip("no C++ compiler")

    def compiled(name, *flags):
        folder = Path(__file__).with_name("cuda_on_cpu")
        path = tmp_path_factory.mktemp("emulator") / "compiled"
        headers = ["-I", folder, "-I", Path(native.__file__).parent, "-isystem", jax.ffi.include_dir()]
        command = [*COMPILER, "-std=c++17", "-pthread", "-Wno-unknown-pragmas", *flags, *headers]
        subprocess.run([*command, folder / name, "-o", path], check=True)
        return path

    return compiled


@pytest.fixture(scope="session")
def emulator_library(compile_cuda):
    """The CUDA kernel with blocks of one warp, registered for the CPU under the kernel's name."""
    library = ctypes.CDLL(str(compile_cuda("handler.cc", "-shared", "-fPIC", "-DJAXPREC_BLOCK=32")))
    jax.ffi.register_ffi_target(
        "jaxprec_products", jax.ffi.pycapsule(library.emulated_products), platform="cpu"
    )
    return library


@pytest.fixture
def emulator(emulator_library, monkeypatch):
    """Makes backend="cuda" run on the CPU."""
    monkeypatch.setattr(backends, "require", lambda name: None)
    monkeypatch.setattr(cuda, "PLATFORM", "cpu")
    with jax.default_device("cpu"):
        yield emulator_library
    emulator_library.set_processors(1)


@pytest.fixture
def cpu():
    """The native CPU library. Only a machine with no compiler is excused from having it."""
    if not shutil.which(COMPILER[0]) and not list(Path(native.__file__).parent.glob("*cpu.so")):
        pytest.skip("no C++ compiler")
    with jax.default_device("cpu"):
        yield native.library("cpu")
    native.library("cpu").jaxprec_vector_bytes(64)


@pytest.fixture(params=["cpu", "cuda", "xla", "dense"])
def backend(request):
    """Each backend's name. Without a GPU, "cuda" is its emulation."""
    if request.param == "cpu":
        request.getfixturevalue("cpu")
    if request.param == "cuda" and jax.default_backend() != "gpu":
        request.getfixturevalue("emulator")
    return request.param


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


@pytest.fixture
def random_matrix():
    """Makes a nonsymmetric, well-conditioned matrix that needs pivots: its large entries are shuffled."""

    def make(seed, n=60):
        rng = np.random.default_rng(seed)
        A = sp.random_array(
            (n, n), density=min(1, rng.uniform(1, 10) / n), rng=rng, data_sampler=rng.standard_normal
        )
        A = A + sp.diags_array((1 + abs(A).sum(axis=1)) * rng.choice([-1, 1], n))
        return sp.csc_array(A.tocsr()[rng.permutation(n)])

    return make


@pytest.fixture
def random_triangle():
    """Makes a well-conditioned lower triangle, with empty, sparse and full stretches."""

    def make(seed, n=60):
        rng = np.random.default_rng(seed)
        density = rng.choice([0, 0.03, 0.3, 1], n // 6 + 1).repeat(6)[:n, None]
        L = np.tril(rng.standard_normal((n, n)) * (rng.random((n, n)) < density), -1)
        return sp.csr_array(L + np.diag((1 + np.linalg.norm(L, axis=1)) * rng.choice([-2, 2], n)))

    return make


@pytest.fixture
def laplacian():
    def make(m, dim=2):
        A = second = sp.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(m, m))
        for _ in range(dim - 1):
            A = sp.kronsum(A, second)
        return sp.csc_array(A)

    return make


@pytest.fixture
def assert_close():
    """Asserts that columns agree to `units` roundings in their precision, relative to their largest entry."""

    def check(actual, expected, units=200):
        actual, expected = np.asarray(actual), np.asarray(expected)
        assert actual.shape == expected.shape
        allowed = units * np.finfo(actual.dtype).eps * np.abs(expected).max(axis=0)
        assert np.all(np.abs(actual - expected) <= allowed)

    return check
