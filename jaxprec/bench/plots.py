"""The pictures of one run."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure

import jaxprec as jp
from jaxprec.bench.results import Result
from jaxprec.problems.case import Sample

NAMES = ("solution.png", "error.png")


def write(
    place: Path, solution: jp.Solution, reference: Sample, predicted: np.ndarray, result: Result
) -> None:
    """Save the pictures of the solution and of its errors in the folder `place`."""
    title = f"{result['case']}{' (stand-in coefficient)' * result['stand_in']}, {result['recipe']}"
    figures = solution.plot(), _errors(solution, reference, predicted, result)
    for name, figure in zip(NAMES, figures, strict=True):
        figure.suptitle(title)
        figure.savefig(place / name, dpi=90)
        plt.close(figure)


def _errors(solution: jp.Solution, reference: Sample, predicted: np.ndarray, result: Result) -> Figure:
    """The error at the reference's points, along the last axis, and in the course of training."""
    points, values = reference
    error = np.linalg.norm(predicted - values, axis=1) / np.sqrt(np.mean(values**2) * values.shape[1])
    names = [*"xyzw"[: solution.space], "t"][: points.shape[1]]
    figure, (at_points, along, training) = plt.subplots(1, 3, figsize=(12.4, 3.6), layout="constrained")

    if points.shape[1] == 1:
        at_points.semilogy(points, error, ".")
    else:
        order = np.argsort(error)  # so that the largest errors are drawn on top
        largest = np.nanmax(error) or 1
        norm = LogNorm(largest / 300, largest)
        dots = at_points.scatter(*points[order, :2].T, c=error[order], s=9, norm=norm, cmap="magma_r")
        at_points.set(ylabel=names[1])
        figure.colorbar(dots, label="relative to the solution's RMS")
    at_points.set(title="error at the reference's points", xlabel=names[0])

    bands = np.array_split(np.argsort(points[:, -1]), min(25, len(points)))
    centres = [points[band, -1].mean() for band in bands]
    along.semilogy(centres, [np.sqrt(np.mean(error[band] ** 2)) for band in bands])
    along.set(title=f"RMS error along {names[-1]}", xlabel=names[-1])

    seconds = [entry["seconds"] for entry in result["history"]]
    training.semilogy(seconds, [entry["l2re"] for entry in result["history"]], ".-", label=result["recipe"])
    around_direct = [(result["direct_seconds"], factor * result["direct_l2re"]) for factor in (0.5, 2)]
    training.update_datalim(around_direct)  # or a single error leaves the axis without a height
    training.axhline(result["direct_l2re"], color="grey", linestyle=":")
    training.plot(result["direct_seconds"], result["direct_l2re"], "o", color="grey", label="classical")
    training.set(
        title="L2RE" if solution.times is None else "L2RE of the span solved so far", xlabel="seconds"
    )
    training.legend()
    return figure
