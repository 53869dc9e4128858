"""From a checkpoint of format 1 or 2 to a method's state.

Those formats list the weights at the end of each fit, and the optimiser's memory in the last. They do not say
which window or Newton step a fit belongs to. So the method is walked through its fits, untrained, and each
takes its stored weights. The state at the last one is the checkpoint, which is then saved in today's format.
"""

import warnings
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np

from jaxprec import files
from jaxprec.core import Iterate, Method, Objective, Problem, State, finish
from jaxprec.errors import InputError
from jaxprec.neural.nets import Model, Scaling
from jaxprec.neural.objectives.nodal import evaluate
from jaxprec.typing import Arrays, Header


class _Arrived(Exception):
    """The walk has come to the end of what is stored."""


def refusal(folder: Path, what: str) -> InputError:
    return InputError(
        f"The checkpoint in {folder} belongs to a run with another {what}. Name another folder, or delete "
        "this one to start afresh."
    )


def migrated(
    folder: Path, header: Header, arrays: Arrays, method: Method, problem: Problem, start: Iterate
) -> State:
    """The state. The header's history, which may run ahead of its weights, is cut back to it."""
    parts = [files.read_archive(folder / f"{k}.checkpoint", "checkpoint", 2) for k in range(header["parts"])]
    entries = [
        entry | {"leaves": [leaves[f"{k}/{j}"] for j in range(entry["leaves"])]}
        for listing, leaves in [*parts, (header, arrays)]
        for k, entry in enumerate(listing["entries"])
    ]
    left, whole, history = entries[::-1], State(), header["history"]

    def recall(problem: Problem, objective: Objective, iterate: Iterate, settings: str, state: State) -> None:
        entry, (name, limits), model = left[-1], settings.split(", ", 1), iterate.field
        is_first, dtype = entry is entries[0], np.dtype(problem.context.dtype)
        is_alike = f", {limits}, {dtype}, causality {problem.causality}," in entry["settings"]
        if not (name and entry["settings"].startswith(name) and is_alike and isinstance(model, Model)):
            if is_first:
                raise refusal(folder, "method")
            message = f"This run parts from that in {folder} at step {iterate.steps}, and goes on alone."
            warnings.warn(message, RuntimeWarning, stacklevel=2)
            raise _Arrived
        model = _rescaled(model, entry["marks"][3:], folder)
        if is_first and not _starts_alike(
            objective.resumed(model), entry["marks"][:3], model is iterate.field
        ):
            raise refusal(folder, "system, network or seed")
        count = len(jax.tree.leaves(objective.params))
        state.update(field=model, params=entry["leaves"][:count], memory=entry["leaves"][count:])
        state.update({key: entry[key] for key in ("step", "stopped", "best", "best_step")})
        header["history"] = [record for record in history if record[0] <= iterate.steps + entry["step"]]
        if left.pop() is entries[-1]:
            raise _Arrived

    with suppress(_Arrived):
        finish(method.run(replace(problem, context=replace(problem.context, recall=recall)), start, whole))
        if len(left) == len(entries):
            raise refusal(folder, "method")
    return whole


def _rescaled(model: Model, marks: list[float], folder: Path) -> Model:
    """With the stored weights' output scaling, marked as log(factor) and arcsinh(offset / factor)."""
    offset, factor = np.asarray(model.outputs.offset), np.asarray(model.outputs.factor) + 1e-300
    if len(marks) != 2 * len(factor):
        raise refusal(folder, "system, network or seed")
    with np.errstate(over="ignore"):
        if np.allclose(marks, np.r_[np.log(factor), np.arcsinh(offset / factor)], rtol=0, atol=1e-9):
            return model
    logarithm, ratio = np.reshape(marks, (2, -1))
    factor = np.where(logarithm > -690, np.exp(logarithm), 0)
    return replace(
        model, outputs=Scaling(np.where(factor > 0, np.sinh(ratio.clip(-99, 99)) * factor, offset), factor)
    )


def _starts_alike(objective: Objective, marks: list[float], is_scaled_alike: bool) -> bool:
    """By three random projections of the first errors. Another scaling can have tightened P otherwise."""
    errors = np.asarray(evaluate(objective, objective.params)[1]).ravel()
    found = np.random.default_rng(0).standard_normal((3, errors.size)) @ errors / (1 + np.linalg.norm(errors))
    return bool(np.allclose(marks, found, rtol=0, atol=1e-4 if is_scaled_alike else 2e-3))
