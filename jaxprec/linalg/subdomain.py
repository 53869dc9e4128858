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
from jaxprec.linalg.multigrid import Builder
from jaxprec.linalg.operators import OnDevice, Operator
from jaxprec.linalg.partition import OVERLAP
from jaxprec.linalg.reduced import Reduced
from jaxprec.processes import Processes, padded_size


@dataclasses.dataclass(frozen=True)
class Subdomain:
    """A device's own unknowns and their overlap, with the matrix on them. Outside, the solution is zero.

    Attributes:
        unknowns: (m,) their numbers, sorted.
        is_own: (m,) which of them the device owns. The others are the overlap.
        reduced: the matrix (m, m), with its Dirichlet and periodic rows eliminated.
    """

    unknowns: np.ndarray
    is_own: np.ndarray
    reduced: Reduced

    @classmethod
    def of(cls, A: sp.csr_array, is_own: np.ndarray) -> Subdomain:
        """The unknowns that `is_own` (N,) marks, and OVERLAP layers of their neighbours in A.

        The last layer has no row with a zero diagonal, since a constraint needs all its unknowns.
        """
        is_inside = is_own.copy()
        is_in_layer = is_own
        for layer in range(OVERLAP):
            is_reached = np.zeros_like(is_own)
            is_reached[A.indices[is_in_layer.repeat(np.diff(A.indptr))]] = True
            is_in_layer = is_reached & ~is_inside
            if layer == OVERLAP - 1:
                is_in_layer &= A.diagonal() != 0
            is_inside |= is_in_layer
        unknowns = np.flatnonzero(is_inside)
        block = A[unknowns][:, unknowns]
        block.eliminate_zeros()
        return cls(unknowns, is_own[unknowns], Reduced.of(block))

    def galerkin(self, hats: Hats) -> Galerkin:
        """This subdomain's part of the coarse problem.

        The coarse functions obey the Dirichlet and periodic rows, where their tests vanish.
        """
        reduced = self.reduced
        values = hats.at(self.unknowns[reduced.free])
        own_free = np.flatnonzero(self.is_own[reduced.free])
        tests = values[own_free].T.tocsr()
        place_among_own = np.cumsum(self.is_own, dtype=np.int32) - 1
        basis = reduced.prolongation[self.is_own] @ values
        tests_of_own = with_columns(tests, place_among_own[reduced.free[own_free]], int(self.is_own.sum()))
        tests_of_free = with_columns(tests, own_free.astype(np.int32), len(reduced.free))
        return Galerkin(basis, tests_of_own, tests_of_free @ (reduced.matrix @ values))


class Galerkin(NamedTuple):
    """A device's part of the coarse problem.

    Attributes:
        basis: the coarse functions Z, at the device's own unknowns.
        tests: their test functions Yᵀ there.
        matrix: the device's term in the sum YᵀAZ.
    """

    basis: sp.csr_array
    tests: sp.csr_array
    matrix: sp.csr_array


def hierarchies(
    subdomains: Sequence[Subdomain], hats: Hats, is_multigrid: bool, processes: Processes
) -> list[list[Level]]:
    """The multigrid levels of each subdomain, or unless `is_multigrid` a single level.

    All devices run one program, so the hierarchies are cut to one depth and padded to the same sizes.
    """

    def levels(subdomain: Subdomain) -> list[Level]:
        A = subdomain.reduced.matrix
        free = subdomain.unknowns[subdomain.reduced.free]
        if not (is_multigrid and len(free)):
            return [Level(A, None)]
        return list(aggregation.levels(A, Unknowns.of(A, hats.points[free], hats.components[free])))

    def padded(level: Level, size: int, next_size: int) -> Level:
        prolongation = resized(level.prolongation, size, next_size) if next_size else None
        return Level(_with_identity(level.matrix, size), prolongation)

    unpadded = [levels(subdomain) for subdomain in subdomains]
    least_depth = -processes.largest([-len(hierarchy) for hierarchy in unpadded])
    orders = [[level.matrix.shape[0] for level in hierarchy[:least_depth]] for hierarchy in unpadded]
    sizes = [padded_size(order) for order in processes.largest(orders).tolist()]
    next_sizes = [*sizes[1:], 0]
    return [list(map(padded, hierarchy, sizes, next_sizes)) for hierarchy in unpadded]


def multigrid_inverse(levels: Sequence[Level], planner: OnDevice, drop_tol: float | None) -> Operator:
    """A V-cycle with an ILU on its last level. With one level, it is that ILU alone."""
    coarsest = partial(ilu_inverse, planner=planner, drop_tol=drop_tol)
    return Builder(planner, coarsest=coarsest).cycle(iter(levels))


def ilu_inverse(A: sp.csr_array, planner: OnDevice, drop_tol: float | None) -> Operator:
    P = cast(ILU, ilu(A, drop_tol, backend=planner.backend, dtype=planner.dtype))
    return Operator(P.forward, P.backward)


def resized(A: sp.csr_array, rows: int, columns: int) -> sp.csr_array:
    """A, padded with empty rows and columns to this shape."""
    starts = np.pad(A.indptr, (0, rows - A.shape[0]), mode="edge")
    return sp.csr_array((A.data, A.indices, starts), (rows, columns))


def with_columns(A: sp.csr_array, places: np.ndarray, columns: int) -> sp.csr_array:
    """A with column j moved to `places[j]`, in a matrix of so many `columns`."""
    return sp.csr_array((A.data, places[A.indices], A.indptr), (A.shape[0], columns))


def _with_identity(A: sp.csr_array, size: int) -> sp.csr_array:
    """A, padded with an identity block to the order `size`."""
    added = np.arange(A.shape[0], size, dtype=np.int32)
    starts = np.r_[A.indptr, A.nnz + 1 + added - A.shape[0]].astype(np.int32)
    return sp.csr_array((np.r_[A.data, np.ones(len(added))], np.r_[A.indices, added], starts), (size, size))
