"""The map from the unknowns' weights to the observed values, and its derivative."""

from __future__ import annotations

from collections.abc import Callable, Generator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import NamedTuple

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
from jaxprec.inverse.parameters import (
    FittedNumber,
    Parameters,
    largest_change,
    parameters_of,
    split_by_unknown,
    values_at,
)
from jaxprec.inverse.prior import Rows
from jaxprec.methods import March
from jaxprec.typing import Numbers

DIFFERENCE = 1e-5  # the relative step in a weight, for the derivative of the equations


@dataclass(frozen=True)
class Trial:
    """The solution for some values of the unknowns.

    Attributes:
        corrected: (levels, N) the iterate's values u − P⁻¹F(u), which are nearer the discrete solution.
        inverse: of the equations' Jacobian there.
        residuals: for each measured component, its observations less those of the `corrected` values.
        slopes: for each, the derivatives of those values in the weights, once they have been asked for.
    """

    weights: np.ndarray
    problem: Problem
    iterate: Iterate
    corrected: np.ndarray
    inverse: ForwardSubstitution
    residuals: list[np.ndarray]
    slopes: list[np.ndarray] = field(default_factory=list)


class Measured(NamedTuple):
    """The observations of one component of the solution."""

    sampling: sp.csr_array  # from the nodal values of all time levels to the values at the sensors
    values: np.ndarray


@dataclass(frozen=True)
class ForwardModel:
    """Solves the PDE for given weights of the unknowns, and compares the solution with the observations."""

    problem: Problem
    march: March | None
    parameters: Parameters
    observations: Observations
    measured: list[Measured]  # for each component that has observations

    @classmethod
    def of(cls, problem: Problem, march: March | None, observations: Observations) -> ForwardModel:
        parameters = parameters_of(problem.system, problem.context.dtype, all_layers=False)
        samplings = observations.sampling(problem.system, march.times if march else None)
        measured = [
            Measured(sampling, values[np.isfinite(values)])
            for sampling, values in zip(samplings, observations.values.T, strict=True)
            if sampling.shape[0]
        ]
        if march:
            problem = replace(problem, causality=march.causality or 0.0, coupled=march.coupled is not False)
        return cls(problem, march, parameters, observations, measured)

    def at(self, weights: np.ndarray) -> Problem:
        """The forward problem for these weights."""
        with self.problem.clock.phase("assembly"):
            system = self.problem.system.at(**jax.device_get(values_at(self.parameters, weights)))
            equations = self.march.whole(system) if self.march else Assembler(system).steady()
        return self.problem.on(equations, earlier=(None,) * len(equations.history))

    def solve(
        self,
        weights: np.ndarray,
        last: Trial | None,
        method: Method,
        state: State,
        guess: np.ndarray | None = None,
    ) -> Generator[Iterate, None, Trial]:
        """The trial for these weights, starting from the `last` one, or else from a `guess` of the values."""
        problem = self.at(weights)
        equations = problem.equations
        guess = self.guess(equations) if guess is None else guess
        if self.march and self.march.window:
            start = Iterate(guess, steps=last.iterate.steps if last else 0)
            iterate = yield from interim(replace(self.march, inner=method).run(problem, start, state))
            assert iterate.field is not None
            levels = stacked(iterate.field).at_dofs(*problem.system.dofs.nodes, problem.system.components)
            iterate = replace(iterate, values=levels[1:])
        else:
            if last and equations.is_steady and equations.is_linear:
                old = last.problem.equations.linear_part.jacobians[0]
                problem.factors.reuse_preconditioners(old, equations.linear_part.jacobians[0])
            start = last.iterate.unmeasured() if last else Iterate(guess)
            iterate = yield from interim(method.run(problem, start, state))
        if iterate.stopped == "diverged":
            raise DivergenceError("Training diverged for the unknowns' present values. Give better guesses.")
        return self._trial(weights, problem, iterate, method)

    def guess(self, equations: Equations) -> np.ndarray:
        """The values (levels, N) that a first solve starts from."""
        if self.march:
            return np.tile(equations.history[-1], (len(equations.steps), 1))
        return equations.system.guess()

    def limited(self, step: np.ndarray) -> np.ndarray:
        """A step in the weights, shortened until no positive unknown changes by more than a factor of e."""
        return step / max(1, float(largest_change(self.parameters, step, self.problem.system.points)))

    def misfit(self, trial: Trial) -> float:
        """The largest root mean square residual of any component, over the spread of its observations."""
        pairs = zip(self.measured, trial.residuals, strict=True)
        return max(float(ratio(np.sqrt(np.mean(r**2)), component.values.std())) for component, r in pairs)

    def restored(self, weights: np.ndarray, iterate: Iterate, method: Method) -> Trial:
        """The trial whose weights and iterate a checkpoint holds."""
        return self._trial(weights, self.at(weights), iterate, method)

    def assessed(self, trial: Trial, method: Method) -> Trial:
        """The trial with the method's error estimates in its iterate."""
        if self.march and self.march.window:  # which has assessed itself
            return trial
        with self.problem.clock.phase(None):
            return replace(trial, iterate=method.assess(trial.problem, trial.iterate, {})[0])

    def answer(self, trial: Trial, method: Method, state: State) -> Steps:
        """A trial's iterate as the user sees it: with the recovered args, and a march's initial level."""
        iterate = trial.iterate
        if self.march and not self.march.window:
            iterate = yield from self.march.completed(trial.problem, method, iterate, state)
        args = jax.device_get(values_at(self.parameters, trial.weights))
        return iterate.unmeasured(args=args, times=self.march.times if self.march else None, system=None)

    def linearised(self, trial: Trial) -> list[Rows]:
        """For each measured component, the linear equations in the weights that fit its observations."""
        if not trial.slopes:
            trial.slopes.extend(self._sensor_slopes(trial))
        pairs = zip(trial.slopes, trial.residuals, strict=True)
        return [Rows.of(M, residuals + M @ trial.weights) for M, residuals in pairs]

    def _sensor_slopes(self, trial: Trial) -> list[np.ndarray]:
        """For each measured component, the derivatives of its values at the sensors in the weights."""
        sensitivities = self._differenced(trial) if self.has_numbers_only else None
        if sensitivities is None:
            sensitivities = self._differentiated(trial)
        if not np.isfinite(sensitivities).all():
            raise InputError(
                "The equations' derivative in an unknown is NaN or infinite. Give another guess."
            )
        matrices = [component.sampling @ sensitivities for component in self.measured]
        for name, columns in split_by_unknown(self.parameters, np.concatenate(matrices).T).items():
            if not columns.any():
                raise InputError(
                    f"The observations do not depend on {name!r} at its guess. Do the forms read it?"
                )
        return matrices

    def against_pde(self, trial: Trial) -> Trial:
        """The trial with the residuals of the PDE's true solution, as nearly as higher degrees find that."""
        method = Refine(
            march=self.march and March(self.march.times), aim=1e-5, ceiling=3e6, guess=trial.iterate.values
        )
        problem = restated(self.problem, trial.problem.system)
        answer = finish(method.run(problem, Iterate(np.zeros(0)), State()))
        assert isinstance(answer.field, Raised)
        points = self.observations.points
        values = answer.field.on_host(points[:, : problem.system.dofs.dim])  # (n, levels, components)
        if answer.pieces:  # interpolate in time
            levels, coefficients = answer.pieces.shares(points[:, -1])
            nearby = np.take_along_axis(values, np.asarray(levels)[..., None], axis=1)
            values = np.asarray(coefficients)[0, :, None] @ nearby
        by_component = (self.observations.values - values[:, 0]).T
        return replace(trial, residuals=[r[np.isfinite(r)] for r in by_component if np.isfinite(r).any()])

    @property
    def has_numbers_only(self) -> bool:
        """Whether no unknown is a field."""
        return all(isinstance(unknown, FittedNumber) for unknown in self.parameters.values())

    def _differenced(self, trial: Trial) -> np.ndarray | None:
        """The sensitivities (levels × N, weights) by forward differences, or None if two steps disagree.

        For a few numbers that takes less than compiling the derivative does.
        """
        residuals = trial.problem.equations.residuals(trial.corrected)
        columns = []
        for step in np.diag(DIFFERENCE * np.maximum(abs(trial.weights), 1)):
            try:
                short, long = (self._slope(trial, residuals, factor * step) for factor in (1, 10))
            except InputError:  # as where a step leaves the domain of a coefficient
                return None
            if not np.linalg.norm(long - short) <= 1e-2 * np.linalg.norm(short):
                return None
            columns.append(short)
        return np.stack(columns, axis=1)

    def _slope(self, trial: Trial, residuals: np.ndarray, step: np.ndarray) -> np.ndarray:
        """−J⁻¹ ΔF / Δw for a `step` in one weight, from the trial's `residuals`, (levels × N,)."""
        equations = trial.problem.equations
        moved = self.at(trial.weights + step).equations
        change = moved.residuals(trial.corrected) - residuals
        initial_change = moved.history[-1:] - equations.history[-1:]
        return np.r_[initial_change, -trial.inverse(change)].ravel() / step.sum()

    def _differentiated(self, trial: Trial) -> np.ndarray:
        """The sensitivities (levels × N, weights), by `differentiable`."""
        start = None if self.march or self.problem.system.is_linear else trial.iterate.values[0]
        with self._solve.raising():
            return np.asarray(self._sensitivities(trial.weights, start)).reshape(-1, len(trial.weights))

    @cached_property
    def _solve(self) -> Solve:
        system = self.problem.system
        if self.march:
            return differentiable(system, self.march.times, scheme=self.march.multistep(system))
        return differentiable(system)

    @cached_property
    def _sensitivities(self) -> Callable[..., jax.Array]:
        """The derivatives of all levels in the weights, as a function of those and of Newton's start."""

        def levels(weights: jax.Array, start: jax.Array | None) -> Numbers:
            return self._solve(values_at(self.parameters, weights), start=start).values

        return jax.jit(jax.jacfwd(levels))

    def _trial(self, weights: np.ndarray, problem: Problem, iterate: Iterate, method: Method) -> Trial:
        equations = problem.equations
        values = iterate.values
        inverse = ForwardSubstitution(equations.linearise(values), method.solver(problem))
        inverse = replace(inverse, solve=partial(_refined, inverse))
        corrected = values - inverse(equations.residuals(values))
        levels = np.r_[equations.history[-1:], corrected].ravel()
        residuals = [component.values - component.sampling @ levels for component in self.measured]
        return Trial(weights, problem, iterate, corrected, inverse, residuals)


def _refined(inverse: ForwardSubstitution, row: Jacobians, b: np.ndarray) -> np.ndarray:
    """Solve with one step of iterative refinement, which squares P's error, or if P is weak by Krylov."""
    x = inverse.solve(row, b)
    correction = inverse.solve(row, b - row.matrix @ x)
    if np.linalg.norm(correction) <= 0.1 * np.linalg.norm(x):
        return x + correction
    return inverse.iterated().solve(row, b)
