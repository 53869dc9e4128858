"""The gallery's networks against independent solutions, each in a fresh process, and then with no network."""

import runpy
from collections.abc import Callable
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import Any
from unittest import mock

import jax
import numpy as np

import jaxprec as jp
from benchmarks.processes import cold

Truth = tuple[np.ndarray, np.ndarray]
POINTS = np.random.default_rng(0).random((20_000, 2))


def allen_cahn(example: dict[str, Any]) -> Truth:
    """By Strang's splitting into a Fourier step and the reaction, which are both exact."""
    x, steps = np.linspace(-1, 1, 8192, endpoint=False), 2000
    diffusion = np.exp(-1e-4 * (np.pi * np.arange(4097)) ** 2 / steps)
    u, points, values = x**2 * np.cos(np.pi * x), [], []

    def reacted(u: np.ndarray) -> np.ndarray:
        return u / np.sqrt(u**2 + (1 - u**2) * np.exp(-5 / steps))

    for step in range(1, steps + 1):
        u = reacted(np.fft.irfft(diffusion * np.fft.rfft(reacted(u))))
        chosen = np.random.default_rng(step).integers(len(x), size=10)
        points.append(np.c_[x[chosen], np.full(10, step / steps)])
        values.append(u[chosen])
    return np.concatenate(points), np.concatenate(values)[:, None]


def schrodinger(example: dict[str, Any]) -> Truth:
    points = POINTS * [10, np.pi / 2] - [5, 0]
    return points, example["breather"](*points.T)


def advection(example: dict[str, Any]) -> Truth:
    points = POINTS * [2 * np.pi, 1]
    return points, np.sin(points @ [[1], [-example["SPEED"]]])


def kovasznay(example: dict[str, Any]) -> Truth:
    """The velocity."""
    points = POINTS * [1.5, 2] - 0.5
    return points, jax.vmap(example["velocity"])(points)


def helmholtz(example: dict[str, Any]) -> Truth:
    """A plane wave, and the first mode across the room with its echo."""
    x, y = POINTS.T
    k = example["WAVENUMBER"]
    beta = np.sqrt(k**2 - 4 * np.pi**2)
    echo = np.exp(2j * beta) * (beta - k) / (beta + k)
    across = (np.exp(1j * beta * x) + echo * np.exp(-1j * beta * x)) / (1 + echo)
    return POINTS, (np.exp(1j * k * x) - np.cos(2 * np.pi * y) * across)[:, None]


TRUTHS: dict[str, Callable[[dict[str, Any]], Truth]] = {
    truth.__name__: truth for truth in (allen_cahn, advection, schrodinger, kovasznay, helmholtz)
}


def measured(name: str, has_network: bool) -> tuple[float, float, jp.Report]:
    """The error, the seconds, and the report."""
    jax.config.update("jax_enable_x64", True)
    network = jp.LocalMLPs if has_network else lambda: None
    start = perf_counter()
    with mock.patch.object(jp, "LocalMLPs", network):
        example = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "gallery" / f"{name}.py"))
        solution = example["solved"]()
    seconds = perf_counter() - start
    points, truth = TRUTHS[name](example)
    misses = np.asarray(solution(points))[:, : truth.shape[1]] - truth
    return float(np.linalg.norm(misses) / np.linalg.norm(truth)), seconds, solution.report


def main() -> None:
    print(
        "| Script | Error | Estimate | Weights | Seconds | No network: error; seconds |\n" + "|---" * 6 + "|"
    )
    for name in TRUTHS:
        (error, seconds, report), classical = map(partial(cold, measured, name), (True, False))
        print(
            f"| {name} | {error:.1e} | {report.error:.1e} | {report.parameters} | {seconds:.0f} "
            f"| {classical[0]:.1e}; {classical[1]:.0f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
