"""`LocalMLPs` of space and time, trained on a whole march, against closed forms."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxprec as jp
from jaxprec import fdm, fem

POINTS = np.random.default_rng(0).random((1000, 2))
TIMES = np.linspace(0, 1, 5)
RATE = 0.1 * np.pi**2


def cooling(x):
    return np.sin(np.pi * x[:, 0]) * np.exp(-RATE * x[:, 1])


def error(sol, exact, points=POINTS):
    with jax.enable_x64(True):
        wanted = np.asarray(exact(points))
        return np.linalg.norm(sol(points)[:, 0] - wanted) / np.linalg.norm(wanted)


def marched(system, tol, times=TIMES, **options):
    return jp.solve(system, jp.March(times, jp.Auto(tol)), net=jp.LocalMLPs(), **options)


def plucked(kind):
    return kind.Field("u", initial=lambda at: jnp.sin(np.pi * at.x[0]), dirichlet={"boundary": 0.0})


@pytest.fixture(scope="module")
def rod():
    return fem.system(
        jp.Mesh.box(0, 1, 8), plucked(fem), lambda u, v, at: u.dt * v.val + 0.1 * u.grad @ v.grad
    )


@pytest.fixture(scope="module")
def cooled(rod):
    return marched(rod, 1e-4)


def test_the_report_names_the_preconditioner_of_the_sweeps(cooled):
    assert cooled.report.preconditioner == "ILU"
    assert cooled.report.preconditioner_error < 0.1
    assert cooled.report.backend != "superlu"


def test_it_meets_its_tolerance_between_the_nodes_and_the_times(rod, cooled):
    true = error(cooled, cooling)
    assert true < 1e-4
    assert error(cooled, cooling, np.c_[POINTS[:, 0], np.ones(len(POINTS))]) < 1e-4
    assert true / 3 < cooled.report.error < 3 * true
    assert cooled.report.parameters < 1000
    wanted = np.exp(-RATE * TIMES)[:, None] * np.sin(np.pi * rod.points[:, 0])
    np.testing.assert_allclose(cooled.values, wanted, atol=5e-4)


def test_derivatives_and_integrals(rod, cooled):
    x, t = POINTS[:50].T
    slopes = np.exp(-RATE * t)[:, None] * np.c_[np.pi * np.cos(np.pi * x), -RATE * np.sin(np.pi * x)]
    np.testing.assert_allclose(cooled.grad(POINTS[:50])[:, 0], slopes, atol=1e-2)
    heat = 2 / np.pi * np.exp(-RATE * TIMES)
    np.testing.assert_allclose(cooled.integrate(lambda u, at: u.val), heat, rtol=5e-4)
    np.testing.assert_allclose(cooled.integrate(lambda u, at: u.dt), -RATE * heat, rtol=1e-2)
    lost = np.ravel(rod.reaction(cooled, "left"))
    np.testing.assert_allclose(abs(lost), 0.1 * np.pi * np.exp(-RATE * TIMES), rtol=2e-2)


def test_it_is_stored_and_traced(cooled, tmp_path):
    cooled.save(tmp_path / "rod")
    loaded = jp.load(tmp_path / "rod")
    np.testing.assert_array_equal(loaded.times, TIMES)
    with jax.enable_x64(True):
        np.testing.assert_allclose(jax.jit(loaded)(POINTS[:40]), cooled(POINTS[:40]), atol=1e-10)


def test_another_march_starts_from_it(rod, cooled):
    later = jp.solve(rod, jp.March([1, 2], tol=1e-5), start=cooled)
    assert error(later, cooling, POINTS + np.array([0, 1])) < 1e-3


def test_an_interrupted_run_ends_as_an_unbroken_one(rod, cooled, tmp_path):
    def stop(sol):
        if sol.report.steps:
            raise KeyboardInterrupt

    with pytest.warns(RuntimeWarning, match="interrupted"):
        marched(rod, 1e-4, checkpoint=tmp_path, callback=stop)
    np.testing.assert_array_equal(marched(rod, 1e-4, checkpoint=tmp_path).values, cooled.values)


def test_a_wave_on_a_grid():
    string = fdm.system(jp.Grid.box(0, 1, 20), plucked(fdm), lambda u, at: u.dtt - 4 * u.laplacian)
    sol = marched(string, 1e-3, [0, 1])
    assert error(sol, lambda x: np.sin(np.pi * x[:, 0]) * np.cos(2 * np.pi * x[:, 1])) < 1e-3


def test_a_nonlinear_front_with_a_weak_preconditioner():
    def front(x, t):
        return 0.5 - 0.5 * jnp.tanh(5 * (x - 0.25 - 0.5 * t))

    def given(at):
        return front(at.x[0], at.t)

    system = fem.system(
        jp.Mesh.box(0, 1, 10),
        fem.Field("u", degree=4, initial=given, dirichlet={"boundary": given}),
        lambda u, v, at: (u.dt + u.val * u.grad[0]) * v.val + 0.05 * u.grad @ v.grad,
    )
    auto = jp.Auto(1e-3, refine=False, preconditioner=partial(jp.ilu, drop_tol=0.1))
    assert error(jp.solve(system, jp.March(TIMES, auto), net=jp.LocalMLPs()), lambda x: front(*x.T)) < 1e-3
