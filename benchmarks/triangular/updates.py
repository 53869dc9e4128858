"""`P.update` against `jp.ilu` in a cavity's Newton steps: `python -m benchmarks.triangular.updates`."""

from time import perf_counter

import jax
import numpy as np

import jaxprec as jp
from jaxprec import linalg
from jaxprec.problems.flow import cavity


def main() -> None:
    jax.config.update("jax_enable_x64", True)
    print(
        "| Unknowns | drop_tol | Times faster, median (least) | Error over a fresh one's, at most | Fresh |"
    )
    for cells, drop_tol in (30, None), (60, None), (60, 1e-5):
        system, ratios = cavity(jp.Grid.box([0, 0], 1, cells)), []
        u = linalg.lu(system.matrix).solve(system.rhs)  # Stokes's flow, whose Jacobian is the first full one
        P = None
        for _ in range(6):
            A, started = linalg.to_scipy(system.jacobian(u)), perf_counter()
            fresh, halfway = jax.block_until_ready(jp.ilu(A, drop_tol)), perf_counter()
            if P:
                new = jax.block_until_ready(P.update(A))
                seconds = perf_counter() - halfway
                ratios.append([(halfway - started) / seconds, new.error / fresh.error, new.nnz != P.nnz])
            P = new if P else fresh
            u = u - linalg.lu(A).solve(np.asarray(system.residual(u)))
        speed, error, is_fresh = np.transpose(ratios)
        print(
            f"| {system.size} | {drop_tol} | {np.median(speed):.1f} ({speed.min():.1f}) | {error.max():.2f} "
            f"| {is_fresh.sum():.0f} of {len(speed)} |"
        )


if __name__ == "__main__":
    main()
