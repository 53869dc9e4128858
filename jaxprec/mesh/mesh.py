"""Meshes of intervals, triangles and tetrahedra."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import permutations
from os import PathLike

import numpy as np
from numpy.typing import ArrayLike

from jaxprec.elements import Lagrange, ReferenceCell, simplex
from jaxprec.errors import InputError
from jaxprec.mesh import arrays, conformity, sheets, topology
from jaxprec.mesh.arrays import Parts, as_coordinates, as_indices
from jaxprec.mesh.convert import convert
from jaxprec.mesh.extrude import as_times, sweep
from jaxprec.mesh.grid import Grid
from jaxprec.mesh.groups import Contents
from jaxprec.mesh.names import WHOLE_BOUNDARY, Where, listing, look_up, matching

File = str | PathLike[str]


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
        node_sets: for each name, vertices (k, 1) or the ends of edges (k, 2). They take Dirichlet values,
            together with a boundary of the same name, and are too thin to integrate over.
        unread_tags: the file's cell data that could mark groups, for the message about an unknown name.
    """

    points: np.ndarray
    cells: np.ndarray
    boundaries: Mapping[str, np.ndarray] = field(default_factory=dict)
    regions: Mapping[str, np.ndarray] = field(default_factory=dict)
    midpoints: np.ndarray | None = None
    numbers: Mapping[int, str] = field(default_factory=dict)
    node_sets: Mapping[str, np.ndarray] = field(default_factory=dict)
    unread_tags: tuple[str, ...] = ()
    _outer: np.ndarray = field(init=False)

    def __post_init__(self) -> None:
        points = as_coordinates(self.points)
        count, dim = points.shape
        cells = as_indices("cells", self.cells, (dim + 1,), count)
        _check_cells(points, cells)
        midpoints = None if self.midpoints is None else _midpoints(self.midpoints, len(cells), dim)
        regions, boundaries = {}, {WHOLE_BOUNDARY: (outer := topology.outer_facets(cells))}
        for name, members in self.regions.items():
            regions[str(name)] = np.unique(as_indices(f"region {name!r}", members, (), len(cells)))
        for name, facets in self.boundaries.items():
            facets = as_indices(f"boundary {name!r}", facets, (dim,), count)
            boundaries[str(name)] = np.unique(np.sort(facets), axis=0)
        sets = {str(name): _node_set(name, rows, count) for name, rows in self.node_sets.items()}
        vars(self).update(points=points, cells=cells, midpoints=midpoints, node_sets=sets)  # being frozen
        vars(self).update(boundaries=boundaries, regions=regions, _outer=outer)

    @classmethod
    def read(cls, path: File, *, tags: str | None = None, merge: bool = False) -> Mesh:
        """Read a gmsh, Abaqus, Nastran, Exodus, MED, SU2, VTK or XDMF file, or another that meshio knows.

        Args:
            path: the file, whose suffix tells its format. Its groups become boundaries and regions.
            tags: the cell data whose whole numbers mark the groups, if not the format's own.
            merge: join nodes that coincide, which otherwise leave a crack and draw a warning.

        Raises:
            InputError: if the file is damaged, or holds cells other than simplices of degree 1 or 2.

        Example:
            `Mesh.read("plate.vtu", tags="material")`
        """
        from jaxprec.mesh import formats  # meshio is imported only by those who need it

        with formats.reading(path) as file:
            return cls._tidied(formats.load(file, tags), merge)

    @classmethod
    def from_geo(
        cls, path: File, *, size: float | None = None, order: int | None = None, merge: bool = False
    ) -> Mesh:
        """Mesh a gmsh script. It can call programs, so run only those that you trust.

        Args:
            path: the `.geo` file. Its physical groups become boundaries and regions.
            size: about the longest edge, in place of the script's `Mesh.MeshSizeMax` and of a mesh that
                the script makes itself.
            order: 1 for straight cells or 2 for curved ones, in place of the script's own.
            merge: as in `read`.

        Example:
            `Mesh.from_geo("plate.geo", size=0.05, order=2)`
        """
        from jaxprec.mesh import formats

        with formats.reading(path) as file:
            return cls._tidied(formats.msh.generate(file, size, order), merge)

    @classmethod
    def from_arrays(
        cls,
        points: ArrayLike,
        cells: ArrayLike,
        boundaries: Parts = None,
        regions: Parts = None,
        *,
        merge: bool = False,
    ) -> Mesh:
        """A mesh from another program's arrays. Unused points, repeated cells and a constant z are dropped.

        Args:
            points: the nodes' coordinates, (n, d).
            cells: the nodes of each cell, (m, d + 1), or in VTK's order (m, 6) or (m, 10) for curved cells.
            boundaries: for each name, the vertices of its facets, (k, d).
            regions: for each name, its rows of `cells`, (k,).
            merge: as in `read`.

        Example:
            >>> Mesh.from_arrays([0, 1, 3], [[0, 1], [1, 2]], {"tip": [[2]]})
            Mesh(3 points, 2 intervals in [0, 3]; facets in 'boundary': 2, 'tip': 1)
        """
        return cls._tidied(arrays.load(points, cells, boundaries, regions), merge)

    @classmethod
    def _tidied(cls, raw: Contents, merge: bool) -> Mesh:
        mesh = cls(**convert(raw, merge), unread_tags=raw.unread_tags)
        for message in (*raw.warnings, *conformity.faults(mesh.points, mesh.cells, mesh.geometry)):
            warnings.warn(message, stacklevel=3)
        return mesh

    @classmethod
    def box(cls, lower: ArrayLike, upper: ArrayLike, cells: ArrayLike, *, grading: ArrayLike = 0.0) -> Mesh:
        """The simplices of `Grid.box` with the same arguments, and its names for the sides.

        Example:
            >>> Mesh.box([0, 0], [2, 1], [4, 2]).cells.shape
            (16, 3)
        """
        return cls.from_grid(Grid.box(lower, upper, cells, grading=grading))

    @classmethod
    def from_grid(cls, grid: Grid) -> Mesh:
        """Cut each box of a grid into d! simplices around its diagonal, keeping the names of the sides."""
        numbers = np.arange(len(grid.points)).reshape(grid.shape)
        corners = numbers[(slice(-1),) * grid.dim].ravel()
        strides = [int(np.prod(grid.shape[axis + 1 :])) for axis in range(grid.dim)]
        paths = np.array([np.cumsum((0, *order)) for order in permutations(strides)])
        cells = (corners[:, None, None] + paths).reshape(-1, grid.dim + 1)
        outer = topology.outer_facets(cells)
        sides = {name: outer[np.isin(outer, nodes).all(axis=1)] for name, nodes in grid.boundaries.items()}
        return cls(grid.points, cells, sides)

    def extrude(self, times: ArrayLike) -> Mesh:
        """The space-time mesh over the increasing `times` (k,), which become the last coordinate.

        Boundaries and regions keep their names and last for all times; so does "boundary". The two ends are
        "initial" and "final". Forms on it are written as for marching, with `u.dt`, `at.t` and `initial=`.

        Example:
            >>> Mesh.box(0, 1, 4).extrude([0, 0.5, 1]).points.shape
            (15, 2)
        """
        levels = as_times(times)
        if self.dim == 3 or self.degree == 2 or isinstance(self, SpaceTimeMesh):
            raise InputError("Only intervals or straight triangles in space extrude. Use March instead.")
        if taken := {"initial", "final"} & {*self.boundaries, *self.regions, *self.node_sets}:
            raise InputError(f"The mesh's part {taken.pop()!r} has the name of an end in time. Rename it.")
        count, steps = len(self.points), len(levels) - 1
        cells = sweep(self.cells, count, steps)
        sides = {name: sweep(facets, count, steps) for name, facets in self.boundaries.items()}
        pieces = np.arange(len(cells)).reshape(len(self.cells), -1)
        return SpaceTimeMesh(
            np.c_[np.tile(self.points, (len(levels), 1)), np.repeat(levels, count)],
            cells,
            sides | {"initial": self.cells, "final": self.cells + count * steps},
            {name: pieces[members].ravel() for name, members in self.regions.items()},
            numbers=self.numbers,
            node_sets={name: sweep(rows, count, steps) for name, rows in self.node_sets.items()},
            unread_tags=self.unread_tags,
        )

    @property
    def dim(self) -> int:
        """The number of coordinates, d."""
        return self.points.shape[1]

    @property
    def degree(self) -> int:
        """The polynomial degree of the map from the reference simplex to a cell."""
        return 1 if self.midpoints is None else 2

    @property
    def reference_cell(self) -> ReferenceCell:
        """The cell of which all the mesh's are images."""
        return simplex(self.dim)

    @property
    def element(self) -> Lagrange:
        """The element whose basis maps the reference cell to each cell."""
        return Lagrange(self.reference_cell, self.degree)

    @cached_property
    def geometry(self) -> np.ndarray:
        """The Lagrange nodes of that map for each cell, (m, nodes, d)."""
        corners = self.points[self.cells]
        return corners if self.midpoints is None else np.concatenate([corners, self.midpoints], axis=1)

    @cached_property
    def cell_edges(self) -> np.ndarray:
        """The mesh-wide number of each cell's edges, (m, edges)."""
        return topology.number(self.cells[:, self.reference_cell.entities[1]])

    def facets(self, where: Where) -> tuple[np.ndarray, np.ndarray]:
        """The facets that `where` selects: a name, a number, or a predicate on the outer vertices.

        The normal of a facet points out of the cell that is given for it. Inside the mesh, the cells are
        chosen so that the normal keeps to one side of each sheet of connected facets. A sheet ends where
        three facets meet. The first of these rules that applies settles the side:

        1. A sheet that includes outer facets continues their outward normal.
        2. Its mean normal points towards +x, or else +y, or else +z, if that component exceeds 0.05.
        3. It points away from what the sheet encloses, as around an inclusion or a pipe.

        Returns:
            For each facet, a cell (k,) and its local number (k,) there.

        Example:
            >>> Mesh.box(0, 1, 4).facets("right")
            (array([3]), array([0]))
        """
        if not callable(where) and self._name(where) in self.node_sets.keys() - self.boundaries.keys():
            self.entities(where)  # a group that is not on the mesh has a message of its own
            raise InputError(
                f"{where!r} is a group of points or edges. It can carry a Dirichlet value, but no integral: "
                "spread a point load over a small boundary or region."
            )
        places = self._find(where, self.reference_cell.facets, self._facet_vertices(where))
        cells, sides = sheets.oriented(self.points, self.cells, places).T
        return cells, sides

    def entities(self, where: Where) -> list[tuple[np.ndarray, np.ndarray]]:
        """All that `where` selects: cells, or facets, edges and vertices.

        Returns:
            For each kind, a cell (k,) that holds each entity, and the entity's local vertices (k, j) there.
        """
        cell, name = self.reference_cell, None if callable(where) else self._name(where)
        if (cells := self.region(where)) is not None:
            # A number that a file also gives to points or nodes must not pin a region unasked.
            kinds = ["points", "edges"] * (len(cells) == len(self.cells)) + ["nodes"] * str(where).isdigit()
            if rivals := {f"{kind} {where}" for kind in kinds} & {*self.node_sets, *self.boundaries}:
                raise InputError(f"{where!r} is a region of the mesh. Did you mean {listing(rivals)}?")
            return [(cells, cell.entities[self.dim].repeat(len(cells), axis=0))]
        wanted = [self.node_sets[name]] if name is not None and name in self.node_sets else []
        if not wanted or name in self.boundaries:
            wanted.append(self._facet_vertices(where))
        found = []
        for vertices in wanted:
            cells, local = self._find(where, table := cell.entities[vertices.shape[1] - 1], vertices)[0].T
            found.append((cells, table[local]))
        return found

    def region(self, where: Where) -> np.ndarray | None:
        """The cells (k,) of the region that `where` names, or None if it names none."""
        if callable(where) or (name := self._name(where)) not in self.regions:
            return None
        if name in self.boundaries:
            raise InputError(f"{where!r} is both a boundary and a region of the mesh. Name them differently.")
        return self.regions[name]

    def _facet_vertices(self, where: Where) -> np.ndarray:
        if callable(where):
            return matching(where, self.points, self._outer, self.boundaries)
        advice = f" The file's cell data {listing(self.unread_tags)} can mark groups: see Mesh.read(tags=)."
        others = [*self.regions, *self.node_sets]
        return look_up(self._name(where), self.boundaries, others, advice if self.unread_tags else "")

    def _find(self, where: Where, entities: np.ndarray, vertices: np.ndarray) -> np.ndarray:
        if not len(vertices):
            raise InputError(
                f"The group {where!r} is not on the mesh, or only in part. In gmsh, embed it in the domain."
            )
        places = topology.find(self.cells, entities, vertices)
        if len(stray := vertices[places[0, :, 0] < 0]):
            raise InputError(
                f"The part of {where!r} at {self.points[stray[0]].tolist()} is no side of a cell."
            )
        return places

    def _name(self, where: str | int) -> str:
        return str(where) if isinstance(where, str) else self.numbers.get(where, str(where))

    def __repr__(self) -> str:
        def parts(named: Mapping[str, np.ndarray]) -> str:
            numbers = {name: f" (number {number})" for number, name in self.numbers.items()}
            return ", ".join(f"{name!r}{numbers.get(name, '')}: {len(named[name])}" for name in sorted(named))

        kind = "curved " * (self.degree - 1) + ("intervals", "triangles", "tetrahedra")[self.dim - 1]
        spans = " x ".join(f"[{x.min():.8g}, {x.max():.8g}]" for x in self.points.T)
        regions = f"; cells in {parts(self.regions)}" if self.regions else ""
        sets = f"; points or edges in {parts(self.node_sets)}" if self.node_sets else ""
        return (
            f"{type(self).__name__}({len(self.points)} points, {len(self.cells)} {kind} in {spans}; "
            f"facets in {parts(self.boundaries)}{regions}{sets})"
        )


class SpaceTimeMesh(Mesh):
    """A mesh whose last coordinate is time."""


def _check_cells(points: np.ndarray, cells: np.ndarray) -> None:
    if unused := np.setdiff1d(np.arange(len(points)), cells).tolist():
        raise InputError(f"Point {unused[0]} of the mesh belongs to no cell ({len(unused)} such points).")
    spans = points[cells[:, 1:]] - points[cells[:, :1]]
    slack = abs(np.linalg.det(spans)) - 1e-13 * np.linalg.norm(spans, axis=2).prod(axis=1)
    if len(flat := np.flatnonzero(slack <= 0)):
        raise InputError(f"Cell {flat[0]} has zero size: its corners are {points[cells[flat[0]]].tolist()}.")


def _node_set(name: str, rows: ArrayLike, count: int) -> np.ndarray:
    array = np.c_[rows]
    if not array.size:
        return np.zeros((0, 1), int)
    return np.unique(
        np.sort(as_indices(f"node set {name!r}", array, (min(array.shape[1], 2),), count)), axis=0
    )


def _midpoints(midpoints: ArrayLike, cells: int, dim: int) -> np.ndarray:
    array, shape = np.array(midpoints, dtype=float), (cells, len(simplex(dim).entities[1]), dim)
    if array.shape != shape or not np.isfinite(array).all():
        raise InputError(f"A mesh's midpoints must be finite and of shape {shape}, not {array.shape}.")
    return array
