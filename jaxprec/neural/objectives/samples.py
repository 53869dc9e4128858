"""Random points of a box, at which a network is fitted to its target or judged against it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from jaxprec.system import System


@dataclass(frozen=True)
class Sample:
    """Quadrature rules for one component: on points inside the cells, on nodes, or one of each.

    Attributes:
        points: (n, d), in the problem's units.
        stencil: (n, N), from the unknowns to the component's interpolant at the points.
        volumes: (n,) the weights of the rules.
        is_node: (n,) which rule each point belongs to.
    """

    points: np.ndarray
    stencil: sp.csr_array
    volumes: np.ndarray
    is_node: np.ndarray

    @classmethod
    def drawn(
        cls, system: System, component: int, corners: np.ndarray, count: int, rng: np.random.Generator
    ) -> Sample:
        """About `count` points between two `corners` (2, d). In a march, their nearest nodes too.

        A bare matrix has no cells, and gives all its nodes there.
        """
        low, high = corners
        if system.interpolant is None:
            is_inside = ((low < system.points) & (system.points < high)).all(axis=1)
            nodes = np.flatnonzero(is_inside & (system.components == component))
            return cls.of_nodes(system, nodes, np.ones(len(nodes)))
        points, volumes, stencils = system.interpolant.sample(low, high, count, rng)
        unknowns, shares = stencils[component]
        inside = cls(points, _stencil(system, unknowns, shares), volumes, np.zeros(len(points), bool))
        if not system.is_time_dependent:
            return inside
        nodes, which = np.unique(unknowns[np.arange(len(points)), shares.argmax(axis=1)], return_inverse=True)
        return cls.joined([inside, cls.of_nodes(system, nodes, np.bincount(which, volumes))])

    @classmethod
    def joined(cls, samples: list[Sample]) -> Sample:
        return cls(
            np.concatenate([sample.points for sample in samples]),
            sp.vstack([sample.stencil for sample in samples], format="csr"),
            np.concatenate([sample.volumes for sample in samples]),
            np.concatenate([sample.is_node for sample in samples]),
        )

    @classmethod
    def of_nodes(cls, system: System, nodes: np.ndarray, volumes: np.ndarray) -> Sample:
        """Some unknowns, as points of the rule that the system is judged by."""
        stencil = _stencil(system, nodes[:, None], np.ones((len(nodes), 1)))
        is_node = system.interpolant is None or system.is_time_dependent
        return cls(system.points[nodes], stencil, volumes, np.full(len(nodes), is_node))


def _stencil(system: System, unknowns: np.ndarray, shares: np.ndarray) -> sp.csr_array:
    count, width = unknowns.shape
    entries = shares.ravel(), unknowns.ravel(), width * np.arange(count + 1)
    return sp.csr_array(entries, shape=(count, system.size))
