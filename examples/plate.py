"""Poisson's equation on a plate with holes: heated throughout, cold at the holes, cooled on the right."""

from pathlib import Path

import jaxprec as jp
from jaxprec import fem

mesh = jp.Mesh.from_geo(Path(__file__).with_name("plate.geo"))
system = fem.system(
    mesh,
    fem.Field("temperature", dirichlet={"holes": 0.0, "left": lambda at: at.x[1]}),
    lambda u, v, at: u.grad @ v.grad - 5 * v.val,  # -Δu = 5
    on={"right": lambda u, v, at: 2 * (u.val - 0.5) * v.val},  # ∂u/∂n = -2 (u - 0.5)
)

if __name__ == "__main__":
    solution = jp.solve(system)
    print(solution)
    solution.plot().savefig("plate.png")
    solution.export("plate.vtu", derived={"heat flux": lambda u, at: -u.grad})
    released = solution.integrate(lambda u, at: 5.0)
    lost = {part: -system.reaction(solution, part)[0] for part in ("holes", "left")}
    lost["right"] = solution.integrate(lambda u, at: 2 * (u.val - 0.5), on="right")
    print(f"The plate releases {released:.4f}, and loses", *(f"{q:.4f} at {k!r}" for k, q in lost.items()))
