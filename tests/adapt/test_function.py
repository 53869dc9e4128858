"""The default's solution as a function: on the host, under JAX's transformations, stored and resumed."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxprec as jp
from jaxprec import fem

POINTS = np.random.default_rng(0).uniform(0, 1, (200, 2))


@pytest.fixture(scope="module")
def cornered():
    """Two fields, a jump inside cells, and an offset."""
    u = fem.Field("u", dirichlet={"boundary": 300.0, "top": 301.0})
    w = fem.Field("w", shape=(2,), degree=2, dirichlet={"boundary": lambda at: jnp.sin(at.x)})

    def form(fields, tests, at):
        (u, w), (v, z) = fields, tests
        k = jnp.where(at.x @ at.x < 0.1, 9.0, 1.0)
        return k * u.grad @ v.grad + jnp.vdot(w.grad, z.grad) - jnp.sin(at.x) @ z.val

    return jp.solve(fem.system(jp.Mesh.box([0, 0], [1, 1], 8), [u, w], form))


@pytest.fixture(scope="module")
def marched(heat):
    return jp.solve(heat, jp.March(np.linspace(0, 0.5, 7), scheme="bdf2"))


def test_traced_points_give_what_the_host_gives(cornered):
    x = np.r_[POINTS, [[1.01, 0.5], [0, 0], [1, 1]]]
    values, gradients = jax.jit(jax.vmap(lambda x: (cornered(x), jax.jacrev(cornered)(x))))(jnp.asarray(x))
    assert values.dtype == cornered(x).dtype == np.float32
    np.testing.assert_allclose(values, cornered(x), rtol=3e-7, atol=1e-5)
    np.testing.assert_allclose(gradients[:-2], cornered.grad(x[:-2]), atol=1e-3)
    np.testing.assert_allclose(cornered.grad(POINTS)[:, 1, 0], np.cos(POINTS[:, 0]), atol=1e-3)


def test_a_point_far_outside_gets_a_value_from_the_boundary(cornered):
    np.testing.assert_allclose(cornered([[0.5, -30.0]])[:, 0], 300, atol=1)
    assert np.isnan(cornered([np.nan, 0.5])).all()


@pytest.mark.parametrize("method", [None, jp.Direct()])
def test_a_classical_solution_is_evaluated_differentiated_and_integrated_under_jit(poisson, method):
    solution = jp.solve(poisson, method)

    def readings(x, k):
        flux = solution.flux(x, lambda u, at: k * u.grad)
        return solution(x), solution.grad(x), flux, solution.integrate(lambda u, at: k * u.val, on="right")

    for traced, plain in zip(jax.jit(readings)(POINTS, 2.0), readings(POINTS, 2.0), strict=True):
        np.testing.assert_allclose(traced, plain, atol=2e-4)
    assert jax.grad(lambda k: readings(POINTS, k)[3])(2.0) == pytest.approx(1)
    assert np.isnan(jax.jit(solution)(jnp.array([3.0, 0.5]))).all() == (method is not None)


def test_a_march_is_linear_between_levels_and_traceable(marched):
    x = np.c_[POINTS[:, 0], POINTS[:, 1] / 2]
    np.testing.assert_allclose(jax.jit(marched)(x), marched(x), atol=1e-5)
    at_nodes = np.c_[marched.points, np.full(len(marched.points), 0.125)]
    np.testing.assert_allclose(marched(at_nodes)[:, 0], marched.values[1:3].mean(axis=0), atol=1e-6)
    rate = (marched.values[2] - marched.values[1]) * 12
    np.testing.assert_allclose(marched.grad(at_nodes)[:, 0, 1], rate, atol=1e-5)


@pytest.mark.parametrize("name", ["cornered", "marched"])
def test_it_is_saved_whole(name, request, tmp_path):
    solution = request.getfixturevalue(name)
    solution.save(tmp_path / "file")
    loaded = jp.load(tmp_path / "file")
    x = POINTS * [1, 0.5]
    np.testing.assert_array_equal(loaded(x), solution(x))
    np.testing.assert_array_equal(loaded.grad(x), solution.grad(x))
    np.testing.assert_array_equal(loaded.values, solution.values)
    assert loaded.report == solution.report


def test_an_interrupted_march_resumes(heat, marched, tmp_path):
    def interrupt(solution):
        if len(solution.times) == 4:
            raise KeyboardInterrupt

    march = jp.March(marched.times, scheme="bdf2")
    with pytest.warns(RuntimeWarning, match="interrupted"):
        assert len(jp.solve(heat, march, checkpoint=tmp_path, callback=interrupt).times) == 4
    seen = []
    resumed = jp.solve(heat, march, checkpoint=tmp_path, callback=lambda s: seen.append(len(s.times)))
    assert seen[0] == 5
    np.testing.assert_array_equal(resumed.values, marched.values)
    assert resumed.report.error == pytest.approx(marched.report.error)


def test_a_finished_steady_run_is_not_repeated(poisson, tmp_path):
    first, again = (jp.solve(poisson, checkpoint=tmp_path) for _ in range(2))
    np.testing.assert_array_equal(again(POINTS), first(POINTS))
    assert again.report.error == first.report.error
    assert again.report.seconds["solving"] == first.report.seconds["solving"]
