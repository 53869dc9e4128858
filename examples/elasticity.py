"""Linear elasticity: a steel plate with holes, clamped on the left and pulled down on the right."""

from pathlib import Path

import jax.numpy as jnp

import jaxprec as jp
from jaxprec import fem

TRACTION = jnp.array([0.0, -1e6])

steel = fem.elasticity(210e9, 0.3, plane="stress")
system = fem.system(
    jp.Mesh.from_geo(Path(__file__).with_name("plate.geo")),
    fem.Field("displacement", shape=(2,), dirichlet={"left": 0.0}),
    steel,
    on={"right": lambda u, v, at: -TRACTION @ v.val},
)

if __name__ == "__main__":
    solution = jp.solve(system)
    print(solution)
    solution.plot().savefig("elasticity.png")
    solution.export("elasticity.vtu", derived={"stress": steel.stress, "von Mises": steel.von_mises})
    print("Stress above the first hole, in Pa:", solution.flux([[0.6, 0.9]], steel.stress))
    force = system.reaction(solution, "left")
    print("The clamp's force, in N/m:", force)
