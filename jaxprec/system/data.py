"""Args that hold a value for each cell or node, and what any arg is at one point."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self
from weakref import WeakKeyDictionary

import jax
import jax.numpy as jnp
import numpy as np

from jaxprec.elements.lagrange import standard
from jaxprec.elements.polynomials import Polynomials
from jaxprec.errors import InputError
from jaxprec.frozen import Frozen
from jaxprec.kernels import array_module
from jaxprec.mesh import Mesh, SpaceTimeMesh
from jaxprec.mesh.locate import nearest, tree_of
from jaxprec.mesh.nodes import cell_nodes
from jaxprec.mesh.refined import RefinedMesh
from jaxprec.system.at import Values
from jaxprec.typing import Numbers, PyTree

Place = tuple[Numbers, Numbers]
"""The cell that holds a point, and the point's reference coordinates (d,) there."""

HIGHEST_DEGREE = 8  # of a PerNode

locators = WeakKeyDictionary[Mesh, Callable[[jax.Array], tuple[jax.Array, ...]]]()
"""By mesh, a pure JAX function that finds a point's `Place`. Other meshes are searched by their cell tree."""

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


@jax.tree_util.register_static
@dataclass(frozen=True)
class SolutionArg:
    """A steady solution as an arg: a function of the point that may have several components."""

    function: Frozen

    def __call__(self, x: jax.Array) -> jax.Array:
        return self.function(x)


def example_value(function: object) -> np.ndarray:
    """For an arg that is a function, ones in the shape and the dtype of its value at a point."""
    if not isinstance(function, SolutionArg):
        return np.ones(())
    result: Any = function.function.program.outvars[0].aval
    return np.ones(result.shape, result.dtype)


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


def places_of(args: Values, points: Numbers) -> Place | None:
    """The `Place`s of points (n, d), found on the host, which is much faster than in compiled code.

    None if the args hold no mesh data, or the points are traced.
    """
    mesh = next((data.mesh for data in mesh_data(args)), None)
    return nearest(mesh, points) if mesh and isinstance(points, np.ndarray) else None


def args_at(args: Values, x: Numbers, place: Place | None = None) -> Values:
    """What `at.args` holds at the point `x`. Unless its `place` is given, the mesh is searched for it."""
    data = mesh_data(args) if place is None else []
    if data:
        mesh = data[0].mesh
        assert mesh is not None
        cell, xi, *_ = (locators.get(mesh) or tree_of(mesh))(jnp.asarray(x))
        place = cell, xi

    def leaf_value(leaf: PyTree) -> PyTree:
        return leaf.at(*place) if place and is_mesh_data(leaf) else leaf

    def value(arg: PyTree) -> PyTree:
        if callable(arg):
            return jnp.reshape(arg(x), example_value(arg).shape)
        return jax.tree.map(leaf_value, arg, is_leaf=is_mesh_data)

    return {name: value(arg) for name, arg in args.items()}


def read_args(args: Values, reads: PyTree, at_nodes: str | None = None) -> Values:
    """The args, with ones in place of the functions and the mesh data that some code does not read.

    Args:
        args: the system's.
        reads: in the structure of `at.args`, whether the code depends on each entry.
        at_nodes: if the code is evaluated where cells meet, its name. It must then read no `PerCell`.
    """

    def kept(name: str, is_read: bool, arg: PyTree) -> PyTree:
        if not is_read and callable(arg):
            return example_value(arg)
        if not is_read and is_mesh_data(arg):
            return np.ones(arg.values.shape[1:], arg.values.dtype)
        if at_nodes and isinstance(arg, PerCell):
            raise InputError(
                f"{at_nodes} reads the arg {name!r} at nodes, where cells meet and a PerCell has no one "
                "value. Give it as a PerNode, a number or a function of the point."
            )
        return arg

    return {name: jax.tree.map(partial(kept, name), reads[name], arg) for name, arg in args.items()}


def without_functions(args: Values) -> Values:
    """The args with an example of each function's value, so that the leaves have the dtypes of `at.args`."""
    return {name: example_value(arg) if callable(arg) else arg for name, arg in args.items()}


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class PointArgs:
    """The args without their data on the mesh, so that compiled code does not depend on that."""

    shared: Values

    @classmethod
    def split(cls, args: Values, places: Callable[[], Place] | None) -> tuple[PointArgs, PyTree]:
        """The args that all points share, and the mesh data with a row for each of the `places`.

        With no `places` the data stay among the shared args, and `at` searches the mesh for its point.
        """
        if places is None or not mesh_data(args):
            return cls(args), None
        cells, xi = places()
        shared = jax.tree.map(lambda arg: None if is_mesh_data(arg) else arg, args, is_leaf=is_mesh_data)
        data = jax.tree.map(
            lambda arg: arg.at(cells, xi) if is_mesh_data(arg) else None, args, is_leaf=is_mesh_data
        )
        return cls(shared), data

    def at(self, x: jax.Array, data: PyTree) -> Values:
        """What `at.args` holds at the point x, given its row of the `data` from `split`."""
        if data is None:
            return args_at(self.shared, x)

        def merged(shared: PyTree, at_point: PyTree) -> PyTree:
            return at_point if shared is None else shared

        return args_at(jax.tree.map(merged, self.shared, data, is_leaf=lambda leaf: leaf is None), x)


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
