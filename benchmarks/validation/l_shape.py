"""The first eigenvalue of the Laplacian on an L, with cells that shrink geometrically towards its corner."""

import numpy as np

import jaxprec as jp
from jaxprec import fem

PUBLISHED = {"First eigenvalue": "9.6397238440219"}


def run(layers=9, degree=5):
    sizes = 0.3 ** np.arange(layers + 1)
    axis = np.r_[-sizes, 0, sizes[::-1]]
    square = jp.Mesh.from_grid(jp.Grid(axis, axis), cell="quad")
    mesh = jp.Mesh.from_arrays(square.points, square.cells[(square.geometry < 0).any(axis=(1, 2))])
    u = fem.Field("u", degree=degree, dirichlet={"boundary": 0.0})
    stiffness = fem.system(mesh, u, lambda u, v, at: u.grad @ v.grad)
    mass = fem.system(mesh, u, lambda u, v, at: u.val * v.val)
    values, modes = jp.eigenmodes(stiffness, mass, k=1)
    return modes[0], values
