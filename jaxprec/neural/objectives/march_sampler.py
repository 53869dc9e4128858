"""Samples in space and time of the target of a whole march."""

from functools import partial

import numpy as np

from jaxprec.core import Problem
from jaxprec.functions import Pieces
from jaxprec.mesh import Grid
from jaxprec.mesh.sampling import grid_points
from jaxprec.neural.nets import LocalModel
from jaxprec.neural.objectives.samples import SUBGRID_POINTS, Sample, Sampler
from jaxprec.neural.objectives.target import Target

# The last time counts for this fraction of the march's span, as an MLP strays most at its edges.
LAST_TIME_WEIGHT = 0.1


class MarchSampler(Sampler):
    """The target of a whole march, whose levels make polynomial `pieces` in time, the last coordinate.

    Its samples hold the target's values, so they must be dropped from the cache when that changes.
    """

    def __init__(self, problem: Problem, target: Target, pieces: Pieces) -> None:
        super().__init__(problem, target)
        assert problem.system.interpolant is not None
        self.interpolant = problem.system.interpolant
        self.pieces = pieces

    def sample(self, component: int, corners: np.ndarray, count: int, is_test: bool = False) -> Sample:
        def draw(rng: np.random.Generator) -> Sample:
            points, volumes, unknowns, shares = self._points(component, corners, count, rng)
            levels, in_time = self.pieces.shares(points[:, -1])
            at_levels = self.target.values[levels[..., None], unknowns[:, None]] @ shares[..., None]
            targets = np.einsum("pl,pl->p", at_levels[..., 0], in_time[0])
            return Sample(points, targets, volumes, np.zeros(len(points), bool))

        return self._cached(draw, component, corners, count, is_test)

    def nodes_in(self, component: int, corners: np.ndarray) -> tuple[int, np.ndarray]:
        """The nodes of the outline lie by turns at one and at two thirds of the box's span in time."""
        nodes = self._nodes_in(component, corners[:, :-1])
        breaks = self.pieces.breaks
        steps = np.ptp(np.interp(corners[:, -1], breaks, np.arange(len(breaks))))
        times = np.resize(np.interp([1, 2], [0, 3], corners[:, -1]), len(nodes))
        return int(len(nodes) * steps * len(self.pieces.knots)), np.c_[nodes, times]

    def gradients(self, component: int, points: np.ndarray) -> np.ndarray:
        interpolant = self.interpolant
        unknowns, shares = interpolant.jet_stencils(*interpolant.drawn_in(points[:, :-1]))[component]
        levels, in_time = self.pieces.shares(points[:, -1])
        jets = in_time[:2].swapaxes(0, 1) @ self.target.values[levels[..., None], unknowns[:, None]] @ shares
        return np.c_[jets[:, 0, 1:], jets[:, 1, 0]]

    def subgrid(self, model: LocalModel, component: int) -> float:
        corners = np.c_[self._bounds, self.pieces.breaks[[0, -1]]]
        draw = partial(self._points, component, corners, SUBGRID_POINTS // 4)
        points, volumes, unknowns, shares = self._cached(draw, component, corners, count=None, is_test=True)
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
        # Times are also drawn from one more step after the end, and those stand for the last time.
        extended = Grid(np.r_[self.pieces.breaks, end + LAST_TIME_WEIGHT * (end - start)])
        latest = np.where(high[-1:] < end, high[-1:], np.inf)
        t, durations = grid_points(extended, low[-1:], latest, max(len(x), 1), rng)
        points = np.c_[x, t[: len(x)].clip(max=end)]
        return points, volumes * durations[: len(x)] * len(x), *stencils[component]
