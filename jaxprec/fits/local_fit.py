"""A round for `LocalMLPs`: judge the boxes, halve the hopeless, and train those that miss."""

from functools import partial
from zlib import crc32

import jax
import numpy as np

from jaxprec.core import Iterate, Problem
from jaxprec.core.estimate import relative_errors
from jaxprec.core.iterate import ratio
from jaxprec.fits import box as one_box
from jaxprec.fits.fit import Fit, Memory
from jaxprec.mapping import side_by_side
from jaxprec.nets import LocalModel, Model
from jaxprec.nets.boxes import Boxes
from jaxprec.nets.local_mlps import Layers, forward, of_box, stacked
from jaxprec.objectives.samples import Sample
from jaxprec.typing import PyTree

ROWS = 3  # in a step, for each weight of a box
POOL = 10  # the points that they are drawn from, for each weight
TEST = 300  # the other points on which a box is judged, or more if there are under 32 boxes
LIFE = 150  # the steps within which a box should meet its share of the tolerance, or be halved
RATE = 1.3  # a box's error falls about as this power of its steps
SPARSEST = 0.25  # a box with fewer unknowns for each weight is not halved


class LocalFit(Fit):
    """Each box is fitted alone, where it has a share, and the blend is judged at other points.

    Both kinds of point lie inside the cells, where the target is interpolated. A march hands its values at
    the nodes from step to step, so it is fitted and judged there. Points inside its cells still count, as
    far as the interpolant is good enough for them.

    Attributes:
        losses: each box's part of its field's squared error.
        subgrid: each field's distance between the network and its own interpolant, on the scale of `errors`.
    """

    round = 25

    def __init__(self, problem: Problem, iterate: Iterate, target: np.ndarray) -> None:
        super().__init__(problem, iterate, target)
        assert isinstance(iterate.field, LocalModel)
        self.model = jax.device_get(iterate.field)
        self.net = iterate.field.module
        self.weights = self.model.size // len(self.net.boxes)
        self.fields = self.dofs.field_of_component[self.net.boxes.components]
        self.points = self.model.inputs.undo(self.dofs.points)
        self._drawn = problem.context.cache.get("samples", {})
        self._kept = problem.context.cache["samples"] = {}  # so those of a halved box are dropped
        if self._drawn and not any(name[0] is self.dofs for name in self._drawn):  # after `remesh`
            self.net.require_cover(self.points, self.dofs.components)
        self._judge()

    @property
    def advice(self) -> str:
        if self._is_mesh_too_coarse():
            return (
                f"The mesh is too coarse: between its nodes it leaves {self.subgrid.max():.1e} undecided. "
                "Raise the degree or the accuracy, or refine it."
            )
        if self.net.subdomains:
            return "Give LocalMLPs more subdomains=, or let it choose them."
        return "Refine the mesh where the solution is rough, or give LocalMLPs a larger width=."

    def can_grow(self, memory: Memory) -> bool:
        return not self._is_mesh_too_coarse() and len(self._nodes_to_share(self.losses.argmax())) > 0

    def improved(self, memory: Memory, goal: float, steps: int) -> tuple[Model, Memory, int]:
        excess = self._excess(goal)
        ages = memory.get("ages", np.zeros(len(excess)))
        is_hopeless = excess * np.minimum(ages / LIFE, 1) ** RATE > 1
        families = [self._offspring(k, hopeless) for k, hopeless in enumerate(is_hopeless)]
        parents = np.arange(len(families)).repeat(list(map(len, families)))
        boxes = stacked([box for family in families for box, _ in family])
        layers = [own for family in families for _, own in family]
        is_new = (boxes.radii != self.net.boxes.radii[parents]).any(axis=1)
        is_active = excess[parents] > 1
        active = np.flatnonzero(is_active).tolist()
        jobs = [partial(self._arguments, boxes, k, layers[k], is_new[k], goal, steps) for k in active]
        for k, own in zip(
            active, side_by_side(one_box.train, jobs, self.problem.context.devices), strict=True
        ):
            layers[k] = own
        net = self.net.holding(boxes, jax.tree.map(lambda w: w.astype(self.model.dtype), stacked(layers)))
        model = LocalModel.around(net, self.model.inputs, self.model.outputs, self.model.ansatz)
        return model, {"ages": np.where(is_new, 0, ages[parents]) + steps * is_active}, steps * len(active)

    def _judge(self) -> None:
        boxes, layers = self.net.boxes, self.net.layers
        count = TEST * max(1, 64 >> len(boxes).bit_length())
        samples = [self._sample(boxes[k], count, is_test=True) for k in range(len(boxes))]
        test = Sample.joined(samples)
        owners = np.arange(len(boxes)).repeat([len(sample.points) for sample in samples])
        components = boxes.components[owners]
        wanted = test.stencil @ self.target
        offset, factor = self.model.affine(test.points, components)
        covers = boxes.covers(self.model.inputs.undo(test.points), components)
        volumes, misses, parts = np.zeros(len(wanted)), np.zeros(len(wanted)), []
        for k, (rows, z, shares) in enumerate(covers):
            parts.append(
                shares * (offset[rows] + factor[rows] * forward(of_box(layers, k), z) - wanted[rows])
            )
            misses[rows] += parts[-1]
            volumes[rows] += test.volumes[rows] * shares * (owners[rows] == k)  # as the samples overlap
        judged = volumes * (test.is_node == test.is_node.any())

        def means(x: np.ndarray, volumes: np.ndarray) -> np.ndarray:
            return ratio(np.bincount(components, volumes * x), np.bincount(components, volumes))

        def rms(x: np.ndarray, volumes: np.ndarray) -> np.ndarray:
            return np.sqrt(self.dofs.by_field(means(x**2, volumes)))

        spreads, scales = rms(wanted - means(wanted, judged)[components], judged), self.iterate.scales
        if scales is not None and self.problem.system.is_time_dependent:  # a wave passes through zero
            spreads = np.maximum(spreads, scales / 10)
        self._judged(relative_errors(rms(misses, judged), spreads, scales))
        subgrid = misses + wanted - test.stencil @ self.iterate.values[0]
        self.subgrid = relative_errors(rms(subgrid, volumes * ~test.is_node), spreads, scales)
        losses = np.array([judged[cover.rows] @ part**2 for cover, part in zip(covers, parts, strict=True)])
        self.losses = (
            ratio(losses, np.bincount(self.fields, losses)[self.fields]) * self.errors[self.fields] ** 2
        )

    def _is_mesh_too_coarse(self) -> bool:
        worst = self.errors.argmax()
        return bool(self.subgrid[worst] > self.errors[worst] / 3)

    def _excess(self, goal: float) -> np.ndarray:
        """Each box's error over its share of the goal. Shares are equal, but none is more than is needed."""
        excess = np.zeros(len(self.losses))
        for field in np.flatnonzero(self.errors >= goal):
            losses = self.losses[self.fields == field]
            ordered = np.sort(losses)
            left = (0.8 * goal) ** 2 - (np.cumsum(ordered) - ordered)
            share = (left / np.arange(len(losses), 0, -1)).max()
            excess[self.fields == field] = np.sqrt(losses / share)
        return excess

    def _nodes_to_share(self, k: PyTree) -> np.ndarray:
        """The nodes of a box that may be halved. Of any other box, none."""
        box = self.net.boxes[k]
        nodes = self.points[box.holds(self.points) & (self.dofs.components == box.components)]
        return nodes if not self.net.subdomains and len(nodes) > SPARSEST * self.weights else nodes[:0]

    def _offspring(self, k: int, is_hopeless: bool) -> list[tuple[Boxes, Layers]]:
        box, layers = self.net.boxes[k], of_box(self.net.layers, k)
        nodes = self._nodes_to_share(k) if is_hopeless else self.points[:0]
        if not len(nodes):
            return [(box, layers)]
        pool = self.model.inputs.undo(self._sample(box, POOL * self.weights).points)
        return one_box.halved(box, layers, np.concatenate([nodes, pool[box.holds(pool)]]))

    def _arguments(
        self, boxes: Boxes, k: int, layers: Layers, is_new: bool, goal: float, steps: int
    ) -> PyTree:
        """What `train` takes for box k."""
        box = boxes[k]
        pool = self._sample(box, POOL * self.weights)
        x = self.model.inputs.undo(pool.points)
        offset, factor = self.model.affine(pool.points, np.full(len(x), box.components))
        wanted = np.divide(
            pool.stencil @ self.target - offset, factor, out=np.zeros(len(x)), where=factor != 0
        )
        subgrid = self.subgrid[self.dofs.field_of_component[box.components]]
        trust = np.where(pool.is_node, 1, goal / max(subgrid, goal))
        masses = pool.volumes * (trust * boxes.shares(k, x) * factor) ** 2
        shape = self.round, ROWS * self.weights
        return *one_box.arguments(layers, box.local(x), wanted, masses, shape, is_new, self._rng(k)), steps

    def _sample(self, box: Boxes, count: int, is_test: bool = False) -> Sample:
        """A box keeps its samples from round to round, and a resumed run draws the same ones."""
        corners = self.model.inputs.apply(box.corners)
        name = self.dofs, int(box.components), corners.tobytes()
        samples = self._kept.setdefault(name, self._drawn.get(name, {}))
        if (count, is_test) not in samples:
            rng = np.random.default_rng([self.problem.context.seed, box.components, crc32(name[2]), is_test])
            samples[count, is_test] = Sample.drawn(self.problem.system, box.components, corners, count, rng)
        return samples[count, is_test]
