"""The default on a grid, against closed forms and between the nodes."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxprec as jp
from jaxprec import fdm


def errors(system, exact, times=None):
    """The default's solution, its relative error, and that of Direct()."""
    rng = np.random.default_rng(0)
    x = rng.uniform(size=(4000, system.dofs.dim))
    methods = None, jp.Direct()
    if times is not None:
        x = np.c_[x, rng.choice(times[1:], len(x))]
        methods = jp.March(times), jp.March(times, jp.Direct())
    with jax.enable_x64(True):
        wanted = exact(np, x.T)
        solutions = [jp.solve(system, method) for method in methods]
        relative = [np.linalg.norm(np.ravel(sol(x)) - wanted) / np.linalg.norm(wanted) for sol in solutions]
    return solutions[0], *relative


def test_a_nonlinear_periodic_problem_with_a_flux_is_far_more_accurate_than_its_stencils():
    def exact(xp, x):
        return xp.sin(2 * np.pi * x[0] + 1) * xp.cos(2 * x[1])

    def form(u, at):
        wanted = exact(jnp, at.x)
        return u.laplacian - u.val**3 + (4 * np.pi**2 + 4) * wanted + wanted**3

    u = fdm.Field("u", periodic=[("left", "right")], dirichlet={"top": lambda at: exact(jnp, at.x)})
    system = fdm.system(fdm.Grid.box([0, 0], [1, 1], [28, 16]), u, form, on={"bottom": lambda u, at: u.d(1)})
    sol, error, direct = errors(system, exact)
    assert error < 1e-6 < direct / 1000
    assert error / 3 < sol.report.error < 3 * error
    assert jp.solve(system, jp.Auto(1e-6)).report.stopped == "tolerance"


def test_a_beam_is_far_more_accurate_than_its_stencils():
    def exact(xp, x):
        return xp.sin(5 * x[0])

    u = fdm.Field("u", dirichlet={"boundary": lambda at: exact(jnp, at.x)})
    slopes = {"boundary": lambda u, at: u.d(0) - 5 * jnp.cos(5 * at.x[0])}
    system = fdm.system(
        fdm.Grid.box(0, 1, 40), u, lambda u, at: u.d(0, 0, 0, 0) - 625 * exact(jnp, at.x), on=slopes
    )
    sol, error, direct = errors(system, exact)
    assert error < direct / 1000 and error / 3 < sol.report.error < 3 * error


def test_a_march_is_far_more_accurate_than_its_stencils():
    def exact(xp, x):
        return xp.sin(9 * x[0]) * xp.exp(-0.81 * x[1])

    def value(at):
        return exact(jnp, [at.x[0], at.t])

    u = fdm.Field("u", initial=value, dirichlet={"boundary": value})
    system = fdm.system(fdm.Grid.box(0, 1, 40), u, lambda u, at: u.dt - 0.01 * u.laplacian)
    sol, error, direct = errors(system, exact, np.linspace(0, 0.05, 13))
    assert error < direct / 100 and error / 3 < sol.report.error < 3 * error


@pytest.mark.filterwarnings("ignore:The solution's estimated error")
def test_a_front_that_the_grid_hardly_resolves_has_its_error_estimated(tmp_path):
    def exact(xp, x):
        return -xp.tanh((x[0] - 0.4) / 0.02)

    u = fdm.Field("u", initial=lambda at: exact(jnp, at.x), dirichlet={"left": 1.0, "right": -1.0})
    system = fdm.system(
        fdm.Grid.box(0, 1, 80), u, lambda u, at: u.dt + u.val * u.d(0) - 0.01 * u.laplacian, accuracy=4
    )
    sol, error, direct = errors(system, exact, np.linspace(0, 0.05, 6))
    assert error < direct and error / 3 < sol.report.error < 3 * error
    assert sol.report.stopped == "stalled"
    sol.save(tmp_path / "front")
    loaded = jp.load(tmp_path / "front")
    point = jnp.array([0.403, 0.05])
    np.testing.assert_allclose(jax.jit(loaded)(point), sol(np.array(point)), rtol=1e-3)
    assert float(jax.grad(lambda x: loaded(x).sum())(point)[0]) == pytest.approx(-49, rel=0.2)


def test_a_source_that_jumps_between_nodes_is_not_called_converged():
    """Stencils of every accuracy put the jump at the same wrong place."""

    def exact(xp, x):
        return (0.49**2 * x[0] - xp.maximum(x[0] - 0.51, 0) ** 2) / 2

    u = fdm.Field("u", dirichlet={"boundary": 0.0})
    system = fdm.system(fdm.Grid.box(0, 1, 20), u, lambda u, at: u.laplacian + (at.x[0] > 0.51))
    sol, error, _ = errors(system, exact)
    assert error / 3 < sol.report.error < 3 * error and sol.report.stopped == "stalled"
