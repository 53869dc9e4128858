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
from typing import Any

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
from jaxprec.problems.recipes import Maker

CHECKPOINT = "checkpoint"
SPACING = 1.05  # of the times at which the history is scored


@dataclass
class Job:
    """A case, one of the `recipes` by name, the share of its steps to take, and the folders."""

    case: Case
    recipe_name: str
    fraction: float
    data: Path | None
    out: Path
    recipes: Mapping[str, Maker] = field(default_factory=RECIPES.copy)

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
        """Ours, and PINNacle's if it is at hand."""
        points, values = (np.asarray(array, float) for array in self.case.reference())
        if points.ndim != 2 or values.ndim != 2 or not 0 < len(points) == len(values):
            raise jp.InputError(
                "The reference must give points (n, d) and values (n, components), not arrays of the shapes "
                f"{points.shape} and {values.shape}."
            )
        if not (np.isfinite(points).all() and 0 < np.linalg.norm(values) < np.inf):
            raise jp.InputError("The reference must be finite, and its values not all zero.")
        found = {"converged": (points, values)}
        if self.data and self.case.file:
            if (path := self.data / self.case.file).exists():
                found["pinnacle"] = pinnacle.reference(path, points.shape[1], values.shape[1])
            else:
                note = f"{self.case.name}: there is no {path}, so it is scored on our reference alone"
                print(note, file=sys.stderr)
        return found

    @cached_property
    def direct(self) -> tuple[dict[str, float], float, np.ndarray]:
        """The direct solve's error on each reference, its time, and its values."""
        method = self.recipe.method
        assert self.recipe.direct
        direct: Method = self.recipe.direct
        if isinstance(method, jp.March):
            if isinstance(method.inner, jp.Newton) and method.inner.iterations == 1:
                direct = jp.Newton(1, direct)  # the scheme is linearly implicit, for both alike
            direct = jp.March(method.times, direct, scheme=method.scheme, tol=method.tol)
        jax.clear_caches()
        solution = jp.solve(self.recipe.system(), direct)
        scores = self._l2re(solution)
        return scores, sum(solution.report.seconds.values()), solution.values

    def method(self, seed: int) -> Methods:
        assert not callable(self.recipe.method)
        return self.recipe.method

    def predict(self, solution: jp.Solution, points: np.ndarray) -> np.ndarray:
        return self._read(solution, points)

    def _l2re(self, solution: jp.Solution) -> dict[str, float]:
        """A solution's error on each reference."""
        return {name: errors(self._read(solution, x), u)["l2re"] for name, (x, u) in self.references.items()}

    def _read(self, solution: jp.Solution, x: np.ndarray) -> np.ndarray:
        period = self.recipe.period
        with jax.enable_x64(True):
            return np.asarray(solution(np.c_[x[:, :-1] % period, x[:, -1]] if period else x))

    def scores(self, solution: jp.Solution, seed: int) -> Result:
        """The errors on each reference, beside the classical method's."""
        direct, beside = self._beside(solution)

        def on(name: str) -> Result:
            points, values = self.references[name]
            predicted = self.predict(solution, points)
            found = errors(predicted, values) | {"direct_l2re": direct[name]}
            if "p" in solution.fields:
                found["l2re_velocity"] = errors(predicted[:, :-1], values[:, :-1])["l2re"]
            return found

        theirs = {"pinnacle": on("pinnacle")} if "pinnacle" in self.references else {}
        return on("converged") | theirs | beside | {"worst_field": self._worst_field(solution)}

    def _worst_field(self, solution: jp.Solution) -> float:
        """The error on the reference, in the measure that `report.error` estimates."""
        points, values = self.references["converged"]
        norm = Norm.at(points, np.ones(len(points)), solution.fields)
        misses = self.predict(solution, points) - values
        return float(norm.relative(misses.reshape(1, -1), values.reshape(1, -1)).max())

    def _beside(self, solution: jp.Solution) -> tuple[dict[str, float], Result]:
        """The classical error on each reference, and the classical time with the solution's distance."""
        if self.recipe.direct:
            scores, seconds, discrete = self.direct
            solved = np.s_[int(solution.times is not None) :]  # the initial level is given
            distance = errors(solution.values[solved], discrete[solved])["l2re"]
            return scores, {"direct_seconds": seconds, "distance": distance}
        if self.recipe_name == "classical":
            scores = self._l2re(solution)
            seconds = sum(solution.report.seconds.values())
        else:
            scores = {name: self.classical.get(name, self.classical)["l2re"] for name in self.references}
            seconds = self.classical["seconds"]
        return scores, {"direct_seconds": seconds, "distance": solution.report.distance}

    @cached_property
    def classical(self) -> Result:
        """The result of the case's classical recipe, which is run if it has not been."""
        return replace(self, recipe_name="classical", fraction=1.0).result(0, force=False)

    def result(self, seed: int, *, force: bool) -> Result:
        """Run one seed, unless that is done."""
        place = results.folder(self.out, self.case.name, self.label, seed)
        if (place / results.NAME).exists():
            old = results.read(place)
            is_scored = "pinnacle" in old or "pinnacle" not in self.references
            if old["stand_in"] == self.case.stand_in and is_scored and not force:
                print(f"{place} is done already; --force runs it again", file=sys.stderr)
                return old
        if (place / results.NAME).exists() or (force and place.exists()):
            kept = next(p for k in count(1) if not (p := place.with_name(f"old{k}-{place.name}")).exists())
            print(f"{place} is kept as {place.rename(kept)}", file=sys.stderr)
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
        points, values = self.references["converged"]
        checkpoint = place / CHECKPOINT
        scores = checkpoint / "history.json"
        history: list[dict[str, float]] = json.loads(scores.read_bytes()) if scores.exists() else []

        def score(solution: jp.Solution, *, is_last: bool = False) -> None:
            seconds = sum(solution.report.seconds.values())
            history[:] = [entry for entry in history if entry["seconds"] < seconds]  # a kill may undo some
            if is_last or not history or seconds > SPACING * history[-1]["seconds"]:
                end = np.inf if solution.times is None else solution.times[-1]
                if (reached := points[:, -1] <= end).any():  # a march is scored as far as it has come
                    predicted = self.predict(solution, np.c_[points[:, :-1], np.minimum(points[:, -1], end)])
                    error = errors(predicted[reached], values[reached])["l2re"]
                    history.append({"seconds": seconds, "l2re": error})
                    with files.writing(scores, overwrite=True) as draft:
                        draft.write_text(json.dumps(history))

        jax.clear_caches()  # so that every run pays for its own compilation
        recipe, method = self.recipe, shortened(self.method(seed), self.fraction)
        if self.fraction < 1 and (recipe.net is None or method == self.method(seed)):
            print("The method has no training steps to shorten, and runs in full.", file=sys.stderr)
        system, net = recipe.system(), recipe.net and recipe.net(seed=seed)
        self._require_fitting(system)
        watched: Any = {"callback": score, "checkpoint": checkpoint, "throw": False}
        solution = jp.solve(system, method, net=net, seed=seed, **watched, **recipe.options)
        if solution.report.stopped == "interrupted":
            raise KeyboardInterrupt
        if solution.report.stopped == "diverged" and solution.times is not None:
            raise jp.DivergenceError(f"Training diverged in the steps to t = {solution.times[-1]:g}.")
        score(solution, is_last=True)
        return solution, history

    def _require_fitting(self, system: jp.System) -> None:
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
        report = solution.report
        return {
            "case": self.case.name,
            "recipe": self.label,
            "seed": seed,
            "stand_in": self.case.stand_in,
            **self.scores(solution, seed),
            "reference_accuracy": self.case.accuracy,
            "estimate": report.error,
            "seconds": sum(report.seconds.values()),
            "phases": report.seconds,
            **{
                name: getattr(report, name)
                for name in ("unknowns", "parameters", "steps", "time_steps", "stopped", "bound")
            },
            **{name: getattr(report, name) for name in ("backend", "drop_tol", "preconditioner_error")},
            "device": f"{jax.devices()[0].device_kind}, {os.cpu_count()} cores",
            "versions": {name: version(name) for name in ("jaxprec", "jax")},
        }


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
