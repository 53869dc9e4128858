"""cuSPARSE's SpSV and SpSM through ctypes, on JAX's arrays. The library comes with JAX's CUDA build."""

import ctypes
import functools
import importlib.metadata
import weakref
from ctypes import byref, c_int64, c_void_p

import jax
import numpy as np
import scipy.sparse as sp

PLAIN, DEFAULT_ALGORITHM, INDEX_32, BASE_ZERO, FILL_MODE, DIAGONAL_TYPE = 0, 0, 2, 0, 0, 1
ORDERS = {"F": 1, "C": 2}


@functools.cache
def library() -> ctypes.CDLL:
    try:
        files = importlib.metadata.files("nvidia-cusparse") or []
        return ctypes.CDLL(str(next(file for file in files if file.name == "libcusparse.so.12").locate()))
    except importlib.metadata.PackageNotFoundError:
        return ctypes.CDLL("libcusparse.so.12")


@functools.cache
def driver() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def wait() -> None:
    if status := driver().cuCtxSynchronize():
        raise RuntimeError(f"cuCtxSynchronize returned status {status}")


def call(name: str, *arguments: object) -> None:
    if status := getattr(library(), "cusparse" + name)(*arguments):
        raise RuntimeError(f"cusparse{name} returned status {status}")


def create(name: str, *arguments: object) -> c_void_p:
    call(name, byref(made := c_void_p()), *arguments)
    return made


@functools.cache
def handle() -> c_void_p:
    return create("Create")


def pointer(array: jax.Array) -> c_void_p:
    return c_void_p(array.block_until_ready().unsafe_buffer_pointer())


class Solve:
    """Analyses T once; each call then queues x = T⁻¹b. In `order` "F", b and x have the shape (k, n)."""

    def __init__(self, T: sp.csr_array, lower: bool, b: jax.Array, x: jax.Array, order: str) -> None:
        n, k, kind = c_int64(T.shape[0]), c_int64(b.size // T.shape[0]), int(T.dtype == np.float64)
        self.one = ctypes.c_double(1) if kind else ctypes.c_float(1)
        self.arrays = [b, x, *jax.device_put([T.indptr.astype(np.int32), T.indices.astype(np.int32), T.data])]
        arrays = map(pointer, self.arrays[2:])
        matrix = create("CreateCsr", n, n, c_int64(T.nnz), *arrays, INDEX_32, INDEX_32, BASE_ZERO, kind)
        for attribute, value in ((FILL_MODE, not lower), (DIAGONAL_TYPE, (T.diagonal() == 1).all())):
            call("SpMatSetAttribute", matrix, attribute, byref(ctypes.c_int(int(value))), ctypes.c_size_t(4))
        if k.value == 1:
            self.routine, operations = "SpSV", [PLAIN]
            dense = [create("CreateDnVec", n, pointer(a), kind) for a in (b, x)]
        else:
            self.routine, operations, stride = "SpSM", [PLAIN, PLAIN], k if order == "C" else n
            dense = [create("CreateDnMat", n, k, stride, pointer(a), kind, ORDERS[order]) for a in (b, x)]
        state = create(f"{self.routine}_createDescr")
        weakref.finalize(self, call, f"{self.routine}_destroyDescr", state)
        self.arguments = (
            handle(),
            *operations,
            byref(self.one),
            matrix,
            *dense,
            kind,
            DEFAULT_ALGORITHM,
            state,
        )
        call(f"{self.routine}_bufferSize", *self.arguments, byref(size := ctypes.c_size_t()))
        self.arrays.append(jax.numpy.zeros(size.value + 1, np.uint8))
        call(f"{self.routine}_analysis", *self.arguments, pointer(self.arrays[-1]))

    def __call__(self) -> None:
        call(f"{self.routine}_solve", *self.arguments)
