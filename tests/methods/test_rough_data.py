"""Marches whose data switch or have pulses, whose spans are long, or whose equations amplify errors."""

import jax.numpy as jnp
import numpy as np
import pytest
import switched

import jaxprec as jp
from jaxprec import fdm, fem

LINE = jp.Mesh.box(0, 1, 4)
TENTHS = np.linspace(0, 1, 11)


def driven(source, **args):
    """u is the integral of the source, everywhere."""

    def form(u, v, at):
        return (u.dt - source(at)) * v.val + u.grad @ v.grad

    return fem.system(LINE, fem.Field("u", initial=0.0), form, args=args)


@pytest.mark.parametrize("seed", range(6))
def test_random_switches_and_pulses_meet_the_tolerance_and_the_estimate(seed):
    error, tol, report = switched.scored(switched.rod(), seed)
    assert error < 10 * tol and error < 3 * max(report.time_error, 1e-11)


@pytest.mark.parametrize(
    ("source", "total"),
    [
        (lambda at: 1e8 * (abs(at.t - 0.337) < 1e-8), 2),
        (lambda at: 1e7 * jnp.exp(-(((at.t - 0.337) * 1e7) ** 2)), np.sqrt(np.pi)),
        (lambda at: 1e4 / jnp.cosh((at.t - 0.61) * 1e4) ** 2, 2),
        (lambda at: jnp.interp(at.t, np.array([0.3, 0.30001, 0.30002]), np.array([0, 1e5, 0])), 1),
        (lambda at: 1e3 * (at.t % 0.25 > 0.2499), 0.4),
        (lambda at: 1.0 * (at.t > at.args["on"]), 0.497),
    ],
)
def test_no_pulse_is_too_narrow(source, total):
    system = driven(source, on=jp.PerCell(np.full(4, 0.503)))
    solution = jp.solve(system, jp.March([0, 1], jp.Direct(), tol=1e-6))
    np.testing.assert_allclose(solution.values[-1], total, rtol=1e-5)


def test_a_pulse_on_a_grid_is_found_too():
    u = fdm.Field("u", initial=0.0)
    system = fdm.system(jp.Grid.box(0, 1, 4), u, lambda u, at: u.dt - 1e4 * ((at.t > 0.4) & (at.t < 0.4001)))
    np.testing.assert_allclose(
        jp.solve(system, jp.March([0, 1], jp.Direct(), tol=1e-6)).values[-1], 1, rtol=1e-6
    )


@pytest.mark.parametrize(("scheme", "on"), [("euler", 0.3), (None, 0.3), (None, 0.333), ("radau", 0.333)])
def test_fixed_steps_switch_a_source_on_time(scheme, on):
    solution = jp.solve(driven(lambda at: 1.0 * (at.t >= on)), jp.March(TENTHS, jp.Direct(), scheme=scheme))
    np.testing.assert_allclose(solution.values[:, 0], (TENTHS - on).clip(0), atol=1e-9)


def test_smooth_data_keep_the_steps_of_direct_fixed():
    system = driven(lambda at: jnp.sin(5 * at.t) + jnp.minimum(at.t, 0.5))
    default = jp.solve(system, jp.March(TENTHS, jp.Direct()))
    named = jp.solve(system, jp.March(TENTHS, jp.Direct(), scheme="bdf2"))
    np.testing.assert_array_equal(default.values, named.values)


def test_a_boundary_value_and_a_field_with_no_rate_jump_with_the_data():
    u = fem.Field("u", initial=0.0, dirichlet={"boundary": lambda at: 1.0 * (at.t > 0.42)})

    def form(u, v, at):
        return u[0].dt * v[0].val + u[0].grad @ v[0].grad + (u[1].val - 2.0 * (at.t > 0.6)) * v[1].val

    system = fem.system(jp.Mesh.box(0, 1, 2), [u, fem.Field("p")], form)
    solution = jp.solve(system, jp.March([0, 1], jp.Direct(), tol=1e-7))
    t = np.array([0.41, 0.43, 0.599, 0.601, 0.9])
    middle = (1 - 1.5 * np.exp(-12 * (t - 0.42))) * (t > 0.42)
    np.testing.assert_allclose(solution(np.c_[0.5 + 0 * t, t]), np.c_[middle, 2 * (t > 0.6)], atol=1e-6)


def test_early_values_do_not_depend_on_the_span():
    u = fem.Field("u", degree=2, initial=1.0, dirichlet={"boundary": 0.0})
    rod = fem.system(LINE, u, fem.heat(1.0, capacity=1.0))
    short, long = (jp.solve(rod, jp.March([0, end], jp.Direct(), tol=1e-6)) for end in (1, 1e11))
    points = [[0.3, 1e-4], [0.5, 0.01], [0.5, 0.2]]
    np.testing.assert_allclose(long(points), short(points), atol=1e-5)


def test_the_estimate_covers_early_times_and_a_march_that_comes_to_rest():
    u = fem.Field("u", initial=1.0, dirichlet={"boundary": 0.0})
    rod = fem.system(jp.Mesh.box(0, 1, 10), u, fem.heat(1.0, capacity=1.0))
    times = [0, 1e-4, 1e-2, 1, 1e3]
    solution = jp.solve(rod, jp.March(times, tol=1e-4))
    x = np.linspace(0, 1, 401)
    k = np.arange(1, 999, 2) * np.pi
    exact = 4 / k * np.sin(k * x[:, None]) @ np.exp(-(k**2) * times[1])
    error = np.linalg.norm(solution(np.c_[x, 0 * x + times[1]])[:, 0] - exact) / np.linalg.norm(exact)
    assert error / 3 < solution.report.error < 1e-3


def test_a_small_seed_of_an_instability_is_followed():
    """On this mesh sin 2πx is neutral, and sin πx grows by 1e8."""
    first, second = (6 * 64 * (1 - np.cos(k * np.pi / 8)) / (2 + np.cos(k * np.pi / 8)) for k in (1, 2))

    def start(at):
        return jnp.sin(2 * np.pi * at.x[0]) + 1e-8 * jnp.sin(np.pi * at.x[0])

    def form(u, v, at):
        return u.dt * v.val + np.log(1e8) / (second - first) * (u.grad @ v.grad - second * u.val * v.val)

    system = fem.system(
        jp.Mesh.box(0, 1, 8), fem.Field("u", initial=start, dirichlet={"boundary": 0.0}), form
    )
    solution = jp.solve(system, jp.March(TENTHS, jp.Direct(), tol=1e-5))
    assert solution([0.5, 1.0])[0] == pytest.approx(1, abs=1e-5)
    with pytest.warns(RuntimeWarning, match="amplify rounding errors"):
        assert jp.solve(system, jp.March(TENTHS, jp.Direct(), tol=1e-12)).report.time_error > 1e-12
    seedless = fem.Field("u", initial=lambda at: jnp.sin(2 * np.pi * at.x[0]), dirichlet={"boundary": 0.0})
    with pytest.raises(jp.DivergenceError, match="amplify small errors") as caught:
        jp.solve(fem.system(jp.Mesh.box(0, 1, 8), seedless, form), jp.March([0, 1.5], jp.Direct(), tol=1e-10))
    assert caught.value.solution.report.time_error > 1e-7
