"""De Vahl Davis's cavity: air between a hot and a cold wall, in the Boussinesq approximation.

The unit of speed is the thermal diffusivity over the width. Each Rayleigh number starts from the one before.
"""

import jaxprec as jp
from jaxprec import fem

PUBLISHED = {
    "Nu at Ra 1e3": "1.118",
    "Nu at Ra 1e4": "2.243",
    "Nu at Ra 1e5": "4.519",
    "Nu at Ra 1e6": "8.800",
}
PRANDTL = 0.71

flow, heat = fem.navier_stokes(PRANDTL), fem.heat(1.0)


def boussinesq(fields, tests, at):
    (u, p, T), (v, q, S) = fields, tests
    buoyancy = at.args["Ra"] * PRANDTL * T.val * v.val[1]
    return flow((u, p), (v, q), at) - buoyancy + heat(T, S, at) + u.val @ T.grad * S.val


def system(cells=12, degree=3):
    fields = [
        fem.Field("u", shape=(2,), degree=degree, dirichlet={"boundary": 0.0}),
        fem.Field("p", degree=degree - 1, pin=((0.5, 0.5), 0.0)),
        fem.Field("T", degree=degree, dirichlet={"left": 0.5, "right": -0.5}),
    ]
    mesh = jp.Mesh.box([0, 0], [1, 1], cells, grading=0.7, cell="quad")
    return fem.system(mesh, fields, boussinesq, args={"Ra": 1e3})


def run(method=None, rayleighs=(1e3, 1e4, 1e5, 1e6), **mesh):
    cavity, sol, nusselts = system(**mesh), None, []
    for rayleigh in rayleighs:
        sol = jp.solve(cavity.at(Ra=rayleigh), method, start=sol)
        nusselts.append(sol.integrate(lambda fields, at: fields[2].grad @ at.normal, on="left"))
    return sol, nusselts
