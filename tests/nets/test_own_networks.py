"""What a user's own network can have: an ansatz, seeds, branches, minibatches and callbacks."""

import warnings

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx

import jaxprec as jp
from jaxprec import fdm
from jaxprec.neural.nets import Model, Scaling

X = np.linspace(2, 5, 41)[:, None]
ADAM = optax.adam(1e-2)


def small(outputs=1, **settings):
    return jp.MLP(1, outputs, width=10, depth=2, frequency=2.0, **settings)


def exact(x):
    return 7 + np.sin(np.pi * (x - 2))


def held(x, y):
    """An ansatz that holds both ends at 7."""
    return 7 + (x[0] - 2) * (5 - x[0]) * y


@pytest.fixture(scope="module")
def steady():
    u = fdm.Field("u", dirichlet={"boundary": 7.0})
    grid = jp.Grid.box(2, 5, 120)
    return fdm.system(
        grid, u, lambda u, at: u.laplacian + np.pi**2 * jnp.sin(np.pi * (at.x[0] - 2)), accuracy=4
    )


@pytest.fixture(scope="module")
def heat():
    def initial(at):
        return 7 + jnp.sin(np.pi * (at.x[0] - 2) / 3 * jnp.array([1, 2]))

    w = fdm.Field("w", shape=(2,), initial=initial, dirichlet={"boundary": 7.0})
    return fdm.system(jp.Grid.box(2, 5, 20), w, lambda w, at: w.dt - 0.3 * w.laplacian)


class Branched(nnx.Module):
    def __init__(self):
        self.u, self.v = small(seed=1), small(seed=2)
        self.gain = nnx.Param(jnp.ones(2))

    def __call__(self, x):
        return self.gain * jnp.concatenate([self.u(x), self.v(x)])


@pytest.mark.parametrize(
    ("method", "net"),
    [
        (jp.Auto(1e-3), small()),
        (jp.Auto(1e-3), jp.LocalMLPs()),
        ([jp.Train(500), jp.LeastSquares()], small()),
    ],
)
def test_an_ansatz_holds_exactly_in_the_problems_units(steady, method, net, tmp_path):
    sol = jp.solve(steady, method, net=net, ansatz=held)
    np.testing.assert_array_equal(sol(X[[0, -1]]), 7)
    np.testing.assert_allclose(sol(X), exact(X), atol=5e-3)
    np.testing.assert_allclose(sol.grad(X)[:, 0], np.pi * np.cos(np.pi * (X - 2)), atol=0.1)
    np.testing.assert_allclose(sol(X[7]), held(X[7], sol.net((X[7] - 3.5) / 1.5)), rtol=1e-5)
    sol.save(tmp_path / "run")
    np.testing.assert_array_equal(jp.load(tmp_path / "run", ansatz=held)(X), sol(X))
    with pytest.raises(jp.InputError, match="Give ansatz="):
        jp.load(tmp_path / "run")
    with pytest.raises(jp.InputError, match="another ansatz"):
        jp.load(tmp_path / "run", ansatz=lambda x, y: y)


@pytest.mark.parametrize("net", [small(2), jp.LocalMLPs()])
def test_an_ansatz_in_a_march(heat, net):
    times = np.linspace(0, 1, 5)
    sol = jp.solve(heat, jp.March(times), net=net, ansatz=held)
    np.testing.assert_array_equal(jax.jit(sol)(np.array([[2, 0.3], [5, 1.0]])), 7)
    np.testing.assert_allclose(sol.values, jp.solve(heat, jp.March(times, jp.Direct())).values, atol=3e-3)


@pytest.mark.parametrize("net", [small(), jp.LocalMLPs()])
def test_an_ansatz_is_taken_as_it_is_at_the_call(steady, net):
    def ansatz(x, y):
        return end + (x[0] - 2) * y

    end = 0.0
    wrong = jp.solve(steady, jp.Auto(steps=1), net=net, ansatz=ansatz)
    end = 7.0
    np.testing.assert_allclose(jp.solve(steady, net=net, ansatz=ansatz)(X), exact(X), atol=5e-3)
    assert wrong(X[0]) == 0


def test_a_separable_network_trains_in_its_ansatz():
    u = fdm.Field("u", dirichlet={"boundary": 0.0})
    system = fdm.system(jp.Grid.box([0, 0], 1, 6), u, lambda u, at: u.laplacian + 1)
    net = jp.Separable(small(3), small(3, seed=1))
    sol = jp.solve(system, jp.Train(20), net=net, ansatz=lambda x, y: (x * (1 - x)).prod() * y)
    np.testing.assert_allclose(sol(system.points)[:, 0], sol.values, atol=1e-6)


def test_an_ansatz_that_cannot_be_used_is_refused(steady):
    with pytest.raises(jp.InputError, match=r"must return shape \(1,\)"):
        jp.solve(steady, jp.Train(1), ansatz=lambda x, y: jnp.append(x, y))
    with pytest.raises(jp.InputError, match=r"a\(x\) \+ b\(x\) y"):
        jp.solve(steady, net=jp.LocalMLPs(), ansatz=lambda x, y: jnp.exp(y))
    with pytest.raises(jp.InputError, match="takes no ansatz"):
        jp.solve(steady, jp.Refit(), ansatz=held)


def test_the_seed_draws_an_mlp_that_has_none(steady):
    def first(net, seed):
        return jp.solve(steady, jp.Train(0), net=net, seed=seed).values

    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert not np.array_equal(first(small(), 1), first(small(), 2))
        np.testing.assert_array_equal(first(small(), 2), first(small(seed=2), 2))
    with pytest.warns(RuntimeWarning, match="seed=2 changes nothing"):
        np.testing.assert_array_equal(first(small(seed=1), 2), first(small(seed=1), 0))


def test_each_branch_has_its_own_head():
    unit = Scaling(np.zeros(1), np.ones(1))
    model = Model.of(Branched(), unit, Scaling(np.zeros(2), np.ones(2)), np.float32)
    assert sorted(w.shape for w in model.head(model.params)) == [(1,), (1,), (10, 1), (10, 1)]
    plain = Model.of(small(2), unit, model.outputs, np.float32)
    assert plain.in_head == plain.with_one_head().in_head


def test_a_branched_network_marches(heat, tmp_path):
    times = np.linspace(0, 1, 5)
    sol = jp.solve(heat, jp.March(times), net=Branched())
    np.testing.assert_allclose(sol.values, jp.solve(heat, jp.March(times, jp.Direct())).values, atol=5e-3)
    sol.save(tmp_path / "run")
    np.testing.assert_array_equal(jp.load(tmp_path / "run", net=Branched()).values, sol.values)


@pytest.mark.parametrize("preconditioner", [jp.ilu, jp.jacobi])
def test_minibatches(steady, preconditioner):
    method = jp.Train(600, preconditioner=preconditioner, batch=32)
    first, second = (jp.solve(steady, method, net=small(seed=5), seed=seed) for seed in (1, 2))
    np.testing.assert_allclose(first(X), exact(X), atol=2e-2)
    assert not np.array_equal(first.values, second.values)
    true = np.linalg.norm(first.values - exact(first.points[:, 0])) / np.std(first.values) / 11
    assert first.report.distance == pytest.approx(true, rel=0.1)


def test_minibatches_resume_and_march(heat, tmp_path):
    def interrupt(sol):
        raise KeyboardInterrupt

    times = np.linspace(0, 1, 5)
    march = jp.March(times, jp.Train(400, batch=24), window=2)
    with pytest.warns(RuntimeWarning, match="interrupted"):
        jp.solve(heat, march, net=small(2), checkpoint=tmp_path, callback=interrupt)
    sol = jp.solve(heat, march, net=small(2), checkpoint=tmp_path)
    np.testing.assert_array_equal(sol.values, jp.solve(heat, march, net=small(2)).values)
    np.testing.assert_allclose(sol.values, jp.solve(heat, jp.March(times, jp.Direct())).values, atol=3e-2)


def test_the_callback_is_called_as_often_as_asked(steady, heat):
    def calls(system, method, every, net):
        seen = []
        jp.solve(system, method, net=net, callback=seen.append, callback_every=every)
        return [sol.report.steps if sol.times is None else len(sol.times) - 1 for sol in seen]

    assert calls(steady, jp.Train(25, ADAM), 10, small()) == [10, 20, 25]
    assert calls(steady, [jp.Train(100, ADAM), jp.Train(140, ADAM)], 120, small()) == [120, 240]
    assert calls(heat, jp.March(np.linspace(0, 0.1, 6), jp.LeastSquares()), 2, small(2)) == [2, 4, 5]
    with pytest.raises(jp.InputError, match="with a callback"):
        jp.solve(steady, callback_every=10)


def test_one_network_takes_few_second_order_steps():
    u = fdm.Field("u", dirichlet={"boundary": 0.0})
    system = fdm.system(jp.Grid.box([0, 0], 1, 40), u, lambda u, at: u.laplacian + jnp.exp(at.x[0] * at.x[1]))
    sol = jp.solve(system, net=jp.MLP(2, 1, width=20, depth=3))
    direct = jp.solve(system, jp.Direct()).values
    assert sol.report.stopped == "tolerance" and sol.report.steps < 400
    assert np.linalg.norm(sol.values - direct) < 5e-4 * np.linalg.norm(direct - direct.mean())
