"""Training a network on a steady linear system, by each method."""

import subprocess
import sys
import time
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import scipy.sparse as sp
from flax import nnx

import jaxprec as jp
from jaxprec import fem, progress

NET = jp.MLP(2, 1, width=12, depth=2, frequency=2.0)


def distance(solution, system, about_mean=False):
    direct = jp.solve(system, jp.Direct()).values
    return np.linalg.norm(solution.values - direct) / np.linalg.norm(direct - about_mean * direct.mean())


@pytest.mark.parametrize(
    ("method", "bound"),
    [
        (jp.Train(1000), 5e-3),
        (jp.Train(500, optax.lbfgs()), 5e-3),
        ([jp.Train(500, optax.adam(1e-2)), jp.LeastSquares()], 2e-2),
        (jp.GaussNewton(100), 1e-3),
        (jp.GaussNewton(100, partial(jp.ilu, drop_tol=0.1)), 2e-3),
        (jp.GaussNewton(150, jp.jacobi), 1e-2),
        (jp.GaussNewton(150, None), 1e-2),
    ],
)
def test_each_method_reaches_the_direct_solution(poisson, method, bound):
    solution = jp.solve(poisson, method, net=NET)
    assert distance(solution, poisson) < bound
    if solution.report.distance is not None:
        assert 0.5 < solution.report.distance / distance(solution, poisson, about_mean=True) < 2


def test_a_weak_preconditioner_claims_no_distance(poisson):
    report = jp.solve(poisson, jp.GaussNewton(5, jp.jacobi), net=NET).report
    assert report.distance is None
    assert "too weak" in repr(report)


def test_the_default_on_a_nonsymmetric_matrix():
    n = 20
    along = sp.diags_array([-1.5, 2, -0.5], offsets=[-1, 0, 1], shape=(n, n))
    A = sp.kronsum(along, along.T)
    points = np.indices((n, n)).reshape(2, -1).T
    solution = jp.solve(jp.System.from_matrix(A, np.ones(n * n), points))
    expected = sp.linalg.spsolve(A.tocsc(), np.ones(n * n))
    assert np.linalg.norm(solution.values - expected) < 1e-3 * np.linalg.norm(expected)
    assert solution.report.stopped == "tolerance"
    assert {"assembly", "factoring", "compiling", "training"} <= solution.report.seconds.keys()


def test_the_error_does_not_depend_on_units():
    def error(length, size, origin=0.0):
        u = fem.Field("u", dirichlet={"boundary": lambda at: size * ((at.x[0] - origin) / length) ** 2})
        system = fem.system(
            jp.Mesh.box([origin] * 2, origin + length, 12), u, lambda u, v, at: u.grad @ v.grad
        )
        return distance(jp.solve(system, jp.Train(50), net=NET), system)

    scaled = [error(1e-6, 1e6), error(1e6, 1e-8), error(1, 1, origin=1e6)]
    np.testing.assert_allclose(scaled, error(1, 1), rtol=0.1)


def test_fields_of_very_different_sizes_are_equally_accurate():
    fields = [fem.Field(name, dirichlet={"boundary": 0.0}) for name in "ab"]

    def form(u, v, at):
        return sum(
            f.grad @ w.grad - size * w.val for f, w, size in zip(u, v, (1e8, 1e-8 * at.x[0]), strict=True)
        )

    system = fem.system(jp.Mesh.box(0, 1, 30), fields, form)
    ours = jp.solve(system, jp.GaussNewton(60), net=jp.MLP(1, 2, width=8, depth=2, frequency=1.0)).values
    direct = jp.solve(system, jp.Direct()).values
    for values, expected in zip(ours.reshape(2, -1), direct.reshape(2, -1), strict=True):
        assert np.linalg.norm(values - expected) < 1e-3 * np.linalg.norm(expected)


def test_a_zero_right_hand_side_gives_zero(poisson):
    solution = jp.solve(jp.System.from_matrix(poisson.matrix, 0 * poisson.rhs, poisson.points), net=NET)
    assert not solution.values.any()
    assert solution.report.stopped == "tolerance"


def test_a_run_says_why_it_stopped(poisson):
    assert jp.solve(poisson, jp.Train(100), net=NET).report.stopped == "steps"
    too_small = jp.MLP(2, 1, width=2, depth=1)
    assert jp.solve(poisson, jp.Auto(tol=0, steps=10**6), net=too_small).report.stopped == "stalled"
    with pytest.raises(jp.DivergenceError, match="diverged") as caught:
        jp.solve(poisson, jp.Train(100, optax.sgd(1e6)), net=NET)
    solution = caught.value.solution
    assert solution.report.stopped == "diverged"
    assert np.isfinite(solution.values).all()


def test_gmres_agrees_with_lu(poisson):
    assert distance(jp.solve(poisson, jp.Direct(0.1)), poisson) < 1e-8


def test_the_result_does_not_depend_on_the_global_precision(poisson):
    plain = jp.solve(poisson, jp.Train(50), net=NET)
    assert not jax.config.jax_enable_x64
    with jax.enable_x64(True):
        np.testing.assert_array_equal(jp.solve(poisson, jp.Train(50), net=NET).values, plain.values)


def test_the_progress_bar_shows_only_where_wanted(poisson, capsys):
    jp.solve(poisson, jp.Train(50), net=NET)
    assert capsys.readouterr() == ("", "")
    jp.solve(poisson, jp.Train(50), net=NET, progress=True)
    assert "training" in capsys.readouterr().err


def test_the_progress_bar_names_a_long_factorisation_while_it_runs(poisson, capsys, monkeypatch):
    def slow(A):
        for _ in range(1000):
            if "factoring" in capsys.readouterr().err:
                return jp.ilu(A)
            time.sleep(0.02)
        raise AssertionError("it never showed")

    monkeypatch.setattr(progress, "TICK", 0.02)
    jp.solve(poisson, jp.Auto(preconditioner=slow), progress=True)


def test_a_network_of_the_wrong_shape(poisson):
    with pytest.raises(jp.InputError, match=r"to \(1,\).*returned shape \(3,\)"):
        jp.solve(poisson, net=nnx.Linear(2, 3, rngs=nnx.Rngs(0)))


def test_soap_solves_a_rotated_badly_scaled_problem_that_adam_does_not():
    rng = np.random.default_rng(0)
    A = np.linalg.qr(rng.standard_normal((8, 8)))[0] * np.logspace(0, -2, 8)
    target = rng.standard_normal((8, 8))

    def miss(optimizer):
        def step(carry, _):
            w, memory = carry
            update, memory = optimizer.update(A @ A.T @ (w - target), memory, w)
            return (w + update, memory), None

        w = jnp.zeros((8, 8))
        return np.linalg.norm(jax.lax.scan(step, (w, optimizer.init(w)), length=500)[0][0] - target)

    rate = optax.linear_schedule(0.1, 0, 500)
    assert miss(jp.soap(rate)) < 0.1 * miss(optax.adam(rate))


def test_soap_does_not_amplify_round_off_in_its_first_move():
    """The first gradient is diagonal in its own eigenbasis, so all other entries there are round-off."""
    optimizer = jp.soap(1.0)

    def first_move(gradient):
        _, memory = optimizer.update(gradient, optimizer.init(gradient))
        return optimizer.update(gradient, memory)[0]

    gradients = np.random.default_rng(0).standard_normal((200, 8, 8), np.float32)
    lengths = np.linalg.norm(jax.jit(jax.vmap(first_move))(gradients), axis=(1, 2))
    assert lengths.max() <= 8  # Adam's, which moves each of the 64 entries by 1


def test_periodic_features_make_a_network_periodic():
    net = jp.MLP(2, 1, features=jp.Fourier.periodic(2, [0], harmonics=3))
    left, right, above = net(jnp.array([[-0.7, 0.2], [1.3, 0.2], [-0.7, 2.2]]))[:, 0].tolist()
    assert left == pytest.approx(right, abs=1e-5)
    assert left != pytest.approx(above, abs=1e-3)


def test_ilu_imports_neither_flax_nor_meshio_and_prints_nothing():
    code = "import sys, jaxprec; jaxprec.ilu; assert not {'flax', 'meshio'} & set(sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=True, capture_output=True).stdout == b""
