"""Conjugate heat transfer: a flow cools a heated slab. Only the temperature lives in both."""

import numpy as np

import jaxprec as jp
from jaxprec import fem

box = jp.Mesh.box([0, -0.5], [4, 1], [24, 12])
is_solid = box.geometry.mean(axis=1)[:, 1] < 0
line = np.flatnonzero(abs(box.points[:, 1]) < 1e-12)
mesh = jp.Mesh(
    box.points,
    box.cells,
    {**box.boundaries, "wall": np.c_[line[:-1], line[1:]]},
    {"solid": np.flatnonzero(is_solid), "fluid": np.flatnonzero(~is_solid)},
)

flow = fem.navier_stokes(0.05)
heat = fem.heat({"solid": 2.0, "fluid": 0.05}, source={"solid": 1.0, "fluid": 0.0})


def form(fields, tests, at):
    velocity, _, temperature = fields
    carried = velocity.val @ temperature.grad * tests[2].val
    return flow(fields[:2], tests[:2], at) + heat(temperature, tests[2], at) + carried


walls = {"left": lambda at: (6 * at.x[1] * (1 - at.x[1]), 0.0), "top": 0.0, "wall": 0.0}
fields = [
    fem.Field("u", shape=(2,), degree=2, on="fluid", dirichlet=walls),
    fem.Field("p", on="fluid"),
    fem.Field("T", degree=2, dirichlet={"left": 0.0}),
]
system = fem.system(mesh, fields, form)

if __name__ == "__main__":
    solution = jp.solve(system, jp.Auto(1e-3))
    print(solution)
    carried = solution.integrate(lambda u, at: u[0].val[0] * u[2].val, "right")
    conducted = -system.reaction(solution, "left")[-1]
    print(f"Of the 2 units of heat, {carried:.4f} leave with the flow, and {conducted:.4f} on the left.")
    solution.plot().savefig("conjugate_heat.png", dpi=60)
