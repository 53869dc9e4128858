"""Multigrid beside its peers, and large solids: `python -m benchmarks.multigrid`.

Each solve has a process of its own, so that its peak memory is its own. Meshes are made first, and not timed.
"""

import argparse
import json
import resource
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any

import numpy as np


def exact(x: Any, xp: Any = np) -> Any:
    """It is zero on the unit cube's faces, and −Δu = 3π² u."""
    return xp.sin(np.pi * x[0]) * xp.sin(np.pi * x[1]) * xp.sin(np.pi * x[2])


def mesh_cube(nodes: float, path: Path) -> None:
    import gmsh

    gmsh.initialize(readConfigFiles=False)
    gmsh.model.occ.addBox(0, 0, 0, 1, 1, 1)
    gmsh.model.occ.synchronize()
    size = (0.64 / nodes) ** (1 / 3)
    for name, value in {"MeshSizeMin": size, "MeshSizeMax": size, "Algorithm3D": 10}.items():
        gmsh.option.setNumber(f"Mesh.{name}", value)
    gmsh.option.setNumber("General.Verbosity", 1)
    gmsh.model.mesh.generate(3)
    tags, points, _ = gmsh.model.mesh.getNodes()
    cells = gmsh.model.mesh.getElementsByType(4)[1].reshape(-1, 4).astype(int) - 1
    np.savez(path, points=points.reshape(-1, 3)[np.argsort(tags)], cells=cells)
    gmsh.finalize()


def poisson(path: str) -> Any:
    import jax.numpy as jnp

    import jaxprec as jp

    u = jp.fem.Field("u", dirichlet={"boundary": 0.0})
    return jp.fem.system(
        jp.Mesh(**np.load(path)),
        u,
        lambda u, v, at: u.grad @ v.grad - 3 * np.pi**2 * exact(at.x, jnp) * v.val,
    )


def direct(path: str, is_direct: bool = True) -> dict[str, Any]:
    import jax

    import jaxprec as jp

    started = perf_counter()
    solution = jp.solve(poisson(path), jp.Direct() if is_direct else None)
    found = _cost(started, solution.values) | {"P": solution.report.preconditioner}
    with jax.enable_x64(True):
        x = np.random.default_rng(0).uniform(size=(3, 2000))
        return found | {"error": float(np.std(solution(x.T)[:, 0] - exact(x)) / 0.5**1.5)}


def default(path: str) -> dict[str, Any]:
    return direct(path, False)


def skfem_pyamg(path: str) -> dict[str, Any]:
    import pyamg
    import skfem
    from skfem.models import laplace

    started, arrays = perf_counter(), np.load(path)
    mesh = skfem.MeshTet(arrays["points"].T.copy(), arrays["cells"].T.copy())
    basis = skfem.Basis(mesh, skfem.ElementTetP1(), intorder=3)
    load = skfem.LinearForm(lambda v, w: 3 * np.pi**2 * exact(w.x) * v).assemble(basis)
    A, b, u, free = skfem.condense(laplace.assemble(basis), load, D=mesh.boundary_nodes())
    u[free] = pyamg.smoothed_aggregation_solver(A).solve(b, tol=1e-9, accel="cg")
    return _cost(started, u)


def elasticity(path: str) -> dict[str, Any]:
    """A cantilever under its own weight. The error is that of the force at the clamp."""
    import jaxprec as jp

    started, mesh = perf_counter(), jp.Mesh.box([0, 0, 0], [4, 1, 1], [136, 34, 34], cell="hex")
    u = jp.fem.Field("u", shape=(3,), dirichlet={"left": 0.0})
    system = jp.fem.system(mesh, u, jp.fem.elasticity(1.0, 0.3, force=(0, 0, -1)))
    solution = jp.solve(system, jp.Direct())
    found = _cost(started, solution.values) | {"P": solution.report.preconditioner}
    return found | {"error": abs(abs(system.reaction(solution, "left")[2]) / 4 - 1)}


def stokes(path: str) -> dict[str, Any]:
    """Taylor-Hood tetrahedra hold u = (y², z², x²) and p = 2 (x + y + z) exactly."""
    import jax.numpy as jnp

    import jaxprec as jp

    def form(w: Any, v: Any, at: Any) -> Any:
        return (
            jnp.vdot(w[0].grad, v[0].grad) - w[1].val * jnp.trace(v[0].grad) - v[1].val * jnp.trace(w[0].grad)
        )

    started = perf_counter()
    u = jp.fem.Field("u", shape=(3,), degree=2, dirichlet={"boundary": lambda at: jnp.roll(at.x, -1) ** 2})
    system = jp.fem.system(jp.Mesh.box([0, 0, 0], 1, 20), [u, jp.fem.Field("p", pin=((0, 0, 0), 0.0))], form)
    solution, x = jp.solve(system, jp.Direct()), system.points
    truth = np.c_[np.roll(x, -1, axis=1) ** 2, 2 * x.sum(axis=1)][np.arange(len(x)), system.components]
    error = np.linalg.norm(solution.values - truth) / np.linalg.norm(truth)
    return _cost(started, solution.values) | {"P": solution.report.preconditioner, "error": error}


def cycles(path: str) -> dict[str, Any]:
    """Milliseconds for one V-cycle on one hierarchy. AMJax has Jacobi's smoother alone."""
    import jax
    from pyamg.multilevel import MultilevelSolver
    from pyamg.relaxation.smoothing import change_smoothers

    from jaxprec.linalg import aggregation, exact, multigrid, operators

    jax.config.update("jax_enable_x64", True)
    A, levels = multigrid.Reduced.of(exact.factorable(poisson(path).matrix)).matrix, []
    hierarchy = list(aggregation.levels(A, aggregation.Unknowns.of(A, None, np.zeros(A.shape[0]))))
    plan = multigrid.Builder(operators.OnDevice("cpu", np.dtype(float))).cycle(iter(hierarchy)).forward
    for matrix, P in hierarchy:
        levels.append(MultilevelSolver.Level())
        vars(levels[-1]).update({"A": matrix} | ({} if P is None else {"P": P, "R": P.T.tocsr()}))
    theirs, ours = MultilevelSolver(levels), jax.jit(lambda plan, b: plan.apply(b))
    change_smoothers(theirs, *(("gauss_seidel", {"sweep": way}) for way in ("forward", "backward")))
    found, cycle = {"unknowns": A.shape[0]}, theirs.aspreconditioner()
    for k in (1, 16):
        b = jax.numpy.array(rows := np.random.default_rng(0).standard_normal((A.shape[0], k)))
        rows = rows.T.copy()
        np.testing.assert_allclose(ours(plan, b)[:, 0], cycle @ rows[0], atol=1e-8)
        found[f"ours, {k}"] = _least(lambda b=b: ours(plan, b).block_until_ready())
        found[f"PyAMG, {k}"] = _least(lambda rows=rows: [cycle @ row for row in rows])
        try:
            import amjax
        except ImportError:
            continue
        other = jax.jit(lambda ml, b: jax.vmap(ml.aspreconditioner(cycle="V"), 1, 1)(b))
        ml = amjax.MultilevelSolver.from_pyamg(theirs)
        found[f"AMJax, {k}"] = _least(lambda b=b, ml=ml, other=other: other(ml, b).block_until_ready())
    return found


def _least(call: Callable[[], object]) -> float:
    seconds = []
    for _ in range(5):
        started = perf_counter()
        call()
        seconds.append(perf_counter() - started)
    return round(1e3 * min(seconds), 1)


def _cost(started: float, values: np.ndarray) -> dict[str, Any]:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    cost = {"unknowns": len(values), "seconds": round(perf_counter() - started, 1), "GiB": round(peak, 2)}
    return cost | {"norm": float(np.linalg.norm(values))}


RUNS = {run.__name__: run for run in (direct, skfem_pyamg, default, cycles, elasticity, stokes)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", nargs="+", choices=RUNS, default=list(RUNS))
    parser.add_argument("--nodes", type=float, default=1e5, help="of the unstructured cube")
    parser.add_argument("--mesh", help="an .npz of points and cells, for one run in this process")
    options = parser.parse_args()
    if options.mesh:
        print(options.runs[0], json.dumps(RUNS[options.runs[0]](options.mesh)), flush=True)
        return
    with TemporaryDirectory() as folder:
        mesh_cube(options.nodes, path := Path(folder, "cube.npz"))
        for run in options.runs:
            subprocess.run([sys.executable, "-m", __spec__.name, "--runs", run, "--mesh", path], check=False)


if __name__ == "__main__":
    main()
