"""Loads the compiled kernels, registers them with XLA, and calls them."""

import ctypes
import functools
import platform
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse as sp

from jaxprec.errors import BackendError
from jaxprec.typing import Numbers

FORMAT = 6  # the version of the kernels' interface, as in format.h
HANDLERS = {
    "cpu": ("jaxprec_sweeps", "jaxprec_multiply", "jaxprec_spsolve", "jaxprec_require"),
    "cuda": ("jaxprec_products",),
}
COMPILERS = {"cpu": "a C++17 compiler", "cuda": "nvcc"}
LOWERINGS = {"cpu": "cpu", "gpu": "cuda"}


@functools.cache
def library(backend: str) -> ctypes.CDLL:
    """The shared library of `backend`, "cpu" or "cuda", with its handlers registered.

    The CPU library also has the host's routines, which work where JAX_PLATFORMS leaves out the CPU.
    """
    path = Path(__file__).with_name(f"libjaxprec_{backend}.so")
    remedy = f"run `python -m jaxprec.native.build {backend}`, which needs {COMPILERS[backend]}"
    if platform.system() == "Windows":
        raise BackendError(f"jaxprec has no {backend} kernel for Windows, though it has one under WSL")
    if not path.exists():
        raise BackendError(f"jaxprec was installed without its {backend} kernel; to add it, {remedy}")
    try:
        loaded = ctypes.CDLL(str(path))
        if getattr(loaded, "jaxprec_format", int)() != FORMAT:
            raise OSError("it was built from other sources")
        jax.devices()  # until XLA has started, it would put off the handlers and their errors
        for name in HANDLERS[backend]:
            handler = jax.ffi.pycapsule(getattr(loaded, name))
            jax.ffi.register_ffi_target(name, handler, platform="CUDA" if backend == "cuda" else "cpu")
    except (OSError, AttributeError, RuntimeError) as error:
        raise BackendError(f"jaxprec's {backend} kernel does not load ({error}); {remedy}") from error
    return loaded


def require_cpu_platform(user: str) -> None:
    """Refuse the feature `user` if JAX lacks the CPU platform, which the CPU's kernels and callbacks need."""
    try:
        jax.local_devices(backend="cpu")
    except RuntimeError:
        raise BackendError(
            f"{user} solves on the host, which JAX_PLATFORMS leaves out. Set JAX_PLATFORMS=cuda,cpu."
        ) from None


@functools.cache
def has_routines() -> bool:
    """Whether the CPU library loads. The first triangular solve warns if it does not."""
    try:
        return bool(library("cpu"))
    except BackendError:
        return False


def pointer(array: np.ndarray) -> ctypes.c_void_p:
    return ctypes.c_void_p(array.ctypes.data)


def compressed(A: sp.csr_array | sp.csc_array) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A matrix's starts, indices and values, as the routines take them."""
    return np.ascontiguousarray(A.indptr, np.int32), np.ascontiguousarray(A.indices, np.int32), A.data


def routine(name: str, *arguments: int | Numbers) -> int:
    """Call a host routine of the CPU library on 32-bit integers and contiguous arrays."""
    held = [a if isinstance(a, int) else np.asarray(a) for a in arguments]
    passed = [a if isinstance(a, int) else pointer(a) for a in held]
    result = getattr(library("cpu"), name)(*passed)
    if result < 0:
        raise MemoryError(f"out of memory in {name}")
    return int(result)


def call(
    handler: str,
    home: str,
    *operands: jax.Array,
    rows: int = 0,
    work: tuple[int, ...] = (),
    **attributes: bool | str,
) -> jax.Array:
    """A kernel's result, shaped like its last operand, (n, k), or with `rows` rows.

    `work` is the shape of its scratch array, if it has one. The kernel exists on one platform, its `home`:
    "cpu" or "gpu". A program that is compiled for another sends the operands there through a callback.
    """
    shape = (rows or len(operands[-1]), operands[-1].shape[1])

    def at_home(*operands: jax.Array) -> jax.Array:
        outputs = [jax.typeof(operands[-1]).update(shape=output) for output in (shape, work) if output]
        return jax.ffi.ffi_call(handler, outputs)(*operands, **attributes)[0]

    def sent_home(*operands: jax.Array) -> np.ndarray:
        with jax.enable_x64(True):
            return np.asarray(at_home(*jax.device_put(operands, jax.local_devices(backend=home)[0])))

    def abroad(*operands: jax.Array) -> jax.Array:
        b = operands[-1]
        zeros = jnp.zeros_like(b, shape=shape)  # for b's type, which in shard_map names mesh axes
        return zeros + jax.pure_callback(sent_home, jax.ShapeDtypeStruct(shape, b.dtype), *operands)

    return jax.lax.platform_dependent(*operands, **{LOWERINGS[home]: at_home}, default=abroad)
