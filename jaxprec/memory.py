"""Refusing what cannot fit in memory, before any of it is allocated."""

import contextlib
import functools
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components, dijkstra

from jaxprec.errors import TooLargeError

GIB = 2**30
ENTRY_BYTES = 12  # of a sparse matrix's entry: a float64 and its int32 index
DENSE_LINE = 1000  # the entries from which a row or a column counts as dense
SMALLER_FACTORS = "Use a coarser mesh, jp.amg, or jp.ilu(A, drop_tol=1e-2), or jp.Direct(drop_tol=1e-2)."


def limit() -> float:
    """The bytes that this process may use: the machine's, or less in a container or a batch job."""
    return min(psutil.virtual_memory().total, cgroup_limit())


@functools.cache
def cgroup_limit(root: Path = Path("/")) -> float:
    """The least limit of this process's control group and its ancestors, in version 1 or 2."""
    membership = root / "proc/self/cgroup"
    if not membership.exists():
        return np.inf
    mount = root / "sys/fs/cgroup"
    limits = [np.inf]
    for line in membership.read_text().splitlines():
        _, controllers, group_name = line.split(":", 2)
        is_version_2 = controllers == ""
        if is_version_2 or "memory" in controllers.split(","):
            name = "memory.max" if is_version_2 else "memory.limit_in_bytes"
            group = Path(group_name.lstrip("/"))
            for folder in (group, *group.parents):
                with contextlib.suppress(OSError, ValueError):  # not mounted here, or "max"
                    limits.append(int((mount / controllers / folder / name).read_text()))
    return min(limits)


def require(size: float, what: str, remedy: str) -> None:
    """Raise `TooLargeError` if `size` bytes do not fit. Give a low estimate, so as to refuse no good run."""
    total = limit()
    if size > total:
        raise TooLargeError(
            f"{what} would need about {size / GIB:.3g} GiB of memory, and this process may use "
            f"{total / GIB:.3g} GiB. {remedy}"
        )


def require_on(device: Any, arrays: Iterable[np.ndarray]) -> None:
    """Refuse arrays that are larger than all that JAX may use of an accelerator's memory."""
    total = (device.memory_stats() or {}).get("bytes_limit")
    if not total:
        return
    size = sum(array.nbytes for array in arrays)
    if size > total:
        raise TooLargeError(
            f"These arrays need {size / GIB:.3g} GiB on the {device.device_kind}, of which JAX may use "
            f"{total / GIB:.3g} GiB. {SMALLER_FACTORS}"
        )


def require_factors(A: sp.csr_array) -> None:
    """Refuse a matrix whose complete or nearly complete LU factors cannot fit."""
    if factor_bytes(A, A.shape[0]) > limit():  # otherwise even the widest cut fits, and none need be found
        size = factor_bytes(A, cut_width(A))
        what = f"Factoring {A.shape[0]} unknowns, with {size / ENTRY_BYTES:.0e} entries or more,"
        require(size, what, SMALLER_FACTORS)


def cut_width(A: sp.csr_array) -> float:
    """Roughly the unknowns in a cut across the mesh: the narrowest middle level of a breadth-first search."""
    if np.diff(A.indptr).max() >= DENSE_LINE or np.bincount(A.indices).max() >= DENSE_LINE:
        return 0.0  # one dense line makes every level wide
    graph = sp.csr_array((np.ones(A.nnz), A.indices, A.indptr), A.shape)
    # Start in the largest component, as a corner with a Dirichlet value can be a component by itself.
    _, components = connected_components(graph, directed=False)
    start = np.argmax(components == np.bincount(components).argmax())
    levels = dijkstra(graph, directed=False, indices=start)
    levels = levels[np.isfinite(levels)].astype(int)
    first, last = np.quantile(levels, [1 / 3, 2 / 3]).astype(int)
    return float(np.bincount(levels)[first : last + 1].min())


def factor_bytes(A: sp.csr_array, width: float) -> float:
    """A low estimate of the size of A's LU factors, from the `width` of a cut across the mesh.

    Factors in a good order have 4 `width`² entries or more, and in two dimensions several times that.
    """
    return ENTRY_BYTES * (A.nnz + 4.0 * width**2)
