"""Args that hold a value for each cell or node, and what any arg is at one point."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Self
from weakref import WeakKeyDictionary

import jax
import jax.numpy as jnp
import numpy as np

from jaxprec.elements.lagrange import standard
from jaxprec.errors import InputError
from jaxprec.mesh import Mesh, SpaceTimeMesh
from jaxprec.mesh.locate import nearest
from jaxprec.mesh.nodes import cell_nodes
from jaxprec.nets.cell_tree import CellTree, Polynomials
from jaxprec.system.field import Values
from jaxprec.tracing import depends_on_input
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
    def at(self, cell: Numbers, xi: Numbers) -> jax.Array:
        """The value at one `Place`."""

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

    def at(self, cell: Numbers, xi: Numbers) -> jax.Array:
        return jnp.asarray(self.values)[cell]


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

    def at(self, cell: Numbers, xi: Numbers) -> jax.Array:
        degree = self.mesh and _degree(self.mesh, len(self.values))
        assert self.mesh is not None and degree
        shares = Polynomials.of(standard(self.mesh.reference_cell, degree))(xi)
        own = jnp.asarray(self.values)[jnp.asarray(_nodes[self.mesh][degree])[cell]]
        return own[0] + (jnp.moveaxis(own - own[0], 0, -1) * shares).sum(axis=-1)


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
        if mesh not in locators:
            locators[mesh] = CellTree.of(mesh.geometry, mesh.element)
        cell, xi, *_ = locators[mesh](jnp.asarray(x))
        place = cell, xi

    def value(leaf: PyTree) -> PyTree:
        return leaf.at(*place) if place and is_data(leaf) else leaf

    return {
        name: jnp.reshape(arg(x), ()) if callable(arg) else jax.tree.map(value, arg, is_leaf=is_data)
        for name, arg in args.items()
    }


def at_node(
    function: Callable[[Values], jax.Array], args: Values, x: Numbers, what: str, place: Place | None = None
) -> jax.Array:
    """`function` of the args at a point that cells share. It must not read a `PerCell`."""
    leaves, structure = jax.tree.flatten(args, is_data)
    blanks = [np.ones(a.values.shape[1:], a.values.dtype) if is_data(a) else a for a in leaves]

    def reads(k: int) -> bool:
        def probed(value: Numbers) -> jax.Array:
            return function(args_at(jax.tree.unflatten(structure, [*blanks[:k], value, *blanks[k + 1 :]]), x))

        return depends_on_input(probed, blanks[k])

    own = jax.tree.unflatten(
        structure, [a if is_data(a) and reads(k) else blanks[k] for k, a in enumerate(leaves)]
    )
    for name, arg in own.items():
        if any(isinstance(data, PerCell) for data in mesh_data(arg)):
            raise InputError(
                f"{what} reads the arg {name!r} at nodes, where cells meet and a PerCell has no one value. "
                "Give it as a PerNode, a number or a function of the point."
            )
    return function(args_at(own, x, place))


def _degree(mesh: Mesh, nodes: int) -> int | None:
    """That of the Lagrange elements that have so many nodes on the mesh."""
    known = _nodes.setdefault(mesh, {})
    for degree in range(1, HIGHEST + 1):
        if degree not in known:
            known[degree] = cell_nodes(mesh.cells, standard(mesh.reference_cell, degree)).astype(np.int32)
        if (found := known[degree].max() + 1) >= nodes:
            break
    return degree if found == nodes else None
