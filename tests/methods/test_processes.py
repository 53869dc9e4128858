"""A solve on two processes, which each do all of it. They meet over the loopback interface."""

import json
import socket
import subprocess
import sys
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

import jaxprec as jp
from jaxprec import fem


def cooling():
    u = fem.Field("u", initial=lambda at: jnp.sin(jnp.pi * at.x).prod(), dirichlet={"boundary": 0.0})
    return fem.system(
        jp.Mesh.box([0, 0], [1, 1], 8), u, lambda u, v, at: u.dt * v.val + 0.1 * u.grad @ v.grad
    )


def marched(**named):
    return jp.solve(cooling(), jp.March([0, 1], tol=1e-3), **named).values[-1].tolist()


def test_two_processes_agree_and_only_the_first_writes(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"127.0.0.1:{server.getsockname()[1]}"
    start = partial(subprocess.Popen, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    processes = [start([sys.executable, __file__, address, str(k), tmp_path]) for k in range(2)]
    try:
        expected = marched()
        outputs = [process.communicate(timeout=200) for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert [process.returncode for process in processes] == [0, 0], outputs
    for out, _ in outputs:
        np.testing.assert_allclose(json.loads(out.splitlines()[-1]), expected, atol=1e-12)
    assert (tmp_path / "0" / "latest.checkpoint").exists() and not list((tmp_path / "1").iterdir())


if __name__ == "__main__":
    address, rank, folder = sys.argv[1:]
    jax.config.update("jax_platforms", "cpu")
    jax.distributed.initialize(
        address, 2, int(rank), coordinator_bind_address=address, cluster_detection_method="deactivate"
    )
    print(json.dumps(marched(devices=jax.devices(), checkpoint=Path(folder, rank))))
