"""A family, and a design: the cooling at which a plate's right edge reaches a given temperature."""

from pathlib import Path

import jax
import jax.numpy as jnp

import jaxprec as jp
from jaxprec import fem


def form(u, v, at):
    conductivity = 1 + (at.args["conductivity"] - 1) * at.x[0] / 2
    return conductivity * u.grad @ v.grad - at.args["heating"] * v.val


system = fem.system(
    jp.Mesh.read(Path(__file__).with_name("plate.geo")),
    fem.Field("temperature", dirichlet={"holes": 0.0, "left": lambda at: at.args["inlet"] * at.x[1]}),
    form,
    on={"right": lambda u, v, at: at.args["cooling"] * (u.val - 0.5) * v.val},
    args={
        "conductivity": jp.Range(0.5, 4, log=True),  # at the right edge
        "heating": jp.Range(1, 10),
        "cooling": jp.Range(0.2, 20, log=True),
        "inlet": jp.Range(0, 2),
    },
)

if __name__ == "__main__":
    solution = jp.solve(system)
    print(solution)
    others, edge = (
        {"conductivity": 2.0, "heating": 8.0, "inlet": 1.0},
        jnp.linspace(jnp.array([2, 0]), jnp.array([2, 1])),
    )

    @jax.jit
    def newton_step(cooling):
        miss, slope = jax.value_and_grad(lambda c: solution(edge, cooling=c, **others).mean() - 0.46)(cooling)
        return jnp.clip(cooling - miss / slope, 0.2, 20)

    cooling = 1.0
    for _ in range(8):
        cooling = newton_step(cooling)
    print(f"A cooling of {cooling:.3f} holds the edge at 0.46 on average.")
    solution.at(cooling=cooling, **others).plot().savefig("design.png")
