"""Samples of the target of a steady system, or of one time level."""

from __future__ import annotations

from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from jaxprec.neural.nets import LocalModel
from jaxprec.neural.objectives.samples import SUBGRID_POINTS, Sample, Sampler
from jaxprec.system import System

OUTLIER = 10  # a node whose error is this many times its field's mean joins the random points


class Rule(NamedTuple):
    """A `Sample` without its targets. The `stencil` (n, N) interpolates them from values at the unknowns."""

    points: np.ndarray
    stencil: sp.csr_array
    volumes: np.ndarray
    is_node: np.ndarray

    @classmethod
    def drawn(
        cls, system: System, component: int, corners: np.ndarray, count: int, rng: np.random.Generator
    ) -> list[Rule]:
        """A box's rules: one inside the cells, and in a march a second on the nodes nearest to its points.

        A bare matrix has no cells, and gets one rule on all the nodes in the box.
        """
        low, high = corners
        if system.interpolant is None:
            nodes = np.flatnonzero(_is_inside(system.points, corners) & (system.components == component))
            return [cls.of_nodes(system, nodes, np.ones(len(nodes)))]
        points, volumes, stencils = system.interpolant.sample(low, high, count, rng)
        unknowns, shares = stencils[component]
        inside = cls(points, _stencil(system, unknowns, shares), volumes, np.zeros(len(points), bool))
        if not system.is_time_dependent:
            return [inside]
        nearest = unknowns[np.arange(len(points)), shares.argmax(axis=1)]
        nodes, which = np.unique(nearest, return_inverse=True)
        return [inside, cls.of_nodes(system, nodes, np.bincount(which, volumes))]

    @classmethod
    def of_nodes(cls, system: System, nodes: np.ndarray, volumes: np.ndarray) -> Rule:
        """A rule on some unknowns. On a steady system's mesh they count as points inside the cells."""
        stencil = _stencil(system, nodes[:, None], np.ones((len(nodes), 1)))
        is_node = system.interpolant is None or system.is_time_dependent
        return cls(system.points[nodes], stencil, volumes, np.full(len(nodes), is_node))

    def sampled(self, values: np.ndarray) -> Sample:
        """The sample whose targets interpolate these `values` (N,)."""
        return Sample(self.points, self.stencil @ values, self.volumes, self.is_node)


class LevelSampler(Sampler):
    """The target of a steady system, or of one time level.

    Random points seldom fall in a corner of the domain, where an MLP strays most. So the nodes that are
    missed by far are added to every sample.
    """

    def sample(self, component: int, corners: np.ndarray, count: int, is_test: bool = False) -> Sample:
        system = self.system
        rules = self._rules(component, corners, count, is_test)
        nodes = self._outliers[system.components[self._outliers] == component]
        nodes = nodes[_is_inside(system.points[nodes], corners)]
        if len(nodes):
            assert system.interpolant is not None
            rules = [*rules, Rule.of_nodes(system, nodes, system.interpolant.volumes[nodes])]
        return Sample.joined([rule.sampled(self.target.values[0]) for rule in rules])

    def nodes_in(self, component: int, corners: np.ndarray) -> tuple[int, np.ndarray]:
        nodes = self._nodes_in(component, corners)
        return len(nodes), nodes

    def gradients(self, component: int, points: np.ndarray) -> np.ndarray:
        interpolant = self.system.interpolant
        assert interpolant is not None
        unknowns, shares = interpolant.jet_stencils(*interpolant.drawn_in(points))[component]
        return np.einsum("pk,pki->pi", self.target.values[0, unknowns], shares[..., 1:])

    def subgrid(self, model: LocalModel, component: int) -> float:
        if self.system.interpolant is None:
            return 0.0
        rule = self._rules(component, self._bounds, SUBGRID_POINTS, is_test=True)[0]
        interpolated = rule.stencil @ self.target.iterate.values[0]
        values = model.of_components(rule.points, np.full(len(rule.points), component))
        return float(np.average((values - interpolated) ** 2, weights=rule.volumes))

    def _rules(self, component: int, corners: np.ndarray, count: int, is_test: bool) -> list[Rule]:
        def draw(rng: np.random.Generator) -> list[Rule]:
            return Rule.drawn(self.system, component, corners, count, rng)

        return self._cached(draw, component, corners, count, is_test)

    @cached_property
    def _outliers(self) -> np.ndarray:
        """The unknowns that the network misses by far more than their field's mean."""
        if self.system.interpolant is None:
            return np.zeros(0, int)
        volumes = self.system.interpolant.volumes
        fields = self.system.dofs.field_of_unknown
        squares = (self.target.iterate.values[0] - self.target.values[0]) ** 2
        means = np.bincount(fields, volumes * squares) / np.bincount(fields, volumes)
        return np.flatnonzero(squares > OUTLIER**2 * means[fields])


def _is_inside(points: np.ndarray, corners: np.ndarray) -> np.ndarray:
    low, high = corners
    return ((low < points) & (points < high)).all(axis=1)


def _stencil(system: System, unknowns: np.ndarray, shares: np.ndarray) -> sp.csr_array:
    """The matrix (n, N) in which each point's row has its `shares` (n, k) at its `unknowns` (n, k)."""
    count, width = unknowns.shape
    index = sp.get_index_dtype(maxval=max(system.size, count * width))
    entries = shares.ravel(), unknowns.ravel().astype(index), width * np.arange(count + 1, dtype=index)
    return sp.csr_array(entries, shape=(count, system.size))
