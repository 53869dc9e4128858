"""pyMOR's reduced basis on the same members and points: `python -m benchmarks.families.peer`.

It takes our matrices as affine sums, and a weak greedy in the energy norm with the min-theta bound. A query
is its reduced solve and one dense product. Its building time leaves out our assembly.
"""

import json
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
from benchmarks.families.__main__ import QUERIED, drawn, relative, timed, truths
from benchmarks.families.cases import CASES
from jaxprec.linalg import to_scipy

TRAINING, RTOL = 500, 1e-6


def affine(system: jp.System) -> tuple[list[sp.csr_array], list[np.ndarray]]:
    """A and b, as a constant and a term for each parameter."""
    ones = dict.fromkeys(system.ranges, 1.0)
    members = [system.at(**ones | change) for change in ({}, *({name: 2.0} for name in ones))]
    parts = []
    for first, *others in [to_scipy(own.matrix) for own in members], [own.rhs for own in members]:
        slopes = [other - first for other in others]
        parts.append([first - sum(slopes), *slopes])
    return parts[0], parts[1]


def measure(
    system: jp.System, queries: list[dict[str, float]], x: np.ndarray, values: list[Any]
) -> dict[str, Any]:
    (matrices, loads), count = affine(system), len(system.ranges)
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
        for query in drawn(system, len(queries) + TRAINING)[len(queries) :]
    ]
    reduced = rb_greedy(model, reductor, training, rtol=RTOL)["rom"]
    seconds, basis = perf_counter() - started, np.zeros((system.size, reduced.order))
    basis[free] = reductor.bases["RB"].to_numpy()
    ((unknowns, shares),) = system.interpolant.stencils(x)
    table = np.einsum("pn,pnr->pr", shares, np.c_[basis, lifts.T][unknowns])

    def answer(query: dict[str, float]) -> np.ndarray:
        return table @ np.r_[reduced.solve(list(query.values())).to_numpy()[:, 0], 1, *query.values()]

    answers, milliseconds = timed(answer, queries)
    error = max(
        relative(own[:, None], u, system.dofs.fields)[0] for own, u in zip(answers, values, strict=True)
    )
    return {
        "unknowns": system.size,
        "modes": reduced.order,
        "building s": seconds,
        "worst error": error,
        "query ms": milliseconds,
    }


def ours(system: jp.System, tol: float, queries: list[dict[str, float]], x: np.ndarray, values: Any) -> Any:
    started = perf_counter()
    family = jp.solve(system, jp.Auto(tol))
    seconds = perf_counter() - started
    answers, milliseconds = timed(jax.jit(lambda query: family(x, **query)), queries)
    error = max(relative(answer, u, family.fields)[0] for answer, u in zip(answers, values, strict=True))
    return {
        "members": family.report.members,
        "building s": seconds,
        "worst error": error,
        "query ms": milliseconds,
    }


def main() -> None:
    jax.config.update("jax_enable_x64", True)
    set_log_levels({"pymor": "WARNING"})
    for name in ("plate", "blocks"):
        case = CASES[name]
        queries = drawn(case.system(1), case.checked)
        points, values = truths(case, case.system(1), queries)
        points, values = [points[0][:QUERIED]], [u[:QUERIED] for u in values]
        for degree in (1, 2):
            theirs = measure(case.system(degree), queries, points[0], values)
            print(name, "pyMOR, degree", degree, json.dumps(theirs), flush=True)
            matched = ours(case.system(1), theirs["worst error"], queries, points[0], values)
            print(name, "jaxprec, with that error as tol", json.dumps(matched), flush=True)


if __name__ == "__main__":
    main()
