"""Kovasznay's flow behind a grid, from the Navier-Stokes equations in their strong form."""

import jax.numpy as jnp
import numpy as np

import jaxprec as jp
from jaxprec import fem

VISCOSITY = 1 / 20
DECAY = 1 / (2 * VISCOSITY) - np.sqrt(1 / (4 * VISCOSITY**2) + 4 * np.pi**2)


def velocity(x):
    wake, angle = jnp.exp(DECAY * x[0]), 2 * np.pi * x[1]
    return jnp.array([1 - wake * jnp.cos(angle), DECAY / (2 * np.pi) * wake * jnp.sin(angle)])


def residual(fields, at):
    u, p = fields
    return u.grad @ u.val + p.grad - VISCOSITY * u.laplacian, jnp.trace(u.grad)


fields = [
    fem.Field("u", shape=(2,), degree=2, dirichlet={"boundary": lambda at: velocity(at.x)}),
    fem.Field("p", pin=((1.0, 1.5), (1 - np.exp(2 * DECAY)) / 2)),
]
system = fem.strong(jp.Mesh.box([-0.5, -0.5], [1, 1.5], [6, 8]), fields, residual)


def solved(tol=1e-4):
    return jp.solve(system, jp.Auto(tol), net=jp.LocalMLPs())


if __name__ == "__main__":
    solution = solved()
    print(solution)
    solution.plot().savefig("kovasznay.png", dpi=60)
