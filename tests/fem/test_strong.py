"""Strong forms on a mesh."""

import jax.numpy as jnp
import numpy as np
import pytest

import jaxprec as jp
from jaxprec import fdm, fem


@pytest.fixture(scope="module")
def mesh():
    box = jp.Mesh.box([0, 0], [1, 1], 4)
    is_inner = ((box.points > 0) & (box.points < 1)).all(axis=1, keepdims=True)
    points = box.points + is_inner * np.random.default_rng(0).uniform(-0.05, 0.05, box.points.shape)
    return jp.Mesh(points, box.cells, box.boundaries, {"low": np.arange(10)})


def insulated(u, at):
    return u.grad @ at.normal


def direct_values(system):
    return jp.solve(system, jp.Direct()).values


@pytest.mark.parametrize("degree", [1, 3])
def test_a_variable_coefficient_and_a_robin_condition_give_the_weak_forms_answer(mesh, degree):
    def k(at):
        return 1 + at.x[0] * at.x[1]

    u = fem.Field("u", degree=degree, dirichlet={"left": 0.0, "bottom": 0.0})
    strong = fem.strong(
        mesh,
        u,
        lambda u, at: -k(at) * (u.d(0, 0) + u.d(1, 1)) - at.x[::-1] @ u.grad - 1,
        on={"right": insulated, "top": lambda u, at: 5 * (k(at) * u.d(1) + 2 * u.val - 1)},
    )
    weak = fem.system(mesh, u, fem.heat(k, source=1.0), on={"top": lambda u, v, at: (2 * u.val - 1) * v.val})
    np.testing.assert_allclose(direct_values(strong), direct_values(weak), atol=1e-8)


def test_where_a_coefficient_jumps_the_flux_is_continuous(mesh):
    u = fem.Field("u", degree=2, dirichlet={"boundary": 0.0})
    k = {"low": 30.0, ...: 1.0}
    strong = fem.strong(mesh, u, lambda u, at: at.by_region(k) * u.laplacian + 1)
    weak = fem.system(mesh, u, fem.heat(k, source=1.0))
    np.testing.assert_allclose(direct_values(strong), direct_values(weak), atol=1e-10)
    with pytest.raises(jp.InputError, match="needs a weak form"):
        strong.reaction(jp.solve(strong, jp.Direct()), "boundary")


def test_a_minimal_surface_meets_its_tolerance(mesh):
    def scherk(x):
        return jnp.log(jnp.cos(x[1]) / jnp.cos(x[0]))

    def residual(u, at):
        return (1 + u.grad @ u.grad) * u.laplacian - u.grad @ u.hess @ u.grad

    u = fem.Field("u", degree=2, dirichlet={"boundary": lambda at: scherk(at.x)})
    solution = jp.solve(fem.strong(mesh, u, residual), jp.Auto(1e-5))
    assert solution.integrate(lambda u, at: (u.val - scherk(at.x)) ** 2) ** 0.5 < 0.25e-5


def test_a_channel_takes_a_grids_fields_and_a_free_outlet(mesh):
    def residual(fields, at):
        u, p = fields
        return u.grad @ u.val + p.grad - 0.1 * u.laplacian, jnp.trace(u.grad)

    def parabola(at):
        return at.x[1] * (1 - at.x[1]), 0.0

    fields = [
        fdm.Field("u", shape=(2,), dirichlet=dict.fromkeys(["left", "top", "bottom"], parabola)),
        fdm.Field("p"),
    ]
    outlet = {"right": lambda f, at: (0.1 * f[0].grad @ at.normal - f[1].val * at.normal, None)}
    system = fem.strong(mesh, fields, residual, on=outlet)
    assert system.interpolant.degrees == [2, 1]
    np.testing.assert_allclose(jp.solve(system, jp.Direct())([0.4, 0.5]), [0.25, 0, 0.12], atol=1e-8)


@pytest.mark.parametrize("is_marched", [True, False])
def test_a_complex_wave_crosses_periodic_sides(is_marched):
    line = jp.Mesh.box(0, 2 * np.pi, 6)
    times = np.linspace(0, 0.5, 3)
    u = fem.Field("u", degree=4, periodic=[("left", "right")], initial=lambda at: jnp.exp(1j * at.x[0]))
    system = fem.strong(
        line if is_marched else line.extrude(times), u, lambda u, at: u.dt - (1 + 1j) * u.laplacian
    )
    solution = jp.solve(system, jp.March(times, jp.Direct(), tol=1e-6) if is_marched else jp.Direct())
    assert solution([0.1, 0.5])[0] == pytest.approx(np.exp(0.1j - (1 + 1j) / 2), abs=3e-4)


def test_a_network_trains_on_its_own_second_derivatives():
    u = fem.Field("u", degree=2, dirichlet={"boundary": 0.0})
    system = fem.strong(jp.Mesh.box(0, np.pi, 8), u, lambda u, at: u.laplacian + jnp.sin(at.x[0]))
    net = jp.MLP(1, 1, width=6, depth=1)
    solution = jp.solve(system, jp.GaussNewton(40), net=net, objective="variational", dtype=np.float64)
    assert solution([1.0])[0] == pytest.approx(np.sin(1), abs=1e-3)


@pytest.mark.parametrize(
    ("form", "on", "message"),
    [
        (lambda u, at: u.laplacian, None, r"no boundary condition at \[1"),
        (lambda u, at: u.laplacian, {"right": lambda u, at: u.val - 1}, "dirichlet="),
        (lambda u, at: u.laplacian, {"right": [insulated, insulated]}, "fourth order"),
        (lambda u, at: u.d(0, 0, 0), None, "second order"),
        (lambda u, at: u.d(0), {"right": insulated}, "no second derivative"),
        (lambda u, at: u.hess, None, "of shape"),
        (lambda u, at: None, None, "needs a residual"),
    ],
)
def test_an_unusable_form_is_named(mesh, form, on, message):
    with pytest.raises(jp.InputError, match=message):
        fem.strong(mesh, fem.Field("u", dirichlet=dict.fromkeys(["left", "top", "bottom"], 0.0)), form, on=on)


def test_a_flow_on_a_grid_is_sent_to_the_mesh():
    fields = [
        fdm.Field("u", shape=(2,), dirichlet={"boundary": 0.0}),
        fdm.Field("p", dirichlet={"right": 0.0}),
    ]
    with pytest.raises(jp.InputError, match=r"field 'p' at \[0.0, 0.0\].*fem.strong"):
        fdm.system(
            jp.Grid.box([0, 0], [1, 1], 4),
            fields,
            lambda f, at: (f[1].grad - f[0].laplacian, jnp.trace(f[0].grad)),
        )
