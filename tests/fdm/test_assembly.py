"""The matrix, JAX's transformations, and bad input."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxprec import fdm
from jaxprec.errors import InputError
from jaxprec.linalg import to_scipy
from jaxprec.mesh import Mesh

GRID = fdm.Grid.box(0, [1, 1], 6)
HELD = fdm.Field("u", dirichlet={"boundary": 0.0})
precisions = pytest.mark.parametrize("x64", [False, True])


def poisson(u, at):
    return -u.laplacian - 1


def neumann(u, at):
    return u.grad @ at.normal


@precisions
def test_the_five_point_stencil_in_float64_whatever_the_flag(x64):
    with jax.enable_x64(x64):
        system = fdm.system(GRID, HELD, poisson)
        assert jax.config.jax_enable_x64 == x64
        A, b = fdm.assemble(GRID, HELD, poisson)
        residual = system.residual(np.ones(49))
    assert system.is_linear and system.matrix.dtype == system.rhs.dtype == np.float64
    assert system.matrix.nse == 5 * 25 + 24
    matrix = to_scipy(system.matrix).toarray()
    np.testing.assert_allclose(matrix[24, [17, 23, 24, 25, 31]], [-36, -36, 144, -36, -36], rtol=1e-13)
    np.testing.assert_equal(matrix[0], np.eye(49)[0])
    assert residual.dtype == np.float64
    assert A.dtype == b.dtype == (np.float64 if x64 else np.float32)
    np.testing.assert_allclose(to_scipy(A).toarray(), matrix, rtol=1e-6)
    np.testing.assert_allclose(residual, matrix.sum(axis=1) - np.asarray(b), atol=1e-4)


def test_fields_couple_only_through_the_derivatives_in_their_own_equations():
    fields = [HELD, fdm.Field("v", dirichlet={"boundary": 0.0})]
    system = fdm.system(GRID, fields, lambda f, at: (f[0].d(0, 0) + f[1].val, f[1].d(1, 1)))
    assert system.matrix.nse == (4 + 3) * 25 + 2 * 24


def test_the_jacobian_is_the_residuals_derivative():
    def form(fields, at):
        u, p = fields
        return -u.laplacian + u.grad @ u.val + p.grad, jnp.sin(p.val) + jnp.trace(u.grad)

    def slip(fields, at):
        return (fields[0].d(1)[0] + fields[1].val ** 2, None), None

    velocity = fdm.Field(
        "u", shape=(2,), periodic=[("left", "right")], dirichlet={"top": 1.0, "bottom": (None, 0)}
    )
    system = fdm.system(GRID, [velocity, fdm.Field("p", pin=((0, 0), 0.0))], form, on={"bottom": slip})
    assert not system.is_linear
    u, step = np.random.default_rng(0).normal(size=(2, system.size))
    with jax.enable_x64(True):
        difference = (system.residual(u + 1e-6 * step) - system.residual(u - 1e-6 * step)) / 2e-6
        np.testing.assert_allclose(to_scipy(system.jacobian(u)) @ step, difference, atol=1e-6)


def test_a_nonlinear_condition_makes_the_system_nonlinear():
    assert not fdm.system(
        GRID, fdm.Field("u"), poisson, on={"boundary": lambda u, at: u.val**4 + u.val}
    ).is_linear


def test_the_equation_is_not_evaluated_where_a_condition_replaces_it():
    system = fdm.system(GRID, HELD, lambda u, at: u.laplacian + u.d(0) / at.x[0])
    assert np.isfinite(to_scipy(system.matrix).data).all()


def test_the_later_condition_takes_a_corner_and_only_its_own_side():
    on = {"boundary": lambda u, at: u.val - at.normal @ jnp.array([1, 2]), "right": lambda u, at: u.val - 7}
    rhs = fdm.system(GRID, fdm.Field("u", dirichlet={"bottom": 5.0}), poisson, on=on).rhs.reshape(7, 7)
    assert rhs[-1].tolist() == [5, 7, 7, 7, 7, 7, 7]
    assert rhs[1:-1, -1].tolist() == [2] * 5 and rhs[0, 1:-1].tolist() == [-1] * 5


@precisions
def test_assembly_is_differentiable_in_coefficients_and_boundary_data(x64):
    def energy(theta):
        A, b = fdm.assemble(
            GRID,
            fdm.Field("u", dirichlet={"left": theta[0]}),
            lambda u, at: -jnp.exp(theta[1] * at.x[0]) * u.laplacian - theta[2],
            on={"boundary": lambda u, at: u.grad @ at.normal + theta[3] * u.val},
        )
        return (jnp.linalg.solve(A.todense(), b) ** 2).mean()

    with jax.enable_x64(x64):
        theta = jnp.array([0.5, 0.3, 2.0, 1.5])
        step = 1e-5 if x64 else 2e-2
        around = jax.jit(jax.vmap(energy))(theta + step * jnp.vstack([jnp.eye(4), -jnp.eye(4)]))
        gradient = jax.jit(jax.grad(energy))(theta)
        np.testing.assert_allclose(
            gradient, (around[:4] - around[4:]) / (2 * step), rtol=1e-6 if x64 else 1e-2
        )


def beam(u, at):
    return u.d(0, 0, 0, 0)


VECTOR = fdm.Field("u", shape=(2,), dirichlet={"boundary": 0.0})
THREE_SIDES = fdm.Field("u", dirichlet=dict.fromkeys(["left", "right", "bottom"], 0.0))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"fields": THREE_SIDES}, "needs a condition on the side 'top'"),
        (
            {"fields": THREE_SIDES, "on": {lambda x: x[0] < 0.5: neumann}},
            r"'top', but has none at \[0.5 1. \]",
        ),
        ({"form": beam, "on": {"left": neumann}}, "two conditions on the side 'right', but has one"),
        ({"fields": fdm.Field("u"), "form": lambda u, at: u.d(1) + u.val}, "on 'bottom' or 'top'"),
        ({"on": {"left": neumann}}, "'left' has no effect"),
        ({"fields": THREE_SIDES, "on": {"top": [neumann, neumann]}}, "'top' has no effect"),
        ({"fields": THREE_SIDES, "on": {"tpo": neumann}}, "Did you mean 'top'"),
        ({"fields": THREE_SIDES, "on": {"top": 0.0}}, "must be a function"),
        ({"fields": THREE_SIDES, "on": {"top": lambda u, at: 1.0}}, "does not involve u"),
        ({"fields": THREE_SIDES, "on": {"top": lambda u, at: u.grad}}, r"'top' must return .* shape \(2,\)"),
        ({"on": neumann}, "must map boundaries"),
        ({"fields": fdm.Field("u", periodic=[("left", "top")])}, "opposite sides"),
        ({"form": lambda u, at: u.laplacian - at.x}, r"shape \(\) for field 'u'.* shape \(2,\)"),
        ({"form": lambda u, at: None}, "returned None"),
        ({"form": lambda u, at: 1j * u.laplacian}, "real residual"),
        ({"form": lambda u, at: u.d(2)}, r"d\(2\) is no derivative"),
        ({"form": lambda u, at: u.d(0, 0, 0, 0, 0)}, "up to 4 axes"),
        ({"form": neumann}, "at.normal exists only"),
        ({"form": lambda u, at: u.laplacian - jnp.log(at.x[0] - 0.4)}, "source .* NaN"),
        ({"fields": VECTOR, "form": lambda u, at: u.laplacian[0]}, r"shape \(2,\) for field"),
        ({"fields": VECTOR, "form": lambda u, at: (u.laplacian[0], u.val)}, "parts of shapes"),
        ({"fields": [HELD], "form": lambda f, at: f[0].laplacian}, "a tuple of 1 residuals"),
        ({"accuracy": 3}, "accuracy=3"),
        ({"accuracy": 6}, "needs 8 nodes along axis ., but the grid has 7"),
        ({"grid": Mesh.from_grid(GRID)}, "need a Grid"),
    ],
)
def test_bad_input_is_refused_with_the_cause(change, cause):
    with pytest.raises(InputError, match=cause):
        fdm.system(**{"grid": GRID, "fields": HELD, "form": poisson} | change)
