"""J2 plasticity: a thick pipe is pressed until it has yielded to radius 1.5, and is then relieved.

It is long, incompressible and perfectly plastic, and so has a closed form (Hill, 1950). Deviators are kept as
their components xx and xy.
"""

from pathlib import Path

import jax.numpy as jnp
import numpy as np

import jaxprec as jp
from jaxprec import fem

SHEAR, YIELD, FRONT = 80e3, 150.0, 1.5  # the modulus and the yield stress, both in shear
PRESSURE = YIELD * (1 - FRONT**2 / 4 + 2 * np.log(FRONT))


def deviator(u):
    return jnp.array([u.grad[0, 0] - u.grad[1, 1], u.grad[0, 1] + u.grad[1, 0]]) / 2


def radial_return(fields, at):
    u, _, plastic = fields
    elastic = deviator(u) - plastic.old.val
    kept = YIELD / jnp.sqrt(jnp.maximum(4 * SHEAR**2 * elastic @ elastic, YIELD**2))
    return deviator(u) - kept * elastic


def form(fields, tests, at):
    (u, p, plastic), (v, q, _) = fields, tests
    stress = 2 * SHEAR * (deviator(u) - plastic.val)
    return 2 * stress @ deviator(v) - p.val * jnp.trace(v.grad) + q.val * jnp.trace(u.grad)


def pressed(fields, tests, at):
    return PRESSURE * (1 - abs(at.t - 1)) * at.normal @ tests[0].val


fields = [
    fem.Field("u", shape=(2,), degree=2, dirichlet={"left": (0.0, None), "bottom": (None, 0.0)}),
    fem.Field("p"),
    fem.State("plastic", shape=(2,), update=radial_return),
]
system = fem.system(
    jp.Mesh.from_geo(Path(__file__).with_name("ring.geo")), fields, form, on={"bore": pressed}
)
times = [0, 0.25, 0.5, 0.75, 1, 2]

if __name__ == "__main__":
    solution = jp.solve(system, jp.March(times))
    loaded, relieved = solution([[2, 0, 1], [2, 0, 2]])[:, 0]
    print(f"The rim moves by {loaded:.4e}; the closed form has {YIELD * FRONT**2 / (4 * SHEAR):.4e}.")
    print(f"It stays at {relieved:.4e}.")
    solution.plot(at=[1, 2]).savefig("plasticity.png", dpi=50)
