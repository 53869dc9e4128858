"""The default for a family on a mesh: a basis of local networks, grown where the residual is largest."""

from __future__ import annotations

from collections.abc import Generator, Sequence
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from jaxprec.core import Iterate, Problem, State, Steps, finish
from jaxprec.core.iterate import ratio
from jaxprec.equations import Assembler, members
from jaxprec.errors import DivergenceError, SingularError
from jaxprec.local import estimate
from jaxprec.local.blend import Support
from jaxprec.local.expansion import Expansion
from jaxprec.local.function import LocalFunction
from jaxprec.local.leja import Leja
from jaxprec.local.patches import Style
from jaxprec.local.sweeps import ROUGH, Sweep, Sweeper
from jaxprec.local.variational import Variational
from jaxprec.methods.defect_correction import SHARE, WORSE, DefectCorrection
from jaxprec.system.args import current

GOAL = 1e-5  # for the error of interpolating in the parameters, unless there is a tol or the mesh's is larger
MEMBERS = 600  # the most that are trained on
CHECKS = 32  # other members, at which the residual is measured
MISSED = 3  # times the goal, by which the worst of them may miss
# A term that is small by chance can hide large ones. So while they miss, ever smaller terms are followed up.
SMALLEST = 4.0 ** -np.arange(6)
FADED = 0.05  # of the largest member's size, below which a member's error is no longer relative

VARIED = (
    "The solution varies too quickly with the parameters, or has a kink in them. Narrow or split their "
    "ranges, or sample one that spans decades with log=True."
)


@dataclass(frozen=True)
class ReducedBasis(DefectCorrection):
    """What `Family` is with `Auto`, for a system from `fem`.

    All members share their patches, so a member's weights are linear in the target of its fit. A new one
    starts from the polynomial through those before, and what its sweeps change is that one's next term.
    """

    handles = "ranges"

    def run(self, problem: Problem, iterate: Iterate, state: State) -> Steps:
        """Its state is the result alone."""
        if "done" not in state:
            family = _Members(self, problem, Leja(len(problem.system.ranges)))
            while (done := (yield from family.grown())) is None:
                family.style = family.style.more_careful
            state["done"] = done
            yield done
        return state["done"]


@dataclass
class _Members:
    method: ReducedBasis
    problem: Problem
    polynomial: Leja
    style: Style = Style.STANDARD
    steps: int = 0
    patches: Sequence[Support] = ()

    def __post_init__(self) -> None:
        self.first = self.polynomial.node(self.polynomial.origin)
        self.variational = Variational(self._problem(self.first).system, [0.0], self.problem.context.devices)
        self.covers, self.dofs = self.variational.covers, self.problem.system.dofs
        self.goals = np.zeros(len(self.dofs.fields))  # absolute, for each field

    def grown(self) -> Generator[Iterate, None, Iterate | None]:
        """None if the patches' style does not suit some member."""
        clock, self.polynomial = self.problem.clock, Leja(len(self.first))
        with clock.phase("training"):
            if (targets := self._probed()) is None:
                return None
        iterate, found = self._assessed(self.first, targets[0])
        if found and found.excess > WORSE and self.style != Style.CELLS:
            return None
        sizes = np.array(
            [np.minimum(self.dofs.rms(u), estimate.OFFSET * self.dofs.spreads(u)) for u in targets]
        )
        sizes = np.maximum(sizes.min(axis=0), FADED * sizes.max(axis=0))
        goal = GOAL if self.method.tol is None else self.method.tol / 10
        self.goals = sizes * np.maximum(goal, found.errors / 3 if found else 0) + self.floors
        self.polynomial.add(self.polynomial.origin, targets[0], np.inf)
        random = np.random.default_rng(self.problem.context.seed)
        for smallest in SMALLEST:
            for index in islice(
                self.polynomial.successors(smallest), MEMBERS - len(self.polynomial.surpluses)
            ):
                with clock.phase("training"):
                    guess = self.polynomial(node := self.polynomial.node(index))
                    if (sweep := self._solved(node, guess)) is None:
                        return None
                    self.polynomial.add(index, surplus := sweep.following - guess, self._size(surplus))
                is_shown = len(self.polynomial.surpluses).bit_count() == 1
                yield (
                    self._answer(iterate) if is_shown else replace(iterate, steps=self.steps, is_interim=True)
                )
            node, miss = self._worst(-np.cos(np.pi * random.random((CHECKS, len(self.first)))))
            if miss <= MISSED or len(self.polynomial.surpluses) == MEMBERS:
                break
        return self._answer(self._judged(iterate, node, miss))

    def _probed(self) -> np.ndarray | None:
        """Choose the patches, to suit the first member and some near the corners. Returns their targets."""
        corners = 0.9 * np.random.default_rng(0).permuted(np.tile([[-1], [1]], (2, len(self.first))), axis=0)
        nodes = [self.first, *np.unique(corners, axis=0)]
        targets = [self._approached(self.first, None)]
        targets += [self._approached(node, targets[0]) for node in nodes[1:]]
        self.floors = 100 * self._sweeper(self.first, targets[0])[1].floors(targets[0])
        for share in ROUGH, SHARE:
            wide, values = self.covers.side_by_side(np.array(targets))
            self.patches = wide.adapted(values, share, self.floors, self.style)
            count = len(nodes) if share == ROUGH else 1
            if None in (sweeps := list(map(self._solved, nodes[:count], targets))):
                return None
            targets[:count] = [sweep.following for sweep in sweeps if sweep]
        return np.array(targets)

    def _worst(self, nodes: np.ndarray) -> tuple[np.ndarray, float]:
        """The one at which a sweep would change the polynomial most, and by how many times the goal."""
        with self.problem.clock.phase("checking"):
            misses = [self._size(self._swept(node, self.polynomial(node))[2].change) for node in nodes]
        return nodes[np.argmax(misses)], float(np.max(misses))

    def _judged(self, first: Iterate, node: np.ndarray, miss: float) -> Iterate:
        """With the error of the first member or of the one at `node`, whichever is worse."""
        worst = self._assessed(node, self.polynomial(node))[0]
        worst = max(worst, first, key=lambda own: np.inf if (e := own.report["error"]) is None else e)
        if worst.stopped == "tolerance" or miss <= 2 * MISSED:
            return worst
        warnings = tuple(text.replace(worst.report["advice"], VARIED) for text in worst.warnings)
        return replace(worst, warnings=warnings).reporting(advice=VARIED)

    def _answer(self, iterate: Iterate) -> Iterate:
        """With the polynomial's terms compressed to a few modes."""
        with self.problem.clock.phase("training"):
            degrees, terms = self.polynomial.in_chebyshev()
            scales = (self.goals * np.sqrt(np.bincount(self.dofs.field_of_unknown)))[
                self.dofs.field_of_unknown
            ]
            left, values, right = np.linalg.svd(terms / scales, full_matrices=False)
            rank = max(1, np.count_nonzero(values > 0.03))
            levels = self.covers.fit_each(self.patches, values[0] * right[:rank] * scales)
            modes = LocalFunction.stack(list(map(self.covers.function, levels)))
            function = Expansion(modes, degrees, left[:, :rank] * values[:rank] / (values[0] or 1))
        return replace(iterate, field=function, steps=self.steps).reporting(members=len(degrees), bound=None)

    def _size(self, change: np.ndarray) -> float:
        return float(ratio(self.dofs.rms(change), self.goals).max())

    def _problem(self, node: np.ndarray) -> Problem:
        system = self.problem.system
        with self.problem.clock.phase("assembly"):
            return self.problem.on(Assembler(system.at(**members.args(system, node))).steady())

    def _sweeper(self, node: np.ndarray, guess: np.ndarray | None) -> tuple[Problem, Sweeper]:
        problem = self._problem(node)
        self.variational.take(current(problem.system.args))
        try:
            inverse = self.method.invert(problem, problem.system.guess()[0] if guess is None else guess)
        except (SingularError, DivergenceError) as error:
            raise type(error)(f"At {members.args(self.problem.system, node)}: {error}") from None
        sweeper = self.method.sweeper(problem, self.variational, [], inverse)
        sweeper.style, sweeper.enough = self.style, self.goals / 10
        return problem, sweeper

    def _approached(self, node: np.ndarray, guess: np.ndarray | None) -> np.ndarray:
        problem, sweeper = self._sweeper(node, guess)
        try:
            return sweeper.approach(problem.system.guess()[0] if guess is None else guess)
        except DivergenceError as error:
            raise DivergenceError(f"At {members.args(self.problem.system, node)}: {error}") from None

    def _solved(self, node: np.ndarray, guess: np.ndarray) -> Sweep | None:
        """If the sweeps of a nonlinear member do not converge from the guess, Newton's method goes first."""
        for is_last in (self.problem.system.is_linear, True):
            left = (sweeper := self._sweeper(node, guess)[1]).left
            sweep = finish(sweeper.converge(self.patches, guess, self.style != Style.CELLS, 0.0))
            self.steps += left - sweeper.left
            if sweep.is_converged or (is_last and (self.style == Style.CELLS or sweeper.left <= 0)):
                return sweep
            if is_last:
                break
            guess = self._approached(node, guess)
        return None

    def _swept(self, node: np.ndarray, target: np.ndarray) -> tuple[Problem, Sweeper, Sweep]:
        problem, sweeper = self._sweeper(node, target)
        return problem, sweeper, sweeper.sweep(self.patches, target, is_own=self.style != Style.CELLS)

    def _assessed(self, node: np.ndarray, target: np.ndarray) -> tuple[Iterate, estimate.Estimate | None]:
        with self.problem.clock.phase("estimating"):
            problem, sweeper, sweep = self._swept(node, target)
        iterate = self.method.measured(problem, self.variational, sweeper, sweep, self.steps)
        return self.method.estimated(problem, self.variational, sweeper, sweep, iterate)
