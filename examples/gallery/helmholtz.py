"""A complex Helmholtz problem: sound enters a room through one wall, and an absorbing wall faces it."""

import jax.numpy as jnp

import jaxprec as jp
from jaxprec import fem

WAVENUMBER = 12.0


def rigid(p, at):
    return p.grad @ at.normal


system = fem.strong(
    jp.Mesh.box([0, 0], [1, 1], 6),
    fem.Field("p", degree=2, dirichlet={"left": lambda at: 1 - jnp.cos(2 * jnp.pi * at.x[1])}),
    lambda p, at: p.laplacian + WAVENUMBER**2 * p.val,
    on={"top": rigid, "bottom": rigid, "right": lambda p, at: p.d(0) - 1j * WAVENUMBER * p.val},
)


def solved(tol=1e-4):
    return jp.solve(system, jp.Auto(tol), net=jp.LocalMLPs())


if __name__ == "__main__":
    solution = solved()
    print(solution)
    solution.plot().savefig("helmholtz.png", dpi=60)
