"""The default solve against closed forms, between the nodes, beside Direct() on the same mesh."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxprec as jp
from jaxprec import fem, memory
from jaxprec.adapt import two_level

PI = np.pi

pytestmark = pytest.mark.usefixtures("double_precision")


def inside(dim, count=3000):
    return np.random.default_rng(0).uniform(0, 1, (count, dim))


def rms(x):
    return np.sqrt(np.mean(x**2))


def error(values, true):
    """The relative error, as the report defines it."""
    values = np.reshape(values, (len(true), -1))
    true = np.reshape(true, (len(true), -1))
    return np.linalg.norm(values - true) / min(np.linalg.norm(true), 2 * np.linalg.norm(true - true.mean(0)))


def gains(system, exact, x, weight=1.0):
    """The solution, and Direct()'s error over its own in the values and in the gradients times `weight`."""
    ours, direct = jp.solve(system), jp.solve(system, jp.Direct())
    values, gradients = jax.jit(jax.vmap(jax.value_and_grad(exact)))(x)
    slopes = np.hstack([(direct(x + 1e-7 * axis) - direct(x)) / 1e-7 for axis in np.eye(x.shape[1])])
    assert 1 / 4 < ours.report.error / error(ours(x), values) < 10
    in_values = error(direct(x), values) / error(ours(x), values)
    in_gradients = rms(weight * (slopes - gradients)) / rms(weight * (ours.grad(x)[:, 0] - gradients))
    return ours, in_values, in_gradients


def wave(x):
    return jnp.sin(2 * PI * x[0] + 1) * jnp.cos(3 * x[1] - 1)


@pytest.fixture(scope="module")
def mixed():
    """Periodic, Dirichlet and Robin conditions, for offset + unit · wave, carried by a wind."""

    def exact(at):
        return at.args["offset"] + at.args["unit"] * wave(at.x)

    def form(u, v, at):
        slope = at.args["unit"] * jax.grad(wave)(at.x)
        wind = at.args["wind"] * jnp.array([1, 0.4])
        source = (4 * PI**2 + 9) * at.args["unit"] * wave(at.x) + wind @ slope
        return u.grad @ v.grad + (wind @ u.grad - source) * v.val

    def robin(u, v, at):
        return (u.val - exact(at) - at.args["unit"] * jax.grad(wave)(at.x) @ at.normal) * v.val

    u = fem.Field("u", periodic=[("left", "right")], dirichlet={"bottom": exact})
    args = {"offset": 0.0, "unit": 1.0, "wind": 0.0}
    return fem.system(jp.Mesh.box([0, 0], [1, 1], 20), u, form, on={"top": robin}, args=args)


def test_a_smooth_solution_is_far_beyond_the_mesh(mixed):
    ours, in_values, in_gradients = gains(mixed, wave, inside(2))
    assert in_values > 10_000 and in_gradients > 3000
    assert error(ours(inside(2)), jax.vmap(wave)(inside(2))) < 1e-6 and ours.net is None
    assert "no network; degree 4" in str(ours.report)
    np.testing.assert_allclose(ours.values, jax.vmap(wave)(mixed.points), atol=1e-6)
    assert ours.report.stopped == "tolerance"
    direct = jp.solve(mixed, jp.Direct()).values
    assert ours.report.distance == pytest.approx(rms(ours.values - direct) / np.std(direct), rel=0.05)
    edge = inside(2, 50) * [1, 0]
    np.testing.assert_allclose(ours(edge)[:, 0], jax.vmap(wave)(edge), atol=1e-5)


def test_a_loose_tolerance_stops_early_and_a_tight_one_goes_on(mixed):
    x = inside(2)
    degrees = []
    for tol in (1e-1, 1e-4, 1e-9):
        solution = jp.solve(mixed, jp.Auto(tol, refine=False))
        assert solution.report.stopped == "tolerance" and error(solution(x), jax.vmap(wave)(x)) < tol
        degrees.append(solution.report.degrees["u"])
    assert degrees == sorted(set(degrees)) and degrees[0] == 2


def test_every_degree_sees_the_users_functions_as_they_were():
    state = {"value": 1.0, "edge": 0.0}
    held = {lambda x: x[0] == state["edge"]: lambda at: state["value"] + 0 * at.x[0]}
    u = fem.Field("u", dirichlet=held)
    system = fem.system(jp.Mesh.box(0, 1, 3), u, lambda u, v, at: u.grad @ v.grad - state["value"] * v.val)
    state.update(value=5.0, edge=1.0)
    x = inside(1, 20)
    np.testing.assert_allclose(jp.solve(system)(x), 1 + x - x**2 / 2, atol=1e-12)


def test_a_penalty_on_the_cells_size_stays_stable_at_a_high_degree():
    def nitsche(u, v, at):
        miss = u.val - wave(at.x)
        return (12 / at.h * v.val - v.grad @ at.normal) * miss - u.grad @ at.normal * v.val

    def form(u, v, at):
        return u.grad @ v.grad - (4 * PI**2 + 9) * wave(at.x) * v.val

    system = fem.system(jp.Mesh.box([0, 0], [1, 1], 6), fem.Field("u"), form, on={"boundary": nitsche})
    assert error(jp.solve(system, jp.Auto(1e-7))(inside(2)), jax.vmap(wave)(inside(2))) < 1e-7


@pytest.mark.parametrize(("offset", "unit"), [(300, 0.01), (1e5, 1), (0, 1e-9), (0, 1e9)])
def test_an_offset_or_a_unit_changes_no_error(mixed, offset, unit):
    plain = jp.solve(mixed)
    moved = jp.solve(mixed.at(offset=offset, unit=unit))
    x = inside(2)
    true = jax.vmap(wave)(x)
    assert 1 / 2 < error((moved(x) - offset) / unit, true) / error(plain(x), true) < 2
    assert 1 / 3 < moved.report.error / plain.report.error < 2


def test_convection_costs_no_accuracy(mixed):
    assert min(gains(mixed.at(wind=1e3), wave, inside(2))[1:]) > 1000


def test_a_weak_preconditioner_costs_no_accuracy(mixed):
    weak = jp.solve(mixed, jp.Auto(preconditioner=jp.jacobi))
    x = inside(2)
    assert weak.report.preconditioner == "Jacobi"
    assert error(weak(x), jax.vmap(wave)(x)) < 1e-6


def test_too_few_degrees_are_not_called_tolerance(mixed):
    with pytest.warns(RuntimeWarning, match="does not safely meet tol=1e-06"):
        cut = jp.solve(mixed, jp.Auto(1e-6, steps=1))
    assert cut.report.stopped == "steps"
    assert cut.report.error > 1e-6


def test_a_solution_of_zero_or_a_constant_has_no_error(mixed):
    for offset in (0.0, 5.0):
        flat = jp.solve(mixed.at(offset=offset, unit=0.0))
        np.testing.assert_allclose(flat(inside(2, 20)), offset, atol=1e-12)
        assert flat.report.stopped == "tolerance"


@pytest.fixture(scope="module")
def layered():
    def conductivity(x, place):
        return jnp.where(x[0] > place, 1e3, 1.0)

    def exact(x, place):
        return jnp.sin(3 * (x[0] - place)) * jnp.cos(2 * x[1]) / conductivity(x, place)

    def form(u, v, at):
        place = at.args["place"]
        k = conductivity(at.x, place)
        return k * (u.grad @ v.grad - 13 * exact(at.x, place) * v.val)

    u = fem.Field("u", dirichlet={"boundary": lambda at: exact(at.x, at.args["place"])})
    return fem.system(jp.Mesh.box([0, 0], [1, 1], 16), u, form, args={"place": 0.5}), exact


@pytest.mark.parametrize(("place", "least"), [(0.5, 3000), (0.53, 1 / 1.2), (0.56, 1 / 1.2)])
def test_a_jump_that_nobody_named(layered, place, least):
    """Along facets it does no harm. Inside cells no degree helps much, and the estimate shows that."""
    system, exact = layered
    x = inside(2)
    k = np.where(x[:, :1] > place, 1e3, 1)
    assert min(gains(system.at(place=place), lambda x: exact(x, place), x, k)[1:]) > least


def test_a_corner_that_the_mesh_misses_is_pointed_out():
    def exact(x):
        return ((x[0] - 0.5) ** 2 + x[1] ** 2 + 1e-300) ** 0.25 * jnp.cos(jnp.arctan2(x[1], x[0] - 0.5) / 2)

    held = {lambda x: not (x[1] == 0 and 0.5 < x[0] < 1): lambda at: exact(at.x)}
    system = fem.system(
        jp.Mesh.box([0, 0], [1, 1], 16), fem.Field("u", dirichlet=held), lambda u, v, at: u.grad @ v.grad
    )
    assert min(gains(system, exact, inside(2))[1:]) > 2
    with pytest.warns(RuntimeWarning, match=r"tol=1e-05.* near \(0\.[45]\d*, 0\.0\d*\)"):
        assert jp.solve(system, jp.Auto(1e-5, refine=False)).report.stopped == "stalled"


@pytest.mark.parametrize(("cell", "cells", "degree"), [(None, 5, 1), ("hex", 3, 2)])
def test_three_dimensions_with_each_degree_preconditioned_by_the_last(cell, cells, degree, monkeypatch):
    make_cycle = two_level.cycle
    cycles = []

    def recording(*arguments):
        cycles.append(make_cycle(*arguments))
        return cycles[-1]

    monkeypatch.setitem(two_level.LARGE, 3, 0)
    monkeypatch.setattr(two_level, "cycle", recording)

    def exact(x):
        return jnp.sin(2 * x[0] + x[1]) * jnp.cos(2 * x[2])

    u = fem.Field("u", degree=degree, dirichlet={"boundary": lambda at: exact(at.x)})
    mesh = jp.Mesh.box([0, 0, 0], [1, 1, 1], cells, cell=cell)
    system = fem.system(mesh, u, lambda u, v, at: u.grad @ v.grad - 9 * exact(at.x) * v.val)
    assert min(gains(system, exact, inside(3))[1:]) > 100
    assert len(cycles) > 1 and all(0 < cycle.taken < cycle.allowed for cycle in cycles)


def test_kovasznays_flow_at_atmospheric_pressure():
    rate = 20 - np.sqrt(400 + 4 * PI**2)

    def exact(x):
        decay = jnp.exp(rate * x[0])
        angle = 2 * PI * x[1]
        return jnp.array(
            [1 - decay * jnp.cos(angle), rate / 2 / PI * decay * jnp.sin(angle), 101325 - decay**2 / 2]
        )

    velocity = fem.Field("u", shape=(2,), degree=2, dirichlet={"boundary": lambda at: exact(at.x)[:2]})
    fields = [velocity, fem.Field("p", pin=((0, 0), 101324.5))]
    system = fem.system(jp.Mesh.box([0, 0], [1, 1], 6), fields, fem.navier_stokes(1 / 40))
    ours, direct = jp.solve(system), jp.solve(system, jp.Direct())
    x = inside(2)
    for name, part in (("u", np.s_[:, :2]), ("p", np.s_[:, 2:])):
        true = jax.vmap(exact)(x)[part]
        assert error(direct(x)[part], true) > 3000 * error(ours(x)[part], true)
        assert 1 / 3 < ours.report.errors[name] / error(ours(x)[part], true) < 10


def marched(system, exact, times, **settings):
    """The solution, its error at its levels, and Direct()'s."""
    x = np.c_[inside(1), np.random.default_rng(1).choice(times[1:], 3000)]
    ours, direct = (jp.solve(system, jp.March(times, inner, **settings)) for inner in (None, jp.Direct()))
    errors = [error(solution(x), exact(*x.T)) for solution in (ours, direct)]
    assert 1 / 2 < ours.report.error / errors[0] < 2
    return ours, *errors


def test_a_nonlinear_march_is_limited_by_its_time_step_and_says_so():
    def exact(x, t):
        return -jnp.tanh((x - 0.3 - t / 2) / 0.2) + 0.5

    u = fem.Field(
        "u", initial=lambda at: exact(at.x[0], at.t), dirichlet={"boundary": lambda at: exact(at.x[0], at.t)}
    )
    burgers = fem.system(
        jp.Mesh.box(0, 1, 40), u, lambda u, v, at: (u.dt + u.val * u.grad[0]) * v.val + 0.1 * u.grad @ v.grad
    )
    _, ours, theirs = marched(burgers, exact, np.linspace(0, 0.1, 61), scheme="crank-nicolson")
    assert theirs > 30 * ours
    coarse = marched(burgers, exact, np.linspace(0, 1, 9), scheme="bdf2")[0].report
    assert coarse.time_error == pytest.approx(coarse.error, rel=0.05)
    assert "time step" in coarse.advice


def test_a_march_with_no_scheme_chooses_its_steps():
    u = fem.Field(
        "u",
        initial=0.0,
        initial_rate=lambda at: 2 * PI * jnp.sin(2 * PI * at.x[0]),
        dirichlet={"boundary": 0.0},
    )
    string = fem.system(jp.Mesh.box(0, 1, 24), u, lambda u, v, at: u.dtt * v.val + u.grad @ v.grad)
    solution = jp.solve(string, jp.March([0, 0.5]))
    x = inside(2) * [1, 0.5]
    assert error(solution(x), np.sin(2 * PI * x).prod(axis=1)) < 1e-6
    assert solution.report.stopped == "tolerance" and 1 < solution.report.time_steps < 20


def test_a_problem_with_no_solution_raises():
    u = fem.Field("u", dirichlet={"boundary": 0.0})
    bratu = fem.system(
        jp.Mesh.box(0, 1, 30), u, lambda u, v, at: u.grad @ v.grad - 5 * jnp.exp(u.val) * v.val
    )
    with pytest.raises(jp.DivergenceError, match="has a solution"):
        jp.solve(bratu)


def test_a_degree_that_does_not_fit_in_memory_leaves_the_direct_solution(mixed, monkeypatch):
    direct = jp.solve(mixed, jp.Direct())
    monkeypatch.setattr(memory, "limit", lambda: 4e5)
    with pytest.warns(RuntimeWarning, match="not known whether.*memory"):
        solution = jp.solve(mixed, jp.Auto(1e-3), throw=False)
    assert solution.report.error is None and solution.report.stopped == "stalled"
    np.testing.assert_array_equal(solution.values, direct.values)
