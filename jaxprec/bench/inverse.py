"""Running an inverse case. Each seed draws its own noise, and the baseline is the adjoint method."""

from dataclasses import dataclass
from time import perf_counter

import jax
import numpy as np

import jaxprec as jp
from jaxprec.bench.results import Result, errors
from jaxprec.bench.run import Job
from jaxprec.core import Method
from jaxprec.problems.adjoint import Adjoint


@dataclass
class InverseJob(Job):
    """A `Job` whose prediction has two columns: u, and the recovered coefficient a."""

    def method(self, seed: int) -> Method:
        assert callable(self.recipe.method) and self.case.inverse
        return self.recipe.method(self.case.inverse.observations(seed))

    def predict(self, solution: jp.Solution, points: np.ndarray) -> np.ndarray:
        a = solution.args["a"](points)
        return np.c_[solution(points), a]

    def scores(self, solution: jp.Solution, seed: int) -> Result:
        """The errors in u and a, beside those of the adjoint method with and without regularisation."""
        points, values = self.references["converged"]
        problem = self.case.inverse
        assert problem

        def by_field(prefix: str, predicted: np.ndarray) -> Result:
            columns = {"": [0, 1], "_u": [0], "_a": [1]}
            return {
                f"{prefix}l2re{name}": errors(predicted[:, k], values[:, k])["l2re"]
                for name, k in columns.items()
            }

        predicted = self.predict(solution, points)
        started = perf_counter()
        with jax.enable_x64(True):
            adjoint = Adjoint(problem, problem.observations(seed))
            after_setup = perf_counter()
            regularised = adjoint.regularised(points)
            after_regularised = perf_counter()
            unregularised = adjoint.unregularised(points)
        finished = perf_counter()
        return {
            **errors(predicted, values),
            **by_field("", predicted),
            **by_field("direct_", regularised),
            **by_field("unregularised_", unregularised),
            "direct_seconds": after_regularised - started,
            "unregularised_seconds": (after_setup - started) + (finished - after_regularised),
        }
