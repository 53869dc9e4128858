"""The default on a grid: polynomial patches, or the stencils' own solution where that is no worse."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from jaxprec.core import Iterate, Problem, State, Steps, finish, interim
from jaxprec.core.iterate import ratio
from jaxprec.core.runge_kutta import RungeKuttaMarch
from jaxprec.equations import Assembler, Step, first_history
from jaxprec.fdm.gridded import Gridded
from jaxprec.functions import stacked
from jaxprec.local.blend import Weights
from jaxprec.local.collocation import Collocation
from jaxprec.local.estimate import Estimate
from jaxprec.local.function import LocalFunction
from jaxprec.local.halved import Halved, is_rough
from jaxprec.local.patches import Style
from jaxprec.methods import carried
from jaxprec.methods.defect_correction import SHARE, DefectCorrection, or_none, rounding, starting_levels
from jaxprec.methods.direct import Direct
from jaxprec.methods.steppers import NodalStepper

# The most that the patches' estimated error may be, as a share of the stencils'. Less is allowed where the
# estimate sees a part only: next to a place that nothing fits, and against stencils of higher accuracy.
ALLOWED, IF_ROUGH, IF_HIGHER = 1.1, 0.8, 0.5

SETTLED = "The patches would not improve on the stencils here, so this is the stencils' own solution."
TOO_LARGE = "The error was not estimated, as that takes a grid of half the spacing, which would be too large."


@dataclass(frozen=True)
class GridCorrection(DefectCorrection):
    """What `Auto` is for a system from `fdm`. A time step is taken as on a mesh."""

    margin = 2.5  # its estimate can be half the error

    def assess_march(self, problem: Problem, steps: Sequence[Step], answer: Iterate) -> Iterate:
        assert answer.field is not None and answer.times is not None
        collocation, function, times = self._prepared(problem), stacked(answer.field), answer.times
        assert isinstance(function, LocalFunction)
        depth = steps[0].table.shape[1] - 1
        levels = starting_levels(problem, collocation, times[0], depth)
        levels = [*levels, *map(collocation.covers.weights, function.heads[1:])]
        floors = rounding(problem, answer)
        with problem.clock.phase("estimating"):
            discrete, halved = _marched(problem, steps), Halved.of(collocation)
            found = or_none(halved.marched, steps, levels, discrete, times, floors) if halved else None
            if _is_worse(collocation, found, levels[depth - 1 :]):
                found = or_none(halved.marched, steps, None, discrete, times, floors) if halved else None
                values, dofs = discrete[depth - 1 :].copy(), problem.system.dofs
                bare = np.isin(dofs.field_of_unknown, problem.system.evolution.without_initial())
                values[0, bare] = function.level(0).at_dofs(*dofs.nodes, dofs.components)[0, bare]
                answer = replace(answer, values=values[-1:], field=Gridded(values, collocation.interpolant))
                answer = answer.reporting(distance=0.0, bound=None)
        answer = self._in_terms_of_a_grid(self.judged(collocation, answer, found), halved is None)
        return answer if self.tol is not None else replace(answer, stopped="steps")

    def by_stages(self, march: RungeKuttaMarch, state: State) -> Steps:
        """The stencils march too, unless the patches are surely closer to the PDE's solution than they."""
        problem, collocation = march.problem, self._prepared(march.problem)
        stepper, solver = self._stepper(problem), self._stage_solver(problem)
        answer = yield from march.run(stepper, solver, state.child("networks"))
        floors, marched = rounding(problem, answer), carried.Marched.of(march, stepper, state["networks"])
        with problem.clock.phase("estimating"):
            halved, rough = Halved.of(collocation), any(map(is_rough, marched.levels))
            found = (
                or_none(carried.on_grid, halved, marched, halved.fine.sampled, rough, floors)
                if halved
                else None
            )
        is_sure = found and found.errors.max() < max(answer.report["distance"] / 3, march.tol or 0)
        if not is_sure and (found or _is_worse(collocation, None, marched.levels)):
            nodal = NodalStepper(march.equations, Gridded)
            plain = yield from interim(march.run(nodal, solver, state.child("stencils")))
            with problem.clock.phase("estimating"):
                own = carried.Marched.of(march, nodal, state["stencils"])
                theirs = (
                    or_none(carried.on_grid, halved, own, halved.interpolated, True, floors)
                    if halved
                    else None
                )
            if found and theirs:
                found = replace(found, excess=float(ratio(found.errors, theirs.errors).max()))
            if _is_worse(collocation, found, marched.levels):
                answer, found = plain, theirs
        return self._in_terms_of_a_grid(self._judged_stages(march, answer, found), halved is None)

    def _prepared(self, problem: Problem) -> Collocation:
        if "collocation" not in (cache := problem.context.cache):
            cache["collocation"] = Collocation(problem.system, problem.context.devices)
        return cache["collocation"]

    def _steady(self, problem: Problem, iterate: Iterate) -> Steps:
        collocation, dofs = self._prepared(problem), problem.system.dofs
        sweeper = self.sweeper(problem, collocation, [], self.invert(problem, iterate.values[0]))
        with problem.clock.phase("estimating"):
            halved = Halved.of(collocation)
        if halved is None and _is_worse(collocation, None, []):  # whatever the patches would find
            sweeper.style = Style.CELLS
        with problem.clock.phase("training"):
            target = sweeper.approach(iterate.values[0])
        while True:
            sweeps = sweeper.settle(target, SHARE)
            sweep, iterate = yield from self._watched(problem, collocation, sweeper, sweeps, iterate)
            is_settled, residuals = sweeper.style == Style.CELLS, problem.equations.residuals(iterate.values)
            with problem.clock.phase("estimating"):
                miss = sweeper.inverse.iterated(1e-3, rough=True)(residuals)[0]
                discrete, own = sweep.values - miss, sweep.values if is_settled else sweep.function
                found = or_none(halved.steady, own, discrete, sweeper.floors(target)) if halved else None
            if is_settled or sweeper.left <= 0 or not _is_worse(collocation, found, [sweep.function]):
                break
            sweeper.style, target = Style.CELLS, discrete
        if is_settled:
            iterate = replace(iterate, field=Gridded(iterate.values, collocation.interpolant))
        iterate = self.judged(collocation, iterate, found, sweeper.left <= 0)
        return self._in_terms_of_a_grid(iterate, halved is None).reporting(
            distance=float(ratio(dofs.rms(miss), sweeper.scales(sweep.values)).max()),
            bound=float(1.1 * ratio(np.linalg.norm(miss), np.linalg.norm(discrete))),
        )

    def _in_terms_of_a_grid(self, iterate: Iterate, is_too_large: bool) -> Iterate:
        """With its advice reworded."""
        given = iterate.report["advice"] or ""
        own = TOO_LARGE if is_too_large else given.replace("mesh", "grid").replace("degree", "accuracy")
        text = " ".join(
            filter(None, [SETTLED * isinstance(iterate.field and iterate.field.level(0), Gridded), own])
        )
        warnings = tuple(warning.replace(given, text) for warning in iterate.warnings)
        return replace(iterate, warnings=warnings).reporting(advice=text or None)


def _is_worse(collocation: Collocation, found: Estimate | None, levels: Sequence[Weights]) -> bool:
    """With no estimate, patches are trusted only against the plainest stencils, if they fit all over."""
    is_plain, rough = collocation.interpolant.accuracy == 2, any(map(is_rough, levels))
    if found is None:
        return rough or not is_plain
    return found.excess > (IF_HIGHER if not is_plain else IF_ROUGH if rough else ALLOWED)


def _marched(problem: Problem, steps: Sequence[Step]) -> np.ndarray:
    """The stencils' own levels, from the history of the first step on."""
    system, depth = problem.system, steps[0].table.shape[1] - 1
    levels = list(first_history(system.start(problem.start_time), depth))
    assembler, direct = Assembler(system, levels[-1]), Direct(1e-4 if system.dofs.dim == 3 else None)
    for step in steps:
        slab = problem.on(assembler.slab(np.stack(levels[-depth:]), [step]))
        levels.append(finish(direct.run(slab, Iterate(levels[-1][None]), State())).values[0])
    return np.stack(levels)
