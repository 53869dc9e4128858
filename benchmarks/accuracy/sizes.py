"""The default's time and memory on Poisson's equation in a square or a cube, from a cold start."""

import argparse
import resource
from time import perf_counter

import jax
import jax.numpy as jnp
import numpy as np

import jaxprec as jp
from jaxprec import fem


def exact(x: jax.Array) -> jax.Array:
    return jnp.prod(jnp.sin(2 * np.pi * x))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dim", type=int)
    parser.add_argument("cells", type=int, help="along a side")
    dim, cells = vars(parser.parse_args()).values()
    solve, started = jp.solve, perf_counter()
    system = fem.system(
        jp.Mesh.box([0] * dim, [1] * dim, cells),
        fem.Field("u", dirichlet={"boundary": 0.0}),
        lambda u, v, at: u.grad @ v.grad - 4 * dim * np.pi**2 * exact(at.x) * v.val,
    )
    solution, seconds = solve(system), perf_counter() - started
    peak, x = (
        resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20,
        np.random.default_rng(0).random((5000, dim)),
    )
    with jax.enable_x64(True):
        error = np.linalg.norm(solution(x)[:, 0] - (true := jax.vmap(exact)(x))) / np.linalg.norm(true)
    print(f"{solution.report}\nerror {error:.1e}, {seconds:.1f} s, {peak:.2f} GiB")


if __name__ == "__main__":
    main()
