"""The error of a classical solution, from its distance to those of lower degrees."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.sparse as sp

from jaxprec.core.iterate import ratio
from jaxprec.system import DofMap, System

MOST_SPREADS = 2.0  # a field's norm counts as at most this many times its spread
ROUNDING = 1e-11  # the error that a solve may leave, relative to a field's norm
SAFETY = 1.5  # on the estimate, as the next ratio of two changes is often larger than the last
SLOWEST_RATE = 0.75  # the largest ratio of two successive changes that is believed


@dataclass(frozen=True)
class Norm:
    """The L2 norm of each field, by a rule on the nodes. Values have a row for each of some times.

    Attributes:
        dofs: of the values.
        volumes: (N,) each unknown's share of the domain.
    """

    dofs: DofMap
    volumes: np.ndarray

    @classmethod
    def at(cls, points: np.ndarray, volumes: np.ndarray, fields: dict[str, int]) -> Norm:
        """The norm of rows that hold all the components at each of some points."""
        outputs = sum(fields.values())
        components = np.tile(np.arange(outputs), len(points))
        return cls(DofMap(points.repeat(outputs, axis=0), components, fields), volumes.repeat(outputs))

    def __call__(self, values: np.ndarray) -> np.ndarray:
        """Each field's root mean square."""
        unit = abs(values).max() or 1  # whose square may not be a float
        return unit * np.sqrt(self.dofs.by_field(self._means((values / unit) ** 2)))

    @property
    def weights(self) -> np.ndarray:
        """(N,) each unknown's weight in the mean square of its field."""
        dofs = self.dofs
        components_in_field = np.array(list(dofs.fields.values()))[dofs.field_of_unknown]
        return self._shares / components_in_field

    def sizes(self, values: np.ndarray, errors: np.ndarray | float = np.inf) -> np.ndarray:
        """Each field's scale for relative errors: its norm, limited so that an offset cannot flatter them.

        A tiny spread is taken for rounding, unless it is well above the fields' `errors`. An unknown that
        is one number may well be zero, and so is held against the largest field.
        """
        norms = self(values)
        spreads = self(values - self._means(values)[self.dofs.components])
        is_constant = (spreads < 100 * ROUNDING * norms) & (spreads <= 5 * errors)
        sizes = np.where(is_constant, norms, np.minimum(norms, MOST_SPREADS * spreads))
        is_number = self.dofs.by_field(np.bincount(self.dofs.components, self.volumes > 0)) == 1
        is_rounding = norms < ROUNDING * norms.max()
        return np.where(is_number | is_rounding, norms.max(), sizes)

    def relative(self, errors: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Each field's relative error at the worst time. A field counts as no smaller than on average."""
        sizes = self.sizes(values, self(errors))
        if len(values) == 1:
            return ratio(self(errors), sizes)
        mean = self._means(values)[self.dofs.components]
        by_time = []
        for error, row in zip(errors[:, None], values[:, None], strict=True):
            sizes_now = np.minimum(self(row), MOST_SPREADS * self(row - mean))
            by_time.append(ratio(self(error), np.maximum(sizes_now, sizes)))
        return np.max(by_time, axis=0)

    def _means(self, values: np.ndarray) -> np.ndarray:
        """Each component's mean over the domain and the times."""
        return self._averaging @ values.mean(axis=0)

    @cached_property
    def _averaging(self) -> sp.csr_array:
        """The matrix (components, N) that takes each component's mean over the domain."""
        return sp.csr_array((self._shares, (self.dofs.components, np.arange(len(self.volumes)))))

    @property
    def _shares(self) -> np.ndarray:
        """(N,) each unknown's share of its component's volume."""
        components = self.dofs.components
        return self.volumes / np.bincount(components, self.volumes)[components]


def random_sample(system: System, count: int) -> tuple[np.ndarray, Norm]:
    """About `count` random points of the domain, and the norm of rows of all the components at each."""
    interpolant = system.interpolant
    assert interpolant is not None
    nodes = interpolant.mesh.geometry
    corners = nodes.min(axis=(0, 1)), nodes.max(axis=(0, 1))
    x, volumes, _ = interpolant.sample(*corners, count, np.random.default_rng(0))
    return x, Norm.at(x, volumes, system.dofs.fields)


def contraction(changes: Sequence[np.ndarray]) -> np.ndarray:
    """Each field's ratio of the last change to the one before. With only one, a half is assumed."""
    if len(changes) < 2:
        return np.full(len(changes[-1]), 0.5)
    return np.minimum(ratio(changes[-1], changes[-2]), SLOWEST_RATE)


def remaining_error(changes: Sequence[np.ndarray]) -> np.ndarray:
    """Each field's error after the last of the `changes` from degree to degree: the sum of those to come.

    They are taken to shrink geometrically, with two reservations. By a symmetry one degree may add nothing,
    so the changes before it count too. And changes that have stalled and still shrink slowly, as where a
    coefficient jumps inside cells, show no convergence at all.
    """
    rate = contraction(changes)
    errors = changes[-1] * rate / (1 - rate)
    if len(changes) < 2:
        return errors
    errors = SAFETY * errors
    if len(changes) < 3:
        return errors
    from_earlier = changes[-2] * np.minimum(contraction(changes[:-1]) ** 2, rate**0.5)
    recent = np.array(changes[-4:])
    has_stalled = np.maximum.accumulate(ratio(recent[1:], recent[:-1]) > SLOWEST_RATE)
    since_stalling = (has_stalled * recent[1:]).sum(axis=0) * (rate > SLOWEST_RATE / 2)
    return np.max([errors, from_earlier, since_stalling], axis=0)
