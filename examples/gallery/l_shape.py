"""Poisson's equation on an L, whose inner corner is singular. The mesh and the networks crowd there."""

import jaxprec as jp
from jaxprec import fem

square = jp.Mesh.box([-1, -1], [1, 1], 4)
is_cut_out = (square.geometry.mean(axis=1) > 0).all(axis=1)
system = fem.strong(
    jp.Mesh.from_arrays(square.points, square.cells[~is_cut_out]),
    fem.Field("u", dirichlet={"boundary": 0.0}),
    lambda u, at: -u.laplacian - 1,
)


def solved(tol=1e-4):
    return jp.solve(system, jp.Auto(tol), net=jp.LocalMLPs())


if __name__ == "__main__":
    solution = solved()
    print(solution)
    solution.plot().savefig("l_shape.png", dpi=80)
