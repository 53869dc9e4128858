"""The default for a family on a mesh: a basis of fields on patches, grown where the residual is largest."""

from __future__ import annotations

from collections.abc import Generator
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from jaxprec import memory
from jaxprec.core import Iterate, Method, Problem, State, Steps
from jaxprec.core.iterate import ratio
from jaxprec.elements import chebyshev
from jaxprec.fem.geometry import Geometry
from jaxprec.functions import Pieces
from jaxprec.local import estimate
from jaxprec.local.expansion import Expansion
from jaxprec.local.leja import Leja, Polynomial
from jaxprec.local.patches import Style
from jaxprec.local.shape import Shape
from jaxprec.methods.defect_correction import DefectCorrection
from jaxprec.methods.march import March
from jaxprec.methods.members import EachAlone, Members, OnSharedPatches, Unsuited, naming, worst_of
from jaxprec.system import System
from jaxprec.system.field import Values
from jaxprec.system.ranges import RandomField, deviations_of, place_of, values_at

GOAL = 1e-5  # for the error of interpolating in the parameters, unless there is a tol or the mesh's is larger
MEMBERS, ALONE = 600, 200  # the most that are solved: on shared patches, and each alone
CHECKS = 32  # other members, at which the residual is measured
ASSESSED = 12  # the most of them whose error is estimated
MISSED = 3  # times the goal, by which the worst of them may miss
# A term that is small by chance can hide large ones. So while they miss, ever smaller terms are followed up.
SMALLEST = 4.0 ** -np.arange(6)
FADED = 0.05  # of the largest member's size, below which a member's error is no longer relative

VARIED = (
    "The solution varies too quickly with the parameters, or has a kink in them. Narrow or split their "
    "ranges, or sample one that spans decades with log=True."
)
TRUNCATED = (
    "What a RandomField's expansion leaves out limits the accuracy. Raise its terms=, or for a rough medium "
    "train a neural operator with jp.preconditioned_loss."
)


@dataclass(frozen=True)
class ReducedBasis(Method):
    """What `Family` is with `Auto`, for a system from `fem`."""

    handles = "ranges"
    correction: DefectCorrection
    march: March | None

    @property
    def times(self) -> np.ndarray | None:
        return self.march.times if self.march else None

    def run(self, problem: Problem, iterate: Iterate, state: State) -> Steps:
        """Its state holds the polynomial's terms so far, and in the end the result alone."""
        system, style = problem.system, Style.STANDARD
        shape = _nodes(system) if system.geometry and system.geometry.reads(system.ranges) else None
        while "done" not in state:
            members: Members = OnSharedPatches(self.correction, problem, style)
            if self.march or shape:
                members = EachAlone(self.correction, problem, style, self.march or self.correction)
            try:
                with problem.clock.phase("training"):
                    growth = _Growth(self, members, shape)
                done = yield from growth.run(state.child(style.name))
            except Unsuited:
                style = style.more_careful
            else:
                state.advance(done=done, pieces=done.pieces and vars(done.pieces))
                yield done
        pieces = state["pieces"] and Pieces(**state["pieces"])
        return replace(state["done"], times=self.times, pieces=pieces)


class _Growth:
    """A polynomial in the parameters, whose values are those of a member's patches at the nodes."""

    def __init__(self, method: ReducedBasis, members: Members, shape: Polynomial | None) -> None:
        self.members, self.problem, self.dofs, self.shape = members, members.problem, members.dofs, shape
        self.times, self.is_alone = method.times, isinstance(members, EachAlone)
        ranges, random = self.problem.system.ranges, np.random.default_rng(self.problem.context.seed)
        self.polynomial = Leja(deviations := deviations_of(ranges))
        signs = np.random.default_rng(0).permuted(np.tile([[-1], [1]], (2, len(deviations))), axis=0)
        corners = 0.9 * np.unique(signs, axis=0) * deviations.clip(max=1)
        probes, self.probe = members.probed(np.r_[[self.polynomial.node(self.polynomial.origin)], corners])
        self.polynomial.add(self.polynomial.origin, probes[0], np.inf)
        sizes = np.array(
            [np.minimum(self.dofs.rms(u), estimate.OFFSET * self.dofs.spreads(u)) for u in probes]
        )
        tol, of_steps = method.correction.tol, method.march.tol if method.march else None
        goal = max(GOAL, of_steps or 0) if tol is None else tol / 10
        errors = np.array(list((self.probe.report["errors"] or {"": 0}).values()))
        sizes = np.maximum(sizes.min(axis=0), FADED * sizes.max(axis=0))
        members.goals = sizes * np.maximum(goal, errors / 3) + members.floors
        self._noise = float(ratio(sizes * errors, members.goals).max())  # a member's own error, in goals
        self._worst: list[float] = []  # miss, after each member
        self.count = min(ASSESSED, 6 + 2 * len(deviations))
        draws = [own.draws(random, self.count if self.is_alone else CHECKS) for own in ranges.values()]
        self.checks = [dict(zip(ranges, values, strict=True)) for values in zip(*draws, strict=True)]
        self.places = np.array([place_of(ranges, args) for args in self.checks])

    def run(self, terms: State) -> Generator[Iterate, None, Iterate]:
        most = ALONE if self.is_alone else MEMBERS
        for smallest in SMALLEST:
            for index in islice(self.polynomial.successors(smallest), most - len(self.polynomial.surpluses)):
                with self.problem.clock.phase("training"):
                    if str(index) not in terms:
                        guess = self.polynomial(place := self.polynomial.node(index))
                        memory.require(
                            32.0 * guess.size * len(terms), "The family", "Use a coarser mesh or fewer steps."
                        )
                        terms[str(index)] = self.members.solved(place, guess) - guess
                    self.polynomial.add(index, terms[str(index)], self._size(terms[str(index)]))
                if len(self.polynomial.surpluses).bit_count() == 1:
                    yield self._answer(self.probe, self._compressed(0)[0])
                else:
                    yield replace(self.probe, steps=self.members.steps, is_interim=True)
                if self.is_alone and self._has_stalled(misses := self._misses()):  # which is cheap for them
                    return self._assessed(misses)
            if (misses := self._misses()).max() <= MISSED or len(self.polynomial.surpluses) == most:
                break
        return self._assessed(misses)

    def _has_stalled(self, misses: np.ndarray) -> bool:
        """Members on patches of their own differ by their errors, and so the misses stall near those."""
        self._worst.append(worst := misses.max())
        earlier = min(self._worst[: -4 * self.places.shape[1]], default=np.inf)
        return worst < self._noise or 0.8 * earlier < worst < 5 * self._noise

    def _misses(self) -> np.ndarray:
        """At each check, in goals."""
        with self.problem.clock.phase("checking"):
            return np.array([self._size(self.members.miss(x, self.polynomial(x))) for x in self.places])

    def _size(self, change: np.ndarray) -> float:
        return float(ratio(self.dofs.rms(change), self.members.goals).max())

    def _compressed(self, miss: float) -> tuple[Expansion, np.ndarray]:
        """With a few modes, and their values (R, N).

        What it drops is about half of the worst `miss`. So no member is far better than those around it, as
        one at a node would be, and a smooth estimate can hold for all.
        """
        with self.problem.clock.phase("training"):
            polynomial, owner = self.polynomial.in_chebyshev(), self.dofs.field_of_unknown
            scales = (self.members.goals * np.sqrt(np.bincount(owner) * polynomial.coefficients.shape[1]))[
                owner
            ]
            factors, rows = _low_rank(polynomial.coefficients / scales, max(0.03, miss / 2))
            modes = self.members.modes(rows := rows * scales / np.sqrt(factors.shape[1]))
        shape = Shape(modes.mesh, self.shape) if self.shape else None
        return Expansion(
            modes, Polynomial(polynomial.degrees, factors * np.sqrt(factors.shape[1])), shape=shape
        ), rows

    def _assessed(self, misses: np.ndarray) -> Iterate:
        """With the report of the worst check, and an estimate for every member."""
        function, rows = self._compressed(misses.max())
        chosen = np.union1d(
            np.arange(self.count - 1), [misses.argmax() if misses.argmax() >= self.count else self.count - 1]
        )

        def assessed(args: Values, place: np.ndarray) -> Iterate:
            with self.problem.clock.phase("estimating"):
                values = np.asarray(function.factors(place)) @ rows
                return self.members.assessed(args, replace(function, place=place), values)

        found = [assessed(self.checks[k], self.places[k]) for k in chosen]
        worst, regression = worst_of(found), None
        if (error := worst.report["error"]) is not None:
            errors = np.array([list(own.report["errors"].values()) for own in found])
            regression = _regression(self.places[chosen], np.log(errors.clip(1e-16)))
        if worst.stopped != "tolerance" and misses.max() > 2 * MISSED:
            worst = _advised(worst, VARIED)
        has_field = any(isinstance(own, RandomField) for own in self.problem.system.ranges.values())
        if worst.stopped != "tolerance" and error and has_field:
            place = self.places[chosen[errors.max(axis=1).argmax()]]
            if (assessed(self.members.args(place), place).report["error"] or error) < error / 2:
                worst = _advised(worst, TRUNCATED)
        return self._answer(worst, replace(function, errors=regression))

    def _answer(self, iterate: Iterate, function: Expansion) -> Iterate:
        pieces = self.members.pieces
        iterate = replace(iterate, values=iterate.values[-1:], field=function, steps=self.members.steps)
        return replace(iterate, times=self.times, pieces=pieces).reporting(
            members=len(function.factors.degrees), bound=None, time_steps=pieces and len(pieces.breaks) - 1
        )


def _advised(iterate: Iterate, advice: str) -> Iterate:
    """In place of the advice that it had, in its warnings too."""
    warnings = tuple(text.replace(iterate.report["advice"] or "\0", advice) for text in iterate.warnings)
    return replace(iterate, warnings=warnings).reporting(advice=advice)


def _low_rank(terms: np.ndarray, least: float) -> tuple[np.ndarray, np.ndarray]:
    """`terms` (M, levels, N) as factors (M, levels, R) times rows (R, N), down to a singular value."""
    basis = np.zeros((0, terms.shape[-1]))
    for block in np.array_split(terms, 1 + terms[..., 0].size // 256):  # one SVD of all would be slow
        block = block.reshape(-1, terms.shape[-1])
        for _ in range(2):
            block = block - block @ basis.T @ basis
        _, values, right = np.linalg.svd(block, full_matrices=False)
        basis = np.r_[basis, right[: max(np.count_nonzero(values > least / 10), not len(basis))]]
    left, values, right = np.linalg.svd((terms @ basis.T).reshape(-1, len(basis)), full_matrices=False)
    rank = max(1, int(np.count_nonzero(values > least)))
    return left[:, :rank].reshape(*terms.shape[:2], rank), values[:rank, None] * right[:rank] @ basis


def _regression(places: np.ndarray, values: np.ndarray) -> Polynomial:
    """A quadratic in each parameter through `values` (n, fields), by ridge regression, as they are few."""
    units = np.eye(places.shape[1], dtype=int)
    degrees = np.r_[0 * units[:1], units, 2 * units]
    table, penalties = np.asarray(chebyshev.features(places.T, degrees)), 0.3 * degrees.sum(axis=1) ** 2
    return Polynomial(degrees, np.linalg.solve(table @ table.T + np.diag(penalties), table @ values))


def _nodes(system: System) -> Polynomial:
    """Those that shape the cells, to nearly all their digits if they move smoothly."""
    geometry, polynomial = system.geometry, Leja(deviations_of(system.ranges))
    assert isinstance(geometry, Geometry)

    def nodes(index: tuple[int, ...]) -> np.ndarray:
        found = np.empty(geometry.points.shape)
        with naming(args := values_at(system.ranges, polynomial.node(index))):
            found[geometry.cell_nodes] = geometry.moved_mesh(system.args | args).geometry
        return found

    polynomial.add(polynomial.origin, first := nodes(polynomial.origin), np.inf)
    for index in islice(polynomial.successors(1e-8 * np.ptp(first, axis=0).max()), ALONE):
        surplus = nodes(index) - polynomial(polynomial.node(index))
        polynomial.add(index, surplus, abs(surplus).max())
    return polynomial.in_chebyshev()
