"""pyMOR's reduced basis on the same members and points: `python -m benchmarks.families.peer`.

It takes our matrices as affine sums, and a weak greedy in the energy norm with the min-theta bound. A query
is its reduced solve and one dense product. Both are timed from a stated system. pyMOR's time leaves out the
assembly, and ours includes all that we compile. Each has the tolerance at which it is built soonest, among
those that reach the same error.
"""

import json
from collections.abc import Callable
from time import perf_counter
from typing import Any

import jax
import numpy as np
import scipy.sparse as sp
from pymor.basic import (
    CoerciveRBReductor,
    GenericParameterFunctional,
    LincombOperator,
    NumpyMatrixOperator,
    ProjectionParameterFunctional,
    StationaryModel,
    rb_greedy,
    set_log_levels,
)

import jaxprec as jp
from benchmarks.families.__main__ import QUERIED, Query, Truth, drawn, timed, truths
from benchmarks.families.cases import CASES, Case
from jaxprec.linalg import to_scipy

TRAINING = 500  # the members among which the greedy chooses
RTOLS = 1e-2, 1e-3, 1e-4, 1e-5, 1e-6
SLACK = 1.1  # times the least error of pyMOR on a mesh, which both must reach
LOOSER = 2, 4, 8, 16  # our tolerances, in units of that error


def affine(system: jp.System) -> tuple[list[sp.csr_array], list[np.ndarray]]:
    """A and b, as a constant and a term for each parameter."""
    ones = dict.fromkeys(system.ranges, 1.0)
    members = [system.at(**ones | change) for change in ({}, *({name: 2.0} for name in ones))]
    parts = []
    for first, *others in [to_scipy(own.matrix) for own in members], [own.rhs for own in members]:
        slopes = [other - first for other in others]
        parts.append([first - sum(slopes), *slopes])
    return parts[0], parts[1]


def theirs(system: jp.System, rtol: float, members: list[Truth]) -> dict[str, Any]:
    matrices, loads = affine(system)
    count = len(system.ranges)
    middle = to_scipy(system.matrix)
    middle.eliminate_zeros()
    is_held = np.diff(middle.indptr) == 1
    free, lifts = np.flatnonzero(~is_held), np.array(loads) * is_held
    factors = [1.0, *(ProjectionParameterFunctional("mu", count, k) for k in range(count))]
    terms = [(b, f) for b, f in zip(loads, factors, strict=True)]
    terms += [
        (-A @ g, f * h)
        for A, f in zip(matrices, factors, strict=True)
        for g, h in zip(lifts, factors, strict=True)
    ]
    terms = [(NumpyMatrixOperator(b[free, None]), f) for b, f in terms if abs(b[free]).max() > 1e-13]
    blocks = [
        (NumpyMatrixOperator(A[free][:, free].tocsc()), f) for A, f in zip(matrices, factors, strict=True)
    ]
    blocks = [(A, f) for A, f in blocks if abs(A.matrix).max() > 1e-13]
    centre = np.array([span.value(0) for span in system.ranges.values()])
    bound = GenericParameterFunctional(lambda mu: min(1, *mu["mu"] / centre), {"mu": count})
    started = perf_counter()
    model = StationaryModel(*(LincombOperator(*zip(*own, strict=True)) for own in (blocks, terms)))
    reductor = CoerciveRBReductor(
        model, product=NumpyMatrixOperator(middle[free][:, free].tocsc()), coercivity_estimator=bound
    )
    training = [
        model.parameters.parse(list(query.values()))
        for query in drawn(system, len(members) + TRAINING)[len(members) :]
    ]
    reduced = rb_greedy(model, reductor, training, rtol=rtol)["rom"]
    seconds, basis = perf_counter() - started, np.zeros((system.size, reduced.order))
    basis[free] = reductor.bases["RB"].to_numpy()
    ((unknowns, shares),) = system.interpolant.stencils(members[0].points[:QUERIED])
    table = np.einsum("pn,pnr->pr", shares, np.c_[basis, lifts.T][unknowns])

    def answer(query: dict[str, float]) -> np.ndarray:
        coefficients = reduced.solve(list(query.values())).to_numpy()[:, 0]
        return table @ np.r_[coefficients, 1, *query.values()][:, None]

    return {"rtol": rtol, "modes": reduced.order, "building s": seconds} | scores(system, answer, members)


def ours(case: Case, tol: float, members: list[Truth]) -> dict[str, Any]:
    jax.clear_caches()
    system = case.system(1)
    started = perf_counter()
    family = jp.solve(system, jp.Auto(tol))
    seconds = perf_counter() - started
    answer = jax.jit(lambda query: family(members[0].points[:QUERIED], **query))
    built = {"tol": tol, "members": family.report.members, "building s": seconds}
    return built | scores(system, answer, members)


def scores(system: jp.System, answer: Callable[[Query], Any], members: list[Truth]) -> dict[str, float]:
    answers, milliseconds = timed(answer, [own.query for own in members])
    errors = [own.errors(found, system.dofs.fields) for own, found in zip(members, answers, strict=True)]
    return {"worst error": np.max(errors), "query ms": milliseconds}


def soonest(runs: list[dict[str, Any]], error: float) -> str:
    """Of the runs that reach the `error`, the one that was built soonest, as JSON."""
    accurate = [run for run in runs if run["worst error"] <= error]
    return json.dumps(min(accurate, key=lambda run: run["building s"]))


def main() -> None:
    jax.config.update("jax_enable_x64", True)
    set_log_levels({"pymor": "WARNING"})
    for name in ("plate", "blocks"):
        case = CASES[name]
        members = truths(case, case.system(1))
        for degree in (1, 2, 3):
            system = case.system(degree)
            runs = [theirs(system, rtol, members) for rtol in RTOLS]
            error = SLACK * min(run["worst error"] for run in runs)
            print(name, f"pyMOR on {system.size} unknowns", soonest(runs, error), flush=True)
            runs = [ours(case, factor * error, members) for factor in LOOSER]
            print(name, "jaxprec", soonest(runs, error), flush=True)


if __name__ == "__main__":
    main()
