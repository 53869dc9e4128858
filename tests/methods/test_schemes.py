"""With exact solves, each time scheme converges at its order. The meshes hold the solutions exactly."""

from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxprec as jp
from jaxprec import fdm, fem


def exact(x, t):
    return (1 + x**2) * jnp.sin(2 * t + 0.5) + x * t


def given(at):
    return exact(at.x[0], at.t)


def derivative(at, *axes):
    function = exact
    for axis in axes:
        function = jax.grad(function, axis)
    return function(at.x[0], at.t)


@cache
def problem(order, nonlinear=False):
    """A coefficient and boundary values that vary in time; for a wave, damping and an initial velocity."""

    def form(u, v, at):
        inertia = u.dt - derivative(at, 1) + (u.dtt - derivative(at, 1, 1) if order == 2 else 0)
        reaction = u.val**3 - given(at) ** 3 if nonlinear else 0
        return (inertia + reaction) * v.val + (1 + at.t) * (u.grad @ v.grad + derivative(at, 0, 0) * v.val)

    start = {"initial": given, "initial_rate": lambda at: derivative(at, 1)}
    return fem.system(
        jp.Mesh.box(0, 1, 4), fem.Field("u", degree=2, dirichlet={"boundary": given}, **start), form
    )


def observed_order(system, scheme, uneven):
    coarse = 80 if scheme == "crank-nicolson" else 40  # which takes more steps to show its order
    points = np.random.default_rng(0).uniform([0, 0.5], [1, 1.5], (400, 2))

    def error(steps):
        s = np.linspace(0, 1, steps + 1)
        s[1:-1:2] += uneven * 0.3 / steps
        solution = jp.solve(system, jp.March(0.5 + s, jp.Direct(), scheme=scheme))
        with jax.enable_x64(True):
            between = np.asarray(exact(*points.T))
            at_end = np.asarray(exact(solution.points[:, 0], 1.5))
        return np.linalg.norm(solution(points)[:, 0] - between), np.linalg.norm(solution.values[-1] - at_end)

    return np.log2(np.divide(error(coarse), error(2 * coarse)))


@pytest.mark.parametrize(
    ("scheme", "derivatives", "order"),
    [("euler", 1, 1), ("crank-nicolson", 1, 2), ("bdf2", 1, 2), ("three-level", 2, 1), ("newmark", 2, 2)],
)
def test_order_at_and_between_the_levels(scheme, derivatives, order):
    system = problem(derivatives)
    for uneven in (False, True):
        np.testing.assert_allclose(observed_order(system, scheme, uneven), order, atol=0.2)


@pytest.mark.parametrize("derivatives", [1, 2])
def test_the_default_schemes_are_of_second_order_on_nonlinear_equations(derivatives):
    np.testing.assert_allclose(observed_order(problem(derivatives, nonlinear=True), None, True), 2, atol=0.2)


def test_finite_differences_march_too():
    system = fdm.system(
        jp.Grid.box(0, 1, 6),
        fdm.Field("u", dirichlet={"left": given}, initial=given, initial_rate=lambda at: derivative(at, 1)),
        lambda u, at: (
            u.dtt + u.dt - u.d(0, 0) - derivative(at, 1, 1) - derivative(at, 1) + derivative(at, 0, 0)
        ),
        on={"right": lambda u, at: u.d(0) - derivative(at, 0)},
        accuracy=4,
    )
    np.testing.assert_allclose(observed_order(system, "newmark", False), 2, atol=0.2)


def test_newmark_keeps_the_amplitude_of_a_wave():
    u = fem.Field("u", degree=2, initial=lambda at: jnp.sin(jnp.pi * at.x[0]), dirichlet={"boundary": 0.0})
    system = fem.system(jp.Mesh.box(0, 1, 8), u, lambda u, v, at: u.dtt * v.val + u.grad @ v.grad)
    solution = jp.solve(system, jp.March(np.linspace(0, 40, 401), jp.Direct()))
    assert abs(solution.values[-100:]).max() == pytest.approx(1, abs=1e-2)


def test_a_load_that_varies_needs_no_time_derivative():
    u = fem.Field("u", dirichlet={"left": 0.0, "right": lambda at: 1 + at.t})
    system = fem.system(jp.Mesh.box(0, 1, 4), u, lambda u, v, at: u.grad @ v.grad)
    solution = jp.solve(system, jp.March([0, 1, 3], jp.Direct()))
    np.testing.assert_allclose(solution([[0.5, 0.0], [0.5, 0.25], [0.5, 2.0]])[:, 0], [0.5, 0.625, 1.5])
