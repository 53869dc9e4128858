"""Random points of a box, at which a network is fitted to its target or judged against it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple, TypeVar
from zlib import crc32

import jax
import numpy as np
import scipy.sparse as sp

from jaxprec.core import Problem
from jaxprec.functions import Pieces
from jaxprec.mesh import Grid
from jaxprec.mesh.sampling import grid_points
from jaxprec.neural.nets import LocalModel
from jaxprec.neural.objectives.target import Target
from jaxprec.system import System

T = TypeVar("T")

LAST = 0.1  # the share of a march's span for which its last time counts, as an MLP strays most at its edges
OUTLIER = 10  # a node that is missed by this many times the mean joins the random points
PROBES = 1000  # the points at which a network is compared with its own interpolant
ROOM = 2**28  # the bytes of points and shares that are kept for the next round. The rest are drawn again


class Sample(NamedTuple):
    """Quadrature rules for one component: on points inside the cells, on nodes, or one of each.

    Attributes:
        points: (n, d), in the problem's units.
        wanted: (n,) the target there.
        volumes: (n,) the weights of the rules.
        is_node: (n,) which rule each point belongs to.
    """

    points: np.ndarray
    wanted: np.ndarray
    volumes: np.ndarray
    is_node: np.ndarray

    @classmethod
    def joined(cls, samples: list[Sample]) -> Sample:
        return cls(*map(np.concatenate, zip(*samples, strict=True)))


class Sampler(ABC):
    """A network's target as a function of the point. A box is given by its two `corners`, (2, d).

    A box keeps its points from round to round, and a resumed run draws the same ones.
    """

    def __init__(self, problem: Problem, target: Target) -> None:
        self.system, self.target, self.seed = problem.system, target, problem.context.seed
        self._earlier = problem.context.cache.get("samples", {})
        self._kept = problem.context.cache["samples"] = {}  # so what a round does not use is dropped
        self._room = ROOM

    @abstractmethod
    def sample(self, component: int, corners: np.ndarray, count: int, is_test: bool = False) -> Sample:
        """About `count` points of a box. Those for a test are others than those for training."""

    @abstractmethod
    def nodes_in(self, component: int, corners: np.ndarray) -> tuple[int, np.ndarray]:
        """The number of a component's unknowns in a box, and points (n, d) that outline them."""

    @abstractmethod
    def slopes(self, component: int, points: np.ndarray) -> np.ndarray:
        """The target's derivatives (n, d)."""

    @abstractmethod
    def subgrid(self, model: LocalModel, component: int) -> float:
        """The mean square distance between the network and its own interpolant."""

    def _drawn(
        self, draw: Callable[[np.random.Generator], T], component: int, corners: np.ndarray, *kind: int
    ) -> T:
        """What is drawn for a box, once for each `kind` of sample, which is a count and a stream."""
        name = self.system.dofs, int(component), corners.tobytes(), kind
        if name in self._kept:
            return self._kept[name]
        drawn = self._earlier.pop(name, None)
        if drawn is None:
            drawn = draw(np.random.default_rng([self.seed, component, crc32(name[2]), kind[-1]]))
        self._room -= sum(array.data.nbytes for array in jax.tree.leaves(drawn))
        if self._room > 0:
            self._kept[name] = drawn
        return drawn

    def _nodes_in(self, component: int, corners: np.ndarray) -> np.ndarray:
        """The nodes of a component (n, d) between two corners in space."""
        low, high = corners + 1e-9 * np.ptp(corners, axis=0) * np.array([[-1], [1]])
        columns = self._columns[component]
        strip = columns[:, slice(*columns[0].searchsorted([low[0], high[0]]))]
        return strip[:, ((low[:, None] <= strip) & (strip <= high[:, None])).all(axis=0)].T

    @cached_property
    def _columns(self) -> list[np.ndarray]:
        """Each component's nodes (d, n), in the order of their first coordinate."""
        dofs = self.system.dofs
        points = (dofs.points[dofs.components == k] for k in range(dofs.outputs))
        return [own[own[:, 0].argsort()].T.copy() for own in points]

    @cached_property
    def _bounds(self) -> np.ndarray:
        """The corners of a box around all of space."""
        points = self.system.points
        return np.array([points.min(axis=0), points.max(axis=0)]) + np.outer([-1, 1], np.ptp(points, axis=0))


class Rule(NamedTuple):
    """A `Sample` for any values at the unknowns, which its `stencil` (n, N) interpolates."""

    points: np.ndarray
    stencil: sp.csr_array
    volumes: np.ndarray
    is_node: np.ndarray

    @classmethod
    def drawn(
        cls, system: System, component: int, corners: np.ndarray, count: int, rng: np.random.Generator
    ) -> list[Rule]:
        """One inside the cells, and in a march one on its points' nearest nodes. A bare matrix has nodes."""
        low, high = corners
        if system.interpolant is None:
            is_inside = ((low < system.points) & (system.points < high)).all(axis=1)
            nodes = np.flatnonzero(is_inside & (system.components == component))
            return [cls.of_nodes(system, nodes, np.ones(len(nodes)))]
        points, volumes, stencils = system.interpolant.sample(low, high, count, rng)
        unknowns, shares = stencils[component]
        inside = cls(points, _stencil(system, unknowns, shares), volumes, np.zeros(len(points), bool))
        if not system.is_time_dependent:
            return [inside]
        nodes, which = np.unique(unknowns[np.arange(len(points)), shares.argmax(axis=1)], return_inverse=True)
        return [inside, cls.of_nodes(system, nodes, np.bincount(which, volumes))]

    @classmethod
    def of_nodes(cls, system: System, nodes: np.ndarray, volumes: np.ndarray) -> Rule:
        """Some unknowns, as points of the rule that the system is judged by."""
        stencil = _stencil(system, nodes[:, None], np.ones((len(nodes), 1)))
        is_node = system.interpolant is None or system.is_time_dependent
        return cls(system.points[nodes], stencil, volumes, np.full(len(nodes), is_node))

    def of(self, values: np.ndarray) -> Sample:
        return Sample(self.points, self.stencil @ values, self.volumes, self.is_node)


class LevelSampler(Sampler):
    """The target of a steady system, or of one time level.

    Random points seldom fall in a corner of the domain, where an MLP strays most. So the nodes that are
    missed by far are added to every sample.
    """

    def sample(self, component: int, corners: np.ndarray, count: int, is_test: bool = False) -> Sample:
        system, rules = self.system, self._rules(component, corners, count, is_test)
        nodes = self._outliers[system.components[self._outliers] == component]
        nodes = nodes[((corners[0] < system.points[nodes]) & (system.points[nodes] < corners[1])).all(axis=1)]
        if len(nodes):
            assert system.interpolant is not None
            rules = [*rules, Rule.of_nodes(system, nodes, system.interpolant.volumes[nodes])]
        return Sample.joined([rule.of(self.target.values[0]) for rule in rules])

    def nodes_in(self, component: int, corners: np.ndarray) -> tuple[int, np.ndarray]:
        nodes = self._nodes_in(component, corners)
        return len(nodes), nodes

    def slopes(self, component: int, points: np.ndarray) -> np.ndarray:
        interpolant = self.system.interpolant
        assert interpolant is not None
        unknowns, shares = interpolant.jet_stencils(*interpolant.drawn_in(points))[component]
        return np.einsum("pk,pki->pi", self.target.values[0, unknowns], shares[..., 1:])

    def subgrid(self, model: LocalModel, component: int) -> float:
        if self.system.interpolant is None:
            return 0.0
        own = self._rules(component, self._bounds, PROBES, True)[0].of(self.target.iterate.values[0])
        misses = model.of_components(own.points, np.full(len(own.points), component)) - own.wanted
        return float(np.average(misses**2, weights=own.volumes))

    def _rules(self, component: int, corners: np.ndarray, count: int, is_test: bool) -> list[Rule]:
        def draw(rng: np.random.Generator) -> list[Rule]:
            return Rule.drawn(self.system, component, corners, count, rng)

        return self._drawn(draw, component, corners, count, is_test)

    @cached_property
    def _outliers(self) -> np.ndarray:
        """The unknowns that the network misses by far more than their field's mean."""
        if self.system.interpolant is None:
            return np.zeros(0, int)
        volumes, fields = self.system.interpolant.volumes, self.system.dofs.field_of_unknown
        squares = (self.target.iterate.values[0] - self.target.values[0]) ** 2
        means = np.bincount(fields, volumes * squares) / np.bincount(fields, volumes)
        return np.flatnonzero(squares > OUTLIER**2 * means[fields])


class MarchSampler(Sampler):
    """The target of a whole march, whose levels make polynomial `pieces` in time, the last coordinate.

    Its samples hold the target's values, so they must be dropped from the cache when that changes.
    """

    def __init__(self, problem: Problem, target: Target, pieces: Pieces) -> None:
        super().__init__(problem, target)
        assert problem.system.interpolant is not None
        self.interpolant, self.pieces = problem.system.interpolant, pieces

    def sample(self, component: int, corners: np.ndarray, count: int, is_test: bool = False) -> Sample:
        def draw(rng: np.random.Generator) -> Sample:
            points, volumes, unknowns, shares = self._points(component, corners, count, rng)
            levels, in_time = self.pieces.shares(points[:, -1])
            at_levels = self.target.values[levels[..., None], unknowns[:, None]] @ shares[..., None]
            wanted = np.einsum("pl,pl->p", at_levels[..., 0], in_time[0])
            return Sample(points, wanted, volumes, np.zeros(len(points), bool))

        return self._drawn(draw, component, corners, count, is_test)

    def nodes_in(self, component: int, corners: np.ndarray) -> tuple[int, np.ndarray]:
        nodes, breaks = self._nodes_in(component, corners[:, :-1]), self.pieces.breaks
        steps = np.ptp(np.interp(corners[:, -1], breaks, np.arange(len(breaks))))
        times = np.resize(np.interp([1, 2], [0, 3], corners[:, -1]), len(nodes))
        return int(len(nodes) * steps * len(self.pieces.knots)), np.c_[nodes, times]

    def slopes(self, component: int, points: np.ndarray) -> np.ndarray:
        interpolant = self.interpolant
        unknowns, shares = interpolant.jet_stencils(*interpolant.drawn_in(points[:, :-1]))[component]
        levels, in_time = self.pieces.shares(points[:, -1])
        jets = in_time[:2].swapaxes(0, 1) @ self.target.values[levels[..., None], unknowns[:, None]] @ shares
        return np.c_[jets[:, 0, 1:], jets[:, 1, 0]]

    def subgrid(self, model: LocalModel, component: int) -> float:
        corners = np.c_[self._bounds, self.pieces.breaks[[0, -1]]]
        points, volumes, unknowns, shares = self._drawn(
            lambda rng: self._points(component, corners, PROBES // 4, rng), component, corners, True
        )
        nodes = np.c_[self.system.points[unknowns.ravel()], points[:, -1].repeat(unknowns.shape[1])]
        values = model.of_components(np.r_[points, nodes], np.full(len(points) + len(nodes), component))
        interpolated = (values[len(points) :].reshape(shares.shape) * shares).sum(axis=1)
        return float(np.average((values[: len(points)] - interpolated) ** 2, weights=volumes))

    def _points(
        self, component: int, corners: np.ndarray, count: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, ...]:
        """Random points of a box, their volumes, and the unknowns and the shares of their stencils."""
        low, high = corners
        x, volumes, stencils = self.interpolant.sample(low[:-1], high[:-1], count, rng)
        start, end = self.pieces.breaks[[0, -1]]
        lingering = Grid(np.r_[self.pieces.breaks, end + LAST * (end - start)])
        latest = np.where(high[-1:] < end, high[-1:], np.inf)
        t, durations = grid_points(lingering, low[-1:], latest, max(len(x), 1), rng)
        points = np.c_[x, t[: len(x)].clip(max=end)]
        return points, volumes * durations[: len(x)] * len(x), *stencils[component]


def _stencil(system: System, unknowns: np.ndarray, shares: np.ndarray) -> sp.csr_array:
    count, width = unknowns.shape
    index = sp.get_index_dtype(maxval=max(system.size, count * width))
    entries = shares.ravel(), unknowns.ravel().astype(index), width * np.arange(count + 1, dtype=index)
    return sp.csr_array(entries, shape=(count, system.size))
