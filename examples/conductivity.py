"""An inverse problem: a heated square's conductivity, from thermometers listed in a CSV file.

The readings are simulated, with `truth` as the conductivity and noise of 0.002. Three sensors have failed.
"""

from pathlib import Path

import jax
import jax.numpy as jnp

import jaxprec as jp
from jaxprec import fem


def truth(x):
    return 1 + 1.5 * jnp.exp(-12 * ((x[0] - 0.6) ** 2 + (x[1] - 0.4) ** 2))


system = fem.system(
    jp.Mesh.box([0, 0], [1, 1], 14),
    fem.Field("temperature", degree=2, dirichlet={"left": 1.0, "right": 0.0}),
    lambda u, v, at: at.args["conductivity"] * u.grad @ v.grad - 5 * v.val,
    args={"conductivity": jp.UnknownField(1.0, positive=True)},
)
sensors = jp.Observations.read(Path(__file__).with_name("sensors.csv"), ["x", "y"], ["temperature"])

if __name__ == "__main__":
    solution = jp.solve(system, jp.Invert(sensors))
    print(solution)
    found, true = solution.args["conductivity"](system.points), jax.vmap(truth)(system.points)
    print(f"The conductivity is {jnp.linalg.norm(found - true) / jnp.linalg.norm(true):.1%} from the truth.")
