"""One classical solve of a system at some degree, or one march, which `Refine` repeats."""

from __future__ import annotations

from collections.abc import Generator
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from jaxprec.adapt import two_level
from jaxprec.adapt.estimate import Norm, random_sample
from jaxprec.core import Iterate, Method, Problem, State, finish, interim
from jaxprec.core.factors import Factors
from jaxprec.devices import Devices
from jaxprec.direct import Direct, Iterated
from jaxprec.equations import first_history
from jaxprec.functions import FieldFunction, Interpolated, Pieces, Raised, Stack, stacked
from jaxprec.linalg.solver import Inverse
from jaxprec.nonlinear.chord import chord
from jaxprec.system import System
from jaxprec.typing import Header, PyTree

SNAPSHOTS = 32  # the times at which two marches are compared
POINTS = 500  # at which solutions on two meshes are compared
WORTH_SPLITTING = 100_000  # the fewest unknowns of a system that is split among devices


@dataclass(frozen=True, eq=False)
class Solved:
    """A system's solution at one degree.

    Attributes:
        system: at the degree and on the mesh of this solution.
        values: (levels, N).
        report: entries for the Report.
        times: the kept times of a march.
        pieces: how a march's levels make the solution, if it took Runge-Kutta steps.
        inverse: of a steady system's Jacobian, which preconditions the next degree.
        base: the system on this mesh at the stated degree. None stands for `system`.
        extra: the degrees that were added to the stated one.
    """

    system: System
    values: np.ndarray
    report: Header = field(default_factory=dict)
    times: np.ndarray | None = None
    pieces: Pieces | None = None
    inverse: Inverse | None = None
    base: System | None = None
    extra: int = 0

    @classmethod
    def of(cls, system: System, iterate: Iterate) -> Solved:
        assert iterate.field is not None
        function = stacked(iterate.field)
        assert isinstance(function, Interpolated)
        return cls(system, function.values, iterate.report, iterate.times, iterate.pieces)

    @property
    def stated(self) -> System:
        """The system on this solution's mesh, at the degree that the user stated."""
        return self.base or self.system

    @property
    def mesh(self) -> object:
        """The solution's mesh or grid."""
        return _domain(self.system)

    @property
    def function(self) -> Raised:
        return Raised(self.values, self.stated.interpolant, extra=self.extra)

    @property
    def is_iterated(self) -> bool:
        """Whether the next degree is likely to need no factors."""
        return self.inverse is not None and bool((self.inverse.matrix.diagonal() > 0).all())

    def distance(self, other: Solved) -> np.ndarray:
        """Each field's relative distance from a solution on any mesh, at random points."""
        x, norm = random_sample(self.stated, POINTS)
        values = self.snapshots_at(x)
        return norm.relative(other.snapshots_at(x) - values, values)

    def snapshots_at(self, x: np.ndarray) -> np.ndarray:
        """For each snapshot, a row of all the components at each of the points `x`."""
        function = Raised(self.snapshots, self.stated.interpolant, extra=self.extra)
        return function.on_host(x).swapaxes(0, 1).reshape(len(self.snapshots), -1)

    def change_from(self, other: Solved) -> np.ndarray:
        """The `snapshots` less those of another solution, at this one's unknowns."""
        return self.snapshots - other.on(self.system, other.snapshots)

    @cached_property
    def norm(self) -> Norm:
        assert self.system.interpolant is not None
        return Norm(self.system.dofs, self.system.interpolant.volumes)

    @cached_property
    def snapshots(self) -> np.ndarray:
        """The values (n, N) at some times that are the same for every degree.

        With Runge-Kutta steps they are even times, and kept times that crowd towards the start.
        """
        if self.times is None:
            return self.values
        if self.pieces is None:
            return self.values[np.unique(np.linspace(1, len(self.values) - 1, SNAPSHOTS).astype(int))]
        even = np.linspace(self.times[0], self.times[-1], 2 * SNAPSHOTS + 1)[1::2]
        levels = np.geomspace(1, len(self.times) - 1, SNAPSHOTS // 2).round().astype(int)
        kept = self.times[np.unique(levels)]
        return self.pieces.combined(self.values, np.r_[even, kept])

    def on(self, other: System, values: np.ndarray) -> np.ndarray:
        """Some `values` at this system's unknowns, interpolated to another degree or another mesh."""
        assert self.system.interpolant is not None and other.interpolant is not None
        return values @ self.system.interpolant.transfer(other.interpolant).T


Solving = Generator[Iterate, None, Solved]
"""A solve at work, which yields wherever it may be saved."""


def restated(problem: Problem, system: System) -> Problem:
    """The problem of another system, with caches of its own. A small one is not worth splitting."""
    problem = replace(problem, context=replace(problem.context, cache={}), slab=None)
    return split(problem, system, problem.factors.devices if system.size >= WORTH_SPLITTING else ())


def split(problem: Problem, system: System, devices: Devices) -> Problem:
    """The problem with this system, whose assembly and solves are split if there are several `devices`."""
    devices = devices if len(devices) > 1 else ()
    factors = Factors(problem.clock, system.dofs, devices=devices)
    return replace(problem, system=system.among(devices), factors=factors)


def marched(problem: Problem, march: PyTree, inner: Method, state: State) -> Solving:
    """A march by a classical `inner` method. Its partial answers are functions like the final one."""
    system = problem.system
    steps = replace(march, inner=inner).run(problem, Iterate(np.zeros((1, system.size))), state)
    while True:
        try:
            iterate = next(steps)
        except StopIteration as stop:
            return Solved.of(system, stop.value)
        if isinstance(iterate.field, Stack):
            segments: PyTree = iterate.field.segments
            raised = tuple(Raised(segment.values, segment.interpolant) for segment in segments)
            iterate = replace(iterate, field=Stack(raised))
        yield iterate


def nodal_march_state(stored: State, system: System, start_time: float) -> State:
    """A `stored` march of any kind of function as a classical one, with its values at the system's nodes."""

    def nodal(function: FieldFunction) -> Interpolated:
        return Interpolated(function.at_dofs(*system.dofs.nodes, system.components), system.interpolant)

    segments = tuple(map(nodal, stored["segments"]))
    if "breaks" in stored:  # of Runge-Kutta steps
        rates = (nodal(stored["rates"][-1]),)
        return State(stored, segments=segments, rates=rates, trend=None, point=None)
    levels = np.concatenate([system.start(start_time)[:1], *(segment.values for segment in segments)])
    iterate = Iterate(levels[-1:], segments[-1], "direct")
    history = first_history(levels[:2], len(stored["history"]))
    history = np.r_[history, levels[2:]][-len(history) :]
    return State(stored, history=history, iterate=iterate, segments=segments, carried={}, first=iterate)


def solved_from_guess(problem: Problem, direct: Direct, guess: np.ndarray, state: State) -> Solving:
    """Solve a steady system as it is stated, from a `guess` (1, N)."""
    iterate = yield from interim(direct.run(problem, Iterate(guess), state))
    assert iterate.inverse is not None
    row = iterate.inverse.equations.jacobians[0]
    inverse = None if isinstance(direct, Iterated) else problem.factors.inverse(row)
    return replace(Solved.of(problem.system, iterate), inverse=inverse)


def solved_from_near(problem: Problem, near: Solved, tol: float) -> Solved:
    """Solve a steady system to a relative error of `tol`, from a solution of another degree or mesh.

    A lower degree on the same mesh preconditions it if that is quick. Otherwise it is factored, and if chord
    steps do not converge, Newton's method follows.
    """
    system = problem.system
    is_nested = near.mesh is _domain(system)
    with problem.clock.phase("assembly"):
        # A linear system needs no guess, but a guess keeps an offset or a tiny interval from costing digits.
        needs_guess = is_nested or not system.is_linear or system.dofs.dim == 1
        guess = near.on(system, near.values) if needs_guess else np.zeros((1, system.size))
        system = system.linearised(guess[0])
    problem = replace(problem, system=system)
    equations = problem.equations
    row = equations.linear_part.jacobians[0]
    cycle = None
    if is_nested and near.inverse and not problem.factors.devices:
        cycle = two_level.cycle(row.matrix, system, near.system, near.inverse)
    inverse = problem.factors.inverse(row, cycle)

    def correction(values: np.ndarray) -> np.ndarray:
        return inverse.solve(equations.residuals(values)[0], tol=1e-4 if values.any() else 1e-10)[None]

    with problem.clock.phase("solving"):
        if equations.is_linear:
            return Solved(system, guess - correction(guess), near.report, inverse=inverse)
        scales = near.norm.sizes(near.values)
        root = chord(
            correction,
            guess,
            lambda change, _: (system.dofs.rms(change) / scales).max() / tol,
            lambda _: scales[system.dofs.field_of_unknown],
        )
    if root is None:
        newton = finish(Direct().run(problem, Iterate(guess), State()))
        assert newton.inverse is not None
        inverse = problem.factors.inverse(newton.inverse.equations.jacobians[0])
        return Solved(system, newton.values, near.report, inverse=inverse)
    return Solved(system, root.values, near.report, inverse=inverse)


def _domain(system: System) -> object:
    return getattr(system.interpolant, "grid", None) or getattr(system.interpolant, "mesh", None)
