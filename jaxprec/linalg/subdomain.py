"""One device's part of a Schwarz method: its unknowns with their overlap, and the inverse on those."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple, cast

import numpy as np
import scipy.sparse as sp

from jaxprec.linalg import aggregation
from jaxprec.linalg.aggregation import Level, Unknowns
from jaxprec.linalg.coarse import Hats
from jaxprec.linalg.incomplete import ILU, ilu
from jaxprec.linalg.multigrid import Builder, Reduced
from jaxprec.linalg.operators import OnDevice, Operator
from jaxprec.linalg.partition import OVERLAP
from jaxprec.processes import Processes, roomy


@dataclasses.dataclass(frozen=True)
class Subdomain:
    """Beyond it, the unknowns are held at zero.

    Attributes:
        unknowns: (m,) sorted, with the overlap.
        is_own: (m,) which are not in the overlap.
        reduced: the matrix (m, m), with its Dirichlet and periodic rows eliminated.
    """

    unknowns: np.ndarray
    is_own: np.ndarray
    reduced: Reduced

    @classmethod
    def of(cls, A: sp.csr_array, is_own: np.ndarray) -> Subdomain:
        """The last layer has no row with a zero diagonal, since a constraint needs all its unknowns."""
        is_inside, is_latest = is_own.copy(), is_own
        for layer in range(OVERLAP):
            is_reached = np.zeros_like(is_own)
            is_reached[A.indices[is_latest.repeat(np.diff(A.indptr))]] = True
            is_latest = is_reached & ~is_inside & ((A.diagonal() != 0) if layer == OVERLAP - 1 else True)
            is_inside |= is_latest
        unknowns = np.flatnonzero(is_inside)
        block = A[unknowns][:, unknowns]
        block.eliminate_zeros()
        return cls(unknowns, is_own[unknowns], Reduced.of(block))

    def galerkin(self, hats: Hats) -> Galerkin:
        """The coarse functions obey the Dirichlet and periodic rows, where their tests vanish."""
        reduced = self.reduced
        values = hats.at(self.unknowns[reduced.free])
        own = np.flatnonzero(self.is_own[reduced.free])
        tests = values[own].T.tocsr()
        places = np.cumsum(self.is_own, dtype=np.int32) - 1
        return Galerkin(
            reduced.prolongation[self.is_own] @ values,
            with_columns(tests, places[reduced.free[own]], int(self.is_own.sum())),
            with_columns(tests, own.astype(np.int32), len(reduced.free)) @ (reduced.matrix @ values),
        )


class Galerkin(NamedTuple):
    """At a device's own unknowns, the coarse functions Z and their tests Yᵀ. Then its share of YᵀAZ."""

    basis: sp.csr_array
    tests: sp.csr_array
    share: sp.csr_array


def hierarchies(
    subdomains: Sequence[Subdomain], hats: Hats, is_multigrid: bool, processes: Processes
) -> list[list[Level]]:
    """Each one's multigrid levels, or else its one. All devices get as many, and of the same sizes."""

    def levels(own: Subdomain) -> list[Level]:
        A, free = own.reduced.matrix, own.unknowns[own.reduced.free]
        if not (is_multigrid and len(free)):
            return [Level(A, None)]
        return list(aggregation.levels(A, Unknowns.of(A, hats.points[free], hats.components[free])))

    found = list(map(levels, subdomains))
    depth = -processes.largest([-len(own) for own in found])
    largest = processes.largest([[level.matrix.shape[0] for level in own[:depth]] for own in found])
    sizes = list(map(roomy, largest.tolist()))

    def padded(level: Level, size: int, below: int) -> Level:
        prolongation = resized(level.prolongation, size, below) if below else None
        return Level(_with_identity(level.matrix, size), prolongation)

    return [list(map(padded, own, sizes, [*sizes[1:], 0])) for own in found]


def inverse_of(levels: Sequence[Level], planner: OnDevice, drop_tol: float | None) -> Operator:
    """A V-cycle that ends in factors. With one level, it is those alone."""
    return Builder(planner, coarsest=partial(factored, planner=planner, drop_tol=drop_tol)).cycle(
        iter(levels)
    )


def factored(A: sp.csr_array, planner: OnDevice, drop_tol: float | None) -> Operator:
    P = cast(ILU, ilu(A, drop_tol, backend=planner.backend, dtype=planner.dtype))
    return Operator(P.forward, P.backward)


def resized(A: sp.csr_array, rows: int, columns: int) -> sp.csr_array:
    """With further rows and columns, which are empty."""
    starts = np.pad(A.indptr, (0, rows - A.shape[0]), mode="edge")
    return sp.csr_array((A.data, A.indices, starts), (rows, columns))


def with_columns(A: sp.csr_array, places: np.ndarray, columns: int) -> sp.csr_array:
    """With its columns moved to these `places`, among so many."""
    return sp.csr_array((A.data, places[A.indices], A.indptr), (A.shape[0], columns))


def _with_identity(A: sp.csr_array, size: int) -> sp.csr_array:
    added = np.arange(A.shape[0], size, dtype=np.int32)
    starts = np.r_[A.indptr, A.nnz + 1 + added - A.shape[0]].astype(np.int32)
    return sp.csr_array((np.r_[A.data, np.ones(len(added))], np.r_[A.indices, added], starts), (size, size))
