"""A family, and a design: the cooling at which a plate's right edge reaches a given temperature."""

from pathlib import Path

import jax
import numpy as np

import jaxprec as jp
from jaxprec import fem


def form(u, v, at):
    conductivity = 1 + (at.args["conductivity"] - 1) * at.x[0] / 2
    return conductivity * u.grad @ v.grad - at.args["heating"] * v.val


def plate(degree=1):
    return fem.system(
        jp.Mesh.from_geo(Path(__file__).with_name("plate.geo")),
        fem.Field(
            "temperature",
            degree=degree,
            dirichlet={"holes": 0.0, "left": lambda at: at.args["inlet"] * at.x[1]},
        ),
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
    solution = jp.solve(system := plate())
    print(solution)
    others = {"conductivity": 2.0, "heating": 8.0, "inlet": 1.0}
    edge = np.linspace([2, 0], [2, 1])

    @jax.jit
    @jax.value_and_grad
    def temperature(cooling):
        return solution(edge, cooling=cooling, **others).mean()

    cooling = 1.0
    for _ in range(8):  # Newton's method, towards 0.7
        value, slope = temperature(cooling)
        cooling = np.clip(cooling - (value - 0.7) / slope, 0.2, 20)
    print(f"A cooling of {cooling:.3f} holds the edge at {temperature(cooling)[0]:.3f} on average.")
    solution.at(cooling=cooling, **others).plot().savefig("design.png")
