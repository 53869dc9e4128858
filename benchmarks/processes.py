"""The default solve in one process and in two, on an unstructured cube: `python -m benchmarks.processes`.

Memory is each process's peak, less what it held before it read the mesh.
"""

import argparse
import json
import resource
import socket
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import jax
import numpy as np

import jaxprec as jp
from benchmarks.multigrid import exact, mesh_cube, poisson


def peak() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def solve(path: str, address: str, count: str, rank: str) -> None:
    jax.config.update("jax_enable_x64", True)
    if int(count) > 1:
        jax.distributed.initialize(
            address,
            int(count),
            int(rank),
            coordinator_bind_address=address,
            cluster_detection_method="deactivate",
        )
    run, devices = jp.solve, jax.devices() if int(count) > 1 else None  # which loads the library
    idle, started = peak(), perf_counter()
    solution = run(poisson(path), devices=devices)
    found = {"seconds": perf_counter() - started, "GiB": peak() - idle, "estimate": solution.report.error}
    values = np.asarray(solution(x := np.random.default_rng(0).uniform(size=(2000, 3))))[:, 0]
    found |= {
        "unknowns": solution.report.unknowns,
        "error": np.linalg.norm(values - exact(x.T)) / np.linalg.norm(values),
    }
    print(json.dumps(found | {"values": values.tolist()}))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=float, default=1e5)
    parser.add_argument("--one", nargs=4, help=argparse.SUPPRESS)
    if (options := parser.parse_args()).one:
        return solve(*options.one)
    with TemporaryDirectory() as folder:
        mesh_cube(options.nodes, path := Path(folder, "cube.npz"))
        alone = None
        for count in (1, 2):
            with socket.create_server(("127.0.0.1", 0)) as server:
                command = [
                    sys.executable,
                    "-m",
                    __spec__.name,
                    "--one",
                    path,
                    f"127.0.0.1:{server.getsockname()[1]}",
                    str(count),
                ]
            processes = [subprocess.Popen([*command, str(k)], stdout=subprocess.PIPE) for k in range(count)]
            for process in processes:
                found = json.loads(process.communicate()[0].splitlines()[-1])
                values = np.array(found.pop("values"))
                alone = values if alone is None else alone
                print(
                    count,
                    json.dumps(found | {"apart": np.linalg.norm(values - alone) / np.linalg.norm(alone)}),
                    flush=True,
                )


if __name__ == "__main__":
    main()
