"""A row for each problem: the default's error between the nodes, its estimate and its time.

Any release runs it, so `PYTHONPATH` can set another beside this one.
"""

import argparse
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

import jaxprec as jp
from benchmarks.accuracy.problems import MARCHES, ROUGH, SMOOTH, Problem

POINTS = 30_000
HEADINGS = "Problem | Unknowns | Degree | Error | Estimate / error | s"


def sample(mesh: jp.Mesh) -> tuple[np.ndarray, np.ndarray]:
    """Random points in each cell, and their weights in a mean over the domain."""
    cells = np.arange(len(mesh.cells)).repeat(1 + POINTS // len(mesh.cells))
    xi = np.random.default_rng(0).dirichlet(np.ones(mesh.dim + 1), len(cells))[:, 1:]
    values, gradients = mesh.element.tabulate(xi)
    volumes = abs(np.linalg.det(np.einsum("pnj,pni->pij", gradients, mesh.geometry[cells])))
    return np.einsum("pn,pni->pi", values, mesh.geometry[cells]), volumes / volumes.sum()


def true_error(
    exact: Callable[[jax.Array], jax.Array], solution: jp.Solution, mesh: jp.Mesh | None = None
) -> float:
    """The worst field's, in the report's measure. A march is scored at its `times`."""
    x, weights = sample(mesh or solution.mesh)
    if solution.times is not None:
        x = np.c_[x, np.random.default_rng(1).choice(solution.times[1:], len(x))]

    def norm(values: np.ndarray) -> float:
        return float(np.sqrt(weights @ (values**2).sum(axis=1)))

    true = np.asarray(jax.jit(jax.vmap(lambda x: jnp.atleast_1d(exact(x))))(x))
    ends = np.cumsum(list(solution.fields.values()))[:-1]
    fields = zip(np.split(true, ends, axis=1), np.split(np.asarray(solution(x)), ends, axis=1), strict=True)
    return max(norm(found - u) / min(norm(u), 2 * norm(u - weights @ u)) for u, found in fields)


def row(name: str, problem: Problem) -> str:
    """The time includes assembly and compiling."""
    solution = jp.solve(problem.system, jp.March(**problem.march) if problem.march else None)
    report, error = solution.report, true_error(problem.exact, solution, problem.system.interpolant.mesh)
    degree = max((getattr(report, "degrees", None) or {"": 0}).values()) or "-"
    ratio, seconds = (report.error or np.nan) / error, sum(report.seconds.values())
    return f"| {name} | {problem.system.size} | {degree} | {error:.1e} | {ratio:.2f} | {seconds:.1f} |"


def main() -> None:
    problems = SMOOTH | ROUGH | MARCHES
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="parts of the problems' names; by default all")
    names = parser.parse_args().names or [""]
    jax.config.update("jax_enable_x64", True)
    print(f"| {HEADINGS} |\n" + "|---" * 6 + "|")
    for name, problem in problems.items():
        if any(part in name for part in names):
            print(row(name, problem()), flush=True)
            jax.clear_caches()


if __name__ == "__main__":
    main()
