"""Polynomial patches on two processes, which talk over the loopback interface."""

import json
import os
import socket
import subprocess
import sys
from contextlib import contextmanager
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

import jaxprec as jp
from jaxprec import fem
from jaxprec.local import basis, enriched

X = np.random.default_rng(0).uniform(size=(40, 2))


def corner():
    """Its solution is singular, so patches are split and some cells are their own."""
    u = fem.Field("u", dirichlet={"boundary": lambda at: (at.x @ at.x) ** 0.3})
    return fem.system(jp.Mesh.box([0, 0], [1, 1], 24), u, lambda u, v, at: (1 + u.val**2) * u.grad @ v.grad)


def cooling():
    u = fem.Field("u", initial=lambda at: jnp.sin(jnp.pi * at.x).prod(), dirichlet={"boundary": 0.0})
    return fem.system(
        jp.Mesh.box([0, 0], [1, 1], 16), u, lambda u, v, at: u.dt * v.val + 0.1 * u.grad @ v.grad
    )


def summary(solution, points):
    with jax.enable_x64(True):
        return [solution.report.error, *np.ravel(solution(points)).tolist()]


def counted(patch, solve):
    """With how many patches' tables it made."""
    made, make = [], basis.Basis.__init__
    patch(basis.Basis, "__init__", lambda *arguments: made.append(make(*arguments)))
    patch(enriched, "FACTORED", {2: 0})  # so that the estimate is shared too
    return solve(), len(made)


def steady(devices=None):
    return summary(jp.solve(corner(), devices=devices), X)


def marched(**named):
    return summary(jp.solve(cooling(), jp.March(np.linspace(0, 1, 7)), **named), np.c_[X, X[:, 0]])


@contextmanager
def pair(*arguments):
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"127.0.0.1:{server.getsockname()[1]}"
    start = partial(subprocess.Popen, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    processes = [start([sys.executable, __file__, address, str(k), *arguments]) for k in range(2)]
    try:
        yield processes
    finally:
        for process in processes:
            process.kill()


def test_two_processes_share_the_patches_and_resume_after_one_dies(tmp_path, monkeypatch):
    with pair(tmp_path, "dies") as (first, _):
        expected = marched()
        assert "Another process of this solve has ended" in first.communicate(timeout=200)[1]
        assert first.returncode
    with pair(tmp_path, "resumes") as processes:
        alone, count = counted(monkeypatch.setattr, steady)
        outputs = [process.communicate(timeout=200) for process in processes]
    assert [process.returncode for process in processes] == [0, 0], outputs
    (times, march, solved, own), (*same, other) = (json.loads(out.splitlines()[-1]) for out, _ in outputs)
    assert same == [times, march, solved] and 0.3 < times[0] < 1
    assert max(own, other) < count and own + other == count
    for found, wanted in (march, expected), (solved, alone):
        np.testing.assert_allclose(found[0], wanted[0], rtol=0.02)
        np.testing.assert_allclose(found[1:], wanted[1:], atol=1e-7)


if __name__ == "__main__":
    address, rank, folder, fate = sys.argv[1:]
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_disable_most_optimizations", True)
    jax.distributed.initialize(
        address,
        2,
        int(rank),
        coordinator_bind_address=address,
        cluster_detection_method="deactivate",
        shutdown_timeout_seconds=2 if fate == "dies" else 100,
    )
    times = []

    def watch(solution):
        times.append(solution.times[-1])
        if (rank, fate, len(times)) == ("1", "dies", 3):
            os._exit(1)

    march = marched(devices=jax.devices(), checkpoint=folder, checkpoint_seconds=0, callback=watch)
    print(json.dumps([times, march, *counted(setattr, partial(steady, jax.devices()))]))
