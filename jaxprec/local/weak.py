"""The weak residual of polynomial patches: their own values and derivatives, against the elements' tests."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import product

import numpy as np
import scipy.sparse as sp

from jaxprec import fem
from jaxprec.elements import quadrature
from jaxprec.fem.space import Space
from jaxprec.local.blend import Covers, Weights
from jaxprec.local.dirichlet import Dirichlet
from jaxprec.local.fluxes import Fluxes
from jaxprec.local.interfaces import InnerJumps
from jaxprec.local.sampling import Sample
from jaxprec.local.shared_matrix import SharedMatrix
from jaxprec.memory import Budget

NUMBERS_AT_ONCE = 2**21  # in the jets of one sample
POINTS_KEPT = 2**23  # a larger quadrature is laid out again at each use


class Quadrature:
    """The samples of all a discretisation's integrals, exact up to `degree`, each with its form's fluxes.

    Cells in which a coefficient jumps keep the system's own rule, to which P belongs.
    Each process samples its own cells.
    """

    def __init__(
        self,
        discretisation: fem.Discretisation,
        fluxes: Sequence[Fluxes],
        covers: Covers,
        degree: int,
        inner: InnerJumps,
        is_reused: bool = True,
    ) -> None:
        self.inner, self.main = inner, fluxes[0]
        self.covers, self.mesh, self.degree = covers, covers.covers[0].space.mesh, degree
        self._terms = list(zip(discretisation.integrals, fluxes, strict=True))
        self.orders = 1 + max(max(flux.form.time_orders()) for flux in fluxes)
        self._rule = quadrature.on_cell(self.mesh.reference_cell, degree)
        is_small = len(self.mesh.cells) * len(self._rule[1]) <= POINTS_KEPT
        self._kept = list(self._samples(Budget())) if is_small and is_reused else None

    def __iter__(self) -> Iterator[tuple[Fluxes, Sample]]:
        return self._samples(Budget(0)) if self._kept is None else iter(self._kept)

    def states(self, sample: Sample, functions: Sequence[Weights], jumps: Sequence[Jumps]) -> np.ndarray:
        """The forms' z of each function, (functions, z, k, q).

        Across an interface the patches need not agree. Their `jumps` are taken off, as finite-element
        functions, so the residual is that of a continuous function.
        """
        parts = self.covers.covers, sample.jets(functions, self.covers.sizes)
        for field, (cover, jet) in enumerate(zip(*parts, strict=True)):
            for k, jump in enumerate(jumps):
                if (own := jump[field]) is not None:
                    rows = np.flatnonzero(cover.touches_cut[sample.cells])
                    nodal = own.T[:, cover.cell_nodes[sample.cells[rows]]]
                    jet[:, k][..., rows, :] -= sample.interpolate(cover.space.element, nodal, rows)
        return np.hstack([jet.swapaxes(0, 1).reshape(len(functions), -1, *jet.shape[3:]) for jet in parts[1]])

    def _samples(self, budget: Budget) -> Iterator[tuple[Fluxes, Sample]]:
        cover = self.covers.covers[0]
        root_of = np.empty(len(cover.vertices), int)
        for k, vertices in enumerate(cover.groups()):
            root_of[vertices] = k
        on_facets, facet_weights = quadrature.on_facets(self.mesh.reference_cell, self.degree)
        for integral, fluxes in self._terms:
            cells, sides = np.asarray(integral.cells.number), np.asarray(integral.cells.side)
            is_own = cover.owners()[cover.corners[cells, 0]] == cover.processes.rank
            cells, sides = cells[is_own], sides[is_own]
            sample = partial(
                Sample, self.mesh, budget=budget, has_hessians=fluxes.form.width > 1 + self.mesh.dim
            )
            if integral.at_points:
                yield from ((fluxes, s) for s in self._at_vertices(cells, sides, sample))
                continue
            groups: list[tuple[np.ndarray, np.ndarray, np.ndarray, int | None]]
            if fluxes.form.on_facets:
                groups = [(cells[sides == k], xi, facet_weights, k) for k, xi in enumerate(on_facets)]
            else:
                has_jump, given = (
                    self.inner.has_jump[cells],
                    quadrature.on_cell(self.mesh.reference_cell, integral.degree),
                )
                groups = [(cells[~has_jump], *self._rule, None), (cells[has_jump], *given, None)]
            for own, xi, weights, side in (group for group in groups if len(group[0])):
                own = own[np.argsort(root_of[cover.corners[own, 0]], kind="stable")]  # neighbours together
                for part in np.array_split(
                    own,
                    1
                    + len(own)
                    * len(xi)
                    * sum(z.size for z in fluxes.form.integrand.zeros)
                    // NUMBERS_AT_ONCE,
                ):
                    yield fluxes, sample(np.sort(part), xi, weights, side)

    def _at_vertices(
        self, cells: np.ndarray, vertices: np.ndarray, made: Callable[..., Sample]
    ) -> Iterator[Sample]:
        """For a term that is summed over points, each a local vertex of a cell."""
        for k in np.unique(vertices):
            xi = self.mesh.reference_cell.vertices[k, None]
            sample = made(np.sort(cells[vertices == k]), xi, np.ones(1))
            sample.weights = np.ones_like(sample.weights)
            yield sample


Jumps = Sequence[np.ndarray | None]
"""Of one function, as `Covers.at_nodes` gives them."""


@dataclass(frozen=True, eq=False)
class TestSpace:
    """Finite elements for each field, with their constraints.

    An enriched one is to show the errors of the discretisation. So it halves `at.h`, and gives a cell with a
    jump inside its harmonic mean.
    """

    spaces: Sequence[Space]
    sizes: Sequence[int]
    dirichlet: Dirichlet
    is_enriched: bool = False

    @cached_property
    def starts(self) -> np.ndarray:
        return np.cumsum([0, *(len(s.points) * n for s, n in zip(self.spaces, self.sizes, strict=True))])

    def unknowns(self, field: int, cells: np.ndarray) -> np.ndarray:
        """A field's in some cells, (components, k, nodes)."""
        size = self.sizes[field]
        return (
            self.starts[field] + self.spaces[field].cell_nodes[cells] * size + np.arange(size)[:, None, None]
        )

    def free_residual(
        self, rule: Quadrature, states: Callable[[Sample], np.ndarray], time: float
    ) -> np.ndarray:
        """(N,) before the constraints, given the `states` of u and its time derivatives on each sample."""
        return self.free_residuals(rule, lambda sample: [states(sample)], [time])[0]

    def free_residuals(
        self, rule: Quadrature, states: Callable[[Sample], Iterable[np.ndarray]], times: Sequence[float]
    ) -> np.ndarray:
        """As `free_residual`, at several times, (n, N)."""
        residuals = np.zeros((len(times), self.starts[-1]))
        for fluxes, sample in rule:
            h, softening = self._changes(rule, fluxes, sample)
            unknowns = [self.unknowns(field, sample.cells).ravel() for field in range(len(self.spaces))]
            for residual, z, time in zip(residuals, states(sample), times, strict=True):
                for field, own in enumerate(self.by_field(softening * fluxes(sample, z, time, h))):
                    tested = sample.tested(self.spaces[field].element, own)
                    np.add.at(residual, unknowns[field], tested.ravel())
        return rule.covers.processes.sum(residuals)

    def matrices(
        self, rule: Quadrature, functions: Sequence[Weights], jumps: Sequence[Jumps], time: float
    ) -> list[SharedMatrix]:
        """The derivatives of `free_residual` along the elements' own basis, in each of the `functions`."""
        shape = (self.starts[-1],) * 2
        sums: list[list[sp.csr_array]] = [[] for _ in functions]
        for fluxes, sample in rule:
            states = rule.states(sample, functions, jumps)
            h, softening = self._changes(rule, fluxes, sample)
            step = 1 + NUMBERS_AT_ONCE // (states[:, :, 0].size * states.shape[1])
            for rows in (np.s_[k : k + step] for k in range(0, len(sample.cells), step)):
                tangent = fluxes.tangent(sample, rows, states, time, h)
                tangent *= (softening[:, rows] * sample.weights[rows])[:, None, None]
                for order, parts in enumerate(sums):
                    entries, *places = self._entries(sample, rows, tangent[:, order])
                    parts.append(sp.csr_array((entries, tuple(places)), shape=shape))
                    while len(parts) > 1 and parts[-2].nnz <= 2 * parts[-1].nnz:  # as in a merge sort
                        parts.append(parts.pop() + parts.pop())
        return [SharedMatrix(sum(parts[::-1], sp.csr_array(shape)), rule.covers.processes) for parts in sums]

    def _changes(self, rule: Quadrature, fluxes: Fluxes, sample: Sample) -> tuple[np.ndarray, np.ndarray]:
        """`at.h`, and a factor of the flux."""
        h, ones = sample.h / (2 if self.is_enriched else 1), np.ones((1, len(sample.cells), 1))
        return h, rule.inner.softening(sample.cells) if self.is_enriched and fluxes is rule.main else ones

    def _entries(self, sample: Sample, rows: slice, tangent: np.ndarray) -> list[np.ndarray]:
        """The element matrices' entries, rows and columns, from the weighted `tangent` (z, z, k, q)."""
        found: list[Sequence[np.ndarray]] = [(np.zeros(0), np.zeros(0, np.int32), np.zeros(0, np.int32))]
        for a, b in product(range(len(self.spaces)), repeat=2):
            block = self.by_field(np.moveaxis(self.by_field(tangent)[a], 2, 0))[b]  # (β, j, α, i, k, q)
            if not block.any():
                continue
            block = sample.pulled_back(np.moveaxis(sample.pulled_back(block, rows), 2, 0), rows)
            test, trial = (sample.basis(self.spaces[k].element) for k in (a, b))
            products = np.einsum("amq,bnq->abqmn", test, trial)
            entries = np.tensordot(block, products, ((0, 1, 5), (0, 1, 2)))  # (j, i, k, m, n)
            row, column = (self.unknowns(k, sample.cells[rows]).astype(np.int32) for k in (a, b))
            found.append(np.broadcast_arrays(entries, row[None, ..., None], column[:, None, :, None]))
        return [np.concatenate([part.ravel() for part in parts]) for parts in zip(*found, strict=True)]

    def by_field(self, z: np.ndarray) -> list[np.ndarray]:
        """(z, ...) to each field's jet (width, components, ...)."""
        jet = len(z) // sum(self.sizes)
        parts = np.split(z, jet * np.cumsum(self.sizes)[:-1])
        return [part.reshape(jet, -1, *z.shape[1:]) for part in parts]
