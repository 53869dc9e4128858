"""Families, on members that they were not built from: `python -m benchmarks.families [NAME ...]`."""

import argparse
import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from time import perf_counter
from typing import Any

import jax
import numpy as np

import jaxprec as jp
from benchmarks.families.cases import CASES, Case

Query = dict[str, float]
DIRECT = 6  # the members that are also solved directly
SCORED = 40_000  # the points at which a member is scored
QUERIED = 2000  # and at which it is timed


def timed(function: Callable[[Query], Any], queries: Sequence[Query]) -> tuple[list[Any], float]:
    """The answers, and the median milliseconds for one, which leaves compilation out."""
    answers, seconds = [], []
    for query in queries:
        started = perf_counter()
        answers.append(jax.block_until_ready(function(query)))
        seconds.append(perf_counter() - started)
    return answers, 1e3 * float(np.median(seconds))


def drawn(system: jp.System, count: int) -> list[Query]:
    places = np.random.default_rng(1).uniform(-1, 1, (count, len(system.ranges)))
    return [
        {k: float(span.value(x)) for (k, span), x in zip(system.ranges.items(), row, strict=True)}
        for row in places
    ]


def between_nodes(system: jp.System, case: Case) -> np.ndarray:
    """Random points of a member's cells, in proportion to their areas, and at random times."""
    mesh, random = system.interpolant.mesh, np.random.default_rng(2)
    areas = abs(np.linalg.det(mesh.geometry[:, 1:3] - mesh.geometry[:, :1]))
    cells = random.choice(len(areas), SCORED, p=areas / areas.sum())
    shares = mesh.element.tabulate(random.dirichlet(np.ones(3), len(cells))[:, 1:])[0]
    x = np.einsum("cv,cvi->ci", shares, mesh.geometry[cells])
    return np.c_[x, random.uniform(*case.march.times[[0, -1]], len(x))] if case.march else x


def relative(found: Any, truth: Any, fields: dict[str, int]) -> np.ndarray:
    """Each field's error, as a report has it."""
    parts = (np.split(np.asarray(u), np.cumsum(list(fields.values()))[:-1], axis=1) for u in (found, truth))
    norm = np.linalg.norm
    return np.array(
        [norm(u - v) / min(norm(v), 2 * norm(v - v.mean(axis=0))) for u, v in zip(*parts, strict=True)]
    )


def solved(case: Case, system: jp.System, query: Query) -> jp.Solution:
    return jp.solve(system.at(**query), replace(case.march, inner=jp.Direct()) if case.march else jp.Direct())


def truths(case: Case, system: jp.System, queries: Sequence[Query]) -> tuple[list[np.ndarray], list[Any]]:
    """The points at which each member is scored, and its values there."""
    points = [between_nodes(system.at(**query) if system.geometry else system, case) for query in queries]
    if case.exact:
        return points, [case.exact(x, **query) for x, query in zip(points, queries, strict=True)]
    fine = case.system(3)
    solutions = (jp.solve(fine.at(**query), jp.Auto(case.truth)) for query in queries)
    return points, [solution(x) for x, solution in zip(points, solutions, strict=True)]


def measure(case: Case) -> dict[str, Any]:
    family = jp.solve(system := case.system(case.degree), case.march)
    print(family.report, flush=True)
    points, values = truths(case, system, queries := drawn(system, case.checked))
    scored = list(zip(points, values, queries, strict=True))
    errors = np.array([relative(family(x, **query), u, family.fields) for x, u, query in scored])
    ratios = np.array([family.estimate(**query) for query in queries]) / errors.max(axis=1)
    found = {
        "unknowns": system.size,
        "members": family.report.members,
        "building s": sum(family.report.seconds.values()),
        "worst errors": errors.max(axis=0).tolist(),
        "estimates within 3": np.mean(abs(np.log(ratios)) <= np.log(3)),
        "estimate over error": [ratios.min(), ratios.max()],
        "query ms": timed(jax.jit(lambda query: family(points[0][:QUERIED], **query)), queries)[1],
        "without jit ms": timed(lambda query: family(points[0][:QUERIED], **query), queries[:1] * 5)[1],
        "at the nodes ms": timed(jax.jit(lambda query: family.at(**query).values), queries)[1],
        "at new points ms": timed(
            partial(jax.jit(lambda x, query: family(x, **query)), points[0][:QUERIED]), queries[:DIRECT]
        )[1],
    }
    if case.exact:
        slopes = [jax.jit(jax.jacfwd(lambda query, x, f=f: f(x, **query))) for f in (family, case.exact)]
        pairs = [[f(query, x) for f in slopes] for x, _, query in scored[:DIRECT]]
        found["worst derivative"] = max(
            np.linalg.norm(a[k] - b[k]) / np.linalg.norm(b[k]) for a, b in pairs for k in a
        )
    for degree in range(case.degree, 5):  # until it is as accurate
        answers, milliseconds = timed(partial(solved, case, case.system(degree)), queries[:DIRECT])
        own = np.max(
            [relative(a(x), u, a.fields) for a, (x, u, _) in zip(answers, scored, strict=False)], axis=0
        )
        found[f"Direct, degree {degree}"] = {"ms": milliseconds, "worst errors": own.tolist()}
        if (own <= errors[:DIRECT].max(axis=0)).all():
            break
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(CASES))
    jax.config.update("jax_enable_x64", True)
    for name in parser.parse_args().names:
        print(name, json.dumps(measure(CASES[name])), flush=True)


if __name__ == "__main__":
    main()
