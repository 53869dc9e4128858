"""`Auto(tol)` on a solid with singular edges, from a coarse and even mesh: its error, time and memory.

With no closed form, the error is the distance from a solve at a far smaller `tol`, which `--check` names.
"""

import argparse
import resource
from pathlib import Path
from time import perf_counter

import jax
import jax.numpy as jnp
import numpy as np

import jaxprec as jp
from benchmarks.accuracy.__main__ import sample, true_error
from jaxprec import fem


def fichera() -> jp.Mesh:
    """A cube less one octant."""
    box = jp.Mesh.box([-1] * 3, [1] * 3, 4)
    return jp.Mesh.from_arrays(box.points, box.cells[~(box.points[box.cells].mean(axis=1) > 0).all(axis=1)])


def root(x: jax.Array) -> jax.Array:
    return (x @ x + 1e-100) ** 0.25


def vertex() -> jp.System:
    """Fichera's corner with u = √r."""
    u = fem.Field("u", dirichlet={"boundary": lambda at: root(at.x)})
    return fem.system(fichera(), u, lambda u, v, at: u.grad @ v.grad + 0.75 * root(at.x) ** -3 * v.val)


def edges() -> jp.System:
    """Fichera's corner with −Δu = 1, which is singular along three edges too."""
    return fem.system(fichera(), fem.Field("u", dirichlet={"boundary": 0.0}), fem.heat(1.0, source=1.0))


def bracket() -> jp.System:
    mesh = jp.Mesh.from_geo(Path(__file__).with_name("bracket.geo"), size=0.5)
    u = fem.Field("u", shape=(3,), degree=2, dirichlet={"wall": 0.0})
    return fem.system(mesh, u, fem.elasticity(210e9, 0.3), on={"tip": lambda u, v, at: 1e6 * v.val[1]})


SOLIDS = {"vertex": (vertex, 1e-4), "edges": (edges, 1e-4), "bracket": (bracket, 1e-3)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=SOLIDS)
    parser.add_argument("--check", type=float, metavar="TOL")
    options = parser.parse_args()
    jax.config.update("jax_enable_x64", True)
    stated, tol = SOLIDS[options.name]
    start = perf_counter()
    solution = jp.solve(stated(), jp.Auto(tol))
    seconds = perf_counter() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"{solution.report}\n{seconds:.1f} s, {peak:.1f} GiB", flush=True)
    if stated is vertex:
        print(f"error {true_error(root, solution):.1e}")
    elif options.check:
        x, weights = sample(solution.mesh)
        better = jp.solve(stated(), jp.Auto(options.check))
        found, wanted = solution(x), better(x)
        error = jnp.sqrt(np.sum(weights @ (found - wanted) ** 2) / np.sum(weights @ wanted**2))
        print(f"error {error:.1e}, against a solution whose estimate is {better.report.error:.1e}")


if __name__ == "__main__":
    main()
