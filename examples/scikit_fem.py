"""A matrix from another package: convection-diffusion on a disc, assembled by scikit-fem."""

import skfem
from skfem.helpers import dot, grad

import jaxprec as jp


@skfem.BilinearForm
def transport(u, v, w):
    return dot(grad(u), grad(v)) + 5 * grad(u)[0] * v


basis = skfem.Basis(skfem.MeshTri.init_circle(5), skfem.ElementTriP1())
load = skfem.LinearForm(lambda v, w: v).assemble(basis)
A, b = skfem.enforce(transport.assemble(basis), load, D=basis.get_dofs())
system = jp.System.from_matrix(A, b, points=basis.doflocs.T)

if __name__ == "__main__":
    solution = jp.solve(system)
    print(solution)
    print("At the centre, u =", solution([0.0, 0.0]), "and its gradient is", solution.grad([0.0, 0.0]))
