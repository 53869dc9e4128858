"""Families, on members that they were not built from: `python -m benchmarks.families [NAME ...]`."""

import argparse
import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from time import perf_counter
from typing import Any, NamedTuple

import jax
import numpy as np

import jaxprec as jp
from benchmarks.families.cases import CASES, Case

Query = dict[str, float]
DIRECT = 6  # the members that are also solved directly
SCORED = 40_000  # the points at which a member is scored
QUERIED = 2000  # and at which it is timed


def timed(function: Callable[[Any], Any], queries: Sequence[Any]) -> tuple[list[Any], float]:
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


def between_nodes(system: jp.System, case: Case) -> tuple[np.ndarray, np.ndarray]:
    """As many random points in each of a member's cells, at random times, and the areas that they stand for.

    An even spread would miss the tiny cells of a graded mesh, in which much of the error can lie.
    """
    mesh = system.interpolant.mesh
    random = np.random.default_rng(2)
    areas = abs(np.linalg.det(mesh.geometry[:, 1:3] - mesh.geometry[:, :1]))
    cells = random.permutation(SCORED) % len(areas)
    shares = mesh.element.tabulate(random.dirichlet(np.ones(3), len(cells))[:, 1:])[0]
    x = np.einsum("cv,cvi->ci", shares, mesh.geometry[cells])
    if case.march:
        x = np.c_[x, random.uniform(*case.march.times[[0, -1]], len(x))]
    return x, areas[cells]


class Truth(NamedTuple):
    """One member's parameters, and its values at points with these weights."""

    query: Query
    points: np.ndarray
    weights: np.ndarray
    values: np.ndarray

    def errors(self, found: Any, fields: dict[str, int]) -> np.ndarray:
        """Each field's error in the values `found` at the first of the points, as a report has it."""
        weights = self.weights[: len(found)]
        ends = np.cumsum(list(fields.values()))[:-1]

        def norm(u: np.ndarray) -> float:
            return np.sqrt(weights @ np.square(u).sum(axis=1))

        def relative(u: np.ndarray, v: np.ndarray) -> float:
            return norm(u - v) / min(norm(v), 2 * norm(v - np.average(v, 0, weights)))

        parts = (np.split(np.asarray(u), ends, axis=1) for u in (found, self.values[: len(found)]))
        return np.array(list(map(relative, *parts)))


def solved(case: Case, system: jp.System, query: Query) -> jp.Solution:
    return jp.solve(system.at(**query), replace(case.march, inner=jp.Direct()) if case.march else jp.Direct())


def truths(case: Case, system: jp.System) -> list[Truth]:
    """Random members, by their closed form or else each refined to a tolerance."""
    fine = case.system(3)
    members = []
    for query in drawn(system, case.checked):
        x, weights = between_nodes(system.at(**query) if system.geometry else system, case)
        values = case.exact(x, **query) if case.exact else jp.solve(fine.at(**query), jp.Auto(case.truth))(x)
        members.append(Truth(query, x, weights, np.asarray(values)))
    return members


def measure(case: Case) -> dict[str, Any]:
    system = case.system(case.degree)
    family = jp.solve(system, case.march)
    print(family.report, flush=True)
    members = truths(case, system)
    errors = np.array([own.errors(family(own.points, **own.query), family.fields) for own in members])
    ratios = np.array([family.estimate(**own.query) for own in members]) / errors.max(axis=1)
    fixed = members[0].points[:QUERIED]
    at_fixed = jax.jit(lambda query: family(fixed, **query))
    at_new = jax.jit(lambda x, query: family(x, **query))
    found = {
        "unknowns": system.size,
        "members": family.report.members,
        "building s": sum(family.report.seconds.values()),
        "worst errors": errors.max(axis=0).tolist(),
        "estimates within 3": np.mean(abs(np.log(ratios)) <= np.log(3)),
        "estimate over error": [ratios.min(), ratios.max()],
        "query ms": timed(at_fixed, [members[0].query] * 9)[1],
        "at new points ms": timed(lambda own: at_new(own.points[:QUERIED], own.query), members * 3)[1],
        "without jit ms": timed(lambda own: family(own.points[:QUERIED], **own.query), members)[1],
    }
    if case.exact:
        slopes = [jax.jit(jax.jacfwd(lambda query, x, f=f: f(x, **query))) for f in (family, case.exact)]
        pairs = [[slope(own.query, own.points) for slope in slopes] for own in members[:DIRECT]]
        found["worst derivative"] = max(
            np.linalg.norm(a[k] - b[k]) / np.linalg.norm(b[k]) for a, b in pairs for k in a
        )
    for degree in range(case.degree, 5):  # until it is as accurate
        found[f"Direct, degree {degree}"] = direct = measure_direct(case, degree, members[:DIRECT])
        if (direct["worst errors"] <= errors[:DIRECT].max(axis=0)).all():
            break
    return found


def measure_direct(case: Case, degree: int, members: Sequence[Truth]) -> dict[str, Any]:
    """The time to solve a member again and evaluate it at the points of a query, and the errors."""
    system = case.system(degree)
    errors = [own.errors(solved(case, system, own.query)(own.points), system.dofs.fields) for own in members]
    milliseconds = timed(lambda own: solved(case, system, own.query)(own.points[:QUERIED]), members)[1]
    return {"ms": milliseconds, "worst errors": np.max(errors, axis=0).tolist()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(CASES))
    jax.config.update("jax_enable_x64", True)
    for name in parser.parse_args().names:
        print(name, json.dumps(measure(CASES[name])), flush=True)


if __name__ == "__main__":
    main()
