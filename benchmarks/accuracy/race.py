"""Error against time on one smooth problem: the default, Direct() at degrees 1 and 2, and NGSolve.

Each point is a fresh process, with no compilation cache, timed from the mesh to the answer. Imports are not
counted. The warm time is that of solving again, for NGSolve from a new mesh and for jaxprec with other args.
"""

import argparse
import json
import subprocess
import sys
from time import perf_counter
from typing import Any

import numpy as np

X = np.random.default_rng(0).uniform(0, 1, (3000, 2))
RUNS = {  # the cells along a side, and the degree
    "default": [(12, 1), (20, 1), (32, 1), (64, 1)],
    "Direct, P1": [(32, 1), (128, 1), (512, 1)],
    "Direct, P2": [(16, 2), (64, 2), (256, 2)],
    "NGSolve": [(8, 4), (4, 8), (4, 10), (4, 14)],
}


def exact(xp: Any, x: Any, y: Any) -> Any:
    """−Δu = 21 u."""
    return xp.sin(5 * x + 0.3) * xp.exp(2 * y) + xp.cos(4 * x - 5**0.5 * y)


def ours(name: str, cells: int, degree: int) -> tuple[int, np.ndarray, list[float]]:
    import jax
    import jax.numpy as jnp

    import jaxprec as jp
    from jaxprec import fem

    jax.config.update("jax_enable_x64", True)
    solve, method, marks = jp.solve, None if name == "default" else jp.Direct(), [perf_counter()]
    system = fem.system(
        jp.Mesh.box([0, 0], [1, 1], cells),
        fem.Field("u", degree=degree, dirichlet={"boundary": lambda at: exact(jnp, *at.x)}),
        lambda u, v, at: u.grad @ v.grad - at.args["k"] * exact(jnp, *at.x) * v.val,
        args={"k": 21.0},
    )
    solution = solve(system, method)
    marks.append(perf_counter())
    solve(system.at(k=20.0), method)
    marks.append(perf_counter())
    return system.size, np.asarray(solution(X))[:, 0], np.diff(marks).tolist()


def ngsolve(name: str, cells: int, degree: int) -> tuple[int, np.ndarray, list[float]]:
    """With its threads, static condensation and sparse Cholesky factors."""
    import ngsolve as ng
    from netgen.geom2d import unit_square

    marks = [perf_counter()]
    for _ in range(2):
        with ng.TaskManager():
            mesh, given = ng.Mesh(unit_square.GenerateMesh(maxh=1 / cells)), exact(ng, ng.x, ng.y)
            space = ng.H1(mesh, order=degree, dirichlet=".*")
            (u, v), found = space.TnT(), ng.GridFunction(space)
            a = ng.BilinearForm(ng.grad(u) * ng.grad(v) * ng.dx, symmetric=True, condense=True).Assemble()
            f = ng.LinearForm(21 * given * v * ng.dx(bonus_intorder=4)).Assemble()
            found.Set(given, ng.BND, bonus_intorder=4)
            f.vec.data += a.harmonic_extension_trans * f.vec
            inverse = a.mat.Inverse(space.FreeDofs(True), inverse="sparsecholesky")
            found.vec.data += inverse * (f.vec - a.mat * found.vec)
            found.vec.data += a.harmonic_extension * found.vec
            found.vec.data += a.inner_solve * f.vec
        marks.append(perf_counter())
    return space.ndof, found(mesh(X[:, 0].copy(), X[:, 1].copy()))[:, 0], np.diff(marks).tolist()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--one", type=json.loads, help="run this [name, cells, degree] here")
    if one := parser.parse_args().one:
        size, values, (cold, warm) = (ngsolve if one[0] == "NGSolve" else ours)(*one)
        error = np.linalg.norm(values - exact(np, *X.T)) / np.linalg.norm(exact(np, *X.T))
        print(f"| {one[0]} | {one[2]} | {size} | {error:.1e} | {cold:.2f} | {warm:.2f} |")
        return
    print("| Method | Degree | Unknowns | Error | Cold, s | Warm, s |\n" + "|---" * 6 + "|", flush=True)
    for name, runs in RUNS.items():
        for run in runs:
            subprocess.run(
                [sys.executable, "-m", __spec__.name, "--one", json.dumps([name, *run])], check=True
            )


if __name__ == "__main__":
    main()
