"""The Allen-Cahn equation, whose phases separate at thin fronts. Networks march through it."""

import jax.numpy as jnp

import jaxprec as jp
from jaxprec import fem

system = fem.strong(
    jp.Mesh.box(-1, 1, 40),
    fem.Field(
        "u",
        degree=4,
        periodic=[("left", "right")],
        initial=lambda at: at.x[0] ** 2 * jnp.cos(jnp.pi * at.x[0]),
    ),
    lambda u, at: u.dt - 1e-4 * u.laplacian + 5 * u.val**3 - 5 * u.val,
)


def solved(tol=5e-5):
    return jp.solve(system, jp.March(jnp.linspace(0, 1, 41), jp.Auto(tol), tol=tol), net=jp.LocalMLPs())


if __name__ == "__main__":
    solution = solved()
    print(solution)
    solution.plot().savefig("allen_cahn.png", dpi=80)
