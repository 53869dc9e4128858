"""Builds the kernels, then runs their tests and benchmarks on the GPU: `python -m benchmarks.triangular.gpu`.

It needs nvcc, JAX's CUDA build, pytest and jaxprec's requirements but for meshio; no network, and jaxprec
need not be installed. Its arguments go to `python -m benchmarks.triangular`.
"""

import os
import subprocess
import sys
from pathlib import Path

HAS_GPU = "import jax, sys; sys.exit(0 if jax.default_backend() == 'gpu' else 'JAX sees no GPU')"


def run(*arguments: str) -> int:
    environment = os.environ | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    return subprocess.run(
        [sys.executable, *arguments], cwd=Path(__file__).parents[2], env=environment
    ).returncode


if __name__ == "__main__":
    if run("-c", HAS_GPU) or run("-m", "jaxprec.native.build", "cpu", "cuda"):
        sys.exit(1)
    failed = run("-m", "pytest", "-q", "-o", "addopts=", "--confcutdir=tests/linalg", "tests/linalg")
    sys.exit(run("-m", "benchmarks.triangular", *sys.argv[1:]) or failed)
