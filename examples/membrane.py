"""A wave: a membrane, fixed at its edge, is struck off centre."""

import jax.numpy as jnp
import numpy as np

import jaxprec as jp
from jaxprec import fem


def strike(at):
    return jnp.exp(-40 * jnp.sum((at.x - jnp.array([0.4, 0.55])) ** 2))


system = fem.system(
    jp.Mesh.box([0, 0], [1, 1], 20),
    fem.Field("height", degree=2, initial=0.0, initial_rate=strike, dirichlet={"boundary": 0.0}),
    lambda u, v, at: u.dtt * v.val + u.grad @ v.grad,
)
times = np.linspace(0, 1, 61)

if __name__ == "__main__":
    solution = jp.solve(system, jp.March(times))
    print(solution)
    solution.plot().savefig("membrane.png")
    energy = solution.integrate(lambda u, at: (u.dt**2 + u.grad @ u.grad) / 2)
    print(f"The energy is {energy.min():.5f} to {energy.max():.5f}; the strike gave {np.pi / 160:.5f}.")
