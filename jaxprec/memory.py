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

UNITS = 2**30
SMALLER_FACTORS = "Use a coarser mesh, jp.amg, or jp.ilu(A, drop_tol=1e-2), or jp.Direct(drop_tol=1e-2)."


def limit() -> float:
    """The bytes that this process may use: the machine's, or less in a container or a batch job."""
    return min(psutil.virtual_memory().total, cgroup_limit())


@functools.cache
def cgroup_limit(root: Path = Path("/")) -> float:
    """The least limit of this process's control group and its ancestors, in version 1 or 2."""
    limits, membership, mount = [np.inf], root / "proc/self/cgroup", root / "sys/fs/cgroup"
    for line in membership.read_text().splitlines() if membership.exists() else []:
        _, controllers, group = line.split(":", 2)
        if controllers == "" or "memory" in controllers.split(","):
            name, own = "memory.limit_in_bytes" if controllers else "memory.max", Path(group.lstrip("/"))
            for folder in (own, *own.parents):
                with contextlib.suppress(OSError, ValueError):  # not mounted here, or "max"
                    limits.append(int((mount / controllers / folder / name).read_text()))
    return min(limits)


def require(size: float, what: str, remedy: str) -> None:
    """`size` is a low estimate in bytes, so that what is refused would surely have failed."""
    if size > (total := limit()):
        raise TooLargeError(
            f"{what} would need about {size / UNITS:.3g} GiB of memory, and this process may use "
            f"{total / UNITS:.3g} GiB. {remedy}"
        )


def require_on(device: Any, arrays: Iterable[np.ndarray]) -> None:
    """Refuse arrays that are larger than all that JAX may use of an accelerator's memory."""
    total = (device.memory_stats() or {}).get("bytes_limit")
    size = sum(array.nbytes for array in arrays) if total else 0
    if total and size > total:
        raise TooLargeError(
            f"These arrays need {size / UNITS:.3g} GiB on the {device.device_kind}, of which JAX may use "
            f"{total / UNITS:.3g} GiB. {SMALLER_FACTORS}"
        )


def require_factors(A: sp.csr_array) -> None:
    """For a complete or nearly complete LU."""
    if factor_bytes(A, A.shape[0]) > limit():
        size = factor_bytes(A, cut_width(A))
        require(
            size, f"Factoring {A.shape[0]} unknowns, with {size / 12:.0e} entries or more,", SMALLER_FACTORS
        )


def cut_width(A: sp.csr_array) -> float:
    """About the unknowns in a cut through the mesh: the narrowest middle level of a breadth-first search."""
    if not np.diff(A.indptr).max() < 1000 > np.bincount(A.indices).max():
        return 0.0  # one dense line makes every level wide
    graph = sp.csr_array((np.ones(A.nnz), A.indices, A.indptr), A.shape)
    parts = connected_components(graph, directed=False)[1]  # a corner that is held is one of its own
    levels = dijkstra(graph, directed=False, indices=np.argmax(parts == np.bincount(parts).argmax()))
    levels = levels[np.isfinite(levels)].astype(int)
    first, last = np.quantile(levels, [1 / 3, 2 / 3]).astype(int)
    return float(np.bincount(levels)[first : last + 1].min())


def factor_bytes(A: sp.csr_array, width: float) -> float:
    """Factors in a good order have 4 `width`² entries or more, and in two dimensions several times that."""
    return 12 * (A.nnz + 4.0 * width**2)
