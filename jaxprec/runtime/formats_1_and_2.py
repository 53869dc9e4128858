"""From a checkpoint of format 1 or 2 to a method's state.

Those formats list the weights at the end of each fit, and the optimiser's memory in the last. They do not say
which window or Newton step a fit belongs to. So the method is replayed through its fits, untrained, and each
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
from jaxprec.neural.nets import Model, Scaling
from jaxprec.neural.objectives.nodal import evaluate
from jaxprec.runtime.fingerprint import refusal
from jaxprec.typing import Arrays, Header

PROJECTIONS = 3  # a fit's "marks" are this many projections of its first errors, and then its output scaling


class _EndOfReplay(Exception):
    """The replay has come to the end of what is stored."""


def migrated(
    folder: Path, header: Header, arrays: Arrays, method: Method, problem: Problem, start: Iterate
) -> State:
    """The method's state at the last stored fit. The header's history, which may run ahead, is cut to it."""
    fits = _stored_fits(folder, header, arrays)
    pending = fits[::-1]
    history = header["history"]

    def recall(problem: Problem, objective: Objective, iterate: Iterate, settings: str, state: State) -> None:
        """Fill the `state` of the fit that the method is about to begin."""
        fit = pending[-1]
        is_first = fit is fits[0]
        model = iterate.field
        if not (_has_settings(fit, settings, problem) and isinstance(model, Model)):
            if is_first:
                raise refusal(folder, "method")
            message = f"This run parts from that in {folder} at step {iterate.steps}, and goes on alone."
            warnings.warn(message, RuntimeWarning, stacklevel=2)
            raise _EndOfReplay
        model = _rescaled(model, fit["marks"][PROJECTIONS:], folder)
        is_scaled_alike = model is iterate.field
        projections = fit["marks"][:PROJECTIONS]
        if is_first and not _starts_alike(objective.resumed(model), projections, is_scaled_alike):
            raise refusal(folder, "system, network or seed")
        count = len(jax.tree.leaves(objective.params))
        state.update(field=model, params=fit["leaves"][:count], memory=fit["leaves"][count:])
        state.update({key: fit[key] for key in ("step", "stopped", "best", "best_step")})
        header["history"] = [record for record in history if record[0] <= iterate.steps + fit["step"]]
        pending.pop()
        if not pending:
            raise _EndOfReplay

    replayed = State()
    problem = replace(problem, context=replace(problem.context, recall=recall))
    with suppress(_EndOfReplay):
        finish(method.run(problem, start, replayed))
        if len(pending) == len(fits):
            raise refusal(folder, "method")
    return replayed


def _stored_fits(folder: Path, header: Header, arrays: Arrays) -> list[Header]:
    """The fits in order. Each one's "leaves" are the arrays of its weights, and then of its optimiser."""
    parts = [files.read_archive(folder / f"{k}.checkpoint", "checkpoint", 2) for k in range(header["parts"])]
    fits = []
    for part_header, part_arrays in [*parts, (header, arrays)]:
        for k, entry in enumerate(part_header["entries"]):
            leaves = [part_arrays[f"{k}/{j}"] for j in range(entry["leaves"])]
            fits.append(entry | {"leaves": leaves})
    return fits


def _has_settings(fit: Header, settings: str, problem: Problem) -> bool:
    """Whether a stored fit had the method and the limits in `settings`, and the problem's precision."""
    name, limits = settings.split(", ", 1)
    expected = f", {limits}, {np.dtype(problem.context.dtype)}, causality {problem.causality},"
    return bool(name) and fit["settings"].startswith(name) and expected in fit["settings"]


def _rescaled(model: Model, marks: list[float], folder: Path) -> Model:
    """The model with the stored output scaling, whose `marks` are log(factor), arcsinh(offset / factor)."""
    offset = np.asarray(model.outputs.offset)
    factor = np.asarray(model.outputs.factor) + 1e-300
    if len(marks) != 2 * len(factor):
        raise refusal(folder, "system, network or seed")
    with np.errstate(over="ignore"):
        if np.allclose(marks, np.r_[np.log(factor), np.arcsinh(offset / factor)], rtol=0, atol=1e-9):
            return model
    logarithm, ratio = np.reshape(marks, (2, -1))
    factor = np.where(logarithm > -690, np.exp(logarithm), 0)
    offset = np.where(factor > 0, np.sinh(ratio.clip(-99, 99)) * factor, offset)
    return replace(model, outputs=Scaling(offset, factor))


def _starts_alike(objective: Objective, stored: list[float], is_scaled_alike: bool) -> bool:
    """Whether random projections of the first errors match the `stored` ones.

    With another scaling P may have been tightened differently, so they need to match less closely.
    """
    errors = np.asarray(evaluate(objective, objective.params)[1]).ravel()
    directions = np.random.default_rng(0).standard_normal((PROJECTIONS, errors.size))
    projections = directions @ errors / (1 + np.linalg.norm(errors))
    return bool(np.allclose(stored, projections, rtol=0, atol=1e-4 if is_scaled_alike else 2e-3))
