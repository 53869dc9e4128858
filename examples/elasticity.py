"""Linear elasticity: a steel plate with holes, clamped on the left and pulled down on the right."""

from pathlib import Path

import jax.numpy as jnp

import jaxprec as jp
from jaxprec import fem

YOUNG, POISSON = 210e9, 0.3
TRACTION = jnp.array([0.0, -1e6])


def stress(u, at):
    """Plane stress."""
    strain = (u.grad + u.grad.T) / 2
    return YOUNG / (1 + POISSON) * (strain + POISSON / (1 - POISSON) * jnp.trace(strain) * jnp.eye(2))


system = fem.system(
    jp.Mesh.read(Path(__file__).with_name("plate.geo")),
    fem.Field("displacement", shape=(2,), dirichlet={"left": 0.0}),
    lambda u, v, at: jnp.vdot(stress(u, at), v.grad),
    on={"right": lambda u, v, at: -TRACTION @ v.val},
)

if __name__ == "__main__":
    solution = jp.solve(system)
    print(solution)
    solution.plot().savefig("elasticity.png")
    print("Stress above the first hole, in Pa:", solution.flux([[0.6, 0.9]], stress))
