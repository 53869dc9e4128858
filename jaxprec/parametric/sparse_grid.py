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
from jaxprec.system.ranges import RandomField, Range, coordinates_of, deviations_of, values_at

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
        method: the method for one member. Some members far apart choose the degree for all.
        aim: the error of a member, and of the interpolation, if the user gave no tolerance.
        most: the most members that are solved, if the system is steady and if it is marched.
        checks: the other members, drawn at random, that the polynomial is held against, and as many corners.
    """

    handles = "ranges"
    method: Refine
    _: KW_ONLY
    aim: float = 1e-5
    most: tuple[int, int] = (600, 200)
    checks: int = 8

    def run(self, problem: Problem, iterate: Iterate, state: State) -> Steps:
        """The `state` holds the polynomial's terms so far, and in the end the result alone."""
        if "done" not in state:
            done = yield from _Growth(self, problem).run(state.child("terms"))
            state.advance(done=done, pieces=done.pieces and vars(done.pieces))
            yield done
        pieces = state["pieces"] and Pieces(**state["pieces"])
        times = self.method.march.times if self.method.march else None
        return replace(state["done"], times=times, pieces=pieces)


class _Growth:
    """A polynomial in the parameters, which grows one member at a time."""

    def __init__(self, family: SparseGrid, problem: Problem) -> None:
        self.family = family
        self.system = problem.system  # as it was stated, before any refinement
        # Hundreds of members share the budget, and an order of magnitude is about one degree.
        method = family.method
        method = replace(method, aim=family.aim, budget=method.budget / 10, ceiling=method.ceiling / 10)
        deviations = deviations_of(self.system.ranges)
        self.polynomial = Leja(deviations)
        first = self.polynomial.node(self.polynomial.origin)
        probes = np.r_[[first], _corners(deviations, 4)]
        self.problem = on_common_mesh(method, problem, probes)
        self.method = replace(method, refines=False, resolves=False)
        self.members, runs = Members.probed(self.method, self.problem, probes)
        self.probe = runs[0]
        values = self.members.solved(first, self.members.values_of(self.probe))
        self.polynomial.add(self.polynomial.origin, values, np.inf)
        self.goals = self._goals(runs)
        self.check_args = _check_args(self.system, family.checks, problem.context.seed)
        self.checks = np.array([coordinates_of(self.system.ranges, args) for args in self.check_args])

    def run(self, terms: State) -> Generator[Iterate, None, Iterate]:
        """Add terms until the checks are met, or `most` members are solved. `terms` keeps the surpluses."""
        most = self.family.most[self.method.march is not None]
        for smallest in SMALLEST:
            for index in islice(self.polynomial.successors(smallest), most - len(self.polynomial.surpluses)):
                if str(index) not in terms:
                    mu = self.polynomial.node(index)
                    guess = self.polynomial(mu)
                    remedy = "Use a coarser mesh or fewer steps."
                    memory.require(32.0 * guess.size * len(terms), "The family", remedy)
                    terms[str(index)] = self.members.solved(mu, guess) - guess
                self.polynomial.add(index, terms[str(index)], self._size(terms[str(index)]))
                if len(self.polynomial.surpluses).bit_count() == 1:
                    yield self._answer(self.probe, self._compressed(0)[0])
                else:
                    yield replace(self.probe, steps=len(self.polynomial.surpluses), is_interim=True)
            pairs = zip(self.checks, self._at_checks, strict=True)
            miss = max(self._size(values - self.polynomial(mu)) for mu, values in pairs)
            if miss <= MISSED or len(self.polynomial.surpluses) == most:
                break
        return self._assessed(miss)

    def _goals(self, runs: list[Iterate]) -> np.ndarray:
        """Each field's goal for the absolute error of the interpolation, from the probes' `runs`."""
        sizes = np.array([self.members.norm.sizes(self.members.values_of(run)) for run in runs])
        sizes = np.maximum(sizes.min(axis=0), FADED * sizes.max(axis=0))
        errors = np.array(list((self.probe.report["errors"] or {"": 0}).values()))
        goal = max(self.method.target / 3 if self.method.tol is None else self.method.tol / 10, ROUNDING)
        margin = 3 if self.probe.steps > 1 else 30  # one degree more gives only a rough upper estimate
        return sizes * np.maximum(goal, errors / margin) + np.finfo(float).tiny

    @cached_property
    def _at_checks(self) -> list[np.ndarray]:
        """The values of the members that the polynomial is held against."""
        return [self.members.solved(mu, self.polynomial(mu)) for mu in self.checks]

    @cached_property
    def _shape(self) -> Polynomial | None:
        system = self.problem.system
        moves = system.geometry and system.geometry.reads(system.ranges)
        return _nodes(system, self.family.most[1]) if moves else None

    def _size(self, change: np.ndarray) -> float:
        """The norm of a `change` in a member's values, in units of the `goals`, for the worst field."""
        return float(ratio(self.members.norm(change), self.goals).max())

    def _compressed(self, miss: float) -> tuple[Expansion, np.ndarray]:
        """The polynomial as an `Expansion` of a few modes, and their values (R, N).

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
        """The final iterate, with the report of the worst check, and an estimate for every member."""
        function, rows = self._compressed(miss)

        def assessed(args: Values, mu: np.ndarray, members: Members = self.members) -> Iterate:
            """A member as `members` solve it, with its own error and the function's distance from it."""
            with self.problem.clock.phase("estimating"):
                run, values = members.assessed(args)
            if run.report["errors"] is None:
                return run
            predicted = members.from_degree(self.members.extra, np.asarray(function.factors(mu)) @ rows)
            distances = members.norm.relative(predicted - values, values)
            errors = np.hypot(list(run.report["errors"].values()), distances)
            return run.with_errors(self.problem.system.dofs, errors)

        finer = replace(self.members, extra=self.members.extra + 1)

        def measured(args: Values) -> np.ndarray | None:
            """A member's errors, against one degree more than the family has."""
            mu = np.asarray(coordinates_of(self.problem.system.ranges, args))
            with jax.enable_x64(True):
                errors = assessed(args, mu, finer).report["errors"]
            return errors and np.array(list(errors.values()))

        runs = list(map(assessed, self.check_args, self.checks))
        worst = worst_of(runs)
        error = worst.report["error"]
        advice = self.probe.report["advice"] or VARIED
        if error is not None:
            errors = np.array([list(run.report["errors"].values()) for run in runs])
            logarithms = np.log(errors.clip(1e-16))
            estimate = Estimate(_regression(self.checks, logarithms), self.checks, logarithms, measured)
            function = replace(function, errors=estimate)
            ranges = self.problem.system.ranges
            mu = self.checks[errors.max(axis=1).argmax()]
            has_field = any(isinstance(parameter, RandomField) for parameter in ranges.values())
            if has_field and (assessed(values_at(ranges, mu), mu).report["error"] or error) < error / 2:
                advice = TRUNCATED
            elif miss > 2 * MISSED:
                advice = VARIED
        method = replace(self.method, aim=MISSED * self.method.aim, refines=advice is VARIED)
        return self._answer(method.with_verdict(worst, advice, "tolerance"), function)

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
        return iterate.reporting(members=count, time_steps=pieces and len(pieces.breaks) - 1)


def _check_args(system: System, most: int, seed: int) -> list[Values]:
    """The members to check a family at: random ones, corners of the ranges, and any `_hidden` features."""
    deviations = deviations_of(system.ranges)
    random = np.random.default_rng(seed)
    count = min(most, 6 + 2 * len(deviations))
    draws = [parameter.draws(random, count) for parameter in system.ranges.values()]
    drawn = [dict(zip(system.ranges, values, strict=True)) for values in zip(*draws, strict=True)]
    special = np.r_[_corners(deviations, most) * np.isinf(deviations), _hidden(system)]
    return [*drawn, *(values_at(system.ranges, mu) for mu in np.unique(special, axis=0) if mu.any())]


def _corners(deviations: np.ndarray, most: int) -> np.ndarray:
    """The coordinates of the corners of the parameters' box: all of them, or else `most` at random."""
    size = len(deviations)
    signs = np.random.default_rng(0).permuted(np.tile([[-1], [1]], (most // 2, size)), axis=0)
    if 2**size <= most:
        signs = np.array(list(product([-1, 1], repeat=size)))
    return np.unique(signs, axis=0) * deviations.clip(max=1)


def _hidden(system: System) -> np.ndarray:
    """Coordinates where the equations do something along one range that a few members would not see."""
    centre = values_at(system.ranges, np.zeros(len(deviations_of(system.ranges))))
    shares = (1 - np.cos(np.linspace(0, np.pi, 13))) / 2
    hidden = []
    for name, span in system.ranges.items():
        if isinstance(span, Range):
            scan = Scan(Signals.of(system, name), np.array([span.low, span.high]), even=2**12)
            probes = scan.probes(span.low, span.high - span.low, shares[::2], shares[1::2])
            values = span.low + (span.high - span.low) * np.unique(probes.round(12))
            hidden += [
                coordinates_of(system.ranges, centre | {name: value}) for value in values[-2 * scan.few :]
            ]
    return np.reshape(hidden, (-1, len(deviations_of(system.ranges))))


def _regression(checks: np.ndarray, values: np.ndarray) -> Polynomial:
    """A quadratic in each parameter through `values` (n, fields), by ridge regression, as they are few."""
    units = np.eye(checks.shape[1], dtype=int)
    degrees = np.r_[0 * units[:1], units, 2 * units]
    table = np.asarray(chebyshev.features(checks.T, degrees))
    penalties = 0.3 * degrees.sum(axis=1) ** 2
    return Polynomial(degrees, np.linalg.solve(table @ table.T + np.diag(penalties), table @ values))


def _nodes(system: System, most: int) -> Polynomial:
    """The nodes that shape the cells, as a polynomial in μ: to nearly all digits, if they move smoothly."""
    geometry = system.geometry
    assert isinstance(geometry, Geometry)
    polynomial = Leja(deviations_of(system.ranges))

    def nodes(index: tuple[int, ...]) -> np.ndarray:
        args = values_at(system.ranges, polynomial.node(index))
        points = np.empty(geometry.points.shape)
        with naming(args):
            points[geometry.cell_nodes] = geometry.moved_mesh(system.args | args).geometry
        return points

    first = nodes(polynomial.origin)
    polynomial.add(polynomial.origin, first, np.inf)
    for index in islice(polynomial.successors(1e-8 * np.ptp(first, axis=0).max()), most):
        surplus = nodes(index) - polynomial(polynomial.node(index))
        polynomial.add(index, surplus, abs(surplus).max())
    return polynomial.in_chebyshev()
