"""NAFEMS T4: a plate that is held at 100 °C along its bottom, and cooled by convection on two sides."""

import jaxprec as jp
from jaxprec import fem

PUBLISHED = {"T at (0.6, 0.2)": "18.25"}


def convection(u, v, at):
    return 750 * u.val * v.val


def system(cells=10):
    mesh = jp.Mesh.box([0, 0], [0.6, 1], [cells, 2 * cells], grading=0.7, cell="quad")
    temperature = fem.Field("T", degree=2, dirichlet={"bottom": 100.0})
    return fem.system(mesh, temperature, fem.heat(52.0), on={"right": convection, "top": convection})


def run(method=None, **mesh):
    sol = jp.solve(system(**mesh), method)
    return sol, [sol([0.6, 0.2])[0]]
