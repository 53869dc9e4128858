"""What a Solution holds, which is all that storing, drawing and exporting one need."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from functools import cached_property

import jax
import numpy as np

from jaxprec.functions import FieldFunction, Interpolant, Pieces, Places
from jaxprec.local.expansion import Expansion
from jaxprec.mesh import SpaceTimeMesh
from jaxprec.solution.report import Report
from jaxprec.system import DofMap, Parameter
from jaxprec.system.field import Values
from jaxprec.typing import Numbers, Points


@dataclass(frozen=True, eq=False, repr=False)
class Contents(ABC):
    report: Report
    times: np.ndarray | None
    function: FieldFunction
    dofs: DofMap
    interpolant: Interpolant | None
    args: Values
    ranges: dict[str, Parameter]
    nodal: np.ndarray | None = None  # the values (N,) that a steady solution had when it was fitted
    given: Values = field(default_factory=dict, kw_only=True)  # the args that are functions, and not stored
    pieces: Pieces | None = field(default=None, kw_only=True)  # of a Runge-Kutta march

    @abstractmethod
    def by_name(self, points: np.ndarray) -> dict[str, np.ndarray]:
        """Each field at the points, (n, components), and then each one that was recovered."""

    @abstractmethod
    def __call__(self, points: Points) -> Numbers: ...

    @abstractmethod
    def jets(self, points: np.ndarray, places: Places | None = None) -> np.ndarray:
        """The values and derivatives (n, components, 1 + D) at points (n, D), in float64 on the host."""

    @cached_property
    def level_values(self) -> np.ndarray:
        """The unknowns at each level of the function, (levels, N)."""
        if self.nodal is not None:
            return np.asarray(self.nodal)[None]
        points, node = self.dofs.nodes
        with jax.enable_x64(True):
            if self.ranges and not isinstance(self.function, Expansion):
                return np.asarray(self(points))[None, node, self.dofs.components]
            return self.function.at_dofs(points, node, self.dofs.components)

    def __getstate__(self) -> dict[str, object]:
        """A user's functions would stop it from passing to another process."""
        return vars(self) | {"given": {}}

    @property
    def space(self) -> int:
        """The dimensions of space, without a space-time mesh's time."""
        return self.dofs.dim - bool(self.interpolant and isinstance(self.interpolant.mesh, SpaceTimeMesh))
