"""The orders that the direct solver takes from libraries, once for each pattern."""

import ctypes
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import spilu

from jaxprec.linalg.factors import inverse_order

Integers = ctypes.POINTER(ctypes.c_int32)


def minimum_degree(graph: sp.sparray, weights: np.ndarray | None = None) -> np.ndarray:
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


@ctypes.CFUNCTYPE(None, ctypes.c_int32, ctypes.c_int32, Integers, Integers, Integers, Integers)
def oracle(question: int, n: int, *arrays: Any) -> None:
    """The `Oracle` of native/analysis.h. A compiled program may be waiting, so it must not call JAX."""
    starts, columns, weights, answer = arrays
    indptr = _viewed(starts, n + 1)
    pattern = sp.csr_array((np.ones(indptr[-1], np.int8), _viewed(columns, indptr[-1]), indptr), (n, n))
    routine = (minimum_degree, nested_dissection)[question]
    _viewed(answer, n)[:] = routine(pattern, _viewed(weights, n))


def _viewed(pointer: Any, size: int) -> np.ndarray:
    return np.ctypeslib.as_array(pointer, (size,)) if size else np.zeros(0, np.int32)
