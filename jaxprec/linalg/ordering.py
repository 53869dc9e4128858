"""The fill-reducing orders that the native direct solver takes from libraries, once for each pattern."""

import atexit
import ctypes
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import jax
import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import spilu

from jaxprec.linalg.factors import inverse_order

Integers = ctypes.POINTER(ctypes.c_int32)

MINIMUM_DEGREE = 0  # as in the `Ordering` of native/analysis.h


def minimum_degree(graph: sp.sparray) -> np.ndarray:
    """SuperLU's order. SciPy gives it only with factors, so these drop all but the diagonal."""
    dominant = sp.csc_array(1e-9 * (graph != 0) + sp.eye_array(graph.shape[0]))
    factors = spilu(dominant, drop_tol=1.0, permc_spec="MMD_AT_PLUS_A", relax=1, panel_size=1)
    return inverse_order(factors.perm_c)


def nested_dissection(graph: sp.csr_array, weights: np.ndarray) -> np.ndarray:
    """METIS's order, for a symmetric graph with no loops."""
    import pymetis

    starts, neighbours, sizes = (
        array.astype(pymetis.zero_copy_dtype()) for array in (graph.indptr, graph.indices, weights)
    )
    if not len(neighbours):
        return np.arange(len(weights))
    options = pymetis.Options(ufactor=400, nseps=2)  # a small separator matters more than equal halves
    adjacency = pymetis.CSRAdjacency(starts, neighbours)
    return np.asarray(pymetis.nested_dissection(adjacency, vweights=sizes, options=options)[0])


class _ExitGuard:
    """Keeps Python from shutting down while a program that nobody awaits is inside an ordering routine.

    Python would clear that thread's state from the main thread. SciPy then fails to free SuperLU's memory,
    and leaves an exception behind, with which the process ends in status 120.
    """

    def __init__(self) -> None:
        self.is_exiting = False
        self._running = 0
        self._condition = threading.Condition()

    @contextmanager
    def delaying_exit(self) -> Iterator[None]:
        with self._condition:
            self._running += 1
        try:
            yield
        finally:
            with self._condition:
                self._running -= 1
                self._condition.notify_all()

    def wait_at_exit(self) -> None:
        # JAX's own exit handler awaits programs with callbacks, and reports their errors. They need orders.
        with suppress(Exception):
            jax.effects_barrier()
        with self._condition:
            self.is_exiting = True
            self._condition.wait_for(lambda: self._running == 0)


_guard = _ExitGuard()
atexit.register(_guard.wait_at_exit)


@ctypes.CFUNCTYPE(None, ctypes.c_int32, ctypes.c_int32, Integers, Integers, Integers, Integers)
def callback(method: int, n: int, starts: Any, columns: Any, weights: Any, order: Any) -> None:
    """The `Orderer` of native/analysis.h. A compiled program may be waiting, so it must not call JAX.

    Once Python is exiting it writes no `order`, which makes the native analysis give up.
    """
    with _guard.delaying_exit():
        if _guard.is_exiting:
            return
        indptr = _viewed(starts, n + 1)
        indices = _viewed(columns, indptr[-1])
        graph = sp.csr_array((np.ones(len(indices), np.int8), indices, indptr), (n, n))
        if method == MINIMUM_DEGREE:
            _viewed(order, n)[:] = minimum_degree(graph)
        else:
            _viewed(order, n)[:] = nested_dissection(graph, _viewed(weights, n))


# The native library may still call it after Python has cleared this module, so it must never be freed.
ctypes.pythonapi.Py_IncRef(ctypes.py_object(callback))


def _viewed(pointer: Any, size: int) -> np.ndarray:
    return np.ctypeslib.as_array(pointer, (size,)) if size else np.zeros(0, np.int32)
