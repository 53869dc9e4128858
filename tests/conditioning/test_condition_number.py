"""The condition number and the error bound against dense linear algebra, and the ordinary PINN's measures."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import scipy.sparse as sp
from flax import nnx
from scipy.sparse.linalg import spilu

import jaxprec as jp
from jaxprec import fdm
from jaxprec.linalg import to_scipy
from jaxprec.studies import sweeps

norm = np.linalg.norm


def dense(A, b, P):
    """The condition number, by an SVD."""
    u = np.linalg.solve(A, b)
    return norm(np.linalg.solve(P, b)) / norm(u) * norm(np.linalg.solve(A, P), 2)


@pytest.mark.parametrize("kind", ["none", "jacobi", 0.2, 1e-3])
def test_it_matches_a_dense_svd(kind):
    rng = np.random.default_rng(0)
    line = sp.diags_array([-1.4, 2.0, -0.6], offsets=[-1, 0, 1], shape=(9, 9))
    A = sp.csc_array(sp.diags_array(rng.uniform(1, 9, 81)) @ sp.kronsum(line, line))
    b = rng.standard_normal(81)
    if isinstance(kind, float):
        factors = spilu(A, kind)
        explicit = np.linalg.inv(factors.solve(np.eye(81)))
        with jax.enable_x64(True):
            P = jp.ilu(factors)
    elif kind == "jacobi":
        P = jp.jacobi
        explicit = np.diag(A.diagonal())
    else:
        P = None
        explicit = np.eye(81)
    system = jp.System.from_matrix(A, b, np.arange(81.0))
    assert jp.condition_number(system, P) == pytest.approx(dense(A.toarray(), b, explicit), rel=1e-6)


def test_elimination_moves_the_boundary_values_to_the_right(poisson):
    A, b = to_scipy(poisson.matrix).toarray(), poisson.rhs
    free = ((poisson.points > 0) & (poisson.points < 1)).all(axis=1)
    expected = dense(A[free][:, free], b[free] - A[free][:, ~free] @ b[~free], np.eye(free.sum()))
    assert jp.condition_number(poisson, eliminate=True) == pytest.approx(expected, rel=1e-6)
    assert jp.condition_number(poisson, jp.ilu) == pytest.approx(1, abs=0.01)


def test_a_nonlinear_system_takes_the_jacobian_at_its_solution():
    u = fdm.Field("u", dirichlet={"boundary": 0.0})
    system = fdm.system(jp.Grid.box(0, 1, 20), u, lambda u, at: u.val**3 - u.d(0, 0) - 90)
    values = jp.solve(system, jp.Direct()).values[1:-1]
    J = 400 * (2 * np.eye(19) - np.eye(19, k=1) - np.eye(19, k=-1)) + np.diag(3 * values**2)
    expected = 90 * 19**0.5 / norm(values) * norm(np.linalg.inv(J), 2)
    assert jp.condition_number(system, eliminate=True) == pytest.approx(expected, rel=1e-6)


def test_bad_input(heat):
    with pytest.raises(jp.InputError, match="depends on time"):
        jp.condition_number(heat)
    with pytest.raises(jp.InputError, match="not zero"):
        jp.condition_number(jp.System.from_matrix(np.eye(2), [0, 0], [0, 1]))


@pytest.mark.parametrize(
    ("preconditioner", "slack"), [(jp.ilu, 1.1), (partial(jp.ilu, drop_tol=0.3), 100), (None, 1000)]
)
def test_the_bound_holds(poisson, preconditioner, slack):
    solution = jp.solve(poisson, jp.LeastSquares(preconditioner), net=jp.MLP(2, 1, width=12, depth=1))
    exact = jp.solve(poisson, jp.Direct()).values
    distance = norm(solution.values - exact) / norm(exact)
    assert distance <= solution.report.bound <= slack * distance
    assert "of its norm from the discrete solution" in repr(solution)


def test_the_bound_of_a_march_holds_with_a_weak_preconditioner(heat):
    times = np.linspace(0, 1, 5)
    net = jp.MLP(1, 1, width=6, depth=1)
    solution = jp.solve(heat, jp.March(times, jp.LeastSquares(jp.jacobi)), net=net)
    exact = jp.solve(heat, jp.March(times, jp.Direct())).values[1:]
    distance = norm(solution.values[1:] - exact) / norm(exact)
    assert distance <= solution.report.bound <= 1.1 * distance


def test_a_singular_system_has_no_bound_and_keeps_its_solution():
    system = jp.System.from_matrix(np.array([[1.0, -1], [-1, 1]]), [1, -1], [0, 1])
    solution = jp.solve(system, jp.LeastSquares(None), net=jp.MLP(1, 1, width=4, depth=1))
    assert solution.report.bound is None
    assert np.diff(solution.values) == pytest.approx(-1, rel=1e-3)


def test_both_estimators_find_the_norm_of_the_inverse():
    system, pinn = sweeps.poisson(3, 64)  # where ‖f‖ / ‖u‖ = 9 and the norm is 4/9
    assert jp.condition_number(system, eliminate=True) == pytest.approx(4, rel=0.01)
    estimate = pinn.inverse_norm(jp.MLP(1, 1, width=8, depth=1, frequency=1.0), 400, optax.adam(1e-2))
    assert 0.95 * 4 / 9 < estimate < 1.001 * 4 / 9


def test_an_ordinary_pinn_with_a_boundary_penalty():
    x = np.linspace(0, 1, 32)[:, None]
    pinn = jp.PINN(lambda u, x: jax.grad(u)(x)[0] + u(x), x, boundary=([[0.0]], [1.0]))
    u = pinn.train(jp.MLP(1, 1, width=8, depth=1, frequency=1.0), 500, optax.adam(1e-2))
    np.testing.assert_allclose(u(x), np.exp(-x[:, 0]), atol=0.02)


def test_an_ordinary_pinn_asks_for_full_precision_in_every_product():
    programs = []
    x = np.linspace(0, 1, 4)[:, None]

    def residual(u, x):
        programs.append(str(jax.make_jaxpr(u)(x)))
        return u(x)

    pinn = jp.PINN(residual, x)
    net = nnx.Linear(1, 1, rngs=nnx.Rngs(0))
    u = pinn.train(net, 1)
    pinn.inverse_norm(net, 0)
    pinn.convergence_rate(net)
    programs.append(str(jax.make_jaxpr(u)(x)))
    programs = [text for text in programs if "dot_general" in text]
    assert len(programs) >= 4 and all("Precision.HIGHEST" in text for text in programs)


def test_the_convergence_rate_of_a_linear_model():
    x = np.linspace(-1, 1, 11)[:, None]  # the residual of w x + b has the gradient (3x, 3)
    pinn = jp.PINN(lambda u, x: 3 * u(x) - jnp.sin(x[0]), x)
    rate = pinn.convergence_rate(nnx.Linear(1, 1, rngs=nnx.Rngs(0)))
    assert rate == pytest.approx(9 * np.mean(x**2 + 1), rel=1e-5)


@pytest.mark.parametrize(("sweep", "value"), list(zip(sweeps.SWEEPS, [5.0, 3.0, 0.05], strict=True)))
def test_a_sweeps_scheme_agrees_with_its_closed_form(sweep, value):
    direct = jp.solve(sweep.fine(value), jp.Direct())
    exact = sweep.exact(value, direct.points)
    assert norm(direct.values - np.asarray(exact)) < 5e-3 * norm(exact)
