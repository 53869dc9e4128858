"""Meshes of intervals, triangles and tetrahedra."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import permutations
from os import PathLike

import numpy as np
from numpy.typing import ArrayLike

from jaxprec.errors import InputError
from jaxprec.mesh import simplex
from jaxprec.mesh.grid import Grid
from jaxprec.mesh.names import WHOLE_BOUNDARY, Where, look_up, matching


@dataclass(frozen=True, eq=False)
class Mesh:
    """A conforming simplex mesh in 1, 2 or 3 dimensions. Cells may have either orientation.

    The constructor keeps the given numbering and refuses what it cannot use. `from_arrays` tidies first.

    Attributes:
        points: the vertices' coordinates, (n, d).
        cells: the vertices of each cell, (m, d + 1).
        boundaries: for each name, the vertices of its facets, (k, d). A named facet may lie inside the
            mesh. Unless given, "boundary" is the whole boundary.
        regions: for each name, the indices of its cells, (k,).
        midpoints: for curved (quadratic) cells, the point halfway along each edge, (m, edges, d), with the
            edges in the order (0, 1), (0, 2), ..., (1, 2), ... None for straight cells.
        numbers: the name that each number stands for, where a gmsh group has both.
    """

    points: np.ndarray
    cells: np.ndarray
    boundaries: Mapping[str, np.ndarray] = field(default_factory=dict)
    regions: Mapping[str, np.ndarray] = field(default_factory=dict)
    midpoints: np.ndarray | None = None
    numbers: Mapping[int, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        def store(name: str, value: object) -> None:
            object.__setattr__(self, name, value)

        store("points", as_coordinates(self.points))
        count = len(self.points)
        store("cells", as_indices("cells", self.cells, (self.dim + 1,), count))
        if self.midpoints is not None:
            store("midpoints", _midpoints(self.midpoints, len(self.cells), self.dim))
        self._check_cells()
        regions = {
            str(k): as_indices(f"region {k!r}", v, (), len(self.cells)) for k, v in self.regions.items()
        }
        store("regions", {name: np.unique(cells) for name, cells in regions.items()})
        named = {
            str(k): as_indices(f"boundary {k!r}", v, (self.dim,), count) for k, v in self.boundaries.items()
        }
        named = {name: np.unique(np.sort(facets, axis=1), axis=0) for name, facets in named.items()}
        store("boundaries", {WHOLE_BOUNDARY: self._outer_facets} | named)

    @classmethod
    def read(cls, path: str | PathLike[str], *, tags: str | None = None, merge: bool = False) -> Mesh:
        """Read a gmsh `.msh` or `.geo`, VTU, XDMF, Abaqus or Medit file, or another that meshio knows.

        Args:
            path: the file, whose suffix tells its format. Its groups become boundaries and regions.
            tags: the cell data whose whole numbers mark the groups, if not gmsh's or Medit's own.
            merge: join nodes that coincide, which otherwise leave a crack and draw a warning.
        """
        from jaxprec.mesh import read  # meshio is imported only by those who need it

        return read.from_file(path, tags, merge)

    @classmethod
    def from_geo(
        cls,
        path: str | PathLike[str],
        *,
        size: float | None = None,
        order: int | None = None,
        merge: bool = False,
    ) -> Mesh:
        """Mesh a gmsh script, with edges no longer than about `size`. `order=2` gives curved cells."""
        from jaxprec.mesh import read

        return read.from_geo(path, size, order, merge)

    @classmethod
    def from_arrays(
        cls,
        points: ArrayLike,
        cells: ArrayLike,
        boundaries: Mapping[str | int, ArrayLike] | None = None,
        regions: Mapping[str | int, ArrayLike] | None = None,
        *,
        merge: bool = False,
    ) -> Mesh:
        """A mesh from another program's arrays, tidied as a file would be.

        Unused points, repeated cells and a constant z are dropped. Triangles of 6 nodes and tetrahedra of 10
        follow VTK's order. `boundaries` holds the vertices of facets, (k, d), and `regions` rows of `cells`.
        """
        from jaxprec.mesh import read

        return read.from_arrays(points, cells, boundaries or {}, regions or {}, merge)

    @classmethod
    def box(cls, lower: ArrayLike, upper: ArrayLike, cells: ArrayLike, *, grading: ArrayLike = 0.0) -> Mesh:
        """The simplices of `Grid.box`, with its names for the sides."""
        return cls.from_grid(Grid.box(lower, upper, cells, grading=grading))

    @classmethod
    def from_grid(cls, grid: Grid) -> Mesh:
        """Cut each box of a grid into d! simplices around its diagonal, keeping the names of the sides."""
        numbers = np.arange(len(grid.points)).reshape(grid.shape)
        corners = numbers[(slice(-1),) * grid.dim].ravel()
        strides = [int(np.prod(grid.shape[axis + 1 :])) for axis in range(grid.dim)]
        paths = np.array([np.cumsum((0, *order)) for order in permutations(strides)])
        cells = (corners[:, None, None] + paths).reshape(-1, grid.dim + 1)
        facets = cells[:, simplex.local_facets(grid.dim)].reshape(-1, grid.dim)
        facets = facets[np.isin(facets, grid.nodes(WHOLE_BOUNDARY)).all(axis=1)]
        sides = {
            name: facets[np.isin(facets, nodes).all(axis=1)]
            for name, nodes in grid.boundaries.items()
            if name != WHOLE_BOUNDARY
        }
        return cls(grid.points, cells, sides)

    def extrude(self, times: ArrayLike) -> Mesh:
        """The space-time mesh over `times`, which become the last coordinate.

        Boundaries and regions keep their names and last for all times; so does "boundary". The two ends are
        "initial" and "final". Forms on it are written as for marching, with `u.dt`, `at.t` and `initial=`.
        """
        from jaxprec.mesh.extrude import extrude  # which builds on this module

        return extrude(self, times)

    @property
    def dim(self) -> int:
        return self.points.shape[1]

    @property
    def degree(self) -> int:
        """The polynomial degree of the map from the reference simplex to a cell."""
        return 1 if self.midpoints is None else 2

    @cached_property
    def geometry(self) -> np.ndarray:
        """The Lagrange nodes of that map for each cell, (m, nodes, d)."""
        corners = self.points[self.cells]
        return corners if self.midpoints is None else np.concatenate([corners, self.midpoints], axis=1)

    @cached_property
    def cell_edges(self) -> np.ndarray:
        """The mesh-wide number of each cell's edges, (m, edges)."""
        keys = self._keys(self.cells[:, simplex.local_edges(self.dim)])
        return np.unique(keys, return_inverse=True)[1].reshape(keys.shape)

    def facets(self, where: Where) -> tuple[np.ndarray, np.ndarray]:
        """For each facet that `where` selects, a cell it belongs to and its local number there."""
        if callable(where):
            vertices = matching(where, self.points, self._outer_facets, self.boundaries)
        else:
            vertices = look_up(self._name(where), self.boundaries, also=self.regions)
        keys, places, _ = self._facet_table
        wanted = self._keys(vertices)
        found = np.searchsorted(keys, wanted).clip(max=len(keys) - 1)
        if (stray := keys[found] != wanted).any():
            raise InputError(
                f"Boundary {where!r} has a facet {vertices[stray][0]} that is no side of a cell."
            )
        return np.divmod(places[found], self.dim + 1)

    def region(self, where: Where) -> np.ndarray | None:
        """The cells of the region that `where` names, or None if it names none."""
        if callable(where) or (name := self._name(where)) not in self.regions:
            return None
        if name in self.boundaries:
            raise InputError(f"{where!r} is both a boundary and a region of the mesh. Name them differently.")
        return self.regions[name]

    def _name(self, where: str | int) -> str:
        return str(where) if isinstance(where, str) else self.numbers.get(where, str(where))

    def _keys(self, vertices: np.ndarray) -> np.ndarray:
        """One integer for each set of vertices along the last axis, whatever their order."""
        ordered = np.moveaxis(np.sort(vertices, axis=-1), -1, 0)
        return np.asarray(np.ravel_multi_index(tuple(ordered), (len(self.points),) * len(ordered)))

    @cached_property
    def _facet_table(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each facet's key, its first place among the cells' facets, and how many cells share it."""
        keys = self._keys(self.cells[:, simplex.local_facets(self.dim)])
        return np.unique(keys.ravel(), return_index=True, return_counts=True)

    @cached_property
    def _outer_facets(self) -> np.ndarray:
        _, places, sharing = self._facet_table
        cell, local = np.divmod(places[sharing == 1], self.dim + 1)
        return self.cells[cell[:, None], simplex.local_facets(self.dim)[local]]

    def _check_cells(self) -> None:
        if unused := np.setdiff1d(np.arange(len(self.points)), self.cells).tolist():
            raise InputError(f"Point {unused[0]} of the mesh belongs to no cell ({len(unused)} such points).")
        spans = self.points[self.cells[:, 1:]] - self.points[self.cells[:, :1]]
        flat = np.abs(np.linalg.det(spans)) <= 1e-13 * np.linalg.norm(spans, axis=2).prod(axis=1)
        if flat.any():
            cell = flat.argmax()
            raise InputError(
                f"Cell {cell} has zero size: its corners are {self.points[self.cells[cell]].tolist()}."
            )
        if self._facet_table[2].max() > 2:
            raise InputError(
                "A facet of the mesh belongs to more than two cells: some cells overlap or repeat."
            )

    def __repr__(self) -> str:
        def parts(named: Mapping[str, np.ndarray]) -> str:
            numbers = {name: f" (number {number})" for number, name in self.numbers.items()}
            return ", ".join(f"{name!r}{numbers.get(name, '')}: {len(named[name])}" for name in sorted(named))

        kind = "curved " * (self.degree - 1) + ("intervals", "triangles", "tetrahedra")[self.dim - 1]
        spans = " x ".join(f"[{x.min():.8g}, {x.max():.8g}]" for x in self.points.T)
        regions = f"; cells in {parts(self.regions)}" if self.regions else ""
        return (
            f"{type(self).__name__}({len(self.points)} points, {len(self.cells)} {kind} in {spans}; "
            f"facets in {parts(self.boundaries)}{regions})"
        )


def as_coordinates(points: ArrayLike) -> np.ndarray:
    array = np.array(points, dtype=float)
    if array.ndim != 2 or not 1 <= array.shape[1] <= 3:
        raise InputError(f"A mesh's points must have shape (n, d) with d from 1 to 3, not {array.shape}.")
    if not np.isfinite(array).all():
        raise InputError(f"Point {np.argwhere(~np.isfinite(array))[0, 0]} of the mesh is not finite.")
    return array


def _midpoints(midpoints: ArrayLike, cells: int, dim: int) -> np.ndarray:
    array, shape = np.array(midpoints, dtype=float), (cells, len(simplex.local_edges(dim)), dim)
    if array.shape != shape or not np.isfinite(array).all():
        raise InputError(
            f"A mesh's midpoints must be finite and have shape {shape}; theirs is {array.shape}."
        )
    return array


def as_indices(what: str, indices: ArrayLike, row: tuple[int, ...], limit: int) -> np.ndarray:
    array = np.array(indices)
    if array.size == 0 or array.shape[1:] != row or array.ndim == 0 or array.dtype.kind not in "iu":
        expected = ", ".join(["k", *map(str, row)])
        raise InputError(
            f"The mesh's {what} must be integers of shape ({expected}) with k > 0, not {array.dtype} of "
            f"shape {array.shape}."
        )
    if array.min() < 0 or array.max() >= limit:
        raise InputError(
            f"The indices in the mesh's {what} run from {array.min()} to {array.max()}; they must lie "
            f"between 0 and {limit - 1}."
        )
    return array.astype(np.int64)
