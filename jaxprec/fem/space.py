"""The finite-element spaces that carry the fields."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from jaxprec.elements import Element, Lagrange, ReferenceCell
from jaxprec.elements.lagrange import standard
from jaxprec.elements.nearest import Nearest
from jaxprec.errors import InputError
from jaxprec.fem.field import CONTINUOUS, Field, Support
from jaxprec.mesh import Mesh, Where
from jaxprec.mesh.names import listing
from jaxprec.mesh.nodes import cell_nodes


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class MovedMesh(Mesh):
    """What `geometry=` has made of a mesh. Predicates, pins and periodic sides still refer to `unmoved`."""

    unmoved: Mesh

    def facets(self, where: Where) -> tuple[np.ndarray, np.ndarray]:
        return self.unmoved.facets(where)

    def entities(self, where: Where) -> list[tuple[np.ndarray, np.ndarray]]:
        return self.unmoved.entities(where)


Selections = dict[Where, list[tuple[np.ndarray, np.ndarray]]]
"""The `entities` of the parts that have been asked for. A user's predicate may later select others."""


def isoparametric(mesh: Mesh, degrees: Iterable[int]) -> Mesh:
    """The cells that elements of these `degrees` are mapped to: straight ones, if all are of degree 1.

    On a curved cell they would not hold the linear functions, and so would fail the patch test.
    """
    return replace(mesh, midpoints=None) if max(degrees) < mesh.degree else mesh


class Space:
    """The nodes of an element on a mesh: the mesh's vertices, then those inside its edges, faces and cells.

    Args:
        mesh: the cells.
        element: an `Element`, or the degree of a Lagrange element.
        selections: shared by the spaces of one system, at any degree.
        support: which cells share nodes. All the cells outside a region share one more, the last.

    Attributes:
        cell_nodes: the nodes of each cell, (m, nodes of the element).
        points: the coordinates of all nodes, (n, d).

    Example:
        >>> Space(Mesh.box(0, 1, 2), 2).points.ravel().tolist()
        [0.0, 0.5, 1.0, 0.25, 0.75]
    """

    def __init__(
        self,
        mesh: Mesh,
        element: Element | int,
        selections: Selections | None = None,
        support: Support = CONTINUOUS,
    ) -> None:
        self._selections = {} if selections is None else selections
        cell = mesh.reference_cell
        if isinstance(element, int):
            element = standard(cell, element) if element else Nearest(cell)
        if element.cell != cell:
            raise InputError(f"The element's cell is a {element.cell.name}, and the mesh's a {cell.name}.")
        self.mesh = mesh
        self.element = element
        self.degree = element.degree
        self.support = support
        self._vertex_weights = Lagrange(cell, 1).tabulate(element.nodes)[0]  # (nodes, vertices)
        self._continuous_nodes = cell_nodes(mesh.cells, element)  # as a continuous field would number them
        self.cell_nodes = self._continuous_nodes if support == CONTINUOUS else self._nodes_of_support()
        self.points = mesh.points
        if support != CONTINUOUS or not np.array_equal(element.nodes, cell.vertices):
            self.points = np.empty((self.cell_nodes.max() + 1, mesh.dim))
            self.points[self.cell_nodes] = mesh.element.tabulate(element.nodes)[0] @ mesh.geometry

    @cached_property
    def is_inside(self) -> np.ndarray:
        """Whether each cell is in the field's region."""
        name = self.support.region
        cells = slice(None) if name is None else self.mesh.region(name)
        if cells is None or (name is not None and not np.size(cells)):  # type: ignore[arg-type]
            regions = listing(self.mesh.regions) or "none"
            raise InputError(
                f"A field is on={name!r}, which is no region with cells. The mesh has {regions}."
            )
        is_inside = np.zeros(len(self.mesh.cells), bool)
        is_inside[cells] = True
        return is_inside

    @property
    def outside(self) -> np.ndarray:
        """The node of the cells outside the field's region, (1,), or none."""
        return self.cell_nodes[~self.is_inside][:1, 0]

    @property
    def unmoved(self) -> np.ndarray:
        """`points`, before any `geometry=`."""
        if not isinstance(self.mesh, MovedMesh):
            return self.points
        return Space(self.mesh.unmoved, self.element, support=self.support).points

    def nodes(self, where: Where) -> np.ndarray:
        """The nodes (k,) in a region, on a boundary, or in a group of points or edges."""
        if where not in self._selections:
            self._selections[where] = self.mesh.entities(where)
        return self.nodes_in(self._selections[where])

    def nodes_in(self, entities: list[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
        """The nodes (k,) in some of the mesh's `entities`."""
        by_entity = []
        for cells, corners in entities:
            # A node lies on an entity if the weights of that entity's vertices sum to one there.
            weights = sum(self._vertex_weights.T[vertex] for vertex in corners.T)
            by_entity.append(self._continuous_nodes[cells][np.isclose(weights, 1)])
        nodes = np.unique(np.concatenate(by_entity))
        if self.support == CONTINUOUS:
            return nodes
        return np.unique(self.cell_nodes[np.isin(self._continuous_nodes, nodes) & self.is_inside[:, None]])

    def _nodes_of_support(self) -> np.ndarray:
        """The `cell_nodes` of a field that is not continuous on the whole mesh."""
        shared = self._continuous_nodes
        separate = np.arange(shared.size).reshape(shared.shape)
        nodes = {"neighbours": shared, "none": separate, "all": 0 * separate}[self.support.sharing]
        nodes = np.where(self.is_inside[:, None], nodes, nodes.size)
        return np.unique(nodes, return_inverse=True)[1]

    def places(self, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A cell (k,) that holds each of `nodes`, and the node's reference coordinates (k, d) there."""
        cells, local = self.owners
        return cells[nodes], self.element.nodes[local[nodes]]

    @cached_property
    def owners(self) -> tuple[np.ndarray, np.ndarray]:
        """For each node a cell that holds it, and its number there."""
        last = np.empty(len(self.points), int)
        last[self.cell_nodes.ravel()] = np.arange(self.cell_nodes.size)
        return np.divmod(last, len(self.element.nodes))


def cell_unknowns(sizes: Sequence[int], spaces: Sequence[Space]) -> np.ndarray:
    """The unknowns of each cell, (m, local), for fields of these `sizes`, in the order of `DofMap.of`."""
    blocks = []
    start = 0
    for size, space in zip(sizes, spaces, strict=True):
        numbers = start + space.cell_nodes[..., None] * size + np.arange(size)
        blocks.append(numbers.reshape(len(numbers), -1))
        start += len(space.points) * size
    return np.concatenate(blocks, axis=1, dtype=np.int32)


def local_size(cell: ReferenceCell, fields: Sequence[Field], extra: int = 0) -> int:
    """The number of a cell's unknowns at `extra` degrees more. It builds no element, which may be huge."""

    def nodes(field: Field) -> int:
        if field.element:
            return len(field.element.nodes)
        if cell.is_simplex:
            return math.comb(cell.dim + field.degree, cell.dim)
        return (field.degree + 1) ** cell.dim

    return sum(field.size * nodes(field.raised(extra) if extra else field) for field in fields)


def cells_and_facets(mesh: Mesh, where: Where) -> list[tuple[np.ndarray, np.ndarray | None]]:
    """A part of the mesh to integrate over: `(cells, None)` for a region, and `(cells, sides)` for facets.

    Edges and points are left out.
    """
    region = mesh.region(where)
    if region is not None:
        return [(region, None)]
    facets = mesh.reference_cell.facets
    parts: list[tuple[np.ndarray, np.ndarray | None]] = []
    for cells, corners in mesh.entities(where):
        if corners.shape[1] == facets.shape[1]:
            sides = (np.sort(corners)[:, None] == np.sort(facets)).all(axis=-1).argmax(axis=1)
            parts.append((cells, sides))
    return parts
