"""`Refit`, which keeps a network's trunk and fits its last layer."""

from functools import partial

import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxprec as jp
from jaxprec import fdm
from jaxprec.neural.refit import Basis

X = np.linspace(0, 1, 33)[:, None]
WIDE = partial(jp.MLP, 1, width=40, depth=1, frequency=8.0)
TIMES = np.linspace(0, 0.5, 13)


@pytest.fixture(scope="module")
def pair():
    """u = exp(−t) sin πx and v = 1000 x + t, whose sizes are far apart."""
    fields = [
        fdm.Field("u", initial=lambda at: jnp.sin(jnp.pi * at.x[0]), dirichlet={"boundary": 0.0}),
        fdm.Field(
            "v", initial=lambda at: 1e3 * at.x[0], dirichlet={"boundary": lambda at: 1e3 * at.x[0] + at.t}
        ),
    ]
    return fdm.system(
        jp.Grid.box(0, 1, 20),
        fields,
        lambda w, at: (w[0].dt - w[0].laplacian / jnp.pi**2, w[1].dt - w[1].laplacian - 1),
        accuracy=4,
    )


@pytest.mark.parametrize("window", [1, 4])
def test_a_march_factors_and_stores_its_trunk_once(pair, window, monkeypatch):
    make_basis = Basis.of
    made = []

    def counting(*arguments):
        made.append(None)
        return make_basis(*arguments)

    monkeypatch.setattr(Basis, "of", counting)
    solution = jp.solve(pair, jp.March(TIMES, jp.Refit(), window=window, coupled=True), net=WIDE(2))
    u, v = np.transpose(solution(np.c_[X, 0 * X + 0.5]))
    np.testing.assert_allclose(u, np.exp(-0.5) * np.sin(np.pi * X[:, 0]), atol=2e-3)
    np.testing.assert_allclose(v, 1e3 * X[:, 0] + 0.5, atol=0.1)
    assert len(made) == 1
    assert solution.report.parameters == 80 + len(TIMES) * 82


def test_a_trunk_that_was_trained_is_factored_anew(poisson):
    net = jp.MLP(2, 1, width=60, depth=1)
    solution = jp.solve(poisson, [jp.Refit(), jp.Train(50), jp.Refit()], net=net)
    np.testing.assert_allclose(solution(solution.points)[:, 0], solution.values, atol=1e-4)
    np.testing.assert_allclose(solution.values, jp.solve(poisson, jp.Direct()).values, atol=1e-2)


def test_a_field_that_starts_at_zero_is_scaled_once_it_grows():
    u = fdm.Field("u", initial=0.0, dirichlet={"boundary": 0.0})
    late = fdm.system(jp.Grid.box(0, 1, 20), u, lambda u, at: u.dt - u.d(0, 0) - jnp.where(at.t > 0.2, 1, 0))
    ours = jp.solve(late, jp.March(TIMES, jp.Refit()), net=WIDE(1))
    direct = jp.solve(late, jp.March(TIMES, jp.Direct()))
    np.testing.assert_allclose(ours.values, direct.values, atol=1e-4)


def test_a_resumed_run_repeats_no_record(poisson, tmp_path):
    method = [jp.Train(2, optax.sgd(1e-3)), jp.Refit(), jp.Refit()]
    net = jp.MLP(2, 1, width=8, depth=1)
    whole, resumed = (jp.solve(poisson, method, net=net, checkpoint=tmp_path) for _ in range(2))
    assert [entry[::2] for entry in resumed.report.history] == [entry[::2] for entry in whole.report.history]


def test_what_it_cannot_fit_is_refused(poisson):
    with pytest.raises(jp.InputError, match="tight preconditioner"):
        jp.solve(poisson, jp.Refit(jp.jacobi))
    with pytest.raises(jp.InputError, match=r"needs a jp\.MLP"):
        jp.solve(poisson, jp.Refit(), net=jp.Separable(jp.MLP(1, 2, depth=1), jp.MLP(1, 2, depth=1)))
    cubic = fdm.system(
        jp.Grid.box(0, 1, 4), fdm.Field("u", dirichlet={"boundary": 1.0}), lambda u, at: u.d(0, 0) - u.val**3
    )
    with pytest.raises(jp.InputError, match="inside Newton"):
        jp.solve(cubic, jp.Refit())
