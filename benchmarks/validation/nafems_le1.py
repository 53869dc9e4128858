"""NAFEMS LE1: a quarter of an elliptic membrane with an elliptic hole, pulled along its outer edge."""

import jaxprec as jp
from benchmarks.validation.meshes import mapped, ring
from jaxprec import fem

PUBLISHED = {"σ_yy at (2, 0), MPa": "92.7", "Reaction on y = 0, MN/m": "-32.5"}

steel = fem.elasticity(210e9, 0.3, plane="stress")


def system(cells=12):
    square = jp.Mesh.box([0, 0], [1, 1], [cells, 2 * cells], grading=0.6, cell="quad")
    mesh = mapped(square, ring, outer="right", x_axis="bottom", y_axis="top")
    symmetry = {"x_axis": (None, 0.0), "y_axis": (0.0, None)}
    displacement = fem.Field("u", shape=(2,), degree=3, dirichlet=symmetry)
    return fem.system(mesh, displacement, steel, on={"outer": lambda u, v, at: -10e6 * at.normal @ v.val})


def run(method=None, **mesh):
    sol = jp.solve(membrane := system(**mesh), method)
    stress, reaction = sol.flux([[2.0, 0.0]], steel.stress)[0], membrane.reaction(sol, "x_axis")
    return sol, [stress[1, 1] / 1e6, reaction[1] / 1e6]
