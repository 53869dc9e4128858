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
    def method(self, seed: int) -> Method:
        assert callable(self.recipe.method) and self.case.inverse
        return self.recipe.method(self.case.inverse.observations(seed))

    def predict(self, solution: jp.Solution, points: np.ndarray) -> np.ndarray:
        a = solution.args["a"](points)
        return np.c_[solution(points), a]

    def scores(self, solution: jp.Solution, seed: int) -> Result:
        (points, values), problem = self.references["converged"], self.case.inverse
        assert problem

        def parts(prefix: str, predicted: np.ndarray) -> Result:
            columns = {"": [0, 1], "_u": [0], "_a": [1]}
            return {
                f"{prefix}l2re{name}": errors(predicted[:, k], values[:, k])["l2re"]
                for name, k in columns.items()
            }

        predicted, started = self.predict(solution, points), perf_counter()
        with jax.enable_x64(True):
            adjoint = Adjoint(problem, problem.observations(seed))
            ready, regularised = perf_counter(), adjoint.regularised(points)
            halfway, plain = perf_counter(), adjoint.unregularised(points)
        seconds = {"direct_seconds": halfway - started}
        seconds["unregularised_seconds"] = perf_counter() - halfway + ready - started
        scores = parts("", predicted) | parts("direct_", regularised) | parts("unregularised_", plain)
        return errors(predicted, values) | scores | seconds
