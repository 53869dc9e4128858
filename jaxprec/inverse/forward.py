"""The map from the unknowns' weights to the observed values, and its derivative."""

from __future__ import annotations

from collections.abc import Callable, Generator
from dataclasses import dataclass, replace
from functools import cached_property, partial

import jax
import numpy as np
import scipy.sparse as sp

from jaxprec.adapt.degrees import restated
from jaxprec.adapt.refine import Refine
from jaxprec.core import Iterate, Method, Problem, State, Steps, finish, interim
from jaxprec.core.iterate import ratio
from jaxprec.equations import Assembler, Equations, ForwardSubstitution, Jacobians
from jaxprec.errors import DivergenceError, InputError
from jaxprec.functions import Raised, stacked
from jaxprec.implicit.function import Solve, differentiable
from jaxprec.inverse.observations import Observations
from jaxprec.inverse.parameters import Parameters, ends, largest_change, parameters_of, values_at
from jaxprec.inverse.prior import Rows
from jaxprec.methods import March


@dataclass(frozen=True)
class Trial:
    """The solution for some values of the unknowns."""

    weights: np.ndarray
    problem: Problem
    iterate: Iterate
    inverse: ForwardSubstitution  # of the tangent at the iterate
    residuals: list[np.ndarray]  # of the observations, by u − P⁻¹F(u)


@dataclass(frozen=True)
class ForwardModel:
    """What stays the same from one trial to the next."""

    problem: Problem
    march: March | None
    parameters: Parameters
    observations: Observations
    groups: list[tuple[sp.csr_array, np.ndarray]]  # for each measured component, its sampling and its values

    @classmethod
    def of(cls, problem: Problem, march: March | None, observations: Observations) -> ForwardModel:
        parameters = parameters_of(problem.system, problem.context.dtype, is_whole=False)
        samplings = observations.sampling(problem.system, march.times if march else None)
        pairs = zip(samplings, observations.values.T, strict=True)
        groups = [(matrix, values[np.isfinite(values)]) for matrix, values in pairs if matrix.shape[0]]
        if march:
            problem = replace(problem, causality=march.causality or 0.0, coupled=march.coupled is not False)
        return cls(problem, march, parameters, observations, groups)

    def solve(
        self,
        weights: np.ndarray,
        last: Trial | None,
        method: Method,
        state: State,
        guess: np.ndarray | None = None,
    ) -> Generator[Iterate, None, Trial]:
        """The trial for these weights, starting from the `last` one, or else from a `guess` of the values."""
        problem, march = self.at(weights), self.march
        equations, system = problem.equations, problem.system
        guess = self.guess(equations) if guess is None else guess
        if march and march.window:
            start = Iterate(guess, steps=last.iterate.steps if last else 0)
            iterate = yield from interim(replace(march, inner=method).run(problem, start, state))
            assert iterate.field is not None
            iterate = replace(
                iterate, values=stacked(iterate.field).at_dofs(*system.dofs.nodes, system.components)[1:]
            )
        else:
            if last and equations.is_steady and equations.is_linear:
                rows = [own.equations.linear_part.jacobians[0] for own in (last.problem, problem)]
                problem.factors.hand_on(*rows)
            iterate = yield from interim(
                method.run(problem, last.iterate.unmeasured() if last else Iterate(guess), state)
            )
        if iterate.stopped == "diverged":
            raise DivergenceError("Training diverged for the unknowns' present values. Give better guesses.")
        return self._trial(weights, problem, iterate, method)

    def guess(self, equations: Equations) -> np.ndarray:
        """The values (levels, N) that a first solve starts from."""
        return (
            np.tile(equations.history[-1], (len(equations.steps), 1))
            if self.march
            else equations.system.guess()
        )

    def limited(self, step: np.ndarray) -> np.ndarray:
        """A step in the weights, shortened until no positive unknown changes by more than a factor of e."""
        return step / max(1, float(largest_change(self.parameters, step, self.problem.system.points)))

    def misfit(self, trial: Trial) -> float:
        """The worst measured component's, relative to the spread of its observations."""
        pairs = zip(self.groups, trial.residuals, strict=True)
        return max(float(ratio(np.sqrt(np.mean(own**2)), observed.std())) for (_, observed), own in pairs)

    def restored(self, weights: np.ndarray, iterate: Iterate, method: Method) -> Trial:
        return self._trial(weights, self.at(weights), iterate, method)

    def assessed(self, trial: Trial, method: Method) -> Trial:
        if self.march and self.march.window:  # which has assessed itself
            return trial
        with self.problem.clock.phase(None):
            return replace(trial, iterate=method.assess(trial.problem, trial.iterate, {})[0])

    def answer(self, trial: Trial, method: Method, state: State) -> Steps:
        """A trial as the user sees it."""
        iterate = trial.iterate
        if self.march and not self.march.window:
            iterate = yield from self.march.completed(trial.problem, method, iterate, state)
        args = jax.device_get(values_at(self.parameters, trial.weights))
        return iterate.unmeasured(args=args, times=self.march.times if self.march else None, system=None)

    def linearised(self, trial: Trial) -> list[Rows]:
        """For each group, the equations that make the unknowns' weights explain its observations."""
        weights, start = (
            trial.weights,
            None if self.march or self.problem.system.is_linear else trial.iterate.values[0],
        )
        with self._solve.raising():
            responses = np.asarray(self._responses(weights, start))
        if not np.isfinite(responses).all():
            raise InputError(
                "The equations' derivative in an unknown is NaN or infinite. Give another guess."
            )
        matrices = [C @ responses.reshape(-1, len(weights)) for C, _ in self.groups]
        columns = np.split(np.concatenate(matrices), ends(self.parameters), axis=1)
        for name, own in zip(self.parameters, columns, strict=False):
            if not own.any():
                raise InputError(
                    f"The observations do not depend on {name!r} at its guess. Do the forms read it?"
                )
        return [
            Rows.of(M, residuals + M @ weights)
            for M, residuals in zip(matrices, trial.residuals, strict=True)
        ]

    def against_pde(self, trial: Trial) -> Trial:
        """With the residuals of the PDE's own solution, as nearly as higher degrees find that."""
        method = Refine(
            march=self.march and March(self.march.times), aim=1e-5, ceiling=3e6, guess=trial.iterate.values
        )
        problem = restated(self.problem, trial.problem.system)
        answer = finish(method.run(problem, Iterate(np.zeros(0)), State()))
        assert isinstance(answer.field, Raised)
        points, observed = self.observations.points, self.observations.values
        values = answer.field.on_host(points[:, : problem.system.dofs.dim])
        if answer.pieces:
            levels, shares = answer.pieces.shares(points[:, -1])
            values = np.asarray(shares)[0, :, None] @ np.take_along_axis(
                values, np.asarray(levels)[..., None], axis=1
            )
        misses = (observed - values[:, 0]).T
        return replace(trial, residuals=[own[np.isfinite(own)] for own in misses if np.isfinite(own).any()])

    @cached_property
    def _solve(self) -> Solve:
        system, march = self.problem.system, self.march
        return (
            differentiable(system, march.times, scheme=march.multistep(system))
            if march
            else differentiable(system)
        )

    @cached_property
    def _responses(self) -> Callable[..., jax.Array]:
        """From the weights, and where Newton's method starts, to each level's derivatives in them."""
        return jax.jit(
            jax.jacfwd(lambda w, start: self._solve(values_at(self.parameters, w), start=start).values)
        )

    def at(self, weights: np.ndarray) -> Problem:
        """The forward problem for these weights."""
        with self.problem.clock.phase("assembly"):
            system = self.problem.system.at(**jax.device_get(values_at(self.parameters, weights)))
            equations = self.march.whole(system) if self.march else Assembler(system).steady()
        return self.problem.on(equations, earlier=(None,) * len(equations.history))

    def _trial(self, weights: np.ndarray, problem: Problem, iterate: Iterate, method: Method) -> Trial:
        equations, values = problem.equations, iterate.values
        inverse = ForwardSubstitution(equations.linearise(values), method.solver(problem))
        inverse = replace(inverse, solve=partial(_refined, inverse))
        corrected = np.r_[equations.history[-1:], values - inverse(equations.residuals(values))].ravel()
        return Trial(
            weights, problem, iterate, inverse, [observed - C @ corrected for C, observed in self.groups]
        )


def _refined(inverse: ForwardSubstitution, row: Jacobians, b: np.ndarray) -> np.ndarray:
    """One step of iterative refinement, which squares P's error. A weak P needs a Krylov iteration."""
    x = inverse.solve(row, b)
    step = inverse.solve(row, b - row.matrix @ x)
    return x + step if np.linalg.norm(step) <= 0.1 * np.linalg.norm(x) else inverse.iterated().solve(row, b)
