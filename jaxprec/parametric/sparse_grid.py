"""The default for a family on a mesh: a polynomial in the parameters, through members' nodal values."""

from __future__ import annotations

from collections.abc import Generator
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from itertools import islice

import numpy as np

from jaxprec import memory
from jaxprec.adapt.estimate import ROUNDING
from jaxprec.adapt.refine import Refine
from jaxprec.core import Iterate, Method, Problem, State, Steps
from jaxprec.functions import Pieces, Raised
from jaxprec.parametric.assessment import MISSED, Assessment
from jaxprec.parametric.basis import Basis
from jaxprec.parametric.checks import check_args, corners
from jaxprec.parametric.expansion import Expansion
from jaxprec.parametric.leja import Index, Leja, Polynomial
from jaxprec.parametric.members import Check, Members, largest_sizes, on_common_mesh, raising_once, worst_of
from jaxprec.parametric.reduced import ReducedModel
from jaxprec.parametric.shape import Shape, moving_nodes
from jaxprec.system.ranges import deviations_of

# A term that is small by chance can hide large ones. So while checks miss, smaller terms are followed up.
SMALLEST = 1, 1 / 4, 1 / 16, 1 / 64, 1 / 256, 0
NOISE = 0.002  # of the goal: the error that the basis may leave in a member
REDUCED_ERROR = 0.05  # of the goal: the most that the reduced model's cautious estimate of its error may be
FADED = 0.05  # of the largest member's size, below which the goal for the error shrinks no further

SMALLER = "Use a coarser mesh or fewer steps."


@dataclass(frozen=True)
class SparseGrid(Method):
    """What `Family` is with `Auto`, for a system from `fem`.

    Attributes:
        method: the method for one member. Some members far apart choose the degree for all.
        aim: the error of a member, and of the interpolation, if the user gave no tolerance.
        most: the most members that the polynomial goes through, if the system is steady and if it is marched.
        checks: the other members, drawn at random, that the polynomial is held against, and as many corners.
    """

    handles = "ranges"
    method: Refine
    _: KW_ONLY
    aim: float = 1e-5
    most: tuple[int, int] = (600, 200)
    checks: int = 8

    def run(self, problem: Problem, iterate: Iterate, state: State) -> Steps:
        """The `state` holds the members that were solved in full, and in the end the result alone."""
        if "done" not in state:
            done = yield from _Growth(self, problem).run(state.child("members"))
            state.advance(done=done, pieces=done.pieces and vars(done.pieces))
            yield done
        pieces = state["pieces"] and Pieces(**state["pieces"])
        times = self.method.march.times if self.method.march else None
        return replace(state["done"], times=times, pieces=pieces)


class _Growth:
    """A polynomial in the parameters, which grows one member at a time.

    Attributes:
        polynomial: from μ to a member's coordinates (R, levels) in the `basis`.
        basis: of the members, in a norm in which the goal for the error of the interpolation is 1.
        checks: the members that the polynomial is held against, at the degree that the probes took.
        members: the solver of the others, at the lowest degree that is accurate enough.
        at_checks: the checks' values at that degree.
        reduced: the model that solves most members of a steady, linear family.
    """

    def __init__(self, family: SparseGrid, problem: Problem) -> None:
        self.family = family
        self.system = problem.system  # as it was stated, before any refinement
        # Hundreds of members share the budget, and an order of magnitude is about one degree.
        method = family.method
        method = replace(method, aim=family.aim, budget=method.budget / 10, ceiling=method.ceiling / 10)
        deviations = deviations_of(self.system.ranges)
        self.polynomial = Leja(deviations)
        first = self.polynomial.node(self.polynomial.origin)
        probes = np.r_[[first], corners(deviations, 4)]
        self.problem = on_common_mesh(method, problem, probes)
        self.method = replace(method, refines=False, resolves=False, raised=raising_once(self.problem.system))
        probed, runs = Members.probed(self.method, self.problem, probes)
        self.probe = runs[0]
        self._advice = worst_of(runs).report["advice"]
        with problem.clock.phase("estimating"):
            checked = check_args(self.system, family.checks, problem.context.seed)
            self.checks = list(map(probed.assessed, checked))
            self.members, self.at_checks = probed.lowered(self.checks, method.target / method.margin)

        at_probes = list(map(self.members.values_of, runs))
        sizes = self._sizes(at_probes)
        self.basis = Basis(self._scales(sizes, len(at_probes[0])))
        system = self.members.at(first)
        self.reduced = None
        if system.is_linear and not (system.is_time_dependent or system.share):
            self.reduced = ReducedModel(self.system, system, sizes[system.dofs.field_of_unknown], self.basis)
            self.reduced.learn(self.polynomial.origin, system)
        self._first = self.basis.coordinates(self.members.solved(system, at_probes[0]), NOISE)

    def run(self, solved: State) -> Generator[Iterate, None, Iterate]:
        """The family's final iterate. `solved` keeps the values of the members that are solved in full."""
        miss = yield from self._grow(solved)
        if miss > MISSED and self._is_misled(miss):
            self.reduced = None
            self.polynomial = Leja(deviations_of(self.system.ranges))
            miss = yield from self._grow(solved)
        return self._assessed(miss)

    def _grow(self, solved: State) -> Generator[Iterate, None, float]:
        """Add terms until the checks are met, or there are `most`. Return the worst check's miss."""
        polynomial = self.polynomial
        polynomial.add(polynomial.origin, self._first, np.inf)
        most = self.family.most[self.method.march is not None]
        for smallest in SMALLEST:
            for index in islice(polynomial.successors(smallest), most - len(polynomial.surpluses)):
                surplus = polynomial.surplus(index, self._member(index, solved))
                polynomial.add(index, surplus, float(np.linalg.norm(surplus)))
                if len(polynomial.surpluses).bit_count() == 1:
                    yield self._answer(self.probe, self._compressed(0))
                else:
                    yield replace(self.probe, steps=len(polynomial.surpluses), is_interim=True)
            miss = max(map(self._miss, self.checks, self.at_checks))
            if miss <= MISSED or len(polynomial.surpluses) == most:
                break
        return miss

    def _is_misled(self, miss: float) -> bool:
        """Whether the reduced model may have caused the `miss`, by overlooking an interaction."""
        if not (self.reduced and self.reduced.uncoupled):
            return False
        places = [check.mu for check in self.checks]
        return max(map(self.reduced.residual, places, self.at_checks)) > miss / 10

    def _member(self, index: Index, solved: State) -> np.ndarray:
        """The coordinates of the member at a node: from the reduced model, or else by a solve in full."""
        clock = self.problem.clock
        with clock.phase("solving"):
            coordinates = self.reduced.solved(index, REDUCED_ERROR) if self.reduced else None
        if coordinates is not None:
            return coordinates
        mu = self.polynomial.node(index)
        system = self.members.at(mu)
        if str(index) not in solved:
            guess = self.basis.vectors(self.polynomial(mu))
            memory.require(32.0 * guess.size * len(solved), "The family", SMALLER)
            solved[str(index)] = self.members.solved(system, guess)
        with clock.phase("compressing"):
            if self.reduced:
                self.reduced.learn(index, system)
            return self.basis.coordinates(solved[str(index)], NOISE)

    def _sizes(self, at_probes: list[np.ndarray]) -> np.ndarray:
        """Each field's size, to which errors are relative: the smallest probe's, unless that has faded."""
        smallest = np.min([self.members.norm.sizes(values) for values in at_probes], axis=0)
        sizes = np.maximum(smallest, FADED * largest_sizes(self.checks))
        return np.where(sizes > 0, sizes, 1)

    @cached_property
    def _goals(self) -> np.ndarray:
        """Each field's goal for the relative error of the interpolation."""
        errors = np.array(list((self.probe.report["errors"] or {"": 0}).values()))
        goal = max(self.method.target / 3 if self.method.tol is None else self.method.tol / 10, ROUNDING)
        margin = 3 if self.probe.steps > 1 else 30  # one degree more gives only a rough upper estimate
        return np.maximum(goal, errors / margin)

    def _scales(self, sizes: np.ndarray, levels: int) -> np.ndarray:
        """Each unknown's factor in the L2 norm over the `levels`, in units of its field's goal."""
        norm = self.members.norm
        weights = norm.weights + norm.weights.mean() / 100  # so that tiny cells count a little
        return np.sqrt(weights / levels) / (sizes * self._goals)[norm.dofs.field_of_unknown]

    def _miss(self, check: Check, values: np.ndarray) -> float:
        """The polynomial's distance from a check's `values`, in units of the goal."""
        change = self.basis.vectors(self.polynomial(check.mu)) - values
        return float(np.linalg.norm(change * self.basis.scales))

    @cached_property
    def _shape(self) -> Polynomial | None:
        system = self.problem.system
        moves = system.geometry and system.geometry.reads(system.ranges)
        return moving_nodes(system, self.family.most[1]) if moves else None

    def _compressed(self, miss: float) -> Expansion:
        """The polynomial as an `Expansion` of a few modes.

        What it drops is about half of the worst `miss`. So no member is far better than those around it, as
        one at a node would be, and a smooth estimate can hold for all.
        """
        with self.problem.clock.phase("compressing"):
            polynomial = self.polynomial.in_chebyshev()
            terms = polynomial.coefficients.swapaxes(1, 2)
            left, values, right = np.linalg.svd(terms.reshape(-1, terms.shape[2]), full_matrices=False)
            rank = max(1, int((values > max(0.03, miss / 2)).sum()))
            factors = left[:, :rank].reshape(*terms.shape[:2], rank)
            rows = self.basis.vectors(right[:rank].T * values[:rank])
        modes = Raised(rows, self.problem.system.interpolant, extra=self.members.extra)
        shape = Shape(modes.mesh, self._shape) if self._shape else None
        return Expansion(modes, Polynomial(polynomial.degrees, factors), shape=shape)

    def _assessed(self, miss: float) -> Iterate:
        """The final iterate, with the report of the worst check, and an estimate for every member."""
        chose_mesh = self.family.method.refines
        goal = self._goals.max()
        assessment = Assessment(self.method, self.members, self.checks, goal, self._advice, chose_mesh)
        return self._answer(*assessment.of(self._compressed(miss), miss))

    def _answer(self, iterate: Iterate, function: Expansion) -> Iterate:
        pieces = self.members.pieces
        march = self.method.march
        count = len(function.factors.degrees)
        iterate = replace(
            iterate,
            values=np.zeros((1, self.system.size)),
            field=function,
            steps=count,
            times=march.times if march else None,
            pieces=pieces,
        )
        assert isinstance(function.modes, Raised)
        degrees = dict(zip(self.system.dofs.fields, function.modes.final.degrees, strict=True))
        return iterate.reporting(members=count, degrees=degrees, time_steps=pieces and len(pieces.breaks) - 1)
