"""Poisson's equation from 1e4 to 1e6 unknowns: `python -m benchmarks.scaling`."""

import argparse
import resource

import jax.numpy as jnp
import numpy as np

import jaxprec as jp
from benchmarks.processes import cold
from jaxprec import fem


def measure(cells: int, steps: int) -> str:
    system = fem.system(
        jp.Mesh.box([0, 0], [1, 1], cells),
        fem.Field("u", dirichlet={"left": 0.0, "right": lambda at: at.x[1] ** 2}),
        lambda u, v, at: u.grad @ v.grad - 20 * jnp.sin(7 * at.x[0]) * jnp.cos(5 * at.x[1]) * v.val,
    )
    made = []

    def ilu(matrix: object) -> jp.Preconditioner:
        made.append(jp.ilu(matrix))
        return made[-1]

    ours = jp.solve(system, jp.Train(steps, preconditioner=ilu), net=jp.MLP(2, 1, depth=3))
    peak, entries, report = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, made.pop().nnz, ours.report
    direct = jp.solve(system, jp.Direct())
    distance = np.linalg.norm(ours.values - direct.values) / np.linalg.norm(direct.values)
    return (
        f"{system.size} unknowns, {entries:.2e} entries in the factors at {report.drop_tol:.0e}: "
        f"{1e3 * report.seconds['training'] / steps:.1f} ms a step, {peak / 2**20:.2f} GiB, "
        f"distance {distance:.1e} after {sum(report.seconds.values()):.0f} s "
        f"(direct {sum(direct.report.seconds.values()):.1f} s)"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cells", nargs="*", type=int, default=[99, 315, 999], help="along each side")
    parser.add_argument("--steps", type=int, default=200)
    options = parser.parse_args()
    for cells in options.cells:
        print(cold(measure, cells, options.steps), flush=True)


if __name__ == "__main__":
    main()
