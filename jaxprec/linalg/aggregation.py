"""The hierarchy of smoothed aggregation (Vaněk, Mandel and Brezina), from PyAMG's aggregates."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import combinations
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from pyamg.aggregation import fit_candidates, standard_aggregation
from pyamg.strength import classical_strength_of_connection

from jaxprec.linalg.matrices import entry_rows

COARSEST = 400  # unknowns
STRONG, STRONG_NODES = 0.26, 0.1  # of a row's strongest coupling, and of that of a node with several rows
COUPLED = 0.05  # the share of the entries between components, from which they are a displacement


class Unknowns(NamedTuple):
    """Which node each is at, (n,), and the modes (n, k) that the matrix nearly annuls."""

    nodes: np.ndarray
    modes: np.ndarray

    @classmethod
    def of(cls, A: sp.csr_array, points: np.ndarray | None, components: np.ndarray) -> Unknowns:
        """Each component's constant, and the rotations if they are those of an elastic body."""
        components = np.unique(components, return_inverse=True)[1]
        modes = np.eye(count := components.max() + 1)[components]
        if points is None or count == 1:
            return cls(np.arange(len(components)), modes)
        is_mixed = components[entry_rows(A)] != components[A.indices]
        if count % (dim := points.shape[1]) == 0 and abs(A.data) @ is_mixed > COUPLED * abs(A.data).sum():
            x = (points - points.mean(axis=0)) / np.ptp(points, axis=0).max()
            vectors = modes.reshape(len(x), dim, -1)  # several, if they are complex numbers' parts
            turns = [
                x[:, [i]] * vectors[:, j] - x[:, [j]] * vectors[:, i] for i, j in combinations(range(dim), 2)
            ]
            modes = np.hstack([modes, *turns])
        return cls(np.unique(points, axis=0, return_inverse=True)[1].ravel(), modes)


class Level(NamedTuple):
    """A matrix, and the map to its unknowns from the next level's. The last has none."""

    matrix: sp.csr_array
    prolongation: sp.csr_array | None


def levels(A: sp.csr_array, unknowns: Unknowns) -> Iterator[Level]:
    while A.shape[0] > COARSEST:
        aggregates, filtered = (_of_rows if unknowns.modes.shape[1] == 1 else _of_nodes)(A, unknowns)
        tentative, unknowns = _tentative(aggregates, unknowns.modes)
        if not 0 < tentative.shape[1] < 0.9 * A.shape[0]:
            break
        scale = 1 / A.diagonal()
        damped = sp.diags_array(4 / 3 / _spectral_radius(filtered, scale) * scale)
        yield Level(A, P := sp.csr_array(tentative - damped @ (filtered @ tentative)))
        A = P.T.tocsr() @ (A @ P)
        A.sort_indices()
    yield Level(A, None)


def _of_rows(A: sp.csr_array, unknowns: Unknowns) -> tuple[sp.csr_array, sp.csr_array]:
    """Each row's aggregate, and A with its weak entries moved to the diagonal. Positive ones are weak."""
    strong = classical_strength_of_connection(A if A[0, 0] > 0 else -A, STRONG, norm="min")
    filtered, mode = A * strong.astype(bool), unknowns.modes[:, 0]
    return standard_aggregation(strong)[0], filtered + sp.diags_array((A @ mode - filtered @ mode) / mode)


def _of_nodes(A: sp.csr_array, unknowns: Unknowns) -> tuple[sp.csr_array, sp.csr_array]:
    """The same for several components, which stay together."""
    _, first, node = np.unique(unknowns.nodes, return_index=True, return_inverse=True)
    place = np.argsort(np.argsort(first))[node].astype(np.int32)  # in the matrix's order
    of_node = sp.csr_array((np.ones(len(node)), place, np.arange(len(node) + 1, dtype=np.int32)))
    strong = classical_strength_of_connection(of_node.T.tocsr() @ abs(A) @ of_node, STRONG_NODES)
    return of_node @ standard_aggregation(strong)[0], A


def _tentative(aggregates: sp.csr_array, modes: np.ndarray) -> tuple[sp.csr_array, Unknowns]:
    """The modes, cut up among the aggregates and made orthonormal in each."""
    blocks, modes = fit_candidates(sp.csr_array(aggregates), modes, 1e-8)
    (tentative := sp.csr_array(blocks)).eliminate_zeros()
    used = np.flatnonzero(tentative.count_nonzero(axis=0))  # a small aggregate tells few modes apart
    return tentative[:, used], Unknowns(used // modes.shape[1], modes[used])


def _spectral_radius(A: sp.csr_array, scale: np.ndarray) -> float:
    """Of diag(scale) A, by power iteration, which ends about a tenth too low."""
    x = np.random.default_rng(0).standard_normal(A.shape[0])
    for _ in range(8):
        x = scale * (A @ (x / np.linalg.norm(x)))
    return 1.1 * float(np.linalg.norm(x))
