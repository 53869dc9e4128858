"""Chooses a backend: a module whose `solves`, `symbolic` and `products` make a plan and its transpose."""

import functools
import warnings
from concurrent.futures import ThreadPoolExecutor
from types import ModuleType
from typing import Any

import jax
import numpy as np
import scipy.sparse as sp

from jaxprec import native
from jaxprec.devices import default_platform
from jaxprec.errors import BackendError, InputError
from jaxprec.linalg import cpu, cuda, dense, xla
from jaxprec.linalg.factors import Factors, Plan

BACKENDS = {"cpu": cpu, "cuda": cuda, "xla": xla, "dense": dense}


def choose(name: str) -> ModuleType:
    """The backend of that name, or for "auto" the fastest that works on JAX's default device."""
    return BACKENDS[name_of(name)]


def name_of(name: str) -> str:
    """The backend's name, with "auto" resolved. Raises unless that backend can run here."""
    if name == "auto":
        return automatic(default_platform())
    if not isinstance(name, str) or name not in BACKENDS:
        raise InputError(f"backend must be one of auto, {', '.join(BACKENDS)}, not {name!r}")
    require(name)
    return name


def refilled(plans: tuple[Any, ...], factors: Factors, dtype: np.dtype) -> tuple[Plan, ...]:
    """The `solves` of factors on the pattern that `plans` have. The native backends reuse their layout."""
    module = choose(plans[0].backend)
    return module.refilled(plans, factors, dtype) if module in (cpu, cuda) else module.solves(factors, dtype)


def require(name: str) -> None:
    """Raise `BackendError` unless the backend's device and library are here."""
    if name == "cuda" and not _has_cuda():
        raise BackendError(
            "backend='cuda' needs an NVIDIA GPU and jaxprec's `cuda` extra; JAX sees no such GPU"
        )
    if name == "cpu":
        native.require_cpu_platform("backend='cpu'")
    if name in native.HANDLERS:
        native.library(name)


@functools.cache
def automatic(platform: str) -> str:
    """The native backend for this platform if it passes a check, or else "xla"."""
    if platform != "cpu" and not _has_cuda():
        return "xla"
    name = "cpu" if platform == "cpu" else "cuda"
    try:
        require(name)
        with ThreadPoolExecutor(1) as pool:  # outside whatever JAX is tracing in this thread
            pool.submit(_check, name, platform).result()
    except (BackendError, jax.errors.JaxRuntimeError) as error:
        warnings.warn(f"{error}. Using the slower XLA backend.", RuntimeWarning, stacklevel=4)
        return "xla"
    return name


def _has_cuda() -> bool:
    try:
        return bool(jax.devices("cuda"))
    except RuntimeError:
        return False


def _check(name: str, platform: str) -> None:
    """Raise `BackendError` unless the native kernel agrees with NumPy on a small triangle."""
    n = 96
    dtype = np.dtype(np.float32)
    rng = np.random.default_rng(0)
    sparse_then_full = rng.random((n, n)) < np.linspace(0, 1, n)[:, None] ** 4
    below = np.tril(sparse_then_full * rng.uniform(-1, 1, (n, n)), -1) / 4
    L = sp.csr_array(below + np.diag(rng.uniform(1, 2, n)))
    factors = Factors.of_triangle(L, lower=True)
    b = rng.standard_normal((n, 17), dtype)
    x = np.linalg.solve(L.toarray(), b).astype(dtype)

    @jax.jit
    def run(b: jax.Array, x: jax.Array, solve: Plan, product: Plan) -> tuple[jax.Array, ...]:
        return solve.apply(b), solve.apply(b[:, :1]), product.apply(x)

    with jax.default_device(platform):
        module = BACKENDS[name]
        results = run(b, x, module.solves(factors, dtype)[0], module.products(L, dtype)[0])
    expected = x, x[:, :1], b
    if not all(np.allclose(*pair, atol=1e-4) for pair in zip(results, expected, strict=True)):
        raise BackendError(f"jaxprec's {name} kernel gave a wrong answer in its first-use check")
