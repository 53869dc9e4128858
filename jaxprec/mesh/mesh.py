"""Meshes of intervals, triangles, quadrilaterals, tetrahedra or hexahedra."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Real
from os import PathLike
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from jaxprec.elements import Lagrange, ReferenceCell
from jaxprec.elements.cell import reference_cell
from jaxprec.elements.lagrange import standard
from jaxprec.errors import InputError
from jaxprec.mesh import arrays, boxes, checks, conformity, extrude, inherit, selection, topology
from jaxprec.mesh.arrays import Parts
from jaxprec.mesh.checks import FAULTS, Allowed, Data
from jaxprec.mesh.convert import convert
from jaxprec.mesh.division import Division
from jaxprec.mesh.grid import Grid
from jaxprec.mesh.groups import Contents
from jaxprec.mesh.names import WHOLE_BOUNDARY, Where, listing

File = str | PathLike[str]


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
        is_polygon: whether the facets are the true shape, and stand for no smoother one.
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
    _outer: np.ndarray = field(init=False)  # the outer facets, even if "boundary" names others

    def __post_init__(self) -> None:
        allow = checks.as_allowed(self.allow)
        points = checks.as_coordinates(self.points)
        count, dim = points.shape
        cell = reference_cell(dim, np.shape(self.cells)[-1] if np.ndim(self.cells) else 0)
        cells = checks.as_indices("cells", self.cells, (len(cell.vertices),), count)
        checks.check_cells(cell, points, cells)
        midpoints = None if self.midpoints is None else checks.as_midpoints(self.midpoints, len(cells), cell)
        outer = topology.outer_facets(cell, cells)
        regions = {}
        for name, members in self.regions.items():
            regions[str(name)] = np.unique(checks.as_indices(f"region {name!r}", members, (), len(cells)))
        boundaries = {WHOLE_BOUNDARY: outer}
        for name, facets in self.boundaries.items():
            facets = checks.as_indices(f"boundary {name!r}", facets, cell.facets.shape[1:], count)
            boundaries[str(name)] = topology.distinct(facets)
        node_sets = {
            str(name): checks.as_node_set(name, rows, count) for name, rows in self.node_sets.items()
        }
        vars(self).update(  # a frozen dataclass refuses plain assignment
            points=points,
            cells=cells,
            boundaries=boundaries,
            regions=regions,
            midpoints=midpoints,
            node_sets=node_sets,
            cell_data=checks.as_data("cell", self.cell_data, len(cells)),
            point_data=checks.as_data("point", self.point_data, count),
            allow=allow,
            _outer=outer,
        )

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
            scaled = replace(raw, points=float(scale) * np.asarray(raw.points, float))
            return cls._tidied(scaled, merge, allow)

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
            merge: join nodes that coincide, as in `read`.
            allow: the faults that are meant, as in `read`.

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
            merge: join nodes that coincide, as in `read`.
            allow: the faults that are meant, as in `read`.
            cell_data: for each name, a row for each of `cells`. Rows are dropped along with their cells.
            point_data: for each name, a row for each of `points`. Rows are dropped along with their points.

        Example:
            >>> Mesh.from_arrays([0, 1, 3], [[0, 1], [1, 2]], {"tip": [[2]]})
            Mesh(3 points, 2 intervals in [0, 3]; facets in 'boundary': 2, 'tip': 1)
        """
        raw = arrays.load(points, cells, boundaries, regions, cell_data, point_data)
        return cls._tidied(raw, merge, allow)

    @classmethod
    def _tidied(cls, raw: Contents, merge: bool, allow: Allowed) -> Mesh:
        """The mesh of a reader's contents. It refuses the faults that are not allowed, and warns."""
        mesh = cls(**convert(raw, merge), unread_tags=raw.unread_tags, allow=allow)
        if raw.omissions and "omissions" not in mesh.allow:
            raise InputError(f'{" ".join(raw.omissions[:3])} To do without that, pass allow="omissions".')
        mesh.require_sound()
        lesser_faults = [message for kind, message in mesh.faults if kind not in FAULTS]
        for message in raw.warnings + lesser_faults:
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
        """The box between two corners, in simplices, or with `cell="quad"` or `"hex"` in whole boxes.

        The other arguments are those of `Grid.box`, and the sides are named as a `Grid`'s.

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
        cells, boundaries = boxes.cells_and_boundaries(grid, cell)
        return cls(grid.points, cells, boundaries).with_faults(())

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
            is_marked = checks.as_mask(marked, len(self.cells))
            if not is_marked.any():
                return self
            simplices = division.simplices()
            pairs = inherit.periodic_pairs(self, simplices)
            division = simplices.bisected(self.dim * is_marked[simplices.parents], pairs)[0]
        kind = SpaceTimeMesh if isinstance(self, SpaceTimeMesh) else Mesh
        return kind(**inherit.parts(self, division)).with_faults(self.faults)

    def as_polygon(self) -> Mesh:
        """The same mesh, whose facets, straight or not, are the true shape. No error is counted for them.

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
        levels = extrude.as_times(times)
        if self.dim == 3 or self.degree == 2 or isinstance(self, SpaceTimeMesh):
            raise InputError(
                "Only straight cells in one or two dimensions of space extrude. Use March instead."
            )
        return SpaceTimeMesh(**extrude.parts(self, levels)).with_faults(self.faults)

    @cached_property
    def faults(self) -> tuple[tuple[str, str], ...]:
        """Each way in which the cells do not conform: the kind of fault, and a message."""
        return tuple(conformity.faults(self.points, self.cells, self.geometry_of))

    def with_faults(self, known: tuple[tuple[str, str], ...]) -> Self:
        """This mesh, with the `known` faults recorded so that it is not searched for any."""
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
        """The cell of which every cell of the mesh is an image."""
        return reference_cell(self.dim, self.cells.shape[1])

    @property
    def element(self) -> Lagrange:
        """The element whose basis maps the reference cell to each cell."""
        return standard(self.reference_cell, self.degree)

    @cached_property
    def geometry(self) -> np.ndarray:
        """The coordinates of the nodes of `element` in each cell, (m, nodes, d)."""
        return self.geometry_of(slice(None))

    def geometry_of(self, cells: np.ndarray | slice) -> np.ndarray:
        """`geometry[cells]` as a new array, without computing the geometry of the other cells."""
        corners = self.points[self.cells[cells]]
        return corners if self.midpoints is None else np.concatenate([corners, self.midpoints[cells]], axis=1)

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
        return selection.facets(self, where)

    def entities(self, where: Where) -> list[tuple[np.ndarray, np.ndarray]]:
        """All that `where` selects: cells, or facets, edges and vertices.

        Returns:
            For each kind, a cell (k,) that holds each entity, and the entity's local vertices (k, j) there.
        """
        return selection.entities(self, where)

    def vertices(self, where: Where) -> tuple[np.ndarray, np.ndarray] | None:
        """A cell (k,) and a local vertex (k,) for each point of `where`. None if it is no group of points."""
        return selection.vertices(self, where)

    def region(self, where: Where) -> np.ndarray | None:
        """The cells (k,) of the region that `where` names, or None if it names none."""
        return selection.region(self, where)

    def name_of(self, where: str | int) -> str:
        """The name of the part that a name or a number stands for."""
        return str(where) if isinstance(where, str) else self.numbers.get(where, str(where))

    def __repr__(self) -> str:
        numbers = {name: f" (number {number})" for number, name in self.numbers.items()}

        def sizes(parts: Mapping[str, np.ndarray]) -> str:
            return ", ".join(f"{name!r}{numbers.get(name, '')}: {len(parts[name])}" for name in sorted(parts))

        shapes = f"{self.reference_cell.name}s".replace("hedrons", "hedra")
        if self.degree == 2:
            shapes = f"curved {shapes}"
        extent = " x ".join(f"[{x.min():.8g}, {x.max():.8g}]" for x in self.points.T)
        clauses = [
            f"{len(self.points)} points, {len(self.cells)} {shapes} in {extent}",
            f"facets in {sizes(self.boundaries)}",
        ]
        if self.regions:
            clauses.append(f"cells in {sizes(self.regions)}")
        if self.node_sets:
            clauses.append(f"points or edges in {sizes(self.node_sets)}")
        if self.cell_data:
            clauses.append(f"cell data {listing(self.cell_data)}")
        if self.point_data:
            clauses.append(f"point data {listing(self.point_data)}")
        return f"{type(self).__name__}({'; '.join(clauses)})"


class SpaceTimeMesh(Mesh):
    """A mesh whose last coordinate is time."""
