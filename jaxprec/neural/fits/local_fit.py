"""A round for `LocalMLPs`: judge the boxes, halve the hopeless, and train those that miss."""

from functools import partial
from itertools import compress

import jax
import numpy as np

from jaxprec.core import Problem
from jaxprec.mapping import side_by_side
from jaxprec.neural.fits import box as one_box
from jaxprec.neural.fits.box_errors import LOST, BoxErrors
from jaxprec.neural.fits.fit import Fit, Memory
from jaxprec.neural.nets import LocalModel, Model
from jaxprec.neural.nets.boxes import Boxes
from jaxprec.neural.nets.local_mlps import Layers, forward, of_box, stacked
from jaxprec.neural.objectives.samples import Sample, Sampler
from jaxprec.neural.objectives.target import Target
from jaxprec.processes import Processes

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
    """

    round = 25

    def __init__(self, problem: Problem, target: Target, sampler: Sampler) -> None:
        super().__init__(problem, target)
        assert isinstance(target.iterate.field, LocalModel)
        self.model = jax.device_get(target.iterate.field)
        self.net = target.iterate.field.module
        boxes = self.net.boxes
        self.weights = self.model.size // len(boxes)
        self.sampler = sampler
        cache = problem.context.cache
        if cache.setdefault("covered", self.dofs) is not self.dofs:  # after `remesh`
            self.net.require_cover(self.model.inputs.undo(self.dofs.points), self.dofs.components)
            cache["covered"] = self.dofs
        count = TEST * max(1, 64 >> len(boxes).bit_length())
        self.processes = Processes.of(problem.context.devices)
        self.test = BoxErrors.measured(
            self.model, sampler, lambda k: self._sample(boxes[k], count, is_test=True), self.processes
        )

    @property
    def errors(self) -> np.ndarray:
        return self.test.errors

    @property
    def advice(self) -> str:
        if self.test.is_mesh_too_coarse:
            return (
                f"The mesh is too coarse: between its nodes it leaves {self.test.subgrid.max():.1e} "
                "undecided. Raise the degree or the accuracy, or refine it."
            )
        if self.net.subdomains:
            return "Give LocalMLPs more subdomains=, or let it choose them."
        return "Refine the mesh where the solution is rough, or give LocalMLPs a larger width=."

    def can_grow(self, memory: Memory) -> bool:
        worst = self.net.boxes[self.test.losses.argmax()]
        return not self.test.is_mesh_too_coarse and self._can_halve(worst)

    def improved(self, memory: Memory, goal: float, steps: int) -> tuple[Model, Memory, int]:
        ratios = self.test.error_ratios(goal)
        ages = memory.get("ages", np.zeros(len(ratios)))
        is_hopeless = ratios * np.minimum(ages / LIFE, 1) ** RATE > 1
        children = self._children(np.flatnonzero(is_hopeless).tolist())
        parents = np.arange(len(children)).repeat(list(map(len, children)))
        boxes = stacked([box for family in children for box, _ in family])
        layers = [own for family in children for _, own in family]
        is_new = (boxes.radii != self.net.boxes.radii[parents]).any(axis=1)

        is_active = ratios[parents] > 1
        active = np.flatnonzero(is_active).tolist()
        jobs = [partial(self._job, boxes, k, layers[k], is_new[k], goal, steps) for k in active]
        devices = self.problem.context.devices
        trained = self.processes.shared(
            lambda own: side_by_side(one_box.train, [jobs[k] for k in own], devices), len(jobs), layers[0]
        )
        for k, own in zip(active, trained, strict=True):
            layers[k] = own

        net = self.net.holding(boxes, jax.tree.map(lambda w: w.astype(self.model.dtype), stacked(layers)))
        model = LocalModel.around(net, self.model.inputs, self.model.outputs, self.model.ansatz)
        ages = np.where(is_new, 0, ages[parents]) + steps * is_active
        return model, {"ages": ages}, steps * len(active)

    def _nodes_in(self, box: Boxes) -> tuple[int, np.ndarray]:
        """The number of a box's unknowns, and scaled points that outline them."""
        corners = self.model.inputs.apply(box.centres + np.outer([-1, 1], box.radii))
        count, points = self.sampler.nodes_in(box.components, corners)
        return count, self.model.inputs.undo(points)

    def _can_halve(self, box: Boxes) -> bool:
        return not self.net.subdomains and self._nodes_in(box)[0] > SPARSEST * self.weights

    def _children(self, hopeless: list[int]) -> list[list[tuple[Boxes, Layers]]]:
        """For each box itself, or if it is `hopeless` and large enough, those halves that hold points."""
        boxes = self.net.boxes
        children = [[(boxes[k], of_box(self.net.layers, k))] for k in range(len(boxes))]
        cuts = self.processes.shared(
            lambda own: [self._cut(hopeless[j]) for j in own], len(hopeless), np.zeros(3)
        )
        for k, (axis, *is_kept) in zip(hopeless, cuts, strict=True):
            if any(is_kept):
                children[k] = list(compress(one_box.halved(*children[k][0], int(axis)), is_kept))
        return children

    def _cut(self, k: int) -> np.ndarray:
        """The axis along which the function in box k bends most, and whether to keep each half across it."""
        box = self.net.boxes[k]
        layers = of_box(self.net.layers, k)
        if not self._can_halve(box):
            return np.zeros(3)
        sample = self._sample(box, POOL * self.weights)
        pool = self.model.inputs.undo(sample.points)
        x = np.concatenate([self._nodes_in(box)[1], pool[box.holds(pool)]])
        bends = self._bends_of_target(box, layers, sample)
        if bends is None:
            bends = one_box.bends(layers, box.local(x[:: 1 + len(x) // 500]))
        axis = int(bends.argmax())
        return np.array([axis, *(half.holds(x).any() for half in box.halves(axis))], float)

    def _bends_of_target(self, box: Boxes, layers: Layers, sample: Sample) -> np.ndarray | None:
        """How much the target's slope varies along each axis, if the box's MLP is too far off to tell."""
        if self.problem.system.interpolant is None or len(sample.points) < 2:
            return None
        offset, factor = self.model.affine(sample.points, np.full(len(sample.points), box.components))
        wanted = sample.wanted
        misses = offset + factor * forward(layers, box.local(self.model.inputs.undo(sample.points))) - wanted
        if misses.std() <= LOST * wanted.std():
            return None
        slopes = self.sampler.slopes(box.components, sample.points)
        return slopes.std(axis=0) * np.ptp(sample.points, axis=0)

    def _job(
        self, boxes: Boxes, k: int, layers: Layers, is_new: bool, goal: float, steps: int
    ) -> tuple[Layers, one_box.Batches, int]:
        """The arguments of `train` for box k."""
        box = boxes[k]
        pool = self._sample(box, POOL * self.weights)
        x = self.model.inputs.undo(pool.points)
        offset, factor = self.model.affine(pool.points, np.full(len(x), box.components))
        wanted = np.divide(pool.wanted - offset, factor, out=np.zeros(len(x)), where=factor != 0)
        subgrid = self.test.subgrid[self.dofs.field_of_component[box.components]]
        confidence = np.where(pool.is_node, 1, goal / max(subgrid, goal))  # in the interpolant
        masses = pool.volumes * (confidence * boxes.shares(k, x) * factor) ** 2
        shape = self.round, ROWS * self.weights
        layers, batches = one_box.prepared(layers, box.local(x), wanted, masses, shape, is_new, self._rng(k))
        return layers, batches, steps

    def _sample(self, box: Boxes, count: int, is_test: bool = False) -> Sample:
        return self.sampler.sample(box.components, self.model.inputs.apply(box.corners), count, is_test)
