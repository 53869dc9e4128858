"""The ready-made forms, against the textbook's laws at a point and against closed forms."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxprec as jp
from jaxprec import fem
from jaxprec.fem.integrand import Jet
from jaxprec.system import At

GRADIENT = np.array([[0.3, -0.2, 0.5], [0.7, 0.1, -0.4], [0.2, 0.6, -0.9]])
SQUARE, CUBE = jp.Mesh.box([0, 0], [1, 1], 2), jp.Mesh.box([0, 0, 0], [1, 1, 1], 1)


def at(dim, **args):
    return At(jnp.full(dim, 0.5), jnp.zeros(()), _args=args)


@pytest.mark.parametrize(("dim", "plane"), [(2, "stress"), (2, "strain"), (3, None)])
def test_the_stress_gives_back_the_strain_by_hookes_compliance(dim, plane):
    solid = fem.elasticity("E", lambda at: 0.6 * at.x[0], plane=plane)
    u = Jet(np.zeros(dim), GRADIENT[:dim, :dim])
    place = at(dim, E=7.0)
    stress = np.pad(solid.stress(u, place), (0, 3 - dim))
    stress[2, 2] += 0.3 * np.trace(stress) * (plane == "strain")
    strain = (1.3 * stress - 0.3 * np.trace(stress) * np.eye(3)) / 7
    np.testing.assert_allclose(strain[:dim, :dim], (u.grad + u.grad.T) / 2, atol=1e-6)
    principal = np.linalg.eigvalsh(stress)
    equivalent = np.linalg.norm(principal - np.roll(principal, 1)) / np.sqrt(2)
    assert solid.von_mises(u, place) == pytest.approx(equivalent, 1e-5)


def test_inertia_and_loads_have_their_signs():
    u = Jet(np.zeros(2), np.zeros((2, 2)), rates=(0, np.array([1.0, 2])))
    v = Jet(np.ones(2), np.zeros((2, 2)))
    assert fem.elasticity(1, 0.5, plane="stress", density=5, force=(0, 4))(u, v, at(2)) == 5 * 3 - 4
    u = Jet(np.zeros(()), np.zeros(2), rates=(2.0,))
    v = Jet(np.ones(()), np.zeros(2))
    assert fem.heat(1, capacity=5, source="f")(u, v, at(2, f=4.0)) == 5 * 2 - 4


def test_a_fluid_in_shear_has_a_symmetric_stress():
    fields = Jet(np.zeros(2), np.array([[0, 3.0], [0, 0]])), Jet(np.array(5.0), np.zeros(2))
    np.testing.assert_allclose(fem.navier_stokes("nu").stress(fields, at(2, nu=2.0)), [[-5, 6], [6, -5]])


def test_a_tensor_conducts_along_its_rows():
    heat = fem.heat([[2, 1], [0.5, 3]], source=-1.5)  # for T = x y
    flux = heat.flux(Jet(np.zeros(()), np.array([1.0, 0.0])), at(2))
    np.testing.assert_allclose(flux, [-2, -0.5])
    field = fem.Field("T", degree=2, dirichlet={"boundary": lambda at: at.x.prod()})
    sol = jp.solve(fem.system(SQUARE, field, heat), jp.Direct())
    np.testing.assert_allclose(sol.values, sol.points.prod(axis=1), atol=1e-12)


def test_a_constant_may_be_traced():
    def trace(k):
        return fem.heat(k).flux(Jet(np.zeros(()), np.ones(2)), at(2)).sum()

    assert jax.grad(trace)(3.0) == -2


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: fem.elasticity(1, 0.5), "incompressible"),
        (lambda: fem.elasticity(1, 0.5, plane="strain"), "incompressible"),
        (lambda: fem.elasticity(0.3, 210e9), "between -1 and 0.5"),
        (lambda: fem.elasticity(0, 0.3), "modulus must be positive"),
        (lambda: fem.elasticity(1, 0.3, plane="xy"), '"stress" or "strain"'),
        (lambda: fem.elasticity(1, 0.3, density=-1), "density must be positive"),
        (lambda: fem.heat([[1, 2], [2, 1]]), "positive definite"),
        (lambda: fem.heat([1, 2]), "positive definite"),
        (lambda: fem.heat(np.nan), "conductivity must be"),
        (lambda: fem.heat({"steel": {1, 2}}), "name of an arg"),
        (lambda: fem.heat(1, capacity=0), "None for a steady"),
        (lambda: fem.navier_stokes(0), "viscosity must be positive"),
    ],
)
def test_bad_constants_are_refused_at_once(make, message):
    with pytest.raises(jp.InputError, match=message):
        make()


@pytest.mark.parametrize(
    ("mesh", "shape", "form", "message"),
    [
        (SQUARE, (2,), fem.elasticity(1, 0.3), "thin plate"),
        (CUBE, (3,), fem.elasticity(1, 0.3, plane="stress"), "Leave it out in 3D"),
        (SQUARE, (), fem.elasticity(1, 0.3, plane="stress"), "the displacement"),
        (SQUARE, (2,), fem.elasticity(1, 0.3, plane="stress", force=9.8), r"force must be of shape \(2,\)"),
        (SQUARE, (2,), fem.heat(1), "one scalar field"),
        (SQUARE, (), fem.heat(np.eye(3)), r"a number or of shape \(2, 2\)"),
        (SQUARE, (), fem.heat("k"), "no 'k'"),
    ],
)
def test_a_form_that_does_not_suit_its_system_is_refused(mesh, shape, form, message):
    with pytest.raises(jp.InputError, match=message):
        fem.system(mesh, fem.Field("u", shape=shape), form)
