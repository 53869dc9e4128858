"""What a Solution holds, which is all that storing, drawing and exporting one need."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import jax
import numpy as np

from jaxprec.functions import FieldFunction, Interpolant, Interpolated, OnMesh, Pieces, Places, Raised
from jaxprec.mesh import SpaceTimeMesh
from jaxprec.mesh.refined import RefinedMesh
from jaxprec.parametric.expansion import Expansion
from jaxprec.solution.report import Report
from jaxprec.system import DofMap, Parameter
from jaxprec.system.at import Values
from jaxprec.system.data import mesh_data, on_refined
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
    trained_on: RefinedMesh | None = field(default=None, kw_only=True)  # if `Auto` refined it for a network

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
            return self.nodal[None]
        if isinstance(self.function, Interpolated) and not isinstance(self.function, Raised):
            return self.function.values
        points, node = self.dofs.nodes
        with jax.enable_x64(True):
            if self.ranges and not isinstance(self.function, Expansion):
                return np.asarray(self(points))[None, node, self.dofs.components]
            return self.function.at_dofs(points, node, self.dofs.components)

    def __getstate__(self) -> dict[str, object]:
        """The state to pickle, without the user's functions, which may not pass to another process."""
        return vars(self) | {"given": {}}

    @property
    def space(self) -> int:
        """The dimensions of space, without a space-time mesh's time."""
        return self.dofs.dim - bool(self.interpolant and isinstance(self.interpolant.mesh, SpaceTimeMesh))

    @property
    def raised_by(self) -> int:
        """The degrees that the solve added to those of the system."""
        return self._nodal.raised_by if isinstance(self._nodal, OnMesh) else getattr(self._nodal, "extra", 0)

    @property
    def errors_by_cell(self) -> np.ndarray | None:
        """Each cell's part in the estimated error, (m,) as `mesh.cells`, or None. Their squares add up."""
        return self.function.errors if isinstance(self.function, Raised) else None

    def on_final_mesh(self) -> Self:
        """The solution with its interpolant and args on the refined mesh, whose cells `jets` then takes."""
        final = getattr(self._nodal, "interpolant", None)
        moves = isinstance(self.function, Expansion) and self.function.shape
        if final is None or self.interpolant is None or moves:
            return self
        if isinstance(final.mesh, RefinedMesh) and final.mesh is not self.interpolant.mesh:
            return replace(self, interpolant=final, args=on_refined(self.args, final.mesh))
        if final.kind == "grid" and not mesh_data(self.args):
            return replace(self, interpolant=final)
        return self

    @property
    def _nodal(self) -> FieldFunction:
        """The function, or a family's modes."""
        return self.function.modes if isinstance(self.function, Expansion) else self.function
