"""Runs that are killed, interrupted or too large."""

import logging
from functools import reduce
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import optax
import psutil
import pytest
import scipy.sparse as sp

import jaxprec as jp
from jaxprec import fem
from jaxprec.linalg import lu

pytestmark = pytest.mark.filterwarnings("ignore:The march has drifted")  # most train for a few steps only
NET = jp.MLP(1, 1, width=8, depth=2, frequency=2.0)
MESH = jp.Mesh.box(0, 1, 20)
ADAM = optax.adam(1e-2)


def steady(source=1.0):
    u = fem.Field("u", dirichlet={"boundary": 0.0})
    return fem.system(MESH, u, lambda u, v, at: u.grad @ v.grad - source * v.val)


def reacting():
    u = fem.Field("u", initial=lambda at: jnp.cos(3 * at.x[0]))
    return fem.system(MESH, u, lambda u, v, at: (u.dt + u.val**3) * v.val + 0.1 * u.grad @ v.grad)


@pytest.mark.parametrize(
    ("system", "method"),
    [
        (steady, [jp.Train(120, ADAM), jp.GaussNewton(15), jp.LeastSquares()]),
        (reacting, jp.March(np.linspace(0, 0.2, 5), jp.Newton(2, jp.Train(70, ADAM)), window=2)),
    ],
)
@pytest.mark.usefixtures("no_estimate")
def test_a_run_resumes_from_every_checkpoint_to_the_same_result(system, method, solve_keeping_checkpoints):
    system = system()
    unbroken = jp.solve(system, method, net=NET)
    _, checkpoints = solve_keeping_checkpoints(system, method, net=NET)
    calls = []
    for checkpoint in checkpoints:
        seen = []
        resumed = jp.solve(system, method, net=NET, checkpoint=checkpoint, callback=seen.append)
        np.testing.assert_array_equal(resumed.values, unbroken.values)
        assert [step for step, *_ in resumed.report.history] == [step for step, *_ in unbroken.report.history]
        calls.append(len(seen))
    assert len(checkpoints) > 5
    assert calls == sorted(calls, reverse=True)
    assert calls[0] > calls[-1]


def test_a_checkpoint_of_another_run_is_refused(tmp_path):
    system = steady()
    jp.solve(system, jp.Train(np.int64(50), ADAM), net=NET, checkpoint=tmp_path)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for other, method, net, message in [
        (system, jp.Train(60, ADAM), NET, "another method"),
        (system, jp.Train(50, optax.adam(2e-2)), NET, "another method"),
        (steady(1.01), jp.Train(50, ADAM), NET, "another system"),
        (system, jp.Train(50, ADAM), jp.MLP(1, 1, width=8, depth=2, seed=1), "network or seed"),
    ]:
        with pytest.raises(jp.InputError, match=message):
            jp.solve(other, method, net=net, checkpoint=tmp_path)
    with pytest.raises(jp.InputError, match="another method"):
        jp.solve(system, jp.Train(np.int64(50), ADAM), net=NET, dtype=np.float64, checkpoint=tmp_path)
    assert before == {path: path.read_bytes() for path in tmp_path.iterdir()}


def interrupt_after(calls, seen):
    def callback(solution):
        seen.append(solution)
        if len(seen) == calls:
            raise KeyboardInterrupt

    return callback


def test_ctrl_c_keeps_the_best_state():
    method = [jp.Train(100, ADAM), jp.Train(100, optax.adam(3.0))]
    seen = []
    with pytest.warns(RuntimeWarning, match="interrupted"):
        solution = jp.solve(steady(), method, net=NET, callback=interrupt_after(3, seen))
    assert solution.report.stopped == "interrupted"
    assert seen[2].report.residual > seen[1].report.residual
    np.testing.assert_array_equal(solution.values, seen[1].values)


def test_ctrl_c_keeps_the_finished_part_of_a_march(heat):
    with pytest.warns(RuntimeWarning, match="interrupted"):
        solution = jp.solve(heat, jp.March(np.arange(10), jp.Direct()), callback=interrupt_after(3, []))
    np.testing.assert_array_equal(solution.times, [0, 1, 2, 3])
    assert len(solution.values) == 4


def test_a_run_is_logged(poisson, caplog):
    with caplog.at_level(logging.INFO, "jaxprec"):
        jp.solve(poisson, jp.Direct())
    assert "169 unknowns" in caplog.text
    assert "solved directly" in caplog.text


def test_what_cannot_fit_in_memory_is_refused(monkeypatch, heat):
    with pytest.raises(jp.TooLargeError, match="coarser grid"):
        jp.Mesh.box([0, 0, 0], 1, 10_000)
    system = steady()
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=10_000))
    with pytest.raises(jp.TooLargeError, match=r"Assembling 20 cells.*GiB.*coarser mesh"):
        fem.system(MESH, fem.Field("u", degree=6), lambda u, v, at: u.val * v.val)
    with pytest.raises(jp.TooLargeError, match="smaller network"), jax.default_device("cpu"):
        jp.solve(system, jp.Train(50, ADAM), net=jp.MLP(1, 1))
    with pytest.raises(jp.TooLargeError, match="fewer steps"):
        jp.solve(heat, jp.March(np.arange(100), jp.Direct()))


@pytest.mark.parametrize("dim", [2, 3])
def test_factors_are_refused_only_if_they_cannot_fit(dim, monkeypatch):
    line = sp.diags_array([-1.0, 2, -1], offsets=[-1, 0, 1], shape=(16, 16))
    A = reduce(sp.kronsum, [line] * dim)
    size = 12 * lu(A).nnz
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=size))
    assert jp.ilu(A).error < 1e-2
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=size / 8))
    with pytest.raises(jp.TooLargeError, match=r"Factoring.*GiB.*drop_tol"):
        jp.ilu(A)
    assert jp.ilu(A, drop_tol=0.1).shape == A.shape
