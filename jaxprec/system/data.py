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
from jaxprec.system.field import Values
from jaxprec.typing import Numbers, PyTree

Place = tuple[Numbers, Numbers]
"""The cell that holds a point, and the point's reference coordinates (d,) there."""

HIGHEST = 8  # degree of a PerNode

locators = WeakKeyDictionary[Mesh, Callable[[jax.Array], tuple[jax.Array, ...]]]()
"""For each mesh, what finds a point's `Place` in pure JAX: a tree of its cells, unless one is put here."""

_nodes = WeakKeyDictionary[Mesh, dict[int, np.ndarray]]()


@dataclass(frozen=True, eq=False, repr=False)
class MeshData(ABC):
    """A pytree whose one leaf is `values`. A system gives it the `mesh`."""

    values: Any
    mesh: Mesh | None = field(default=None, kw_only=True, compare=False, metadata={"static": True})

    @abstractmethod
    def on(self, mesh: Mesh, name: str) -> Self:
        """With its mesh, or an error if the values do not fit that."""

    @abstractmethod
    def at(self, cell: Numbers, xi: Numbers) -> Numbers:
        """The value at one `Place`, or at several, whose arrays have a first axis over them."""

    @abstractmethod
    def refined(self, mesh: RefinedMesh) -> Self:
        """The same function on a refinement of its mesh."""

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
        values, cells = self.values, len(mesh.cells)
        if isinstance(mesh, SpaceTimeMesh) and len(values) == len(mesh.boundaries["initial"]):
            values = values.repeat(cells // len(values), axis=0)
        if len(values) != cells:
            hint = " For values at its points, use PerNode." * (len(values) == len(mesh.points))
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
        values, points = 1.0 * self.values, len(mesh.points)
        if isinstance(mesh, SpaceTimeMesh) and len(values) == mesh.boundaries["initial"].max() + 1:
            values = values[np.arange(points) % len(values)]
        if _degree(mesh, len(values)) is None:
            hint = " For values in its cells, use PerCell." * (len(values) == len(mesh.cells))
            raise InputError(
                f"The arg {name!r} is a PerNode of {len(values)} values, but the mesh has {points} points, "
                f"and no degree gives that many nodes.{hint}"
            )
        return replace(self, values=values, mesh=mesh)

    def at(self, cell: Numbers, xi: Numbers) -> Numbers:
        degree = self.mesh and _degree(self.mesh, len(self.values))
        assert self.mesh is not None and degree
        xp = array_module()
        shares = Polynomials.of(standard(self.mesh.reference_cell, degree))(xp.asarray(xi)).T
        own = xp.asarray(self.values)[xp.asarray(_nodes[self.mesh][degree])[cell].T]
        return own[0] + ((own - own[0]).T * shares.T).T.sum(axis=0)

    def refined(self, mesh: RefinedMesh) -> Self:
        """Simplices cut from a cube need its degree for each axis."""
        degree = _degree(mesh.coarse, len(self.values)) or 1
        is_cut = mesh.reference_cell != mesh.coarse.reference_cell
        element = standard(mesh.reference_cell, min(degree * (mesh.dim if is_cut else 1), HIGHEST))
        nodes = cell_nodes(mesh.cells, element)
        cells, local = np.divmod(np.unique(nodes, return_index=True)[1], nodes.shape[1])
        refined = replace(self, values=np.asarray(self.at(*mesh.in_coarse(cells, element.nodes[local]))))
        return replace(refined, mesh=mesh)


@jax.tree_util.register_static
@dataclass(frozen=True)
class Sampled:
    """A steady solution as an arg: a function of the point that may have several components."""

    function: Frozen

    def __call__(self, x: jax.Array) -> jax.Array:
        return self.function(x)


def ones_of(function: object) -> np.ndarray:
    """Ones in the shape and the type that an arg which is a function has at a point."""
    if not isinstance(function, Sampled):
        return np.ones(())
    result: Any = function.function.program.outvars[0].aval
    return np.ones(result.shape, result.dtype)


def on_refined(args: Values, mesh: RefinedMesh) -> Values:
    """With each `PerCell` and `PerNode` on a refinement of its mesh."""
    with jax.ensure_compile_time_eval():
        return {
            name: arg
            if callable(arg)
            else jax.tree.map(lambda x: x.refined(mesh) if is_data(x) else x, arg, is_leaf=is_data)
            for name, arg in args.items()
        }


def is_data(node: object) -> bool:
    return isinstance(node, MeshData)


def mesh_data(args: Values) -> list[MeshData]:
    """The `PerCell`s and `PerNode`s anywhere in `args`."""
    return list(filter(is_data, jax.tree.leaves(args, is_data)))


def places(args: Values, points: Numbers) -> Place | None:
    """Those of points (n, d), if the args need them and the host can find them, which is much the faster."""
    mesh = next((data.mesh for data in mesh_data(args)), None)
    return nearest(mesh, points) if mesh and isinstance(points, np.ndarray) else None


def args_at(args: Values, x: Numbers, place: Place | None = None) -> Values:
    """What `at.args` holds at the point `x`. Unless its `place` is given, the mesh is searched for it."""
    if place is None and (data := mesh_data(args)):
        mesh = data[0].mesh
        assert mesh is not None
        cell, xi, *_ = (locators.get(mesh) or tree_of(mesh))(jnp.asarray(x))
        place = cell, xi

    def value(leaf: PyTree) -> PyTree:
        return leaf.at(*place) if place and is_data(leaf) else leaf

    return {
        name: jnp.reshape(arg(x), ones_of(arg).shape)
        if callable(arg)
        else jax.tree.map(value, arg, is_leaf=is_data)
        for name, arg in args.items()
    }


def read_args(args: Values, reads: PyTree, at_nodes: str | None = None) -> Values:
    """With ones in place of the functions and the data that some code does not read.

    Args:
        args: the system's.
        reads: in the structure of `at.args`, whether the code depends on each entry.
        at_nodes: if the code is evaluated where cells meet, its name. It must then read no `PerCell`.
    """

    def kept(name: str, is_read: bool, arg: PyTree) -> PyTree:
        if not is_read and (callable(arg) or is_data(arg)):
            return ones_of(arg) if callable(arg) else np.ones(arg.values.shape[1:], arg.values.dtype)
        if at_nodes and isinstance(arg, PerCell):
            raise InputError(
                f"{at_nodes} reads the arg {name!r} at nodes, where cells meet and a PerCell has no one "
                "value. Give it as a PerNode, a number or a function of the point."
            )
        return arg

    return {name: jax.tree.map(partial(kept, name), reads[name], arg) for name, arg in args.items()}


def kinds_of(args: Values) -> Values:
    """A pytree whose leaves have the types of those of `at.args`."""
    return {name: ones_of(arg) if callable(arg) else arg for name, arg in args.items()}


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class PointArgs:
    """The args without their data on the mesh, so that compiled code does not depend on that."""

    shared: Values

    @classmethod
    def split(cls, args: Values, places: Callable[[], Place] | None) -> tuple[PointArgs, PyTree]:
        """The shared args, and the data at some `places`. Without those, `at` will search for its point."""
        if places is None or not mesh_data(args):
            return cls(args), None
        cells, xi = places()
        shared = jax.tree.map(lambda arg: None if is_data(arg) else arg, args, is_leaf=is_data)
        own = jax.tree.map(lambda arg: arg.at(cells, xi) if is_data(arg) else None, args, is_leaf=is_data)
        return cls(shared), own

    def at(self, x: jax.Array, own: PyTree) -> Values:
        """What `at.args` holds at the point x, given its row of the data."""
        if own is None:
            return args_at(self.shared, x)
        merged = jax.tree.map(
            lambda a, b: b if a is None else a, self.shared, own, is_leaf=lambda a: a is None
        )
        return args_at(merged, x)


def _degree(mesh: Mesh, nodes: int) -> int | None:
    """That of the Lagrange elements that have so many nodes on the mesh."""
    known = _nodes.setdefault(mesh, {})
    for degree in range(1, HIGHEST + 1):
        if degree not in known:
            known[degree] = cell_nodes(mesh.cells, standard(mesh.reference_cell, degree)).astype(np.int32)
        if (found := known[degree].max() + 1) >= nodes:
            break
    return degree if found == nodes else None
