"""The part of a system that one of several processes assembles."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from jaxprec import linalg
from jaxprec.devices import Devices, cpu_scope
from jaxprec.linalg.partition import OVERLAP, Partition, SplitMatrix, splits
from jaxprec.processes import Processes
from jaxprec.system.args import Args, current
from jaxprec.system.discretisation import Discretisation
from jaxprec.system.dofmap import DofMap
from jaxprec.system.residual import ResidualArgs, finite, infinite_rows, refuse_infinite


class _TangentEquations(NamedTuple):
    state: np.ndarray
    matrix: SplitMatrix
    rhs: np.ndarray


@dataclass(eq=False)
class Share:
    """Assembles the rows that this process owns, and those of its devices' overlap, on the host.

    Every process must make the same calls. Each gets whole vectors, and its own rows of a matrix.

    Attributes:
        partition: which device owns each unknown.
        select_terms: gives the part of the discretisation that contributes to this process's rows.
    """

    partition: Partition
    select_terms: Callable[[], Discretisation]
    _last: _TangentEquations | None = field(default=None, repr=False)

    @classmethod
    def of(
        cls, whole: Discretisation | None, interpolant: Any, dofs: DofMap, devices: Devices
    ) -> Share | None:
        """This process's share. None if it has all the devices, or must assemble everything."""
        if not (whole and whole.can_split and Processes.of(devices).count > 1 and splits(len(dofs), devices)):
            return None
        partition = Partition.of(dofs.points, devices)
        return cls(partition, partial(whole.restricted, partition.is_own, OVERLAP, interpolant))

    def residual(self, inputs: ResidualArgs, args: Args) -> np.ndarray:
        """F, (N,)."""
        inputs = replace(inputs, args=current(args))
        with cpu_scope():
            return self.partition.completed(np.asarray(self._terms.residual(inputs)))

    def tangent(self, inputs: ResidualArgs, args: Args, dofs: DofMap) -> tuple[np.ndarray, SplitMatrix]:
        """F and its Jacobian. If either is not finite in any process, all of them raise the error."""
        inputs = replace(inputs, args=current(args))
        with cpu_scope():
            residual, matrix = self._terms.linearise(inputs)
        bad_rows = self.partition.processes.joined([infinite_rows(matrix)])
        refuse_infinite("A coefficient", np.sort(bad_rows), inputs, dofs)
        residual = finite(self.partition.completed(np.asarray(residual)), inputs, dofs)
        return residual, SplitMatrix(linalg.to_scipy(matrix), self.partition)

    def equations(
        self, u: np.ndarray, args: Args, dofs: DofMap, is_linear: bool
    ) -> tuple[SplitMatrix, np.ndarray]:
        """A and b of a steady system that is linearised at `u`. The latest are cached."""
        if self._last is None or self._last.state is not u:
            residual, matrix = self.tangent(ResidualArgs.steady(u), args, dofs)
            product = matrix @ u if u.any() else 0
            self._last = _TangentEquations(u, matrix, product - residual)
            if is_linear:
                del self._terms  # to free their memory: a linear solve needs only A and b
        return self._last.matrix, self._last.rhs

    @cached_property
    def _terms(self) -> Discretisation:
        return self.select_terms()
