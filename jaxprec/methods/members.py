"""Solving a family's members in turn. Each gives its patches' values at the nodes, (levels, N)."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np

from jaxprec.core import Iterate, Method, Problem, State, finish
from jaxprec.core.factors import Factors
from jaxprec.elements import quadrature
from jaxprec.equations import Assembler
from jaxprec.errors import DivergenceError, InputError, SingularError
from jaxprec.functions import Pieces, Places, stacked
from jaxprec.local import estimate
from jaxprec.local.blend import Covers, Support
from jaxprec.local.expansion import Expansion
from jaxprec.local.function import LocalFunction
from jaxprec.local.patches import Style
from jaxprec.local.sweeps import ROUGH, Sweep, Sweeper
from jaxprec.local.variational import Variational
from jaxprec.methods.defect_correction import SHARE, WORSE, DefectCorrection, rounding
from jaxprec.system import System
from jaxprec.system.args import current
from jaxprec.system.field import Values
from jaxprec.system.ranges import values_at


class Unsuited(Exception):
    """The patches' style does not suit some member."""


@dataclass
class Members(ABC):
    """A member's `place` is in [-1, 1]^p.

    Attributes:
        goals: the error that interpolating in the parameters may add to each field.
        floors: each field's rounding.
        steps: the sweeps so far.
        pieces: how the levels make a Runge-Kutta march.
    """

    correction: DefectCorrection
    problem: Problem
    style: Style

    def __post_init__(self) -> None:
        self.dofs, self.steps = self.problem.system.dofs, 0
        self.goals = self.floors = np.zeros(len(self.dofs.fields))
        self.pieces: Pieces | None = None

    @abstractmethod
    def probed(self, places: np.ndarray) -> tuple[np.ndarray, Iterate]:
        """The values (n, levels, N) of some members far apart, and a report on one. This comes first."""

    @abstractmethod
    def solved(self, place: np.ndarray, guess: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def miss(self, place: np.ndarray, guess: np.ndarray) -> np.ndarray:
        """About what `solved` would add to the guess."""

    @abstractmethod
    def modes(self, rows: np.ndarray) -> LocalFunction:
        """The polynomials of some values (R, N), all on the same patches."""

    @abstractmethod
    def assessed(self, args: Values, function: Expansion, values: np.ndarray) -> Iterate:
        """With the errors against the PDE's solution of a member's `function`, a fit to `values`."""

    def args(self, place: np.ndarray) -> Values:
        return values_at(self.problem.system.ranges, place)

    def system(self, args: Values) -> System:
        with self.problem.clock.phase("assembly"), naming(args):
            return self.problem.system.at(**args)


class OnSharedPatches(Members):
    """Steady, and on one mesh. A member's coefficients are then linear in the target of its fit.

    So a new one can start from the polynomial through those before, and takes a sweep or two.
    """

    def probed(self, places: np.ndarray) -> tuple[np.ndarray, Iterate]:
        args = list(map(self.args, places))
        self._variational = Variational(self.system(args[0]), [0.0], self.problem.context.devices)
        targets = [self._approached(args[0], None)]
        targets += [self._approached(own, targets[0]) for own in args[1:]]
        self.floors = 100 * self._sweeper(args[0], targets[0])[1].floors(targets[0])
        for share, solved in (ROUGH, places), (SHARE, places[:1]):
            wide, values = self._variational.covers.side_by_side(np.array(targets))
            self._patches = wide.adapted(values, share, self.floors, self.style)
            targets[: len(solved)] = [
                self.solved(x, u[None])[0] for x, u in zip(solved, targets, strict=False)
            ]
        iterate, found = self._estimated(args[0], targets[0])
        if found and found.excess > WORSE and self.style != Style.CELLS:
            raise Unsuited
        return np.array(targets)[:, None], iterate

    def solved(self, place: np.ndarray, guess: np.ndarray) -> np.ndarray:
        """If the sweeps of a nonlinear member do not converge from the guess, Newton's method goes first."""
        args, target = self.args(place), guess[0]
        for is_last in (self.problem.system.is_linear, True):
            left = (sweeper := self._sweeper(args, target)[1]).left
            sweep = finish(sweeper.converge(self._patches, target, self.style != Style.CELLS, 0.0))
            self.steps += left - sweeper.left
            if sweep.is_converged or (is_last and (self.style == Style.CELLS or sweeper.left <= 0)):
                return sweep.following[None]
            if is_last:
                break
            target = self._approached(args, target)
        raise Unsuited

    def miss(self, place: np.ndarray, guess: np.ndarray) -> np.ndarray:
        return self._swept(self.args(place), guess[0])[2].change[None]

    def modes(self, rows: np.ndarray) -> LocalFunction:
        return _fitted(self._variational.covers, self._patches, rows)

    def assessed(self, args: Values, function: Expansion, values: np.ndarray) -> Iterate:
        return self._estimated(args, values[0])[0]

    def _sweeper(self, args: Values, guess: np.ndarray | None) -> tuple[Problem, Sweeper]:
        problem = self.problem.on(Assembler(self.system(args)).steady())
        self._variational.take(current(problem.system.args))
        with naming(args):
            inverse = self.correction.invert(problem, problem.system.guess()[0] if guess is None else guess)
        sweeper = self.correction.sweeper(problem, self._variational, [], inverse)
        sweeper.style, sweeper.enough = self.style, self.goals / 10
        return problem, sweeper

    def _approached(self, args: Values, guess: np.ndarray | None) -> np.ndarray:
        problem, sweeper = self._sweeper(args, guess)
        with naming(args):
            return sweeper.approach(problem.system.guess()[0] if guess is None else guess)

    def _swept(self, args: Values, target: np.ndarray) -> tuple[Problem, Sweeper, Sweep]:
        problem, sweeper = self._sweeper(args, target)
        return problem, sweeper, sweeper.sweep(self._patches, target, is_own=self.style != Style.CELLS)

    def _estimated(self, args: Values, target: np.ndarray) -> tuple[Iterate, estimate.Estimate | None]:
        problem, sweeper, sweep = self._swept(args, target)
        iterate = self.correction.measured(problem, self._variational, sweeper, sweep, self.steps)
        return self.correction.estimated(problem, self._variational, sweeper, sweep, iterate)


@dataclass
class EachAlone(Members):
    """For marches and shapes. Each is a whole run of `method`, with its own patches and its own steps."""

    method: Method

    def probed(self, places: np.ndarray) -> tuple[np.ndarray, Iterate]:
        """The family's steps end wherever those of any of these do."""
        self._checks: dict[bytes, Iterate] = {}
        first, self._variational = self._run(self.args(places[0]))
        runs = [first, *(self._run(self.args(place))[0] for place in places[1:])]
        if first.pieces:
            breaks = np.unique(np.hstack([run.pieces.breaks for run in runs if run.pieces]))
            is_apart = np.diff(breaks, append=np.inf) > 1e-12 * np.ptp(breaks)
            self.pieces = replace(first.pieces, breaks=breaks[is_apart])
        assert isinstance(first.field, LocalFunction)
        styles = {basis.style for basis in first.field.heads[-1]}
        self.style = Style(max(styles - {Style.CELLS}, default=Style.CELLS))
        self._covers, self.floors = self._variational.covers, 100 * rounding(self.problem, first)
        return np.array(list(map(self._levels, runs))), worst_of(runs)

    def solved(self, place: np.ndarray, guess: np.ndarray) -> np.ndarray:
        return self._levels(self._run(self.args(place))[0])

    def miss(self, place: np.ndarray, guess: np.ndarray) -> np.ndarray:
        if place.tobytes() not in self._checks:
            self._checks[place.tobytes()] = self._run(self.args(place))[0]
        return self._levels(self._checks[place.tobytes()]) - guess

    def modes(self, rows: np.ndarray) -> LocalFunction:
        wide, values = self._covers.side_by_side(rows)
        return _fitted(self._covers, wide.adapted(values, SHARE, self.goals / 10, self.style), rows)

    def assessed(self, args: Values, function: Expansion, values: np.ndarray) -> Iterate:
        """The member's own estimate, and the function's distance from it between the nodes."""
        is_known = all(np.isscalar(value) for value in args.values())  # and so lost nothing to its place
        run = (is_known and self._checks.get(np.asarray(function.place).tobytes())) or self._run(args)[0]
        if run.report["errors"] is None:
            return run
        assert isinstance(run.field, LocalFunction)
        mesh = run.field.mesh
        xi, weights = quadrature.on_cell(mesh.reference_cell, 2 * self._covers.covers[0].space.degree + 1)
        cells, volumes = np.arange(len(mesh.cells)).repeat(len(xi)), self._covers.covers[0].volumes
        points = (mesh.element.tabulate(xi)[0] @ mesh.geometry).reshape(-1, mesh.dim)
        places, shares = Places(cells, np.tile(xi, (len(mesh.cells), 1))), np.outer(volumes, weights).ravel()
        ours, its = self._instants(run, function)
        u = its.jets(points, levels := np.arange(its.levels), places)[..., 0]
        miss = ours.jets(points, levels)[..., 0] - u
        mean, square, miss = (np.average(x, 0, shares).mean(axis=0) for x in (u, u**2, miss**2))
        parts = [np.bincount(self.dofs.field_of_component, x) for x in (square, square - mean**2, miss)]
        sizes = np.minimum(parts[0], estimate.OFFSET**2 * parts[1]).clip((1e6 * self.floors) ** 2)
        errors = np.hypot(list(run.report["errors"].values()), np.sqrt(parts[2] / sizes))
        found = estimate.Estimate(errors, None, run.report.get("time_error"))
        judged = self.correction.judged_with(self._variational, run, found, getattr(self.method, "tol", None))
        return judged.reporting(advice=run.report["advice"] or judged.report["advice"])

    def _instants(self, run: Iterate, function: Expansion) -> tuple[Expansion, LocalFunction]:
        """The two with levels at up to eight times, spread evenly."""
        assert isinstance(run.field, LocalFunction)
        if run.pieces and self.pieces:
            times = np.linspace(self.pieces.breaks[0], self.pieces.breaks[-1], 17)[1::2]
            ours, its = (
                p.combined(np.eye(f.levels), times)
                for p, f in ((self.pieces, function), (run.pieces, run.field))
            )
        else:
            ours = its = np.eye(function.levels)[
                np.unique(np.linspace(0, function.levels, 17)[1::2].astype(int))
            ]
        factors = replace(function.factors, coefficients=ours @ function.factors.coefficients)
        return replace(function, factors=factors), run.field.combined(its)

    def _run(self, args: Values) -> tuple[Iterate, Variational]:
        """A member, with the values of all its levels."""
        system, context = self.system(args), replace(self.problem.context, cache={})
        problem = replace(
            self.problem, system=system, context=context, factors=Factors(context.clock, system.dofs)
        )
        with naming(args):
            start = Iterate(np.zeros((1, system.size)) if system.is_time_dependent else system.guess())
            run = finish(self.method.run(problem, start, State()))
        assert run.field is not None
        function, covers = stacked(run.field), context.cache["variational"].covers
        assert isinstance(function, LocalFunction)
        self.steps += run.steps
        values = np.array([covers.at_nodes(covers.weights(heads))[0] for heads in function.heads])
        run = replace(run, field=function, values=values, system=None, inverse=None, preconditioner=None)
        return run, context.cache["variational"]

    def _levels(self, run: Iterate) -> np.ndarray:
        if not (run.pieces and self.pieces):
            return run.values
        times = self.pieces.breaks[:-1, None] + np.outer(np.diff(self.pieces.breaks), self.pieces.knots[1:])
        return np.r_[run.values[:2], run.pieces.combined(run.values, times.ravel())]


@contextmanager
def naming(args: Values) -> Iterator[None]:
    """An error says which member it is about."""
    try:
        yield
    except (InputError, SingularError, DivergenceError) as error:
        raise type(error)(f"At {args}: {error}") from None


def worst_of(members: Sequence[Iterate]) -> Iterate:
    return max(members, key=lambda own: np.inf if own.report["error"] is None else own.report["error"])


def _fitted(covers: Covers, patches: Sequence[Support], rows: np.ndarray) -> LocalFunction:
    return LocalFunction.stack(list(map(covers.function, covers.fit_each(patches, rows))))
