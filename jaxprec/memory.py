"""Refusing what cannot fit in memory, before any of it is allocated, and bounding caches."""

import contextlib
import functools
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import psutil
import scipy.sparse as sp
from scipy.sparse.csgraph import dijkstra

from jaxprec.errors import TooLargeError

UNITS = 2**30
SMALLER_FACTORS = "Use a coarser mesh, or drop more: jp.ilu(A, drop_tol=1e-2), jp.Direct(drop_tol=1e-2)."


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


def require_factors(A: sp.csr_array) -> None:
    """For a complete or nearly complete LU.

    The widest level of a breadth-first search is about the size w of a cut through the mesh. Factors in a
    good order have 4 w² entries or more, and in two dimensions several times that.
    """
    if 12 * 4 * A.shape[0] ** 2 <= limit():
        return
    levels = dijkstra(abs(A), directed=False, indices=0, unweighted=True)
    if (
        np.diff(A.indptr).max() < 1000 > A.count_nonzero(axis=0).max()
    ):  # one dense line makes every level wide
        entries = A.nnz + 4 * float(np.bincount(levels[np.isfinite(levels)].astype(int)).max()) ** 2
        what = f"Factoring {A.shape[0]} unknowns, with {entries:.0e} entries or more,"
        require(12 * entries, what, SMALLER_FACTORS)


@dataclass
class Budget:
    """How many more numbers a cache may keep. What it may not is computed again at each use."""

    left: int = 2**26

    def grants(self, count: int) -> bool:
        is_granted = count <= self.left
        self.left -= count * is_granted
        return is_granted
