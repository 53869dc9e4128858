"""Loads the compiled kernels and registers them with XLA."""

import ctypes
import functools
from pathlib import Path

import jax

from jaxprec.errors import BackendError


@functools.cache
def library(backend: str) -> ctypes.CDLL:
    """The shared library of `backend`, with its handlers registered."""
    try:
        loaded = ctypes.CDLL(str(Path(__file__).with_name(f"libjaxprec_{backend}.so")))
    except OSError as error:
        raise BackendError(f"jaxprec's {backend} kernel is not built ({error})") from error
    jax.ffi.register_ffi_target("jaxprec_rows", jax.ffi.pycapsule(loaded.jaxprec_rows), platform="cpu")
    return loaded
