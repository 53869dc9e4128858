"""Cook's membrane: a tapered panel, clamped on the left and sheared on the right."""

import jaxprec as jp
from benchmarks.validation.meshes import mapped
from jaxprec import fem

PUBLISHED = {"u_y at (48, 52)": "23.97", "Reaction at the clamp": "-1"}


def panel(s, t):
    return 48 * s, 44 * s + (44 - 28 * s) * t


def system(cells=16):
    square = jp.Mesh.box([0, 0], [1, 1], cells, grading=0.8, cell="quad")
    return fem.system(
        mapped(square, panel, clamp="left", tip="right"),
        fem.Field("u", shape=(2,), degree=2, dirichlet={"clamp": 0.0}),
        fem.elasticity(1.0, 1 / 3, plane="stress"),
        on={"tip": lambda u, v, at: -v.val[1] / 16},
    )


def run(method=None, **mesh):
    sol = jp.solve(membrane := system(**mesh), method)
    return sol, [sol([48.0, 52.0])[1], membrane.reaction(sol, "clamp")[1]]
