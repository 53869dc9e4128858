"""The native direct solver, for the host and for compiled programs. native/inverse.h describes it."""

import ctypes
import dataclasses
import functools
import threading
import weakref
from typing import ClassVar

import jax
import numpy as np
import scipy.sparse as sp

from jaxprec import errors, memory, native
from jaxprec.devices import cores
from jaxprec.linalg import ordering

NO_STARTS = np.zeros(1, np.int32)  # not empty, which in shard_map crashes the compiler of JAX 0.11


@functools.cache
def library() -> ctypes.CDLL:
    """The CPU library, ready to analyse patterns."""
    loaded = native.library("cpu")
    loaded.jaxprec_invert.restype = ctypes.c_char_p
    loaded.jaxprec_solve.restype = ctypes.c_char_p
    loaded.jaxprec_entries.restype = ctypes.c_int64
    loaded.jaxprec_configure(ordering.callback, ctypes.c_double(memory.limit()))
    return loaded


class Multifrontal:
    """The exact factors of a float64 matrix, on the host. Matrices of one pattern share its analysis."""

    def __init__(self, A: sp.csr_array) -> None:
        self._handle = ctypes.c_void_p()
        self._lock = threading.Lock()  # a checked solve may factor again
        arrays = native.compressed(A)
        pointers = map(native.pointer, arrays)
        _raise(library().jaxprec_invert(A.shape[0], *pointers, cores(), ctypes.byref(self._handle)))
        weakref.finalize(self, library().jaxprec_free, self._handle).atexit = False

    @property
    def nnz(self) -> int:
        return library().jaxprec_entries(self._handle)

    @property
    def has_positive_pivots(self) -> bool | None:
        """Whether all the pivots are positive, or None if they are not on the diagonal."""
        return {1: True, 0: False, -1: None}[library().jaxprec_positive(self._handle)]

    def solve(self, b: np.ndarray, transposed: bool = False, *, refine: bool = False) -> np.ndarray:
        """A⁻¹b or A⁻ᵀb, for b of shape (n,) or (n, k), which must fit."""
        b = np.ascontiguousarray(b, np.float64)
        x = np.empty_like(b)
        arguments = native.pointer(b), native.pointer(x), b.size // len(b), int(transposed), int(refine)
        with self._lock:
            _raise(library().jaxprec_solve(self._handle, *arguments, cores()))
        return x


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Exact:
    """The `Plan` of a real matrix's inverse. Each call factors it, unless it has lately been factored."""

    starts: jax.Array  # of the rows, or NO_STARTS if the `indices` name them
    indices: jax.Array
    values: jax.Array
    n: int = dataclasses.field(metadata={"static": True})
    transposed: bool = dataclasses.field(metadata={"static": True})
    throws: bool = dataclasses.field(metadata={"static": True})
    backend: ClassVar[str] = "cpu"

    def apply(self, b: jax.Array) -> jax.Array:
        library()
        operands = self.starts, self.indices, self.values, b
        return native.call(
            "jaxprec_spsolve", "cpu", *operands, transposed=self.transposed, throws=self.throws
        )


def _raise(text: bytes) -> None:
    """Raise the error that a native routine's result describes, if any."""
    error = errors.parse_error(text.decode())
    if error:
        raise error
