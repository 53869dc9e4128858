"""Matrices and vectors against scikit-fem's, and their derivatives against differences."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import skfem
from scipy.spatial import KDTree
from skfem.helpers import ddot, div, dot, grad

import jaxprec as jp
from jaxprec import fem
from jaxprec.linalg import to_scipy

MESHES = {1: skfem.MeshLine, 2: skfem.MeshTri, 3: skfem.MeshTet}
ELEMENTS = {
    1: (skfem.ElementLineP1, skfem.ElementLineP2),
    2: (skfem.ElementTriP1, skfem.ElementTriP2),
    3: (skfem.ElementTetP1, skfem.ElementTetP2),
}


def meshes(dim):
    """The same irregular mesh, with cells of both orientations, for both packages."""
    box = jp.Mesh.box([0] * dim, [1] * dim, 3)
    points = box.points + np.random.default_rng(0).uniform(-0.05, 0.05, box.points.shape)
    return jp.Mesh(points, box.cells), MESHES[dim](points.T.copy(), box.cells.T.copy())


def matching(system, places, components=0):
    """scikit-fem's number for each of our unknowns."""
    theirs = np.c_[places.T, np.broadcast_to(components, places.shape[1])]
    gap, order = KDTree(theirs).query(np.c_[system.points, system.components])
    assert gap.max() < 1e-12
    return order


@pytest.mark.parametrize("degree", [1, 2])
@pytest.mark.parametrize("dim", [1, 2, 3])
def test_convection_diffusion_with_a_robin_term(dim, degree):
    ours, theirs = meshes(dim)
    system = fem.system(
        ours,
        fem.Field("u", degree=degree),
        lambda u, v, at: (1 + at.x[0]) * u.grad @ v.grad + (u.grad[0] + u.val - at.x[-1]) * v.val,
        on={"boundary": lambda u, v, at: (2 * u.val - at.normal[0]) * v.val},
    )
    element = ELEMENTS[dim][degree - 1]()
    cells, facets = skfem.Basis(theirs, element, intorder=5), skfem.FacetBasis(theirs, element, intorder=5)
    A = skfem.BilinearForm(
        lambda u, v, w: (1 + w.x[0]) * dot(grad(u), grad(v)) + (grad(u)[0] + u) * v
    ).assemble(cells)
    A += skfem.BilinearForm(lambda u, v, w: 2 * u * v).assemble(facets)
    b = skfem.LinearForm(lambda v, w: w.x[-1] * v).assemble(cells)
    b += skfem.LinearForm(lambda v, w: w.n[0] * v).assemble(facets)
    order = matching(system, cells.doflocs)
    np.testing.assert_allclose(to_scipy(system.matrix).toarray(), A[order][:, order].toarray(), atol=1e-12)
    np.testing.assert_allclose(system.rhs, b[order], atol=1e-13)


def test_taylor_hood_jacobian_of_navier_stokes():
    ours, theirs = meshes(2)
    system = fem.system(ours, [fem.Field("u", shape=(2,), degree=2), fem.Field("p")], fem.navier_stokes(0.3))
    basis = skfem.Basis(theirs, skfem.ElementVector(skfem.ElementTriP2()) * skfem.ElementTriP1(), intorder=5)
    velocity, pressure = basis.split_indices()
    components = np.zeros(basis.N)
    components[velocity[1::2]] = 1
    components[pressure] = 2
    order = matching(system, basis.doflocs, components)
    state = np.random.default_rng(1).standard_normal(basis.N)

    @skfem.BilinearForm
    def tangent(u, p, v, q, w):
        old = w.old[0]
        convection = np.einsum("ij...,j...->i...", grad(u), old) + np.einsum("ij...,j...->i...", grad(old), u)
        return dot(convection, v) + 0.3 * ddot(grad(u), grad(v)) - p * div(v) + q * div(u)

    expected = tangent.assemble(basis, old=basis.interpolate(state))[order][:, order]
    with jax.enable_x64(True):
        np.testing.assert_allclose(system.jacobian(state[order]).todense(), expected.toarray(), atol=1e-12)
    assert not system.is_linear


@pytest.mark.parametrize("x64", [False, True])
def test_assembly_is_differentiable_in_coefficients_and_boundary_values(x64):
    mesh = jp.Mesh.box([0, 0], [1, 1], 4)

    def energy(k):
        field = fem.Field("u", dirichlet={"left": k[1]})
        A, b = fem.assemble(mesh, field, lambda u, v, at: (1 + k[0] * at.x[0]) * u.grad @ v.grad - v.val)
        return jnp.sum(jnp.linalg.solve(A.todense(), b) ** 2)

    with jax.enable_x64(x64):
        k = jnp.array([0.7, 0.4])
        slopes = jax.jit(jax.grad(energy))(k)
        values = jax.jit(jax.vmap(energy))(k + 0.01 * jnp.vstack([jnp.eye(2), -jnp.eye(2)]))
        assert slopes.dtype == (np.float64 if x64 else np.float32)
        np.testing.assert_allclose(slopes, (values[:2] - values[2:]) / 0.02, rtol=2e-3)


def test_a_region_term_adds_to_the_main_form():
    box = jp.Mesh.box(0, 1, 8)
    mesh = jp.Mesh(box.points, box.cells, box.boundaries, {"stiff": np.arange(4)})
    system = fem.system(
        mesh,
        fem.Field("u", dirichlet={"left": 0.0, "right": 1.0}),
        lambda u, v, at: u.grad @ v.grad,
        on={"stiff": lambda u, v, at: 2 * u.grad @ v.grad},
    )
    assert jp.solve(system, jp.Direct())([0.5]) == pytest.approx(0.25)
