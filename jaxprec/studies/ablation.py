"""How tight must the factorisation be? The paper's Table 4 and Figure 4."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path

import jax
import matplotlib.pyplot as plt
import numpy as np
from matplotlib.figure import Figure

import jaxprec as jp
from jaxprec import fem, linalg, problems
from jaxprec.fem.integrand import Jet
from jaxprec.problems import Case, multiscale_reference, paper, poisson
from jaxprec.problems.case import mesh
from jaxprec.problems.published import ABLATION
from jaxprec.studies.study import Row, Study, Table, distance
from jaxprec.system import At, Interpolant

TOLERANCES = (1e-4, 1e-3, 1e-2, 1e-1, None)
QUANTITIES = {"l2re": "L2RE", "cond": "Cond", "error": "P⁻¹f error"}
Discrete = tuple[jp.System, Interpolant]
STEPS = 3000  # of the shortened run


def study(full: bool, data: Path | None) -> Study:
    cases, jobs = problems.cases(data), {}
    for name in ABLATION:
        case = cases[name]
        system = cache(partial(papers_system, case, data))
        for tol in TOLERANCES:
            jobs[f"{name}{'-stand-in' * case.stand_in}-{tol}"] = partial(measure, case, system, tol, full)
    short = f"shortened to {STEPS} steps of Adam on three sine layers of 32, unlike the paper's"
    note = (
        "Ours, and in brackets the paper's. Cond and the P⁻¹f error are computed in full. "
        f"Training has one seed, and is {'as in the paper' if full else short}."
    )
    return Study("ablation", "full" if full else "shortened", note, dict(jobs), tables, figures)


def papers_system(case: Case, data: Path | None) -> Discrete:
    """The system, and its interpolant. Table 4 fits coefficients that were interpolated at the nodes."""
    if case.name == "poisson3d-cg":
        return _nodal(
            mesh(case.name), poisson.media, lambda u, v, k: u.grad @ v.grad + k * u.val * v.val, None
        )
    if case.name == "poisson2d-ms":
        block = partial(poisson.block, *(poisson.tables(data) or multiscale_reference.stand_in()))
        robin = {"boundary": lambda u, v, at: u[1].val * u[0].val * v[0].val}
        return _nodal(jp.Mesh.box([-10, -10], 10, 100), block, lambda u, v, a: a * u.grad @ v.grad, robin)
    assert case.paper
    system = case.paper.system()
    assert system.interpolant
    return system, system.interpolant


def _nodal(domain: jp.Mesh, coefficients: Callable, operator: Callable, on: dict | None) -> Discrete:
    """The coefficient and the source join u as fields, and u's block of the equations is kept."""

    def form(fields: Sequence[Jet], tests: Sequence[Jet], at: At) -> jax.Array:
        (u, coefficient, source), (v, *_) = fields, tests
        return operator(u, v, coefficient.val) - source.val * v.val

    joint, n = fem.system(domain, [fem.Field(name) for name in "uaf"], form, on=on), len(domain.points)
    with jax.enable_x64(True):
        below = domain.points - 1e-9  # a node on a jump takes the value below it, which fits Table 4 best
        state = np.concatenate([np.zeros(n), *jax.vmap(coefficients)(below)])
        A, b = linalg.to_scipy(joint.jacobian(state))[:n, :n], -np.asarray(joint.residual(state))[:n]
    return jp.System.from_matrix(A, b, domain.points), fem.Interpolant(domain, ((1, 1),))


def measure(case: Case, build: Callable[[], Discrete], tol: float | None, full: bool) -> Row:
    (system, elements), (points, values), curve = build(), case.reference(), []
    direct = jp.solve(system, jp.Direct())
    with jax.enable_x64(True):
        P = paper.ilu(tol)(system.matrix) if tol else None
        error = distance(P.solve(system.rhs), direct.values) if P else None

    def score(solution: jp.Solution) -> None:
        curve.append((solution.report.steps, distance(solution(points), values)))

    net = case.paper.net() if full and case.paper and case.paper.net else jp.MLP(points.shape[1], 1, depth=3)
    solution = jp.solve(
        system, jp.Train(20_000 if full else STEPS, paper.ADAM, P), net=net, callback=score, throw=False
    )
    return {
        "case": case.name,
        "stand_in": case.stand_in,
        "drop_tol": tol,
        "l2re": curve[-1][1],
        "cond": jp.condition_number(system, P),
        "error": error,
        "curve": curve,
        "seconds": sum(solution.report.seconds.values()),
        "distance": distance(solution.values, direct.values),
        "bound": solution.report.bound,
        "direct_l2re": distance(elements(direct.values, points), values),
        "direct_seconds": sum(direct.report.seconds.values()),
    }


def tables(rows: list[Row]) -> dict[str, Table]:
    def cell(row: Row, key: str) -> str:
        if row[key] is None:
            return "-"
        theirs = ABLATION[row["case"]].get(key) if not row["stand_in"] else None
        return f"{row[key]:.2e}" + (f" ({theirs[TOLERANCES.index(row['drop_tol'])]:.2e})" if theirs else "")

    shown = QUANTITIES | {"distance": "distance from the direct solve", "bound": "its bound"}
    table = [["case", "", *map(_name, TOLERANCES)]]
    costs = [["case", "seconds for each training run", "direct L2RE", "direct seconds"]]
    for title, group in _by_case(rows).items():
        table += [[title, name, *(cell(row, key) for row in group)] for key, name in shown.items()]
        seconds = np.mean([row["seconds"] for row in group])
        costs.append(
            [title, f"{seconds:.0f}", f"{group[0]['direct_l2re']:.2e}", f"{group[0]['direct_seconds']:.1f}"]
        )
    return {"By drop tolerance (the paper's Table 4)": table, "Cost": costs}


def figures(rows: list[Row]) -> Figure:
    figure, grid = plt.subplots(1, len(ABLATION), figsize=(14, 3.6), layout="constrained", squeeze=False)
    for axes, (title, group) in zip(grid[0], _by_case(rows).items(), strict=False):
        for row in group:
            axes.semilogy(
                *np.transpose(row["curve"]), "-" if row["drop_tol"] else "k--", label=_name(row["drop_tol"])
            )
        axes.axhline(group[0]["direct_l2re"], color="grey", linestyle=":", label="direct solve")
        axes.set(title=title, xlabel="steps", ylabel="L2RE")
    figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside right center")
    return figure


def _name(tol: float | None) -> str:
    return f"{tol:.0e}" if tol else "no P"


def _by_case(rows: list[Row]) -> dict[str, list[Row]]:
    groups: dict[str, list[Row]] = {}
    for row in rows:
        groups.setdefault(row["case"] + " (stand-in)" * row["stand_in"], []).append(row)
    return groups
