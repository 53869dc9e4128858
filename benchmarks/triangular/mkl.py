"""MKL's inspector-executor triangular solves, through ctypes: `pip install -e '.[mkl]'`."""

import ctypes
import functools
import importlib.metadata
import re
import subprocess
import tempfile
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp

PLAIN, TRIANGULAR, LOWER, UPPER, NON_UNIT, UNIT, ROW_MAJOR, COLUMN_MAJOR = 10, 23, 40, 41, 50, 51, 101, 102
AGGRESSIVE, CALLS = 81, 100_000
# MKL keeps its tuned kernels for processors that pass its test of the vendor, fetched by this function.
AS_INTEL = "static int passes(void) { return 1; } void *mkl_serv_get_cpu_true(void) { return passes; }"


class Description(ctypes.Structure):
    _fields_ = (("type", ctypes.c_int), ("mode", ctypes.c_int), ("diag", ctypes.c_int))


@functools.cache
def library(as_intel: bool) -> ctypes.CDLL | None:
    """MKL, or None if it is not installed. With `as_intel` it dispatches on the instruction set alone."""
    try:
        files = importlib.metadata.files("mkl") or []
    except importlib.metadata.PackageNotFoundError:
        return None
    if as_intel:
        with tempfile.TemporaryDirectory() as folder:
            shim = Path(folder) / "vendor.so"
            subprocess.run(
                ["cc", "-shared", "-fPIC", "-xc", "-", "-o", shim], input=AS_INTEL.encode(), check=True
            )
            ctypes.CDLL(str(shim), ctypes.RTLD_GLOBAL)
    return ctypes.CDLL(str(next(file for file in files if file.name.startswith("libmkl_rt.so")).locate()))


def version(mkl: ctypes.CDLL) -> str:
    """The release, and which library of kernels it loads here: "def" is the generic one."""
    Triangle(mkl, sp.eye_array(2, format="csr"), True, 1, "C")
    loaded = re.findall(r"libmkl_(def|mc3|avx\w+)\.so", Path("/proc/self/maps").read_text())
    return f"{importlib.metadata.version('mkl')}, {'+'.join(sorted(set(loaded)))} kernels"


class Triangle:
    """A triangle that MKL has analysed for `k` right-hand sides, stored in `order` "C" or "F"."""

    def __init__(self, mkl: ctypes.CDLL, T: sp.csr_array, lower: bool, k: int, order: str) -> None:
        self.mkl, self.n, self.k = mkl, T.shape[0], k
        self.letter, self.one = (
            ("s", ctypes.c_float(1)) if T.dtype == np.float32 else ("d", ctypes.c_double(1))
        )
        self.layout, self.stride = (ROW_MAJOR, k) if order == "C" else (COLUMN_MAJOR, self.n)
        unit = bool((T.diagonal() == 1).all())
        self.kind = Description(TRIANGULAR, LOWER if lower else UPPER, UNIT if unit else NON_UNIT)
        self.arrays = (T.indptr[:-1], T.indptr[1:], T.indices, T.data)  # MKL borrows them
        self.handle = ctypes.c_void_p()
        self._call("?_create_csr", ctypes.byref(self.handle), 0, self.n, self.n, *map(pointer, self.arrays))
        weakref.finalize(self, mkl.mkl_sparse_destroy, self.handle)
        self._call("set_memory_hint", self.handle, AGGRESSIVE)
        self._call("set_sv_hint", self.handle, PLAIN, self.kind, CALLS)
        if k > 1:
            self._call("set_sm_hint", self.handle, PLAIN, self.kind, self.layout, k, CALLS)
        self._call("optimize", self.handle)

    def solver(self, b: np.ndarray, x: np.ndarray) -> Callable[[], int]:
        """A call that writes T⁻¹b to x and returns MKL's status, with its arguments converted beforehand."""
        head = (PLAIN, self.one, self.handle, self.kind)
        if self.k == 1:
            call = functools.partial(self._function("?_trsv"), *head, pointer(b), pointer(x))
        else:
            tail = (self.layout, pointer(b), self.k, self.stride, pointer(x), self.stride)
            call = functools.partial(self._function("?_trsm"), *head, *tail)
        call.owner = self  # type: ignore[attr-defined]  # the handle lives as long as the call
        return call

    def _function(self, name: str) -> Any:
        return getattr(self.mkl, "mkl_sparse_" + name.replace("?", self.letter))

    def _call(self, name: str, *arguments: object) -> None:
        if status := self._function(name)(*arguments):
            raise RuntimeError(f"MKL's {name} returned status {status}")


def pointer(array: np.ndarray) -> ctypes.c_void_p:
    return array.ctypes.data_as(ctypes.c_void_p)
