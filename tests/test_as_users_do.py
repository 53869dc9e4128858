"""Default solves in a fresh process on two cores, with XLA's optimiser on. A deadlock times out."""

import subprocess
import sys

import pytest

START = """
import os, sys
if hasattr(os, "sched_setaffinity"):
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
import jax.numpy as jnp, numpy as np
import jaxprec as jp
from jaxprec import fem
"""

STEADY = """
u = fem.Field("u", dirichlet={"boundary": 0.0})
def form(u, v, at):  # with factorisations that could run side by side; both are the identity
    k, m = (jnp.linalg.inv(s) @ s for s in (jnp.eye(2) + jnp.outer(at.x, at.x), jnp.diag(1 + at.x)))
    return u.grad @ (k + m) @ v.grad - 4 * np.pi**2 * jnp.prod(jnp.sin(np.pi * at.x)) * v.val
sol = jp.solve(fem.system(jp.Mesh.box([0, 0], [1, 1], 40), u, form))
x = np.random.default_rng(0).uniform(size=(500, 2))
assert sol.report.stopped == "tolerance"
assert abs(sol(x)[:, 0] - np.sin(np.pi * x).prod(axis=1)).max() < 1e-6
assert sol.report.error < 1e-6 and not {"flax", "optax", "meshio"} & sys.modules.keys()
"""

MARCH = """
u = fem.Field("u", initial=lambda at: jnp.sin(np.pi * at.x[0]), dirichlet={"boundary": 0.0})
heat = fem.system(jp.Mesh.box(0, 1, 30), u, lambda u, v, at: u.dt * v.val + 1e-3 * u.grad @ v.grad)
times = np.linspace(0, 30, 11)
x = np.c_[np.linspace(0, 1, 50), np.full(50, 30.0)]
exact = np.sin(np.pi * x[:, 0]) * np.exp(-0.03 * np.pi**2)
assert abs(jp.solve(heat, jp.March(times))(x)[:, 0] - exact).max() < 1e-6
soap = jp.solve(heat, jp.March(times, jp.Auto(steps=500), window=10))  # whose eigenbases come in batches
assert abs(soap(x)[:, 0] - exact).max() < 5e-3
"""


@pytest.mark.parametrize("script", [STEADY, MARCH], ids=["steady", "march"])
def test_a_default_solve_finishes_with_the_right_answer(script):
    done = subprocess.run([sys.executable, "-c", START + script], capture_output=True, text=True, timeout=240)
    assert done.returncode == 0, done.stderr
