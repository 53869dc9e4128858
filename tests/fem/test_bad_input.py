"""A badly stated problem is refused when its system is built, with the cause."""

import jax.numpy as jnp
import numpy as np
import pytest

import jaxprec as jp
from jaxprec import fem

MESH = jp.Mesh.box([0, 0], [1, 1], 3)
FIXED = fem.Field("u", dirichlet={"left": 0.0})


def laplace(u, v, at):
    return u.grad @ v.grad


@pytest.mark.parametrize(
    ("field", "form", "message"),
    [
        (fem.Field("u", dirichlet={"lefft": 0.0}), laplace, "no boundary 'lefft'. Did you mean 'left'"),
        (fem.Field("u", dirichlet={"left": (1.0, 2.0)}), laplace, r"shape \(\), but .* shape \(2,\)"),
        (FIXED, lambda u, v, at: u.grad @ v.grad - jnp.log(at.x[0] - 0.5) * v.val, "source .* is NaN"),
        (FIXED, lambda u, v, at: jnp.sqrt(at.x[0] - 0.5) * u.grad @ v.grad, "coefficient is NaN"),
        (FIXED, lambda u, v, at: u.grad * v.grad, r"one number .* shape \(2,\)"),
        (FIXED, lambda u, v, at: u.grad @ v.grad - 1.0, "not linear in the test function"),
        (FIXED, lambda u, v, at: u.dt * v.val, "no initial value"),
        (FIXED, lambda u, v, at: u.val * v.dt, "Mesh.extrude"),
        (FIXED, lambda u, v, at: at.normal @ u.grad * v.val, "only in a boundary term"),
        (FIXED, fem.navier_stokes(1.0), "a velocity of shape"),
    ],
)
def test_a_bad_statement_is_refused_at_set_up(field, form, message):
    with pytest.raises(jp.InputError, match=message):
        fem.system(MESH, field, form)


@pytest.mark.parametrize("method", [None, jp.Direct()])
def test_a_pure_neumann_problem_asks_for_a_pin(method):
    system = fem.system(MESH, fem.Field("u"), lambda u, v, at: u.grad @ v.grad - v.val)
    with pytest.raises(jp.SingularError, match="Pin a value"):
        jp.solve(system, method)


@pytest.mark.parametrize(
    ("b", "points", "message"),
    [
        (np.ones(4), np.arange(3.0), r"b must be \(3,\)"),
        (np.ones(3), np.ones((2, 2)), "one row for each unknown"),
        ([1, np.nan, 1], np.arange(3.0), r"b is NaN or infinite at index \[1\]"),
        (np.ones(3), [0.0, 1.0, 1.0], "repeated coordinates"),
    ],
)
def test_from_matrix(b, points, message):
    with pytest.raises(jp.InputError, match=message):
        jp.System.from_matrix(np.eye(3), b, points)


def test_a_space_time_mesh_takes_no_second_time_derivative():
    with pytest.raises(jp.InputError, match="add a field"):
        fem.system(MESH.extrude([0, 1]), fem.Field("u", initial=0.0), lambda u, v, at: u.dtt * v.val)
