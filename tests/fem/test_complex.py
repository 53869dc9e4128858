"""Complex linear problems: a plane wave that leaves through an absorbing boundary."""

import jax
import jax.numpy as jnp
import meshio
import numpy as np
import pytest
import skfem
from skfem.helpers import dot, grad

import jaxprec as jp
from jaxprec import fem

MESH = jp.Mesh.box([0, 0], 1, 14)
DIRECTION = np.array([0.8, 0.6])
POINTS = np.random.default_rng(0).random((100, 2))


def wave(at):
    return jnp.exp(1j * at.args["k"] * at.x @ DIRECTION)


def absorbing(u, v, at):
    return -1j * at.args["k"] * (u.val + (DIRECTION @ at.normal - 1) * wave(at)) * v.val


@pytest.fixture(scope="module")
def helmholtz():
    return fem.system(
        MESH,
        fem.Field("p", dirichlet={"left": wave}),
        lambda u, v, at: u.grad @ v.grad - at.args["k"] ** 2 * u.val * v.val,
        on={"boundary": absorbing},
        args={"k": 3.0},
    ).at(k=5.0)


def test_the_matrix_is_scikit_fems(helmholtz):
    mesh = skfem.MeshTri(MESH.points.T.copy(), MESH.cells.T.copy())
    cells, facets = (kind(mesh, skfem.ElementTriP1()) for kind in (skfem.Basis, skfem.FacetBasis))
    A = skfem.BilinearForm(lambda u, v, w: dot(grad(u), grad(v)) - 25 * u * v).assemble(cells)
    A = (A - 5j * skfem.BilinearForm(lambda u, v, w: u * v).assemble(facets)).toarray()
    is_held = helmholtz.points[:, 0] == 0
    A[is_held] = np.eye(len(A))[is_held]
    sol = jp.solve(helmholtz, jp.Direct())
    with jax.enable_x64(True):
        np.testing.assert_allclose(helmholtz.matrix.todense(), A, atol=1e-12)
    np.testing.assert_allclose(A @ sol.values, helmholtz.rhs, atol=1e-12)
    np.testing.assert_allclose(sol(sol.points)[:, 0], sol.values, atol=1e-12)
    np.testing.assert_allclose(sol(POINTS)[:, 0], np.exp(5j * POINTS @ DIRECTION), atol=0.06)


def test_the_default_solve_is_complex_and_is_saved_and_exported(helmholtz, tmp_path):
    jp.solve(helmholtz).save(tmp_path / "p")
    sol = jp.load(tmp_path / "p")
    exact = np.exp(5j * POINTS @ DIRECTION)
    np.testing.assert_allclose(sol(POINTS)[:, 0], exact, atol=1e-5)
    np.testing.assert_allclose(sol.grad(POINTS)[:, 0], np.outer(exact, 5j * DIRECTION), atol=1e-3)
    assert sol.integrate(lambda u, at: u.val.conj() * u.grad @ at.normal, "right") == pytest.approx(4j, 1e-4)
    sol.export(tmp_path / "p.vtu")
    file = meshio.read(tmp_path / "p.vtu")
    np.testing.assert_allclose(
        file.point_data["p.imag"], np.sin(5 * file.points[:, :2] @ DIRECTION), atol=1e-5
    )


def test_a_complex_value_makes_all_fields_complex():
    u = fem.Field("u", shape=(2,), dirichlet={"left": (1j, 2.0), "right": (None, 0.0)})
    system = fem.system(
        jp.Mesh.box(0, 1, 3),
        [u, fem.Field("w")],
        lambda u, v, at: jnp.vdot(v[0].grad, u[0].grad) + (u[1].val - u[0].val.sum()) * v[1].val,
    )
    sol = jp.solve(system, jp.Direct())
    np.testing.assert_allclose(sol([0.25]), [1j, 1.5, 1.5 + 1j], atol=1e-12)
    np.testing.assert_allclose(sol.flux([[0.25]], lambda u, at: u[1].val * u[0].grad[1]), [[-3 - 2j]])


@pytest.mark.parametrize(
    ("form", "message"),
    [
        (lambda u, v, at: 1j * abs(u.val) ** 2 * u.val * v.val, "nonlinear in a complex problem"),
        (lambda u, v, at: jnp.vdot(u.grad, v.grad) + 1j * v.val, "put the test function there"),
    ],
)
def test_a_form_that_is_not_linear_in_complex_numbers_is_refused(form, message):
    with pytest.raises(jp.InputError, match=message):
        fem.system(jp.Mesh.box(0, 1, 3), fem.Field("u"), form)
