"""A mesh whose points are a function of the args."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, fields, replace

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from jaxprec import system
from jaxprec.errors import InputError
from jaxprec.fem.discretisation import Discretisation
from jaxprec.fem.interpolant import Interpolant
from jaxprec.fem.space import MovedMesh, Space
from jaxprec.frozen import Frozen
from jaxprec.kernels import kernel
from jaxprec.mapping import pointwise
from jaxprec.mesh import Mesh, SpaceTimeMesh, curved
from jaxprec.mesh.newton import determinant
from jaxprec.system import System, example_of
from jaxprec.system.args import Args, current, on_mesh
from jaxprec.system.at import Named, Values
from jaxprec.system.data import Place
from jaxprec.system.point_args import args_at, read_args
from jaxprec.typing import Numbers, PyTree

Map = Callable[[jax.Array, Values], PyTree]
"""From a point (d,) of the given mesh, and the args there, to where that point lies."""

INSIDE = 0.999  # how far from a cell's centre to its nodes it is examined: at a node a sound cell may be flat


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Geometry(system.Geometry):
    """The user's `geometry=`, applied to the nodes that shape the cells. So straight cells stay straight.

    Attributes:
        function: the user's map of one point.
        mesh: the mesh as it was given.
        points: (n, d) its nodes, unmoved.
        places: where those nodes lie in its cells.
        cell_nodes: (m, nodes) the nodes of each cell.
        slopes: (p, nodes, d) the gradients of the cell's basis, at the points that are examined for folds.
        signs: (m, p) the signs of the unmoved cells' Jacobian determinants at those points.
    """

    function: Frozen = field(metadata={"static": True})
    mesh: Mesh = field(metadata={"static": True})
    points: Numbers
    places: Place
    cell_nodes: Numbers
    slopes: Numbers
    signs: Numbers

    @classmethod
    def of(cls, mesh: Mesh, given: Map, args: Args) -> Geometry:
        if not callable(given):
            raise InputError(f"geometry={given!r} must be a function (x, args) that returns the moved point.")
        if isinstance(mesh, SpaceTimeMesh):
            raise InputError("geometry= cannot move a space-time mesh. Give the mesh in space, and march.")

        def mapped(x: jax.Array, values: Values) -> jax.Array:
            result = given(x, Named(values))
            point = None if result is None else jnp.asarray(result)
            if point is None or point.size != mesh.dim or jnp.iscomplexobj(point):
                got = "None" if point is None else f"{point.dtype} of shape {point.shape}"
                raise InputError(f"geometry= must return one real point, of shape ({mesh.dim},), not {got}.")
            return point.reshape(mesh.dim).astype(float)

        element = mesh.element
        space = Space(mesh, element)
        centre = mesh.reference_cell.centre
        xi = centre + INSIDE * (element.nodes - centre)
        xi = xi[:1] if len(xi) == mesh.dim + 1 else np.vstack([xi, centre])
        return cls(
            Frozen(mapped, space.points[0], example_of(args)),
            mesh,
            space.points,
            space.places(np.arange(len(space.points))),
            space.cell_nodes.astype(np.int32),
            element.tabulate(xi)[1],
            np.sign(curved.determinants(element, mesh.geometry, xi)).astype(np.int8),
        )

    def nodes(self, args: Values) -> jax.Array:
        """The moved nodes of each cell, (m, nodes, d), in pure JAX."""
        args = read_args(args, self.function.reads[1], "geometry=")

        def moved(x: jax.Array, place: Place) -> jax.Array:
            return self.function(x, args_at(args, x, place))

        return pointwise(moved, self.points, self.places)[self.cell_nodes]

    def folded(self, nodes: jax.Array) -> jax.Array:
        """Whether each cell, (m,), has turned over anywhere, or is flat, or not finite."""
        offsets = (nodes - nodes[:, :1])[:, None, :, :, None]
        jacobians = (offsets * self.slopes[:, :, None]).sum(axis=2)
        volumes = determinant(jnp.moveaxis(jacobians, (-2, -1), (0, 1)))
        return ~((volumes * self.signs > 0) & jnp.isfinite(volumes)).all(axis=1)

    def moved_mesh(self, args: Args) -> MovedMesh:
        """The mesh at these `args`, on the host, or an error if it folds."""
        nodes, is_folded = jax.device_get(_examined(self, current(on_mesh(args, self.mesh))))
        if is_folded.any():
            first = is_folded.argmax()
            raise folding(self.mesh, is_folded.sum(), first, *self.mesh.geometry[first].mean(axis=0))
        mesh = self.mesh
        points = np.empty_like(mesh.points)
        points[mesh.cells], midpoints = np.split(nodes, mesh.cells.shape[1:], axis=1)
        parts = {f.name: getattr(mesh, f.name) for f in fields(Mesh) if f.init}
        parts |= {"points": points, "midpoints": midpoints if midpoints.size else None}
        return MovedMesh(**parts, unmoved=mesh)

    def reads(self, names: Iterable[str]) -> list[str]:
        return [name for name in names if any(jax.tree.leaves(self.function.reads[1][name]))]

    def placed(self, given: System) -> System:
        old = given.interpolant
        discretisation = given.discretisation
        assert isinstance(old, Interpolant) and isinstance(discretisation, Discretisation)
        mesh = self.moved_mesh(given.args)
        if np.array_equal(mesh.geometry, old.mesh.geometry):
            return given
        discretisation = MovingPoints.of(discretisation, old).moved(discretisation, mesh.geometry)
        interpolant = replace(old, mesh=mesh)
        return replace(
            given,
            function=Partial(Discretisation.linearise, discretisation),
            dofs=replace(given.dofs, points=interpolant.points),
            interpolant=interpolant,
            discretisation=discretisation,
            args=on_mesh(given.args, mesh),
        )


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class MovingPoints:
    """The points that move with the cells. Each set has its cells (k,) and their nodes' shares."""

    held: list[tuple[Numbers, Numbers]]  # the nodes of each Dirichlet condition
    fields: list[tuple[Numbers, Numbers]]  # the nodes of each field

    @classmethod
    def of(cls, discretisation: Discretisation, interpolant: Interpolant) -> MovingPoints:
        def shares(place: PyTree) -> tuple[Numbers, Numbers]:
            return place[0], interpolant.cells.element.tabulate(place[1])[0]

        return cls(
            [shares(condition.places) for condition in discretisation.constraints.prescribed],
            [shares(space.places(np.arange(len(space.points)))) for space, _ in interpolant.spaces],
        )

    def moved(self, discretisation: Discretisation, nodes: Numbers) -> Discretisation:
        """The discretisation on cells with these `nodes`, on the host or in JAX."""
        pairs = zip(discretisation.constraints.prescribed, self.held, strict=True)
        prescribed = [replace(condition, points=_interpolated(nodes, *held)) for condition, held in pairs]
        return replace(
            discretisation,
            integrals=[integral.moved(nodes) for integral in discretisation.integrals],
            constraints=replace(discretisation.constraints, prescribed=prescribed),
        )

    def points(self, nodes: Numbers) -> list[Numbers]:
        """The nodes of each field, (n, d)."""
        return [_interpolated(nodes, cells, shares) for cells, shares in self.fields]


def folding(mesh: Mesh, count: object, first: object, *centre: object) -> InputError:
    """The error for `count` folded cells, of which cell number `first` has this `centre` in `mesh`."""
    place = ", ".join(map(str, centre))
    return InputError(
        f"geometry= folds {count} of the {len(mesh.cells)} cells at these args: they turn over, collapse or "
        f"get a NaN. The first is cell {first}, at ({place}) in the given mesh. "
        "Move the points less, or spread the motion over more cells."
    )


def _interpolated(nodes: Numbers, cells: Numbers, shares: Numbers) -> Numbers:
    """The points (k, d) in which the `nodes` of `cells` (k,) have these `shares`."""
    return (nodes[cells, : shares.shape[1]] * shares[..., None]).sum(axis=1)


@kernel
def _examined(geometry: Geometry, args: Values) -> tuple[jax.Array, jax.Array]:
    """The moved nodes, and whether each cell has folded."""
    nodes = geometry.nodes(args)
    return nodes, geometry.folded(nodes)
