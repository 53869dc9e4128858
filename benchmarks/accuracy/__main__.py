"""A row for each problem: the default's error between the nodes, its gain over Direct(), and its estimate."""

import argparse
import warnings
from time import perf_counter

import jax
import jax.numpy as jnp
import numpy as np

import jaxprec as jp
from benchmarks.accuracy.problems import MARCHES, ROUGH, SMOOTH, Problem
from jaxprec.elements import barycentric

POINTS = 30_000
HEADINGS = (
    "Problem | Unknowns | Coefficients | Error | Direct | Gain | Gain in flux | Estimate / error "
    "| s | Direct, s"
)


def sample(mesh: jp.Mesh) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Random points in each cell, the roots of their weights in an integral, and the room around them."""
    cells = np.arange(len(mesh.cells)).repeat(1 + POINTS // len(mesh.cells))
    xi = np.random.default_rng(0).dirichlet(np.ones(mesh.dim + 1), len(cells))[:, 1:]
    values, gradients = mesh.element.tabulate(xi)
    volumes = abs(np.linalg.det(np.einsum("pnj,pni->pij", gradients, mesh.geometry[cells])))
    room = barycentric(xi).min(axis=1) * volumes ** (1 / mesh.dim)
    return np.einsum("pn,pni->pi", values, mesh.geometry[cells]), np.sqrt(volumes / volumes.sum()), room


def row(name: str, problem: Problem) -> str:
    """Both times include assembly. Direct() goes first, and so pays for what both need compiled."""
    system, seconds, solutions = problem.system, [], []
    for method in (jp.Direct(), None):
        started = perf_counter()
        solutions.append(
            jp.solve(system, jp.March(inner=method, **problem.march) if problem.march else method)
        )
        seconds.append(system.seconds + perf_counter() - started)
    (direct, ours), dim = solutions, system.dofs.dim
    x, roots, room = sample(system.interpolant.mesh)
    if problem.march:
        x = np.c_[x, np.random.default_rng(1).choice(ours.times[1:], len(x))]

    def norm(values: np.ndarray) -> float:
        return float(np.linalg.norm(roots[:, None] * np.reshape(values, (len(x), -1))))

    def fluxes(values: np.ndarray, gradients: np.ndarray) -> np.ndarray:
        scalar = np.s_[:, 0] if values.shape[1] == 1 else np.s_[:]
        return np.asarray(jax.vmap(problem.law)(x, values[scalar], gradients[scalar][..., :dim]))

    def exact(x: jax.Array) -> jax.Array:
        return jnp.atleast_1d(problem.exact(x))

    true, slopes = map(np.asarray, jax.jit(jax.vmap(lambda x: (exact(x), jax.jacfwd(exact)(x))))(x))
    steps = [1e-2 * room[:, None] * axis for axis in np.eye(x.shape[1])[:dim]]
    differences = np.stack([(direct(x + h) - direct(x - h)) / (2e-2 * room[:, None]) for h in steps], axis=-1)
    found = [(direct(x), differences), (np.asarray(ours(x)), np.asarray(ours.grad(x)))]
    parts = np.split(np.arange(true.shape[1]), np.cumsum(list(ours.fields.values()))[:-1])
    scales = [min(norm(true[:, k]), 2 * norm(true[:, k] - roots**2 @ true[:, k])) for k in parts]
    theirs, own = (np.array([norm((u - true)[:, k]) for k in parts]) / scales for u, _ in found)
    flux_errors = [norm(fluxes(*pair) - fluxes(true, slopes)) for pair in found]
    coefficients = ours.report.parameters // (len(ours.values) if problem.march else 1)
    errors = (
        f"{own.max():.1e}",
        f"{theirs.max():.1e}",
        _short((theirs / own).min()),
        _short(np.divide(*flux_errors)),
    )
    estimate = f"{(ours.report.error or np.nan) / own.max():.2f}"
    cells = name, system.size, coefficients, *errors, estimate, f"{seconds[1]:.1f}", f"{seconds[0]:.1f}"
    return f"| {' | '.join(map(str, cells))} |"


def _short(gain: float) -> str:
    return f"{gain:.1f}" if gain < 10 else f"{float(f'{gain:.2g}'):,.0f}"


def main() -> None:
    problems = SMOOTH | ROUGH | MARCHES
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="parts of the problems' names; by default all")
    names = parser.parse_args().names or [""]
    jax.config.update("jax_enable_x64", True)
    warnings.filterwarnings("ignore", "The solution's estimated error")
    print(f"| {HEADINGS} |\n" + "|---" * 10 + "|")
    for name, problem in problems.items():
        if any(part in name for part in names):
            print(row(name, problem()), flush=True)
            jax.clear_caches()


if __name__ == "__main__":
    main()
