"""The gallery, at loose tolerances, against closed forms and other solvers."""

import runpy
from pathlib import Path

import jax
import numpy as np
import pytest
from scipy.integrate import solve_ivp

import jaxprec as jp

POINTS = np.random.default_rng(0).random((300, 2))


def stated(name):
    return runpy.run_path(str(Path(__file__).parents[1] / "examples" / "gallery" / f"{name}.py"))


def error(found, truth):
    return np.linalg.norm(np.asarray(found) - truth) / np.linalg.norm(truth)


def test_allen_cahn_follows_the_method_of_lines():
    x = np.linspace(-1, 1, 1000, endpoint=False)

    def rate(t, u):
        return 25 * (np.roll(u, 1) - 2 * u + np.roll(u, -1)) + 5 * u - 5 * u**3

    truth = solve_ivp(rate, (0, 1), x**2 * np.cos(np.pi * x), rtol=1e-6).y[:, -1]
    assert error(stated("allen_cahn")["solved"](1e-2)(np.c_[x, 1 + 0 * x])[:, 0], truth) < 1e-2


def test_the_solitons_breathe():
    example, points = stated("schrodinger"), POINTS * [10, np.pi / 2] - [5, 0]
    solution = jp.solve(example["system"], jp.March([0, np.pi / 2], jp.Direct(), tol=1e-2))
    assert error(solution(points), example["breather"](*points.T)) < 2e-2


def test_the_wave_is_carried_round():
    points = POINTS * [2 * np.pi, 1]
    assert error(stated("advection")["solved"](1e-2)(points)[:, 0], np.sin(points @ [1, -80])) < 1e-2


def test_kovasznays_flow():
    example, points = stated("kovasznay"), POINTS * [1.5, 2] - 0.5
    assert error(example["solved"](3e-2)(points)[:, :2], jax.vmap(example["velocity"])(points)) < 3e-2


def test_the_room_has_its_two_modes():
    x, y = POINTS.T
    k, beta = 12, np.sqrt(12**2 - 4 * np.pi**2)
    echo = np.exp(2j * beta) * (beta - k) / (beta + k)
    across = (np.exp(1j * beta * x) + echo * np.exp(-1j * beta * x)) / (1 + echo)
    truth = np.exp(1j * k * x) - np.cos(2 * np.pi * y) * across
    assert error(stated("helmholtz")["solved"](1e-2)(POINTS)[:, 0], truth) < 1e-2


def test_the_l_shape_has_the_published_integral():
    assert stated("l_shape")["solved"](1e-2).integrate(lambda u, at: u.val) == pytest.approx(
        0.2140758, rel=1e-2
    )


def test_lorenzs_parameters_are_found_from_guesses_of_one():
    example = stated("lorenz")
    solution = example["solved"](1e-2)
    assert {name: float(x) for name, x in solution.args.items()} == pytest.approx(example["TRUTH"], rel=1e-3)
    assert solution.report.error < 3e-2


def test_the_flow_and_the_cold_side_take_all_the_heat():
    example = stated("conjugate_heat")
    solution = jp.solve(example["system"], jp.Direct())
    carried = solution.integrate(lambda u, at: u[0].val[0] * u[2].val, "right")
    assert carried - example["system"].reaction(solution, "left")[-1] == pytest.approx(2)
    np.testing.assert_allclose(solution([[2, 0.5], [2, -0.2]])[:, :3], [[1.5, 0, 1.2], [0, 0, 0]], atol=1e-8)


def test_the_pipe_yields_and_springs_back_as_hill_has_it():
    example = stated("plasticity")
    loaded, relieved = jp.solve(example["system"], jp.March(example["times"]))([[2, 0, 1], [2, 0, 2]])[:, 0]
    assert loaded == pytest.approx(150 * 1.5**2 / (4 * 80e3), rel=5e-3)
    assert loaded - relieved == pytest.approx(example["PRESSURE"] / (3 * 80e3), rel=5e-3)


def test_the_clamped_plate_has_the_series_deflection():
    assert jp.solve(stated("clamped_plate")["system"], jp.Auto(1e-3))([0.5, 0.5])[0] == pytest.approx(
        0.00126532, rel=1e-3
    )
