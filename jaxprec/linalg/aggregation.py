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

COARSEST = 400  # unknowns, up to which a level is not coarsened
STRONG = 0.26  # a coupling is strong from this share of the strongest in its row
STRONG_NODES = 0.1  # that share between nodes which have several unknowns
COUPLED = 0.05  # components count as a displacement if this share of the matrix's entries couples them


class Unknowns(NamedTuple):
    """What aggregation needs to know of a level's unknowns.

    Attributes:
        nodes: (n,) the node that each is at.
        modes: (n, k) the near null space: vectors that the matrix nearly annuls.
    """

    nodes: np.ndarray
    modes: np.ndarray

    @classmethod
    def of(cls, A: sp.csr_array, points: np.ndarray | None, components: np.ndarray) -> Unknowns:
        """The modes are each component's constant, and the rotations if A is that of an elastic body."""
        components = np.unique(components, return_inverse=True)[1]
        count = components.max() + 1
        modes = np.eye(count)[components]
        if points is None or count == 1:
            return cls(np.arange(len(components)), modes)
        dim = points.shape[1]
        is_mixed = components[entry_rows(A)] != components[A.indices]
        if count % dim == 0 and abs(A.data) @ is_mixed > COUPLED * abs(A.data).sum():
            x = (points - points.mean(axis=0)) / np.ptp(points, axis=0).max()
            vectors = modes.reshape(len(x), dim, -1)  # several, if they are complex numbers' parts
            rotations = [
                x[:, [i]] * vectors[:, j] - x[:, [j]] * vectors[:, i] for i, j in combinations(range(dim), 2)
            ]
            modes = np.hstack([modes, *rotations])
        return cls(np.unique(points, axis=0, return_inverse=True)[1].ravel(), modes)


class Level(NamedTuple):
    """A matrix, and the map to its unknowns from the next level's. The last has none."""

    matrix: sp.csr_array
    prolongation: sp.csr_array | None


def levels(A: sp.csr_array, unknowns: Unknowns) -> Iterator[Level]:
    """The hierarchy from A down, until a level is small or hardly coarsens."""
    while A.shape[0] > COARSEST:
        if unknowns.modes.shape[1] == 1:
            aggregates, filtered = _aggregated_rows(A, unknowns.modes[:, 0])
        else:
            aggregates = _aggregated_nodes(A, unknowns.nodes)
            filtered = A
        tentative, unknowns = _tentative(aggregates, unknowns.modes)
        if not 0 < tentative.shape[1] < 0.9 * A.shape[0]:
            break
        scale = 1 / A.diagonal()
        damped = sp.diags_array(4 / 3 / _spectral_radius(filtered, scale) * scale)
        P = sp.csr_array(tentative - damped @ (filtered @ tentative))
        yield Level(A, P)
        A = P.T.tocsr() @ (A @ P)
        A.sort_indices()
    yield Level(A, None)


def _aggregated_rows(A: sp.csr_array, mode: np.ndarray) -> tuple[sp.csr_array, sp.csr_array]:
    """Each row's aggregate, and A with its weak entries moved to the diagonal. Positive ones are weak."""
    strong = classical_strength_of_connection(A if A[0, 0] > 0 else -A, STRONG, norm="min")
    filtered = A * strong.astype(bool)
    lumped = sp.diags_array((A @ mode - filtered @ mode) / mode)
    return standard_aggregation(strong)[0], filtered + lumped


def _aggregated_nodes(A: sp.csr_array, nodes: np.ndarray) -> sp.csr_array:
    """Each row's aggregate, such that the rows at one node stay together."""
    _, first, node = np.unique(nodes, return_index=True, return_inverse=True)
    place = np.argsort(np.argsort(first))[node].astype(np.int32)  # in the matrix's order
    of_node = sp.csr_array((np.ones(len(node)), place, np.arange(len(node) + 1, dtype=np.int32)))
    strong = classical_strength_of_connection(of_node.T.tocsr() @ abs(A) @ of_node, STRONG_NODES)
    return of_node @ standard_aggregation(strong)[0]


def _tentative(aggregates: sp.csr_array, modes: np.ndarray) -> tuple[sp.csr_array, Unknowns]:
    """The tentative prolongation, of the modes made orthonormal on each aggregate; and the next unknowns."""
    blocks, modes = fit_candidates(sp.csr_array(aggregates), modes, 1e-8)
    tentative = sp.csr_array(blocks)
    tentative.eliminate_zeros()
    used = np.flatnonzero(tentative.count_nonzero(axis=0))  # a small aggregate tells few modes apart
    return tentative[:, used], Unknowns(used // modes.shape[1], modes[used])


def _spectral_radius(A: sp.csr_array, scale: np.ndarray) -> float:
    """The spectral radius of diag(scale) A, by power iteration, which ends about a tenth too low."""
    x = np.random.default_rng(0).standard_normal(A.shape[0])
    for _ in range(8):
        x = scale * (A @ (x / np.linalg.norm(x)))
    return 1.1 * float(np.linalg.norm(x))
