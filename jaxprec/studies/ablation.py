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
from jaxprec.studies.study import Row, Study, Table, relative_error
from jaxprec.system import At, Interpolant

TOLERANCES = (1e-4, 1e-3, 1e-2, 1e-1, None)
QUANTITIES = {"l2re": "L2RE", "cond": "Cond", "error": "P⁻¹f error"}
STEPS = 3000  # of the shortened run

Discretised = tuple[jp.System, Interpolant]


def study(full: bool, data: Path | None) -> Study:
    """Each Poisson case at each drop tolerance. With `full` the training is the paper's."""
    cases = problems.cases(data)
    jobs: dict[str, Callable[[], Row]] = {}
    for name in ABLATION:
        case = cases[name]
        build = cache(partial(papers_system, case, data))
        label = f"{name}-stand-in" if case.stand_in else name
        for tol in TOLERANCES:
            jobs[f"{label}-{tol}"] = partial(measure, case, build, tol, full)
    short = f"shortened to {STEPS} steps of Adam on three sine layers of 32, unlike the paper's"
    note = (
        "Ours, and in brackets the paper's. Cond and the P⁻¹f error are computed in full. "
        f"Training has one seed, and is {'as in the paper' if full else short}."
    )
    return Study("ablation", "full" if full else "shortened", note, jobs, tables, figures)


def papers_system(case: Case, data: Path | None) -> Discretised:
    """A case's system and interpolant, with coefficients interpolated at the nodes, which fits Table 4."""
    if case.name == "poisson3d-cg":
        return _with_nodal_coefficients(
            mesh(case.name),
            poisson.two_media_coefficients,
            lambda u, v, k: u.grad @ v.grad + k * u.val * v.val,
            on=None,
        )
    if case.name == "poisson2d-ms":
        a, c = poisson.pinnacle_tables(data) or multiscale_reference.stand_in()
        return _with_nodal_coefficients(
            jp.Mesh.box([-10, -10], 10, 100),
            partial(poisson.block_coefficients, a, c),
            lambda u, v, a: a * u.grad @ v.grad,
            on={"boundary": lambda u, v, at: u[1].val * u[0].val * v[0].val},  # the fields are u, a and f
        )
    assert case.paper
    system = case.paper.system()
    assert system.interpolant
    return system, system.interpolant


def _with_nodal_coefficients(
    domain: jp.Mesh, coefficients: Callable, operator: Callable, on: dict | None
) -> Discretised:
    """The P1 system for `operator(u, v, a)` = f v, where `coefficients(x)` gives a and f at each node.

    a and f join u as fields, and only u's block of the equations is kept.
    """

    def form(fields: Sequence[Jet], tests: Sequence[Jet], at: At) -> jax.Array:
        u, coefficient, source = fields
        v = tests[0]
        return operator(u, v, coefficient.val) - source.val * v.val

    joint = fem.system(domain, [fem.Field(name) for name in "uaf"], form, on=on)
    n = len(domain.points)
    with jax.enable_x64(True):
        below = domain.points - 1e-9  # a node on a jump takes the value below it, which fits Table 4 best
        state = np.concatenate([np.zeros(n), *jax.vmap(coefficients)(below)])
        A = linalg.to_scipy(joint.jacobian(state))[:n, :n]
        b = -np.asarray(joint.residual(state))[:n]
    return jp.System.from_matrix(A, b, domain.points), fem.Interpolant(domain, ((1, 1),))


def measure(case: Case, build: Callable[[], Discretised], tol: float | None, full: bool) -> Row:
    """One case at one drop tolerance, or for None with no preconditioner."""
    system, interpolant = build()
    points, values = case.reference()
    direct = jp.solve(system, jp.Direct())
    with jax.enable_x64(True):
        P = paper.ilu(tol)(system.matrix) if tol else None
        error = relative_error(P.solve(system.rhs), direct.values) if P else None
    curve: list[tuple[int, float]] = []

    def score(solution: jp.Solution) -> None:
        curve.append((solution.report.steps, relative_error(solution(points), values)))

    net = case.paper.net() if full and case.paper and case.paper.net else jp.MLP(points.shape[1], 1, depth=3)
    method = jp.Train(20_000 if full else STEPS, paper.ADAM, P)
    solution = jp.solve(system, method, net=net, callback=score, throw=False)
    return {
        "case": case.name,
        "stand_in": case.stand_in,
        "drop_tol": tol,
        "l2re": curve[-1][1],
        "cond": jp.condition_number(system, P),
        "error": error,
        "curve": curve,
        "seconds": sum(solution.report.seconds.values()),
        "distance": relative_error(solution.values, direct.values),
        "bound": solution.report.bound,
        "direct_l2re": relative_error(interpolant(direct.values, points), values),
        "direct_seconds": sum(direct.report.seconds.values()),
    }


def tables(rows: list[Row]) -> dict[str, Table]:
    """Our Table 4, and what its runs cost."""
    quantities = QUANTITIES | {"distance": "distance from the direct solve", "bound": "its bound"}
    table = [["case", "", *map(_tolerance_label, TOLERANCES)]]
    costs = [["case", "seconds for each training run", "direct L2RE", "direct seconds"]]
    for title, group in _by_case(rows).items():
        for key, name in quantities.items():
            table.append([title, name, *(_cell(row, key) for row in group)])
        seconds = np.mean([row["seconds"] for row in group])
        first = group[0]
        costs.append(
            [title, f"{seconds:.0f}", f"{first['direct_l2re']:.2e}", f"{first['direct_seconds']:.1f}"]
        )
    return {"By drop tolerance (the paper's Table 4)": table, "Cost": costs}


def figures(rows: list[Row]) -> Figure:
    """Our Figure 4: each case's error during training, at each drop tolerance."""
    figure, grid = plt.subplots(1, len(ABLATION), figsize=(14, 3.6), layout="constrained", squeeze=False)
    for axes, (title, group) in zip(grid[0], _by_case(rows).items(), strict=False):
        for row in group:
            steps, errors = np.transpose(row["curve"])
            style = "-" if row["drop_tol"] else "k--"
            axes.semilogy(steps, errors, style, label=_tolerance_label(row["drop_tol"]))
        axes.axhline(group[0]["direct_l2re"], color="grey", linestyle=":", label="direct solve")
        axes.set(title=title, xlabel="steps", ylabel="L2RE")
    figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside right center")
    return figure


def _cell(row: Row, key: str) -> str:
    """Our figure, and in brackets the paper's if there is one."""
    if row[key] is None:
        return "-"
    published = None if row["stand_in"] else ABLATION[row["case"]].get(key)
    if not published:
        return f"{row[key]:.2e}"
    return f"{row[key]:.2e} ({published[TOLERANCES.index(row['drop_tol'])]:.2e})"


def _tolerance_label(tol: float | None) -> str:
    return f"{tol:.0e}" if tol else "no P"


def _by_case(rows: list[Row]) -> dict[str, list[Row]]:
    groups: dict[str, list[Row]] = {}
    for row in rows:
        groups.setdefault(row["case"] + " (stand-in)" * row["stand_in"], []).append(row)
    return groups
