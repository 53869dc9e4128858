"""What the args are at one point, where a form or a given value reads them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import jax
import jax.numpy as jnp
import numpy as np

from jaxprec.errors import InputError
from jaxprec.frozen import Frozen
from jaxprec.mesh import Mesh
from jaxprec.mesh.locate import nearest, tree_of
from jaxprec.system.at import Values
from jaxprec.system.data import PerCell, Place, is_mesh_data, mesh_data
from jaxprec.typing import Numbers, PyTree

locators = WeakKeyDictionary[Mesh, Callable[[jax.Array], tuple[jax.Array, ...]]]()
"""By mesh, a pure JAX function that finds a point's `Place`. Other meshes are searched by their cell tree."""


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
