"""A solve on two processes against one, and the iterations on 2 to 16 devices.

`python -m benchmarks.sharding TABLE`. Each process has one core, and they meet over the loopback interface.
"""

import argparse
import json
import os
import resource
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from time import perf_counter
from typing import Any
from unittest.mock import patch

import numpy as np

COUNTS = 2, 4, 8, 16  # of devices


def poisson(mesh: Any, degree: int = 1) -> Any:
    import jaxprec as jp

    u = jp.fem.Field("u", degree=degree, dirichlet={"boundary": 0.0})
    return jp.fem.system(mesh, u, jp.fem.heat(1.0, source=1.0))


def cube(dim: int, cells: int, cell: str | None = None) -> Any:
    import jaxprec as jp

    return jp.Mesh.box([0] * dim, 1, cells, cell=cell)


def beam(dim: int, cells: int) -> Any:
    """A cantilever under its own weight, four times as long as it is thick."""
    import jax.numpy as jnp

    import jaxprec as jp

    def form(u: Any, v: Any, at: Any) -> Any:
        return jnp.sum((u.grad + u.grad.T) * v.grad) + 1.5 * jnp.trace(u.grad) * jnp.trace(v.grad) + v.val[1]

    sides = np.array([4] + [1] * (dim - 1))
    u = jp.fem.Field("u", shape=(dim,), dirichlet={"left": 0.0})
    return jp.fem.system(jp.Mesh.box(0 * sides, sides, cells * sides), u, form)


def direct(mesh: Any, devices: Any) -> Any:
    import jaxprec as jp

    return jp.solve(poisson(mesh), jp.Direct(), devices=devices)


def local_mlps(mesh: Any, devices: Any) -> Any:
    """Six waves along each axis, which take some hundreds of boxes."""
    import jax.numpy as jnp

    import jaxprec as jp

    def form(u: Any, v: Any, at: Any) -> Any:
        return u.grad @ v.grad - 1e3 * jnp.sin(12 * np.pi * at.x).prod() * v.val

    u = jp.fem.Field("u", degree=6, dirichlet={"boundary": 0.0})
    system = jp.fem.system(mesh, u, form)
    return jp.solve(system, jp.Auto(3e-6, steps=1000, refine=False), net=jp.LocalMLPs(), devices=devices)


SOLVES: dict[str, tuple[Callable[[], Any], Callable[[Any, Any], Any]]] = {
    "tetrahedra": (lambda: cube(3, 99), direct),
    "hexahedra": (lambda: cube(3, 99, "hex"), direct),
    "networks": (lambda: cube(2, 32, "quad"), local_mlps),
}
SYSTEMS = {
    "Poisson, 2D": lambda: poisson(cube(2, 400)),
    "Poisson, 3D": lambda: poisson(cube(3, 48)),
    "Poisson, 2D, degree 3": lambda: poisson(cube(2, 40), 3),
    "Elasticity, 2D": lambda: beam(2, 120),
    "Elasticity, 3D": lambda: beam(3, 20),
}


def one_process(name: str, address: str, count: int, rank: int, out: str) -> None:
    """The time is from making the mesh to the answer, and the memory is the peak less the imports'."""
    import jax

    if count > 1:
        jax.distributed.initialize(
            address, count, rank, coordinator_bind_address=address, cluster_detection_method="deactivate"
        )
    import jaxprec as jp

    jp.solve, jp.fem.system, jp.LocalMLPs, jax.devices()
    idle, started = _peak(), perf_counter()
    make_mesh, solve = SOLVES[name]
    mesh = make_mesh()
    meshed = perf_counter() - started
    solution = solve(mesh, jax.devices() if count > 1 else None)
    seconds, report = perf_counter() - started, solution.report
    np.save(out, solution.values)
    phases = {phase: round(spent, 1) for phase, spent in report.seconds.items()}
    costs = {"seconds": seconds, "mesh": meshed, "GiB": _peak() - idle}
    print(json.dumps(costs | {"P": report.preconditioner, "error": report.error} | phases))


def _peak() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def launched(name: str, count: int, folder: str) -> list[dict[str, Any]]:
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"127.0.0.1:{server.getsockname()[1]}"
    processes = []
    for rank, core in zip(range(count), sorted(os.sched_getaffinity(0)), strict=False):
        call = f"one_process{name, address, count, rank, f'{folder}/{count}-{rank}.npy'}"
        command = [sys.executable, "-c", f"from benchmarks.sharding import one_process; {call}"]
        processes.append(
            subprocess.Popen(["taskset", "-c", str(core), *command], stdout=subprocess.PIPE, text=True)
        )
    return [json.loads(process.communicate()[0].splitlines()[-1]) for process in processes]


def compared(name: str, rounds: int) -> None:
    """The fastest of some rounds, in each of which one process runs and then two."""
    with tempfile.TemporaryDirectory() as folder:
        runs = [[launched(name, count, folder) for count in (1, 2)] for _ in range(rounds)]
        whole, split = (np.load(Path(folder, f"{count}-0.npy")) for count in (1, 2))
    (one,), two = (min(own, key=lambda run: run[0]["seconds"]) for own in zip(*runs, strict=True))
    print("Seconds:", [[round(run[0]["seconds"], 1) for run in pair] for pair in runs])
    print(name, one, *two, sep="\n")
    solving = [own["seconds"] - own["mesh"] for own in (one, *two)]
    training = [own.get("training", 0) + own.get("residuals", 0) for own in (one, *two)]
    if training[0]:
        print(f"Training with its residuals is {training[0] / max(training[1:]):.2f} times as fast.")
    print(f"From the mesh on, {solving[0] / max(solving[1:]):.2f} times as fast.")
    print(
        f"In all, {one['seconds'] / max(own['seconds'] for own in two):.2f} times as fast, with "
        f"{max(own['GiB'] for own in two) / one['GiB']:.2f} of the memory. The answers differ by "
        f"{abs(whole - split).max() / abs(whole).max():.0e}."
    )


def iterations() -> None:
    """On simulated devices, with the bytes that one of the most receives in an exchange of the halo."""
    import jax

    jax.config.update("jax_num_cpu_devices", max(COUNTS))
    import jaxprec as jp
    from jaxprec.linalg import krylov, sharded, solver

    restarted, halo_of = krylov.restarted, sharded.Halo.of
    steps: list[int] = []
    halos: list[sharded.Halo] = []
    with (
        patch.object(solver.Cycle, "probe"),  # a solve of its own
        patch.object(krylov, "restarted", lambda cycle, x, _: restarted(cycle, x, steps.append)),
        patch.object(sharded.Halo, "of", lambda *given: halos.append(halo_of(*given)) or halos[-1]),
    ):
        for name, stated in SYSTEMS.items():
            system, counts = stated(), []
            for count in COUNTS:
                steps.clear()
                report = jp.solve(system, jp.Direct(), devices=jax.devices()[:count]).report
                counts.append(sum(steps) if report.preconditioner == "Schwarz" else None)
            received = 8 * (halos[-1].size - halos[-1].length)
            print(f"| {name} | {system.size} | {' | '.join(map(str, counts))} | {received} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="+", choices=[*SOLVES, "iterations"])
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    for table in options.tables:
        iterations() if table == "iterations" else compared(table, options.rounds)
