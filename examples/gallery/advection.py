"""A sine wave that goes round a ring 13 times, on which an ordinary PINN fails. Time is a coordinate."""

import jax.numpy as jnp

import jaxprec as jp
from jaxprec import fem

SPEED = 80

system = fem.strong(
    jp.Mesh.box(0, 2 * jnp.pi, 4).extrude(jnp.linspace(0, 1, 41)),
    fem.Field("u", degree=4, periodic=[("left", "right")], initial=lambda at: jnp.sin(at.x[0])),
    lambda u, at: u.dt + SPEED * u.d(0),
)


def solved(tol=1e-4):
    return jp.solve(system, jp.Auto(tol), net=jp.LocalMLPs())


if __name__ == "__main__":
    solution = solved()
    print(solution)
    solution.plot().savefig("advection.png", dpi=80)
