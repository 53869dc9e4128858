"""Runge-Kutta marches, against closed forms that the mesh holds exactly, so that all error is the steps'."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxprec as jp
from jaxprec import fdm, fem

LINE = jp.Mesh.box(0, 1, 4)
POINTS = np.random.default_rng(0).uniform(size=(300, 2))
TIMES = np.linspace(0, 1, 3)


def line(form, **conditions):
    return fem.system(LINE, fem.Field("u", degree=2, **conditions), form)


def stiff(x, t, xp=np):
    return (1 + x**2) * (xp.sin(9 * t) + xp.exp(-30 * t))


def relaxing(u, v, at):
    rate = jax.grad(stiff, 1)(at.x[0], at.t, jnp)
    return (u.dt - rate + 1e4 * at.x[0] * (u.val - stiff(at.x[0], at.t, jnp))) * v.val


SPRING = line(lambda u, v, at: (u.dtt + 400 * u.val) * v.val + u.grad @ v.grad, initial=1.0)
LOGISTIC = line(lambda u, v, at: (u.dt - 12 * u.val * (1 - u.val)) * v.val + u.grad @ v.grad, initial=0.1)
CLOSED_FORMS = {
    "stiff": (line(relaxing, initial=lambda at: 1 + at.x[0] ** 2), stiff),
    "oscillatory": (SPRING, lambda x, t: np.cos(20 * t)),
    "nonlinear": (LOGISTIC, lambda x, t: 1 / (1 + 9 * np.exp(-12 * t))),
}
HEAT = fem.system(
    jp.Mesh.box(0, 1, 24),
    fem.Field("u", initial=lambda at: jnp.sin(jnp.pi * at.x[0]), dirichlet={"boundary": 0.0}),
    lambda u, v, at: u.dt * v.val + 0.2 * u.grad @ v.grad,
)


def cooling(x, t):
    return np.sin(np.pi * x) * np.exp(-0.2 * np.pi**2 * t)


def error(solution, exact, points=POINTS):
    with jax.enable_x64(True):
        values = np.asarray(solution(points)).ravel()
    return np.linalg.norm(values - exact(*points.T)) / np.linalg.norm(values)


@pytest.fixture(scope="module")
def cooled():
    return jp.solve(HEAT, jp.March(TIMES, tol=1e-7))


@pytest.mark.parametrize("name", CLOSED_FORMS)
def test_the_tolerance_holds_between_the_kept_times(name):
    system, exact = CLOSED_FORMS[name]
    steps = []
    for tol in (1e-3, 1e-6, 1e-8):
        solution = jp.solve(system, jp.March(TIMES, jp.Direct(), tol=tol))
        assert error(solution, exact) < tol
        np.testing.assert_array_equal(solution.times, TIMES)
        steps.append(solution.report.time_steps)
    assert steps[0] < steps[1] < 100


@pytest.mark.parametrize(
    ("name", "scheme", "steps"),
    [
        ("nonlinear", jp.RadauIIA(2), 32),
        ("nonlinear", jp.RadauIIA(3), 32),
        ("oscillatory", jp.GaussLegendre(2), 32),
        ("oscillatory", jp.GaussLegendre(3), 16),
    ],
)
def test_a_scheme_has_its_order_at_the_steps_and_one_more_than_its_stages_between(name, scheme, steps):
    system, exact = CLOSED_FORMS[name]
    errors = []
    for count in (steps, 2 * steps):
        solution = jp.solve(system, jp.March(np.linspace(0, 1, count + 1), jp.Direct(), scheme=scheme))
        ends = np.c_[np.zeros(steps + 1), np.linspace(0, 1, steps + 1)]
        errors.append([error(solution, exact, ends), error(solution, exact)])
    at_steps, between = np.log2(np.divide(*errors))
    assert at_steps == pytest.approx(scheme.order, abs=0.3)
    assert between > scheme.stages + 0.7


def test_gauss_keeps_the_energy_at_long_steps_and_radau_does_not():
    """The values of an undamped mode have u(t)² − u(t − h) u(t + h) constant, in proportion to its energy."""

    def share_left(scheme):
        u = jp.solve(SPRING, jp.March(np.linspace(0, 5, 26), jp.Direct(), scheme=scheme)).values[:, 0]
        energies = u[1:-1] ** 2 - u[:-2] * u[2:]
        return energies[-1] / energies[0]

    assert share_left(jp.GaussLegendre(2)) == pytest.approx(1, abs=1e-8)
    assert share_left(jp.RadauIIA(2)) < 0.1


def test_a_short_pulse_that_the_times_resolve_is_not_stepped_over():
    system = line(lambda u, v, at: (u.dt - jnp.exp(-(((at.t - 0.71) / 0.004) ** 2))) * v.val, initial=0.0)
    solution = jp.solve(system, jp.March(np.linspace(0, 1, 201), jp.Direct(), tol=1e-6))
    np.testing.assert_allclose(solution.values[-1], 0.004 * np.sqrt(np.pi), rtol=1e-5)
    assert solution.report.time_steps < 200


def test_a_blow_up_is_named_with_its_time():
    system = line(lambda u, v, at: (u.dt - u.val**2) * v.val, initial=2.0)
    with pytest.raises(jp.DivergenceError, match=r"At t = 0\.(5|4999).* blows up"):
        jp.solve(system, jp.March(TIMES, jp.Direct(), tol=1e-3))


def test_a_flow_has_its_pressure_from_the_start():
    """Plane Poiseuille flow that swings, with the force that makes it so."""

    def velocity(at):
        return jnp.cos(3 * at.t) * at.x[1] * (1 - at.x[1]), 0.0

    def force(at):
        return -3 * jnp.sin(3 * at.t) * at.x[1] * (1 - at.x[1]), 0.0

    walls = dict.fromkeys(["left", "top", "bottom"], velocity)
    fields = [fem.Field("u", shape=(2,), degree=2, initial=velocity, dirichlet=walls), fem.Field("p")]
    system = fem.system(jp.Mesh.box([0, 0], [1, 1], 2), fields, fem.navier_stokes(0.5, force, steady=False))
    solution = jp.solve(system, jp.March(TIMES, jp.Direct(), tol=1e-6))
    t = np.linspace(0, 1, 12)
    pressure = solution(np.c_[np.full((12, 2), 0.25), t])[:, 2]
    np.testing.assert_allclose(pressure, 0.75 * np.cos(3 * t), atol=1e-4)


def test_the_default_outdoes_the_mesh_and_knows_its_error(cooled):
    direct = jp.solve(HEAT, jp.March(TIMES, jp.Direct(), tol=1e-7))
    assert error(cooled, cooling) < 1e-7 < 1e-3 < error(direct, cooling)
    assert cooled.report.stopped == "tolerance" and cooled.report.error < 1e-6


def test_the_default_on_a_grid():
    system = fdm.system(
        jp.Grid.box(0, 1, 24),
        fdm.Field("u", initial=lambda at: jnp.sin(jnp.pi * at.x[0]), dirichlet={"boundary": 0.0}),
        lambda u, at: u.dt - 0.2 * u.laplacian,
    )
    assert error(jp.solve(system, jp.March(TIMES, tol=1e-6)), cooling) < 1e-6


def test_the_weights_do_not_grow_with_the_kept_times(cooled):
    dense = jp.solve(HEAT, jp.March(np.linspace(0, 1, 501), tol=1e-7))
    assert dense.report.parameters == cooled.report.parameters
    np.testing.assert_allclose(dense.values[333], cooling(dense.points[:, 0], 0.666), atol=1e-7)


def test_the_solution_is_read_like_any_other(cooled, tmp_path):
    point = np.array([0.3, 0.4])
    decay = 0.2 * np.pi**2
    slopes = cooling(*point) * np.array([np.pi / np.tan(0.3 * np.pi), -decay])
    np.testing.assert_allclose(np.ravel(cooled.grad(point[None])), slopes, rtol=1e-4)
    np.testing.assert_allclose(jax.jit(jax.grad(lambda x: cooled(x[None]).sum()))(point), slopes, rtol=1e-3)
    heat = 2 / np.pi * np.exp(-decay * TIMES)
    np.testing.assert_allclose(cooled.integrate(lambda u, at: u.dt), -decay * heat, rtol=1e-4)
    np.testing.assert_allclose(np.ravel(abs(HEAT.reaction(cooled, "boundary"))), decay * heat, rtol=1e-4)
    cooled.save(tmp_path / "u")
    np.testing.assert_array_equal(jp.load(tmp_path / "u")(POINTS), cooled(POINTS))
    cooled.export(tmp_path / "u.pvd")
    assert len(list(tmp_path.rglob("*.vtu"))) == len(TIMES)
    later = jp.solve(HEAT, jp.March([1, 2], tol=1e-6), start=cooled)
    assert error(later, cooling, POINTS + np.array([0, 1])) < 1e-5


@pytest.mark.parametrize(("system", "inner"), [(LOGISTIC, jp.Direct()), (HEAT, None)])
def test_a_march_resumes_to_the_same_result(system, inner, solve_keeping_checkpoints):
    march = jp.March(TIMES, inner, tol=1e-5)
    unbroken, checkpoints = solve_keeping_checkpoints(system, march)
    seen = []
    resumed = jp.solve(system, march, checkpoint=checkpoints[2], callback=seen.append)
    np.testing.assert_allclose(resumed.values, unbroken.values, rtol=0, atol=1e-12)
    assert seen[0].report.time_steps == 4


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"tol": 0}, "relative error"),
        ({"tol": 1e-3, "scheme": "bdf2"}, "takes fixed steps"),
        ({"tol": 1e-3, "window": 4}, "window= is for"),
    ],
)
def test_what_cannot_be_combined_is_refused(settings, message):
    with pytest.raises(jp.InputError, match=message):
        jp.solve(HEAT, jp.March(TIMES, **settings))


def test_a_network_takes_the_steps_that_a_tolerance_chooses():
    u = fem.Field("u", degree=5, initial=lambda at: jnp.sin(np.pi * at.x[0]), dirichlet={"boundary": 0.0})
    rod = fem.system(jp.Mesh.box(0, 1, 12), u, lambda u, v, at: u.dt * v.val + 0.1 * u.grad @ v.grad)
    solution = jp.solve(rod, jp.March([0, 1], tol=1e-3), net=jp.LocalMLPs())
    x, t = np.random.default_rng(0).uniform(size=(2, 300))
    exact = np.sin(np.pi * x) * np.exp(-0.1 * np.pi**2 * t)
    error = np.linalg.norm(solution(np.c_[x, t])[:, 0] - exact) / np.linalg.norm(exact)
    assert isinstance(solution.net, jp.LocalMLPs) and solution.report.time_steps > 1
    assert error < 1e-3 and solution.report.error == pytest.approx(error, rel=0.6)
