"""The default for a family on a mesh: a polynomial in the parameters, through members' nodal values."""

from __future__ import annotations

from collections.abc import Generator
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from itertools import islice, product

import jax
import numpy as np

from jaxprec import memory
from jaxprec.adapt.estimate import ROUNDING
from jaxprec.adapt.refine import Refine
from jaxprec.core import Iterate, Method, Problem, State, Steps
from jaxprec.core.iterate import ratio
from jaxprec.elements import chebyshev
from jaxprec.fem.geometry import Geometry
from jaxprec.functions import Pieces, Raised
from jaxprec.marching.scan import Scan
from jaxprec.marching.signals import Signals
from jaxprec.parametric.expansion import Estimate, Expansion
from jaxprec.parametric.leja import Leja, Polynomial
from jaxprec.parametric.low_rank import low_rank
from jaxprec.parametric.members import Members, naming, on_common_mesh, worst_of
from jaxprec.parametric.shape import Shape
from jaxprec.system import System
from jaxprec.system.at import Values
from jaxprec.system.ranges import RandomField, Range, deviations_of, place_of, values_at

MISSED = 3  # times the goal, by which the worst check may miss
# A term that is small by chance can hide large ones. So while checks miss, smaller terms are followed up.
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
class SparseGrid(Method):
    """What `Family` is with `Auto`, for a system from `fem`.

    Attributes:
        method: for one member. Some members far apart choose the degree for all.
        aim: the error of a member, and of the interpolation, if the user gave no tolerance.
        most: members that are solved, if the system is steady and if it is marched.
        checks: the other members, drawn at random, that the polynomial is held against, and as many corners.
    """

    handles = "ranges"
    method: Refine
    _: KW_ONLY
    aim: float = 1e-5
    most: tuple[int, int] = (600, 200)
    checks: int = 8

    def run(self, problem: Problem, iterate: Iterate, state: State) -> Steps:
        """Its state holds the polynomial's terms so far, and in the end the result alone."""
        if "done" not in state:
            done = yield from _Growth(self, problem).run(state.child("terms"))
            state.advance(done=done, pieces=done.pieces and vars(done.pieces))
            yield done
        pieces = state["pieces"] and Pieces(**state["pieces"])
        return replace(
            state["done"], times=self.method.march.times if self.method.march else None, pieces=pieces
        )


class _Growth:
    """A polynomial in the parameters, which grows one member at a time."""

    def __init__(self, family: SparseGrid, problem: Problem) -> None:
        self.family, self.problem = family, problem
        system, method = problem.system, family.method
        # Hundreds of members share the budget, and an order of magnitude is about one degree.
        self.method = replace(method, aim=family.aim, budget=method.budget / 10, ceiling=method.ceiling / 10)
        deviations = deviations_of(system.ranges)
        self.polynomial = Leja(deviations)
        origin = self.polynomial.origin
        places = np.r_[[self.polynomial.node(origin)], _corners(deviations, 4)]
        self.stated = system
        self.problem = on_common_mesh(self.method, problem, places)
        self.method = replace(self.method, refines=False, resolves=False)
        self.members, probes = Members.probed(self.method, self.problem, places)
        self.probe = probes[0]
        self.polynomial.add(
            origin,
            self.members.solved(self.polynomial.node(origin), self.members.values_of(probes[0])),
            np.inf,
        )

        sizes = np.array([self.members.norm.sizes(self.members.values_of(probe)) for probe in probes])
        sizes = np.maximum(sizes.min(axis=0), FADED * sizes.max(axis=0))
        errors = np.array(list((self.probe.report["errors"] or {"": 0}).values()))
        goal = max(self.method.target / 3 if method.tol is None else method.tol / 10, ROUNDING)
        margin = 3 if self.probe.steps > 1 else 30  # one degree more gives only a rough upper estimate
        self.goals = sizes * np.maximum(goal, errors / margin) + np.finfo(float).tiny

        random = np.random.default_rng(problem.context.seed)
        count = min(family.checks, 6 + 2 * len(deviations))
        draws = [own.draws(random, count) for own in system.ranges.values()]
        self.checks = [dict(zip(system.ranges, values, strict=True)) for values in zip(*draws, strict=True)]
        ends = np.r_[_corners(deviations, family.checks) * np.isinf(deviations), _hidden(system)]
        self.checks += [values_at(system.ranges, place) for place in np.unique(ends, axis=0) if place.any()]
        self.places = np.array([place_of(system.ranges, args) for args in self.checks])

    def run(self, terms: State) -> Generator[Iterate, None, Iterate]:
        most = self.family.most[self.method.march is not None]
        for smallest in SMALLEST:
            for index in islice(self.polynomial.successors(smallest), most - len(self.polynomial.surpluses)):
                if str(index) not in terms:
                    place = self.polynomial.node(index)
                    guess = self.polynomial(place)
                    remedy = "Use a coarser mesh or fewer steps."
                    memory.require(32.0 * guess.size * len(terms), "The family", remedy)
                    terms[str(index)] = self.members.solved(place, guess) - guess
                self.polynomial.add(index, terms[str(index)], self._size(terms[str(index)]))
                if len(self.polynomial.surpluses).bit_count() == 1:
                    yield self._answer(self.probe, self._compressed(0)[0])
                else:
                    yield replace(self.probe, steps=len(self.polynomial.surpluses), is_interim=True)
            pairs = zip(self.places, self._at_checks, strict=True)
            miss = max(self._size(values - self.polynomial(place)) for place, values in pairs)
            if miss <= MISSED or len(self.polynomial.surpluses) == most:
                break
        return self._assessed(miss)

    @cached_property
    def _at_checks(self) -> list[np.ndarray]:
        return [self.members.solved(place, self.polynomial(place)) for place in self.places]

    @cached_property
    def _shape(self) -> Polynomial | None:
        system = self.problem.system
        moves = system.geometry and system.geometry.reads(system.ranges)
        return _nodes(system, self.family.most[1]) if moves else None

    def _size(self, change: np.ndarray) -> float:
        """In goals."""
        return float(ratio(self.members.norm(change), self.goals).max())

    def _compressed(self, miss: float) -> tuple[Expansion, np.ndarray]:
        """With a few modes, and their values (R, N).

        What it drops is about half of the worst `miss`. So no member is far better than those around it, as
        one at a node would be, and a smooth estimate can hold for all.
        """
        with self.problem.clock.phase("compressing"):
            polynomial = self.polynomial.in_chebyshev()
            levels = polynomial.coefficients.shape[1]
            fields = self.members.norm.dofs.field_of_unknown
            scales = (self.goals * np.sqrt(np.bincount(fields) * levels))[fields]
            factors, rows = low_rank(polynomial.coefficients / scales, max(0.03, miss / 2))
        rows = rows * scales / np.sqrt(levels)
        modes = Raised(rows, self.problem.system.interpolant, extra=self.members.extra)
        shape = Shape(modes.mesh, self._shape) if self._shape else None
        return Expansion(modes, Polynomial(polynomial.degrees, factors * np.sqrt(levels)), shape=shape), rows

    def _assessed(self, miss: float) -> Iterate:
        """With the report of the worst check, and an estimate for every member."""
        function, rows = self._compressed(miss)

        def assessed(args: Values, place: np.ndarray, members: Members = self.members) -> Iterate:
            """A member as `members` solve it, with its own error and the function's distance from it."""
            with self.problem.clock.phase("estimating"):
                run, values = members.assessed(args)
            if run.report["errors"] is None:
                return run
            predicted = members.from_degree(self.members.extra, np.asarray(function.factors(place)) @ rows)
            distances = members.norm.relative(predicted - values, values)
            errors = np.hypot(list(run.report["errors"].values()), distances)
            return run.with_errors(self.problem.system.dofs, errors)

        finer = replace(self.members, extra=self.members.extra + 1)

        def own_errors(args: Values) -> np.ndarray | None:
            """A member's errors, against one degree more than the family has."""
            place = np.asarray(place_of(self.problem.system.ranges, args))
            with jax.enable_x64(True):
                errors = assessed(args, place, finer).report["errors"]
            return errors and np.array(list(errors.values()))

        found = list(map(assessed, self.checks, self.places))
        worst = worst_of(found)
        error, limit = worst.report["error"], self.probe.report["advice"] or VARIED
        if error is not None:
            errors = np.array([list(own.report["errors"].values()) for own in found])
            logarithms = np.log(errors.clip(1e-16))
            estimate = Estimate(_regression(self.places, logarithms), self.places, logarithms, own_errors)
            function = replace(function, errors=estimate)
            ranges, place = self.problem.system.ranges, self.places[errors.max(axis=1).argmax()]
            has_field = any(isinstance(own, RandomField) for own in ranges.values())
            if has_field and (assessed(values_at(ranges, place), place).report["error"] or error) < error / 2:
                limit = TRUNCATED
            elif miss > 2 * MISSED:
                limit = VARIED
        judge = replace(self.method, aim=MISSED * self.method.aim, refines=limit is VARIED)
        return self._answer(judge.with_verdict(worst, limit, "tolerance"), function)

    def _answer(self, iterate: Iterate, function: Expansion) -> Iterate:
        pieces, march, count = self.members.pieces, self.method.march, len(function.factors.degrees)
        iterate = replace(
            iterate,
            values=np.zeros((1, self.stated.size)),
            field=function,
            steps=count,
            times=march.times if march else None,
            pieces=pieces,
        )
        return iterate.reporting(members=count, time_steps=pieces and len(pieces.breaks) - 1)


def _corners(deviations: np.ndarray, most: int) -> np.ndarray:
    """Places at the ends of all the ranges: every such place, or else some at random."""
    size = len(deviations)
    signs = np.random.default_rng(0).permuted(np.tile([[-1], [1]], (most // 2, size)), axis=0)
    if 2**size <= most:
        signs = np.array(list(product([-1, 1], repeat=size)))
    return np.unique(signs, axis=0) * deviations.clip(max=1)


def _hidden(system: System) -> np.ndarray:
    """Places where the equations do something along one range that a few members would not see."""
    centre = values_at(system.ranges, np.zeros(len(deviations_of(system.ranges))))
    shares = (1 - np.cos(np.linspace(0, np.pi, 13))) / 2
    found = []
    for name, own in system.ranges.items():
        if isinstance(own, Range):
            scan = Scan(Signals.of(system, name), np.array([own.low, own.high]), even=2**12)
            probes = scan.probes(own.low, own.high - own.low, shares[::2], shares[1::2])
            values = own.low + (own.high - own.low) * np.unique(probes.round(12))
            found += [place_of(system.ranges, centre | {name: value}) for value in values[-2 * scan.few :]]
    return np.reshape(found, (-1, len(deviations_of(system.ranges))))


def _regression(places: np.ndarray, values: np.ndarray) -> Polynomial:
    """A quadratic in each parameter through `values` (n, fields), by ridge regression, as they are few."""
    units = np.eye(places.shape[1], dtype=int)
    degrees = np.r_[0 * units[:1], units, 2 * units]
    table, penalties = np.asarray(chebyshev.features(places.T, degrees)), 0.3 * degrees.sum(axis=1) ** 2
    return Polynomial(degrees, np.linalg.solve(table @ table.T + np.diag(penalties), table @ values))


def _nodes(system: System, most: int) -> Polynomial:
    """Those that shape the cells, to nearly all their digits if they move smoothly."""
    geometry, polynomial = system.geometry, Leja(deviations_of(system.ranges))
    assert isinstance(geometry, Geometry)

    def nodes(index: tuple[int, ...]) -> np.ndarray:
        found = np.empty(geometry.points.shape)
        with naming(args := values_at(system.ranges, polynomial.node(index))):
            found[geometry.cell_nodes] = geometry.moved_mesh(system.args | args).geometry
        return found

    polynomial.add(polynomial.origin, first := nodes(polynomial.origin), np.inf)
    for index in islice(polynomial.successors(1e-8 * np.ptp(first, axis=0).max()), most):
        surplus = nodes(index) - polynomial(polynomial.node(index))
        polynomial.add(index, surplus, abs(surplus).max())
    return polynomial.in_chebyshev()
