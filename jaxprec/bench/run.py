"""Running one recipe of one case, and scoring it."""

import json
import math
import os
import shutil
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from importlib.metadata import version
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

import jaxprec as jp
from jaxprec import files
from jaxprec.adapt.estimate import Norm
from jaxprec.bench import plots, results
from jaxprec.bench.results import Result, errors
from jaxprec.core import Method, Methods
from jaxprec.problems import RECIPES, Case, Recipe, pinnacle
from jaxprec.problems.case import Sample
from jaxprec.problems.recipes import RecipeMaker

CHECKPOINT = "checkpoint"
SCORE_SPACING = 1.05  # the least ratio of successive times at which the history is scored


class _DirectSolve(NamedTuple):
    """The direct solve of a recipe's own system."""

    l2re: dict[str, float]  # on each reference
    seconds: float
    values: np.ndarray


@dataclass
class Job:
    """Runs and scores one recipe of one case.

    Attributes:
        case: to solve.
        recipe_name: one of the `recipes`.
        fraction: of the training steps to take.
        data: the folder of PINNacle's files, if any.
        out: the folder for the results.
        recipes: by name, the functions that make a case's recipe.
    """

    case: Case
    recipe_name: str
    fraction: float
    data: Path | None
    out: Path
    recipes: Mapping[str, RecipeMaker] = field(default_factory=RECIPES.copy)

    @property
    def label(self) -> str:
        return self.recipe_name + (f"-shortened-{self.fraction:g}" if self.fraction < 1 else "")

    @cached_property
    def recipe(self) -> Recipe:
        recipe = self.recipes[self.recipe_name](self.case)
        if not isinstance(recipe, Recipe):
            raise jp.InputError(f"The recipe {self.recipe_name} must return a Recipe, not {recipe!r}.")
        return recipe

    @cached_property
    def references(self) -> dict[str, Sample]:
        """The references to score on: ours as "converged", and "pinnacle" if `data` has its file."""
        points, values = (np.asarray(array, float) for array in self.case.reference())
        if points.ndim != 2 or values.ndim != 2 or not 0 < len(points) == len(values):
            raise jp.InputError(
                "The reference must give points (n, d) and values (n, components), not arrays of the shapes "
                f"{points.shape} and {values.shape}."
            )
        if not (np.isfinite(points).all() and 0 < np.linalg.norm(values) < np.inf):
            raise jp.InputError("The reference must be finite, and its values not all zero.")
        references = {"converged": (points, values)}
        if self.data and self.case.file:
            path = self.data / self.case.file
            if path.exists():
                references["pinnacle"] = pinnacle.reference(path, points.shape[1], values.shape[1])
            else:
                note = f"{self.case.name}: there is no {path}, so it is scored on our reference alone"
                print(note, file=sys.stderr)
        return references

    @cached_property
    def direct(self) -> _DirectSolve:
        """The recipe's `direct` solve, in the same time steps as its method."""
        method = self.recipe.method
        assert self.recipe.direct
        direct: Method = self.recipe.direct
        if isinstance(method, jp.March):
            if isinstance(method.inner, jp.Newton) and method.inner.iterations == 1:
                direct = jp.Newton(1, direct)  # the scheme is linearly implicit, for both alike
            direct = jp.March(method.times, direct, scheme=method.scheme, tol=method.tol)
        jax.clear_caches()
        solution = jp.solve(self.recipe.system(), direct)
        return _DirectSolve(self._l2re(solution), _seconds(solution), solution.values)

    def method(self, seed: int) -> Methods:
        """The method of one seed's run."""
        assert not callable(self.recipe.method)
        return self.recipe.method

    def predict(self, solution: jp.Solution, points: np.ndarray) -> np.ndarray:
        """The values at `points` that are compared with the reference's."""
        period = self.recipe.period
        if period:
            points = np.c_[points[:, :-1] % period, points[:, -1]]
        with jax.enable_x64(True):
            return np.asarray(solution(points))

    def _l2re(self, solution: jp.Solution) -> dict[str, float]:
        """A solution's error on each reference."""
        return {
            name: errors(self.predict(solution, points), values)["l2re"]
            for name, (points, values) in self.references.items()
        }

    def scores(self, solution: jp.Solution, seed: int) -> Result:
        """The errors on each reference, beside the classical method's."""
        classical_l2re, comparison = self._classical_comparison(solution)

        def scores_on(name: str) -> Result:
            points, values = self.references[name]
            predicted = self.predict(solution, points)
            scores = errors(predicted, values) | {"direct_l2re": classical_l2re[name]}
            if "p" in solution.fields:
                scores["l2re_velocity"] = errors(predicted[:, :-1], values[:, :-1])["l2re"]
            return scores

        scores = scores_on("converged")
        if "pinnacle" in self.references:
            scores["pinnacle"] = scores_on("pinnacle")
        return scores | comparison | {"worst_field": self._worst_field(solution)}

    def _worst_field(self, solution: jp.Solution) -> float:
        """The error on the reference, in the measure that `report.error` estimates."""
        points, values = self.references["converged"]
        norm = Norm.at(points, np.ones(len(points)), solution.fields)
        differences = self.predict(solution, points) - values
        return float(norm.relative(differences.reshape(1, -1), values.reshape(1, -1)).max())

    def _classical_comparison(self, solution: jp.Solution) -> tuple[dict[str, float], Result]:
        """The classical error on each reference, and the result's entries "direct_seconds" and "distance"."""
        if self.recipe.direct:
            first = 0 if solution.times is None else 1  # a march's initial level is given
            distance = errors(solution.values[first:], self.direct.values[first:])["l2re"]
            return self.direct.l2re, {"direct_seconds": self.direct.seconds, "distance": distance}
        if self.recipe_name == "classical":
            l2re = self._l2re(solution)
            seconds = _seconds(solution)
        else:
            # A result holds the scores on our reference at its top level, and any others under their names.
            l2re = {name: self.classical.get(name, self.classical)["l2re"] for name in self.references}
            seconds = self.classical["seconds"]
        return l2re, {"direct_seconds": seconds, "distance": solution.report.distance}

    @cached_property
    def classical(self) -> Result:
        """The result of the case's classical recipe, which is run if it has not been."""
        return replace(self, recipe_name="classical", fraction=1.0).result(0, force=False)

    def result(self, seed: int, *, force: bool) -> Result:
        """The result of one seed. It is run, unless it has been and `force` is false."""
        place = results.folder(self.out, self.case.name, self.label, seed)
        if (place / results.NAME).exists():
            old = results.read(place)
            is_scored = "pinnacle" in old or "pinnacle" not in self.references
            if old["stand_in"] == self.case.stand_in and is_scored and not force:
                print(f"{place} is done already; --force runs it again", file=sys.stderr)
                return old
        if (place / results.NAME).exists() or (force and place.exists()):
            numbered = (place.with_name(f"old{k}-{place.name}") for k in count(1))
            kept = next(candidate for candidate in numbered if not candidate.exists())
            place.rename(kept)
            print(f"{place} is kept as {kept}", file=sys.stderr)
        place.mkdir(parents=True, exist_ok=True)
        print(f"{self.case.name}, {self.label}, seed {seed} ...", file=sys.stderr, flush=True)
        solution, history = self._train(seed, place)
        solution.save(place / "solution", overwrite=True)
        result = self._describe(solution, seed) | {"history": history}
        points, values = self.references["converged"]
        results.write(place, result)
        plots.write(place, solution, (points, values), self.predict(solution, points), result)
        shutil.rmtree(place / CHECKPOINT)
        return result

    def _train(self, seed: int, place: Path) -> tuple[jp.Solution, list[dict[str, float]]]:
        """Solve the case, or resume that. Returns the solution, and the history of its error in time."""
        points, values = self.references["converged"]
        checkpoint = place / CHECKPOINT
        history_file = checkpoint / "history.json"
        history: list[dict[str, float]] = []
        if history_file.exists():
            history = json.loads(history_file.read_bytes())

        def score(solution: jp.Solution, *, is_last: bool = False) -> None:
            seconds = _seconds(solution)
            history[:] = [entry for entry in history if entry["seconds"] < seconds]  # a kill may undo some
            is_due = is_last or not history or seconds > SCORE_SPACING * history[-1]["seconds"]
            if not is_due:
                return
            end = np.inf if solution.times is None else solution.times[-1]
            is_reached = points[:, -1] <= end  # a march is scored as far as it has come
            if not is_reached.any():
                return
            predicted = self.predict(solution, np.c_[points[:, :-1], np.minimum(points[:, -1], end)])
            error = errors(predicted[is_reached], values[is_reached])["l2re"]
            history.append({"seconds": seconds, "l2re": error})
            with files.writing(history_file, overwrite=True) as draft:
                draft.write_text(json.dumps(history))

        jax.clear_caches()  # so that every run pays for its own compilation
        recipe = self.recipe
        method = shortened(self.method(seed), self.fraction)
        if self.fraction < 1 and (recipe.net is None or method == self.method(seed)):
            print("The method has no training steps to shorten, and runs in full.", file=sys.stderr)
        system = recipe.system()
        net = recipe.net and recipe.net(seed=seed)
        self._check_reference_fits(system)
        monitoring: Any = {"callback": score, "checkpoint": checkpoint, "throw": False}
        solution = jp.solve(system, method, net=net, seed=seed, **monitoring, **recipe.options)
        if solution.report.stopped == "interrupted":
            raise KeyboardInterrupt
        if solution.report.stopped == "diverged" and solution.times is not None:
            raise jp.DivergenceError(f"Training diverged in the steps to t = {solution.times[-1]:g}.")
        score(solution, is_last=True)
        return solution, history

    def _check_reference_fits(self, system: jp.System) -> None:
        """Refuse, before any training, a reference that could not score the system's solution."""
        given = [array.shape[1] for array in self.references["converged"]]
        needed = [system.dofs.dim + system.is_time_dependent, system.dofs.outputs + bool(self.case.inverse)]
        if system.dofs.are_parts or system.ranges:
            raise jp.InputError(
                "A case is one real problem. State a complex field as two, and fix any range."
            )
        if given != needed:
            raise jp.InputError(
                f"The reference has {given[0]} coordinates and {given[1]} components, but the solution has "
                f"{needed[0]} and {needed[1]}. Time is the last coordinate."
            )

    def _describe(self, solution: jp.Solution, seed: int) -> Result:
        """A run's result, but for its history."""
        report = solution.report
        return {
            "case": self.case.name,
            "recipe": self.label,
            "seed": seed,
            "stand_in": self.case.stand_in,
            **self.scores(solution, seed),
            "reference_accuracy": self.case.accuracy,
            "estimate": report.error,
            "seconds": _seconds(solution),
            "phases": report.seconds,
            "unknowns": report.unknowns,
            "parameters": report.parameters,
            "steps": report.steps,
            "time_steps": report.time_steps,
            "stopped": report.stopped,
            "bound": report.bound,
            "backend": report.backend,
            "drop_tol": report.drop_tol,
            "preconditioner_error": report.preconditioner_error,
            "device": f"{jax.devices()[0].device_kind}, {os.cpu_count()} cores",
            "versions": {name: version(name) for name in ("jaxprec", "jax")},
        }


def _seconds(solution: jp.Solution) -> float:
    return sum(solution.report.seconds.values())


def shortened(method: Any, fraction: float) -> Any:
    """The method with a fraction of its training steps. The mesh, time steps and Newton iterations stay."""
    if isinstance(method, Sequence):
        return [shortened(phase, fraction) for phase in method]
    settings = vars(method)
    changes = {name: shortened(settings[name], fraction) for name in ("inner", "first") if settings.get(name)}
    counts = {
        name: math.ceil(fraction * settings[name]) for name in ("steps", "warmup") if settings.get(name)
    }
    return replace(method, **changes, **counts)
