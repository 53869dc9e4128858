"""Args that hold a value for each cell or node."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from typing import Any, Self
from weakref import WeakKeyDictionary

import jax
import numpy as np

from jaxprec.elements.lagrange import standard
from jaxprec.elements.polynomials import Polynomials
from jaxprec.errors import InputError
from jaxprec.kernels import array_module
from jaxprec.mesh import Mesh, SpaceTimeMesh
from jaxprec.mesh.nodes import cell_nodes
from jaxprec.mesh.refined import RefinedMesh
from jaxprec.system.at import Values
from jaxprec.typing import Numbers, PyTree

Place = tuple[Numbers, Numbers]
"""The cell that holds a point, and the point's reference coordinates (d,) there."""

HIGHEST_DEGREE = 8  # of a PerNode

_cell_nodes_by_degree = WeakKeyDictionary[Mesh, dict[int, np.ndarray]]()


@dataclass(frozen=True, eq=False, repr=False)
class MeshData(ABC):
    """Values on a mesh, as a pytree whose one leaf is `values`. The system that takes them sets `mesh`."""

    values: Any
    mesh: Mesh | None = field(default=None, kw_only=True, compare=False, metadata={"static": True})

    @abstractmethod
    def on(self, mesh: Mesh, name: str) -> Self:
        """The data bound to `mesh`. If the values do not fit, an error that calls the arg `name`."""

    @abstractmethod
    def at(self, cell: Numbers, xi: Numbers) -> Numbers:
        """The value at one `Place`, or at several, whose arrays have a first axis over them."""

    @abstractmethod
    def refined(self, mesh: RefinedMesh) -> Self:
        """Data on a refinement of the mesh that represent the same function."""

    def __repr__(self) -> str:
        return f"{type(self).__name__}(values of shape {np.shape(self.values)})"


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False, repr=False)
class PerCell(MeshData):
    """An arg that is constant in each cell, such as a material's stiffness.

    Attributes:
        values: a number, vector or tensor for each of `mesh.cells`, (m, ...).

    Example:
        >>> k = jp.PerCell(np.linspace(1, 2, len(mesh.cells)))
        >>> sol = jp.solve(system.at(k=k), jp.Direct())
    """

    def on(self, mesh: Mesh, name: str) -> Self:
        values = self.values
        cells = len(mesh.cells)
        if isinstance(mesh, SpaceTimeMesh) and len(values) == len(mesh.boundaries["initial"]):
            values = values.repeat(cells // len(values), axis=0)
        if len(values) != cells:
            hint = " For values at its points, use PerNode." if len(values) == len(mesh.points) else ""
            raise InputError(
                f"The arg {name!r} is a PerCell of {len(values)} values, but the mesh has {cells} "
                f"cells.{hint}"
            )
        return replace(self, values=values, mesh=mesh)

    def at(self, cell: Numbers, xi: Numbers) -> Numbers:
        return array_module().asarray(self.values)[cell]

    def refined(self, mesh: RefinedMesh) -> Self:
        return replace(self, values=self.values[mesh.division.parents], mesh=mesh)


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False, repr=False)
class PerNode(MeshData):
    """An arg that is interpolated between nodes, such as a measured temperature.

    Attributes:
        values: a number, vector or tensor for each of `mesh.points` or `grid.points`, (n, ...). Or one for
            each node of a field of a higher degree, in the order of that field's unknowns.

    Example:
        >>> k = jp.PerNode(1 + mesh.points[:, 0] ** 2)
        >>> sol = jp.solve(system.at(k=k), jp.Direct())
    """

    def on(self, mesh: Mesh, name: str) -> Self:
        values = 1.0 * self.values
        points = len(mesh.points)
        if isinstance(mesh, SpaceTimeMesh) and len(values) == mesh.boundaries["initial"].max() + 1:
            values = values[np.arange(points) % len(values)]
        if _degree(mesh, len(values)) is None:
            hint = " For values in its cells, use PerCell." if len(values) == len(mesh.cells) else ""
            raise InputError(
                f"The arg {name!r} is a PerNode of {len(values)} values, but the mesh has {points} points, "
                f"and no degree gives that many nodes.{hint}"
            )
        return replace(self, values=values, mesh=mesh)

    def at(self, cell: Numbers, xi: Numbers) -> Numbers:
        degree = self.mesh and _degree(self.mesh, len(self.values))
        assert self.mesh is not None and degree
        xp = array_module()
        basis = Polynomials.of(standard(self.mesh.reference_cell, degree))(xp.asarray(xi)).T
        nodes = _cell_nodes_by_degree[self.mesh][degree]
        nodal = xp.asarray(self.values)[xp.asarray(nodes)[cell].T]
        # Relative to the first node, so that a constant is interpolated without rounding.
        return nodal[0] + ((nodal - nodal[0]).T * basis.T).T.sum(axis=0)

    def refined(self, mesh: RefinedMesh) -> Self:
        degree = _degree(mesh.coarse, len(self.values)) or 1
        if mesh.reference_cell != mesh.coarse.reference_cell:
            degree *= mesh.dim  # simplices that are cut from a cube need its degree for each axis
        element = standard(mesh.reference_cell, min(degree, HIGHEST_DEGREE))
        nodes = cell_nodes(mesh.cells, element)
        _, first_occurrence = np.unique(nodes, return_index=True)
        cells, local = np.divmod(first_occurrence, nodes.shape[1])
        values = self.at(*mesh.in_coarse(cells, element.nodes[local]))
        return replace(self, values=np.asarray(values), mesh=mesh)


def on_refined(args: Values, mesh: RefinedMesh) -> Values:
    """The args, with each `PerCell` and `PerNode` on a refinement of its mesh."""

    def refined(leaf: PyTree) -> PyTree:
        return leaf.refined(mesh) if is_mesh_data(leaf) else leaf

    with jax.ensure_compile_time_eval():
        return {
            name: arg if callable(arg) else jax.tree.map(refined, arg, is_leaf=is_mesh_data)
            for name, arg in args.items()
        }


def is_mesh_data(node: object) -> bool:
    return isinstance(node, MeshData)


def mesh_data(args: Values) -> list[MeshData]:
    """The `PerCell`s and `PerNode`s anywhere in `args`."""
    return list(filter(is_mesh_data, jax.tree.leaves(args, is_mesh_data)))


def _degree(mesh: Mesh, count: int) -> int | None:
    """The degree of the Lagrange elements that have `count` nodes on the mesh, if there is one."""
    cache = _cell_nodes_by_degree.setdefault(mesh, {})
    for degree in range(1, HIGHEST_DEGREE + 1):
        if degree not in cache:
            cache[degree] = cell_nodes(mesh.cells, standard(mesh.reference_cell, degree)).astype(np.int32)
        nodes = cache[degree].max() + 1
        if nodes >= count:
            return degree if nodes == count else None
    return None
