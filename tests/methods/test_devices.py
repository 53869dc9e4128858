"""Sharded runs, each in a process of its own, as JAX fixes its devices when it starts."""

import json
import socket
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxprec as jp
from jaxprec import fdm, mapping


def after_a_step(devices):
    """The residual and the values after one step down the gradient, in a window of three time steps."""
    u = fdm.Field("u", initial=lambda at: jnp.sin(3 * at.x[0]), dirichlet={"boundary": lambda at: at.t})
    system = fdm.system(jp.Grid.box(0, 1, 20), u, lambda u, at: u.dt - u.d(0, 0))
    march = jp.March(np.linspace(0, 1, 4), jp.Train(0), first=jp.Train(1, optax.sgd(0.1)), window=3)
    solution = jp.solve(system, march, net=jp.MLP(1, 1, width=4, depth=1), dtype=np.float64, devices=devices)
    return [solution.report.residual, *solution.values.ravel().tolist()]


@pytest.mark.filterwarnings("ignore:The march has drifted")
def test_two_processes_of_two_devices_match_one_device(quick_subprocesses):
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"127.0.0.1:{server.getsockname()[1]}"
    commands = [[sys.executable, __file__, address, str(k)] for k in range(2)]
    processes = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for command in commands]
    try:
        expected = after_a_step(None)
        for process in processes:
            output, _ = process.communicate(timeout=200)
            np.testing.assert_allclose(json.loads(output.splitlines()[-1]), expected, rtol=1e-11, atol=1e-13)
    finally:
        for process in processes:
            process.kill()


def test_chunks_change_neither_the_values_nor_the_gradient(monkeypatch):
    monkeypatch.setattr(mapping, "CHUNK", 4)
    x = np.linspace(0, 1, 23, dtype=np.float32)[:, None]
    value, slope = jax.value_and_grad(lambda w: mapping.over_points(lambda x: jnp.sin(w * x), x).sum())(2.0)
    np.testing.assert_allclose([value, slope], [np.sin(2 * x).sum(), (x * np.cos(2 * x)).sum()], rtol=1e-5)


if __name__ == "__main__":
    address, rank = sys.argv[1], int(sys.argv[2])
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", 2)
    jax.distributed.initialize(
        address, 2, rank, coordinator_bind_address=address, cluster_detection_method="deactivate"
    )
    print(json.dumps(after_a_step(jax.devices())))
