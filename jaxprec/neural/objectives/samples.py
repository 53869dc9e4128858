"""Random points of a box, at which a network is fitted to its target or its error is measured."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple, TypeVar
from zlib import crc32

import jax
import numpy as np

from jaxprec.core import Problem
from jaxprec.neural.nets import LocalModel
from jaxprec.neural.objectives.target import Target

T = TypeVar("T")

SUBGRID_POINTS = 1000  # the points at which a network is compared with its own interpolant
CACHE_BYTES = 2**28  # of the samples that are kept for the next round. The rest are drawn again


class Sample(NamedTuple):
    """Quadrature rules for one component: on points inside the cells, on nodes, or one of each.

    Attributes:
        points: (n, d), in the problem's units.
        targets: (n,) the target's value at each.
        volumes: (n,) the weights of the rules.
        is_node: (n,) whether each point belongs to the rule on nodes.
    """

    points: np.ndarray
    targets: np.ndarray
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
        self.system = problem.system
        self.target = target
        self.seed = problem.context.seed
        self._earlier = problem.context.cache.get("samples", {})
        self._kept = problem.context.cache["samples"] = {}  # so what a round does not use is dropped
        self._bytes_left = CACHE_BYTES

    @abstractmethod
    def sample(self, component: int, corners: np.ndarray, count: int, is_test: bool = False) -> Sample:
        """About `count` points of a box. Test points are drawn independently of training points."""

    @abstractmethod
    def nodes_in(self, component: int, corners: np.ndarray) -> tuple[int, np.ndarray]:
        """The number of a component's unknowns in a box, and points (n, d) that outline them."""

    @abstractmethod
    def gradients(self, component: int, points: np.ndarray) -> np.ndarray:
        """The target's derivatives (n, d)."""

    @abstractmethod
    def subgrid(self, model: LocalModel, component: int) -> float:
        """The mean square distance between the network and its own interpolant."""

    def _cached(
        self,
        draw: Callable[[np.random.Generator], T],
        component: int,
        corners: np.ndarray,
        count: int | None,
        is_test: bool,
    ) -> T:
        """The result of `draw`, made once for each value of the other arguments, which also seed it."""
        box = corners.tobytes()
        key = self.system.dofs, int(component), box, count, is_test
        if key in self._kept:
            return self._kept[key]
        drawn = self._earlier.pop(key, None)
        if drawn is None:
            drawn = draw(np.random.default_rng([self.seed, component, crc32(box), is_test]))
        self._bytes_left -= sum(array.data.nbytes for array in jax.tree.leaves(drawn))
        if self._bytes_left > 0:
            self._kept[key] = drawn
        return drawn

    def _nodes_in(self, component: int, corners: np.ndarray) -> np.ndarray:
        """The nodes of a component (n, d) between two corners in space."""
        low, high = corners + 1e-9 * np.ptp(corners, axis=0) * np.array([[-1], [1]])
        columns = self._columns[component]
        start, stop = columns[0].searchsorted([low[0], high[0]])
        strip = columns[:, start:stop]
        is_inside = ((low[:, None] <= strip) & (strip <= high[:, None])).all(axis=0)
        return strip[:, is_inside].T

    @cached_property
    def _columns(self) -> list[np.ndarray]:
        """Each component's nodes (d, n), in the order of their first coordinate."""
        dofs = self.system.dofs
        by_component = (dofs.points[dofs.components == k] for k in range(dofs.outputs))
        return [nodes[nodes[:, 0].argsort()].T.copy() for nodes in by_component]

    @cached_property
    def _bounds(self) -> np.ndarray:
        """The corners of a box around all of space."""
        points = self.system.points
        return np.array([points.min(axis=0), points.max(axis=0)]) + np.outer([-1, 1], np.ptp(points, axis=0))
