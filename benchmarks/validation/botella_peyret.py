"""The lid-driven cavity at Reynolds number 1000, whose corners need small cells."""

import numpy as np

import jaxprec as jp
from jaxprec import fem

PUBLISHED = {
    "Least u on x = 0.5": "-0.3885698",
    "Least v on y = 0.5": "-0.5270771",
    "Largest v on y = 0.5": "0.3769447",
}


def system(cells=12, degree=4):
    walls = {"top": (1.0, 0.0), "left": 0.0, "right": 0.0, "bottom": 0.0}
    fields = [
        fem.Field("u", shape=(2,), degree=degree, dirichlet=walls),
        fem.Field("p", degree=degree - 1, pin=((0.5, 0.5), 0.0)),
    ]
    mesh = jp.Mesh.box([0, 0], [1, 1], cells, grading=0.98, cell="quad")
    return fem.system(mesh, fields, fem.navier_stokes("nu"), args={"nu": 1e-3})


def run(method=None, **mesh):
    cavity = system(**mesh)
    sol = jp.solve(cavity, method, start=jp.solve(cavity.at(nu=1 / 400), method))
    line = np.c_[np.linspace(0, 1, 2001), np.full(2001, 0.5)]
    u, v = sol(line[:, ::-1])[:, 0], sol(line)[:, 1]
    return sol, [u.min(), v.min(), v.max()]
