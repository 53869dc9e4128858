"""NAFEMS LE10: the ring of LE1 as a thick plate under pressure, supported along the middle of its rim."""

from dataclasses import replace

import numpy as np

import jaxprec as jp
from benchmarks.validation.meshes import mapped, ring
from jaxprec import fem

PUBLISHED = {"σ_yy at (2, 0, 0.3), MPa": "-5.38"}

steel = fem.elasticity(210e9, 0.3)


def system(cells=(4, 8, 4), degree=3):
    box = jp.Mesh.box([0, 0, -0.3], [1, 1, 0.3], cells, grading=(0.5, 0.6, 0), cell="hex")
    rim = np.flatnonzero((box.points[:, 0] == 1) & (box.points[:, 2] == 0))
    box = replace(box, node_sets={"mid_line": np.c_[rim[:-1], rim[1:]]})
    mesh = mapped(box, ring, outer="right", xz_plane="bottom", yz_plane="top", top="front")
    supports = {
        "xz_plane": (None, 0.0, None),
        "yz_plane": (0.0, None, None),
        "outer": (0.0, 0.0, None),
        "mid_line": (None, None, 0.0),
    }
    displacement = fem.Field("u", shape=(3,), degree=degree, dirichlet=supports)
    return fem.system(mesh, displacement, steel, on={"top": lambda u, v, at: 1e6 * v.val[2]})


def run(method=None, **mesh):
    sol = jp.solve(system(**mesh), method)
    return sol, [sol.flux([[2.0, 0.0, 0.3]], steel.stress)[0, 1, 1] / 1e6]
