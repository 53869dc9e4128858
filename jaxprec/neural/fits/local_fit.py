"""A round for `LocalMLPs`: measure each box's error, halve the slow boxes, and train those that miss."""

from functools import partial

import jax
import numpy as np

from jaxprec.core import Problem
from jaxprec.mapping import parallel_map
from jaxprec.neural.fits import box as one_box
from jaxprec.neural.fits.box import NO_CUT, Cut
from jaxprec.neural.fits.box_errors import GROSS_ERROR, BoxErrors
from jaxprec.neural.fits.fit import Fit, Memory
from jaxprec.neural.nets import LocalModel, Model
from jaxprec.neural.nets.boxes import Boxes
from jaxprec.neural.nets.local_mlps import Layers, forward, of_box, stacked
from jaxprec.neural.objectives.samples import Sample, Sampler
from jaxprec.neural.objectives.target import Target
from jaxprec.processes import Processes

ROWS_PER_WEIGHT = 3  # the size of a step's batch, for each weight of a box
POOL_PER_WEIGHT = 10  # the size of the pool of points from which the batches are drawn
TEST_POINTS = 300  # the other points, on which a box's error is measured. With under 32 boxes there are more
STEPS_PER_BOX = 150  # the steps within which a box should meet its share of the tolerance, or be halved
CONVERGENCE_RATE = 1.3  # a box's error falls about as this power of its steps
FEWEST_NODES_PER_WEIGHT = 0.25  # a box with fewer unknowns for each weight is not halved


class LocalFit(Fit):
    """Each box is fitted alone, where it has a share, and the blend's error is measured at other points.

    Both kinds of point lie inside the cells, where the target is interpolated. A march hands its values at
    the nodes from step to step, so it is fitted and measured there. Points inside its cells still count, as
    far as the interpolant is good enough for them.
    """

    round = 25

    def __init__(self, problem: Problem, target: Target, sampler: Sampler) -> None:
        super().__init__(problem, target)
        assert isinstance(target.iterate.field, LocalModel)
        self.model = jax.device_get(target.iterate.field)
        self.net = target.iterate.field.module
        boxes = self.net.boxes
        self.weights_per_box = self.model.size // len(boxes)
        self.sampler = sampler
        cache = problem.context.cache
        if cache.setdefault("covered", self.dofs) is not self.dofs:  # after `remesh`
            self.net.require_cover(self.model.inputs.undo(self.dofs.points), self.dofs.components)
            cache["covered"] = self.dofs
        count = TEST_POINTS * max(1, 64 >> len(boxes).bit_length())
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
        ages = memory.get("ages", np.zeros(len(ratios)))  # the steps that each box has taken
        predicted_ratios = ratios * np.minimum(ages / STEPS_PER_BOX, 1) ** CONVERGENCE_RATE
        children = self._children(np.flatnonzero(predicted_ratios > 1).tolist())
        parents = np.arange(len(children)).repeat(list(map(len, children)))
        boxes = stacked([box for siblings in children for box, _ in siblings])
        layers = [box_layers for siblings in children for _, box_layers in siblings]
        is_new = (boxes.radii != self.net.boxes.radii[parents]).any(axis=1)

        is_active = ratios[parents] > 1
        active = np.flatnonzero(is_active).tolist()
        jobs = [partial(self._job, boxes, k, layers[k], is_new[k], goal, steps) for k in active]
        devices = self.problem.context.devices
        trained = self.processes.shared(
            lambda part: parallel_map(one_box.train, [jobs[j] for j in part], devices), len(jobs), layers[0]
        )
        for k, box_layers in zip(active, trained, strict=True):
            layers[k] = box_layers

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
        if self.net.subdomains:
            return False
        count, _ = self._nodes_in(box)
        return count > FEWEST_NODES_PER_WEIGHT * self.weights_per_box

    def _children(self, slow: list[int]) -> list[list[tuple[Boxes, Layers]]]:
        """What takes each box's place: itself, or if it is `slow` and large enough, its halves."""
        boxes, layers = self.net.boxes, self.net.layers
        children = [[(boxes[k], of_box(layers, k))] for k in range(len(boxes))]
        cuts = self.processes.shared(lambda part: [self._cut(slow[j]) for j in part], len(slow), NO_CUT)
        for k, cut in zip(slow, cuts, strict=True):
            if any(cut.is_kept):
                children[k] = one_box.halved(boxes[k], of_box(layers, k), cut)
        return children

    def _cut(self, k: int) -> Cut:
        """How to halve box k: along the axis of largest curvature, keeping the halves that hold points."""
        box = self.net.boxes[k]
        layers = of_box(self.net.layers, k)
        if not self._can_halve(box):
            return NO_CUT
        sample = self._sample(box, POOL_PER_WEIGHT * self.weights_per_box)
        pool = self.model.inputs.undo(sample.points)
        _, nodes = self._nodes_in(box)
        x = np.concatenate([nodes, pool[box.holds(pool)]])
        curvatures = self._curvatures_of_target(box, layers, sample)
        if curvatures is None:
            curvatures = one_box.curvatures(layers, box.local(x[:: 1 + len(x) // 500]))
        axis = int(curvatures.argmax())
        lower, upper = box.halves(axis)
        return Cut(axis, (bool(lower.holds(x).any()), bool(upper.holds(x).any())))

    def _curvatures_of_target(self, box: Boxes, layers: Layers, sample: Sample) -> np.ndarray | None:
        """How much the target's slope varies along each axis. None if the box's MLP is a good guide."""
        if self.problem.system.interpolant is None or len(sample.points) < 2:
            return None
        offset, factor = self.model.affine(sample.points, np.full(len(sample.points), box.components))
        z = box.local(self.model.inputs.undo(sample.points))
        misfits = offset + factor * forward(layers, z) - sample.targets
        if misfits.std() <= GROSS_ERROR * sample.targets.std():
            return None
        gradients = self.sampler.gradients(box.components, sample.points)
        return gradients.std(axis=0) * np.ptp(sample.points, axis=0)

    def _job(
        self, boxes: Boxes, k: int, layers: Layers, is_new: bool, goal: float, steps: int
    ) -> tuple[Layers, one_box.Batches, int]:
        """The arguments of `train` for box k."""
        box = boxes[k]
        pool = self._sample(box, POOL_PER_WEIGHT * self.weights_per_box)
        x = self.model.inputs.undo(pool.points)
        offset, factor = self.model.affine(pool.points, np.full(len(x), box.components))
        targets = np.divide(pool.targets - offset, factor, out=np.zeros(len(x)), where=factor != 0)
        subgrid = self.test.subgrid[self.dofs.field_of_component[box.components]]
        confidence = np.where(pool.is_node, 1, goal / max(subgrid, goal))  # in the interpolant
        masses = pool.volumes * (confidence * boxes.shares(k, x) * factor) ** 2
        shape = self.round, ROWS_PER_WEIGHT * self.weights_per_box
        layers, batches = one_box.prepared(layers, box.local(x), targets, masses, shape, is_new, self._rng(k))
        return layers, batches, steps

    def _sample(self, box: Boxes, count: int, is_test: bool = False) -> Sample:
        return self.sampler.sample(box.components, self.model.inputs.apply(box.corners), count, is_test)
