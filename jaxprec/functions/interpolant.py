"""How a discretisation extends the unknowns' values to any point."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, ClassVar, Self

import jax
import numpy as np
import scipy.sparse as sp

from jaxprec.functions.function import Places
from jaxprec.mesh import Mesh
from jaxprec.typing import Numbers, PyTree

Stencils = Sequence[tuple[Numbers, Numbers]]
"""For each component, the unknowns (n, k) that make it at each point, and their shares (n, k, ...)."""


class Interpolant(ABC):
    """The basis functions of a discretisation. All but `traced_stencils` runs on the host, in float64."""

    kind: ClassVar[str]  # its name in stored solutions. Defining the subclass registers it
    kinds: ClassVar[dict[str, type[Interpolant]]] = {}

    if TYPE_CHECKING:  # a subclass has it as a field or as a property

        @property
        def mesh(self) -> Mesh:
            """The domain, for pictures and export."""

    def __init_subclass__(cls) -> None:
        cls.kinds[cls.kind] = cls

    @property
    @abstractmethod
    def components(self) -> np.ndarray:
        """Which component each unknown is, (N,)."""

    @property
    @abstractmethod
    def degrees(self) -> list[int]:
        """Each field's polynomial degree, or on a grid its order of accuracy."""

    @abstractmethod
    def raised(self, extra: int) -> Self:
        """The interpolant of `extra` degrees more, or on a grid of twice as many orders of accuracy more."""

    @property
    def coarse(self) -> Self:
        """The interpolant on the user's own mesh, if this one is on a refinement of it. Else this one."""
        return self

    @abstractmethod
    def refinement(self) -> dict[str, np.ndarray]:
        """The arrays from which `refined` rebuilds this interpolant's mesh out of the user's own."""

    @abstractmethod
    def refined(self, arrays: Mapping[str, np.ndarray]) -> Self:
        """The interpolant on the mesh or the grid whose `refinement` gave these `arrays`."""

    @abstractmethod
    def transfer(self, other: Self) -> sp.csr_array:
        """The matrix that interpolates from these unknowns to those of another degree, mesh or grid."""

    @abstractmethod
    def cell_unknowns(self, component: int) -> np.ndarray:
        """A component's unknowns in each cell of `mesh`, (m, k)."""

    @abstractmethod
    def locate(self, points: np.ndarray) -> Places | None:
        """Where some points lie, if `stencils` needs to know. One outside the domain is an error."""

    @abstractmethod
    def drawn_in(self, points: np.ndarray) -> tuple[np.ndarray, Places | None]:
        """Any points, with those that lie outside moved near the boundary, and their places."""

    @abstractmethod
    def stencils(
        self, points: np.ndarray, places: Places | None = None
    ) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each component, the unknowns (n, k) that make its value at each point, and their shares."""

    @abstractmethod
    def traced_stencils(self, points: Numbers, nodes: PyTree = None) -> tuple[Stencils, jax.Array]:
        """The `stencils` in JAX, and whether each point is in the domain. The cells' `nodes` may move."""

    @abstractmethod
    def jet_stencils(self, points: np.ndarray, places: Places | None) -> list[tuple[np.ndarray, np.ndarray]]:
        """The `stencils`, with the shares in the value and in each derivative, (n, k, 1 + d)."""

    def jets_by_cell(self, values: np.ndarray, places: Places) -> np.ndarray | None:
        """The jets (n, levels, components, 1 + d) of `values` (levels, N), faster than by `jet_stencils`.

        It serves `places` that are the same in cell after cell, as a quadrature's are, and else gives None.
        """
        return None

    @abstractmethod
    def sample(
        self, low: np.ndarray, high: np.ndarray, count: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray, list[tuple[np.ndarray, np.ndarray]]]:
        """About `count` random points of the domain between two corners, their volumes and their `stencils`.

        A sum over the points, weighted by the volumes, is an unbiased integral, up to a constant factor.
        """

    @property
    @abstractmethod
    def volumes(self) -> np.ndarray:
        """Each unknown's share of the domain, (N,), in the units of `sample`."""

    @abstractmethod
    def reached(self, points: np.ndarray) -> np.ndarray:
        """The points, with those that lie too far outside to be evaluated moved onto the domain."""

    @abstractmethod
    def to_arrays(self) -> dict[str, np.ndarray]: ...

    @classmethod
    @abstractmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self: ...

    def __call__(self, values: np.ndarray, points: np.ndarray) -> np.ndarray:
        """Values (N,) and points (n, d) to (n, components)."""
        columns = [(values[unknowns] * shares).sum(axis=1) for unknowns, shares in self.stencils(points)]
        return np.stack(columns, axis=1)
