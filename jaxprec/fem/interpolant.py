"""Evaluating finite-element functions anywhere in the mesh."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache, partial
from typing import ClassVar
from weakref import WeakKeyDictionary

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse as sp
from scipy.spatial import KDTree

from jaxprec import system
from jaxprec.elements import Element, Lagrange, ReferenceCell, quadrature
from jaxprec.elements.nearest import Nearest
from jaxprec.elements.polynomials import Polynomials
from jaxprec.errors import InputError
from jaxprec.fem.field import CONTINUOUS, Support
from jaxprec.fem.space import Selections, Space, isoparametric
from jaxprec.functions import Places
from jaxprec.functions.interpolant import Stencils
from jaxprec.mesh import Mesh, cell_tree, store
from jaxprec.mesh.division import Division
from jaxprec.mesh.locate import REACH, locate, locator_of, nearest, tree_of
from jaxprec.mesh.refined import RefinedMesh
from jaxprec.mesh.sampling import CellSampler
from jaxprec.system.dofmap import components_of
from jaxprec.tracing import fresh_views
from jaxprec.typing import Numbers, PyTree

TOUCHING = 1e-9  # the distance from a cell, in its reference coordinates, that is put down to rounding


@dataclass(frozen=True, eq=False)
class Interpolant(system.Interpolant):
    """The finite-element functions of some fields on one mesh.

    Attributes:
        fields: each field's element, or its Lagrange degree, and its number of components.
        selections: the mesh's entities in each part that has been asked for, which all the spaces share.
        unrefined: the interpolant of the user's system, if a solve has refined its mesh.
        supports: each field's region and continuity. By default all are continuous on the whole mesh.
    """

    kind: ClassVar[str] = "elements"
    mesh: Mesh
    fields: tuple[tuple[Element | int, int], ...]
    selections: Selections = field(default_factory=dict)
    unrefined: Interpolant | None = None
    supports: tuple[Support, ...] = ()

    @cached_property
    def spaces(self) -> list[tuple[Space, int]]:
        """Each field's space, and its number of components."""
        pairs = zip(self.fields, self.supports or [CONTINUOUS] * len(self.fields), strict=True)
        return [
            (Space(self.mesh, element, self.selections, support), size) for (element, size), support in pairs
        ]

    @property
    def is_continuous(self) -> bool:
        """Whether every field is a continuous function on the whole mesh."""
        return all(support == CONTINUOUS for support in self.supports)

    @cached_property
    def cells(self) -> Mesh:
        """The mesh that the elements are mapped to: `mesh`, or for degree 1 its straight cells."""
        return isoparametric(self.mesh, (space.degree for space, _ in self.spaces))

    @cached_property
    def components(self) -> np.ndarray:
        return components_of(self._sizes, [len(space.points) for space, _ in self.spaces])

    @property
    def points(self) -> np.ndarray:
        """The coordinates of each unknown, (N, d)."""
        return np.concatenate([space.points.repeat(size, axis=0) for space, size in self.spaces])

    @property
    def _sizes(self) -> list[int]:
        """Each field's number of components."""
        return [size for _, size in self.fields]

    @property
    def degrees(self) -> list[int]:
        return [element if isinstance(element, int) else element.degree for element, _ in self.fields]

    def raised(self, extra: int) -> Interpolant:
        if not extra:
            return self
        if extra not in self._raised:
            numbers = [k for k, support in enumerate(self.supports) if support.sharing == "all"]
            degrees = [0 if k in numbers else degree + extra for k, degree in enumerate(self.degrees)]
            self._raised[extra] = replace(self, fields=tuple(zip(degrees, self._sizes, strict=True)))
        return self._raised[extra]

    @cached_property
    def _raised(self) -> dict[int, Interpolant]:
        return {}

    def on(self, mesh: RefinedMesh) -> Interpolant:
        """The interpolant on a refinement of this one's mesh, with the same parts selected."""
        selections = {
            where: [mesh.entities_in(*part) for part in parts] for where, parts in self.selections.items()
        }
        fields = tuple(zip(self.degrees, self._sizes, strict=True))
        return Interpolant(mesh, fields, selections, self, self.supports)

    @property
    def coarse(self) -> Interpolant:
        return self.unrefined or self

    def refinement(self) -> dict[str, np.ndarray]:
        return vars(self.mesh.division) if isinstance(self.mesh, RefinedMesh) else {}

    def refined(self, arrays: Mapping[str, np.ndarray]) -> Interpolant:
        return self.on(RefinedMesh.of(self.mesh, Division(**arrays)))

    def transfer(self, other: Interpolant) -> sp.csr_array:
        if other not in self._transfers:
            self._transfers[other] = self._transfer(other)
        return self._transfers[other]

    @cached_property
    def _transfers(self) -> WeakKeyDictionary[Interpolant, sp.csr_array]:
        return WeakKeyDictionary()

    def __getstate__(self) -> dict[str, object]:
        """The fields to pickle, without the caches."""
        return {entry.name: getattr(self, entry.name) for entry in dataclasses.fields(self)}

    def _transfer(self, other: Interpolant) -> sp.csr_array:
        blocks = []
        for (source, size), (target, _) in zip(self.spaces, other.spaces, strict=True):
            cells, local = target.owners
            if other.mesh is self.mesh:
                shares = _at_nodes(source.element, target.element)[local]
            else:
                cells, xi = self._places_of(target)
                shares = source.element.tabulate(xi)[0].round(14)
            starts = shares.shape[1] * np.arange(len(shares) + 1)
            shape = len(target.points), len(source.points)
            matrix = sp.csr_array((shares.ravel(), source.cell_nodes[cells].ravel(), starts), shape)
            matrix.eliminate_zeros()
            blocks.append(sp.kron(matrix, sp.eye_array(size), "csr") if size > 1 else matrix)
        return sp.block_diag(blocks, "csr") if len(blocks) > 1 else blocks[0]

    def _places_of(self, space: Space) -> tuple[np.ndarray, np.ndarray]:
        """Where the nodes of a `space` on another mesh lie in this mesh."""
        places = space.places(np.arange(len(space.points)))
        if isinstance(space.mesh, RefinedMesh) and space.mesh.coarse is self.mesh:
            return space.mesh.in_coarse(*places)
        if isinstance(self.mesh, RefinedMesh) and self.mesh.coarse is space.mesh:
            return self.mesh.from_coarse(*places)
        if space.support == CONTINUOUS:
            return self.drawn_in(space.points)[1]
        centres = space.mesh.geometry.mean(axis=1)[places[0]]  # towards which each node's own side lies
        return self.drawn_in(space.points + 1e-9 * (centres - space.points))[1]

    def cell_unknowns(self, component: int) -> np.ndarray:
        cells = np.arange(len(self.mesh.cells))
        unknowns, _ = self._by_component([(cells, None)] * len(self.fields))[component]
        return unknowns

    def locate(self, points: np.ndarray) -> Places:
        return Places(*locate(self.mesh, points))

    def drawn_in(self, points: np.ndarray) -> tuple[np.ndarray, Places]:
        cells, xi = nearest(self.mesh, points)
        cell = self.mesh.reference_cell
        far = np.flatnonzero(cell_tree.gauge(cell, xi.T) > cell_tree.REACH)
        if len(far):
            xi[far] = cell_tree.drawn_in(cell, xi[far].T).T
            points = points.copy()
            points[far] = locator_of(self.mesh).maps.mapped(cells[far], xi[far].T).T
        return points, Places(cells, xi)

    def stencils(
        self, points: np.ndarray, places: Places | None = None
    ) -> list[tuple[np.ndarray, np.ndarray]]:
        return self._stencils(self._by_field(points, places))

    def traced_stencils(self, points: Numbers, nodes: PyTree = None) -> tuple[Stencils, jax.Array]:
        cell = self.mesh.reference_cell
        geometry = None if nodes is None else nodes[:, : len(self.cells.element.nodes)]
        cells, xi = locator_of(self.cells).traced(points, geometry)
        tables = _tabulated(fresh_views([_basis(space.element) for space, _ in self.spaces]), cell, xi)
        return self._by_component([(cells, table) for table in tables]), cell.depth(xi) >= -REACH

    def _in_cells(self, points: np.ndarray, places: Places | None) -> tuple[np.ndarray, np.ndarray]:
        """The cell (n,) of each point, and its reference coordinates (n, d) in that one of `cells`."""
        cells, xi = places or self.locate(points)
        if self.cells is not self.mesh:  # beyond a chord, the straight cell's function continues
            xi = locator_of(self.cells).maps.on_host(cells, points.T, np.inf).T
        return cells, xi

    def _by_field(self, points: np.ndarray, places: Places | None) -> list[Places]:
        """Each field's places. On the edge of its region, a field takes a cell inside that."""
        common = Places(*self._in_cells(points, places))
        by_field = [common] * len(self.fields)
        for k, (space, _) in enumerate(self.spaces):
            if not len(space.outside):
                continue
            is_on_facet = self.mesh.reference_cell.heights(common.xi).min(axis=1) < TOUCHING
            pending = np.flatnonzero(is_on_facet & ~space.is_inside[common.cells])
            rows, near = tree_of(self.cells).candidates(points[pending])
            rows = pending[rows]
            xi = locator_of(self.cells).maps.on_host(near, points[rows].T, 0)
            touches = space.is_inside[near] & (self.mesh.reference_cell.depth(xi) > -TOUCHING)
            by_field[k] = Places(common.cells.copy(), common.xi.copy())
            by_field[k].cells[rows[touches]] = near[touches]
            by_field[k].xi[rows[touches]] = xi.T[touches]
        return by_field

    def jet_stencils(self, points: np.ndarray, places: Places | None) -> list[tuple[np.ndarray, np.ndarray]]:
        maps = locator_of(self.cells).maps
        jets = []
        for (space, _), (cells, xi) in zip(self.spaces, self._by_field(points, places), strict=True):
            values, slopes = space.element.tabulate(xi)
            inverses = np.moveaxis(maps.inverse_jacobians(cells, xi.T.copy()), -1, 0).copy()
            jets.append((cells, np.dstack([values, slopes @ inverses])))
        return self._by_component(jets)

    def jets_by_cell(self, values: np.ndarray, places: Places) -> np.ndarray | None:
        is_plain = self.cells is self.mesh and not any(len(space.outside) for space, _ in self.spaces)
        if not is_plain or not len(places.cells):
            return None
        in_first_cell = np.append(places.cells == places.cells[0], False)
        per_cell = int(in_first_cell.argmin())
        if per_cell < 2 or len(places.cells) % per_cell:
            return None
        cells = places.cells.reshape(-1, per_cell)
        xi = places.xi.reshape(-1, per_cell, self.mesh.dim)
        if (cells != cells[:, :1]).any() or (xi != xi[0]).any():
            return None
        inverses = locator_of(self.mesh).maps.inverse_jacobians(cells[:, :1], xi[:1].transpose(2, 0, 1))
        tables = [(cells[:, 0], space.element.tabulate(xi[0])) for space, _ in self.spaces]
        jets = []
        for unknowns, (shares, slopes) in self._by_component(tables):
            nodal = values[:, unknowns]  # (levels, cells, nodes)
            gradients = sum(
                (nodal @ slope) * row[:, None] for slope, row in zip(slopes.T, inverses, strict=True)
            )
            jets.append(np.concatenate([(nodal @ shares.T)[None], gradients]))
        return np.stack(jets).reshape(len(jets), -1, len(values), len(places.cells)).transpose(3, 2, 0, 1)

    def sample(
        self, low: np.ndarray, high: np.ndarray, count: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray, list[tuple[np.ndarray, np.ndarray]]]:
        points, cells, xi, volumes = self._sampler(low, high, count, rng)
        return points, volumes, self._stencils([Places(cells, xi)] * len(self.fields))

    @cached_property
    def volumes(self) -> np.ndarray:
        """Each unknown's share of the domain. A cell is shared out by the diagonal of its mass matrix."""
        volumes = []
        for space, size in self.spaces:
            degree = max(2 * space.degree, getattr(space.element, "rule", 0))
            xi, weights = quadrature.on_cell(self.mesh.reference_cell, degree)
            diagonal = weights @ space.element.tabulate(xi)[0] ** 2
            shares = np.outer(self._sampler.sizes * space.is_inside, diagonal / diagonal.sum())
            lumped = np.bincount(space.cell_nodes.ravel(), shares.ravel())
            volumes.append(lumped.repeat(size))
        return np.concatenate(volumes)

    def reached(self, points: np.ndarray) -> np.ndarray:
        _, xi = nearest(self.mesh, points)
        is_beyond = self.mesh.reference_cell.heights(xi).min(axis=1) < -REACH / 2
        if not is_beyond.any():
            return points
        nodes = self.mesh.geometry.reshape(-1, self.mesh.dim)
        return np.where(is_beyond[:, None], nodes[KDTree(nodes).query(points)[1]], points)

    @cached_property
    def _sampler(self) -> CellSampler:
        return CellSampler(self.cells)

    def _stencils(self, places: Sequence[Places]) -> list[tuple[np.ndarray, np.ndarray]]:
        pairs = zip(self.spaces, places, strict=True)
        return self._by_component([(at.cells, _basis(space.element)(at.xi)) for (space, _), at in pairs])

    def _by_component(self, by_field: Sequence[tuple[PyTree, PyTree]]) -> list[tuple[PyTree, PyTree]]:
        """From each field's cells and shares to each component's unknowns and shares."""
        stencils = []
        start = 0
        for (space, size), (cells, shares) in zip(self.spaces, by_field, strict=True):
            xp: PyTree = np if isinstance(cells, np.ndarray) else jnp
            nodes = xp.take(fresh_views(space.cell_nodes), cells, axis=0, mode="clip")
            stencils += [(size * nodes + (start + k), shares) for k in range(size)]
            start += len(space.points) * size
        return stencils

    def to_arrays(self) -> dict[str, np.ndarray]:
        spaces = [space for space, _ in self.spaces]
        if not all(type(space.element) in (Lagrange, Nearest) for space in spaces):
            raise InputError("Only Lagrange elements can be saved. Export the solution, or keep its values.")
        regions = [space.support.region for space in spaces]
        return store.to_arrays(self.mesh) | {
            "fields": np.array([(space.degree, size) for space, size in self.spaces]),
            "lobatto": np.array([getattr(space.element, "lobatto", False) for space in spaces]),
            "rules": np.array([getattr(space.element, "rule", 0) for space in spaces]),
            "sharing": np.array([space.support.sharing for space in spaces]),
            "on": np.array(["" if name is None else self.mesh.name_of(name) for name in regions]),
        }

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Interpolant:
        mesh = store.from_arrays(arrays)
        cell = mesh.reference_cell
        # Older files have evenly spaced nodes, and continuous fields alone.
        lobatto = arrays.get("lobatto", np.zeros(len(arrays["fields"]), bool)).tolist()
        sharings, regions = (arrays.get(name, np.zeros(0)).tolist() for name in ("sharing", "on"))
        fields: list[tuple[Element | int, int]] = []
        for k, (degree, size) in enumerate(arrays["fields"].tolist()):
            if degree:
                fields.append((Lagrange(cell, degree, lobatto=lobatto[k]), size))
            else:
                fields.append((Nearest(cell, int(arrays["rules"][k])), size))
        supports = tuple(Support(sharing, on or None) for sharing, on in zip(sharings, regions, strict=True))
        return cls(mesh, tuple(fields), supports=supports)


@lru_cache(64)
def _at_nodes(element: Element, other: Element) -> np.ndarray:
    """The values of `element`'s basis at the nodes of `other`."""
    return element.tabulate(other.nodes)[0].round(14)


@lru_cache(64)
def _basis(element: Element) -> Polynomials | Nearest:
    """The element's values alone, in NumPy or JAX."""
    return element if isinstance(element, Nearest) else Polynomials.of(element)


@partial(jax.jit, static_argnums=1)
def _tabulated(bases: list[Polynomials | Nearest], cell: ReferenceCell, xi: jax.Array) -> list[Numbers]:
    """Each basis's values (n, k) at the points `xi` (d, n), which are drawn in if they lie far outside."""
    return [basis(cell_tree.drawn_in(cell, xi).T) for basis in bases]
