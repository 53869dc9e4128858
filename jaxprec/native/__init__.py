"""Loads the compiled kernels and registers them with XLA."""

import ctypes
import functools
from pathlib import Path

import jax

from jaxprec.errors import BackendError

HANDLERS = {"cpu": ("jaxprec_sweeps", "jaxprec_multiply"), "cuda": ("jaxprec_products",)}
COMPILERS = {"cpu": "a C++17 compiler", "cuda": "nvcc"}


@functools.cache
def library(backend: str) -> ctypes.CDLL:
    """The shared library of `backend`, "cpu" or "cuda", with its handlers registered."""
    path = Path(__file__).with_name(f"libjaxprec_{backend}.so")
    remedy = f"install {COMPILERS[backend]} and run `python -m jaxprec.native.build {backend}`"
    if not path.exists():
        raise BackendError(f"jaxprec was installed without its {backend} kernel; to add it, {remedy}")
    try:
        loaded = ctypes.CDLL(str(path))
        handlers = {name: jax.ffi.pycapsule(getattr(loaded, name)) for name in HANDLERS[backend]}
    except (OSError, AttributeError) as error:
        raise BackendError(f"jaxprec's {backend} kernel does not load ({error}); {remedy}") from error
    for name, handler in handlers.items():
        jax.ffi.register_ffi_target(name, handler, platform="CUDA" if backend == "cuda" else "cpu")
    return loaded
