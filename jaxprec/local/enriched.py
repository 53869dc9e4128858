"""A system's equations on elements of one degree more, in which the patches' error is solved for."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import cast

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import reverse_cuthill_mckee
from scipy.sparse.linalg import spilu

from jaxprec import linalg, memory
from jaxprec.elements import Lagrange, quadrature
from jaxprec.equations import Step
from jaxprec.fem.space import Space
from jaxprec.linalg import krylov
from jaxprec.local.blend import Weights
from jaxprec.local.dirichlet import Dirichlet
from jaxprec.local.enclosed import even_source, total
from jaxprec.local.sampling import Sample
from jaxprec.local.shared_matrix import SharedMatrix
from jaxprec.local.variational import Variational
from jaxprec.local.weak import Quadrature, TestSpace
from jaxprec.memory import Budget
from jaxprec.system import Constraints, DofMap

Solve = Callable[[np.ndarray], np.ndarray]

FACTORED = {1: np.inf, 2: 200_000, 3: 10_000}  # by dimension, the most unknowns for which an LU is cheapest
HIGH_ORDER = 35  # the nodes of a cell, from which an ILU makes a poor smoother
CELLS_AT_ONCE = 2**15
BYTES = 50  # for each entry of an element matrix: twice what the estimate takes, to leave the patches room


class Enriched:
    """The system's equations on elements of one degree more. Only errors are ever solved for in them.

    A residual on the mesh's own test functions cannot see an error that those miss, such as a corner's.
    """

    def __init__(self, variational: Variational) -> None:
        self.variational, own, fields = variational, variational.tests, variational.fields
        self.mesh, nothing = own.spaces[0].mesh, np.empty(0, int)
        elements = [Lagrange(self.mesh.reference_cell, space.degree + 1) for space in own.spaces]
        entries = len(self.mesh.cells) * np.dot([len(e.nodes) for e in elements], own.sizes) ** 2
        self._processes = variational.covers.processes
        self._processes.each(
            partial(memory.require, BYTES * float(entries) / self._processes.count, "The estimate", "")
        )
        spaces = [Space(self.mesh, space.degree + 1) for space in own.spaces]
        constraints = Constraints.build(
            fields, spaces, nothing, nothing, variational.discretisation.forms[0].example
        )
        dirichlet = Dirichlet(fields, spaces, constraints, variational.args, None)
        self.tests = TestSpace(spaces, own.sizes, dirichlet, is_enriched=True)
        self.size = self.tests.starts[-1]
        self._quadrature = Quadrature(
            variational.discretisation,
            variational.fluxes,
            variational.covers,
            variational.quadrature.degree + 2,
            variational.quadrature.inner,
            is_reused=variational.system.is_time_dependent,
        )
        self._free, self._basis = _free_basis(constraints)
        self._constraints = constraints
        self._sources = {own.field: even_source(self.tests, own.field) for own in variational.enclosed}
        self.prolongation = sp.block_diag(
            [
                sp.kron(_prolongation(*pair), sp.eye_array(n))
                for *pair, n in zip(own.spaces, spaces, own.sizes, strict=True)
            ],
            format="csr",
        )
        is_held = constraints.row_of != np.arange(self.size)
        is_held[constraints.originals] = True
        self._held = self._node_samples(is_held, Budget(2**23))

    def residual(self, step: Step, levels: Sequence[Weights]) -> tuple[np.ndarray, np.ndarray]:
        """The residual before the constraints, and an error that is right at the constrained unknowns."""
        functions, jumps = self.variational.states(step, levels)
        states = partial(self._quadrature.states, functions=functions, jumps=jumps)
        free = self.tests.free_residual(self._quadrature, states, float(step.time))
        nodal = self._at_nodes(levels[-1], self._held)
        misses = self.tests.dirichlet.apply(np.zeros(self.size), nodal, None, float(step.end))
        misses[self._constraints.images] += misses[self._constraints.originals]
        return free, misses

    def matrices(self, step: Step, levels: Sequence[Weights]) -> list[SharedMatrix]:
        """The free residual's derivatives in u and in each of its time derivatives."""
        states = self.variational.states(step, levels)
        return self.tests.matrices(self.variational.quadrature, *states, float(step.time))

    def at_nodes(self, function: Weights) -> np.ndarray:
        return self._at_nodes(function, self._node_samples(np.ones(self.size, bool), Budget(0)))

    def start(self, time: float) -> np.ndarray:
        """The initial rates and values at the nodes, (2, N)."""
        dofs = DofMap.of(self.variational.fields, [space.points for space in self.tests.spaces])
        return np.asarray(self.variational.system.evolution.start(dofs, time, self.variational.args))

    @property
    def varies(self) -> bool:
        """Whether a form reads the time."""
        return any(form.depends_on_time() for form in self.variational.discretisation.forms)

    def solver(self, matrix: SharedMatrix, coarse: Solve | None = None) -> Callable[..., np.ndarray]:
        """From a free residual, the constrained unknowns' errors and a guess to the error, (N,) or (N, k).

        Large systems take a Krylov iteration on two levels: `coarse`, which is P, and an ILU of the unknowns
        that are new, or at a high degree a solve in each cell.
        """
        Z = self._basis
        solve = cast(Solve, np.copy)
        if Z.shape[1] > FACTORED[self.mesh.dim]:
            solve = self._two_level(*matrix.projected(Z).by_rows(), coarse)
        elif Z.shape[1]:
            solve = linalg.lu(matrix.projected(Z).whole()).factors.solve

        def error(residual: np.ndarray, held: np.ndarray, guess: np.ndarray | None = None) -> np.ndarray:
            start = held if guess is None else held + Z @ guess[self._free]
            load = residual - matrix @ start
            for field, source in self._sources.items():
                load -= np.multiply.outer(source, total(self.tests, field, load))
            return start + Z @ solve(Z.T @ load)

        return error

    def norms(self, error: np.ndarray, function: Weights) -> Norms:
        """`error` is that of the continuous function. The jumps that were taken off are errors too."""
        covers, cells, rows = self.variational.covers, np.arange(len(self.mesh.cells)), []
        values, jumps = covers.at_nodes(function)
        for k, (cover, jump, (rich, own)) in enumerate(zip(covers.covers, jumps, self._factors, strict=True)):
            miss, u = (
                error[self.tests.unknowns(k, cells)] @ rich,
                values[self.variational.tests.unknowns(k, cells)] @ own,
            )
            miss += 0 if jump is None else jump.T[:, cover.cell_nodes] @ own
            one = own.sum(axis=0)
            volumes = cover.volumes / cover.volumes.sum() / (one @ one)
            mean = u @ one @ volumes
            rows.append(
                [
                    *(volumes @ np.square(x).sum(axis=(0, 2)) for x in (miss, u - mean[:, None, None] * one)),
                    mean,
                ]
            )
        errors, variances, means = zip(*rows, strict=True)
        return Norms(np.array(errors), np.array(variances), np.concatenate(means), self.indicators(error))

    def indicators(self, error: np.ndarray) -> np.ndarray:
        """About the square of each field's error in each cell, in the energy norm, (fields, m)."""
        cells, scale = (
            np.arange(len(self.mesh.cells)),
            self.variational.covers.covers[0].volumes ** (1 - 2 / self.mesh.dim),
        )
        fields = range(len(self.tests.spaces))
        return scale * np.array(
            [error[self.tests.unknowns(k, cells)].var(axis=-1).sum(axis=0) for k in fields]
        )

    @cached_property
    def _factors(self) -> list[tuple[np.ndarray, ...]]:
        """For each field, from the rich and from the own nodal values to orthonormal coefficients."""
        pairs = list(zip(self.tests.spaces, self.variational.tests.spaces, strict=True))
        xi, weights = quadrature.on_cell(self.mesh.reference_cell, 2 * max(rich.degree for rich, _ in pairs))
        tables = [[space.element.tabulate(xi)[0].T * np.sqrt(weights) for space in pair] for pair in pairs]
        return [tuple(table @ np.linalg.qr(pair[0].T)[0] for table in pair) for pair in tables]

    def _two_level(self, A: SharedMatrix, is_own: np.ndarray, coarse: Solve | None) -> Solve:
        free, basis = _free_basis(self.variational.discretisation.constraints)
        up = (self.prolongation @ basis)[self._free].tocsc()

        def on_free(b: np.ndarray) -> np.ndarray:
            assert coarse is not None
            return coarse(np.bincount(free, b, basis.shape[0]))[free]

        correct = on_free if coarse else partial(linalg.solve_on_host, linalg.ilu(A.projected(up).whole()))

        def on_coarse(b: np.ndarray) -> np.ndarray:
            return up @ correct(up.T @ b)

        if max(len(space.element.nodes) for space in self.tests.spaces) >= HIGH_ORDER:
            cycle = _schwarz(
                A, [own for cell in self._by_cell() if len(own := cell[is_own[cell]])], on_coarse
            )
        else:
            new = np.setdiff1d(np.flatnonzero(is_own), up.indices[_largest_entries(up)])
            cycle = _hierarchical(A, new, on_coarse)

        def solve(b: np.ndarray) -> np.ndarray:
            return np.apply_along_axis(lambda b: krylov.solve(lambda x: cycle(A @ x), cycle(b), 1e-3), 0, b)

        return solve

    def _by_cell(self) -> list[np.ndarray]:
        """The free unknowns of each cell."""
        cells, place = np.arange(len(self.mesh.cells)), np.full(self.size, -1)
        place[self._free] = np.arange(len(self._free))
        parts = [part for k in range(len(self.tests.spaces)) for part in self.tests.unknowns(k, cells)]
        return [own[own >= 0] for own in place[np.hstack(parts)]]

    def _node_samples(self, is_wanted: np.ndarray, budget: Budget) -> list[tuple[int, Sample]]:
        samples = []
        for k, space in enumerate(self.tests.spaces):
            cells = np.flatnonzero(
                is_wanted[self.tests.unknowns(k, np.arange(len(self.mesh.cells)))].any(axis=(0, 2))
            )
            for part in np.array_split(cells, -(-len(cells) // CELLS_AT_ONCE)) if len(cells) else []:
                xi = space.element.nodes
                samples.append((k, Sample(self.mesh, part, xi, np.ones(len(xi)), budget=budget)))
        return samples

    def _at_nodes(self, function: Weights, samples: list[tuple[int, Sample]]) -> np.ndarray:
        values, jumps = np.zeros(self.size), self.variational.covers.at_nodes(function)[1]
        for k, sample in samples:
            own = {patch: weights for patch, weights in function.items() if patch.field == k}
            z = self.variational.quadrature.states(sample, [own], [jumps])[0]
            values[self.tests.unknowns(k, sample.cells)] = self.tests.by_field(z)[k][0]
        return values


@dataclass(frozen=True)
class Norms:
    """Mean squares over the domain.

    Attributes:
        errors: of each field's error.
        variances: of each field less its `means`, which has an entry for each component.
        cells: the error's `indicators`.
    """

    errors: np.ndarray
    variances: np.ndarray
    means: np.ndarray
    cells: np.ndarray


def _hierarchical(A: SharedMatrix, new: np.ndarray, coarse: Solve) -> Solve:
    """A cycle with an ILU of each process's `new` unknowns, before and after the `coarse` solve."""
    made: list[tuple[np.ndarray, Solve]] = []

    def factor() -> None:  # a mesher's order slows SuperLU tenfold
        own = new[reverse_cuthill_mckee(A.part[new][:, new], True)] if len(new) else new
        block = A.part[own][:, own].tocsc()
        made.append((own, spilu(block, 5e-2, 3, "basic", "NATURAL", 0.0, relax=1, panel_size=1).solve))

    def smoothed(b: np.ndarray) -> np.ndarray:
        (own, solve), x = made[0], np.zeros_like(b)
        x[own] = solve(b[own])
        return A.processes.sum(x)

    def cycle(b: np.ndarray) -> np.ndarray:
        x = smoothed(b)
        x += coarse(b - A @ x)
        return x + smoothed(b - A.part @ x)

    A.processes.each(factor)
    return cycle


def _schwarz(A: SharedMatrix, blocks: Sequence[np.ndarray], coarse: Solve) -> Solve:
    """A cycle of the `coarse` solve, and an exact one in each of a process's overlapping `blocks` in turn."""
    parts: list[tuple[np.ndarray, sp.csr_array, np.ndarray]] = []
    A.processes.each(
        lambda: parts.extend(
            (own, rows := A.part[own], np.linalg.inv(rows[:, own].toarray())) for own in blocks
        )
    )

    def cycle(b: np.ndarray) -> np.ndarray:
        x = (start := coarse(b)).copy()
        for own, rows, inverse in parts:
            x[own] += inverse @ (b[own] - rows @ x)
        return start + A.processes.sum(x - start)

    return cycle


def _largest_entries(matrix: sp.csc_array) -> np.ndarray:
    """Where the largest entry of each column is stored."""
    columns = np.repeat(np.arange(matrix.shape[1]), np.diff(matrix.indptr))
    return np.lexsort((matrix.data, columns))[matrix.indptr[1:] - 1]


def _free_basis(constraints: Constraints) -> tuple[np.ndarray, sp.csr_array]:
    """The unknowns that keep an equation, and the matrix from their values to those of all."""
    size = len(constraints.row_of)
    free, rows = (
        np.flatnonzero(constraints.row_of == np.arange(size)),
        np.flatnonzero(constraints.row_of < size),
    )
    places = rows, np.searchsorted(free, constraints.row_of[rows])
    return free, sp.csr_array((np.ones(len(rows)), places), shape=(size, len(free)))


def _prolongation(coarse: Space, rich: Space) -> sp.csr_array:
    """From a function's values at the nodes of one space to those at the other's."""
    nodes, first = np.unique(rich.cell_nodes, return_index=True)
    cells, local = np.divmod(first, rich.cell_nodes.shape[1])
    shares = coarse.element.tabulate(rich.element.nodes)[0].round(14)[local]
    matrix = sp.csr_array((shares.ravel(), (nodes.repeat(shares.shape[1]), coarse.cell_nodes[cells].ravel())))
    matrix.eliminate_zeros()
    return matrix
