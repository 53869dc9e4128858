"""The part of a system that one of several processes assembles."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np

from jaxprec import linalg
from jaxprec.linalg.partition import OVERLAP, Partition, SplitMatrix, splits
from jaxprec.mapping import Devices, cpu_scope
from jaxprec.processes import Processes
from jaxprec.system.discretisation import Discretisation
from jaxprec.system.dofmap import DofMap
from jaxprec.system.residual import ResidualArgs, finite, refuse_infinite


@dataclass(eq=False)
class Share:
    """The `terms` that make this process's own rows, and those of its devices' overlap.

    Attributes:
        steady: the values at which a steady system was last linearised, and its matrix and right-hand side.
    """

    partition: Partition
    select: Callable[[], Discretisation]
    steady: tuple[np.ndarray, SplitMatrix, np.ndarray] | None = field(default=None, repr=False)

    @classmethod
    def of(
        cls, whole: Discretisation | None, interpolant: Any, dofs: DofMap, devices: Devices
    ) -> Share | None:
        """None if one process has all the devices, or each must assemble everything."""
        if not (whole and whole.can_split and Processes.of(devices).count > 1 and splits(len(dofs), devices)):
            return None
        partition = Partition.of(dofs.points, devices)
        return cls(partition, partial(whole.around, partition.is_own, OVERLAP, interpolant))

    @cached_property
    def terms(self) -> Discretisation:
        return self.select()

    def release(self) -> None:
        """Free the `terms`, which are selected again if they are needed."""
        vars(self).pop("terms", None)

    def residual(self, inputs: ResidualArgs) -> np.ndarray:
        with cpu_scope():
            return self.partition.completed(np.asarray(self.terms.residual(inputs)))

    def tangent(self, inputs: ResidualArgs, dofs: DofMap) -> tuple[np.ndarray, SplitMatrix]:
        with cpu_scope():
            residual, matrix = self.terms.linearise(inputs)
        rows = np.asarray(matrix.indices)[~np.isfinite(np.asarray(matrix.data)), 0]
        refuse_infinite("A coefficient", np.sort(self.partition.processes.joined([rows])), inputs, dofs)
        residual = finite(self.partition.completed(np.asarray(residual)), inputs, dofs)
        return residual, SplitMatrix(linalg.to_scipy(matrix), self.partition)
