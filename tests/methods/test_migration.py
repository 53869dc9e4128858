"""Checkpoints of earlier releases go on from their stored weights, and end as their own runs did."""

import shutil
from functools import cache
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx

import jaxprec as jp
from jaxprec import fem, files

X = np.linspace(0, 1, 30)
ADAM = optax.adam(1e-2)
NET = jp.MLP(1, 1, width=6, depth=1, frequency=2.0)


@cache
def rod(cells=8, cubic=0):
    def form(u, v, at):
        return at.args["k"] * u.grad @ v.grad + ((cubic * u.val**3 if cubic else 0) - 2) * v.val

    u = fem.Field("u", dirichlet={"boundary": 0.0})
    return fem.system(jp.Mesh.box(0, 1, cells), u, form, args={"k": 1.0})


def cooling():
    u = fem.Field("u", initial=lambda at: jnp.sin(jnp.pi * at.x[0]), dirichlet={"boundary": 0.0})
    return fem.system(jp.Mesh.box(0, 1, 8), u, lambda u, v, at: u.dt * v.val + u.grad @ v.grad)


LIST = (
    lambda: rod(20).at(k=2.0),
    [jp.Train(50, ADAM), jp.Train(200)],
    jp.MLP(1, 1, width=8, depth=2, frequency=2.0),
)
RUNS = {  # the system, the method and the network; the steps at the first callback; the last u(1/2)
    "format-1-list": (*LIST, 150, 0.125),
    "format-2-list": (*LIST, 150, 0.125),
    "format-2-default": (rod, None, None, 500, 0.25),
    "format-2-march": (cooling, jp.March(np.linspace(0, 0.1, 41)), None, 452, 0.36808),
    "format-2-newton": (lambda: rod(cubic=20), jp.Newton(3, jp.Train(100, ADAM)), NET, 100, 0.23813),
    "format-2-family": (
        lambda: rod().at(k=jp.Range(1, 2)),
        jp.Family(jp.Train(150, ADAM), members=4),
        jp.MLP(2, 1, width=6, depth=1, frequency=1.0),
        100,
        0.17923,
    ),
    "format-2-inversion": (
        lambda: rod().at(k=jp.Unknown(1.0, positive=True)),
        jp.Invert(jp.Observations(X, X * (1 - X) / 2, noise=1e-2), jp.LeastSquares()),
        NET,
        5,
        0.12668,
    ),
}


def copied(name, tmp_path):
    return shutil.copytree(Path(__file__).parent / "checkpoints" / name, tmp_path / "run")


@pytest.mark.parametrize("name", RUNS)
def test_an_old_checkpoint_resumes_and_is_saved_in_the_new_format(name, tmp_path):
    make_system, method, net, first, middle = RUNS[name]
    system = make_system()
    folder = copied(name, tmp_path)
    seen = []
    resumed = jp.solve(system, method, net=net, checkpoint=folder, callback=seen.append)
    assert [*seen, resumed][0].report.steps == first
    assert type(resumed.net) is jp.MLP
    assert files.read_archive(folder / "latest.checkpoint", "checkpoint", 5)[0]["version"] == 5
    again = jp.solve(system, method, net=net, checkpoint=folder)
    assert again.report.steps == resumed.report.steps
    for solution in (resumed, again):
        values = np.atleast_2d((solution.at(k=1.5) if system.ranges else solution).values)[-1]
        assert values[len(values) // 2] == pytest.approx(middle, rel=2e-2 if "list" in name else 1e-3)


def test_an_old_checkpoint_of_another_run_is_refused_and_left_alone(tmp_path):
    system, method, net = LIST
    folder = copied("format-2-list", tmp_path)
    before = {path: path.read_bytes() for path in folder.iterdir()}
    for other, methods, message in [
        (system().at(k=2.2), method, "another system"),
        (system(), jp.Train(60, ADAM), "another method"),
        (system(), jp.Direct(), "another method"),
    ]:
        with pytest.raises(jp.InputError, match=message):
            jp.solve(other, methods, net=net, checkpoint=folder)
    assert before == {path: path.read_bytes() for path in folder.iterdir()}


class TwoBranches(nnx.Module):
    def __init__(self):
        self.first, self.second = (jp.MLP(1, 1, width=4, depth=1, seed=seed) for seed in (1, 2))

    def __call__(self, x):
        return jnp.append(self.first(x), self.second(x))


def two_fields():
    u = fem.Field("u", shape=(2,), initial=lambda at: jnp.sin(jnp.pi * at.x[0]) * jnp.ones(2))
    return fem.system(jp.Mesh.box(0, 1, 8), u, lambda u, v, at: u.dt @ v.val + jnp.vdot(u.grad, v.grad))


FORMAT_3 = {  # what `solve` was given. Each folder also has the values that an unbroken run ended with
    "format-3-soap": lambda: (rod(40), jp.Auto(1e-6, steps=200), NET),
    "format-3-branches": lambda: (
        two_fields(),
        jp.March(np.linspace(0, 0.1, 5), jp.Train(100, ADAM), window=2),
        TwoBranches(),
    ),
}


@pytest.mark.filterwarnings("ignore:The march has drifted")
@pytest.mark.parametrize("name", FORMAT_3)
def test_format_3_keeps_its_optimiser_its_seed_and_its_one_head(name, tmp_path):
    folder = copied(name, tmp_path)
    system, method, net = FORMAT_3[name]()
    resumed = jp.solve(system, method, net=net, seed=3, checkpoint=folder)
    assert resumed.report.steps >= 200 and resumed.report.applications is None
    np.testing.assert_allclose(resumed.values, np.load(folder / "unbroken.npy"), atol=1e-3)
