"""Steady flow past a cylinder at Reynolds number 20, with Taylor-Hood elements."""

from pathlib import Path

import jaxprec as jp
from jaxprec import fem

HEIGHT, DIAMETER, PEAK = 0.41, 0.1, 0.3


def inflow(at):
    y = at.x[1] / HEIGHT
    return 4 * PEAK * y * (1 - y), 0.0


velocity = fem.Field(
    "velocity", shape=(2,), degree=2, dirichlet={"inlet": inflow, "walls": 0.0, "cylinder": 0.0}
)
system = fem.system(
    jp.Mesh.from_geo(Path(__file__).with_name("cylinder.geo")),
    [velocity, fem.Field("pressure")],
    fem.navier_stokes(viscosity=1e-3),
)

if __name__ == "__main__":
    solution = jp.solve(system)
    print(solution)
    solution.plot().savefig("cylinder.png")
    front, back = solution([[0.15, 0.2], [0.25, 0.2]])[:, 2]
    print(f"The pressure drops by {front - back:.4f} across the cylinder; Schäfer and Turek give 0.1175.")
    drag, lift = -system.reaction(solution, "cylinder")[:2] / (0.5 * (2 / 3 * PEAK) ** 2 * DIAMETER)
    print(f"The coefficients of drag and lift are {drag:.4f} and {lift:.5f}; they give 5.5795 and 0.01062.")
