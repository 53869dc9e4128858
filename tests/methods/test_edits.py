"""An edited problem never gets its old checkpoint's answer, and an unedited one resumes."""

import subprocess
import sys
import threading
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxprec as jp
from jaxprec import fem, files
from jaxprec.runtime import digest

MARCH = jp.March(np.linspace(0, 3600, 4), jp.Direct(), scheme="euler")


def heater(
    off=1200.0, slope=0.001, law=jnp.maximum, wall=2e7, dent=0.0, void=1e-9, table=3.0, gain=1.0, cells=4
):
    """A system with many details to edit, most of which no fixed input would reach."""
    moduli = np.r_[np.ones(cells - 1), void]

    def form(u, v, at):
        k = at.args["k"] * (1 + slope * law(u.val - 1e9, 0)) * at.args["f"]
        load = jnp.where(at.t < off, 0.01, 0.0) + jnp.interp(at.t, np.array([4e6, 5e6]), np.array([0, table]))
        return (u.dt - load) * v.val + k * u.grad @ v.grad

    u = fem.Field(
        "u",
        initial=lambda at: 20 + dent * (abs(at.x[0] - 0.1) < 0.01),
        dirichlet={"left": lambda at: 20 + 1.0 * (at.t > wall)},
    )
    args = {"k": jp.PerCell(moduli), "f": lambda x: 1 + gain * (abs(x[0] - 0.001) < 1e-4)}
    return fem.system(jp.Mesh.box(0, 1, cells), u, form, args=args)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("run")
    jp.solve(heater(), MARCH, checkpoint=path)
    return path


@pytest.mark.parametrize(
    "edit",
    [
        {"off": 2400.0},
        {"slope": 0.05},
        {"law": lambda a, b: jnp.maximum(a, b) ** 2},
        {"wall": 3e7},
        {"dent": 5.0},
        {"void": 2e-9},
        {"table": 4.0},
        {"gain": 2.0},
        {"cells": 5},
    ],
    ids=lambda edit: next(iter(edit)),
)
def test_an_edit_of_the_system_is_refused(folder, edit):
    with pytest.raises(jp.InputError, match="another system"):
        jp.solve(heater(**edit), MARCH, checkpoint=folder)


def test_an_edit_of_a_goal_or_of_a_networks_code_is_refused(poisson, tmp_path):
    def goal(x):
        return jp.Auto(1e-2, goal=lambda sol: sol([[x, 0.5]])[0, 0])

    jp.solve(poisson, goal(0.3), checkpoint=tmp_path / "goal")
    jp.solve(poisson, goal(0.3), checkpoint=tmp_path / "goal")
    with pytest.raises(jp.InputError, match="function in its method"):
        jp.solve(poisson, goal(0.4), checkpoint=tmp_path / "goal")

    def train(ansatz):
        jp.solve(poisson, jp.Train(1), net=jp.MLP(2, 1, width=4), ansatz=ansatz, checkpoint=tmp_path)

    train(lambda x, y: x[0] * y)
    with pytest.raises(jp.InputError, match="ansatz"):
        train(lambda x, y: x[1] * y)


def test_after_an_upgrade_it_resumes_and_still_sees_other_numbers(folder, monkeypatch):
    monkeypatch.setattr(digest, "environment", lambda: "newer")
    monkeypatch.setattr(digest, "_hashed", lambda value: "of other traces")
    with pytest.raises(jp.InputError, match="another system"):
        jp.solve(heater(slope=0.05), MARCH, checkpoint=folder)
    monkeypatch.setattr(
        files, "write_archive", lambda path, *_: path.write_bytes((folder / "latest.checkpoint").read_bytes())
    )
    assert jp.solve(heater(), MARCH, checkpoint=folder).values.shape == (4, 5)


def test_the_same_script_resumes_in_a_new_process(tmp_path, quick_subprocesses):
    script = f"""
import logging, sys
sys.path.insert(0, {str(__file__).rpartition("test_edits")[0]!r})
from test_edits import MARCH, heater, jp
logging.basicConfig()
logging.getLogger("jaxprec").setLevel("INFO")
jp.solve(heater(), MARCH, checkpoint={str(tmp_path)!r})
"""
    runs = [subprocess.run([sys.executable, "-c", script], capture_output=True, text=True) for _ in range(2)]
    assert [(run.returncode, "Resuming" in run.stderr) for run in runs] == [(0, False), (0, True)], runs


def test_a_full_disk_costs_the_checkpoint_and_not_the_solution(tmp_path, monkeypatch):
    def full(*arguments):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(files, "write_archive", full)
    with pytest.warns(RuntimeWarning, match="No space left"):
        solution = jp.solve(heater(), MARCH, checkpoint=tmp_path, checkpoint_seconds=0)
    np.testing.assert_array_equal(solution.values, jp.solve(heater(), replace(MARCH)).values)


def test_a_setting_comes_back_when_threads_overlap():
    before = jax.config.jax_check_static_indices
    inside, done = threading.Event(), threading.Event()

    def waiting(u, v, at):
        inside.set()
        done.wait(20)
        return u.val * v.val

    def starting(u, v, at):
        if not inside.is_set():
            second.start()
            inside.wait(20)
        return u.val * v.val

    mesh, u = jp.Mesh.box(0, 1, 2), fem.Field("u")
    second = threading.Thread(target=fem.system, args=(mesh, u, waiting))
    fem.system(mesh, u, starting)
    done.set()
    second.join()
    assert jax.config.jax_check_static_indices == before
