"""Solves that are split among devices. JAX fixes those when it starts, so the tests run this as a script.

`python tests/split_solves.py NAME FOLDER DEVICES [ADDRESS COUNT RANK]` prints the JSON of one function.
"""

import json
import os
import re
import signal
import socket
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from unittest.mock import patch

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse as sp

import jaxprec as jp
from jaxprec import fdm, fem

SQUARE = [0, 0], [1, 1]


def start(name, folder, devices, processes=1):
    """Each process has so many devices. They meet over the loopback interface."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"127.0.0.1:{server.getsockname()[1]}"
    command = [sys.executable, __file__, name, str(folder), str(devices)]
    teams = [[address, str(processes), str(rank)] for rank in range(processes)] if processes > 1 else [[]]
    return [
        subprocess.Popen(command + own, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
        for own in teams
    ]


def outputs(processes):
    """They are read together, as a process with a full pipe would hold up the others."""
    try:
        with ThreadPoolExecutor() as pool:
            return list(pool.map(lambda process: process.communicate(timeout=300), processes))
    finally:
        for process in processes:
            process.kill()


def results(processes):
    texts = outputs(processes)
    assert not any(process.returncode for process in processes), texts
    return [json.loads(out.splitlines()[-1]) for out, _ in texts]


def poisson(cells=12, dim=2, degree=1):
    u = fem.Field("u", degree=degree, dirichlet={"left": lambda at: at.x[1], "right": 0.0})
    return fem.system(jp.Mesh.box([0] * dim, 1, cells), u, fem.heat(1.0, source=1.0))


def beam(cells):
    def form(u, v, at):
        return jnp.sum((u.grad + u.grad.T) * v.grad) + 1.5 * jnp.trace(u.grad) * jnp.trace(v.grad) + v.val[1]

    u = fem.Field("u", shape=(2,), dirichlet={"left": 0.0})
    return fem.system(jp.Mesh.box([0, 0], [4, 1], [4 * cells, cells]), u, form)


def periodic():
    """With a Robin term, and sides that lie on different devices."""
    u = fem.Field("u", degree=2, periodic=[("left", "right")], dirichlet={"bottom": 0.0})
    on = {"top": lambda u, v, at: (u.val - jnp.sin(2 * np.pi * at.x[0])) * v.val}
    return fem.system(jp.Mesh.box([0, 0], [2, 1], [16, 5]), u, fem.heat(1.0), on=on)


def upwind():
    def between(u, v, at):
        return (at.normal[0] * u.avg + abs(at.normal[0]) * u.jump / 2) * v.jump

    def form(u, v, at):
        return (u.val - at.x[1]) * v.val - u.val * v.grad[0]

    on = {"right": lambda u, v, at: u.val * v.val}
    return fem.system(jp.Mesh.box(*SQUARE, 8), fem.Field("u", continuous=False), form, on=on, between=between)


def cavity():
    lid = {"boundary": 0.0, "top": lambda at: (4 * at.x[0] * (1 - at.x[0]), 0.0)}
    fields = [fem.Field("u", shape=(2,), degree=2, dirichlet=lid), fem.Field("p", pin=([0, 0], 0.0))]
    return fem.system(jp.Mesh.box(*SQUARE, 8), fields, fem.navier_stokes(0.05))


def on_a_grid():
    u = fdm.Field("u", dirichlet={"boundary": 0.0})
    return fdm.system(jp.Grid.box(*SQUARE, 12), u, lambda u, at: -u.laplacian - 1)


def with_a_loose_strip():
    """It is too thin for the coarse grid, and too long for a subdomain."""
    square, strip = jp.Mesh.box(*SQUARE, 24), jp.Mesh.box([0, 1.002], [1, 1.012], [24, 1])
    points, cells = np.r_[square.points, strip.points], np.r_[square.cells, strip.cells + len(square.points)]
    mesh = jp.Mesh(points, cells, {"left": square.boundaries["left"]})
    return fem.system(mesh, fem.Field("u", dirichlet={"left": 1.0}), fem.heat(1.0))


def cooling():
    u = fem.Field("u", initial=lambda at: jnp.sin(jnp.pi * at.x).prod(), dirichlet={"boundary": 0.0})
    return fem.system(jp.Mesh.box(*SQUARE, 10), u, lambda u, v, at: u.dt * v.val + 0.1 * u.grad @ v.grad)


FIXED_STEPS = jp.March(np.linspace(0, 1, 9), jp.Direct(), scheme="bdf2")
CLASSICAL = {
    "steady": (poisson, jp.Direct()),
    "ILU": (poisson, jp.Direct(drop_tol=0.1)),
    "periodic": (periodic, jp.Direct()),
    "discontinuous": (upwind, jp.Direct()),
    "Newton": (cavity, jp.Direct()),
    "grid": (on_a_grid, jp.Direct()),
    "fixed steps": (cooling, FIXED_STEPS),
    "stages": (cooling, jp.March([0, 0.1], jp.Direct(), tol=1e-3)),
    "degrees": (poisson, jp.Auto(1e-3, refine=False)),
}


def failure(function):
    try:
        function()
    except jp.JaxprecError as error:
        return f"{type(error).__name__}: {error}"


def classical(folder):
    """Each solve's values and the name of its P, then what bad problems raise."""
    found, solve = {}, partial(jp.solve, devices=jax.devices())
    for name, (stated, method) in CLASSICAL.items():
        solution = solve(stated(), method)
        found[name] = solution.values.tolist(), solution.report.preconditioner

    def rough(u, v, at):
        return jnp.sqrt(0.9 - at.x[0]) * u.grad @ v.grad

    mesh = jp.Mesh.box(*SQUARE, 12)
    floating = fem.system(mesh, fem.Field("u"), lambda u, v, at: u.grad @ v.grad - (at.x[0] - 0.5) * v.val)
    found["singular"] = failure(lambda: solve(floating, jp.Direct()))
    found["NaN"] = failure(
        lambda: solve(fem.system(mesh, fem.Field("u", dirichlet={"left": 0.0}), rough), jp.Direct())
    )
    found["loose part"] = failure(lambda: solve(with_a_loose_strip(), jp.Direct()))
    skew = sp.diags_array([-1.0, 1.0], offsets=[-1, 1], shape=(202, 202))  # odd blocks of it are singular
    values = solve(jp.System.from_matrix(skew, np.ones(202), np.arange(202)), jp.Direct(drop_tol=0.1)).values
    found["skew"] = abs(skew @ values - 1).max()

    system = poisson(40)
    with jax.enable_x64(True):
        rows = system.among(tuple(jax.devices())).host_equations()[0].rows
    found["share"] = rows.nnz / system.matrix.nse
    return found


def networks(folder):
    """Of each network, its values, its P, and its estimated error."""
    found, solve = {}, partial(jp.solve, devices=jax.devices())
    runs = {
        "local": (poisson(4, degree=4), jp.Auto(1e-3, refine=False), jp.LocalMLPs(subdomains=4)),
        "global": (poisson(4, degree=4), jp.Auto(1e-2, refine=False), jp.MLP(2, 1, width=8, depth=2)),
    }
    for name, (system, method, net) in runs.items():
        solution = solve(system, method, net=net)
        found[name] = solution.values.tolist(), solution.report.preconditioner, solution.report.error
    return found


def killed(folder):
    """The second process dies in the middle of a march."""

    def die(solution):
        if jax.process_index() == 1 and len(solution.times) > 4:
            os.kill(os.getpid(), signal.SIGKILL)

    jp.solve(
        cooling(), FIXED_STEPS, devices=jax.devices(), checkpoint=folder, checkpoint_seconds=0, callback=die
    )


def resumed(folder):
    """The march's values, and how many levels it had when it first called back."""
    levels = []
    solution = jp.solve(
        cooling(),
        FIXED_STEPS,
        devices=jax.devices(),
        checkpoint=folder,
        callback=lambda s: levels.append(len(s.times)),
    )
    return solution.values.tolist(), levels[0]


def apart(folder):
    """Only the first process has the checkpoint."""
    own = folder if jax.process_index() == 0 else folder / "other"
    return failure(lambda: jp.solve(cooling(), FIXED_STEPS, devices=jax.devices(), checkpoint=own))


def iterations(folder):
    """On 2 and on 16 devices, with factors and with multigrid. Then the largest array that is exchanged."""
    from jaxprec.linalg import krylov, schwarz

    module, restarted, steps, found = sys.modules[schwarz.__module__], krylov.restarted, [], {}
    with patch.object(krylov, "restarted", lambda cycle, x, _: restarted(cycle, x, steps.append)):
        for name, system, large in ("Poisson", poisson(20, 3), 100), ("elasticity", beam(30), 10**6):
            expected, found[name] = jp.solve(system, jp.Direct()).values, []
            for count in 2, 16:
                steps.clear()
                with patch.object(module, "LARGE", large):
                    solution = jp.solve(system, jp.Direct(), devices=jax.devices()[:count])
                miss = abs(solution.values - expected).max() / abs(expected).max()
                found[name].append((sum(steps), solution.report.preconditioner, miss))

    system = poisson(150)
    with jax.enable_x64(True):
        plan = jp.schwarz(system.matrix, points=system.points, devices=jax.devices()[:4]).forward
        b = plan.split(system.rhs)
        text = module.sharded_gmres.lower(plan, b, b, 1e-8).as_text()
    collectives = re.findall(
        r"stablehlo\.(?:all_\w+|collective_\w+|reduce_scatter).*-> tensor<([\dx]*)", text
    )
    found["exchanged"] = [np.prod([int(n) for n in own.split("x") if n]) / system.size for own in collectives]
    found["is manual"] = "sdy.manual_computation" in text
    return found


def preconditioner(folder):
    """P⁻¹ in full, its transpose, its gradient, and the matrix."""
    system = periodic()
    with jax.enable_x64(True):
        P = jp.schwarz(system.matrix, points=system.points, devices=jax.devices()[:3])
        eye = jnp.eye(system.size)
        slope = jax.jit(jax.grad(lambda b, P: P.solve(b)[7]))(eye[0], P)
        arrays = P.solve(eye), jax.vmap(P.T.solve)(eye), slope, system.matrix.todense()
        return [np.asarray(array).tolist() for array in arrays]


if __name__ == "__main__":
    name, folder, devices, *team = sys.argv[1:]
    warnings.simplefilter("error", RuntimeWarning)
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", int(devices))
    if team:
        address, count, rank = team
        jax.distributed.initialize(
            address,
            int(count),
            int(rank),
            coordinator_bind_address=address,
            cluster_detection_method="deactivate",
            heartbeat_timeout_seconds=10,
        )
    print(json.dumps(globals()[name](Path(folder))))
