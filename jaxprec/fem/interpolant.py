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
    """`fields` holds the element, or its Lagrange degree, and the number of components of each field."""

    kind: ClassVar[str] = "elements"
    mesh: Mesh
    fields: tuple[tuple[Element | int, int], ...]
    selections: Selections = field(default_factory=dict)
    unrefined: Interpolant | None = None  # that of the user's system, if a solve has refined its mesh
    supports: tuple[Support, ...] = ()  # of each field. By default all are continuous on the whole mesh

    @cached_property
    def spaces(self) -> list[tuple[Space, int]]:
        """That of each field, and its number of components."""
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
        return components_of(
            [size for _, size in self.spaces], [len(space.points) for space, _ in self.spaces]
        )

    @property
    def degrees(self) -> list[int]:
        return [element if isinstance(element, int) else element.degree for element, _ in self.fields]

    def raised(self, extra: int) -> Interpolant:
        if not extra:
            return self
        if extra not in self._raised:
            numbers = [k for k, support in enumerate(self.supports) if support.sharing == "all"]
            fields = enumerate(zip(self.degrees, self.fields, strict=True))
            raised = tuple((0 if k in numbers else degree + extra, size) for k, (degree, (_, size)) in fields)
            self._raised[extra] = replace(self, fields=raised)
        return self._raised[extra]

    @cached_property
    def _raised(self) -> dict[int, Interpolant]:
        return {}

    def on(self, mesh: RefinedMesh) -> Interpolant:
        """On a refinement of its mesh, with the same parts selected."""
        selections = {
            where: [mesh.entities_in(*own) for own in parts] for where, parts in self.selections.items()
        }
        return Interpolant(
            mesh,
            tuple(zip(self.degrees, (size for _, size in self.fields), strict=True)),
            selections,
            self,
            self.supports,
        )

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
        """Without its caches."""
        return {own.name: getattr(self, own.name) for own in dataclasses.fields(self)}

    def _transfer(self, other: Interpolant) -> sp.csr_array:
        blocks = []
        for (own, size), (space, _) in zip(self.spaces, other.spaces, strict=True):
            cells, local = space.owners
            if other.mesh is self.mesh:
                shares = _at_nodes(own.element, space.element)[local]
            else:
                cells, xi = self._places_of(space)
                shares = own.element.tabulate(xi)[0].round(14)
            starts = shares.shape[1] * np.arange(len(shares) + 1)
            shape = len(space.points), len(own.points)
            matrix = sp.csr_array((shares.ravel(), own.cell_nodes[cells].ravel(), starts), shape)
            matrix.eliminate_zeros()
            blocks.append(sp.kron(matrix, sp.eye_array(size), "csr") if size > 1 else matrix)
        return sp.block_diag(blocks, "csr") if blocks[1:] else blocks[0]

    def _places_of(self, space: Space) -> tuple[np.ndarray, np.ndarray]:
        """Those of another mesh's nodes in its own."""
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
        return self._by_component([(np.arange(len(self.mesh.cells)), None)] * len(self.fields))[component][0]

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
        found = [common] * len(self.fields)
        for k, (space, _) in enumerate(self.spaces):
            if not len(space.outside):
                continue
            is_on_facet = self.mesh.reference_cell.heights(common.xi).min(axis=1) < TOUCHING
            pending = np.flatnonzero(is_on_facet & ~space.is_inside[common.cells])
            rows, near = tree_of(self.cells).candidates(points[pending])
            xi = locator_of(self.cells).maps.on_host(near, points[pending[rows]].T, 0)
            touches = space.is_inside[near] & (self.mesh.reference_cell.depth(xi) > -TOUCHING)
            found[k] = Places(common.cells.copy(), common.xi.copy())
            found[k].cells[pending[rows[touches]]] = near[touches]
            found[k].xi[pending[rows[touches]]] = xi.T[touches]
        return found

    def jet_stencils(self, points: np.ndarray, places: Places | None) -> list[tuple[np.ndarray, np.ndarray]]:
        maps, jets = locator_of(self.cells).maps, []
        for (space, _), (cells, xi) in zip(self.spaces, self._by_field(points, places), strict=True):
            values, slopes = space.element.tabulate(xi)
            inverses = np.moveaxis(maps.inverse_jacobians(cells, xi.T.copy()), -1, 0).copy()
            jets.append((cells, np.dstack([values, slopes @ inverses])))
        return self._by_component(jets)

    def jets_by_cell(self, values: np.ndarray, places: Places) -> np.ndarray | None:
        size = int(np.argmax(np.append(places.cells, -1) != places.cells[:1].sum()))
        is_plain = self.cells is self.mesh and not any(len(space.outside) for space, _ in self.spaces)
        if not is_plain or size < 2 or len(places.cells) % size:
            return None
        cells, xi = places.cells.reshape(-1, size), places.xi.reshape(-1, size, self.mesh.dim)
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
        """A cell is shared out in proportion to the diagonal of its mass matrix."""
        volumes = []
        for space, size in self.spaces:
            xi, weights = quadrature.on_cell(
                self.mesh.reference_cell, max(2 * space.degree, getattr(space.element, "rule", 0))
            )
            diagonal = weights @ space.element.tabulate(xi)[0] ** 2
            shares = np.outer(self._sampler.sizes * space.is_inside, diagonal / diagonal.sum())
            lumped = np.bincount(space.cell_nodes.ravel(), shares.ravel())
            volumes.append(lumped.repeat(size))
        return np.concatenate(volumes)

    def reached(self, points: np.ndarray) -> np.ndarray:
        is_beyond = self.mesh.reference_cell.heights(nearest(self.mesh, points)[1]).min(axis=1) < -REACH / 2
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
        stencils, start = [], 0
        for (space, size), (cells, shares) in zip(self.spaces, by_field, strict=True):
            xp: PyTree = np if isinstance(cells, np.ndarray) else jnp
            nodes = xp.take(space.cell_nodes, cells, axis=0, mode="clip")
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
        mesh, fields = store.from_arrays(arrays), arrays["fields"].tolist()
        cell = mesh.reference_cell
        lobatto = arrays.get("lobatto", np.zeros(len(fields), bool)).tolist()  # older files have even nodes
        elements = [
            (
                Lagrange(cell, degree, lobatto=lobatto[k])
                if degree
                else Nearest(cell, int(arrays["rules"][k])),
                size,
            )
            for k, (degree, size) in enumerate(fields)
        ]
        pairs = zip(*(arrays.get(name, np.zeros(0)).tolist() for name in ("sharing", "on")), strict=True)
        return cls(
            mesh, tuple(elements), supports=tuple(Support(sharing, on or None) for sharing, on in pairs)
        )


@lru_cache(64)
def _at_nodes(element: Element, other: Element) -> np.ndarray:
    return element.tabulate(other.nodes)[0].round(14)


@lru_cache(64)
def _basis(element: Element) -> Polynomials | Nearest:
    """The element's values alone, in NumPy or JAX."""
    return element if isinstance(element, Nearest) else Polynomials.of(element)


@partial(jax.jit, static_argnums=1)
def _tabulated(bases: list[Polynomials | Nearest], cell: ReferenceCell, xi: jax.Array) -> list[Numbers]:
    """Each basis's values (n, k) at the points `xi` (d, n), which are drawn in if they lie far outside."""
    return [basis(cell_tree.drawn_in(cell, xi).T) for basis in bases]
