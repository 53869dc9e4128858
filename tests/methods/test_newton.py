"""Newton's method: its rate, its damping, its stopping test and its failures."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy.sparse.linalg import spsolve

import jaxprec as jp
from jaxprec import fem
from jaxprec.equations import Assembler, ForwardSubstitution
from jaxprec.linalg import lu
from jaxprec.nonlinear.newton import _damping
from jaxprec.problems.flow import cavity


def bratu(strength):
    u = fem.Field("u", degree=2, dirichlet={"boundary": 0.0})
    return fem.system(
        jp.Mesh.box(0, 1, 30), u, lambda u, v, at: u.grad @ v.grad - strength * jnp.exp(u.val) * v.val
    )


@pytest.fixture(scope="module")
def mild():
    """u(1/2) = 2 log cosh(θ/4) where θ = √(2 strength) cosh(θ/4); this has θ = 3."""
    return bratu(4.5 / np.cosh(0.75) ** 2)


def distance(system, method, **options):
    direct, solution = jp.solve(system, jp.Direct()), jp.solve(system, method, throw=False, **options)
    return np.linalg.norm(solution.values - direct.values) / np.linalg.norm(direct.values)


def test_direct_matches_the_closed_form(mild):
    assert jp.solve(mild, jp.Direct())([0.5]) == pytest.approx(2 * np.log(np.cosh(0.75)), rel=1e-6)


@pytest.mark.filterwarnings("ignore:Newton")
def test_convergence_is_quadratic(mild):
    first, second, third = (distance(mild, jp.Newton(k, jp.Direct(), tol=0)) for k in (1, 2, 3))
    assert np.log(third / second) / np.log(second / first) == pytest.approx(2, abs=0.1)


@pytest.mark.filterwarnings("ignore:Newton")
def test_a_fixed_damping_converges_at_its_rate(mild):
    before, after = (distance(mild, jp.Newton(k, jp.Direct(), damping=0.5)) for k in (10, 11))
    assert after / before == pytest.approx(0.5, abs=0.01)


def test_the_stopping_test_ends_the_iteration(mild):
    assert len(jp.solve(mild, jp.Newton(50, jp.Direct(), tol=1e-6)).report.history) == 3


@pytest.mark.parametrize(
    "method", [None, jp.Newton(4, jp.GaussNewton(30)), jp.Train(800, optax.lbfgs()), jp.GaussNewton(60)]
)
def test_a_network_solves_it_with_or_without_newton(mild, method):
    assert distance(mild, method, net=jp.MLP(1, 1, width=8, depth=2, frequency=1.0)) < 1e-3


def test_damping_rescues_a_start_from_which_newton_diverges():
    u = fem.Field("u", initial=4.0)
    system = fem.system(jp.Mesh.box(0, 1, 2), u, lambda u, v, at: jnp.arctan(u.val - 1) * v.val)
    with pytest.raises(jp.DivergenceError, match=r"diverged.*damping=None"):
        jp.solve(system, jp.Newton(20, jp.Direct()))
    np.testing.assert_allclose(jp.solve(system, jp.Newton(20, jp.Direct(), damping=None)).values, 1)


@pytest.mark.parametrize("method", [jp.Direct(), jp.Newton(30, jp.Direct())])
def test_a_problem_without_a_solution_is_reported(method):
    with pytest.raises(jp.DivergenceError, match="has a solution"):
        jp.solve(bratu(5.0), method)


def test_no_network_follows_a_direct_solve(mild):
    with pytest.raises(jp.InputError, match="cannot follow Direct"):
        jp.solve(mild, [jp.Newton(1, jp.Direct()), jp.Train(10)])


@pytest.mark.parametrize(
    ("method", "bound"), [(jp.Direct(), 1e-8), (jp.Newton(9, jp.LeastSquares(), tol=1e-4), 1e-3)]
)
@pytest.mark.filterwarnings("ignore:Direct")
def test_a_huge_field_does_not_hide_a_small_one(method, bound):
    def form(u, v, at):
        return (u[0].val - 1e12 * at.x[0]) * v[0].val + (u[1].val + u[1].val ** 3 - 2) * v[1].val

    system = fem.system(jp.Mesh.box(0, 1, 10), [fem.Field("huge"), fem.Field("small")], form)
    assert abs(jp.solve(system, method, net=jp.MLP(1, 2, depth=1))([0.4])[1] - 1) < bound


def test_a_field_that_is_zero_does_not_keep_newton_going():
    shear = fem.Field("u", shape=(2,), degree=2, dirichlet={"boundary": lambda at: (at.x[1], 0.0)})
    fields = [shear, fem.Field("p", pin=((0, 0), 0.0))]
    solution = jp.solve(fem.system(jp.Mesh.box([0, 0], 1, 3), fields, fem.navier_stokes(0.1)), jp.Direct())
    np.testing.assert_allclose(solution([0.3, 0.6]), [0.6, 0, 0], atol=1e-12)


@pytest.mark.parametrize(
    "switch", [lambda u: jnp.where(u < 0.5, 1.0, 2.0), lambda u: 2.0 + (jnp.sign(u) - 1)]
)
def test_a_switch_on_the_field_is_nonlinear(switch):
    system = fem.system(
        jp.Mesh.box(0, 1, 4), fem.Field("u"), lambda u, v, at: (u.val - switch(u.val)) * v.val
    )
    np.testing.assert_allclose(jp.solve(system, jp.Direct()).values, 2)


def test_an_ilu_gets_the_level_of_a_pinned_pressure_right():
    system = cavity(jp.Grid.box([0, 0], 1, 24))
    expected = lu(system.matrix).solve(system.rhs)
    with jax.enable_x64(True):
        guess = np.asarray(jp.ilu(system.matrix, 1e-4).solve(system.rhs))
    assert np.linalg.norm(guess - expected) < 5e-3 * np.linalg.norm(expected)


def test_an_inaccurate_preconditioner_does_not_shorten_the_steps_of_linear_equations(poisson):
    equations = Assembler(poisson).steady()
    too_long = ForwardSubstitution(equations, lambda row, b: 3 * spsolve(row.matrix.tocsc(), b))
    assert _damping(equations, np.zeros((1, poisson.size)), too_long) == 1
