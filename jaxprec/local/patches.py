"""Overlapping patches of a mesh, each with a window and the features that its nodes can determine."""

from __future__ import annotations

from enum import IntEnum
from functools import cached_property
from typing import TypeVar, cast

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components

from jaxprec.elements import Lagrange, quadrature
from jaxprec.fem.space import Space
from jaxprec.local.basis import Basis, Features
from jaxprec.local.partition import partition
from jaxprec.memory import Budget
from jaxprec.mesh import Mesh, curved
from jaxprec.nets.local import LocalBasis
from jaxprec.processes import Processes

W = TypeVar("W", bound="Window")

# By dimension, a largest patch's P1 nodes and its degree. A small mesh can afford the rich ones.
SHAPES, RICH_SHAPES = {1: (20, 11), 2: (110, 11), 3: (200, 7)}, {1: (20, 11), 2: (130, 14), 3: (300, 9)}
LEAN_SHAPES = {2: (110, 7), 3: (200, 5)}  # for waves, and for a solid whose tables would fill the memory
SMALL_MESH, LARGE_SOLID = 4000, 200_000
KEPT = 0.6  # the share of a vertex that stays with its own patch; the rest goes to its neighbours' patches
# How much larger a feature may be between the nodes than at them: in a largest patch, in one that was split
# for want of smoothness, and in a cautious one.
STABILITY, SPLIT, CAUTION = 15.0, 5.0, 2.5
CHILDREN = 3  # of a patch that is split
SMALLEST = {1: 4, 2: 12, 3: 20}  # by dimension, the nodes of a patch
SAMPLES = 3  # points for each node, at which a patch's features are measured between the nodes
SWING = 0.2  # the share of a poor fit's swings between the nodes that counts as its misfit


class Style(IntEnum):
    """How bold the patches are. The values are stored."""

    STANDARD = 0
    RICH = 1  # more features
    CAUTIOUS = 2  # fewer, for equations that amplify wiggles, as convection does
    CELLS = 3  # `CellPatches`
    # Tested against the elements, the patches' operator is not quite symmetric, and so the shortest waves
    # that they hold can grow. At a lower degree, with no patch split, they do so some 30 times more slowly.
    WAVES = 4

    @property
    def more_careful(self) -> Style:
        return Style.CAUTIOUS if self < Style.CAUTIOUS else Style.CELLS


class Cover:
    """One field's patches: the largest ones, and on demand their children.

    Any choice of patches that holds each vertex once has windows that sum to one.

    Args:
        field: its place among the system's fields.
        space: its finite elements.
        corners: the vertices of each cell (m, v), numbered apart on the two sides of an interface.
        is_rough: whether a coefficient jumps inside each cell, (m,).
        is_marched: whether the patches serve many time steps, whose error more features would not lower.
        processes: among which the patches are shared out.

    Attributes:
        cell_nodes: the nodes of each cell, numbered apart in the same way.
        node_of: which node of `space` each of those is.
    """

    def __init__(
        self,
        field: int,
        space: Space,
        corners: np.ndarray,
        is_rough: np.ndarray,
        is_marched: bool = False,
        processes: Processes | None = None,
    ) -> None:
        mesh, element = space.mesh, space.element
        self.field, self.space, self.corners, self.is_rough = field, space, corners, is_rough
        self.linear = Lagrange(mesh.reference_cell, 1)
        self.at_nodes = self.linear.tabulate(element.nodes)[0].round(14)  # (nodes, v)
        self.vertices = np.empty((corners.max() + 1, mesh.dim))
        self.vertices[corners] = mesh.points[mesh.cells]
        sides = corners @ (self.at_nodes.T > 0)
        keys, self.cell_nodes = np.unique(space.cell_nodes * (sides.max() + 1) + sides, return_inverse=True)
        self.node_of = keys // (sides.max() + 1)
        cell = mesh.reference_cell
        self.volumes = abs(curved.determinants(self.linear, mesh.points[mesh.cells], cell.centre[None])[:, 0])
        self.masses = np.bincount(
            self.cell_nodes.ravel(), np.repeat(self.volumes / len(element.nodes), len(element.nodes))
        )
        rows = np.arange(len(corners)).repeat(corners.shape[1])
        self.cells_of = sp.csr_array((np.ones(corners.size, bool), (corners.ravel(), rows)))
        self.graph = self.cells_of @ self.cells_of.T
        self.piece_of = connected_components(self.graph, directed=False)[1]
        self.valences = np.diff(self.graph.indptr)
        self.smallest = max(2, SMALLEST[mesh.dim] / space.degree**mesh.dim)  # in vertices
        self._made: dict[tuple[type, int, bytes], Window] = {}
        self._is_small = len(space.points) <= SMALL_MESH and not is_marched
        self._is_large = len(space.points) > LARGE_SOLID and mesh.dim == 3
        self.processes, self._owners = processes or Processes(), dict[float, np.ndarray]()
        self._groups: dict[float, list[np.ndarray]] = {}
        self.budget = Budget()

    def shape(self, style: Style) -> tuple[float, int]:
        """A largest patch's vertices, and its degree."""
        space = self.space
        is_rich = style == Style.RICH or self._is_small
        size, degree = (RICH_SHAPES if is_rich else SHAPES)[space.mesh.dim]
        if style == Style.WAVES or (self._is_large and not is_rich):
            size, degree = LEAN_SHAPES[space.mesh.dim]
        return max(size * (space.degree + 1) / 2 / space.degree**space.mesh.dim, 4), degree + space.degree - 1

    def roots(self, style: Style = Style.STANDARD) -> list[Patch]:
        """The largest patches."""
        return [self.patch(Patch, own, style) for own in self.groups(style)]

    def groups(self, style: Style = Style.STANDARD) -> list[np.ndarray]:
        """The vertices of each largest patch. Neighbours are mostly near each other in the list."""
        if (size := self.shape(style)[0]) not in self._groups:
            self._groups[size] = partition(self.vertices, self.graph, size)
        return self._groups[size]

    def owners(self, style: Style = Style.STANDARD) -> np.ndarray:
        """The process of each vertex. Each has a run of the `groups`, and so a compact part of the mesh."""
        if (size := self.shape(style)[0]) not in self._owners:
            groups, owners = self.groups(style), np.empty(len(self.vertices), int)
            counts = np.array(list(map(len, groups)))
            middles = (np.cumsum(counts) - counts / 2) * self.processes.count / len(owners)
            owners[np.concatenate(groups)] = middles.astype(int).repeat(counts)
            self._owners[size] = owners
        return self._owners[size]

    def patch(self, kind: type[W], vertices: np.ndarray, style: Style = Style.CELLS) -> W:
        """The one patch of its kind with these vertices."""
        if (key := (kind, style, vertices.tobytes())) not in self._made:
            self._made[key] = kind(self, vertices, style)
        return cast(W, self._made[key])

    @property
    def is_cut(self) -> bool:
        return len(self.node_of) > len(self.space.points)

    @property
    def at_kinks(self) -> np.ndarray:
        """Whether each node of `space` is on an interface, or in a cell with a jump inside."""
        marks = np.bincount(self.node_of) > 1
        marks[self.space.cell_nodes[self.is_rough]] = True
        return marks

    @cached_property
    def touches_cut(self) -> np.ndarray:
        """Whether each cell has a node on an interface."""
        return np.bincount(self.node_of)[self.space.cell_nodes].max(axis=1) > 1

    @cached_property
    def between(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """At some points between a cell's nodes: the linear, the geometry's and the field's basis."""
        xi = quadrature.on_cell(self.space.mesh.reference_cell, 3)[0]
        linear, geometry, basis = (
            element.tabulate(xi)[0] for element in (self.linear, self.space.mesh.element, self.space.element)
        )
        return linear, geometry, basis


class Window:
    """A share of unity: the indicator of some vertices, averaged once over their neighbours.

    Attributes:
        cells: where it is not zero, ascending, (k,).
        window: its values at their corners, (k, v). It is linear in each cell.
        nodes: those of the cover in these cells, (n,), with its values `shares` there.
    """

    def __init__(self, cover: Cover, vertices: np.ndarray, style: Style) -> None:
        self.cover, self.field, self.vertices, self.style = cover, cover.field, vertices, style
        near, counts = np.unique(_entries(cover.graph, vertices), return_counts=True)
        heights = KEPT * np.isin(near, vertices) + (1 - KEPT) * counts / cover.valences[near]
        self.cells = np.unique(_entries(cover.cells_of, near))
        corners, self.box = cover.corners[self.cells], box_of(cover.space.mesh, self.cells)
        places = np.searchsorted(near, corners).clip(max=len(near) - 1)
        self.window = heights[places] * (near[places] == corners)
        self.nodes, self._first = np.unique(cover.cell_nodes[self.cells], return_index=True)
        self.shares = (self.window @ cover.at_nodes.T).ravel()[self._first]

    @cached_property
    def is_own(self) -> bool:
        """Whether this process fits it."""
        processes = self.cover.processes
        return processes.count == 1 or self.cover.owners(self.style)[self.vertices[0]] == processes.rank

    def _stored(self, centre: np.ndarray, axes: np.ndarray, degrees: np.ndarray) -> LocalBasis:
        return LocalBasis(
            self.field, self.style, self.vertices, self.cells, self.window, centre, axes, degrees
        )


class CellPatches(Window):
    """A patch for each cell under a window, with a polynomial of the elements' degree.

    They are for where nothing smooth fits, as at a corner that the mesh does not resolve. There the patches
    do as well as the elements, and no better. The coefficients are (k nodes of a cell, components).
    """

    @cached_property
    def local(self) -> np.ndarray:
        """Which of its `nodes` each cell has, (k, nodes of a cell)."""
        return np.searchsorted(self.nodes, self.cover.cell_nodes[self.cells])

    def fitted(self, values: np.ndarray) -> np.ndarray:
        return values[self.local.ravel()]

    def at_nodes(self, weights: np.ndarray) -> np.ndarray:
        return weights[self._first]

    @cached_property
    def stored(self) -> LocalBasis:
        unit = np.eye(self.cover.space.mesh.dim)
        return self._stored(0 * unit[0], unit, unit[:0].astype(int))


class Patch(Window):
    """The support of one polynomial, whose coefficients are (K, components). Its `nodes` have a share.

    The window also weighs the fit, which makes fitting and blending a symmetric contraction. With other
    weights, a wave that is fitted at every step blows up.
    """

    def __init__(self, cover: Cover, vertices: np.ndarray, style: Style) -> None:
        super().__init__(cover, vertices, style)
        self.nodes, self.shares = self.nodes[self.shares > 0], self.shares[self.shares > 0]
        self.piece = cover.piece_of[vertices[0]]
        self.is_rough = bool(cover.is_rough[self.cells].any())
        self.mass = self.shares @ cover.masses[self.nodes]
        self._masses = self.shares * cover.masses[self.nodes] / self.mass

    @cached_property
    def children(self) -> list[Patch]:
        """Smaller patches whose windows sum to this one's. None if it is as small as patches get."""
        own, cover = self.vertices, self.cover
        if len(own) < 2 * cover.smallest or self.style == Style.WAVES:
            return []
        groups = partition(
            cover.vertices[own], cover.graph[own][:, own], max(len(own) / CHILDREN, cover.smallest)
        )
        return [cover.patch(Patch, own[group], self.style) for group in groups]

    @cached_property
    def basis(self) -> Basis:
        cover, (linear, geometry, element) = self.cover, self.cover.between
        nodes, total = np.unique(cover.cell_nodes[self.cells]), len(self.cells) * len(linear)
        place, point = np.divmod(
            np.arange(0, total, (total // max(SAMPLES * len(nodes), 200)) | 1), len(linear)
        )
        cells = self.cells[place]
        volumes = cover.volumes[cells] * (self.window[place] * linear[point]).sum(axis=1)
        pattern = (
            np.searchsorted(nodes, cover.cell_nodes[cells]).ravel(),
            element.shape[1] * np.arange(len(cells) + 1),
        )
        size, degree = cover.shape(self.style)
        stability = STABILITY if len(self.vertices) > size / 2 else SPLIT
        return Basis(
            cover.space.points[cover.node_of[nodes]],
            np.searchsorted(nodes, self.nodes),
            self._masses,
            np.einsum("pn,pni->pi", geometry[point], cover.space.mesh.geometry[cells]),
            np.sqrt(volumes / volumes.sum())[:, None],
            sp.csr_array((element[point].ravel(), *pattern), shape=(len(cells), len(nodes))),
            degree,
            CAUTION if self.style == Style.CAUTIOUS else stability,
        )

    @cached_property
    def features(self) -> Features:
        """Another process's patch is given them, and so never makes its `basis`."""
        return self.basis.features

    @cached_property
    def stored(self) -> LocalBasis:
        return self._stored(self.features.centre, self.features.axes, self.features.degrees)

    def fitted(self, values: np.ndarray) -> np.ndarray:
        """The coefficients that come nearest to `values` (n, components) at the nodes."""
        weights = self.basis.fit @ (values - (mean := self._masses @ values))  # an offset costs no digits
        weights[0] += mean
        return weights

    def at_nodes(self, weights: np.ndarray) -> np.ndarray:
        return self.basis.table @ weights

    def errors(self, values: np.ndarray) -> tuple[float, float]:
        """The root mean square misfit of `values`, and the error that the elements would make of them.

        That is their error of the fit. But a poor fit swings between the nodes, and would pass its own swings
        off as the elements' error, so it is smoothed first.
        """
        is_new, weights, basis = "basis" not in vars(self), self.fitted(values), self.basis
        if is_new and not self.cover.budget.grants(basis.table.size + basis.fit.size):
            del self.basis  # few of the patches that are tried are chosen
        misfit = float(np.sqrt(self._masses @ np.square(basis.table @ weights - values).sum(axis=1)))
        error = float(np.linalg.norm(basis.surplus[:, 1:] @ weights[1:]))
        if misfit * basis.gain <= error / 2:
            return misfit, error
        smooth = basis.least_surplus(weights, misfit)
        return max(misfit, SWING * (error - smooth)), smooth


def box_of(mesh: Mesh, cells: np.ndarray) -> np.ndarray:
    """(2, d) around the first corners of some cells. Sets whose boxes are apart have no cell in common."""
    x = mesh.points[mesh.cells[cells, 0]].T.copy()
    return np.array([x.min(axis=1, initial=np.inf), x.max(axis=1, initial=-np.inf)])


def _entries(matrix: sp.csr_array, rows: np.ndarray) -> np.ndarray:
    """The columns of the entries in some rows, without the cost of slicing a sparse matrix."""
    starts, lengths = matrix.indptr[rows], matrix.indptr[rows + 1] - matrix.indptr[rows]
    return matrix.indices[
        np.repeat(starts + lengths - np.cumsum(lengths), lengths) + np.arange(lengths.sum())
    ]
