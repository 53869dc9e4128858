"""Solving a family's members in turn, all at one degree. Each gives its nodal values, (levels, N)."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np

from jaxprec.adapt import degrees
from jaxprec.adapt.by_cells import ByCells
from jaxprec.adapt.estimate import ROUNDING, Norm
from jaxprec.adapt.refine import Refine
from jaxprec.core import Iterate, Problem, State, finish
from jaxprec.core.iterate import ratio
from jaxprec.core.method import map_yields
from jaxprec.direct import Direct
from jaxprec.errors import DivergenceError, InputError, SingularError
from jaxprec.functions import Pieces, Raised
from jaxprec.system import System
from jaxprec.system.at import Values
from jaxprec.system.ranges import Range, coordinates_of, values_at


@dataclass(frozen=True, eq=False)
class Check:
    """A member that was solved alone, and that others are held against.

    Attributes:
        mu: its coordinates.
        rounds: its solve's answer at each degree, from the stated one.
        members: the solver, at whose degree and steps the `values` are given.
    """

    mu: np.ndarray
    rounds: Sequence[Iterate]
    members: Members
    values: np.ndarray

    @property
    def run(self) -> Iterate:
        """The last answer, with the estimate of its own error."""
        return self.rounds[-1]

    @cached_property
    def sizes(self) -> np.ndarray:
        return self.members.norm.sizes(self.values)

    def errors_of(self, values: np.ndarray, extra: int, largest: np.ndarray) -> np.ndarray | None:
        """Each field's error in other `values` of this member, which have `extra` degrees, if it is known.

        A field that is zero, but for rounding, is held against its `largest` size in the family.
        """
        own = self.run.report["errors"]
        if own is None:
            return None
        norm = self.members.norm
        change = self.members.from_degree(extra, values) - self.values
        errors = np.hypot(list(own.values()), norm.relative(change, self.values))
        return np.where(self.sizes < ROUNDING * largest, ratio(norm(change), largest), errors)


@dataclass(frozen=True, eq=False)
class Members:
    """The solver of a family's members, each of which is known by its coordinates `mu` in [-1, 1]^p.

    Attributes:
        method: the method for one member.
        problem: the family's problem.
        extra: the degrees that are added to the system's.
        pieces: of a Runge-Kutta march, the steps on which every member's levels are given.
    """

    method: Refine
    problem: Problem
    extra: int
    pieces: Pieces | None

    @classmethod
    def probed(cls, method: Refine, problem: Problem, probes: np.ndarray) -> tuple[Members, list[Iterate]]:
        """A solver that suits the members at `probes`, and their runs.

        It has the highest degree that any of them takes, and the ends of all their time steps. It leaves
        out the error of the cells' shape if that is negligible in all.
        """
        runs = [_rounds(method, problem, values_at(problem.system.ranges, mu))[-1] for mu in probes]
        pieces = runs[0].pieces
        if pieces:
            breaks = np.unique(np.hstack([run.pieces.breaks for run in runs if run.pieces]))
            is_apart = np.diff(breaks, append=np.inf) > 1e-12 * np.ptp(breaks)
            pieces = replace(pieces, breaks=breaks[is_apart])
        geometry_error = max(run.report["geometry_error"] or 0 for run in runs)
        method = replace(method, rounds_cells=geometry_error > method.target / 10)
        return cls(method, problem, max(run.steps for run in runs), pieces), runs

    @cached_property
    def norm(self) -> Norm:
        assert self._raised.system.interpolant is not None
        return Norm(self._raised.system.dofs, self._raised.system.interpolant.volumes)

    def at(self, mu: np.ndarray) -> System:
        """One member's system."""
        args = values_at(self.problem.system.ranges, mu)
        with naming(args), self.problem.clock.phase("assembly"):
            return self._raised.system.at(**args)

    def solved(self, system: System, guess: np.ndarray) -> np.ndarray:
        """A member's values. Newton's method starts from the `guess`. A march takes steps of its own."""
        problem = self._raised
        direct = self.method.direct if self.extra == 0 else Direct()
        with naming({name: system.args[name] for name in self.problem.system.ranges}):
            problem = replace(problem, system=system, context=replace(problem.context, cache={}))
            if self.method.march is not None:
                solved = finish(degrees.marched(problem, self.method.march_for(0.0), direct, State()))
                return self._on_common_steps(solved.values, solved.pieces)
            try:
                return finish(direct.run(problem, Iterate(guess), State())).values
            except (DivergenceError, SingularError):  # the polynomial may be far off while it has few terms
                return finish(direct.run(problem, Iterate(system.guess()), State())).values

    def assessed(self, args: Values) -> Check:
        """A member with the estimate of its own error."""
        march = self.method.march and self.method.march_for(0.0)
        method = replace(self.method, tol=0.0, steps=self.extra, march=march)
        rounds = _rounds(method, self.problem, args)
        mu = np.asarray(coordinates_of(self.problem.system.ranges, args))
        return Check(mu, rounds, self, self.values_of(rounds[-1]))

    def lowered(self, checks: Sequence[Check], tol: float) -> tuple[Members, list[np.ndarray]]:
        """The solver of the lowest degree at which all the `checks` meet `tol`, and their values there."""
        largest = largest_sizes(checks)
        for extra in range(min(self.extra, *(len(check.rounds) for check in checks))):
            lower = replace(self, extra=extra)
            solved = []
            for check in checks:
                values = lower.values_of(check.rounds[extra])
                errors = check.errors_of(values, extra, largest)
                if errors is None or errors.max() > tol:
                    break
                solved.append(values)
            else:
                return lower, solved
        return self, [check.values for check in checks]

    def values_of(self, run: Iterate) -> np.ndarray:
        """The values, at the common degree and steps, of a member that was solved alone."""
        function = run.field
        assert isinstance(function, Raised)
        return self._on_common_steps(self.from_degree(function.extra, function.values), run.pieces)

    def from_degree(self, extra: int, values: np.ndarray) -> np.ndarray:
        """The nodal values at the members' degree, of `values` that have `extra` degrees more than stated."""
        interpolant = self.problem.system.interpolant
        assert interpolant is not None
        if extra == self.extra:
            return values
        return values @ interpolant.raised(extra).transfer(interpolant.raised(self.extra)).T

    @cached_property
    def _raised(self) -> Problem:
        system = self.problem.system
        with self.problem.clock.phase("assembly"):
            return degrees.restated(
                self.problem, self.method.raised(system, self.extra) if self.extra else system
            )

    def _on_common_steps(self, values: np.ndarray, pieces: Pieces | None) -> np.ndarray:
        """The `values` of a march on its own `pieces`, interpolated to the family's."""
        if not (pieces and self.pieces):
            return values
        times = self.pieces.breaks[:-1, None] + np.outer(np.diff(self.pieces.breaks), self.pieces.knots[1:])
        return np.r_[values[:2], pieces.combined(values, times.ravel())]


def largest_sizes(checks: Sequence[Check]) -> np.ndarray:
    """Each field's largest size in any of the `checks`."""
    return np.max([check.sizes for check in checks], axis=0)


def raising_once(family: System) -> Callable[[System, int], System]:
    """`System.raised`, which states each degree once for all the members on the `family`'s own mesh."""
    once = cache(family.raised)

    def raised(member: System, extra: int) -> System:
        if member.discretisation is family.discretisation:
            return replace(once(extra), args=member.args)
        return member.raised(extra)

    return raised


def on_common_mesh(method: Refine, problem: Problem, probes: np.ndarray) -> Problem:
    """The family on a mesh that is refined for the members at `probes`, one after another.

    A shape and a `RandomField` are tied to the mesh as it is.
    """
    system = problem.system
    has_random_field = not all(isinstance(parameter, Range) for parameter in system.ranges.values())
    if system.geometry or not method.divides(system) or has_random_field:
        return problem
    layout = None
    for mu in probes:
        args = values_at(system.ranges, mu)
        with naming(args):
            rounds = ByCells(method, degrees.restated(problem, system.at(**args)), State(), layout)
            finish(rounds.run())
        layout = rounds.layout
    assert layout is not None
    return degrees.restated(problem, replace(layout, system=system).refined)


def _rounds(method: Refine, problem: Problem, args: Values) -> list[Iterate]:
    """The answer of `method` on one member at each degree, up to the one that it chooses."""
    by_degree = {}

    def noted(iterate: Iterate) -> Iterate:
        if isinstance(iterate.field, Raised):
            by_degree[iterate.field.extra] = iterate
        return iterate

    with naming(args):
        with problem.clock.phase("assembly"):
            system: System = problem.system.at(**args)
        start = Iterate(np.zeros((1, system.size)))
        noted(finish(map_yields(noted, method.run(degrees.restated(problem, system), start, State()))))
    return list(by_degree.values())


@contextmanager
def naming(args: Values) -> Iterator[None]:
    """A scope whose errors say which member they are about."""
    try:
        yield
    except (InputError, SingularError, DivergenceError) as error:
        raise type(error)(f"At {args}: {error}") from None


def worst_of(members: Sequence[Iterate]) -> Iterate:
    """The member with the largest error, or one whose error is unknown."""
    return max(members, key=lambda run: np.inf if run.report["error"] is None else run.report["error"])
