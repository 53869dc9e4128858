"""Each stiffness and its mass are one system with other args, so that it is compiled once."""

import jax.numpy as jnp
import numpy as np
import pytest

import jaxprec as jp
from jaxprec import fdm, fem
from jaxprec.linalg import to_scipy


def pair(mesh, field):
    def form(u, v, at):
        return at.args["k"] * u.grad @ v.grad + (at.args["c"] * u.grad[0] + at.args["m"] * u.val) * v.val

    stiffness = fem.system(mesh, field, form, args={"k": 1.0, "c": 0.0, "m": 0.0})
    return stiffness, stiffness.at(k=0.0, m=1.0)


def test_the_l_shape(tmp_path):
    """Trefethen and Betcke give 9.6397238440219, and the third is 2π²."""
    half = np.r_[0.15 ** np.arange(5, 0, -1), 0.5, 1]
    box = jp.Mesh.from_grid(jp.Grid(*[np.r_[-half[::-1], 0, half]] * 2), cell="quad")
    mesh = jp.Mesh.from_arrays(box.points, box.cells[(box.points[box.cells].mean(axis=1) < 0).any(axis=1)])
    values, modes = jp.eigenmodes(*pair(mesh, fem.Field("u", degree=5, dirichlet={"boundary": 7.0})), k=3)
    np.testing.assert_allclose(values[[0, 2]], [9.6397238440219, 2 * np.pi**2], rtol=1e-6)
    modes[0].save(tmp_path / "mode")
    mode = jp.load(tmp_path / "mode")
    assert mode.integrate(lambda u, at: (u.val**2, u.grad @ u.grad)) == pytest.approx((1, values[0]))
    assert mode.values.min() > -1e-6
    assert abs(modes[2]([-0.5, 0.5])) == pytest.approx(2 / np.sqrt(3), rel=1e-4)


def test_a_torus_has_a_rigid_mode_and_fourfold_ones():
    u = fem.Field("u", degree=2, periodic=[("left", "right"), ("bottom", "top")])
    stiffness, mass = pair(jp.Mesh.box([0, 0], 2 * np.pi, 12, cell="quad"), u)
    values, modes = jp.eigenmodes(stiffness, mass, k=9)
    np.testing.assert_allclose(values, [0, 1, 1, 1, 1, 2, 2, 2, 2], rtol=2e-4)
    x = np.array([mode.values for mode in modes])
    free = (mass.points < 6.28).all(axis=1)  # the other rows are those of the constraints
    np.testing.assert_allclose(x[:, free] @ (to_scipy(mass.matrix) @ x.T)[free], np.eye(9), atol=1e-10)
    assert jp.eigenmodes(stiffness, mass, k=4, shift=values[5])[0] == pytest.approx(values[5:])
    assert jp.eigenmodes(stiffness.at(m=-30.0), mass, k=2)[0] == pytest.approx(values[:2] - 30)
    with pytest.raises(jp.InputError, match="complex"):
        jp.eigenmodes(stiffness.at(c=1.0), mass)
    with pytest.raises(jp.InputError, match="more than the 576 modes"):
        jp.eigenmodes(stiffness, mass, k=577)


def test_stokes_flow_has_a_singular_mass():
    """The unit square's first eigenvalue is 52.3447, that of a clamped plate's buckling."""

    def form(fields, tests, at):
        (u, p), (v, q) = fields, tests
        stokes = jnp.vdot(u.grad, v.grad) - p.val * jnp.trace(v.grad) + q.val * jnp.trace(u.grad)
        return at.args["k"] * stokes + (1 - at.args["k"]) * u.val @ v.val

    fields = [
        fem.Field("u", shape=(2,), degree=2, dirichlet={"boundary": 0.0}),
        fem.Field("p", pin=([0, 0], 0)),
    ]
    stiffness = fem.system(jp.Mesh.box([0, 0], 1, 10), fields, form, args={"k": 1.0})
    assert jp.eigenmodes(stiffness, stiffness.at(k=0.0), k=1)[0] == pytest.approx([52.3447], rel=1e-3)


def test_a_grid_with_convection_and_a_robin_condition():
    """u = eˣ sin((n + ½) x) solves −u'' + 2 u' = λ u with u' = u at π, for λ = 1 + (n + ½)²."""
    grid = jp.Grid.box(0, np.pi, 60)
    u = fdm.Field("u", dirichlet={"left": 0.0})
    robin = {"right": lambda u, at: u.d(0) - u.val}
    stiffness = fdm.system(grid, u, lambda u, at: 2 * u.d(0) - u.d(0, 0), on=robin, accuracy=6)
    values, modes = jp.eigenmodes(stiffness, fdm.system(grid, u, lambda u, at: u.val), k=3)
    np.testing.assert_allclose(values, 1 + np.arange(0.5, 3) ** 2, rtol=1e-4)
    assert np.trapezoid(modes[0].values ** 2, dx=np.pi / 60) == pytest.approx(1)


def test_a_chain_with_no_diagonal_has_its_lowest_values_in_any_units():
    n = 200
    chain = np.diag(-np.ones(n - 1), 1) + np.diag(-np.ones(n - 1), -1)
    for unit in 1, 1e30, 1e-30:
        K, M = (jp.System.from_matrix(A, np.zeros(n), np.arange(n)) for A in (unit * chain, 2 * np.eye(n)))
        np.testing.assert_allclose(
            jp.eigenmodes(K, M, 3)[0] / unit, -np.cos(np.arange(1, 4) * np.pi / 201), rtol=1e-10
        )


def test_a_slender_free_strip_has_three_rigid_modes():
    mesh = jp.Mesh.box([0, 0], [1e4, 1], [100, 1], cell="quad")
    u = fem.Field("u", shape=(2,), degree=2)
    forms = fem.elasticity(1.0, 0.0, plane="stress"), lambda u, v, at: u.val @ v.val
    values, _ = jp.eigenmodes(*(fem.system(mesh, u, form) for form in forms), 4)
    np.testing.assert_allclose(values, [0, 0, 0, 4.73004**4 / 12e16], rtol=1e-3)
