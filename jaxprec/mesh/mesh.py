"""Meshes of intervals, triangles, quadrilaterals, tetrahedra or hexahedra."""

from __future__ import annotations

import warnings
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import permutations
from numbers import Real
from os import PathLike
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from jaxprec.elements import Lagrange, ReferenceCell, cube, quadrature, simplex
from jaxprec.elements.cell import reference_cell
from jaxprec.elements.lagrange import standard
from jaxprec.errors import InputError
from jaxprec.mesh import arrays, conformity, curved, inherit, sheets, topology
from jaxprec.mesh.arrays import Data, Parts, as_coordinates, as_data, as_indices
from jaxprec.mesh.convert import convert
from jaxprec.mesh.division import Division
from jaxprec.mesh.extrude import as_times, stack, sweep
from jaxprec.mesh.grid import Grid
from jaxprec.mesh.groups import Contents
from jaxprec.mesh.names import WHOLE_BOUNDARY, Where, listing, look_up, matching

File = str | PathLike[str]

Allowed = str | Collection[str]

FAULTS = "cracks", "overlaps", "omissions"
CUBES = {2: "quad", 3: "hex"}


@dataclass(frozen=True, eq=False)
class Mesh:
    """A conforming mesh of one shape of cell, in 1, 2 or 3 dimensions. Cells may have either orientation.

    The constructor keeps the given numbering and refuses what it cannot use. `from_arrays` tidies first.

    Attributes:
        points: the vertices' coordinates, (n, d).
        cells: the vertices of each cell: (m, d + 1), or in VTK's order (m, 4) for quadrilaterals and (m, 8)
            for hexahedra.
        boundaries: for each name, the vertices of its facets, (k, j). A named facet may lie inside the
            mesh. Unless given, "boundary" is the whole boundary.
        regions: for each name, the indices of its cells, (k,).
        midpoints: for curved (quadratic) cells, the point halfway along each edge, (m, edges, d), with the
            edges in the order (0, 1), (0, 2), ..., (1, 2), ... Quadrilaterals and hexahedra have all their
            5 or 19 nodes beyond the vertices, in VTK's order. None for straight cells.
        numbers: the name that each number stands for, where a gmsh group has both.
        node_sets: for each name, vertices (k, 1) or the ends of edges (k, 2). They take Dirichlet values,
            together with a boundary of the same name. Vertices also take point terms.
        unread_tags: the file's cell data that could mark groups, for the message about an unknown name.
        cell_data: for each name, a row for each cell, (m, ...), as for a `PerCell`.
        point_data: for each name, a row for each vertex, (n, ...), as for a `PerNode`.
        is_polygon: whether straight facets that meet at slight angles are the true shape.
        allow: the faults that are meant: "cracks" or "overlaps", or a list. A system refuses any others.
    """

    points: np.ndarray
    cells: np.ndarray
    boundaries: Mapping[str, np.ndarray] = field(default_factory=dict)
    regions: Mapping[str, np.ndarray] = field(default_factory=dict)
    midpoints: np.ndarray | None = None
    numbers: Mapping[int, str] = field(default_factory=dict)
    node_sets: Mapping[str, np.ndarray] = field(default_factory=dict)
    unread_tags: tuple[str, ...] = ()
    cell_data: Mapping[str, np.ndarray] = field(default_factory=dict)
    point_data: Mapping[str, np.ndarray] = field(default_factory=dict)
    is_polygon: bool = False
    allow: Allowed = ()
    _outer: np.ndarray = field(init=False)

    def __post_init__(self) -> None:
        vars(self).update(allow=_allowed(self.allow))
        points = as_coordinates(self.points)
        count, dim = points.shape
        cell = reference_cell(dim, np.shape(self.cells)[-1] if np.ndim(self.cells) else 0)
        cells = as_indices("cells", self.cells, (len(cell.vertices),), count)
        _check_cells(cell, points, cells)
        midpoints = None if self.midpoints is None else _midpoints(self.midpoints, len(cells), cell)
        regions, boundaries = {}, {WHOLE_BOUNDARY: (outer := topology.outer_facets(cell, cells))}
        for name, members in self.regions.items():
            regions[str(name)] = np.unique(as_indices(f"region {name!r}", members, (), len(cells)))
        for name, facets in self.boundaries.items():
            facets = as_indices(f"boundary {name!r}", facets, cell.facets.shape[1:], count)
            boundaries[str(name)] = topology.distinct(facets)
        sets = {str(name): _node_set(name, rows, count) for name, rows in self.node_sets.items()}
        vars(self).update(points=points, cells=cells, midpoints=midpoints, node_sets=sets)  # being frozen
        vars(self).update(boundaries=boundaries, regions=regions, _outer=outer)
        vars(self).update(cell_data=as_data("cell", self.cell_data, len(cells)))
        vars(self).update(point_data=as_data("point", self.point_data, count))

    @classmethod
    def read(
        cls,
        path: File,
        *,
        tags: str | None = None,
        merge: bool = False,
        scale: float = 1.0,
        allow: Allowed = (),
    ) -> Mesh:
        """Read a gmsh, Abaqus, Nastran, Exodus, MED, SU2, VTK or XDMF file, or another that meshio knows.

        Args:
            path: the file, whose suffix tells its format. Its groups become boundaries and regions.
            tags: the cell data whose whole numbers mark the groups, if not the format's own.
            merge: join nodes that coincide, which would otherwise leave a crack.
            scale: multiplies the coordinates, such as 1e-3 from millimetres to metres.
            allow: what is meant, and is otherwise refused: "cracks" where cells meet without being joined,
                "overlaps", or "omissions" of what a model has beyond a mesh, such as constraints. Or a list.

        Raises:
            InputError: if the file is damaged, has a fault that is not allowed, or cells of a degree above 2.

        Example:
            `Mesh.read("plate.vtu", tags="material")`
        """
        from jaxprec.mesh import formats  # meshio is imported only by those who need it

        if not (isinstance(scale, Real) and 0 < scale < np.inf):
            raise InputError(f"scale must be a positive number, not {scale!r}.")
        with formats.reading(path) as file:
            raw = formats.load(file, tags)
            return cls._tidied(
                replace(raw, points=float(scale) * np.asarray(raw.points, float)), merge, allow
            )

    @classmethod
    def from_geo(
        cls,
        path: File,
        *,
        size: float | None = None,
        order: int | None = None,
        merge: bool = False,
        allow: Allowed = (),
    ) -> Mesh:
        """Mesh a gmsh script. It can call programs, so run only those that you trust.

        Args:
            path: the `.geo` file. Its physical groups become boundaries and regions.
            size: about the longest edge, in place of the script's `Mesh.MeshSizeMax` and of a mesh that
                the script makes itself.
            order: 1 for straight cells or 2 for curved ones. By default they are curved, unless the script
                sets `Mesh.ElementOrder` itself.
            merge: as in `read`, and
            allow: likewise.

        Example:
            `Mesh.from_geo("plate.geo", size=0.05, order=2)`
        """
        from jaxprec.mesh import formats

        with formats.reading(path) as file:
            return cls._tidied(formats.msh.generate(file, size, order), merge, allow)

    @classmethod
    def from_arrays(
        cls,
        points: ArrayLike,
        cells: ArrayLike,
        boundaries: Parts = None,
        regions: Parts = None,
        *,
        merge: bool = False,
        allow: Allowed = (),
        cell_data: Data = None,
        point_data: Data = None,
    ) -> Mesh:
        """A mesh from another program's arrays. Unused points, repeated cells and a constant z are dropped.

        Args:
            points: the nodes' coordinates, (n, d).
            cells: the nodes of each cell, in VTK's order. Simplices have d + 1, or 6 or 10 if curved;
                quadrilaterals 4, 8 or 9; hexahedra 8, 20 or 27; wedges 6, 15 or 18; and pyramids 5, 13 or 14.
            boundaries: for each name, the vertices of its facets (k, j), of edges (k, 2) or points (k, 1).
            regions: for each name, its rows of `cells`, (k,).
            merge: as in `read`, and
            allow: likewise.
            cell_data: for each name, a row for each of `cells`. It follows the tidying.
            point_data: the same for `points`.

        Example:
            >>> Mesh.from_arrays([0, 1, 3], [[0, 1], [1, 2]], {"tip": [[2]]})
            Mesh(3 points, 2 intervals in [0, 3]; facets in 'boundary': 2, 'tip': 1)
        """
        return cls._tidied(
            arrays.load(points, cells, boundaries, regions, cell_data, point_data), merge, allow
        )

    @classmethod
    def _tidied(cls, raw: Contents, merge: bool, allow: Allowed) -> Mesh:
        mesh = cls(**convert(raw, merge), unread_tags=raw.unread_tags, allow=allow)
        if raw.omissions and "omissions" not in mesh.allow:
            raise InputError(f'{" ".join(raw.omissions[:3])} To do without that, pass allow="omissions".')
        mesh.require_sound()
        for message in (*raw.warnings, *(message for kind, message in mesh.faults if kind not in FAULTS)):
            warnings.warn(message, stacklevel=3)
        return mesh

    @classmethod
    def box(
        cls,
        lower: ArrayLike,
        upper: ArrayLike,
        cells: ArrayLike,
        *,
        grading: ArrayLike = 0.0,
        cell: str | None = None,
    ) -> Mesh:
        """`from_grid` of `Grid.box` with the same arguments: simplices, or `cell="quad"` or `"hex"`.

        Example:
            >>> Mesh.box([0, 0], [2, 1], [4, 2]).cells.shape
            (16, 3)
        """
        return cls.from_grid(Grid.box(lower, upper, cells, grading=grading), cell=cell)

    @classmethod
    def from_grid(cls, grid: Grid, *, cell: str | None = None) -> Mesh:
        """Cut each box of a grid into d! simplices around its diagonal, keeping the names of the sides.

        With `cell="quad"` in 2D or `cell="hex"` in 3D, the boxes stay whole.
        """
        if cell not in (None, CUBES.get(grid.dim)):
            raise InputError(
                f"{cell=} does not suit a box in {grid.dim}D. Give 'quad' in 2D or 'hex' in 3D, or leave it "
                "out for simplices."
            )
        numbers = np.arange(len(grid.points)).reshape(grid.shape)
        corners = numbers[(slice(-1),) * grid.dim].ravel()
        strides = [int(np.prod(grid.shape[axis + 1 :])) for axis in range(grid.dim)]
        shape = cube(grid.dim) if cell else simplex(grid.dim)
        paths = np.array([np.cumsum((0, *order)) for order in permutations(strides)])
        steps = shape.vertices.astype(int) @ strides if cell else paths
        cells = (corners[:, None, None] + steps).reshape(-1, len(shape.vertices))
        mesh = cls(grid.points, cells)
        outer = mesh.boundaries[WHOLE_BOUNDARY]
        sides = {name: outer[np.isin(outer, nodes).all(axis=1)] for name, nodes in grid.boundaries.items()}
        vars(mesh)["boundaries"] |= {name: topology.distinct(facets) for name, facets in sides.items()}
        return mesh.with_faults(())

    def save(self, path: File, *, overwrite: bool = False) -> None:
        """Write a ".vtu" or a gmsh ".msh" file with the parts and the data, which `read` reads back.

        Unless `overwrite` is set, a file already there is kept under a numbered name, with a warning.

        Example:
            `mesh.save("plate.vtu")`
        """
        from jaxprec.mesh.formats import write

        write.save(self, Path(path), overwrite)

    def refined(self, marked: ArrayLike | None = None) -> Mesh:
        """The mesh with every edge halved, or with some cells and as few others as conformity needs.

        Curved cells, named parts, `cell_data` and `point_data` follow. Boundaries that are translates of each
        other stay so, and can be periodic.

        Args:
            marked: a mask of the cells, or their numbers. They are bisected d times at their longest edges,
                which keeps their shapes. Quadrilaterals and hexahedra are first all cut into simplices.

        Example:
            >>> len(Mesh.box([0, 0], [1, 1], 2).refined().cells)
            32
        """
        division = Division.whole(self.points, self.cells)
        if marked is None:
            division = division.halved()
        else:
            is_marked = arrays.as_mask(marked, len(self.cells))
            if not is_marked.any():
                return self
            simplices = division.simplices()
            sides = {name: inherit.vertices(self, simplices, own) for name, own in self.boundaries.items()}
            pairs = inherit.translates(simplices.points, sides)
            division = simplices.bisected(self.dim * is_marked[simplices.parents], pairs)[0]
        return (SpaceTimeMesh if isinstance(self, SpaceTimeMesh) else Mesh)(
            **inherit.parts(self, division)
        ).with_faults(self.faults)

    def as_polygon(self) -> Mesh:
        """The same mesh, whose straight facets are the true shape, so that no error is counted for them.

        Example:
            >>> Mesh.box([0, 0], [1, 1], 2).as_polygon().is_polygon
            True
        """
        return replace(self, is_polygon=True).with_faults(self.faults)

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
            raise InputError(
                "Only straight cells in one or two dimensions of space extrude. Use March instead."
            )
        if taken := {"initial", "final"} & {*self.boundaries, *self.regions, *self.node_sets}:
            raise InputError(f"The mesh's part {taken.pop()!r} has the name of an end in time. Rename it.")
        count, steps = len(self.points), len(levels) - 1
        swept = sweep if self.reference_cell.is_simplex else stack
        cells = swept(self.cells, count, steps)
        sides = {name: swept(facets, count, steps) for name, facets in self.boundaries.items()}
        pieces = np.arange(len(cells)).reshape(len(self.cells), -1)
        return SpaceTimeMesh(
            np.c_[np.tile(self.points, (len(levels), 1)), np.repeat(levels, count)],
            cells,
            sides | {"initial": self.cells, "final": self.cells + count * steps},
            {name: pieces[members].ravel() for name, members in self.regions.items()},
            numbers=self.numbers,
            node_sets={name: swept(rows, count, steps) for name, rows in self.node_sets.items()},
            unread_tags=self.unread_tags,
            cell_data={name: rows.repeat(pieces.shape[1], axis=0) for name, rows in self.cell_data.items()},
            point_data={name: np.concatenate([rows] * len(levels)) for name, rows in self.point_data.items()},
            allow=self.allow,
        ).with_faults(self.faults)

    @cached_property
    def faults(self) -> tuple[tuple[str, str], ...]:
        """The kind of each place where its cells do not conform, and a message."""
        return tuple(conformity.faults(self.points, self.cells, self.geometry_of))

    def with_faults(self, known: tuple[tuple[str, str], ...]) -> Self:
        """Itself, which then need not be searched for them."""
        vars(self)["faults"] = known
        return self

    def require_sound(self) -> None:
        """Refuse the faults that are not allowed."""
        for kind, message in self.faults:
            if kind in FAULTS and kind not in self.allow:
                raise InputError(f'{message} If it is meant, pass allow="{kind}".')

    @property
    def dim(self) -> int:
        """The number of coordinates, d."""
        return self.points.shape[1]

    @property
    def degree(self) -> int:
        """The polynomial degree of the map from the reference cell to a cell."""
        return 1 if self.midpoints is None else 2

    @property
    def reference_cell(self) -> ReferenceCell:
        """The cell of which all the mesh's are images."""
        return reference_cell(self.dim, self.cells.shape[1])

    @property
    def element(self) -> Lagrange:
        """The element whose basis maps the reference cell to each cell."""
        return standard(self.reference_cell, self.degree)

    @cached_property
    def geometry(self) -> np.ndarray:
        """The Lagrange nodes of that map for each cell, (m, nodes, d)."""
        return self.geometry_of(slice(None))

    def geometry_of(self, cells: np.ndarray | slice) -> np.ndarray:
        """`geometry[cells]`, as a new array and without that of the others."""
        corners = self.points[self.cells[cells]]
        return corners if self.midpoints is None else np.concatenate([corners, self.midpoints[cells]], axis=1)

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
        if not callable(where) and self.name_of(where) in self.node_sets.keys() - self.boundaries.keys():
            self.entities(where)  # a group that is not on the mesh has a message of its own
            raise InputError(
                f"{where!r} is a group of points or edges, and has no facets. Both can carry a Dirichlet "
                "value, and points a term: spread a load on edges over a narrow boundary or region."
            )
        places = self._find(where, self.reference_cell.facets, self._facet_vertices(where))
        cells, sides = sheets.oriented(self.reference_cell, self.points, self.cells, places).T
        return cells, sides

    def entities(self, where: Where) -> list[tuple[np.ndarray, np.ndarray]]:
        """All that `where` selects: cells, or facets, edges and vertices.

        Returns:
            For each kind, a cell (k,) that holds each entity, and the entity's local vertices (k, j) there.
        """
        cell, name = self.reference_cell, None if callable(where) else self.name_of(where)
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
            table = next(rows for rows in cell.entities if rows.shape[1] == vertices.shape[1])
            cells, local = self._find(where, table, vertices)[0].T
            found.append((cells, table[local]))
        return found

    def vertices(self, where: Where) -> tuple[np.ndarray, np.ndarray] | None:
        """For each point in the group `where`, a cell (k,) and its local number there. Otherwise None."""
        name = None if callable(where) else self.name_of(where)
        if name is None or name not in self.node_sets.keys() - self.boundaries.keys():
            return None
        cells, local = self.entities(where)[0]
        return (cells, local[:, 0]) if local.shape[1] == 1 else None

    def region(self, where: Where) -> np.ndarray | None:
        """The cells (k,) of the region that `where` names, or None if it names none."""
        if callable(where) or (name := self.name_of(where)) not in self.regions:
            return None
        if name in self.boundaries:
            raise InputError(f"{where!r} is both a boundary and a region of the mesh. Name them differently.")
        return self.regions[name]

    def _facet_vertices(self, where: Where) -> np.ndarray:
        if callable(where):
            return matching(where, self.points, self._outer, self.boundaries)
        advice = f" The file's cell data {listing(self.unread_tags)} can mark groups: see Mesh.read(tags=)."
        others = [*self.regions, *self.node_sets]
        return look_up(self.name_of(where), self.boundaries, others, advice if self.unread_tags else "")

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

    def name_of(self, where: str | int) -> str:
        """The name of the part that a name or a number stands for."""
        return str(where) if isinstance(where, str) else self.numbers.get(where, str(where))

    def __repr__(self) -> str:
        def parts(named: Mapping[str, np.ndarray]) -> str:
            numbers = {name: f" (number {number})" for number, name in self.numbers.items()}
            return ", ".join(f"{name!r}{numbers.get(name, '')}: {len(named[name])}" for name in sorted(named))

        kind = "curved " * (self.degree - 1) + f"{self.reference_cell.name}s".replace("hedrons", "hedra")
        spans = " x ".join(f"[{x.min():.8g}, {x.max():.8g}]" for x in self.points.T)
        regions = f"; cells in {parts(self.regions)}" if self.regions else ""
        sets = f"; points or edges in {parts(self.node_sets)}" if self.node_sets else ""
        sets += f"; cell data {listing(self.cell_data)}" if self.cell_data else ""
        sets += f"; point data {listing(self.point_data)}" if self.point_data else ""
        return (
            f"{type(self).__name__}({len(self.points)} points, {len(self.cells)} {kind} in {spans}; "
            f"facets in {parts(self.boundaries)}{regions}{sets})"
        )


class SpaceTimeMesh(Mesh):
    """A mesh whose last coordinate is time."""


def _allowed(given: Allowed) -> tuple[str, ...]:
    kinds = tuple(given) if isinstance(given, Collection) and not isinstance(given, str) else (given,)
    if not all(kind in FAULTS for kind in kinds):
        raise InputError(f"allow takes {listing(FAULTS)}, or a list of them, not {given!r}.")
    return kinds


def _check_cells(cell: ReferenceCell, points: np.ndarray, cells: np.ndarray) -> None:
    if unused := np.flatnonzero(np.bincount(cells.ravel(), minlength=len(points)) == 0).tolist():
        raise InputError(f"Point {unused[0]} of the mesh belongs to no cell ({len(unused)} such points).")
    linear = Lagrange(cell, 1)

    def is_twisted(rows: np.ndarray) -> np.ndarray:
        volumes = curved.determinants(linear, points[rows], quadrature.on_cell(cell, 3)[0])
        return curved.folded(volumes) | (np.diff(np.sort(rows)) == 0).any(axis=1)

    def is_flat(rows: np.ndarray) -> np.ndarray:
        spans = curved.spans(linear, points[rows], cell.centre)
        return abs(curved.determinant(spans)) <= 1e-13 * np.sqrt(np.square(spans).sum(axis=0)).prod(axis=0)

    if not cell.is_simplex and len(bad := np.flatnonzero(topology.by_chunks(is_twisted, cells))):
        raise InputError(
            f"Cell {bad[0]} is twisted, collapsed or far from convex: its corners are "
            f"{points[cells[bad[0]]].tolist()}. A {cell.name} lists them in VTK's order, around each face."
        )
    if len(flat := np.flatnonzero(topology.by_chunks(is_flat, cells))):
        raise InputError(f"Cell {flat[0]} has zero size: its corners are {points[cells[flat[0]]].tolist()}.")


def _node_set(name: str, rows: ArrayLike, count: int) -> np.ndarray:
    array = np.c_[rows]
    if not array.size:
        return np.zeros((0, 1), int)
    return np.unique(
        np.sort(as_indices(f"node set {name!r}", array, (min(array.shape[1], 2),), count)), axis=0
    )


def _midpoints(midpoints: ArrayLike, cells: int, cell: ReferenceCell) -> np.ndarray:
    array = np.array(midpoints, dtype=float)
    shape = cells, len(Lagrange(cell, 2).nodes) - len(cell.vertices), cell.dim
    if array.shape != shape or not np.isfinite(array).all():
        raise InputError(f"A mesh's midpoints must be finite and of shape {shape}, not {array.shape}.")
    return array
