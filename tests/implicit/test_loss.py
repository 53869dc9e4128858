"""`preconditioned_loss` with an exact P is the mean square distance from the discrete solution."""

from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse as sp
from jax.test_util import check_grads
from scipy.sparse.linalg import spsolve

import jaxprec as jp
from jaxprec import fem, linalg

LINE = jp.Mesh.box(0, 1, 4)
TIMES = np.array([0.1, 0.2, 0.3, 0.4, 0.6])


@pytest.fixture(params=[True, False], ids=["float64", "float32"])
def rtol(request):
    """Runs the test in each precision, and gives a tolerance that suits it."""
    with jax.enable_x64(request.param):
        yield 1e-10 if request.param else 1e-4


@cache
def steady():
    """Not symmetric, so that a gradient without its transpose would show."""

    def form(u, v, at):
        return at.args["k"] * u.grad @ v.grad + (u.grad[0] - 1) * v.val

    return fem.system(LINE, fem.Field("u", dirichlet={"left": 0.5}), form, args={"k": 1.0})


@cache
def heat(reaction=0.0):
    """The arg `a` scales the initial values and a boundary value, which moves. A reaction is nonlinear."""
    u = fem.Field(
        "u", dirichlet={"left": lambda at: at.args["a"] * at.t}, initial=lambda at: at.args["a"] * at.x[0]
    )

    def form(u, v, at):
        sink = reaction * u.val**3 if reaction else 0.0
        return (u.dt + u.grad[0] + sink) * v.val + 0.3 * u.grad @ v.grad

    return fem.system(LINE, u, form, args={"a": 1.0})


@cache
def wave():
    """Its stiffness changes with time, so that each step has its own matrices."""
    u = fem.Field("u", dirichlet={"left": 0.0}, initial=lambda at: at.x[0], initial_rate=1.0)
    return fem.system(LINE, u, lambda u, v, at: u.dtt * v.val + (1 + at.t) * u.grad @ v.grad)


def solved(system):
    return spsolve(linalg.to_scipy(system.matrix).tocsc(), system.rhs)


def marched(system, scheme=None):
    return jp.solve(system, jp.March(TIMES, jp.Direct(), scheme=scheme)).values[1:]


def noise(shape):
    return np.random.default_rng(0).standard_normal(shape)


def test_the_loss_and_its_derivatives_are_those_of_the_distance(rtol):
    loss = jp.preconditioned_loss(steady())
    errors = noise((2, 3, 5))
    values = solved(steady()) + errors
    losses, slopes = jax.jit(jax.vmap(jax.vmap(jax.value_and_grad(loss))))(values)
    assert losses.dtype == slopes.dtype == jnp.result_type(float)
    np.testing.assert_allclose(losses, np.mean(errors**2, axis=-1), rtol=rtol)
    np.testing.assert_allclose(slopes, 0.4 * errors, atol=rtol)
    np.testing.assert_allclose(jax.jit(jax.hessian(loss))(values[0, 0]), 0.4 * np.eye(5), atol=rtol)


def test_with_other_args_the_loss_vanishes_at_their_solutions(rtol):
    loss = jp.preconditioned_loss(steady())
    conductivities = np.array([0.5, 2.0])
    solutions = np.stack([solved(steady().at(k=k)) for k in conductivities])
    assert jax.vmap(lambda u, k: loss(u, {"k": k}))(solutions, conductivities).max() < rtol**2


def test_a_bare_matrix_in_float32_keeps_its_digits_near_the_solution():
    """The condition number is 4e5, so a product in float32 would leave no digit of this loss."""
    size = 1000
    A = sp.diags_array([-1.1, 2.2, -1.1], offsets=[-1, 0, 1], shape=(size, size), format="csc")
    points = np.linspace(0, 1, size)
    solution = 300 + np.sin(3 * points)
    values = np.float32(solution + 1e-3)
    loss = jp.preconditioned_loss(jp.System.from_matrix(A, A @ solution, points), jp.ilu(A, drop_tol=0))
    assert loss(values) == pytest.approx(np.mean((values - solution) ** 2), rel=1e-3)
    with pytest.raises(jp.InputError, match="bare matrix"):
        loss(values, {"k": 1.0})


def test_the_loss_may_be_made_under_jit_and_called_in_a_mapped_branch():
    system = steady()

    def loss_if_positive(values):
        return jax.lax.cond(values[0] > 0, jp.preconditioned_loss(system), jnp.sum, values)

    values = np.stack([solved(system) + 2, -np.ones(5)])
    np.testing.assert_allclose(jax.jit(jax.vmap(loss_if_positive))(values), [4, -5], rtol=1e-5)


@pytest.mark.parametrize(("stated", "scheme"), [(heat, None), (heat, "crank-nicolson"), (wave, None)])
def test_the_loss_of_a_march_is_the_distance_from_its_levels(stated, scheme, rtol):
    loss = jp.preconditioned_loss(stated(), times=TIMES, scheme=scheme)
    errors = noise((4, 5))
    value, slopes = jax.jit(jax.value_and_grad(loss))(marched(stated(), scheme) + errors)
    assert value == pytest.approx(np.mean(errors**2), rel=rtol)
    np.testing.assert_allclose(slopes, 0.1 * errors, atol=rtol)


def test_the_initial_and_boundary_values_of_a_march_follow_its_args(rtol):
    loss = jp.preconditioned_loss(heat(), times=TIMES)
    errors = noise((4, 5))
    values = marched(heat().at(a=2.0)) + errors
    assert loss(values, {"a": 2.0}) == pytest.approx(np.mean(errors**2), rel=rtol)


def test_a_nonlinear_march_has_no_loss_at_its_solution_and_slopes_that_match_differences():
    system = heat(reaction=1.0)
    solution = marched(system)
    with jax.enable_x64(True):
        loss = jp.preconditioned_loss(system, times=TIMES)
        assert loss(solution) < 1e-16
        check_grads(lambda u, a: loss(u, {"a": a}), (solution + noise((4, 5)), 1.5), 1, modes=["rev"])


def test_without_a_preconditioner_a_march_has_its_plain_residual():
    """Euler's steps of 0.5 for u' = -u from u = 1 have the residuals (u_k - u_{k-1}) / 0.5 + u_k."""
    grid = jp.Grid.box(0, 1, 2)
    system = jp.fdm.system(grid, jp.fdm.Field("u", initial=1.0), lambda u, at: u.dt + u.val)
    loss = jp.preconditioned_loss(system, None, times=[0, 0.5, 1], scheme="euler")
    assert loss(np.outer([2, 3], np.ones(3))) == pytest.approx((4**2 + 5**2) / 2)


@pytest.mark.parametrize(("stated", "times", "shape"), [(steady, None, (5,)), (heat, TIMES, (4, 5))])
def test_a_linear_system_is_assembled_only_for_other_args(stated, times, shape, monkeypatch):
    system = stated()
    loss = jp.preconditioned_loss(system, times=times)

    def refuse(*arguments):
        raise AssertionError("assembled")

    monkeypatch.setattr(fem.Discretisation, "residual", refuse)
    monkeypatch.setattr(fem.Discretisation, "linearise", refuse)
    jax.eval_shape(jax.grad(loss), jnp.zeros(shape))
    jax.eval_shape(loss, jnp.zeros(shape), {})
    with pytest.raises(AssertionError, match="assembled"):
        jax.eval_shape(loss, jnp.zeros(shape), dict.fromkeys(system.args, 2.0))


def helmholtz():
    return fem.system(LINE, fem.Field("u"), lambda u, v, at: u.grad @ v.grad + (1j * u.val - 1) * v.val)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jp.preconditioned_loss(np.eye(2)), "takes a System"),
        (lambda: jp.preconditioned_loss(helmholtz()), "system.parts"),
        (lambda: jp.preconditioned_loss(heat()), "Give the times"),
        (lambda: jp.preconditioned_loss(steady(), times=TIMES), "takes no times"),
        (lambda: jp.preconditioned_loss(steady(), scheme="bdf2"), "needs times"),
        (lambda: jp.preconditioned_loss(heat(), times=TIMES, scheme="radau"), "multistep"),
        (lambda: jp.preconditioned_loss(heat(), times=TIMES, scheme="newmark"), "order 1 in time"),
        (lambda: jp.preconditioned_loss(heat(), jp.jacobi, times=np.linspace(0, 0.01, 51)), "too weak"),
        (lambda: jp.preconditioned_loss(heat(), times=TIMES)(np.ones((5, 5))), "after the first"),
        (lambda: jp.preconditioned_loss(steady())(np.ones((2, 5))), "vmap"),
        (lambda: jp.preconditioned_loss(steady())(np.ones(5), {"d": 1.0}), "no arg 'd'"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(jp.InputError, match=message):
        call()
