"""Two families against direct solves of members that were not trained on: `python -m benchmarks.families`."""

import argparse
import runpy
from collections.abc import Callable
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import Any

import jax
import numpy as np

import jaxprec as jp
from jaxprec import fem

QUERIES, CONVERGED = 100, 4  # and how many of them are solved on the same mesh at degree 4


def plate(degree: int = 1) -> jp.System:
    return runpy.run_path(str(Path(__file__).parents[1] / "examples" / "design.py"))["plate"](degree)


def cavity(degree: int = 2) -> jp.System:
    walls = {"boundary": 0.0, "top": lambda at: (4 * at.x[0] * (1 - at.x[0]), 0.0)}
    return fem.system(
        jp.Mesh.box([0, 0], [1, 1], 20, grading=0.5),
        [
            fem.Field("u", shape=(2,), degree=degree, dirichlet=walls),
            fem.Field("p", degree=degree - 1, pin=((0, 0), 0.0)),
        ],
        fem.navier_stokes(lambda at: 1 / at.args["reynolds"]),
        args={"reynolds": jp.Range(10, 400, log=True)},
    )


def timed(
    function: Callable[[dict[str, float]], Any], queries: list[dict[str, float]]
) -> tuple[list[np.ndarray], float]:
    """The answers, and the median seconds for one, which leaves compilation out."""
    answers, seconds = [], []
    for query in queries:
        started = perf_counter()
        answers.append(np.asarray(function(query)))
        seconds.append(perf_counter() - started)
    return answers, float(np.median(seconds))


def measure(name: str, system: jp.System, finer: jp.System) -> None:
    family, rng = jp.solve(system), np.random.default_rng(1)

    def draw(span: jp.Range) -> float:
        ends = np.array([span.low, span.high])
        return np.exp(rng.uniform(*np.log(ends))) if span.log else rng.uniform(*ends)

    queries = [{key: draw(span) for key, span in family.args.items()} for _ in range(QUERIES)]
    points, site = np.unique(system.points, axis=0, return_inverse=True)
    ours, seconds = timed(jax.jit(lambda query: family(points, **query)[site, system.components]), queries)
    _, elsewhere = timed(partial(jax.jit(lambda x, query: family(x, **query)), points), queries)
    direct, direct_seconds = timed(lambda query: jp.solve(system.at(**query), jp.Direct()).values, queries)
    errors = np.linalg.norm(np.subtract(ours, direct), axis=1) / np.linalg.norm(direct, axis=1)
    x = np.random.default_rng(2).dirichlet(np.ones(3), len(cells := family.interpolant.mesh.geometry))
    x, gaps = np.einsum("cv,cvi->ci", x, cells), []
    for query in queries[:CONVERGED]:
        truth = jp.solve(finer.at(**query), jp.Direct())(x)
        rivals = family(x, **query), jp.solve(system.at(**query), jp.Direct())(x)
        gaps.append([np.linalg.norm(own - truth) / np.linalg.norm(truth) for own in rivals])
    print("Worst errors between the nodes, the family's and Direct()'s:", np.max(gaps, axis=0))
    training = sum(family.report.seconds.values())
    print(
        f"{family}\n{name}: {system.size} unknowns, distance {errors.mean():.1e} on average and "
        f"{errors.max():.1e} at worst. A query takes {1e3 * seconds:.2f} ms at the nodes, "
        f"{1e3 * elsewhere:.2f} ms at as many new points, and a direct solve {1e3 * direct_seconds:.0f} ms. "
        f"{training:.0f} s of training pay after {training / (direct_seconds - seconds):.0f} queries.",
        flush=True,
    )


def main() -> None:
    families = {"plate": plate, "cavity": cavity}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(families))
    for name in parser.parse_args().names:
        measure(name, families[name](), families[name](4))


if __name__ == "__main__":
    main()
