"""How far `LocalMLPs` are from their target between the nodes, and which boxes are to blame."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from jaxprec.core.estimate import relative_errors
from jaxprec.core.iterate import ratio
from jaxprec.neural.nets import LocalModel
from jaxprec.neural.nets.boxes import Cover
from jaxprec.neural.nets.local_mlps import forward, of_box
from jaxprec.neural.objectives.samples import Sample, Sampler
from jaxprec.processes import Processes
from jaxprec.system import DofMap

GROSS_ERROR = 0.3  # relative to the target's spread: an MLP with a larger error does not yet resemble it


@dataclass(frozen=True)
class BoxErrors:
    """The errors of the blend on test points, relative to each field's spread.

    Attributes:
        errors: each field's distance from the target.
        subgrid: each field's distance between the network and its own interpolant.
        losses: each box's part of its field's squared error.
        fields: the field of each box.
    """

    errors: np.ndarray
    subgrid: np.ndarray
    losses: np.ndarray
    fields: np.ndarray

    @classmethod
    def measured(
        cls, model: LocalModel, sampler: Sampler, sample: Callable[[int], Sample], processes: Processes
    ) -> BoxErrors:
        """The errors on a test `sample` for each box, by its number.

        If the samples hold nodes, as in a march, only those count. Each of the `processes` takes a part of
        the boxes.
        """
        dofs = sampler.system.dofs
        boxes = model.module.boxes
        if len(boxes) < processes.count:
            processes = Processes()
        numbers = processes.part(len(boxes))
        samples = [sample(k) for k in numbers]
        test = Sample.joined(samples)
        owners = np.repeat(numbers, [len(part.points) for part in samples])
        components = boxes.components[owners]
        covers = boxes.covers(model.inputs.undo(test.points), components)
        box_misfits = _box_misfits(model, covers, test, components)

        misfits = np.zeros(len(owners))
        volumes = np.zeros(len(owners))
        for k, cover in covers.items():
            misfits[cover.rows] += box_misfits[k]
            is_owned = owners[cover.rows] == k  # the samples overlap, so each counts for its box's share
            volumes[cover.rows] += test.volumes[cover.rows] * cover.shares * is_owned
        has_nodes = processes.largest([test.is_node.any()])
        quadrature = _Quadrature(dofs, components, volumes * (test.is_node == has_nodes), processes)

        scales = sampler.target.iterate.scales
        spreads = quadrature.spreads(test.targets)
        if scales is not None and sampler.system.is_time_dependent:  # a wave passes through zero
            spreads = np.maximum(spreads, scales / 10)
        errors = relative_errors(quadrature.rms(misfits), spreads, scales)
        squares = np.array([sampler.subgrid(model, component) for component in range(dofs.outputs)])
        subgrid = relative_errors(np.sqrt(dofs.by_field(squares)), spreads, scales)

        fields = dofs.field_of_component[boxes.components]
        parts = np.zeros(len(boxes))
        for k, cover in covers.items():
            parts[k] = quadrature.volumes[cover.rows] @ box_misfits[k] ** 2
        parts = processes.total(parts)
        fractions = ratio(parts, np.bincount(fields, parts)[fields])
        return cls(errors, subgrid, fractions * errors[fields] ** 2, fields)

    @property
    def is_mesh_too_coarse(self) -> bool:
        """Whether the mesh's interpolation error, and not a bad fit, explains the worst field's error."""
        worst = self.errors.argmax()
        return bool(self.errors[worst] < min(3 * self.subgrid[worst], GROSS_ERROR))

    def error_ratios(self, goal: float) -> np.ndarray:
        """Each box's error over its allowance, or zero in a field that meets the `goal`.

        A field's boxes have equal allowances, raised by what its better boxes leave unused.
        """
        ratios = np.zeros(len(self.losses))
        for field in np.flatnonzero(self.errors >= goal):
            losses = self.losses[self.fields == field]
            ordered = np.sort(losses)
            remaining = (0.8 * goal) ** 2 - (np.cumsum(ordered) - ordered)  # after the better boxes
            allowance = (remaining / np.arange(len(losses), 0, -1)).max()
            ratios[self.fields == field] = np.sqrt(losses / allowance)
        return ratios


@dataclass(frozen=True)
class _Quadrature:
    """A quadrature rule, each of whose points belongs to one component."""

    dofs: DofMap
    components: np.ndarray
    volumes: np.ndarray
    processes: Processes  # among which its points are split

    def means(self, x: np.ndarray) -> np.ndarray:
        """Each component's mean."""
        integrals = np.bincount(self.components, self.volumes * x, self.dofs.outputs)
        volumes = np.bincount(self.components, self.volumes, self.dofs.outputs)
        return ratio(*self.processes.total(np.array([integrals, volumes], float)))

    def rms(self, x: np.ndarray) -> np.ndarray:
        """Each field's root mean square."""
        return np.sqrt(self.dofs.by_field(self.means(x**2)))

    def spreads(self, x: np.ndarray) -> np.ndarray:
        """Each field's standard deviation."""
        return self.rms(x - self.means(x)[self.components])


def _box_misfits(
    model: LocalModel, covers: dict[int, Cover], test: Sample, components: np.ndarray
) -> dict[int, np.ndarray]:
    """For each box, its MLP less the target at the points that it covers, times its share there."""
    offset, factor = model.affine(test.points, components)
    layers = model.module.layers
    misfits = {}
    for k, (rows, z, shares) in covers.items():
        values = offset[rows] + factor[rows] * forward(of_box(layers, k), z)
        misfits[k] = shares * (values - test.targets[rows])
    return misfits
